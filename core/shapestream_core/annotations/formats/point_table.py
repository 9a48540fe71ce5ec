"""The reader for CSV tables of points: one row per object, or one row per point."""

import re
from collections import defaultdict
from pathlib import Path

import numpy as np

from shapestream_core.annotations.annotation import (
    Label,
    NamedPoint,
    create_named_label,
    parse_image_path,
)
from shapestream_core.annotations.image_files import IMAGE_SUFFIXES
from shapestream_core.annotations.tables import Table
from shapestream_core.errors import InvalidInputError

_IMAGE_COLUMN = re.compile(r"(file|image|img|picture|photo|source|path)[ _-]?(name|path|file|id)?")
_NAME_COLUMN = re.compile(r"(point|keypoint|landmark|label|part|name)[ _-]?(name|id|index)?")
_AXIS_PREFIX = re.compile(r"(?P<axis>[xy])(?P<separator>[ _.-]|(?=\d))(?P<name>.+)", re.IGNORECASE)
_AXIS_SUFFIX = re.compile(
    r"(?P<name>.+?)(?P<separator>[ _.-]|(?<=\d))(?P<axis>[xy])", re.IGNORECASE
)
_BOX_CORNER_NAMES = (["0", "1"], ["min", "max"])


def is_point_header(cells: list[str]) -> bool:
    """Return whether `cells` are the header of a point table, or the first row without one."""
    return (
        {"x", "y"} <= set(map(str.lower, cells))
        or len(_find_point_columns(cells)) > 1
        or (_is_image_name(cells[0]) and len(cells) > 6)
    )


def read_point_table(table: Table) -> list[Label]:
    """Read labels in pixels from `table`. Returns none if it is a table of boxes."""
    if _is_image_name(table.header[0]):
        return _read_headerless_rows(table)
    image_index = _find_column(table.header, _IMAGE_COLUMN) or 0
    columns = _find_point_columns(table.header)
    if len(columns) < 2:
        return _read_point_rows(table, image_index)
    if list(map(str.lower, columns)) in _BOX_CORNER_NAMES:
        return []
    return _read_object_rows(table, image_index, columns)


def _is_image_name(cell: str) -> bool:
    return Path(cell).suffix.lower() in IMAGE_SUFFIXES


def _find_column(header: list[str], pattern: re.Pattern[str]) -> int | None:
    return next((i for i, name in enumerate(header) if pattern.fullmatch(name.lower())), None)


def _find_point_columns(header: list[str]) -> dict[str, dict[str, list[int]]]:
    """Return the column indexes by point name and axis.

    If the header mixes naming conventions, the less frequent one is assumed to describe a box.
    """
    conventions: defaultdict[object, dict[str, dict[str, list[int]]]] = defaultdict(dict)
    for index, title in enumerate(header):
        if match := _AXIS_SUFFIX.fullmatch(title) or _AXIS_PREFIX.fullmatch(title):
            axes = conventions[match.re, match["separator"]].setdefault(match["name"], {})
            axes.setdefault(match["axis"].lower(), []).append(index)
    return max(conventions.values(), key=len, default={})


def _read_object_rows(
    table: Table, image_index: int, columns: dict[str, dict[str, list[int]]]
) -> list[Label]:
    for name, axes in columns.items():
        if [len(indexes) for indexes in axes.values()] != [1, 1]:
            raise InvalidInputError(
                f"{table.get_origin(table.header_line_number)}: the point {name!r} needs one x "
                "column and one y column"
            )
    is_numbered = all(map(str.isdecimal, columns))
    names = sorted(columns, key=int) if is_numbered else list(columns)
    index_pairs = [columns[name]["x"] + columns[name]["y"] for name in names]
    last_index, labels = max(map(max, index_pairs)), []
    for line_number, row in table.iterate_rows():
        cell_count = table.lines[line_number - 1].count(table.delimiter) + 1
        if any(row[len(table.header) :]) or cell_count <= last_index:
            raise InvalidInputError(
                f"{table.get_origin(line_number)} has {cell_count} cells, but the header has "
                f"{len(table.header)}; leave the cells of a missing point empty"
            )
        named_points = [
            ("" if is_numbered else name, table.parse_point([row[x], row[y]], line_number))
            for name, (x, y) in zip(names, index_pairs, strict=True)
        ]
        location = f"line {line_number}"
        labels.append(create_named_label(row[image_index], named_points, table.path, location))
    return labels


def _read_headerless_rows(table: Table) -> list[Label]:
    labels = []
    for line_number, (image_name, *cells) in table.iterate_rows(include_header=True):
        if len(cells) % 2 and not cells[-1]:  # a trailing delimiter
            cells.pop()
        points = [table.parse_point(cells[i : i + 2], line_number) for i in range(0, len(cells), 2)]
        location = f"line {line_number}"
        labels.append(Label(parse_image_path(image_name), np.array(points), table.path, location))
    return labels


def _read_point_rows(table: Table, image_index: int) -> list[Label]:
    header = [name.lower() for name in table.header]
    axis_indexes = [header.index(axis) for axis in "xy"]
    header[image_index] = ""
    name_index = _find_column(header, _NAME_COLUMN)
    locations: dict[str, str] = {}
    points_by_image: defaultdict[str, list[NamedPoint]] = defaultdict(list)
    for line_number, row in table.iterate_rows():
        locations.setdefault(row[image_index], f"line {line_number}")
        point = table.parse_point([row[index] for index in axis_indexes], line_number)
        name = "" if name_index is None else row[name_index]
        points_by_image[row[image_index]].append((name, point))
    return [
        create_named_label(image_name, points_by_image[image_name], table.path, location)
        for image_name, location in locations.items()
    ]
