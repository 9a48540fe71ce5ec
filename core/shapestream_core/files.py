"""File reads with errors that name the path, and atomic file replacement."""

import os
import secrets
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Self

from shapestream_core.errors import InvalidInputError


def read_bytes(path: Path) -> bytes:
    """Return the content of `path`, or raise `InvalidInputError` with the cause."""
    try:
        return path.read_bytes()
    except OSError as error:
        raise InvalidInputError(f"cannot read {path}: {error.strerror}") from None


def read_text(path: Path) -> str:
    """Return the content of a UTF-8 file, without its byte order mark."""
    try:
        return read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InvalidInputError(f"{path} is not UTF-8 text; save it as UTF-8") from None


class StagedFile:
    """A hidden file beside `target` that replaces it atomically on `commit`.

    Write to `path`. Leaving the `with` block without a commit deletes it. A symbolic link is
    followed, and a target that is a pipe or a device is written directly.

    Args:
        target: The final path. Missing parent directories are created.
        name: The name to derive the hidden name from. The default is the target's, so that a rerun
            deletes what a killed process left behind.
    """

    def __init__(self, target: Path, name: str | None = None) -> None:
        self._target = self.path = target.resolve()
        self._descriptor: int | None = None
        if self._target.is_dir():
            raise InvalidInputError(f"cannot write {target}: it is a directory")
        if self._target.exists() and not self._target.is_file():
            return
        self._target.parent.mkdir(parents=True, exist_ok=True)
        self.path = self._target.with_name(f".{name or self._target.name}.staged")
        self.path.unlink(missing_ok=True)
        self._descriptor = os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)

    def verify(self, sync: bool = True) -> None:
        """Raise an error unless the file can be committed. Other handles to it must be closed.

        `sync` flushes it to the storage device, which surfaces any deferred write error.
        """
        if self._descriptor is None:
            return
        if not self._is_owned():
            raise InvalidInputError(f"cannot write {self._target}: another process is writing it")
        if sync:
            os.fsync(self._descriptor)

    def commit(self, sync: bool = True, target: Path | None = None) -> None:
        """Verify the file and rename it.

        Args:
            sync: As in `verify`.
            target: A path in the same directory to use in place of the original target.
        """
        if self._descriptor is None:
            return
        self.verify(sync)
        with suppress(OSError):  # no previous file, or a file system without permissions
            shutil.copymode(self._target, self.path)
        self._close()
        self.path.replace(target or self._target)

    def discard(self) -> None:
        """Delete the file, unless it was committed."""
        is_owned = self._is_owned()
        self._close()
        if is_owned:
            self.path.unlink()

    def _is_owned(self) -> bool:
        """Return False after a commit, or if another process has staged the same target since."""
        if self._descriptor is None or not self.path.exists():
            return False
        return os.path.samestat(os.fstat(self._descriptor), self.path.stat())

    def _close(self) -> None:
        if self._descriptor is not None:
            descriptor, self._descriptor = self._descriptor, None
            os.close(descriptor)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.discard()


def write_atomically(path: Path, content: bytes, sync: bool = True) -> None:
    """Replace `path` with `content`. After a crash it holds either the old or the new content.

    `sync` extends that to a power failure, at the cost of one flush to the storage device.
    """
    with StagedFile(path, name=secrets.token_hex(8)) as staged:
        try:
            staged.path.write_bytes(content)
            staged.commit(sync)
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(path)) from None
