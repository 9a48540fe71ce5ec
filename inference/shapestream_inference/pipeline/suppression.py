"""Non-maximum suppression (NMS) of rotated square ROIs, by the distance between their centers."""

import numpy as np

from shapestream_core.arrays import Array, Rois
from shapestream_core.geometry.rois import get_roi_distances

SAME_FACE_DISTANCE = 0.45
"""Two ROIs hold the same face if their centers are within this fraction of the larger size."""
_MAX_SIMILAR_LOG_SIZE = np.log(1.6)


def get_non_overlap_mask(rois: Rois, known: Rois) -> Array:
    """Return for each of `rois` whether it overlaps none of `known`."""
    return np.asarray((get_roi_distances(rois, known) > SAME_FACE_DISTANCE).all(axis=1))


def has_overlap(rois: Rois) -> bool:
    """Return whether any two of `rois` hold the same face."""
    is_close = get_roi_distances(rois, rois) <= SAME_FACE_DISTANCE
    return bool(np.count_nonzero(is_close) > len(rois))


def non_max_suppression(
    rois: Rois,
    scores: Array,
    max_distance: float = SAME_FACE_DISTANCE,
    min_cross_size_score: float = -np.inf,
) -> list[int]:
    """Return the indexes of the ROIs with no higher-scoring one nearby, by descending score.

    An ROI suppresses those within `max_distance`, as a fraction of the larger size. If its score is
    below `min_cross_size_score`, it suppresses only ROIs of a similar size.
    """
    remaining, kept = np.argsort(-scores, kind="stable"), []
    while len(remaining):
        best, remaining = remaining[0], remaining[1:]
        kept.append(int(best))
        if len(remaining):
            survives = get_roi_distances(rois[[best]], rois[remaining])[0] > max_distance
            if scores[best] < min_cross_size_score:
                log_size_ratios = np.log(np.abs(rois[remaining, 1] / rois[best, 1]))
                survives |= np.abs(log_size_ratios) > _MAX_SIMILAR_LOG_SIZE
            remaining = remaining[survives]
    return kept
