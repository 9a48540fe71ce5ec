"""One video's tracks, and the schedule of its detector runs."""

import math

import numpy as np

from shapestream_core.arrays import Rois
from shapestream_core.geometry.rois import get_half_extent, get_roi_shifts
from shapestream_core.image.regions import SparseImage
from shapestream_inference.backends.predictions import Predictions
from shapestream_inference.pipeline.suppression import has_overlap, non_max_suppression
from shapestream_inference.tracking.appearance import (
    Appearance,
    align_shape,
    compute_descriptor,
    is_unoccluded,
)
from shapestream_inference.tracking.association import associate
from shapestream_inference.tracking.config import TrackerConfig
from shapestream_inference.tracking.motion import Motion
from shapestream_inference.tracking.scene_change import (
    EMPTY_THUMBNAIL,
    MIN_HEIGHT_FRACTION,
    create_thumbnail,
    crop_to_cells,
    get_changed_cells,
    is_scene_change,
)
from shapestream_inference.tracking.smoothing import FilterInput, FilterState
from shapestream_inference.tracking.track import Track, TrackState


class Tracker:
    """Per frame, call `begin_frame`, `verify_tracks`, `assign_detections` and `finish_frame`.

    Attributes are replaced and never modified in place, so `copy` is a cheap snapshot.
    """

    def __init__(self, config: TrackerConfig, first_id: int = 0) -> None:
        self.config, self._next_id = config, first_id
        self.visible_tracks: list[Track] = []
        self.lost_tracks: list[Track] = []
        self._time = -math.inf
        self._frame_size = (0, 0)
        self._thumbnail = self._detection_thumbnail = EMPTY_THUMBNAIL
        self._is_thumbnail_stale = self._may_be_scene_change = False
        self.require_full_frame()

    def copy(self) -> Tracker:
        snapshot = object.__new__(Tracker)
        snapshot.__dict__ = self.__dict__.copy()
        return snapshot

    def require_full_frame(self) -> None:
        """Accept no regions until a full frame has arrived, and run the detector on all of it."""
        self.needs_full_frame = True
        self._detected_at = self._fully_detected_at = -math.inf

    def is_detection_due(self, time: float) -> bool:
        return time - self._detected_at >= self.config.detection_interval_seconds

    def get_min_roi_size(self) -> float:
        """Return the size of the smallest visible face, or infinity if there is none."""
        return min([2 * abs(t.motion.roi[1]) for t in self.visible_tracks], default=math.inf)

    def get_min_decoded_rows(self, time: float) -> float:
        """Return how many rows of the frame at `time` are likely to be read."""
        if self.is_detection_due(time):
            return math.inf
        rows = MIN_HEIGHT_FRACTION * self._frame_size[1]
        for track in self.visible_tracks:
            center, half_size = track.motion.roi
            rows = max(rows, center.imag + self.config.decoded_margin * get_half_extent(half_size))
        return rows

    def begin_frame(self, image: SparseImage, time: float) -> Rois:
        """Drop expired tracks, or all at a scene change; return the visible tracks' next ROIs."""
        size, thumbnail = (image.width, image.height), create_thumbnail(image)
        has_changed = is_scene_change(self._thumbnail, thumbnail)
        # With regions, thumbnails are several frames apart, so camera motion changes them as much
        # as a scene change does. `verify_tracks` then decides.
        self._may_be_scene_change = has_changed and self._is_thumbnail_stale
        if size != self._frame_size or (has_changed and not self._is_thumbnail_stale):
            self._end_tracks()
        self._frame_size, self._time, self._is_thumbnail_stale = size, time, not len(thumbnail)
        self._thumbnail = thumbnail if len(thumbnail) else self._thumbnail
        oldest = time - self.config.max_lost_seconds
        self.lost_tracks = [track for track in self.lost_tracks if track.motion.time >= oldest]
        rois = [track.motion.predict(time, self.config.motion) for track in self.visible_tracks]
        return np.array(rois, complex).reshape(-1, 2)

    def verify_tracks(
        self, image: SparseImage, rois: Rois, predictions: Predictions
    ) -> tuple[Predictions, list[Track]]:
        """Return the `predictions` in the `rois` of `begin_frame` that still show their track."""
        config, kept = self.config, {}
        shifts = get_roi_shifts(rois, predictions.rois)
        for index, confidence in enumerate(predictions.confidence.tolist()):
            track = self.visible_tracks[index]
            may_be_occluded = (
                self._time - track.trusted_at <= config.max_occluded_seconds
                and shifts[index] <= config.max_occluded_displacement
            )
            if confidence < (
                config.min_occluded_confidence if may_be_occluded else config.trusted_confidence
            ):
                continue
            if appearance := self._verify_appearance(track, image, predictions, index):
                was_trusted = track.trusted_at == track.motion.time
                is_unstable = was_trusted and confidence < config.unstable_confidence
                state = TrackState.UNSTABLE if is_unstable else TrackState.TRACKED
                kept[index] = track.with_observation(state, appearance)
        if self._may_be_scene_change and not kept:
            self._end_tracks()
        indexes = list(kept)
        if len(indexes) > 1 and has_overlap(predictions.rois):
            # Of two tracks on one face, the one that had to move further belongs to another face.
            survivors = non_max_suppression(predictions.rois[indexes], -np.take(shifts, indexes))
            indexes = sorted(indexes[survivor] for survivor in survivors)
        if len(indexes) < predictions.face_count:
            predictions = predictions.take(indexes)
        return predictions, [kept[index] for index in indexes]

    def select_detection_image(
        self, image: SparseImage, stable_count: int, is_partial: bool
    ) -> SparseImage | None:
        """Return the part of `image` for the detector, or None to skip detection in this frame.

        That is usually the part that has changed. It is the full frame periodically, and whenever
        there are more tracks than `stable_count`. If `is_partial`, the sender sets the schedule by
        including a downscaled frame among its regions.
        """
        if is_partial:
            if (full_frame := image.full_frame) is None:
                return None
            image = SparseImage(image.width, image.height, (full_frame,))
        elif stable_count >= len(self.visible_tracks) and not self.is_detection_due(self._time):
            return None
        elif image.full_frame is None:
            image.load()
            self._thumbnail = t if len(t := create_thumbnail(image)) else self._thumbnail
        self._detected_at = self._time
        is_fragmented = len(image.regions) > 1 or image.full_frame is None
        if (
            is_fragmented
            or stable_count < len(self.visible_tracks) + len(self.lost_tracks)
            or self._time - self._fully_detected_at >= self.config.full_detection_interval_seconds
        ):
            self._detection_thumbnail = self._thumbnail
            self._fully_detected_at = -math.inf if is_fragmented else self._time
            return image
        changed = get_changed_cells(self._detection_thumbnail, self._thumbnail)
        # Unchanged cells keep their old values, so that a slow change accumulates.
        self._detection_thumbnail = np.where(changed, self._thumbnail, self._detection_thumbnail)
        return crop_to_cells(image, changed)

    def assign_detections(
        self, image: SparseImage, detections: Predictions, verified: list[Track]
    ) -> list[Track]:
        """Return a track for each detection: one that is not among `verified`, or a new one."""
        config, time = self.config, self._time
        descriptors = [
            compute_descriptor(image, detections, index, config.appearance)
            for index in range(detections.face_count)
        ]
        verified_ids = {track.id for track in verified}
        unmatched = [t for t in self.visible_tracks + self.lost_tracks if t.id not in verified_ids]
        matches = associate(detections.rois, descriptors, unmatched, time, self._frame_size, config)
        tracks = []
        for index, roi in enumerate(map(tuple, detections.rois.tolist())):
            if (track := matches.get(index)) is None:
                track = Track(self._next_id, TrackState.DETECTED, Motion(roi, time, roi), time)
                self._next_id += 1
            appearance = track.appearance.update(descriptors[index], time, config.appearance)
            tracks.append(track.with_observation(TrackState.DETECTED, appearance))
        return tracks

    def get_filter_inputs(self, tracks: list[Track], strength: float) -> list[FilterInput]:
        """Return the smoothing input of each track, or none if `strength` is 0."""
        if not strength:
            return []
        return [FilterInput(t.filter_state, self._time - t.motion.time, strength) for t in tracks]

    def finish_frame(
        self, tracks: list[Track], predictions: Predictions, filter_states: list[FilterState]
    ) -> None:
        """Make `tracks`, observed as `predictions`, the visible ones. All others become lost."""
        config, time, visible = self.config, self._time, []
        observations = zip(predictions.rois.tolist(), predictions.confidence.tolist(), strict=True)
        for index, (roi, confidence) in enumerate(observations):
            track = tracks[index]
            is_continuous = track.state is not TrackState.DETECTED
            motion = track.motion.update(tuple(roi), time, is_continuous, config.motion)
            trusted_at = time if confidence >= config.trusted_confidence else track.trusted_at
            state = filter_states[index] if filter_states else None
            visible.append(
                Track(track.id, TrackState.TRACKED, motion, trusted_at, track.appearance, state)
            )
        visible_ids = {track.id for track in tracks}
        self.lost_tracks = [
            track._replace(state=TrackState.LOST, filter_state=None)
            for track in self.lost_tracks + self.visible_tracks
            if track.id not in visible_ids
        ]
        self.visible_tracks, self.needs_full_frame = visible, False

    def _end_tracks(self) -> None:
        self.visible_tracks, self.lost_tracks = [], []
        self.require_full_frame()

    def _verify_appearance(
        self, track: Track, image: SparseImage, predictions: Predictions, index: int
    ) -> Appearance | None:
        """Return the track's updated appearance, or None if face `index` is another person."""
        appearance, config, time = track.appearance, self.config.appearance, self._time
        shape = align_shape(predictions, index)
        if appearance.is_current(shape, time, config):
            if is_unoccluded(predictions, index, config):
                return Appearance(*appearance[:3], time, shape)
            return appearance
        descriptor = compute_descriptor(image, predictions, index, config)
        # An occluder or a light changes the intensities too. Only another person also changes the
        # shape between consecutive frames.
        has_jumped = appearance.has_jumped(shape, track.motion.time, config)
        if has_jumped and appearance.is_other_person(descriptor, config):
            return None
        return appearance.update(descriptor, time, config)
