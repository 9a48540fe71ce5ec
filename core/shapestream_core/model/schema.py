"""The keypoint schema: what a model's points mean. It is data, so the engine is not face-specific.

Field names are stored keys.
"""

from functools import cache
from importlib.resources import files

import numpy as np
from pydantic import BaseModel, ConfigDict

from shapestream_core.arrays import Array, Points


class Part(BaseModel):
    """A sequence of point indexes that is drawn as one polyline."""

    model_config = ConfigDict(frozen=True)

    points: tuple[int, ...]
    closed: bool = False


class Opening(BaseModel):
    """An eye or a mouth. `upper[i]` is opposite `lower[i]`, in order from the first corner."""

    model_config = ConfigDict(frozen=True)

    corners: tuple[int, int]
    upper: tuple[int, ...]
    lower: tuple[int, ...]

    def get_openness(self, points: Points) -> Array:
        """Return the mean gap over the width in `points` (..., points, 2), as projected."""
        gaps = np.linalg.norm(points[..., self.upper, :] - points[..., self.lower, :], axis=-1)
        first, second = self.corners
        width = np.linalg.norm(points[..., first, :] - points[..., second, :], axis=-1)
        return np.asarray(gaps.mean(axis=-1) / np.maximum(width, 1e-9))


class KeypointSchema(BaseModel):
    model_config = ConfigDict(frozen=True)

    name: str
    point_count: int
    point_names: tuple[str, ...] = ()
    parts: dict[str, Part] = {}
    mirror_pairs: tuple[tuple[int, int], ...] | None = None
    """The points that swap in a horizontal flip. None if unknown, which disables flipping."""
    normaliser: tuple[int, int] | None = None
    """The two points whose distance normalizes the error. None means the mean side of the box."""
    openings: dict[str, Opening] = {}
    anchors: tuple[tuple[int, ...], ...] = ()
    """Groups whose means are the eyes, the nose and the mouth corners, each pair left to right."""

    @property
    def outlines(self) -> list[list[int]]:
        """The closed parts if they contain every point, so that the shape delimits an area."""
        closed = [list(part.points) for part in self.parts.values() if part.closed]
        return closed if sum(map(len, closed)) == self.point_count else []

    @property
    def eyelids(self) -> list[Opening]:
        return [opening for name, opening in self.openings.items() if name.endswith("_eye")]

    @property
    def mirror_order(self) -> list[int]:
        """The permutation of point indexes for a horizontal flip."""
        order = list(range(self.point_count))
        for first, second in self.mirror_pairs or ():
            order[first], order[second] = second, first
        return order

    def get_anchor_points(self, points: Points) -> Points:
        """Return the (..., anchors, 2) means of the anchor groups in `points` (..., points, 2)."""
        return np.stack([points[..., group, :].mean(axis=-2) for group in self.anchors], axis=-2)


@cache
def load_builtin_schema(name: str) -> KeypointSchema:
    """Return the schema `name` from the package's `schemas` directory."""
    return KeypointSchema.model_validate_json(
        (files(__package__) / "schemas" / f"{name}.json").read_bytes()
    )
