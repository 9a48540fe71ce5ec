"""The records that every label reader returns, and the parsing of coordinates."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from shapestream_core.arrays import Boxes, Points
from shapestream_core.errors import InvalidInputError

MISSING_POINT = (math.nan, math.nan)
_MISSING_CELLS = {"", "nan", "na", "n/a", "#n/a", "null", "none", "-"}

type NamedPoint = tuple[str, Sequence[float]]
type Box = tuple[float, float, float, float]


class IgnoredRegion(NamedTuple):
    """An object without usable keypoints: for a detector, neither a target nor background."""

    box: Box
    """x0, y0, x1, y1 in image pixels."""
    is_crowd: bool = False
    """Whether the box contains many objects of unknown size."""


@dataclass(frozen=True)
class Label:
    """One annotated object."""

    image_path: Path
    """As written in the label file; `read_labels` replaces it with the path on disk."""
    points: Points
    """(points, 2) in image pixels, with (0, 0) at the first pixel's center. NaN if missing."""
    source_path: Path
    """The label file."""
    location: str = ""
    """The line or entry id in the label file."""
    point_names: tuple[str, ...] = ()
    """Empty if points are identified by index only."""
    edges: tuple[tuple[int, int], ...] = ()
    """The skeleton, as pairs of point indexes."""
    image_size: tuple[int, int] | None = None
    """Width and height in pixels, as stated in the label file; `read_labels` always sets it."""
    outline_count: int = 0
    """For a mask, the number of outlines that the points trace."""
    category: str = ""
    """The object's class. Empty if the format has none."""
    box: Box | None = None
    """x0, y0, x1, y1 in the unit of `points`, if the label file has a box."""
    is_crowd: bool = False
    """Whether `box` contains many objects."""
    is_normalized: bool = False
    """Whether coordinates are fractions of the image size; `read_labels` converts to pixels."""
    is_click_ordered: bool = False
    """Whether point indexes follow the order of clicks, which the labelling tool does not check."""
    ignored_regions: tuple[IgnoredRegion, ...] = field(default=(), repr=False)
    """The ignored regions of the same image, set by `read_labels`."""

    @property
    def origin(self) -> str:
        """The label file and the location in it, for messages."""
        return f"{self.source_path}, {self.location}" if self.location else str(self.source_path)

    @property
    def has_shape(self) -> bool:
        """Whether at least two points are labelled."""
        return bool(np.count_nonzero(~np.isnan(self.points[:, 0])) >= 2)


class Skipped(NamedTuple):
    """Input that yields no label. `read_labels` reports it, grouped by reason."""

    reason: str
    origin: str


type Entry = Label | Skipped


def parse_image_path(text: str) -> Path:
    """Parse a path that was written on any operating system."""
    return Path(text.strip().replace("\\", "/"))


def parse_floats(cells: Sequence[str], expected_count: int, origin: str) -> list[float]:
    """Parse exactly `expected_count` finite numbers. `origin` prefixes the error message."""
    try:
        values = [float(cell) for cell in cells]
    except ValueError:
        values = []
    if len(values) != expected_count or not all(map(math.isfinite, values)):
        raise InvalidInputError(
            f"{origin}: expected {expected_count} finite numbers, found {list(cells[:8])}"
        )
    return values


def parse_point(cells: Sequence[str], origin: str) -> Sequence[float]:
    """Parse x and y. Empty cells, NaN and (-1, -1) denote a missing point."""
    if len(cells) == 2 and all(cell.lower() in _MISSING_CELLS for cell in cells):
        return MISSING_POINT
    point = parse_floats(cells, 2, origin)
    return MISSING_POINT if point == [-1, -1] else point


def parse_flag(value: object, origin: str) -> bool:
    """Parse a Boolean that is written as a number, a string or a JSON literal."""
    text = str(value).strip().lower()
    if text not in (true_values := ("1", "1.0", "true")) + ("0", "0.0", "false", "none", ""):
        raise InvalidInputError(f"{origin}: expected 0 or 1, found {value!r}")
    return text in true_values


def create_named_label(
    image_name: str, named_points: Sequence[NamedPoint], source_path: Path, location: str
) -> Label:
    """Create a label from (name, (x, y)) pairs. If all names are equal, the label is unnamed."""
    names = tuple(name.strip() for name, _ in named_points)
    if set(names) == {""} or len(set(names)) == 1 < len(names):
        names = ()
    if duplicates := [name for name, count in Counter(names).items() if count > 1]:
        raise InvalidInputError(
            f"{source_path}, {location}: duplicate point {duplicates[0]!r}; "
            "group the points of each object"
        )
    points = np.array([point for _, point in named_points], float).reshape(-1, 2)
    return Label(parse_image_path(image_name), points, source_path, location, names)


def remove_enclosing_boxes(box_labels: Sequence[Label], shapes: Sequence[Label]) -> list[Label]:
    """Return the labels in `box_labels` whose box is not the box of one of `shapes`.

    For formats that do not link a box to its points. A box belongs to a shape of the same image
    if it contains at least 80% of the labelled points.
    """
    boxes: Boxes = np.array([label.box for label in box_labels], float).reshape(-1, 1, 4)
    is_enclosing = np.zeros(len(boxes), bool)
    for shape in shapes if box_labels else ():
        points = shape.points[~np.isnan(shape.points[:, 0])]
        if len(points) >= 2:
            is_inside = ((points >= boxes[..., :2]) & (points <= boxes[..., 2:])).all(axis=2)
            is_enclosing |= is_inside.mean(axis=1) >= 0.8
    return [box_labels[index] for index in np.flatnonzero(~is_enclosing).tolist()]
