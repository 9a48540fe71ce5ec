"""Deferred decoding of a JPEG's lower rows, which a tracked frame rarely needs."""

import math
import re
import struct
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from PIL import Image

from shapestream_core.arrays import Rois
from shapestream_core.geometry.rois import get_half_extent
from shapestream_core.image.regions import Region, SparseImage

_END_OF_IMAGE = b"\xff\xd9"
_BASELINE_FRAME_HEADER = b"\xff\xc0\x00.\x08"
_BLOCK_SIZE = 16


@dataclass(slots=True)
class PartialJpeg(SparseImage):
    """An image whose top rows are decoded. Reading below them decodes it in full."""

    decode_in_full: Callable[[], SparseImage] | None

    def load(self) -> None:
        if self.decode_in_full:
            self.regions, self.decode_in_full = self.decode_in_full().regions, None

    def select_region(self, roi: Rois) -> Region:
        center, half_size = roi.tolist()
        top = self.regions[0]
        if center.imag + get_half_extent(half_size) > (len(top.pixels) - 1) * top.scale:
            self.load()
        return self.regions[0]


def decode_top_rows(
    encoded: bytes, width: int, height: int, row_count: float, factor: int
) -> Region | None:
    """Decode at least `row_count` rows of a baseline JPEG to gray, downscaled by `factor`.

    The decoder stops at the height in the frame header, so that field is lowered. Returns None if
    the JPEG is not baseline, is corrupt, or would be decoded almost in full.
    """
    if row_count >= height - 2 * _BLOCK_SIZE or not encoded.endswith(_END_OF_IMAGE):
        return None
    size_fields = re.escape(struct.pack(">HH", height, width))
    if not (header := re.search(_BASELINE_FRAME_HEADER + size_fields, encoded)):
        return None
    rows, offset = math.ceil(row_count / _BLOCK_SIZE) * _BLOCK_SIZE, header.end() - 4
    patched = b"".join((encoded[:offset], rows.to_bytes(2), memoryview(encoded)[offset + 2 :]))
    pixels = np.empty((rows // factor, -(-width // factor)), np.uint8)
    try:
        # Pillow decodes into the array's memory. OpenCV would warn of the unread data.
        image = Image.frombuffer("L", pixels.shape[::-1], pixels, "raw", "L", 0, 1)
        image.frombytes(patched, "jpeg", "L", "", factor, 0)
    except ValueError:
        return None
    return Region(pixels, scale=factor)
