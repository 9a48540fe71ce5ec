"""Detecting labels whose points were clicked in another order than the rest."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shapestream_core.annotations.annotation import Label
from shapestream_core.arrays import Array
from shapestream_core.errors import InvalidInputError
from shapestream_core.geometry.rois import as_complex


@dataclass(frozen=True)
class PointOrderConfig:
    """Distances are Procrustes distances: 0 for similar shapes, 1 for uncorrelated ones."""

    min_distance: float = 0.3
    """A label closer than this to the reference shape is accepted."""
    max_distance_ratio: float = 0.4
    """A label is misordered if a permutation reduces its distance to this fraction or less."""
    max_checked_count: int = 200
    """How many labels are candidates for the reference, and how many outliers are checked."""
    rotation_count: int = 36
    """How many rotations the search for a permutation starts from."""
    min_free_rotation_distance: float = 0.5
    """Below this distance the search stays within 20 degrees of the label's own rotation, so that
    a tall oval is not mistaken for a wide one whose indexes are shifted."""


_CONFIG = PointOrderConfig()


def check_point_order(labels: Sequence[Label]) -> None:
    """Raise if a click-ordered label matches the typical shape only after a permutation.

    All `labels` have the same points. Those with a missing point are not checked.
    """
    labels = [x for x in labels if x.is_click_ordered and np.isfinite(x.points).all()]
    if len(labels) < 2:
        return
    shapes = as_complex(np.array([label.points for label in labels]))
    shapes = shapes - shapes.mean(axis=1, keepdims=True)
    shapes /= np.linalg.norm(shapes, axis=1, keepdims=True)
    stride = -(-len(shapes) // _CONFIG.max_checked_count)
    sample = shapes[::stride]
    medoid_index = stride * int(_get_distances(sample, sample.T).sum(axis=1).argmin())
    distances = _get_distances(shapes, shapes[medoid_index])
    for index in np.argsort(-distances)[: _CONFIG.max_checked_count]:
        if distances[index] < _CONFIG.min_distance:
            break
        permuted_distance = _get_permuted_distance(shapes[index], shapes[medoid_index])
        if permuted_distance <= _CONFIG.max_distance_ratio * distances[index]:
            raise InvalidInputError(
                f"{labels[index].origin}: the points of {labels[index].image_path.name} are in a "
                f"different order than those of {labels[medoid_index].image_path.name} "
                f"({labels[medoid_index].location}); use one order in every image, or name each "
                "point"
            )


def _get_distances(shapes: Array, references: Array) -> Array:
    """Take centered complex shapes of unit norm: (shapes, points) and (points, ...)."""
    return np.asarray(np.sqrt((1 - np.abs(shapes @ references.conj()) ** 2).clip(0)))


def _get_permuted_distance(shape: Array, reference: Array) -> float:
    """Return the smallest distance that greedy point matching finds over all rotations."""
    starts = np.arange(_CONFIG.rotation_count)
    is_free = _get_distances(shape, reference) >= _CONFIG.min_free_rotation_distance
    offsets = (2 * starts / len(starts) - 1) * np.radians(180 if is_free else 20)
    rotations = np.exp(1j * (np.angle(np.vdot(shape, reference)) + offsets))
    costs = np.abs((rotations[:, None] * shape)[:, :, None] - reference)
    permuted = np.empty((len(starts), len(shape)), complex)
    for _ in shape:
        sources, targets = np.divmod(costs.reshape(len(starts), -1).argmin(axis=1), len(shape))
        permuted[starts, targets] = shape[sources]
        costs[starts, sources] = costs[starts, :, targets] = np.inf
    return float(_get_distances(permuted, reference).min())
