"""Scene-change and motion detection on a 16 x 12 gray thumbnail of each frame."""

import math

import cv2
import numpy as np

from shapestream_core.arrays import Array
from shapestream_core.image.pixels import convert_channels, to_uint8
from shapestream_core.image.regions import SparseImage

MIN_HEIGHT_FRACTION = 0.5
"""This fraction of a frame, from the top, is enough to detect a scene change."""

_COLUMNS, _ROWS = 16, 12
# Samples per cell. Horizontal samples are cheaper, since they share cache lines.
_SAMPLES_X, _SAMPLES_Y = 4, 2
_MIN_CELL_CHANGE = 8
_MIN_SCENE_DIFFERENCE = 0.3

EMPTY_THUMBNAIL = np.empty((0, _COLUMNS), np.float32)


def create_thumbnail(image: SparseImage) -> Array:
    """Return (rows, 16) cells. If only the top of `image` is available, there are fewer or none."""
    if (region := image.get_top_region(1) or image.get_top_region(MIN_HEIGHT_FRACTION)) is None:
        return EMPTY_THUMBNAIL
    cell_height = image.height / region.scale / _ROWS
    row_count = min(int((len(region.pixels) + 1) / cell_height), _ROWS)
    samples = cv2.resize(
        region.pixels[: math.ceil(row_count * cell_height)],
        (_SAMPLES_X * _COLUMNS, _SAMPLES_Y * row_count),
        interpolation=cv2.INTER_NEAREST_EXACT,
    )
    gray = to_uint8(convert_channels(samples, 1))
    return cv2.resize(gray, (_COLUMNS, row_count), interpolation=cv2.INTER_AREA).astype(np.float32)


def is_scene_change(before: Array, after: Array) -> bool:
    """Return whether most cells of two thumbnails differ, beyond a change of brightness."""
    before, after = before[: len(after)], after[: len(before)]
    if not len(before) or cv2.norm(before, after, cv2.NORM_L1) < _MIN_CELL_CHANGE * before.size:
        return False
    first, second = ((cells - cells.mean()) / (cells.std() + 4) for cells in (before, after))
    return bool(np.median(np.abs(first - second)) > _MIN_SCENE_DIFFERENCE)


def get_changed_cells(before: Array, after: Array) -> Array:
    """Return a mask of the cells that differ between two full thumbnails."""
    return np.asarray(np.abs(after - before) > _MIN_CELL_CHANGE)


def crop_to_cells(image: SparseImage, cells: Array) -> SparseImage | None:
    """Return the part of `image` around the true `cells`, with a border of one cell."""
    rows, columns = np.nonzero(cells)
    if not len(rows):
        return None
    (region,) = image.regions
    width, height = region.size[0] / _COLUMNS, region.size[1] / _ROWS
    left, top = max(int((columns.min() - 1) * width), 0), max(int((rows.min() - 1) * height), 0)
    right, bottom = math.ceil((columns.max() + 2) * width), math.ceil((rows.max() + 2) * height)
    part = region.get_subregion(slice(top, bottom), slice(left, right))
    return SparseImage(image.width, image.height, (part,))
