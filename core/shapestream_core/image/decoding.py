"""Header parsing and decoding of encoded images. All results have their orientation applied."""

import io
import math
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import IO, NamedTuple

import cv2
import numpy as np
from PIL import Image, UnidentifiedImageError

from shapestream_core.arrays import Pixels
from shapestream_core.errors import InvalidInputError, LimitError
from shapestream_core.image.orientation import orient_pixels, read_exif_orientation, swaps_axes
from shapestream_core.image.partial_jpeg import PartialJpeg, decode_top_rows
from shapestream_core.image.pixels import convert_channels, validate_bit_depth
from shapestream_core.image.regions import Region, SparseImage

_START_OF_IMAGE = b"\xff\xd8"
_START_OF_SCAN = b"\xff\xda"
_MAX_CACHED_HEADER_BYTES = 2048
_MIN_DOWNSCALED_SIZE = 16
_DOWNSCALE_FLAGS = {
    1: cv2.IMREAD_ANYDEPTH,
    2: cv2.IMREAD_REDUCED_GRAYSCALE_2,
    4: cv2.IMREAD_REDUCED_GRAYSCALE_4,
    8: cv2.IMREAD_REDUCED_GRAYSCALE_8,
}
_OPENCV_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM")
_PILLOW_FORMATS = ("AVIF", "HEIF")
_PILLOW_BRANDS = (b"avif", b"heic", b"heix", b"mif1")
# Pillow's plugins raise all of these for corrupt data.
_PILLOW_ERRORS = (OSError, ValueError, SyntaxError, RuntimeError, EOFError)

# Pillow warns from 89 megapixels on; callers check the pixel count against their own limit.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning, module="PIL")


class ImageHeader(NamedTuple):
    """What is known about an image without decoding it."""

    pixels: int
    """Width times height."""
    peak_bytes: int
    """The estimated memory for decoding."""
    size: tuple[int, int]
    """Width and height, with the orientation applied."""
    orientation: int
    """The EXIF orientation to apply after decoding, from 1 (none) to 8."""
    format: str
    """Pillow's name for the format."""


def read_image_header(encoded: bytes) -> ImageHeader:
    """Parse the header. Raise `InvalidInputError` if `encoded` is not a supported image."""
    # A video's JPEG frames share one header, and parsing it costs a quarter of decoding a frame.
    scan = encoded.find(_START_OF_SCAN, 0, _MAX_CACHED_HEADER_BYTES)
    if scan > 0 and encoded[:2] == _START_OF_IMAGE:
        with suppress(InvalidInputError):  # the scan belongs to an embedded thumbnail
            return _parse_header_cached(
                encoded[: scan + 2 + int.from_bytes(encoded[scan + 2 : scan + 4])]
            )
    return _parse_header(encoded)


def read_image_size(path: Path) -> tuple[int, int]:
    """Return an image file's width and height, with its orientation applied, without decoding."""
    try:
        with path.open("rb") as file:
            return _describe_image(_open_image(file)).size
    except (*_PILLOW_ERRORS, Image.DecompressionBombError):
        raise InvalidInputError(f"{path} is not an image, or is corrupt") from None


def decode_image(encoded: bytes, channels: int = 1) -> Pixels:
    """Decode to gray (`channels` = 1) or BGR (3), as uint8 or uint16.

    Check untrusted input with `read_image_header` first, because this applies no server limits.
    """
    return _decode_pixels(encoded, read_image_header(encoded), channels, factor=1)


def decode_downscaled(
    encoded: bytes,
    channels: int,
    get_max_factor: Callable[[int, int], float],
    min_rows: float = math.inf,
) -> SparseImage:
    """Decode an image. A JPEG is downscaled by up to `get_max_factor(width, height)`.

    Decoding of the rows below `min_rows` may be deferred until they are read; see `PartialJpeg`.
    """
    header = read_image_header(encoded)
    if encoded[:2] != _START_OF_IMAGE:
        return SparseImage.from_pixels(_decode_pixels(encoded, header, channels, factor=1))
    (width, height), is_rotated = header.size, header.orientation != 1
    max_factor = min(get_max_factor(width, height), min(width, height) / _MIN_DOWNSCALED_SIZE)
    factors = [factor for factor in (8, 4, 2) if factor <= max_factor]

    def decode_in_full() -> SparseImage:
        for factor in factors:
            # Rotation would move a partial last pixel to the top or left, and shift all others.
            if not (is_rotated and (width % factor or height % factor)):
                pixels = _decode_pixels(encoded, header, channels, factor)
                if pixels.shape[:2] == (-(-height // factor), -(-width // factor)):
                    return SparseImage(width, height, (Region(pixels, scale=factor),))
        return SparseImage.from_pixels(_decode_pixels(encoded, header, channels, factor=1))

    if channels == 1 and not is_rotated:
        top = decode_top_rows(encoded, width, height, min_rows, max([1, *factors]))
        if top is not None:
            return PartialJpeg(width, height, (top,), decode_in_full)
    return decode_in_full()


@cache
def _register_heif_plugin() -> None:
    import pillow_heif  # on first use, because it adds to the start-up time

    pillow_heif.register_heif_opener()


def _open_image(file: IO[bytes]) -> Image.Image:
    if file.read(8)[4:] != b"ftyp":  # the first box of HEIC and AVIF
        return Image.open(file, formats=_OPENCV_FORMATS)
    _register_heif_plugin()
    try:
        return Image.open(file, formats=_PILLOW_FORMATS)
    except UnidentifiedImageError:
        file.seek(8)
        if file.read(4) in _PILLOW_BRANDS:
            raise OSError("corrupt container") from None
        raise


def _describe_image(image: Image.Image) -> ImageHeader:
    assert image.format
    if image.format in ("JPEG", "MPO") and not image.info.get("progressive"):
        bytes_per_pixel = 2
    else:
        bytes_per_pixel = 16 if image.format in _PILLOW_FORMATS else 8
    pixel_count, orientation = image.width * image.height, read_exif_orientation(image)
    size = (image.height, image.width) if swaps_axes(orientation) else image.size
    return ImageHeader(pixel_count, pixel_count * bytes_per_pixel, size, orientation, image.format)


def _parse_header(encoded: bytes) -> ImageHeader:
    if not encoded:
        raise InvalidInputError("the image is empty (0 bytes)")
    try:
        return _describe_image(_open_image(io.BytesIO(encoded)))
    except Image.DecompressionBombError:
        raise LimitError("the image has too many megapixels to decode") from None
    except UnidentifiedImageError:
        formats = ", ".join(_OPENCV_FORMATS + _PILLOW_FORMATS)
        raise InvalidInputError(f"not an image; expected one of {formats}") from None
    except _PILLOW_ERRORS:
        raise InvalidInputError("the image's header is truncated or corrupt") from None


_parse_header_cached = lru_cache(maxsize=64)(_parse_header)


def _decode_pixels(encoded: bytes, header: ImageHeader, channels: int, factor: int) -> Pixels:
    """Decode and orient. A `factor` of 2, 4 or 8 downscales, and is only for JPEG."""
    pixels: Pixels | None = None
    if header.format in _PILLOW_FORMATS:
        with suppress(*_PILLOW_ERRORS):
            pixels = _decode_with_pillow(encoded, channels)
    else:
        color_flag = cv2.IMREAD_GRAYSCALE if channels == 1 else cv2.IMREAD_COLOR
        flags = _DOWNSCALE_FLAGS[factor] | color_flag | cv2.IMREAD_IGNORE_ORIENTATION
        with suppress(cv2.error):
            pixels = cv2.imdecode(np.frombuffer(encoded, np.uint8), flags)
    if pixels is None:
        raise InvalidInputError("the image is truncated or corrupt")
    return orient_pixels(validate_bit_depth(pixels), header.orientation)


def _decode_with_pillow(encoded: bytes, channels: int) -> Pixels:
    image = _open_image(io.BytesIO(encoded))
    if image.mode.startswith("I;16"):
        return convert_channels(np.array(image, np.uint16), channels)
    if channels == 1:
        return np.array(image.convert("L"))
    rgb = np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
    return cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR)
