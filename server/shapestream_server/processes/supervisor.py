"""Several worker processes on one port. Linux distributes the connections between them."""

import logging
import multiprocessing
import os
import signal
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

from prometheus_client import multiprocess

from shapestream_core.errors import DeviceError, SetupError, ShapeStreamError
from shapestream_server.observability import metrics
from shapestream_server.observability.logs import configure_logging
from shapestream_server.processes.worker import create_bind_error, run_worker
from shapestream_server.settings import ServerSettings

_logger = logging.getLogger(__name__)
# gRPC and CUDA do not survive a fork.
_CONTEXT = multiprocessing.get_context("spawn")
_MIN_BACKOFF_SECONDS, _MAX_BACKOFF_SECONDS = 0.25, 30.0


def supervise_workers(
    settings: ServerSettings,
    on_ready: Callable[[int], None],
    wait_for_parent: Callable[[], object] | None,
) -> None:
    """As `run_worker`, with `settings.workers` processes. A worker that exits is replaced."""

    def stop_with_parent() -> None:
        if wait_for_parent:
            wait_for_parent()
            os.kill(os.getpid(), signal.SIGTERM)

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    threading.Thread(target=stop_with_parent, daemon=True).start()
    workers: list[BaseProcess] = []
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        port = stack.enter_context(_reserve_port(settings, settings.port)).getsockname()[1]
        settings = settings.model_copy(update={"port": port})
        if settings.health_port:
            stack.enter_context(_reserve_port(settings, settings.health_port))
        if settings.metrics_port:
            directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="shapestream-"))
            os.environ[metrics.MULTIPROCESS_DIRECTORY_VARIABLE] = directory
            metrics.start_metrics_server(settings)
        stack.callback(_stop_workers, workers, settings.drain_seconds)
        _start_workers(settings, 1, workers)  # first alone, to fill the TensorRT engine cache
        _start_workers(settings, settings.workers - 1, workers)
        on_ready(port)
        _replace_exited_workers(settings, workers)


def _replace_exited_workers(settings: ServerSettings, workers: list[BaseProcess]) -> None:
    """Run forever. A replacement that fails to start is retried with exponential backoff."""
    backoff = _MIN_BACKOFF_SECONDS
    while True:
        wait([worker.sentinel for worker in workers])
        for worker in [worker for worker in workers if not worker.is_alive()]:
            _logger.warning("Worker %s exited with %s; replacing it.", worker.pid, worker.exitcode)
            workers.remove(worker)
            if settings.metrics_port:
                multiprocess.mark_process_dead(worker.pid)
        try:
            _start_workers(settings, settings.workers - len(workers), workers)
            backoff = _MIN_BACKOFF_SECONDS
        except SetupError as error:
            _logger.error("A replacement worker failed: %s. Retrying in %g s.", error, backoff)
            time.sleep(backoff)
            backoff = min(2 * backoff, _MAX_BACKOFF_SECONDS)


def _run_worker_process(settings: ServerSettings, status: Connection) -> None:
    """Send None to `status` when ready, or the message of a start-up error."""
    configure_logging(settings.json_logs)
    parent = multiprocessing.parent_process()
    assert parent
    try:
        run_worker(settings, lambda _: status.send(None), parent.join)
    except DeviceError as error:
        _logger.error("Stopping this worker: %s", error)
        sys.exit(1)
    except ShapeStreamError as error:
        status.send(str(error))
    except KeyboardInterrupt:
        pass  # Ctrl-C also reaches the supervisor


def _start_workers(settings: ServerSettings, count: int, workers: list[BaseProcess]) -> None:
    """Append `count` new processes to `workers`, and wait until each is ready or has failed."""
    connections, errors = [], []
    for _ in range(count):
        receiver, sender = _CONTEXT.Pipe(duplex=False)
        worker = _CONTEXT.Process(target=_run_worker_process, args=(settings, sender))
        worker.start()
        sender.close()
        workers.append(worker)
        connections.append(receiver)
    for connection in connections:
        try:
            errors.append(connection.recv())
        except EOFError:
            errors.append("a worker exited while starting")
    if error := next(filter(None, errors), None):
        raise SetupError(error)


def _reserve_port(settings: ServerSettings, port: int) -> socket.socket:
    """Bind `port` for the workers, failing even if another server has it open for sharing."""
    try:
        family, *_, address = socket.getaddrinfo(settings.host.strip("[]"), port)[0]
        socket.create_server(address, family=family).close()
        reservation = socket.socket(family)
        for option in (socket.SO_REUSEADDR, socket.SO_REUSEPORT):
            reservation.setsockopt(socket.SOL_SOCKET, option, 1)
        reservation.bind(address)
    except OSError:
        raise create_bind_error(settings.format_address(port)) from None
    return reservation


def _stop_workers(workers: list[BaseProcess], drain_seconds: float) -> None:
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.SIG_IGN)
    deadline = time.monotonic() + drain_seconds
    for worker in workers:
        worker.terminate()
    for worker in workers:
        worker.join(max(deadline - time.monotonic(), 0))
        worker.kill()
