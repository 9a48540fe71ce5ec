"""The output of the landmark networks, as parallel arrays."""

import cmath
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from shapestream_core.arrays import Array, Points, Rois
from shapestream_core.geometry.rois import as_complex, as_points, enclose_complex_shapes


class Predictions(NamedTuple):
    """N faces. An output that the network lacks has no columns."""

    points: Points
    """(N, points, 2), image pixels."""
    rois: Rois
    """(N, 2): the enclosing squares."""
    confidence: Array
    """(N,)"""
    visibility: Array
    """(N, points)"""
    pupils: Points
    """(N, 2 or 0, 2), image pixels."""
    blendshapes: Array
    """(N, blendshapes)"""

    @property
    def face_count(self) -> int:
        return len(self.confidence)

    def take(self, indexes: Array | slice | list[int]) -> Predictions:
        return Predictions(*[array[indexes] for array in self])

    def replace_rows(self, indexes: Array | list[int], rows: Predictions) -> Predictions:
        """Return a copy whose rows at the ascending `indexes` are `rows`."""
        if len(indexes) == self.face_count:
            return rows
        result = Predictions(*[array.copy() for array in self])
        for array, values in zip(result, rows, strict=True):
            array[indexes] = values
        return result

    def split(self, counts: Sequence[int]) -> list[Predictions]:
        """Return consecutive parts with `counts` faces each."""
        if len(counts) == 1:
            return [self]
        parts, start = [], 0
        for count in counts:
            parts.append(self.take(slice(start, start + count)))
            start += count
        return parts


def concatenate_predictions(parts: Sequence[Predictions]) -> Predictions:
    if len(parts) == 1:
        return parts[0]
    return Predictions(*[np.concatenate(arrays) for arrays in zip(*parts, strict=True)])


def decode_outputs(
    outputs: Mapping[str, Array], crop_rois: Rois, centered_mean_shape: Array
) -> Predictions:
    """Map a graph's named `outputs` from the coordinates of `crop_rois` (N, 2) to image pixels."""
    centers, half_sizes = crop_rois[:, :1], crop_rois[:, 1:]
    shapes = centers + half_sizes * as_complex(outputs["points"])
    rois = enclose_complex_shapes(shapes, centered_mean_shape)
    # An overflow must fail the request, or it would stay in a track's state.
    if not all(map(cmath.isfinite, rois[:, 0].tolist())):
        raise FloatingPointError("the network returned points that are not finite")
    count, pupils, blendshapes = len(shapes), outputs.get("pupils"), outputs.get("blendshapes")
    has_confidence = "confidence" in outputs
    return Predictions(
        as_points(shapes),
        rois,
        outputs["confidence"] if has_confidence else np.ones(count, np.float32),
        outputs["visibility"] if has_confidence else np.ones(shapes.shape, np.float32),
        np.empty((count, 0, 2))
        if pupils is None
        else as_points(centers + half_sizes * as_complex(pupils)),
        np.empty((count, 0), np.float32) if blendshapes is None else blendshapes,
    )
