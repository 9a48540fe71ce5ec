"""Bit-depth and channel conversions."""

import cv2
import numpy as np

from shapestream_core.arrays import Pixels
from shapestream_core.errors import InvalidInputError


def validate_bit_depth(pixels: Pixels) -> Pixels:
    """Return `pixels` if they are uint8 or uint16; raise `InvalidInputError` otherwise."""
    if pixels.dtype not in (np.uint8, np.uint16):
        raise InvalidInputError(
            f"the image holds {pixels.dtype} values; pass uint8 (0 to 255) or uint16"
        )
    return pixels


def to_uint8(pixels: Pixels, reference: Pixels | None = None) -> Pixels:
    """Stretch the range of uint16 `pixels` to 8 bits, ignoring the outer 0.2% at each end.

    A thermal camera's values may span 1% of the 16-bit range, so this is applied per crop. The
    range is that of `reference`, if it is given.
    """
    if pixels.dtype == np.uint8:
        return pixels
    reference = pixels if reference is None else reference
    step = max(1, min(reference.shape[:2]) // 128)
    low, high = np.percentile(reference[::step, ::step], (0.2, 99.8)).round()
    shifted = pixels.clip(int(low)) - int(low)
    return np.asarray(cv2.convertScaleAbs(shifted, alpha=255 / max(high - low, 1)))


def convert_channels(pixels: Pixels, channels: int) -> Pixels:
    """Convert gray or BGR `pixels` to gray (`channels` = 1) or BGR (3)."""
    if channels == 1:
        return pixels if pixels.ndim == 2 else cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY)
    return cv2.cvtColor(pixels, cv2.COLOR_GRAY2BGR) if pixels.ndim == 2 else pixels
