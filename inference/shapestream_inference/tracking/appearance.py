"""A coarse appearance descriptor, which notices that a track has moved to another person.

This is not face recognition: it is one gray value per landmark, kept only as long as the track.
"""

import math
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np

from shapestream_core.arrays import Array
from shapestream_core.geometry.rois import as_complex
from shapestream_core.image.crops import crop_roi
from shapestream_core.image.pixels import convert_channels
from shapestream_core.image.regions import SparseImage
from shapestream_inference.backends.predictions import Predictions
from shapestream_inference.tracking.config import AppearanceConfig

_CROP_SIZE = 24
_MIN_SAMPLE_COUNT = 64
_MAX_SAMPLE_RADIUS = 0.85
"""Samples lie at most this fraction of the way from the centroid to a landmark, which keeps the
background out of the descriptor."""
_MAX_AVERAGING_GAIN = 0.2


class Descriptor(NamedTuple):
    intensities: Array
    """(samples,), with mean 0 and length 1."""
    shape: Array
    """(points,), complex, in the coordinates of the enclosing square."""


def align_shape(predictions: Predictions, index: int) -> Array:
    """Return face `index` as complex points in the coordinates of its enclosing square."""
    center, half_size = predictions.rois[index].tolist()
    return np.asarray((as_complex(predictions.points[index]) - center) / half_size)


def is_unoccluded(predictions: Predictions, index: int, config: AppearanceConfig) -> bool:
    visibility: list[float] = predictions.visibility[index].tolist()
    return sum(visibility) >= config.min_visibility * len(visibility)


def compute_descriptor(
    image: SparseImage, predictions: Predictions, index: int, config: AppearanceConfig
) -> Descriptor | None:
    """Return the descriptor of face `index`, or None if it is partly occluded."""
    if not is_unoccluded(predictions, index, config):
        return None
    roi, shape = predictions.rois[index], align_shape(predictions, index)
    crop = convert_channels(crop_roi(image.select_region(roi), roi, _CROP_SIZE), 1)
    centroid = complex(shape.sum()) / len(shape)
    center = (centroid * _CROP_SIZE + (1 + 1j) * (_CROP_SIZE - 1)) / 2
    positions = (shape - centroid) * _get_sample_radii(len(shape)) + center
    grid = positions.astype(np.complex64).view(np.float32).reshape(1, -1, 2)
    samples = cv2.remap(crop, grid, None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
    return Descriptor(_normalize(samples.ravel() - cv2.mean(samples)[0]), shape)


@cache
def _get_sample_radii(point_count: int) -> Array:
    """Return (rings, 1): crop pixels per aligned unit. Few points need several rings."""
    ring_count = -(-_MIN_SAMPLE_COUNT // point_count)
    return np.linspace(_MAX_SAMPLE_RADIUS * _CROP_SIZE / 2, 0, ring_count, endpoint=False)[:, None]


class Appearance(NamedTuple):
    """A track's latest descriptor and its moving average."""

    latest: Descriptor | None = None
    average: Descriptor | None = None
    updated_at: float = 0.0
    confirmed_at: float = 0.0
    """The time of the last frame in which the face was unoccluded and matched `latest`."""
    confirmed_shape: Array | None = None
    """The aligned shape in that frame."""

    def is_current(self, shape: Array, time: float, config: AppearanceConfig) -> bool:
        """Return whether `latest` is recent and has this aligned `shape`, as in most frames."""
        if self.latest is None or time - self.updated_at > config.refresh_seconds:
            return False
        return _is_unchanged(shape, self.latest.shape, config)

    def has_jumped(self, shape: Array, previous_time: float, config: AppearanceConfig) -> bool:
        """Return whether the aligned `shape` differs from an unoccluded one at `previous_time`."""
        if self.confirmed_shape is None or self.confirmed_at != previous_time:
            return False
        return not _is_unchanged(shape, self.confirmed_shape, config)

    def is_other_person(self, descriptor: Descriptor | None, config: AppearanceConfig) -> bool:
        """Return whether `descriptor` clearly differs, beyond an occlusion or a change of pose."""
        if descriptor is None or self.latest is None or self.average is None:
            return False
        return all(
            descriptor.intensities @ known.intensities < config.min_similarity
            and np.abs(descriptor.shape - known.shape).mean() < config.max_pose_distance
            and np.median(np.abs(descriptor.intensities - known.intensities))
            > config.min_median_change
            for known in (self.latest, self.average)
        )

    def update(
        self, descriptor: Descriptor | None, time: float, config: AppearanceConfig
    ) -> Appearance:
        if descriptor is None:
            return self
        intensities, shape = self.average or descriptor
        gain = min((time - self.updated_at) / config.average_seconds, _MAX_AVERAGING_GAIN)
        intensities = intensities + gain * (descriptor.intensities - intensities)
        average = Descriptor(_normalize(intensities), shape + gain * (descriptor.shape - shape))
        return Appearance(descriptor, average, time, time, descriptor.shape)


def _is_unchanged(shape: Array, previous: Array, config: AppearanceConfig) -> bool:
    change = shape - previous
    return bool(np.vdot(change, change).real < config.max_unchanged_distance**2 * len(change))


def _normalize(vector: Array) -> Array:
    return np.asarray(vector / (math.sqrt(vector.dot(vector)) + 1e-6))
