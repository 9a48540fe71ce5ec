"""CSV tables of numbers per image, as spreadsheets save them."""

import csv
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from shapestream_core.annotations.annotation import parse_floats, parse_point
from shapestream_core.annotations.image_files import resolve_case_insensitive
from shapestream_core.arrays import Array, Boxes
from shapestream_core.errors import InvalidInputError
from shapestream_core.files import read_text


@dataclass(frozen=True)
class Table:
    """A delimited text file whose header row has been located."""

    path: Path
    header: list[str]
    lines: list[str]
    header_line_number: int
    """Counted from 1."""
    delimiter: str

    def iterate_rows(self, include_header: bool = False) -> Iterator[tuple[int, list[str]]]:
        """Yield the line number and the cells of each non-empty row, padded to the header."""
        start = self.header_line_number - include_header
        reader = csv.reader(self.lines[start:], delimiter=self.delimiter, skipinitialspace=True)
        try:
            for row in reader:
                if any(cells := [cell.strip() for cell in row]):
                    yield start + reader.line_num, cells + [""] * (len(self.header) - len(cells))
        except csv.Error as error:
            raise InvalidInputError(
                f"{self.get_origin(start + reader.line_num)}: {error}"
            ) from None

    def get_origin(self, line_number: int) -> str:
        """Return the file and the line, for messages."""
        return f"{self.path}, line {line_number}"

    def normalize_decimals(self, cells: Sequence[str]) -> list[str]:
        """Replace decimal commas, which occur in tables with another delimiter."""
        return [cell if self.delimiter == "," else cell.replace(",", ".") for cell in cells]

    def parse_point(self, cells: Sequence[str], line_number: int) -> Sequence[float]:
        """Parse the x and y `cells` of a row. Both values are NaN for a missing point."""
        return parse_point(self.normalize_decimals(cells), self.get_origin(line_number))


def find_table(path: Path, is_header: Callable[[list[str]], bool]) -> Table | None:
    """Return the table that starts at the first line whose cells `is_header` accepts."""
    lines = read_text(path).splitlines()
    for line_number, line in enumerate(lines, 1):
        for delimiter in ",;\t|":
            if is_header(cells := [cell.strip(' "\xa0') for cell in line.split(delimiter)]):
                return Table(path, cells, lines, line_number, delimiter)
    return None


def get_point_columns(point_count: int) -> list[str]:
    """Return the column names x1, y1, x2, y2, ... for `point_count` points."""
    return [f"{axis}{number}" for number in range(1, point_count + 1) for axis in "xy"]


def read_table(path: Path, columns: Sequence[str]) -> list[tuple[str, Array]]:
    """Return each row's `file` cell and its (len(columns),) values in the named `columns`."""
    required = ["file", *columns]
    table = find_table(path, lambda cells: set(required) <= set(map(str.lower, cells)))
    if table is None:
        raise InvalidInputError(f"{path} has no header row with the columns {', '.join(required)}")
    file_index, *indexes = map([name.lower() for name in table.header].index, required)
    rows = []
    for line_number, row in table.iterate_rows():
        cells = table.normalize_decimals([row[index] for index in indexes])
        values = parse_floats(cells, len(columns), table.get_origin(line_number))
        rows.append((row[file_index].replace("\\", "/"), np.array(values)))
    return rows


def read_boxes(path: Path) -> dict[Path, Boxes]:
    """Read a table of file, x0, y0, x1, y1, whose file names are relative to its directory.

    Returns the (boxes, 4) array of each image, in pixels, keyed by the image's resolved path.
    """
    boxes_by_image, rows = defaultdict(list), read_table(path, ("x0", "y0", "x1", "y1"))
    image_paths = resolve_case_insensitive(path.parent / name for name, _ in rows)
    for image_path, (_, box) in zip(image_paths, rows, strict=True):
        boxes_by_image[image_path].append(box)
    return {image_path: np.array(boxes) for image_path, boxes in boxes_by_image.items()}
