"""CSV label tables: those of WFLW and MERL-RAV, and the model-labelled shapes and blendshapes."""

import csv
import io
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from shapestream_core.annotations.tables import get_point_columns
from shapestream_core.arrays import Array, Points
from shapestream_core.errors import InvalidInputError
from shapestream_core.files import read_text, write_atomically
from shapestream_training.blendshapes import BLENDSHAPE_NAMES
from shapestream_training.datasets.samples import Face

_PUPIL_COLUMNS = ["right_pupil_x", "right_pupil_y", "left_pupil_x", "left_pupil_y"]
# The maximum distance between the centroids of matching faces, as a fraction of the face size.
_MAX_MATCH_DISTANCE = 0.2


@dataclass(frozen=True)
class LabelTable:
    """The cells of a CSV file, by column name."""

    path: Path
    columns: dict[str, Sequence[str]]

    @classmethod
    def read(cls, path: Path) -> LabelTable:
        """Read the comma-separated file at `path`, whose first row is the header."""
        rows = filter(any, csv.reader(read_text(path).splitlines()))
        try:
            return cls(path, {name: cells for name, *cells in zip(*rows, strict=True)})
        except ValueError:
            raise InvalidInputError(f"the rows of {path} differ in length") from None

    def get_strings(self, name: str) -> Sequence[str]:
        """Return the cells of the column `name`."""
        if name not in self.columns:
            raise InvalidInputError(f"{self.path} has no column {name}")
        return self.columns[name]

    def get_numbers(self, names: Sequence[str]) -> Array:
        """Return the columns `names` as (rows, columns) numbers. Empty cells are NaN."""
        cells = [[cell or "nan" for cell in self.get_strings(name)] for name in names]
        try:
            return np.array(cells, float).T
        except ValueError as error:
            raise InvalidInputError(f"{self.path}: {error}") from None

    def get_points(self, count: int, first_index: int = 1) -> Points:
        """Return (rows, count, 2) points, from columns numbered from `first_index`: x1, y1, ..."""
        indices = range(first_index, first_index + count)
        names = [f"{axis}{index}" for index in indices for axis in "xy"]
        return self.get_numbers(names).reshape(-1, count, 2)


class ShapeRow(NamedTuple):
    """One model-labelled shape. The fields are those of `Face`."""

    name: str
    points: Points
    pupils: Points | None = None
    visibility: Array | None = None


def _get_visibility_columns(point_count: int) -> list[str]:
    return [f"visibility{number}" for number in range(1, point_count + 1)]


def _write_table(path: Path, header: list[str], rows: Iterable[tuple[str, Array]]) -> None:
    text = io.StringIO()
    csv.writer(text).writerows([["file", *header], *([name, *row.tolist()] for name, row in rows)])
    write_atomically(path, text.getvalue().encode())


def read_shape_rows(path: Path, point_count: int) -> list[ShapeRow]:
    """Read a table of shapes. Its pupil and visibility columns are optional."""
    if not path.is_file():
        raise InvalidInputError(f"the table {path} does not exist; `shapestream label` writes it")
    table, visibility_columns = LabelTable.read(path), _get_visibility_columns(point_count)
    names = table.get_strings("file")
    pupils: Iterable[Points | None] = [None] * len(names)
    visibility: Iterable[Array | None] = [None] * len(names)
    if _PUPIL_COLUMNS[0] in table.columns:
        pupils = table.get_numbers(_PUPIL_COLUMNS).reshape(-1, 2, 2)
    if visibility_columns[0] in table.columns:
        visibility = table.get_numbers(visibility_columns)
    columns = zip(names, table.get_points(point_count), pupils, visibility, strict=True)
    return [ShapeRow(*row) for row in columns]


def write_shape_rows(path: Path, rows: Sequence[ShapeRow]) -> None:
    """Write 68-point `rows`, all of which have the same optional fields."""
    header = get_point_columns(68)
    if rows and rows[0].pupils is not None:
        header += _PUPIL_COLUMNS
    if rows and rows[0].visibility is not None:
        header += _get_visibility_columns(68)
    values = (
        (name, np.concatenate([array.ravel() for array in arrays if array is not None]).round(2))
        for name, *arrays in rows
    )
    _write_table(path, header, values)


def write_blendshape_table(path: Path, faces: Iterable[Face]) -> None:
    """Write each face's image name, centroid in pixels and blendshape coefficients."""
    rows = (
        (face.name, np.concatenate([face.points.mean(axis=0), face.blendshapes]).round(3))
        for face in faces
        if face.blendshapes is not None
    )
    _write_table(path, ["x", "y", *BLENDSHAPE_NAMES], rows)


def attach_blendshapes(faces: Iterable[Face], path: Path) -> list[Face]:
    """Return `faces` with the coefficients of the matching rows of the table at `path`."""
    table, rows_by_name = LabelTable.read(path), defaultdict(list)
    rows = table.get_numbers(["x", "y", *BLENDSHAPE_NAMES])
    for name, row in zip(table.get_strings("file"), rows, strict=True):
        rows_by_name[name].append(row)

    def attach(face: Face) -> Face:
        max_distance = _MAX_MATCH_DISTANCE * np.ptp(face.points, axis=0).max()
        for row in rows_by_name[face.name]:
            if np.linalg.norm(row[:2] - face.points.mean(axis=0)) < max_distance:
                return replace(face, blendshapes=row[2:])
        return face

    return list(map(attach, faces))
