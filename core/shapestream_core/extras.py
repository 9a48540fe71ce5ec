"""Errors for missing optional dependencies, with the command that installs them."""

from collections.abc import Iterator
from contextlib import contextmanager

from shapestream_core.errors import SetupError


@contextmanager
def require_extra(extra: str, purpose: str) -> Iterator[None]:
    """Convert a failed import in the block to a `SetupError` that names `purpose` and `extra`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise SetupError(
            f"{purpose} needs {error.name}, which is not installed. "
            f'In the ShapeStream checkout, with Python 3.14, run: pip install ".[{extra}]"'
        ) from None
