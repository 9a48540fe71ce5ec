"""The reader for segmentation masks: each outline is resampled to corresponding points."""

import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from shapestream_core.annotations.annotation import Entry, Label, Skipped
from shapestream_core.arrays import Array, Points
from shapestream_core.errors import InvalidInputError
from shapestream_core.files import read_bytes
from shapestream_core.geometry.rois import as_complex, as_points
from shapestream_core.image.orientation import apply_exif_orientation

OUTLINE_POINT_COUNT = 32
_MASK_WORD = r"(masks?|seg|segmentations?)"
_MASK_STEM_SUFFIX = re.compile(rf"[ _.-]{_MASK_WORD}$", re.IGNORECASE)
_MASK_DIRECTORY = re.compile(rf"{_MASK_WORD}|labels", re.IGNORECASE)


@dataclass(frozen=True)
class MaskConfig:
    """How masks are binarized and traced."""

    trace_size: int = 256
    """Smaller objects are upscaled to about this many pixels, for subpixel outlines."""
    min_area_fraction: float = 0.25
    """A connected component below this fraction of the largest one's area is noise."""
    max_class_count: int = 8
    """A mask with more nonzero values has soft edges, and is thresholded at half its maximum."""


_CONFIG = MaskConfig()


def is_mask(path: Path) -> bool:
    """Return whether the name of an image or of its directory marks it as a mask."""
    return bool(_MASK_STEM_SUFFIX.search(path.stem) or _MASK_DIRECTORY.fullmatch(path.parent.name))


def read_mask(path: Path) -> Array:
    """Return a (height, width) Boolean array that is true for the pixels of any class."""
    flags = cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH
    encoded = read_bytes(path)
    values = cv2.imdecode(np.frombuffer(encoded or b"\0", np.uint8), flags)
    if values is None:
        raise InvalidInputError(f"{path} is truncated or corrupt")
    values = values.max(axis=2) if values.ndim == 3 else values
    # Transparent pixels may have any color, and opaque ones may be black.
    if (is_opaque := _get_opaque_pixels(encoded)) is not None:
        values = values * is_opaque if values[is_opaque].any() else is_opaque.view(np.uint8)
    class_count = np.count_nonzero(np.bincount(values[values > 0].astype(int)))
    threshold = int(values.max()) / 2 if class_count > _CONFIG.max_class_count else 0
    mask = np.asarray(values > threshold)
    if mask[[0, -1]].all() and mask[:, [0, -1]].all():
        raise InvalidInputError(f"{path}: a mask's background must be black or transparent")
    return mask


def _get_opaque_pixels(encoded: bytes) -> Array | None:
    """Return a (height, width) Boolean array, or None if no pixel is transparent."""
    image = Image.open(io.BytesIO(encoded))
    if not image.has_transparency_data:
        return None
    alpha = np.asarray(apply_exif_orientation(image).convert("RGBA"))[..., 3]
    is_opaque = np.asarray(alpha > alpha.max() / 2)
    return None if is_opaque.all() else is_opaque


def _trace_outlines(mask: Array) -> list[Array]:
    """Return complex outlines along the outer pixel edges, by decreasing component area."""
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    if not width:
        return []
    scale = max(1, _CONFIG.trace_size // max(width, height))
    padded = np.pad(mask[top : top + height, left : left + width], 1).astype(np.float32)
    upscaled = (cv2.resize(padded, None, fx=scale, fy=scale) > 0.45).view(np.uint8)
    contours = cv2.findContours(upscaled, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]
    contours = sorted(contours, key=cv2.contourArea, reverse=True)
    min_area = max(_CONFIG.min_area_fraction * cv2.contourArea(contours[0]), 1)
    offset = complex(left, top) - (1.5 + 1.5j)
    return [
        (as_complex(contour[::-1, 0]) + (0.5 + 0.5j)) / scale + offset
        for contour in contours
        if cv2.contourArea(contour) >= min_area
    ]


def resample_outline(outline: Array, point_count: int = OUTLINE_POINT_COUNT) -> Points:
    """Resample a closed, clockwise, complex `outline` to (point_count, 2) equidistant points.

    The first point corresponds to the top of the first Fourier harmonic, so that a local bump does
    not shift it.
    """
    closed = np.append(outline, outline[0])
    arc_lengths = np.append(0, np.abs(np.diff(closed)).cumsum())

    def interpolate(fractions: Array) -> Array:
        return np.asarray(np.interp(fractions % 1 * arc_lengths[-1], arc_lengths, closed))

    phase = np.angle(np.fft.fft(interpolate(np.arange(256) / 256))[1])
    return as_points(interpolate(np.arange(point_count) / point_count - 0.25 - phase / (2 * np.pi)))


def read_masks(paths: Sequence[Path], outline_count: int | None = None) -> list[Entry]:
    """Read the `outline_count` largest components of each mask, ordered from left to right.

    By default, `outline_count` is the most frequent number of components. A mask with fewer is
    reported as skipped.
    """
    traced = []
    for path in paths:
        mask = read_mask(path)
        traced.append((path, mask.shape[::-1], list(map(resample_outline, _trace_outlines(mask)))))
    counts = [len(outlines) for *_, outlines in traced if outlines]
    outline_count = outline_count or int(np.bincount(counts or [1]).argmax())
    entries: list[Entry] = []
    for path, image_size, outlines in traced:
        if len(outlines) < outline_count:
            reason = (
                f"masks with fewer than {outline_count} components" if outlines else "empty masks"
            )
            entries.append(Skipped(f"{reason} are skipped", str(path)))
            continue
        points = np.concatenate(sorted(outlines[:outline_count], key=lambda x: x[:, 0].mean()))
        image_path = Path(_MASK_STEM_SUFFIX.sub("", path.stem))
        entries.append(
            Label(image_path, points, path, image_size=image_size, outline_count=outline_count)
        )
    return entries
