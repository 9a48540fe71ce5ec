"""Drawing of faces onto their image."""

from collections.abc import Iterable

import cv2
import numpy as np

from shapestream.media.images import Image, read_pixels
from shapestream.results import Face
from shapestream_core.arrays import Array, Pixels, Points

type _Color = tuple[int, int, int]

_FACE_COLORS = ((120, 255, 80), (255, 210, 60), (60, 210, 255), (255, 130, 255), (140, 140, 255))
_VISIBLE_COLOR, _OCCLUDED_COLOR, _PUPIL_COLOR = (255, 255, 255), (70, 70, 230), (0, 230, 255)
# The head's x axis is red, y green and z blue. z is drawn toward the camera, out of the face.
_AXIS_COLORS = ((60, 60, 255), (60, 220, 60), (255, 140, 40))
_AXIS_DIRECTIONS = np.diag([1, 1, -1])
# OpenCV takes fixed-point coordinates. Rounding to whole pixels would make the points jitter.
_FRACTION_BITS = 4


def draw(image: Image, faces: Iterable[Face], *, pose_axes: bool = False) -> Pixels:
    """Return a BGR copy of `image` with each face's outlines, points, pupils and id.

    Points with a visibility below 0.5 are red. `pose_axes` adds each head's three axes.
    """
    canvas = read_pixels(image, channels=3).copy()
    for index, face in enumerate(faces):
        color = _FACE_COLORS[(index if face.id is None else face.id) % len(_FACE_COLORS)]
        x0, y0, x1, y1 = face.box
        face_size = max(x1 - x0, y1 - y0)
        stroke = face_size / 130
        for part in face.model.scheme.parts.values():
            _draw_line(canvas, face.points[list(part.points)], color, stroke / 1.5, part.closed)
        is_visible = face.visibility >= 0.5
        _draw_points(canvas, face.points[is_visible], _VISIBLE_COLOR, 1.4 * stroke)
        _draw_points(canvas, face.points[~is_visible], _OCCLUDED_COLOR, 1.4 * stroke)
        if face.pupils is not None:
            _draw_points(canvas, face.pupils, _PUPIL_COLOR, 1.8 * stroke)
        if pose_axes and face.pose is not None:
            origin = face.points.mean(axis=0)
            tips = origin + 0.6 * face_size * (_AXIS_DIRECTIONS @ face.pose.rotation.T)[:, :2]
            for tip, axis_color in zip(tips, _AXIS_COLORS, strict=True):
                _draw_line(canvas, np.array([origin, tip]), axis_color, 1.5 * stroke)
        if face.id is not None:
            corner, scale = (max(round(x0), 2), max(round(y0) - 10, 16)), max(0.5, stroke / 2)
            cv2.putText(canvas, f"id {face.id}", corner, 0, scale, color, 1, cv2.LINE_AA)
    return canvas


def _to_fixed_point(points: Points) -> Array:
    return np.asarray(np.round(points * (1 << _FRACTION_BITS)), np.int32)


def _draw_line(
    canvas: Pixels, points: Points, color: _Color, width: float, is_closed: bool = False
) -> None:
    line, thickness = [_to_fixed_point(points)], max(1, int(width))
    cv2.polylines(canvas, line, is_closed, color, thickness, cv2.LINE_AA, _FRACTION_BITS)


def _draw_points(canvas: Pixels, points: Points, color: _Color, radius: float) -> None:
    fixed_radius = round(max(radius, 0.5) * (1 << _FRACTION_BITS))
    for point in _to_fixed_point(points).tolist():
        cv2.circle(canvas, point, fixed_radius, color, cv2.FILLED, cv2.LINE_AA, _FRACTION_BITS)
