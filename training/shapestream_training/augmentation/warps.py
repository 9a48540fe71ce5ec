"""Geometric augmentation: warps that change a face's proportions or pose, and its labels."""

import cv2
import numpy as np
from numpy.random import Generator

from shapestream_core.arrays import Array, Pixels, Points
from shapestream_core.image.regions import Region
from shapestream_training.augmentation.photometry import sample_smooth_field

_DEPTH_CELLS = 24
_DEPTH_BLUR = 0.075
"""As a fraction of the shape's size."""
_ROTATION_STD = (0.22, 0.2)
"""Yaw and pitch, in radians."""
# A steeper warp would fold a cheek over the outline.
_MAX_SLOPE = 0.65
_INVERSION_ITERATIONS = 10


def apply_random_affine(
    rng: Generator, region: Region, points: Points, std: float
) -> tuple[Region, Points]:
    """Return `region` and `points` (points, 2) stretched and sheared by standard deviation `std`.

    The result is also downscaled at random, so that `crop_roi` sees every resampling ratio.
    """
    stretch, shear = rng.normal(0, (std / 2, std / 3))
    linear = np.array([[1 + stretch, shear], [shear, 1 - stretch]]) * rng.uniform(0.62, 1.0)
    size = np.array(region.size)
    new_size = np.maximum(size * linear.diagonal(), 1).astype(int)
    shift = (new_size - 1) / 2 - linear @ (size - 1) / 2
    matrix = np.column_stack([linear, shift])
    pixels = cv2.warpAffine(
        region.pixels, matrix, new_size.tolist(), borderMode=cv2.BORDER_REPLICATE
    )
    local = (points - (region.origin.real, region.origin.imag)) / region.scale
    return Region(pixels), local @ linear.T + shift


def apply_elastic_warp(rng: Generator, crop: Pixels, points: Points) -> tuple[Pixels, Points]:
    """Warp `crop` and `points` (crop coordinates) smoothly, so that identity is no shortcut."""
    size, cells = len(crop), int(rng.integers(4, 7))
    shifts = np.dstack([sample_smooth_field(rng, size, cells) for _ in "xy"])
    return _apply_displacements(crop, points, shifts * np.float32(size / cells / 9))


def apply_pose_warp(
    rng: Generator, crop: Pixels, points: Points, depths: Array
) -> tuple[Pixels, Points]:
    """Simulate a small head rotation of `crop` and `points` (crop coordinates) with a depth map.

    `depths` (points,) are fractions of the shape's size.
    """
    size, shape_size = len(crop), np.ptp(points, axis=0).max()
    rotation = rng.normal(0, _ROTATION_STD)
    offsets = shape_size * depths[:, None] * rotation
    new_points = points + offsets
    center_shift = (new_points.min(0) + new_points.max(0) - points.min(0) - points.max(0)) / 2
    cells = (np.arange(_DEPTH_CELLS) * 2 + 1) / _DEPTH_CELLS - 1
    distances = (cells[:, None, None] - (new_points - center_shift)) / (_DEPTH_BLUR * shape_size)
    x_values, y_values = np.square(distances).transpose(2, 0, 1)
    # Heavy tails keep the background smooth.
    weights = 1 / np.square(np.square(1 + (x_values + y_values[:, None]) / 3))
    depth_map = weights @ (shape_size * depths) / weights.sum(-1)
    y_slope, x_slope = np.gradient(depth_map, cells[1] - cells[0])
    max_slope = np.abs(x_slope * rotation[0] + y_slope * rotation[1]).max()
    shifts = (
        (center_shift - depth_map[..., None] * rotation) * size / 2 / max(max_slope / _MAX_SLOPE, 1)
    )
    return _apply_displacements(crop, points, cv2.resize(shifts.astype(np.float32), (size, size)))


def _apply_displacements(crop: Pixels, points: Points, shifts: Array) -> tuple[Pixels, Points]:
    """Warp by `shifts` (size, size, 2), the offset from each output pixel to its source."""
    size = len(crop)
    line = np.arange(size, dtype=np.float32)
    x_values, y_values = shifts[..., 0] + line, shifts[..., 1] + line[:, None]
    crop = cv2.remap(crop, x_values, y_values, cv2.INTER_CUBIC, None, cv2.BORDER_REPLICATE)
    source_points = target_points = ((points + 1) * size / 2 - 0.5).astype(np.float32)
    for _ in range(_INVERSION_ITERATIONS):
        x, y = target_points.T[:, None].copy()
        target_points = (
            source_points - cv2.remap(shifts, x, y, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)[0]
        )
    return crop, (target_points + 0.5) * 2 / size - 1
