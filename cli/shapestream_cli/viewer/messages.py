"""Tracking results as the JSON values that the page draws."""

import base64
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from shapestream.media.images import encode_jpeg, read_pixels
from shapestream.results import Face, FrameResult
from shapestream_core.arrays import Array

# The head's z axis points away from the camera, and is drawn in reverse: out of the face.
_AXIS_DIRECTIONS = np.diag([1, 1, -1])


def serialize_signals(faces: Sequence[Face]) -> dict[str, Any]:
    """Return each face's openness and blendshapes by track id. NaN becomes None."""
    return {
        str(face.id): {
            "openness": _round_values(face.openness),
            "blendshapes": _round_values(face.blendshapes),
        }
        for face in faces
    }


def serialize_frame(result: FrameResult) -> dict[str, Any]:
    """Return the frame as base64 JPEG, with its faces' geometry in frame pixels."""
    parts = result.faces[0].model.scheme.parts.values() if result.faces else ()
    return {
        "jpeg": base64.b64encode(encode_jpeg(read_pixels(result.frame, channels=3))).decode(),
        "parts": [part.model_dump() for part in parts],
        "faces": list(map(_serialize_face, result.faces)),
    }


def _serialize_face(face: Face) -> dict[str, Any]:
    pose = face.pose if face.pose and all(map(math.isfinite, face.pose)) else None
    pupils = face.pupils if face.pupils is not None else np.empty((0, 2))
    return {
        "id": face.id,
        "box": face.box,
        "points": _round_array(face.points),
        "is_visible": (face.visibility >= 0.5).tolist(),
        "pupils": _round_array(pupils[np.isfinite(pupils).all(axis=1)]),
        "pose": pose and _round_values(pose._asdict()),
        "axes": _round_array((_AXIS_DIRECTIONS @ pose.rotation.T)[:, :2]) if pose else [],
    }


def _round_array(values: Array) -> Any:
    return values.astype(float).round(3).tolist()


def _round_values(values: dict[str, float]) -> dict[str, float | None]:
    return {name: round(float(x), 3) if math.isfinite(x) else None for name, x in values.items()}
