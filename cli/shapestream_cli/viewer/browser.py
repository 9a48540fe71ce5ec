"""Opening the page in the user's browser."""

import os
import sys
import tempfile
import threading
import webbrowser
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def open_browser(url: str) -> Iterator[bool]:
    """Open `url`, and yield whether a graphical browser is available.

    Other users can read a process's arguments, so the browser receives the path of a private file
    that redirects to `url`. The file exists for the duration of the `with` block.
    """
    with tempfile.TemporaryDirectory(prefix="shapestream-") as directory:
        redirect_path = Path(directory) / "open.html"
        redirect_path.write_text(
            f'<!doctype html><meta http-equiv="refresh" content="0;url={url}">'
        )
        # Without a display, `webbrowser` would start a text browser in this terminal.
        has_display = sys.platform != "linux" or any(
            name in os.environ for name in ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")
        )
        if has_display:  # on a thread, because some launchers block until the browser exits
            uri = redirect_path.as_uri()
            threading.Thread(target=webbrowser.open, args=(uri,), daemon=True).start()
        yield has_display
