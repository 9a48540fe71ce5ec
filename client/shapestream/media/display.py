"""Conversion of decoded video frames to BGR pixels as a player displays them."""

import av
import cv2
import numpy as np
from av.sidedata.sidedata import SideDataContainer
from av.video.reformatter import VideoReformatter

from shapestream_core.arrays import Array, Pixels
from shapestream_core.errors import InvalidInputError

_MAX_SAMPLE_ASPECT_RATIO = 16
# `reformat_to` needs a width that is a multiple of this.
_ROW_ALIGNMENT = 16


class DisplayConverter:
    """Applies a stream's sample aspect ratio and then its display matrix.

    Both, and the frame size, may change within the stream.
    """

    def __init__(self, stream: av.VideoStream, name: str) -> None:
        self._codec, self._name = stream.cctx, name
        self._reformatter = VideoReformatter()  # reused, because it caches the scaler's tables
        self._aspect_ratio = float(stream.sample_aspect_ratio or 1)
        # A ratio in the container overrides the one in the bitstream.
        self._is_ratio_fixed = self._aspect_ratio != float(self._codec.sample_aspect_ratio or 1)
        self._matrix: Array | None = None

    def convert(self, frame: av.VideoFrame) -> Pixels:
        """Return `frame` as contiguous (height, width, 3) uint8 BGR with square pixels."""
        codec = self._codec
        # The decoder runs ahead of its output, so it may describe a later frame of another size.
        if not self._is_ratio_fixed and (codec.width, codec.height) == (frame.width, frame.height):
            self._aspect_ratio = float(codec.sample_aspect_ratio or 1)
        if self._aspect_ratio > _MAX_SAMPLE_ASPECT_RATIO:
            raise InvalidInputError(
                f"{self._name} has a sample aspect ratio of {self._aspect_ratio:g}, "
                f"which exceeds the limit of {_MAX_SAMPLE_ASPECT_RATIO}"
            )
        # `frame.side_data` creates a reference cycle, which keeps the frame's pixels allocated.
        side_data = SideDataContainer(frame).get("DISPLAYMATRIX")  # type: ignore[call-arg]
        if side_data is not None:
            self._matrix = np.frombuffer(bytes(side_data), np.int32).reshape(3, 3)[:2, :2].T
        width = max(1, round(frame.width * self._aspect_ratio))
        if width % _ROW_ALIGNMENT:
            converted = self._reformatter.reformat(frame, width, format="bgr24", threads=1)
            pixels = np.ascontiguousarray(converted.to_ndarray(), np.uint8)
        else:  # a NumPy buffer causes far fewer page faults than one that FFmpeg allocates
            pixels = np.empty((frame.height, width, 3), np.uint8)
            target = av.VideoFrame.from_numpy_buffer(pixels, "bgr24")
            self._reformatter.reformat_to(frame, target, threads=1)
        return pixels if self._matrix is None else apply_display_matrix(pixels, self._matrix)


def apply_display_matrix(pixels: Pixels, matrix: Array) -> Pixels:
    """Rotate and flip `pixels` by the (2, 2) `matrix` that maps stored (x, y) to displayed (x, y).

    Its scale is ignored, because the demuxer reports that as the sample aspect ratio.
    """
    if not np.linalg.det(matrix):
        return pixels
    matrix = matrix / np.linalg.norm(matrix, axis=0)
    if np.count_nonzero(matrix.round(2)) == 2:
        if abs(matrix[0, 1]) > 0.5:
            pixels = cv2.transpose(pixels)
        flip_x, flip_y = matrix.sum(axis=1) < 0
        if flip_x or flip_y:
            pixels = cv2.flip(pixels, -1 if flip_x and flip_y else int(flip_x))
        return pixels
    stored_size = np.array(pixels.shape[1::-1])
    size = np.ceil(np.abs(matrix) @ stored_size).astype(int)
    offset = (size - 1) / 2 - matrix @ (stored_size - 1) / 2
    return cv2.warpAffine(pixels, np.column_stack([matrix, offset]), size.tolist())
