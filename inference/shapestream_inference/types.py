"""The engine's request and result types."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from shapestream_core.arrays import Array, Boxes, Pixels, Points
from shapestream_core.model.signals import Signal


class ImageRegion(NamedTuple):
    content: bytes | Pixels
    """An encoded image, or gray or BGR pixels."""
    x: int
    y: int
    """Image pixels to the left of and above the region."""
    scale: float
    """Image pixels per region pixel."""


class ImageRegions(NamedTuple):
    """An image of which only some regions are available."""

    width: int
    height: int
    regions: Sequence[ImageRegion]


class ImageInput(NamedTuple):
    content: bytes | Pixels | ImageRegions
    """Pixels are gray or BGR, uint8 or uint16, and must not change until the job has finished."""
    boxes: Boxes | None = None
    """(faces, 4). With neither `boxes` nor `whole_image`, the detector runs."""
    whole_image: bool = False
    """The image is the box of one face."""


class DetectionOptions(NamedTuple):
    min_face_size: float | None = None
    """In pixels. None selects a default from the image size."""
    max_faces: int | None = None
    """Keep only this many faces, the largest."""


class TrackOptions(NamedTuple):
    detection: DetectionOptions = DetectionOptions()
    smoothing: float = 1.0
    """0 disables smoothing; larger values are steadier and lag more."""
    first_id: int = 0
    omit: Collection[Signal] = ()
    can_resend: bool = False
    """The caller can supply the full frame when the regions that it sent are insufficient."""


class FaceBatch(NamedTuple):
    """N faces as parallel float32 arrays. A signal is None if it is omitted or unsupported."""

    points: Points
    """(N, points, 2), in image pixels."""
    confidence: Array
    """(N,)"""
    visibility: Array
    """(N, points)"""
    pose: Array | None
    """(N, 3): yaw, pitch and roll in degrees."""
    openness: Array | None
    """(N, openings), in the order of the schema's `openings`. NaN if occluded or turned away."""
    pupils: Points | None
    """(N, 2, 2), in image pixels: the person's right eye, then the left."""
    blendshapes: Array | None
    """(N, len(blendshape_names))"""


class ImageResult(NamedTuple):
    width: int
    height: int
    faces: FaceBatch | None
    """None only with `TrackOptions.can_resend`: the frame must be sent again in full."""
    ids: list[int] | None
    """The track id of each face; None outside tracking."""
    decode_seconds: float
