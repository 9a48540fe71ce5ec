"""Synthetic yawns: photo datasets contain few wide-open mouths."""

import cv2
import numpy as np
from numpy.random import Generator

from shapestream_core.arrays import Array, Points
from shapestream_core.geometry.rois import as_complex, as_points
from shapestream_core.image.regions import Region
from shapestream_core.model.schema import Opening
from shapestream_training.augmentation.photometry import alpha_blend


def open_mouth(
    rng: Generator, region: Region, points: Points, lips: Opening
) -> tuple[Region, Points]:
    """Move everything below the line between `lips` down, and fill the gap with a dark interior.

    Returns the new pixels and the new `points` (points, 2), in image pixels.
    """
    shape = (as_complex(points) - region.origin) / region.scale
    corner, width = shape[lips.corners[0]], shape[lips.corners[1]] - shape[lips.corners[0]]
    if abs(width) < 0.25 * np.ptp(shape.imag):
        return region, points  # the yaw is too large
    labels = (shape - corner) / width
    midpoints = (labels[list(lips.upper)] + labels[list(lips.lower)]) / 2
    amount = rng.uniform(0.2, 0.65)

    def get_lip_line(x: Array) -> Array:
        return np.asarray(np.interp(x, [0, *np.sort(midpoints.real), 1], [0, *midpoints.imag, 0]))

    def get_displacements(x: Array) -> tuple[Array, Array]:
        """Return the skin's stretch and the gap between the lips, in mouth widths."""
        gap = amount * np.sqrt((1 - (2 * x - 1) ** 2).clip(0))
        return amount * np.exp(-(((x - 0.5) / 1.3) ** 2)) - gap * 0.95, gap

    rows, columns = np.indices(region.pixels.shape[:2])
    mouth = (columns + 1j * rows - corner) / width
    (stretch, gap), lip_line = get_displacements(mouth.real), get_lip_line(mouth.real)

    def undo_stretch(depth: Array) -> Array:
        return np.asarray(depth - stretch * ((depth + 0.5) / (1 + stretch)).clip(0, 1))

    above, below = undo_stretch(mouth.imag - lip_line), undo_stretch(mouth.imag - lip_line - gap)
    depth = np.where(above < 0, above, np.maximum(below, 0))
    source = as_points(corner + width * (mouth.real + 1j * (lip_line + depth))).astype(np.float32)
    pixels = cv2.remap(
        region.pixels, source[..., 0], source[..., 1], cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE
    )
    teeth = (above < rng.uniform(-0.05, 0.15)) * rng.uniform(0.4, 1.1)
    tongue = (1 + below / rng.uniform(0.05, 0.4)).clip(0, 1) * rng.uniform(0, 0.6)
    interior = (pixels.T * (rng.uniform(0.05, 0.3) + teeth + tongue).clip(0, 1.3).T).T
    opacity = (np.minimum(above, -below) * abs(width) + 0.5).clip(0, 1) * (gap > 0)
    pixels = alpha_blend(
        pixels, interior.clip(0, 255).astype(np.uint8, order="C"), opacity.astype("f4")
    )

    (stretch, gap), depth = get_displacements(labels.real), labels.imag - get_lip_line(labels.real)
    is_lower = depth > 0
    is_lower[list(lips.upper)], is_lower[list(lips.lower)] = False, True
    offsets = 1j * (stretch * (depth + 0.5).clip(0, 1) + gap * is_lower) * width * region.scale
    return Region(pixels, region.offset, region.scale), points + as_points(offsets)
