"""Warnings on standard error."""

import sys
from contextlib import suppress

from shapestream_cli.app import escape_unprintable


def print_warning(message: str) -> None:
    """Print `message` as one line. It is safe on any thread, and after the terminal has closed."""
    with suppress(OSError):
        sys.stderr.write(f"warning: {escape_unprintable(message)}\n")
