"""A private server in a child process, for the duration of a `with` block."""

import os
import secrets
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from shapestream_core.errors import SetupError
from shapestream_server.settings import READY_MESSAGE

_STOP_SECONDS = 15
_INHERITED_VARIABLES = {
    f"SHAPESTREAM_{name}" for name in ("DEVICE", "BACKEND", "CUDA_GRAPHS", "CACHE")
}


@dataclass(frozen=True)
class LocalServer:
    address: str
    token: str
    process: subprocess.Popen[str]


@contextmanager
def start_local_server(*flags: str, token: str | None = None) -> Iterator[LocalServer]:
    """Run `shapestream serve` with `flags`. The server also stops if this process is killed."""
    token = token or secrets.token_urlsafe(24)
    command = [sys.executable, "-m", "shapestream", "serve", "--host", "127.0.0.1", "--port", "0"]
    # Settings meant for a deployed server, such as its TLS files or its ports, do not apply.
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("SHAPESTREAM_") or name in _INHERITED_VARIABLES
    }
    with subprocess.Popen(
        [*command, "--stop-with-stdin", *flags],
        env=inherited | {"SHAPESTREAM_TOKEN": token},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        # In its own process group, so that Ctrl-C stops the client first (POSIX, then Windows).
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
    ) as process:
        assert process.stdin and process.stdout
        try:
            ready = next((line for line in process.stdout if READY_MESSAGE in line), None)
            if ready is None:
                raise SetupError("the server did not start; its own message is above")
            yield LocalServer(ready.split()[-1].rstrip('"}'), token, process)
        finally:
            process.stdin.close()
            try:
                process.wait(_STOP_SECONDS)
            except subprocess.TimeoutExpired:
                process.kill()
