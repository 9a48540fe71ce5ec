"""Conversion of the accepted image types to pixel arrays."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import cv2
import numpy as np
import PIL.Image

from shapestream_core.arrays import Array, Pixels
from shapestream_core.errors import InvalidInputError
from shapestream_core.files import read_bytes
from shapestream_core.image.decoding import decode_image, read_image_header
from shapestream_core.image.orientation import apply_exif_orientation
from shapestream_core.image.pixels import convert_channels, to_uint8, validate_bit_depth

Image = Array | bytes | bytearray | memoryview | str | os.PathLike[str] | PIL.Image.Image
"""A BGR or gray array, encoded bytes, a path or a PIL image."""

BoxList = Sequence[Sequence[float]] | Array
"""Boxes as (x0, y0, x1, y1), in image pixels."""


def has_image_shape(array: Array) -> bool:
    """Return whether `array` is (height, width), or (height, width, 1, 3 or 4)."""
    return array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (1, 3, 4))


def is_image_collection(value: object) -> bool:
    """Return whether `value` is an iterable of images. A single image is iterable too."""
    if isinstance(value, np.ndarray):
        return not has_image_shape(value)
    return not isinstance(value, str | os.PathLike | bytes | bytearray | memoryview) and (
        isinstance(value, Iterable) or hasattr(value, "__getitem__")
    )


def read_encoded_image(image: Image) -> bytes | None:
    """Return the content of a path or a buffer, or None if `image` is already decoded."""
    if isinstance(image, str | os.PathLike):
        return read_bytes(Path(image))
    return bytes(image) if isinstance(image, bytes | bytearray | memoryview) else None


def _convert_pil_image(image: PIL.Image.Image) -> Array:
    try:
        image = apply_exif_orientation(image)
    except OSError as error:
        raise InvalidInputError(f"the image is truncated or corrupt: {error}") from None
    if image.mode.startswith("I"):
        values = np.asarray(image)
        if values.min() < 0 or values.max() > 0xFFFF:
            raise InvalidInputError("the image has values outside 0 to 65535; scale it to uint16")
        return values.astype(np.uint16)
    if image.mode in ("L", "F"):
        return np.asarray(image)
    return np.asarray(image.convert("RGBA"))[..., 2::-1]


def read_pixels(image: Image, channels: int) -> Pixels:
    """Return `image` as uint8 gray (`channels` = 1) or BGR (3), after any EXIF rotation."""
    return to_uint8(read_full_depth_pixels(image, channels))


def read_full_depth_pixels(image: Image, channels: int) -> Pixels:
    """As `read_pixels`, but a 16-bit image stays uint16. The result may be a view of `image`."""
    if (encoded := read_encoded_image(image)) is not None:
        read_image_header(encoded)
        return decode_image(encoded, channels)
    array = _convert_pil_image(image) if isinstance(image, PIL.Image.Image) else image
    if not isinstance(array, np.ndarray):
        raise InvalidInputError(
            f"not an image: {type(image).__name__}. "
            "Pass a BGR or gray array, encoded bytes, a path or a PIL image"
        )
    if not has_image_shape(array):
        raise InvalidInputError(
            f"an array of shape {array.shape} is not an image; "
            "pass (height, width) for gray or (height, width, 3) for BGR"
        )
    if not array.size:
        raise InvalidInputError(f"the image is empty: its shape is {array.shape}")
    if array.ndim == 3:
        array = array[..., 0] if array.shape[2] == 1 else array[..., :3]
    native = np.ascontiguousarray(array, array.dtype.newbyteorder("="))
    return convert_channels(validate_bit_depth(native), channels)


def copy_pixels(image: Image, channels: int) -> Pixels:
    """As `read_full_depth_pixels`, but never a view, so that the caller may reuse its buffer."""
    pixels = read_full_depth_pixels(image, channels)
    is_view = isinstance(image, np.ndarray) and np.may_share_memory(pixels, image)
    return pixels.copy() if is_view else pixels


def encode_jpeg(pixels: Pixels, quality: int = 85) -> bytes:
    """Return uint8 `pixels` as JPEG, or no bytes if they exceed the format's maximum size."""
    succeeded, jpeg = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, quality])
    return jpeg.tobytes() if succeeded else b""
