"""Encoders for the table formats: JSONL, CSV and Parquet."""

import csv
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

from shapestream_cli.outputs.records import Record, TableSchema
from shapestream_core.errors import InvalidInputError
from shapestream_core.extras import require_extra

_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r", "\n", " ")
_ROWS_PER_GROUP = 2048


class Encoder(Protocol):
    """Writes records to one file."""

    def write(self, record: Record) -> None: ...

    def flush(self) -> None:
        """Make the records so far readable, if the format allows that before `close`."""

    def close(self) -> None: ...


class JsonlEncoder:
    """One line per record."""

    def __init__(self, path: Path, schema: TableSchema) -> None:
        self._file, self._schema = path.open("w", encoding="utf-8"), schema
        self.flush, self.close = self._file.flush, self._file.close

    def write(self, record: Record) -> None:
        self._file.write(self._schema.format_json(record))


class CsvEncoder:
    """One row per face, with text that a spreadsheet cannot run as a formula."""

    def __init__(self, path: Path, schema: TableSchema) -> None:
        self._file, self._schema = path.open("w", encoding="utf-8", newline=""), schema
        self.flush, self.close = self._file.flush, self._file.close
        # Text is quoted, or a spreadsheet that splits at semicolons would start a cell in a name.
        self._writer = csv.writer(self._file, quoting=csv.QUOTE_NONNUMERIC)
        self._writer.writerow(schema.get_columns())

    def write(self, record: Record) -> None:
        crops = [crop._replace(path=_escape_formula(crop.path)) for crop in record.crops]
        record = record._replace(source=_escape_formula(record.source), crops=crops)
        self._writer.writerows(self._schema.format_rows(record))


class ParquetEncoder:
    """One row per face, in row groups. The file is unreadable until it is closed."""

    def __init__(self, path: Path, schema: TableSchema) -> None:
        with require_extra("parquet", "Writing Parquet"):
            import pyarrow
            import pyarrow.parquet

        types = {"source": "string", "index": "int64", "time": "float64", "id": "int64"}
        types |= {"crop": "string", "wall_time": pyarrow.timestamp("ms", "UTC")}
        fields = [(name, types.get(name, "float32")) for name in schema.get_columns()]
        self._file = path.open("wb")  # pyarrow rejects a path with surrogates
        self._writer = pyarrow.parquet.ParquetWriter(self._file, pyarrow.schema(fields))
        self._schema = schema
        self._rows: list[list[Any]] = []

    def write(self, record: Record) -> None:
        self._rows += self._schema.format_rows(record)
        if len(self._rows) >= _ROWS_PER_GROUP:
            self._write_row_group()

    def flush(self) -> None:
        pass

    def close(self) -> None:
        with self._file, self._writer:
            if self._rows:
                self._write_row_group()

    def _write_row_group(self) -> None:
        import pyarrow

        columns: list[Any] = list(zip(*self._rows, strict=True))
        self._rows.clear()
        if self._schema.has_wall_time:
            columns[-1] = pyarrow.array(columns[-1], "string").cast(self._writer.schema[-1].type)
        self._writer.write_table(pyarrow.table(columns, schema=self._writer.schema))


ENCODERS: dict[str, Callable[[Path, TableSchema], Encoder]] = {
    ".jsonl": JsonlEncoder,
    ".csv": CsvEncoder,
    ".parquet": ParquetEncoder,
}


def check_table_suffix(path: Path) -> None:
    """Raise `InvalidInputError` unless the suffix of `path` selects a table format."""
    if path.suffix.lower() not in ENCODERS:
        raise InvalidInputError(f"{path} has an unknown format; end it in {', '.join(ENCODERS)}")


def _escape_formula(path: str) -> str:
    """Prefix `./` where a spreadsheet would see a formula. The result names the same file."""
    return f"./{path}" if path.startswith(_FORMULA_PREFIXES) else path
