"""The thresholds that a detector proposal must pass to become a face."""

from typing import NamedTuple

import numpy as np

from shapestream_core.arrays import Array
from shapestream_core.model.manifest import DetectorSpec

_DETECTOR_LOGIT_WEIGHT = 2
# Refinement rarely adds more than this to the combined logit of the first pass.
_MAX_REFINEMENT_GAIN = 5.5
# Model A underestimates backlit and masked faces, so it may rarely reject a strong proposal.
_EARLY_EXIT_CONFIDENCE = 0.01


def _compute_logits(probabilities: Array) -> Array:
    return np.asarray(np.log((probabilities + 1e-6) / (1 - probabilities + 1e-6)))


def combine_logits(confidence: Array, scores: Array) -> Array:
    """Return the weighted sum of the logits of B's `confidence` and the detector's `scores`."""
    return np.asarray(
        _compute_logits(confidence) + _DETECTOR_LOGIT_WEIGHT * _compute_logits(scores)
    )


class DetectionThresholds(NamedTuple):
    min_score: float
    """The minimum detector score of a proposal."""
    min_rotation_score: float
    """The minimum detector score for a rejected proposal to be retried at other rotations."""
    early_exit_confidence: float
    """A proposal whose confidence falls below this gets no further pass."""
    min_confidence: float
    """The minimum confidence of model B for a face."""
    min_combined_logit: float
    """The minimum result of `combine_logits` for a face."""

    def get_early_exit_confidence(self, scores: Array) -> Array:
        """Return `early_exit_confidence` per proposal, raised where a low score requires more."""
        weighted = _DETECTOR_LOGIT_WEIGHT * _compute_logits(scores)
        logits = self.min_combined_logit - _MAX_REFINEMENT_GAIN - weighted
        return np.asarray(np.maximum(1 / (1 + np.exp(-logits)), self.early_exit_confidence))


def get_image_thresholds(spec: DetectorSpec) -> DetectionThresholds:
    """Return the thresholds for single images."""
    return DetectionThresholds(
        min_score=spec.proposal_score,
        min_rotation_score=0.55,
        early_exit_confidence=_EARLY_EXIT_CONFIDENCE,
        min_confidence=0.5,
        min_combined_logit=spec.evidence,
    )


def get_video_thresholds(spec: DetectorSpec, is_downscaled: bool) -> DetectionThresholds:
    """Return the thresholds for a video frame, which `is_downscaled` if it came with regions.

    They are stricter than for images, since every detection can produce a false positive. In a
    downscaled frame, a detection only requests the full frame, so `min_combined_logit` is lower.
    """
    return DetectionThresholds(
        min_score=spec.video_proposal_score,
        min_rotation_score=0.7,
        early_exit_confidence=_EARLY_EXIT_CONFIDENCE,
        min_confidence=0.5 if is_downscaled else 0.9,  # the tracker soon drops a face below 0.9
        min_combined_logit=spec.evidence + (-0.5 if is_downscaled else 1.5),
    )
