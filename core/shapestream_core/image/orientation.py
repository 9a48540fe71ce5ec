"""The one orientation rule for every format and every way of passing an image.

Only a valid EXIF block counts: XMP is ignored, because editors leave stale values in it. HEIC and
AVIF store their orientation in the container, and their Pillow plugins either apply it or report it
as EXIF. Both Pillow and OpenCV apply a TIFF's orientation while they decode it.
"""

import os
import struct
import warnings
import zlib
from typing import IO

import cv2
from PIL import ExifTags, Image, ImageFile

from shapestream_core.arrays import Pixels

# By EXIF orientation: Pillow's operation, and the `cv2.flip` code that follows any transposition.
_OPERATIONS = {
    2: (Image.Transpose.FLIP_LEFT_RIGHT, 1),
    3: (Image.Transpose.ROTATE_180, -1),
    4: (Image.Transpose.FLIP_TOP_BOTTOM, 0),
    5: (Image.Transpose.TRANSPOSE, None),
    6: (Image.Transpose.ROTATE_270, 1),
    7: (Image.Transpose.TRANSVERSE, -1),
    8: (Image.Transpose.ROTATE_90, 0),
}
# ImageMagick stores a PNG's EXIF block in this text chunk, as hexadecimal after three lines.
_PNG_TEXT_KEY = "Raw profile type exif"
_PNG_TAIL_BYTES = 1 << 17

warnings.filterwarnings("ignore", "(Possibly )?corrupt EXIF", module="PIL")


def swaps_axes(orientation: int) -> bool:
    """Return whether an EXIF `orientation` exchanges width and height."""
    return orientation >= 5


def read_exif_orientation(image: Image.Image) -> int:
    """Return the EXIF orientation left to apply, from 1 (none) to 8. No pixels are decoded."""
    try:
        (exif := Image.Exif()).load(_read_exif_block(image))
        value = exif.get(ExifTags.Base.Orientation)
    except SyntaxError, IndexError, ValueError, struct.error:
        return 1
    return value if isinstance(value, int) and value in _OPERATIONS else 1


def apply_exif_orientation(image: Image.Image) -> Image.Image:
    """Decode `image`, and return it or a copy with its orientation applied."""
    image.load()
    if (orientation := read_exif_orientation(image)) == 1:
        return image
    oriented = image.transpose(_OPERATIONS[orientation][0])
    oriented.info = {
        key: value for key, value in image.info.items() if key not in ("exif", _PNG_TEXT_KEY)
    }
    return oriented


def orient_pixels(pixels: Pixels, orientation: int) -> Pixels:
    """Apply an EXIF `orientation` to (height, width) or (height, width, channels) `pixels`."""
    if orientation == 1:
        return pixels
    if swaps_axes(orientation):
        pixels = cv2.transpose(pixels)
    flip_code = _OPERATIONS[orientation][1]
    return pixels if flip_code is None else cv2.flip(pixels, flip_code)


def _read_exif_block(image: Image.Image) -> bytes:
    if "exif" in image.info:
        return bytes(image.info["exif"] or b"")
    if _PNG_TEXT_KEY in image.info:
        return bytes.fromhex(image.info[_PNG_TEXT_KEY].split("\n", 3)[3])
    if isinstance(image, ImageFile.ImageFile) and image.format == "PNG" and image.tile and image.fp:
        return _read_trailing_png_exif(image.fp)
    return b""


def _read_trailing_png_exif(file: IO[bytes]) -> bytes:
    """Return an eXIf chunk that follows the pixel data, which Pillow finds only by decoding."""
    file.seek(max(0, file.seek(0, os.SEEK_END) - _PNG_TAIL_BYTES))
    tail = file.read()
    if (start := tail.rfind(b"eXIf")) < 4:
        return b""
    end = start + 4 + int.from_bytes(tail[start - 4 : start])
    has_valid_checksum = zlib.crc32(tail[start:end]).to_bytes(4) == tail[end : end + 4]
    return tail[start + 4 : end] if has_valid_checksum else b""
