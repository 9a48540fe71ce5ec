"""Anti-aliased resampling of regions and ROIs. Training and serving share `crop_roi`."""

import math

import cv2
import numpy as np

from shapestream_core.arrays import Array, Pixels, Rois
from shapestream_core.geometry.rois import get_half_extent
from shapestream_core.image.pixels import to_uint8
from shapestream_core.image.regions import Region

# Bilinear sampling aliases above a step of about 1.6 pixels, so larger steps are box-filtered.
_MIN_STEP = 0.8
_DOWNSCALE_ROUNDING = 0.4
_BILINEAR = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP


def downscale_region(region: Region, factor: int) -> Region:
    """Average blocks of `factor` x `factor` pixels. Leftover rows and columns are dropped."""
    if factor == 1 and not region.as_gray:
        return region
    width, height = region.size
    width, height = width // factor, height // factor
    pixels = region.convert_color(region.pixels[: height * factor, : width * factor])
    remaining = factor
    # OpenCV's area filter is fast only for a factor of 2, and its box filter only up to 5 pixels.
    while remaining % 2 == 0:
        remaining //= 2
        size = (width * remaining, height * remaining)
        pixels = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
    if remaining in (3, 5):
        centers = slice(remaining // 2, None, remaining)
        pixels = cv2.blur(pixels, (remaining, remaining))[centers, centers].copy()
    elif remaining > 1:
        pixels = cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA)
    return Region(pixels, region.offset, region.scale * factor)


def get_prefilter_factor(step: float) -> int:
    """Return the power-of-two box filter that precedes bilinear sampling at `step` pixels."""
    return 1 << max(int(step / _MIN_STEP).bit_length() - 1, 0)


def resample_region(region: Region, factor: float) -> Region:
    """Downscale `region` by a `factor` that need not be an integer."""
    region = downscale_region(region, prefilter := get_prefilter_factor(factor))
    if (zoom := prefilter / factor) == 1:
        return region
    pixels = cv2.resize(region.pixels, None, fx=zoom, fy=zoom)
    return Region(pixels, region.offset, region.scale / zoom)


def _get_span(center: float, half_extent: float, length: int, factor: int) -> slice:
    cell_count = length // factor
    first = min(max(math.floor((center - half_extent) / factor) - 2, 0), cell_count - 1)
    last = max(min(math.ceil((center + half_extent) / factor) + 2, cell_count), first + 1)
    return slice(first * factor, last * factor)


def extract_window(region: Region, center: complex, half_extent: float, factor: int = 1) -> Region:
    """Return the part of `region` within `center ± half_extent` image pixels, downscaled.

    The window has a border of two or three output pixels. Its corners snap to multiples of
    `factor`, so that a moving window always averages the same blocks.
    """
    height, width = region.pixels.shape[:2]
    factor = min(factor, height, width)
    center, half_extent = (center - region.origin) / region.scale, half_extent / region.scale
    rows = _get_span(center.imag, half_extent, height, factor)
    columns = _get_span(center.real, half_extent, width, factor)
    return downscale_region(region.get_subregion(rows, columns), factor)


def get_max_downscale_factor(half_size: complex, crop_size: int) -> int:
    """Return the largest downscale factor that keeps an ROI at about `crop_size` pixels."""
    return max(int(2 * abs(half_size) / crop_size + _DOWNSCALE_ROUNDING), 1)


def crop_roi(region: Region, roi: Rois, size: int) -> Pixels:
    """Resample `roi` (2,) to a uint8 crop of `size` x `size`, padded with the window's mean."""
    center, half_size = roi.tolist()
    half_extent, step = get_half_extent(half_size), 2 * half_size / size
    prefilter = get_prefilter_factor(abs(step) / region.scale)
    region = extract_window(region, center, half_extent, prefilter)
    pixels, center = region.pixels, (center - region.origin) / region.scale
    step, half_extent = step / region.scale, half_extent / region.scale
    first = center - step * (1 + 1j) * (size - 1) / 2
    matrix = np.array(((step.real, -step.imag, first.real), (step.imag, step.real, first.imag)))
    height, width = pixels.shape[:2]
    is_inside = half_extent < min(
        center.real, center.imag, width - 1 - center.real, height - 1 - center.imag
    )
    border = (0,) if is_inside else cv2.mean(pixels)
    return to_uint8(
        cv2.warpAffine(pixels, matrix, (size, size), None, _BILINEAR, cv2.BORDER_CONSTANT, border)
    )


def to_network_input(crops: list[Pixels] | Array) -> Array:
    """Stack crops of one size as float32, (crops, channels, height, width), from 0 to 255."""
    stacked = np.array(crops, np.float32)
    channels_first = stacked[:, None] if stacked.ndim == 3 else stacked.transpose(0, 3, 1, 2)
    return np.ascontiguousarray(channels_first)
