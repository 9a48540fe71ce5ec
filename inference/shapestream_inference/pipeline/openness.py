"""The openness of eyes and mouth, corrected for head pose."""

from dataclasses import dataclass

import numpy as np

from shapestream_core.arrays import Array
from shapestream_core.geometry.head_pose import HeadFit
from shapestream_core.model.manifest import ModelManifest


@dataclass(frozen=True)
class OpennessConfig:
    min_visibility: float = 0.4
    """A part is occluded if the points of either lip or lid have a lower mean visibility.
    This is the lowest multiple of 0.1 that rejects a lip with two of its three points hidden."""
    min_foreshortening: float = 0.4
    """A part whose width or height is foreshortened to less than this fraction is turned away."""
    min_width_ratio: float = 0.7
    """A part's width is at least this fraction of the head template's; less is a landmark error."""


class OpennessEstimator:
    """Computes each opening's mean gap over its width, as a frontal view would measure it."""

    def __init__(self, manifest: ModelManifest, config: OpennessConfig | None = None) -> None:
        self._config = config = config or OpennessConfig()
        openings = list(manifest.scheme.openings.values())
        point_count, self._count = manifest.scheme.point_count, len(openings)
        # The segments to measure: all widths, followed by all gaps.
        segments = [(index, opening.corners) for index, opening in enumerate(openings)]
        for index, opening in enumerate(openings, self._count):
            segments += [(index, pair) for pair in zip(opening.upper, opening.lower, strict=True)]
        self._to_segments = np.zeros((point_count, len(segments)), complex)
        self._to_lengths = np.zeros((len(segments), 2 * self._count))
        for column, (index, (start, end)) in enumerate(segments):
            self._to_segments[[start, end], column], self._to_lengths[column, index] = (-1, 1), 1
        self._to_lengths /= self._to_lengths.sum(axis=0)
        sides = [opening.upper for opening in openings] + [opening.lower for opening in openings]
        self._to_visibility = np.zeros((point_count, len(sides)), np.float32)
        for index, points in enumerate(sides):
            self._to_visibility[list(points), index] = 1 / len(points)
        if manifest.head:
            widths = np.array(manifest.head.positions).T @ self._to_segments[:, : self._count].real
            frontal_widths = np.hypot(widths[0], widths[1])
            gaps = np.array([[0.0], [1.0], [0.0]]).repeat(self._count, axis=1)
            self._directions = np.hstack([widths / frontal_widths, gaps]).astype(complex)
            self._min_widths = config.min_width_ratio * frontal_widths

    def estimate(self, shapes: Array, visibility: Array, head: HeadFit | None) -> Array:
        """Return (N, openings) for complex `shapes` (N, points); NaN if occluded or turned away."""
        count, config = self._count, self._config
        lengths = np.abs(np.matvec(self._to_segments.T, shapes)) @ self._to_lengths
        min_widths: Array | float = 1e-9
        if head is not None:
            foreshortening = np.abs(head.projections @ self._directions)
            lengths /= np.where(foreshortening < config.min_foreshortening, np.nan, foreshortening)
            min_widths = head.scales * self._min_widths
        openness: Array = lengths[:, count:] / np.maximum(lengths[:, :count], min_widths)
        is_occluded = visibility @ self._to_visibility < config.min_visibility
        openness[is_occluded[:, :count] | is_occluded[:, count:]] = np.nan
        return openness
