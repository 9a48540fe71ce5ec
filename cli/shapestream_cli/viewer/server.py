"""The viewer's HTTP server. It listens on loopback, and requires a secret in every path."""

import hmac
import json
import secrets
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from typing import Any

from shapestream_cli.viewer.state import ViewerState
from shapestream_core.errors import SetupError

_STATIC_FILES = {
    "": ("index.html", "text/html; charset=utf-8"),
    "page.css": ("page.css", "text/css"),
    **{name: (name, "text/javascript") for name in ("page.js", "overlay.js", "chart.js")},
}
_SECURITY_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class PageServer(ThreadingHTTPServer):
    """Serves the page and `state` at `url`. Port 0 selects a free port."""

    # On Windows, this option would let another user's program bind the same port.
    allow_reuse_address = sys.platform != "win32"

    def __init__(self, state: ViewerState, port: int) -> None:
        try:
            super().__init__(("127.0.0.1", port), _RequestHandler)
        except OSError as error:
            raise SetupError(f"cannot serve the page on port {port}: {error.strerror}") from None
        self.state = state
        self.secret = secrets.token_urlsafe(24)
        self.url = f"http://127.0.0.1:{self.server_port}/{self.secret}/"

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):  # raised when a tab is closed
            super().handle_error(request, client_address)


class _RequestHandler(BaseHTTPRequestHandler):
    server: PageServer
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        if (route := self._authorize_request()) is None:
            return
        name, _, after = route.partition("?after=")
        if name in _STATIC_FILES:
            file_name, content_type = _STATIC_FILES[name]
            content = (files(__package__) / "page" / file_name).read_bytes()
            self._send_response(HTTPStatus.OK, content, content_type)
        elif name == "update":
            update = self.server.state.get_update(int(after[:18]) if after.isdecimal() else 0)
            self._send_response(HTTPStatus.OK, json.dumps(update).encode(), "application/json")
            if update["is_final"]:
                self.server.state.confirm_final_status()
        else:
            self._send_response(HTTPStatus.NOT_FOUND)

    def do_POST(self) -> None:
        self.close_connection = True  # the body is not read
        if (route := self._authorize_request()) in ("pause", "resume"):
            self.server.state.set_paused(route == "pause")
            self._send_response(HTTPStatus.OK)
        elif route is not None:
            self._send_response(HTTPStatus.NOT_FOUND)

    def _authorize_request(self) -> str | None:
        """Return the path after the secret, or reject the request and return None."""
        secret, _, route = self.path.removeprefix("/").partition("/")
        # The host check prevents DNS rebinding.
        is_local = self.headers.get("Host", "").partition(":")[0] in ("127.0.0.1", "localhost")
        if is_local and hmac.compare_digest(secret.encode(), self.server.secret.encode()):
            return route
        self._send_response(HTTPStatus.FORBIDDEN, b"Open the full URL that the program printed.")
        return None

    def _send_response(
        self, status: int, body: bytes = b"", content_type: str = "text/plain"
    ) -> None:
        self.send_response(status)
        headers = {"Content-Type": content_type, "Content-Length": str(len(body))}
        if self.close_connection:
            headers["Connection"] = "close"
        for name, value in (_SECURITY_HEADERS | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Log nothing, because every path contains the secret."""


@contextmanager
def serve_page(state: ViewerState, port: int = 0) -> Iterator[PageServer]:
    """Serve `state` on a background thread for the duration of a `with` block."""
    with PageServer(state, port) as server:
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
