"""An image pyramid, packed into atlases and split into tiles for the detector."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from shapestream_core.arrays import Array, Pixels, Rois
from shapestream_core.geometry.rois import as_points
from shapestream_core.image.crops import resample_region
from shapestream_core.image.pixels import to_uint8
from shapestream_core.image.regions import Region
from shapestream_core.model.manifest import DETECTOR_SIZE_STEP

_LEVEL_GAP = 8
_MIN_LEVEL_SIZE = 12
# A ninth of a shared atlas is padding. Above this size, that costs more than a separate run.
_MAX_SHARED_LEVEL_PIXELS = 150_000
# Adjacent tiles overlap by this many pixels, and each reports the cells in its own half.
_TILE_OVERLAP = 48


class Tile(NamedTuple):
    pixels: Pixels
    atlas: PyramidAtlas
    offset: complex
    """The tile's top-left corner, in atlas pixels."""
    rows: tuple[float, float]
    columns: tuple[float, float]
    """The ranges of tile pixels whose cells this tile reports."""


def build_pyramid(region: Region, factor: float) -> Iterator[PyramidAtlas]:
    """Downscale `region` by `factor` for the first level, and by 2 for each further one."""
    shared_levels = []
    while min(region.size) / factor >= _MIN_LEVEL_SIZE:
        region, factor = resample_region(region, factor), 2
        region = Region(to_uint8(region.pixels), region.offset, region.scale)
        if math.prod(region.size) > _MAX_SHARED_LEVEL_PIXELS:
            yield PyramidAtlas([region])
        else:
            shared_levels.append(region)
    if shared_levels:
        yield PyramidAtlas(shared_levels)


class PyramidAtlas:
    """Pyramid levels in one image: the first at the top, the others in a row below it."""

    def __init__(self, levels: list[Region]) -> None:
        self._levels = [(levels[0], 0, 0)]
        left, top = 0, levels[0].size[1] + _LEVEL_GAP
        for level in levels[1:]:
            self._levels.append((level, left, top))
            left += level.size[0] + _LEVEL_GAP

    def split_into_tiles(self, max_size: int, is_fixed_size: bool) -> Iterator[Tile]:
        """Yield tiles of at most `max_size` pixels per side; exactly that if `is_fixed_size`."""
        width = max(left + level.size[0] for level, left, _ in self._levels)
        height = max(top + level.size[1] for level, _, top in self._levels)
        tile_width, columns = _split_axis(width, max_size, is_fixed_size)
        tile_height, rows = _split_axis(height, max_size, is_fixed_size)
        coarsest = self._levels[-1][0].pixels
        shape = (rows[-1][0] + tile_height, columns[-1][0] + tile_width, *coarsest.shape[2:])
        atlas = np.full(shape, int(cv2.mean(coarsest)[0]), np.uint8)
        for level, left, top in self._levels:
            atlas[top : top + level.size[1], left : left + level.size[0]] = level.pixels
        for top, row_range in rows:
            for left, column_range in columns:
                pixels = atlas[top : top + tile_height, left : left + tile_width]
                yield Tile(pixels, self, complex(left, top), row_range, column_range)

    def rois_to_image(self, rois: Rois) -> tuple[Rois, Array]:
        """Map `rois` from atlas to image pixels. Also returns which of them lie on a level."""
        corners, origins, scales, sizes = np.array(
            [
                (complex(left, top), level.origin, level.scale, complex(*level.size))
                for level, left, top in self._levels
            ]
        ).T
        offsets = rois[:, :1] - (corners + sizes / 2)
        is_on_level = (np.abs(as_points(offsets)) <= (as_points(sizes) + _LEVEL_GAP) / 2).all(-1)
        levels = is_on_level.argmax(axis=1)
        mapped = rois * scales[levels, None]
        mapped[:, 0] += (origins - corners * scales)[levels]
        return mapped, is_on_level.any(axis=1)


def _split_axis(
    length: int, max_size: int, is_fixed_size: bool
) -> tuple[int, list[tuple[int, tuple[float, float]]]]:
    """Return the tile size along one axis, and each tile's start and reported range."""
    count = max(1, math.ceil((length - _TILE_OVERLAP) / (max_size - _TILE_OVERLAP)))
    steps = math.ceil(((length - _TILE_OVERLAP) / count + _TILE_OVERLAP) / DETECTOR_SIZE_STEP)
    size = max_size if is_fixed_size else steps * DETECTOR_SIZE_STEP
    starts = [0] + [_TILE_OVERLAP / 2] * (count - 1)
    ends = [size - _TILE_OVERLAP / 2] * (count - 1) + [size]
    return size, [(n * (size - _TILE_OVERLAP), (starts[n], ends[n])) for n in range(count)]
