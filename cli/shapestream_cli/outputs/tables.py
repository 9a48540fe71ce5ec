"""Result tables that are staged and then renamed, each with a JSON metadata file."""

import json
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from shapestream_cli.outputs.formats import ENCODERS, check_table_suffix
from shapestream_cli.outputs.interrupts import defer_interrupts
from shapestream_cli.outputs.messages import print_warning
from shapestream_cli.outputs.records import Record, TableSchema
from shapestream_core.files import StagedFile, write_atomically


@dataclass(frozen=True)
class TableFile:
    """The paths of one table."""

    path: Path
    is_in_dataset: bool = False
    """It is a Parquet file in an output directory. Readers of such a directory fail on any other
    file, unless its name starts with an underscore."""

    def __post_init__(self) -> None:
        check_table_suffix(self.path)

    @classmethod
    def in_directory(cls, directory: Path, name: Path, table_format: str) -> Self:
        """Return the table for the relative `name` in an output directory."""
        if table_format != "parquet":
            return cls(directory / f"{name}.{table_format}")
        # Dataset readers would silently skip a name such as _DSC0001.MOV.
        parts = (f"video{part}" if part.startswith(("_", ".")) else part for part in name.parts)
        return cls(directory / f"{Path(*parts)}.parquet", is_in_dataset=True)

    @property
    def metadata_path(self) -> Path:
        return self._get_sibling(".json")

    @property
    def partial_path(self) -> Path:
        """Where an incomplete table goes if `path` holds a more complete one."""
        return self._get_sibling(".partial")

    @property
    def all_paths(self) -> tuple[Path, ...]:
        return self.path, self.metadata_path, self.partial_path

    def read_metadata(self) -> dict[str, Any] | None:
        """Return the metadata of the table on disk, or None if either is missing or invalid."""
        if not self.path.exists():
            return None
        # Version 0.2 wrote a dataset's metadata without the underscore.
        for path in (self.metadata_path, TableFile(self.path).metadata_path):
            with suppress(OSError, ValueError, TypeError):
                return dict(json.loads(path.read_bytes()))
        return None

    def write_metadata(self, metadata: dict[str, Any]) -> None:
        """Replace the metadata file."""
        write_atomically(self.metadata_path, (json.dumps(metadata, indent=1) + "\n").encode())
        if self.is_in_dataset:
            TableFile(self.path).metadata_path.unlink(missing_ok=True)

    def is_complete(self, settings: dict[str, Any]) -> bool:
        """Return whether a run with `settings` wrote this table without an error."""
        metadata, expected = self.read_metadata() or {}, settings | {"complete": True}
        return all(key in metadata and metadata[key] == value for key, value in expected.items())

    def _get_sibling(self, suffix: str) -> Path:
        return self.path.with_name(f"{'_' * self.is_in_dataset}{self.path.name}{suffix}")


class TableWriter:
    """Writes records to a table. Use it as a context manager, on the main thread.

    The table is complete unless the block raises or `has_errors` is set. An incomplete table is
    still valid, but it never replaces a more complete one.

    Args:
        file: None prints JSONL on standard output.
        settings: Stored in the metadata file.
        is_live: The input has no end, so a stop signal completes the table. A new CSV or JSONL file
            is written in place, record by record, so that it can be followed and survives a crash.
    """

    def __init__(
        self,
        file: TableFile | None,
        schema: TableSchema,
        settings: dict[str, Any],
        is_live: bool = False,
    ) -> None:
        self.has_errors = False
        self.counts: Counter[str] = Counter(record_count=0)
        """Stored in the metadata file."""
        self._file, self._schema, self._settings, self._is_live = file, schema, settings, is_live
        self._staged: StagedFile | None = None
        self._is_corrupt = False
        self._resources = ExitStack()
        if file is None:
            return
        suffix = file.path.suffix.lower()
        with ExitStack() as resources, self._translate_errors(file):
            if is_live and suffix != ".parquet" and not file.path.exists():
                file.write_metadata(settings | {"complete": False})
            else:
                self._staged = resources.enter_context(StagedFile(file.path))
            self._encoder = ENCODERS[suffix]((self._staged or file).path, schema)
            self._resources = resources.pop_all()

    def write(self, record: Record) -> None:
        """Append `record`."""
        if self._file is None:
            print(self._schema.format_json(record), end="", flush=self._is_live)
            return
        with defer_interrupts(), self._translate_errors(self._file):
            self._encoder.write(record)
            self.counts["record_count"] += 1
            if self._is_live:
                self._encoder.flush()

    def close(self) -> None:
        """Finish the file, and publish it with its metadata."""
        if self._file is None:
            sys.stdout.flush()
            return
        with defer_interrupts(), self._resources, self._translate_errors(self._file):
            self._encoder.close()
            if not self._is_corrupt:
                self._publish(self._file, is_complete=not self.has_errors)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type and not (self._is_live and error_type is KeyboardInterrupt):
            self.has_errors = True
        self.close()

    def _publish(self, file: TableFile, is_complete: bool) -> None:
        metadata = self._settings | dict(self.counts) | {"complete": is_complete}
        if self._staged is None:
            file.write_metadata(metadata)
        elif not self.counts["record_count"]:
            return
        elif is_complete or self._supersedes(file):
            self._staged.verify()
            # If the process dies between these steps, no table is wrongly marked as complete.
            file.write_metadata(metadata | {"complete": False})
            self._staged.commit()
            file.write_metadata(metadata)
            file.partial_path.unlink(missing_ok=True)
        else:
            self._staged.commit(target=file.partial_path)
            print_warning(
                f"{file.path} is unchanged; the incomplete rows are in {file.partial_path}"
            )

    def _supersedes(self, file: TableFile) -> bool:
        """Return whether this incomplete table covers at least as much as the one on disk."""
        if not file.path.is_file():
            return True
        previous = file.read_metadata()
        if previous is None or previous.get("complete", True):
            return False
        return bool(self.counts["record_count"] >= previous.get("record_count", 0))

    @contextmanager
    def _translate_errors(self, file: TableFile) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._is_corrupt = True
            raise OSError(f"cannot write {file.path}: {error.strerror or error}") from None
