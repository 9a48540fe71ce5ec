"""Listing files below a directory, and resolving paths that differ in letter case."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path

from shapestream_core.errors import InvalidInputError

HEIF_SUFFIXES = {".heic", ".heif", ".avif"}
IMAGE_SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff"} | HEIF_SUFFIXES
_SYSTEM_DIRECTORIES = {"lost+found", "System Volume Information", "$RECYCLE.BIN"}


def _is_user_file(name: str) -> bool:
    return not (name.startswith(".") or name in _SYSTEM_DIRECTORIES)


def _raise_error(error: InvalidInputError) -> None:
    raise error


def find_files(
    directory: Path,
    suffixes: set[str],
    on_error: Callable[[InvalidInputError], None] = _raise_error,
) -> list[Path]:
    """Return the sorted paths below `directory` that have one of the lowercase `suffixes`.

    Hidden files are excluded. Symbolic links are followed, and each directory is listed once,
    under its real name if that is below `directory`. `on_error` receives the error for each
    unreadable directory; by default it is raised.
    """
    if not directory.is_dir():
        raise InvalidInputError(f"no such directory: {directory}")
    paths, roots, ancestors = [], [directory], directory.resolve().parents
    visited: set[Path] = set()

    def report_error(error: OSError) -> None:
        on_error(InvalidInputError(f"cannot read the directory {error.filename}: {error.strerror}"))

    for root in roots:  # symbolic links are appended during the iteration
        for parent, subdirectories, names in os.walk(root, onerror=report_error):
            if (real_path := Path(parent).resolve()) in visited or real_path in ancestors:
                subdirectories.clear()
                continue
            visited.add(real_path)
            subdirectories[:] = sorted(filter(_is_user_file, subdirectories))
            roots += filter(os.path.islink, (Path(parent, name) for name in subdirectories))
            paths += [Path(parent, name) for name in filter(_is_user_file, names)]
    return sorted(path for path in paths if path.suffix.lower() in suffixes)


def fold_case(text: str) -> str:
    """Normalize letter case and Unicode composition, for comparing names."""
    return unicodedata.normalize("NFC", text).casefold()


def resolve_case_insensitive(paths: Iterable[Path]) -> list[Path]:
    """Return the absolute path of each of `paths`, in the letter case that it has on disk."""

    @cache
    def list_entries(directory: Path) -> dict[str, list[Path]]:
        entries = defaultdict(list)
        for entry in directory.glob("*"):
            entries[fold_case(entry.name)].append(entry)
        return entries

    def match_path(path: Path) -> Path:
        if path.exists() or path.parent == path:
            return path
        directory = match_path(path.parent)
        matches = list_entries(directory).get(fold_case(path.name), [])
        if len(matches) > 1 and directory / path.name not in matches:
            raise InvalidInputError(f"{path} is ambiguous: matches {matches[0]} and {matches[1]}")
        return matches[0] if len(matches) == 1 else directory / path.name

    return [match_path(path).resolve() for path in paths]
