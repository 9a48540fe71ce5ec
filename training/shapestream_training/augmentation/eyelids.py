"""Synthetic blinks and winks: photo datasets contain few closed eyes."""

import cv2
import numpy as np

from shapestream_core.arrays import Points
from shapestream_core.geometry.rois import as_complex, as_points
from shapestream_core.image.regions import Region
from shapestream_core.model.schema import Opening

# The height of the skin above the eye that is stretched over it, in eye widths.
_LID_HEIGHT = 0.3
_BIAS_FADE_RANGE = (0.19, 0.28)


def close_eyelid(
    region: Region, points: Points, lids: Opening, amount: float
) -> tuple[Region, Points]:
    """Lower the upper lid by the fraction `amount` of the opening `lids`.

    Returns the new pixels and the new `points` (points, 2), in image pixels.
    """
    shape = (as_complex(points) - region.origin) / region.scale
    corner, width = shape[lids.corners[0]], shape[lids.corners[1]] - shape[lids.corners[0]]
    if abs(width) < 6:
        return region, points
    upper, lower = ((shape[list(lid)] - corner) / width for lid in (lids.upper, lids.lower))
    if not all((np.diff([0, *lid.real, 1]) > 0).all() for lid in (upper, lower)):
        return region, points  # at this yaw, the lids do not run from corner to corner

    center, radius = corner + width / 2, abs(width)
    image_height, image_width = region.pixels.shape[:2]
    rows = np.arange(
        max(int(center.imag - radius), 0), min(int(center.imag + radius), image_height)
    )
    columns = np.arange(
        max(int(center.real - radius), 0), min(int(center.real + radius), image_width)
    )
    if not (len(rows) and len(columns)):
        return region, points
    eye = (columns + 1j * rows[:, None] - corner) / width
    top, bottom = (
        np.interp(eye.real, [-0.05, *lid.real, 1.05], [0, *lid.imag, 0]) for lid in (upper, lower)
    )
    lid_shift = amount * np.maximum(bottom - top, 0)
    # The skin takes most of the stretch, so that the lash line stays thin.
    lid_fraction = (eye.imag - top + _LID_HEIGHT) / (_LID_HEIGHT + lid_shift)
    displacement = np.where(lid_fraction <= 1, lid_shift * np.clip(lid_fraction * 1.2, 0, 1), 0)
    source = as_points(corner + width * (eye - 1j * displacement)).astype(np.float32)
    pixels = region.pixels.copy()
    pixels[np.ix_(rows, columns)] = cv2.remap(
        region.pixels, source[..., 0], source[..., 1], cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE
    )
    new_points = points.copy()
    new_points[list(lids.upper)] += amount * (points[list(lids.lower)] - points[list(lids.upper)])
    return Region(pixels, region.offset, region.scale), new_points


def narrow_eye_label(points: Points, lids: Opening, amount: float) -> Points:
    """Return `points` (points, 2) with the openness of a narrow eye reduced by `amount`."""
    openness = float(lids.get_openness(points))
    fraction = min(amount * np.interp(openness, _BIAS_FADE_RANGE, (1, 0)) / (openness + 1e-9), 0.8)
    half_steps = (points[list(lids.lower)] - points[list(lids.upper)]) * fraction / 2
    new_points = points.copy()
    new_points[list(lids.upper)] += half_steps
    new_points[list(lids.lower)] -= half_steps
    return new_points
