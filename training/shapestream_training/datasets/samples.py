"""In-memory training data: labelled shapes with their pixels, and whole scenes."""

from dataclasses import dataclass
from pathlib import Path

import cv2

from shapestream_core.arrays import Array, Boxes, Points, Rois
from shapestream_core.errors import InvalidInputError
from shapestream_core.files import read_bytes
from shapestream_core.geometry.head_pose import Pose
from shapestream_core.geometry.rois import boxes_to_rois, get_bounding_boxes
from shapestream_core.image.crops import extract_window
from shapestream_core.image.decoding import decode_downscaled
from shapestream_core.image.pixels import to_uint8
from shapestream_core.image.regions import Region


@dataclass(frozen=True)
class Face:
    """One labelled object: a face, or an instance of a custom shape."""

    name: str
    """The image's path, relative to the data directory."""
    region: Region
    points: Points
    """(points, 2), image pixels. Unlabelled points are imputed, and only position the crop."""
    pose: Pose | None = None
    """Known for 300W-LP and MERL-RAV."""
    known: Array | None = None
    """(points,): whether each point is labelled. None means that all are."""
    anchors_only: bool = False
    """Only the means of the schema's anchor groups are labelled."""
    pupils: Points | None = None
    """(2, 2), image pixels; the person's right eye first."""
    visibility: Array | None = None
    """(points,), from 0 to 1, or NaN where unknown. None means presumably visible."""
    blendshapes: Array | None = None
    """One coefficient from 0 to 1 for each of `BLENDSHAPE_NAMES`."""


@dataclass(frozen=True)
class Scene:
    """A whole image, with the boxes of all its faces."""

    name: str
    region: Region
    boxes: Boxes
    clear: Array
    """For each box, whether the face is neither heavily occluded nor marked invalid."""
    squares: Rois
    """Each face's enclosing square, or an estimate of it."""


def read_region(path: Path, channels: int, max_downscale_factor: float = 1) -> Region:
    """Decode the image at `path`, letting the decoder downscale by up to `max_downscale_factor`."""
    encoded = read_bytes(path)
    try:
        return decode_downscaled(encoded, channels, lambda *_: max_downscale_factor).regions[0]
    except InvalidInputError as error:
        raise InvalidInputError(f"{path}: {error}") from None


def limit_resolution(region: Region, min_scale: float) -> Region:
    """Return a uint8 copy of `region` with at least `min_scale` image pixels per region pixel."""
    zoom = max(region.scale / min_scale, 2 / min(region.size))
    pixels = region.pixels
    if zoom < 1:
        pixels = cv2.resize(pixels, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA)
    return Region(to_uint8(pixels).copy(), region.offset, region.scale / min(zoom, 1))


def extract_context(region: Region, points: Points, max_size: float, margin: float) -> Region:
    """Return the window around a shape, so that many full-size images fit in memory.

    The window is `margin` times the size of the box of `points`, and is downscaled until that box
    spans at most `max_size` pixels.
    """
    center, half_size = boxes_to_rois(get_bounding_boxes(points))
    window = extract_window(region, center, abs(half_size) * margin)
    return limit_resolution(window, 2 * abs(half_size) / max_size)
