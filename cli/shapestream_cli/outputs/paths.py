"""Expansion of input arguments, and checks that outputs overwrite no input or other output."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from shapestream_core.annotations.image_files import find_files
from shapestream_core.errors import InvalidInputError


class Inputs(NamedTuple):
    """The files that a command's arguments name."""

    arguments: Sequence[Path]
    files: list[Path]
    errors: list[InvalidInputError]
    """One for each directory that could not be read."""

    def get_relative_names(self) -> list[Path]:
        """Return each file's path below the arguments' common directory. These are distinct."""
        directories = [_normalize_path(p if p.is_dir() else p.parent) for p in self.arguments]
        root = os.path.commonpath(directories)
        return [_normalize_path(file).relative_to(root) for file in self.files]

    def check_outside(self, output_directory: Path) -> None:
        """Raise `InvalidInputError` if `output_directory` is within an input directory."""
        for argument in self.arguments:
            if argument.is_dir() and output_directory.resolve().is_relative_to(argument.resolve()):
                raise InvalidInputError(
                    f"{output_directory} is within the input {argument}, so its files could "
                    "overwrite inputs or be read as inputs; choose a directory outside it"
                )


def find_inputs(arguments: Sequence[Path], suffixes: set[str], content_type: str) -> Inputs:
    """Return the named files, and those with `suffixes` below the named directories, once each.

    `content_type` names such files in the error for a directory that has none.
    """
    files: dict[Path, Path] = {}
    errors: list[InvalidInputError] = []
    for argument in arguments:
        found = find_files(argument, suffixes, errors.append) if argument.is_dir() else [argument]
        if not found:
            expected = ", ".join(sorted(suffixes))
            raise next(iter(errors), None) or InvalidInputError(
                f"{argument} contains no {content_type} ({expected})"
            )
        files |= {_normalize_path(file): file for file in found}
    return Inputs(arguments, list(files.values()), errors)


def check_no_overwrite(inputs: Iterable[Path | None], outputs: Iterable[Path | None]) -> None:
    """Raise `InvalidInputError` if an output is the same file as an input or another output."""
    roles = {_get_file_id(path): f"the input {path}" for path in inputs if path}
    for path in filter(None, outputs):
        if (file_id := _get_file_id(path)) in roles:
            raise InvalidInputError(f"writing {path} would overwrite {roles[file_id]}")
        roles[file_id] = f"the output {path}"


def _normalize_path(path: Path) -> Path:
    return Path(os.path.normpath(path.absolute()))


def _get_file_id(path: Path) -> object:
    """Return a value that is equal for two names of one file, by a link or by letter case."""
    if path.exists():
        status = path.stat()
        return status.st_dev, status.st_ino
    return os.path.normcase(path.resolve())
