"""Starts a server of one process or several, from its settings."""

import json
import logging
import os
import secrets
import ssl
import sys
from functools import partial

from shapestream_core.cpu_quota import get_usable_core_count
from shapestream_core.errors import SetupError
from shapestream_server.observability import metrics
from shapestream_server.observability.logs import configure_logging
from shapestream_server.processes.worker import run_worker
from shapestream_server.rpc.access import is_loopback
from shapestream_server.settings import READY_MESSAGE, ServerSettings

_logger = logging.getLogger(__name__)
# Each worker holds its own copy of the models and, on a GPU, its own CUDA context.
_MAX_AUTOMATIC_WORKERS = 8


def launch_server(settings: ServerSettings, stop_with_stdin: bool = False) -> None:
    """Serve until stopped. Once ready, print `READY_MESSAGE` and the address to standard output.

    With `stop_with_stdin`, the server also stops when its standard input closes.
    """
    configure_logging(settings.json_logs)
    _validate_tls_files(settings)
    if not (settings.token or settings.open_access or is_loopback(settings.host)):
        settings = settings.model_copy(update={"token": secrets.token_urlsafe(24)})
        _logger.warning(
            "Calls need this token (or set your own): SHAPESTREAM_TOKEN=%s", settings.token
        )
    if settings.workers == 0:
        core_count = get_usable_core_count() if sys.platform == "linux" else 1
        settings = settings.model_copy(update={"workers": min(core_count, _MAX_AUTOMATIC_WORKERS)})

    def print_ready_message(port: int) -> None:
        line = f"{READY_MESSAGE} {settings.format_address(port)}"
        record = json.dumps({"level": "INFO", "message": line})
        print(record if settings.json_logs else line, flush=True)

    wait_for_parent = partial(os.read, 0, 1) if stop_with_stdin else None
    if settings.workers == 1:
        metrics.start_metrics_server(settings)
        run_worker(settings, print_ready_message, wait_for_parent)
        os._exit(0)  # a normal exit would wait for any decode that a worker thread is running
    elif sys.platform == "linux":
        from shapestream_server.processes.supervisor import supervise_workers

        supervise_workers(settings, print_ready_message, wait_for_parent)
    else:
        raise SetupError("--workers needs Linux, where processes can share a port's connections")


def _validate_tls_files(settings: ServerSettings) -> None:
    """gRPC would report an invalid key pair only as a failure to bind."""
    certificate, key = settings.tls_certificate, settings.tls_key
    if bool(certificate) != bool(key):
        raise SetupError("TLS needs both --tls-certificate and --tls-key")
    if certificate:
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password="")
        except OSError as error:
            raise SetupError(
                f"{certificate} and {key} are not a PEM certificate and an unencrypted key: {error}"
            ) from None
