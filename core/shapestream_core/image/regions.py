"""Images of which only some regions, at any scale, may be available."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import cv2
import numpy as np

from shapestream_core.arrays import Array, Pixels, Rois
from shapestream_core.geometry.rois import get_half_extent, make_rois

_HALF_PIXEL = 0.5 + 0.5j
_MIN_COVERED_FRACTION = 0.97
_MAX_SCANNED_REGIONS = 8


def _get_intersection_area(
    center: complex, half_extent: float, width: float, height: float
) -> float:
    overlap_x = min(center.real + half_extent, width) - max(center.real - half_extent, 0)
    overlap_y = min(center.imag + half_extent, height) - max(center.imag - half_extent, 0)
    return max(overlap_x, 0) * max(overlap_y, 0)


class Region(NamedTuple):
    """An axis-aligned part of an image, possibly downscaled."""

    pixels: Pixels
    offset: complex = 0j
    """Image pixels to the left of (real) and above (imaginary) this region."""
    scale: float = 1.0
    """Image pixels per region pixel."""
    as_gray: bool = False
    """The pixels are BGR and are converted to gray lazily, only where they are read."""

    @property
    def size(self) -> tuple[int, int]:
        """Width and height, in region pixels."""
        return self.pixels.shape[1], self.pixels.shape[0]

    @property
    def origin(self) -> complex:
        """The center of the region's top-left pixel, in image coordinates."""
        return self.offset + _HALF_PIXEL * (self.scale - 1)

    def get_subregion(self, rows: slice, columns: slice) -> Region:
        """Return the region at these slices, both of which must have a start."""
        offset = self.offset + complex(columns.start, rows.start) * self.scale
        return Region(self.convert_color(self.pixels[rows, columns]), offset, self.scale)

    def convert_color(self, pixels: Pixels) -> Pixels:
        """Apply any pending conversion to gray to `pixels`, a slice of this region's."""
        return cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY) if self.as_gray else pixels

    def rois_to_image(self, rois: Rois) -> Rois:
        """Map `rois` from region pixels to image pixels."""
        scaled = rois * self.scale
        return make_rois(scaled[..., 0] + self.origin, scaled[..., 1])

    def get_covered_area(self, center: complex, half_extent: float) -> float:
        """Return the area of the square `center ± half_extent` inside this region."""
        width, height = self.size
        local_center = center + _HALF_PIXEL - self.offset
        return _get_intersection_area(
            local_center, half_extent, width * self.scale, height * self.scale
        )


@dataclass(slots=True)
class SparseImage:
    """An image size, and the regions of that image whose pixels are available."""

    width: int
    height: int
    regions: tuple[Region, ...]
    _bounds: Array | None = field(default=None, init=False, repr=False, compare=False)

    @classmethod
    def from_pixels(cls, pixels: Pixels, as_gray: bool = False) -> SparseImage:
        """Wrap a full-resolution array. See `Region.as_gray`."""
        return cls(pixels.shape[1], pixels.shape[0], (Region(pixels, as_gray=as_gray),))

    @property
    def box(self) -> tuple[float, float, float, float]:
        """The image's outer edges as x0, y0, x1, y1."""
        return (-0.5, -0.5, self.width - 0.5, self.height - 0.5)

    @property
    def full_frame(self) -> Region | None:
        """The highest-resolution region that spans the image, if there is one."""
        return self.get_top_region(1)

    def load(self) -> None:
        """Finish any deferred decoding, so that `regions` is final."""

    def get_top_region(self, fraction: float) -> Region | None:
        """Return the highest-resolution region that spans the top `fraction` of the image."""
        spanning = (
            region
            for region in self.regions
            # Downscaling may have dropped a partial row and column.
            if (region.size[0] + 1) * region.scale > self.width
            and (region.size[1] + 1) * region.scale > self.height * fraction
            and region.offset.imag < region.scale
        )
        return min(spanning, key=lambda region: region.scale, default=None)

    def covers_roi(self, center: complex, half_size: complex, max_scale: float) -> bool:
        """Return whether one region of at most `max_scale` holds the ROI's part in the image."""
        half_extent = get_half_extent(half_size)
        min_area = _MIN_COVERED_FRACTION * _get_intersection_area(
            center + _HALF_PIXEL, half_extent, self.width, self.height
        )
        return any(
            region.scale <= max_scale and region.get_covered_area(center, half_extent) >= min_area
            for region in self._find_regions(center, half_extent)
        )

    def select_region(self, roi: Rois) -> Region:
        """Return the highest-resolution region among those that cover most of `roi` (2,)."""
        if len(self.regions) == 1:
            return self.regions[0]
        center, half_size = roi.tolist()
        regions = self._find_regions(center, abs(half_size))
        areas = [region.get_covered_area(center, abs(half_size)) for region in regions]
        min_area = 0.8 * max(areas)
        pairs = zip(regions, areas, strict=True)
        return min((region for region, area in pairs if area >= min_area), key=lambda r: r.scale)

    def _find_regions(self, center: complex, half_extent: float) -> Sequence[Region]:
        """Return at most a few regions: those that cover the most of `center ± half_extent`."""
        if len(self.regions) <= _MAX_SCANNED_REGIONS:
            return self.regions
        if self._bounds is None:
            corners = [(r.offset, r.offset + complex(*r.size) * r.scale) for r in self.regions]
            self._bounds = np.ascontiguousarray((np.array(corners) - _HALF_PIXEL).view(float).T)
        position = np.array([[center.real], [center.imag]])
        starts = np.maximum(self._bounds[:2], position - half_extent)
        widths, heights = (np.minimum(self._bounds[2:], position + half_extent) - starts).clip(0)
        indexes = np.argpartition(widths * -heights, _MAX_SCANNED_REGIONS)[:_MAX_SCANNED_REGIONS]
        return [self.regions[index] for index in sorted(indexes.tolist())]
