"""Track association: greedy matching of detections to tracks, by motion and appearance."""

from collections.abc import Sequence

import numpy as np

from shapestream_core.arrays import Array, Rois
from shapestream_core.geometry.rois import get_roi_distances, get_roi_sizes
from shapestream_inference.tracking.appearance import Descriptor
from shapestream_inference.tracking.config import TrackerConfig
from shapestream_inference.tracking.track import Track


def compute_association_costs(
    rois: Rois,
    tracks: Sequence[Track],
    time: float,
    frame_size: tuple[int, int],
    config: TrackerConfig,
) -> Array:
    """Return (rois, tracks) costs in ROI sizes; infinite outside the association gate.

    A face that was lost while moving may have changed direction, so its gate is wider by the
    distance that it could have covered, unless it was leaving the frame.
    """
    last = np.array([track.motion.roi for track in tracks])
    extrapolated = np.array([track.motion.extrapolate(time) for track in tracks])
    lost_seconds = np.array([time - track.motion.time for track in tracks])
    distances = np.minimum(
        get_roi_distances(rois, extrapolated),
        get_roi_distances(rois, last) + config.stopped_track_penalty,
    )
    costs = distances + 2 * np.abs(np.log(get_roi_sizes(rois)[:, None] / get_roi_sizes(last)))
    speeds = [
        0.0 if track.motion.is_leaving(frame_size, config.motion) else track.motion.get_speed()
        for track in tracks
    ]
    ranges = np.minimum(lost_seconds, config.max_maneuver_seconds) * speeds / get_roi_sizes(last)
    gates = config.association_gate * (1 + lost_seconds) + np.minimum(ranges, distances)
    return np.asarray(np.where(costs <= gates, costs, np.inf))


def associate(
    rois: Rois,
    descriptors: Sequence[Descriptor | None],
    tracks: Sequence[Track],
    time: float,
    frame_size: tuple[int, int],
    config: TrackerConfig,
) -> dict[int, Track]:
    """Match detections to `tracks` in order of cost, and return the matches by detection index."""
    if not tracks:
        return {}
    costs = compute_association_costs(rois, tracks, time, frame_size, config)
    detections, candidates = np.isfinite(costs).nonzero()
    order = np.argsort(costs[detections, candidates], kind="stable")
    matches: dict[int, Track] = {}
    matched_ids = set()
    for index, candidate in zip(
        detections[order].tolist(), candidates[order].tolist(), strict=True
    ):
        track = tracks[candidate]
        if index in matches or track.id in matched_ids:
            continue
        if not track.appearance.is_other_person(descriptors[index], config.appearance):
            matches[index] = track
            matched_ids.add(track.id)
    return matches
