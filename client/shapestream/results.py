"""The result types: `Face`, `FaceBatch` and `FrameResult`."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, overload

import numpy as np

from shapestream.media.images import Image, read_pixels
from shapestream_core.arrays import Array, Pixels, Points, Rois
from shapestream_core.errors import InvalidInputError, ShapeStreamError
from shapestream_core.geometry.head_pose import Pose
from shapestream_core.geometry.rois import (
    as_complex,
    enclosing_square,
    get_bounding_boxes,
    image_to_crop,
    make_rois,
)
from shapestream_core.image.crops import crop_roi
from shapestream_core.image.regions import Region
from shapestream_core.model.manifest import ModelManifest
from shapestream_core.model.signals import SIGNALS

# ArcFace's reference positions of the eyes, the nose tip and the mouth corners, as x + yj.
_ARCFACE_POINTS = np.array(
    [
        38.2946 + 51.6963j,
        73.5318 + 51.5014j,
        56.0252 + 71.7366j,
        41.5493 + 92.3655j,
        70.7299 + 92.2041j,
    ]
)
_ARCFACE_SIZE = 112


@dataclass(frozen=True, eq=False)
class Face:
    """One face. A signal that is omitted or that the model lacks is None, or an empty dict."""

    points: Points = field(repr=False)
    """(points, 2) float32, in image pixels after any EXIF rotation. Pixel centers are integers."""
    box: tuple[float, float, float, float]
    """x0, y0, x1, y1 around the points."""
    confidence: float
    """From 0 to 1: the probability that this is a face and that the points fit it."""
    visibility: Array = field(repr=False)
    """(points,) from 0 to 1: inside the image, and neither occluded nor self-occluded."""
    id: int | None
    """The track id; None outside tracking."""
    model: ModelManifest = field(repr=False)
    pose: Pose | None = field(default=None, repr=False)
    """Yaw, pitch and roll in degrees."""
    openness: dict[str, float] = field(default_factory=dict, repr=False)
    """Per eye and mouth: mean gap over width. 0 if closed; NaN if occluded or turned away."""
    pupils: Points | None = field(default=None, repr=False)
    """(2, 2) in image pixels: the person's right pupil, then the left."""
    blendshapes: dict[str, float] = field(default_factory=dict, repr=False)
    """From 0 to 1, by ARKit name."""

    def point(self, name: str) -> Array:
        """Return the x and y of the point with this name in `model.scheme.point_names`."""
        names = self.model.scheme.point_names
        if name not in names:
            raise InvalidInputError(f"no point is named {name!r}; {_describe_names(names)}")
        return np.asarray(self.points[names.index(name)])

    def part(self, name: str) -> Points:
        """Return the (points, 2) of a named part. Left and right are the person's own."""
        parts = self.model.scheme.parts
        if name not in parts:
            raise InvalidInputError(f"no part is named {name!r}; {_describe_names(list(parts))}")
        return self.points[list(parts[name].points)]

    @cached_property
    def points_3d(self) -> Array | None:
        """(points, 3) float32: `points`, and a depth z in pixels. None without `pose`.

        z is that of the model's mean head, rotated by `pose` and scaled to fit `points` by least
        squares. It is 0 at the points' centroid, and increases away from the camera.
        """
        if self.pose is None or self.model.head is None:
            return None
        template = np.array(self.model.head.positions) @ self.pose.rotation.T
        template -= template.mean(axis=0)
        projection, centered = template[:, :2], self.points - self.points.mean(axis=0)
        scale = np.vdot(projection, centered) / np.vdot(projection, projection)
        return np.column_stack([self.points, scale * template[:, 2]]).astype(np.float32)

    @cached_property
    def normalised_points(self) -> Points:
        """(points, 2) without position, size and roll. The longer side spans -1 to 1."""
        return image_to_crop(
            self.points, enclosing_square(self.points, np.array(self.model.mean_shape))
        )

    @cached_property
    def shape_parameters(self) -> Array:
        """(modes,): the PCA coefficients of `normalised_points`, in standard deviations."""
        modes = np.array(self.model.shape_modes)
        residual = (self.normalised_points - self.model.mean_shape).ravel()
        return np.asarray(modes @ residual / np.square(modes).sum(axis=1))

    def aligned_crop(
        self, image: Image, size: int = _ARCFACE_SIZE, *, margin: float = 0.0
    ) -> Pixels:
        """Return this face from `image` as (`size`, `size`, 3) BGR, aligned as ArcFace expects.

        `margin` adds context on each side, as a fraction of the ArcFace crop's size.
        """
        roi = self._get_alignment_roi(size, margin)
        return crop_roi(Region(read_pixels(image, channels=3)), roi, size)

    def get_alignment_matrix(self, size: int = _ARCFACE_SIZE, *, margin: float = 0.0) -> Array:
        """Return the (2, 3) transform from image pixels to those of the same `aligned_crop`."""
        center, half_size = self._get_alignment_roi(size, margin).tolist()
        scale = size / (2 * half_size)
        offset = (1 + 1j) * (size - 1) / 2 - scale * center
        return np.array(
            [[scale.real, -scale.imag, offset.real], [scale.imag, scale.real, offset.imag]]
        )

    def _get_alignment_roi(self, size: int, margin: float) -> Rois:
        """Return the ROI that best maps the five anchor points onto ArcFace's."""
        if not self.model.scheme.anchors:
            raise InvalidInputError(
                "aligned_crop is for human faces, and this model has other points"
            )
        if not (size >= 1 and -0.5 < margin < math.inf):
            raise InvalidInputError(
                f"size must be at least 1 and margin greater than -0.5, not {size} and {margin}"
            )
        anchors = as_complex(self.model.scheme.get_anchor_points(self.points))
        targets = (_ARCFACE_POINTS + 0.5 + 0.5j) * 2 / _ARCFACE_SIZE - (1 + 1j)
        centered = targets - targets.mean()
        half_size = np.vdot(centered, anchors) / np.vdot(centered, centered)
        return make_rois(anchors.mean() - half_size * targets.mean(), half_size * (1 + 2 * margin))


def _describe_names(names: Sequence[str]) -> str:
    return f"the names are: {', '.join(names)}" if names else "this model's labels had no names"


_ARRAY_FIELDS = ("points", "confidence", "visibility", *SIGNALS)


@dataclass(frozen=True, eq=False, repr=False)
class FaceBatch:
    """N faces as read-only float32 arrays, with the meanings of `Face`. `batch[i]` is a `Face`.

    A signal is None if it is omitted or the model lacks it.
    """

    points: Points
    """(N, points, 2)"""
    confidence: Array
    """(N,)"""
    visibility: Array
    """(N, points)"""
    model: ModelManifest
    pose: Array | None = None
    """(N, 3): yaw, pitch and roll."""
    openness: Array | None = None
    """(N, len(opening_names))"""
    pupils: Points | None = None
    """(N, 2, 2)"""
    blendshapes: Array | None = None
    """(N, len(blendshape_names))"""

    def __post_init__(self) -> None:
        # Views of a message are read-only, and a program must not depend on where a batch is from.
        for array in self._get_arrays().values():
            array.flags.writeable = False

    @classmethod
    def concatenate(cls, batches: Sequence[FaceBatch]) -> FaceBatch:
        """Join one or more `batches` of the same model. A single batch is not copied."""
        if len(batches) == 1:
            return batches[0]
        parts = [batch._get_arrays() for batch in batches]
        names = (name for name in parts[0] if all(name in part for part in parts))
        arrays = {name: np.concatenate([part[name] for part in parts]) for name in names}
        return cls(model=batches[0].model, **arrays)

    @property
    def opening_names(self) -> list[str]:
        return list(self.model.scheme.openings)

    @property
    def blendshape_names(self) -> list[str]:
        return list(self.model.blendshape_names)

    def __len__(self) -> int:
        return len(self.points)

    def __repr__(self) -> str:
        return f"FaceBatch({len(self)} faces of {self.points.shape[1]} points)"

    @overload
    def __getitem__(self, index: int) -> Face: ...
    @overload
    def __getitem__(self, index: slice | Array) -> FaceBatch: ...
    def __getitem__(self, index: Any) -> Face | FaceBatch:
        """Return one `Face`; for a slice, a mask or an index array, return a `FaceBatch`."""
        if isinstance(index, int | np.integer):
            (face,) = self[np.array([int(index)])]
            return face
        arrays = {name: array[index] for name, array in self._get_arrays().items()}
        return FaceBatch(model=self.model, **arrays)

    def __iter__(self) -> Iterator[Face]:
        return iter(create_faces(self, self.model))

    def _get_arrays(self) -> dict[str, Array]:
        return {name: array for name in _ARRAY_FIELDS if (array := getattr(self, name)) is not None}


def create_faces(arrays: Any, model: ModelManifest, ids: Sequence[int] | None = None) -> list[Face]:
    """Return a `Face` for each row of `arrays`, which has the array fields of `FaceBatch`."""
    count = len(arrays.points)

    def get_named_values(names: Any, values: Array | None) -> list[dict[str, float]]:
        if values is None or values.shape[1] != len(names):
            return [{} for _ in range(count)]
        return [dict(zip(names, row, strict=True)) for row in values.tolist()]

    boxes, confidence = get_bounding_boxes(arrays.points).tolist(), arrays.confidence.tolist()
    poses = None if arrays.pose is None else arrays.pose.tolist()
    openness = get_named_values(model.scheme.openings, arrays.openness)
    blendshapes = get_named_values(model.blendshape_names, arrays.blendshapes)
    return [
        Face(
            points=arrays.points[index].copy(),
            box=tuple(boxes[index]),
            confidence=confidence[index],
            visibility=arrays.visibility[index].copy(),
            id=None if ids is None else ids[index],
            model=model,
            pose=None if poses is None else Pose(*poses[index]),
            openness=openness[index],
            pupils=None if arrays.pupils is None else arrays.pupils[index].copy(),
            blendshapes=blendshapes[index],
        )
        for index in range(count)
    ]


@dataclass(frozen=True, eq=False)
class FrameResult:
    """The faces in one frame of `Client.track`."""

    index: int
    """The frame's index in its source. A live source's dropped frames leave gaps."""
    time: float
    """Seconds from the start of the source."""
    frame: Image = field(repr=False)
    """The image as it was passed in; BGR pixels from a camera, a file or a URL."""
    faces: list[Face]
    latency: float
    """Seconds from submitting the frame to receiving its faces."""
    dropped_frames: int = 0
    """The number of frames that the source dropped since the previous result."""
    source_outages: int = 0
    """How often the connection to the source was lost since the previous result."""


def unwrap_result[Result](result: Result | ShapeStreamError) -> Result:
    """Return `result`, or raise it if it is an error."""
    if isinstance(result, ShapeStreamError):
        raise result
    return result
