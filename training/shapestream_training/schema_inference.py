"""Inference of a keypoint schema from labels: point names, mirror pairs and polylines."""

import re
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from shapestream_core.annotations.annotation import Label
from shapestream_core.annotations.formats.masks import OUTLINE_POINT_COUNT
from shapestream_core.arrays import Points
from shapestream_core.model.schema import KeypointSchema, Part, load_builtin_schema
from shapestream_training.datasets.shapes import (
    align_shapes,
    fit_mean_shape,
    flip_points,
    impute_missing_points,
)

INFERRED_SCHEMA_NAME = "own"
_SIDE_PATTERN = re.compile(r"left|right|(?<![a-z])[lr](?![a-z])")
_OPPOSITE_SIDES = {"left": "right", "right": "left", "l": "r", "r": "l"}
# The maximum mean distance between a symmetric shape and its horizontal flip, in ROI half-sizes.
_MAX_ASYMMETRY = 0.2
_MIN_POLYLINE_POINT_COUNT = 16
# A polyline ends at a gap between consecutive points of this many times the local median.
_MAX_GAP_RATIO = 3.0


def infer_schema(labels: Sequence[Label]) -> KeypointSchema:
    """Return the built-in schema that matches `labels`, or else one derived from them."""
    first_label, shapes = (
        labels[0],
        impute_missing_points(np.array([label.points for label in labels])),
    )
    base_schema = KeypointSchema(
        name=INFERRED_SCHEMA_NAME,
        point_count=len(first_label.points),
        point_names=first_label.point_names,
    )
    if first_label.outline_count:
        starts = range(0, base_schema.point_count, OUTLINE_POINT_COUNT)
        outlines = [
            Part(points=tuple(range(index, index + OUTLINE_POINT_COUNT)), closed=True)
            for index in starts
        ]
        return base_schema.model_copy(update={"parts": _name_parts(outlines)})
    mean_shape = fit_mean_shape(shapes, base_schema)
    for builtin in map(load_builtin_schema, ("face68", "cat9")):
        # Nine points are ambiguous, so cat9 also requires a .cat file.
        is_candidate = builtin.name == "face68" or first_label.source_path.suffix.lower() == ".cat"
        if (
            is_candidate
            and builtin.point_count == base_schema.point_count
            and _is_symmetric(mean_shape, builtin)
        ):
            return builtin.model_copy(
                update={"point_names": first_label.point_names or builtin.point_names}
            )

    edges = [Part(points=edge) for edge in first_label.edges if max(edge) < base_schema.point_count]
    parts = _name_parts(edges or _find_polylines(align_shapes(shapes, mean_shape)))
    paired_schema = base_schema.model_copy(
        update={"parts": parts, "mirror_pairs": _find_mirror_pairs(first_label.point_names)}
    )
    # Paired names do not imply a symmetric shape: a chest has its heart on one side.
    return (
        paired_schema
        if _is_symmetric(mean_shape, paired_schema)
        else base_schema.model_copy(update={"parts": parts})
    )


def get_outline_mirror_pairs() -> tuple[tuple[int, int], ...]:
    """Return the indices that a horizontal flip swaps in one mask's outline."""
    return tuple(
        (point, OUTLINE_POINT_COUNT - point) for point in range(1, OUTLINE_POINT_COUNT // 2)
    )


def _name_parts(parts: Sequence[Part]) -> dict[str, Part]:
    return {f"part_{number}": part for number, part in enumerate(parts, 1)}


def _is_symmetric(mean_shape: Points, schema: KeypointSchema) -> bool:
    aligned = align_shapes(mean_shape, mean_shape + flip_points(mean_shape, schema))
    distances = np.linalg.norm(aligned - flip_points(aligned, schema), axis=1)
    return bool(distances.mean() < _MAX_ASYMMETRY and distances.max() < 2 * _MAX_ASYMMETRY)


def _find_mirror_pairs(names: Sequence[str]) -> tuple[tuple[int, int], ...] | None:
    """Pair `names` by left and right. Return None if none has a side, or one has no opposite."""
    keys = [re.sub(r"(?<=[a-zA-Z])(?=[A-Z][a-z])", "_", name).lower() for name in names]
    opposite_keys = [_SIDE_PATTERN.sub(lambda side: _OPPOSITE_SIDES[side[0]], key) for key in keys]
    if opposite_keys == keys or set(opposite_keys) != set(keys):
        return None
    return tuple(
        (index, keys.index(opposite_key))
        for index, opposite_key in enumerate(opposite_keys)
        if index < keys.index(opposite_key)
    )


def _find_polylines(shapes: Points) -> list[Part]:
    """Split the consecutive points of `shapes` (N, points, 2) into polylines at large gaps."""
    point_count = shapes.shape[1]
    if point_count < _MIN_POLYLINE_POINT_COUNT:
        return []
    gaps = np.linalg.norm(np.diff(shapes, axis=1), axis=2).mean(axis=0)
    median_gaps = [np.median(gaps[max(index - 4, 0) : index + 5]) for index in range(len(gaps))]
    parts = []
    for start, end in pairwise(
        [0, *np.flatnonzero(gaps > _MAX_GAP_RATIO * np.array(median_gaps)) + 1, point_count]
    ):
        if end - start > 2:
            closing_gap = np.linalg.norm(shapes[:, start] - shapes[:, end - 1], axis=1).mean()
            closed = closing_gap < 1.5 * gaps[start : end - 1].max()
            parts.append(Part(points=tuple(range(start, end)), closed=bool(closed)))
    return parts
