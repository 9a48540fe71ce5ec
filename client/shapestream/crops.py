"""Validation and color conversion of crop batches."""

from collections.abc import Sequence

import numpy as np

from shapestream_core.arrays import Array
from shapestream_core.errors import InvalidInputError
from shapestream_core.image.pixels import convert_channels

Crops = Array | Sequence[Array]
"""(count, height, width) gray or (count, height, width, 3) BGR uint8, or a list of such crops."""


def validate_crops(crops: Crops) -> Array:
    """Return `crops` as a (count, height, width) or (count, height, width, 3) uint8 array."""
    try:
        array = np.asarray(crops)
    except ValueError:
        raise InvalidInputError(
            "crops must all have the same size; for mixed sizes use locate_many(whole_image=True)"
        ) from None
    if array.shape[:1] == (0,):
        return np.empty((0, 1, 1), np.uint8)
    if array.shape[3:] == (1,):
        array = array[..., 0]
    # One color image has the shape of a batch of gray crops that are up to 4 pixels wide.
    is_gray = array.ndim == 3 and array.shape[2] > 4
    if not (is_gray or array.shape[3:] == (3,)) or not array.size:
        raise InvalidInputError(
            f"crops has the shape {array.shape}; expected (N, height, width) for gray or "
            "(N, height, width, 3) for BGR. For a single crop, pass crop[None]"
        )
    if array.dtype != np.uint8:
        raise InvalidInputError(f"crops holds {array.dtype} values; pass uint8 (0 to 255)")
    return array


def convert_crops(crops: Array, channels: int) -> Array:
    """Return valid `crops` as gray if `channels` is 1, and otherwise unchanged."""
    if crops.ndim == 3 or channels != 1:
        return crops
    count, height, width = crops.shape[:3]
    rows = np.ascontiguousarray(crops).reshape(count * height, width, 3)
    return convert_channels(rows, 1).reshape(count, height, width)
