"""Temporal smoothing of landmarks: steady on a static face, and without lag on a moving one.

The head's similarity transform and each part's own motion are filtered separately. A change within
the noise is averaged over time, and a larger one passes at once. So a blink moves only the eyelids,
and moves them fully.
"""

import math
from typing import NamedTuple

import numpy as np

from shapestream_core.arrays import Array
from shapestream_core.geometry.rois import as_complex, as_points
from shapestream_core.model.schema import KeypointSchema
from shapestream_inference.backends.predictions import Predictions
from shapestream_inference.tracking.config import SmoothingConfig

_MAX_ACTIVITY = 10.0
_MIN_PART_EXTENT = 0.1
_MIN_STRENGTH = 1e-6


class FilterState(NamedTuple):
    shape: Array
    """(points + pupils,), complex, in image pixels."""
    blendshapes: Array
    activity: Array
    """(parts,): each part's recent motion relative to its noise, to the fourth power."""
    part_variances: Array
    """(parts,): each part's noise, as a squared fraction of the face size."""
    age_seconds: float


class FilterInput(NamedTuple):
    state: FilterState | None
    """None starts a new filter."""
    seconds: float
    """Since `state` was produced."""
    strength: float


class LandmarkFilter:
    def __init__(self, schema: KeypointSchema, config: SmoothingConfig) -> None:
        self._config, self._point_count = config, schema.point_count
        self._parts = [list(part.points) for part in schema.parts.values()]
        # A point outside all parts is a part of its own. The two pupils form the last part.
        labels = np.arange(schema.point_count) + len(self._parts)
        for label, points in enumerate(self._parts):
            labels[points] = label
        labels = np.append(labels, [labels.max() + 1] * 2)
        self._used_labels, self._labels = np.unique(labels, return_inverse=True)
        membership = np.eye(len(self._used_labels))[self._labels]
        self._to_part_means = membership / membership.sum(axis=0)
        widths = (schema.point_count, schema.point_count + 2)
        self._to_mean = [np.full((1, width), 1 / width, complex) for width in widths]

    def update(
        self, predictions: Predictions, inputs: list[FilterInput]
    ) -> tuple[Predictions, list[FilterState]]:
        """Smooth `predictions`, which has one face per input; also return the new states."""
        config, count = self._config, self._point_count
        observed = as_complex(predictions.points)
        if predictions.pupils.shape[1]:
            observed = np.concatenate([observed, as_complex(predictions.pupils)], axis=1)
        states, scalars = [], []
        for index, ((state, seconds, strength), (_, half_size)) in enumerate(
            zip(inputs, predictions.rois.tolist(), strict=True)
        ):
            if state is None:
                state, seconds = self._create_state(observed[index], predictions, index), 0.0
            age, strength = state.age_seconds + seconds, max(strength, _MIN_STRENGTH)
            # A young track has averaged few frames, so each new frame has more weight.
            min_gain = max(
                1 - math.exp(-seconds / config.averaging_seconds / strength),
                seconds / (age + seconds) if age else 1.0,
            )
            decay = math.exp(-seconds / config.activity_seconds)
            unit = (2 * abs(half_size) * strength) ** 2
            states.append(state)
            scalars.append((min_gain, decay, unit, strength, age))
        previous, blendshapes, activity, part_variances = _stack_states(states)
        # For one face, Python numbers are faster than broadcasting a column.
        columns = scalars[0] if len(scalars) == 1 else np.array(scalars).T[..., None]
        min_gains, decays, units, strengths, _ = columns

        # Split the change into a similarity transform of the previous shape, and a residual.
        width = observed.shape[1]
        to_mean = self._to_mean[width - count > 0]
        centered = previous - np.matvec(to_mean, previous)
        similarity = np.vecdot(centered, observed) / (np.vecdot(centered, centered) + 1e-12)
        transformed = np.matvec(to_mean, observed) + similarity[:, None] * centered
        head_motion, residuals = transformed - previous, observed - transformed

        head_variances = np.vecdot(head_motion, head_motion).real[:, None]
        head_activity = np.square(head_variances / (units * (width * config.head_noise**2)))
        part_motion = np.square(np.abs(residuals)) @ self._to_part_means[:width]
        part_activity = np.square(part_motion / (units * part_variances))
        part_activity = np.maximum(part_activity, activity * decays)
        # Each gain is (min_gain + activity) / (1 + activity). These are 1 - gain.
        head_lags = (1 - min_gains) / (1 + head_activity)
        part_lags = (1 - min_gains) / (1 + part_activity)
        shapes = observed - head_lags * head_motion
        shapes -= part_lags.take(self._labels[:width], axis=1) * residuals
        activity = np.minimum(part_activity, _MAX_ACTIVITY)
        if blendshapes.shape[1]:
            changes = predictions.blendshapes - blendshapes
            change_activity = np.square(np.square(changes / (strengths * config.blendshape_noise)))
            blendshapes = predictions.blendshapes - changes * (1 - min_gains) / (
                1 + change_activity
            )

        points = as_points(shapes)
        smoothed = Predictions(points[:, :count], *predictions[1:4], points[:, count:], blendshapes)
        return smoothed, [
            FilterState(shapes[i], blendshapes[i], activity[i], state.part_variances, scalars[i][4])
            for i, state in enumerate(states)
        ]

    def _create_state(self, shape: Array, predictions: Predictions, index: int) -> FilterState:
        points = predictions.points[index]
        extents = np.ones(self._used_labels[-1] + 1)
        extents[: len(self._parts)] = [np.ptp(points[part], axis=0).max() for part in self._parts]
        extents[: len(self._parts)] /= np.ptp(points, axis=0).max() + 1e-9
        extents[-1] = _MIN_PART_EXTENT
        # Small parts, such as eyes, are located more precisely than a long outline.
        noise = self._config.part_noise * np.cbrt(extents[self._used_labels].clip(_MIN_PART_EXTENT))
        return FilterState(shape, predictions.blendshapes[index], 0 * noise, noise**2, 0.0)


def _stack_states(states: list[FilterState]) -> list[Array]:
    """Return the array fields of `states`, each with one row per state."""
    if len(states) == 1:
        return [array[None] for array in states[0][:4]]
    return [np.array(arrays) for arrays in list(zip(*states, strict=True))[:4]]
