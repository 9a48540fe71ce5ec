"""Results as JSON lines and as table rows."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, NamedTuple

import numpy as np
from pydantic_core import to_json

from shapestream.results import Face
from shapestream_core.arrays import Array
from shapestream_core.errors import InvalidInputError
from shapestream_core.model.manifest import ModelManifest
from shapestream_core.model.signals import Signal

_PUPIL_COLUMNS = ("right_pupil_x", "right_pupil_y", "left_pupil_x", "left_pupil_y")
_ALIGNMENT_COLUMNS = tuple(f"alignment_{row}{column}" for row in range(2) for column in range(3))
_MATRIX_DECIMALS = 8


class Crop(NamedTuple):
    """The aligned crop of one face."""

    path: str
    matrix: Array
    """(2, 3), from image pixels to crop pixels."""


class Record(NamedTuple):
    """The results for one image or frame."""

    source: str
    index: int  # type: ignore[assignment]  # shadows tuple.index
    time: float | None
    faces: Sequence[Face]
    wall_time: float | None = None
    """Unix time, for a frame of a live source."""
    crops: Sequence[Crop] = ()
    """Empty, or one per face."""


@dataclass(frozen=True)
class TableSchema:
    """The fields of a table: those that the model supports, and the optional ones."""

    manifest: ModelManifest
    has_blendshapes: bool = False
    has_wall_time: bool = False
    has_crops: bool = False

    def __post_init__(self) -> None:
        if self.has_blendshapes and not self.manifest.blendshape_names:
            raise InvalidInputError("--blendshapes needs a model that predicts blendshapes")
        if self.has_crops and not self.manifest.scheme.anchors:
            raise InvalidInputError("--crops needs a model of human faces")

    @property
    def omitted_signals(self) -> tuple[Signal, ...]:
        """The signals that a request for this table does not need."""
        return () if self.has_blendshapes else ("blendshapes",)

    def get_columns(self) -> list[str]:
        """Return the column names, in the order of `format_rows`."""
        keypoints = self.manifest.scheme
        indexes = range(keypoints.point_count)
        blendshape_names = self.manifest.blendshape_names if self.has_blendshapes else ()
        return [
            *("source", "index", "time", "id", "confidence"),
            *("x0", "y0", "x1", "y1", "yaw", "pitch", "roll"),
            *(f"{axis}_{index}" for index in indexes for axis in "xy"),
            *(f"visibility_{index}" for index in indexes),
            *(f"openness_{name}" for name in keypoints.openings),
            *(_PUPIL_COLUMNS if keypoints.anchors else ()),
            *(f"blendshape_{name}" for name in blendshape_names),
            *(("crop", *_ALIGNMENT_COLUMNS) if self.has_crops else ()),
            *(("wall_time",) if self.has_wall_time else ()),
        ]

    def format_rows(self, record: Record) -> list[list[Any]]:
        """Return one row per face, or one row with empty face cells. An empty cell is None."""
        prefix = [_escape_surrogates(record.source), record.index, record.time]
        suffix = [_format_wall_time(record.wall_time)] if self.has_wall_time else []
        if not record.faces:
            empty_count = len(self.get_columns()) - len(prefix) - len(suffix)
            return [prefix + [None] * empty_count + suffix]
        crops: Sequence[Crop | None] = record.crops or [None] * len(record.faces)
        return [
            prefix + self._format_face_cells(face, crop) + suffix
            for face, crop in zip(record.faces, crops, strict=True)
        ]

    def format_json(self, record: Record) -> str:
        """Return one line of JSON, with its line end."""
        fields = {"source": record.source, "index": record.index, "time": record.time}
        if self.has_wall_time:
            fields["wall_time"] = _format_wall_time(record.wall_time)
        crops: Sequence[Crop | None] = record.crops or [None] * len(record.faces)
        faces = list(map(self._format_face_object, record.faces, crops, strict=True))
        # pydantic serializes numbers ten times faster, but rejects a file name with surrogates.
        prefix = json.dumps(fields, separators=(",", ":"))[:-1]
        return f'{prefix},"faces":{to_json(faces).decode()}}}\n'

    def _format_face_cells(self, face: Face, crop: Crop | None) -> list[Any]:
        keypoints = self.manifest.scheme
        cells = [face.id, round(face.confidence, 4), *_round_array(face.box)]
        cells += _round_array(face.pose) if face.pose else [None] * 3
        cells += _round_array(face.points.ravel()) + _round_array(face.visibility)
        cells += map(_round_values(face.openness).get, keypoints.openings)
        if keypoints.anchors:
            cells += [None] * 4 if face.pupils is None else _round_array(face.pupils.ravel())
        if self.has_blendshapes:
            cells += map(_round_values(face.blendshapes).get, self.manifest.blendshape_names)
        if crop:
            cells.append(_escape_surrogates(crop.path))
            cells += _round_array(crop.matrix.ravel(), _MATRIX_DECIMALS)
        return cells

    def _format_face_object(self, face: Face, crop: Crop | None) -> dict[str, Any]:
        fields = {
            "id": face.id,
            "box": _round_array(face.box),
            "confidence": round(face.confidence, 4),
            "points": _round_array(face.points),
            "visibility": _round_array(face.visibility),
            "pose": face.pose and _round_values(face.pose._asdict()),
            "openness": _round_values(face.openness),
            "pupils": None if face.pupils is None else _round_array(face.pupils),
        }
        if self.has_blendshapes:
            fields["blendshapes"] = _round_values(face.blendshapes)
        if crop:
            fields["crop"] = _escape_surrogates(crop.path)
            fields["alignment"] = _round_array(crop.matrix, _MATRIX_DECIMALS)
        return fields


def _round_array(values: Array | Sequence[float], decimals: int = 3) -> Any:
    return np.asarray(values, float).round(decimals).tolist()


def _round_values(values: Mapping[str, float]) -> dict[str, float | None]:
    return {name: None if math.isnan(value) else round(value, 3) for name, value in values.items()}


def _escape_surrogates(path: str) -> str:
    """Return valid text for a file name whose bytes are not valid in the file system's encoding."""
    return path.encode(errors="backslashreplace").decode()


def _format_wall_time(unix_time: float | None) -> str | None:
    if unix_time is None:
        return None
    return datetime.fromtimestamp(unix_time, UTC).isoformat(timespec="milliseconds")
