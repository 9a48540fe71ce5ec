"""Validation and decoding of a request's image and boxes."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np

from shapestream_core.arrays import Array, Pixels, Rois
from shapestream_core.errors import InvalidInputError, LimitError
from shapestream_core.geometry.rois import boxes_to_rois
from shapestream_core.image.decoding import decode_downscaled, decode_image, read_image_header
from shapestream_core.image.pixels import convert_channels
from shapestream_core.image.regions import Region, SparseImage
from shapestream_core.limits import MIB, Limits
from shapestream_core.model.manifest import ModelManifest
from shapestream_inference.scheduling.operations import MemoryReservation, Steps, call_on_host
from shapestream_inference.types import ImageInput, ImageRegions

_RESERVED_DECODING_BYTES = 96 * MIB
"""The part of `Limits.decoding_bytes` that no single image may use."""
_DECODING_BYTES_PER_SLICE = 4.2e6
"""A 1080p baseline JPEG, at 2 bytes per pixel."""
_HEADERS_PER_SLICE = 100
_MIN_FACE_TO_BOX_RATIO = 0.6
_MAX_BOX_TO_IMAGE_RATIO = 8


class CropImages(Sequence[SparseImage]):
    """Wraps each crop of (N, height, width[, 3]) as an image, only when it is indexed."""

    def __init__(self, crops: Array, channels: int) -> None:
        self._crops, self._channels = crops, channels

    def __len__(self) -> int:
        return len(self._crops)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return CropImages(self._crops[index], self._channels)
        return _wrap_pixels(self._crops[index], self._channels)


def load_image(
    source: ImageInput,
    manifest: ModelManifest,
    limits: Limits,
    get_max_factor: Callable[[int, int], float],
    min_rows: float = math.inf,
    allow_empty: bool = False,
) -> Steps[tuple[SparseImage, float]]:
    """Check `source` against `limits`, then decode it. Also returns the decoding time in seconds.

    `get_max_factor` and `min_rows` are as in `decode_downscaled`. `allow_empty` accepts an image
    with no regions.
    """
    content, channels = source.content, manifest.channels
    regions = content.regions if isinstance(content, ImageRegions) else ()
    limits.check_part_counts(0 if source.boxes is None else len(source.boxes), len(regions))
    if isinstance(content, np.ndarray):
        _estimate_decoding_bytes([content], 0, limits)
        return _wrap_pixels(content, channels), 0.0

    cost = len(regions) / _HEADERS_PER_SLICE
    if isinstance(content, ImageRegions):
        if not (regions or allow_empty):
            raise InvalidInputError("the image is empty: it has no regions")
        parts, frame_pixels = [region.content for region in regions], content.width * content.height
        estimate = partial(_estimate_decoding_bytes, parts, frame_pixels, limits)
        byte_count = yield from call_on_host(estimate, cost)
        decode = partial(_decode_regions, content, channels)
    else:
        byte_count = _estimate_decoding_bytes([content], 0, limits)
        # Deferred rows are decoded by whichever stage reads them, so they must fit a slice.
        min_rows = min_rows if byte_count <= _DECODING_BYTES_PER_SLICE else math.inf
        decode = partial(decode_downscaled, content, channels, get_max_factor, min_rows)

    def decode_and_time() -> tuple[SparseImage, float]:
        started = perf_counter()
        return decode(), perf_counter() - started

    yield MemoryReservation(byte_count)
    return (yield from call_on_host(decode_and_time, cost + byte_count / _DECODING_BYTES_PER_SLICE))


def get_min_box_size(
    source: ImageInput, width: int, height: int, manifest: ModelManifest
) -> float | None:
    """Return the smallest face size that the boxes imply, or None if the detector will run."""
    if source.boxes is not None:
        sizes = source.boxes[:, 2:] - source.boxes[:, :2]
        return _MIN_FACE_TO_BOX_RATIO * float(np.nan_to_num(sizes).min(initial=math.inf))
    if source.whole_image or manifest.detector is None:
        return _MIN_FACE_TO_BOX_RATIO * min(width, height)
    return None


def get_box_rois(source: ImageInput, image: SparseImage) -> Rois | None:
    """Validate the boxes of `source` and return their ROIs, or None if it has no boxes."""
    if source.whole_image:
        return boxes_to_rois(np.array([image.box]))
    if source.boxes is None:
        return None
    for index, box in enumerate(source.boxes.tolist()):
        if problem := _find_box_problem(box, image):
            raise InvalidInputError(f"box {index} ({', '.join(f'{v:g}' for v in box)}) {problem}")
    return boxes_to_rois(source.boxes)


def _find_box_problem(box: list[float], image: SparseImage) -> str | None:
    x0, y0, x1, y1 = box
    left, top, right, bottom = image.box
    if not all(map(math.isfinite, box)):
        return "is not finite"
    if min(x1 - x0, y1 - y0) < 1:
        return "is empty: a box is x0, y0, x1, y1 in pixels, and at least 1 pixel each way"
    if x1 <= left or y1 <= top or x0 >= right or y0 >= bottom:
        return f"is outside the {image.width}x{image.height} image"
    if max(x1 - x0, y1 - y0) > _MAX_BOX_TO_IMAGE_RATIO * max(image.width, image.height):
        return f"lies almost wholly outside the {image.width}x{image.height} image"
    return None


def _wrap_pixels(pixels: Pixels, channels: int) -> SparseImage:
    if channels == 1:
        return SparseImage.from_pixels(pixels, as_gray=pixels.ndim == 3)
    return SparseImage.from_pixels(convert_channels(pixels, channels))


def _estimate_decoding_bytes(parts: list[bytes | Pixels], frame_pixels: int, limits: Limits) -> int:
    """Return the peak memory of decoding `parts`, from their headers; enforce `limits`."""
    pixel_count = byte_count = 0
    for part in parts:
        if isinstance(part, np.ndarray):
            pixel_count += part.shape[0] * part.shape[1]
        else:
            header = read_image_header(part)
            pixel_count, byte_count = pixel_count + header.pixels, byte_count + header.peak_bytes
    if (pixel_count := max(pixel_count, frame_pixels)) > limits.picture_pixels:
        raise LimitError(
            f"the image has {pixel_count / 1e6:.1f} megapixels; "
            f"the limit is {limits.picture_pixels / 1e6:g}"
        )
    if byte_count > (max_bytes := limits.decoding_bytes - _RESERVED_DECODING_BYTES):
        raise LimitError(
            f"estimated decode memory of {byte_count // MIB} MiB exceeds the limit of "
            f"{max_bytes // MIB} MiB; increase --decoding-bytes, or send a baseline JPEG, which "
            "needs a quarter of the memory of other formats"
        )
    return byte_count


def _decode_regions(content: ImageRegions, channels: int) -> SparseImage:
    width, height, regions = content.width, content.height, []
    for index, (part, x, y, scale) in enumerate(content.regions):
        if not 1 <= scale <= max(width, height):
            raise InvalidInputError(
                f"region {index} has a scale of {scale}; it must be from 1 to the image size"
            )
        is_raw = isinstance(part, np.ndarray)
        pixels = convert_channels(part, channels) if is_raw else decode_image(part, channels)  # type: ignore[arg-type]
        rows, columns = pixels.shape[:2]
        if x + (columns - 1) * scale >= width or y + (rows - 1) * scale >= height:
            raise InvalidInputError(f"region {index} extends outside the {width}x{height} image")
        regions.append(Region(pixels, complex(x, y), scale))
    return SparseImage(width, height, tuple(regions))
