"""The steps of one video frame. A face that is already tracked costs one run of model B."""

from functools import partial

import numpy as np

from shapestream_core.arrays import Rois
from shapestream_core.geometry.rois import boxes_to_rois, get_roi_distances, get_roi_sizes
from shapestream_core.image.regions import SparseImage
from shapestream_inference.backends.predictions import Predictions, concatenate_predictions
from shapestream_inference.pipeline.landmarks import (
    FACES_PER_HOST_SLICE,
    MIN_FACE_CONFIDENCE,
    LandmarkPipeline,
)
from shapestream_inference.pipeline.suppression import get_non_overlap_mask, non_max_suppression
from shapestream_inference.pipeline.thresholds import get_video_thresholds
from shapestream_inference.scheduling.operations import Steps, call_on_host
from shapestream_inference.tracking.config import TrackerConfig
from shapestream_inference.tracking.track import Track, TrackState
from shapestream_inference.tracking.tracker import Tracker
from shapestream_inference.types import DetectionOptions

type Matches = tuple[Predictions, list[Track]]
"""Faces and the track of each."""


def track_boxes(
    pipeline: LandmarkPipeline, tracker: Tracker, image: SparseImage, time: float, rois: Rois
) -> Steps[Matches]:
    """Predict one face per ROI of the caller, in order, and associate each with a track."""
    predictions = yield from pipeline.predict_from_boxes([image] * len(rois), rois)
    tracker.begin_frame(image, time)
    assign = partial(tracker.assign_detections, image, predictions, [])
    return predictions, (yield from call_on_host(assign, len(rois) / FACES_PER_HOST_SLICE))


def track_frame(
    pipeline: LandmarkPipeline,
    tracker: Tracker,
    image: SparseImage,
    time: float,
    options: DetectionOptions,
    is_partial: bool,
) -> Steps[Matches | None]:
    """Track the known faces and detect new ones. The result is ordered by id.

    If `is_partial`, `image` holds only regions. The result is then None, a request for the full
    frame, when a face appears, disappears, becomes unstable or leaves its region.
    """
    rois = tracker.begin_frame(image, time)
    if is_partial and (tracker.needs_full_frame or not pipeline.covers_rois(image, rois)):
        return None
    predictions = yield from pipeline.predict_tracked(image, rois)
    verify = partial(tracker.verify_tracks, image, rois, predictions)
    predictions, tracks = yield from call_on_host(verify, len(rois) / FACES_PER_HOST_SLICE)
    stable_count = sum([track.state is TrackState.TRACKED for track in tracks])
    if is_partial and (
        tracker.needs_full_frame
        or stable_count < len(rois)
        or not pipeline.covers_rois(image, predictions.rois)
    ):
        return None

    if pipeline.detector is None:
        detections = yield from _reacquire_shapes(pipeline, tracker, image, predictions.rois)
    elif detection_image := tracker.select_detection_image(image, stable_count, is_partial):
        min_size = options.min_face_size or 0.0
        if options.max_faces and stable_count >= options.max_faces:
            smallest = get_roi_sizes(predictions.rois).min()
            min_size = max(min_size, tracker.config.min_size_advantage * smallest)
        thresholds = get_video_thresholds(pipeline.detector.spec, is_partial)
        detections = yield from pipeline.detect(
            image, min_size, options.max_faces, predictions.rois, detection_image, thresholds
        )
    else:
        detections = pipeline.empty_predictions

    if detections.face_count:
        predictions, tracks = _merge_detections(
            predictions, tracks, detections, options.max_faces, tracker.config
        )
    if len(tracks) < predictions.face_count:
        if is_partial:
            return None
        detections = predictions.take(slice(len(tracks), None))
        assign = partial(tracker.assign_detections, image, detections, tracks)
        cost = detections.face_count / FACES_PER_HOST_SLICE
        tracks = tracks + (yield from call_on_host(assign, cost))
    ids = [track.id for track in tracks]
    if ids == sorted(ids):
        return predictions, tracks
    order = np.argsort(ids)
    return predictions.take(order), [tracks[index] for index in order]


def _reacquire_shapes(
    pipeline: LandmarkPipeline, tracker: Tracker, image: SparseImage, known_rois: Rois
) -> Steps[Predictions]:
    """Without a detector, try each lost track's last ROI and, if nothing is tracked, the frame."""
    tracks = tracker.visible_tracks + tracker.lost_tracks
    rois = np.array([track.motion.roi for track in tracks], complex).reshape(-1, 2)
    rois = rois[get_non_overlap_mask(rois, known_rois)]
    if not len(known_rois):
        rois = np.concatenate([rois, boxes_to_rois(np.array([image.box]))])
    if not (len(rois) and image.regions):
        return pipeline.empty_predictions
    shapes = yield from pipeline.predict_from_boxes([image] * len(rois), rois)
    is_new = get_non_overlap_mask(shapes.rois, known_rois)
    shapes = shapes.take(is_new & (shapes.confidence >= MIN_FACE_CONFIDENCE))
    return shapes.take(non_max_suppression(shapes.rois, shapes.confidence))


def _merge_detections(
    predictions: Predictions,
    tracks: list[Track],
    detections: Predictions,
    max_faces: int | None,
    config: TrackerConfig,
) -> Matches:
    """Append `detections` and keep the `max_faces` largest. The tracks match the first faces.

    An unstable track next to a detection is released, so that the detection can take its id.
    """
    distances = get_roi_distances(predictions.rois, detections.rois).min(axis=1)
    kept = [
        index
        for index, track in enumerate(tracks)
        if track.state is TrackState.TRACKED or distances[index] > config.max_replacement_distance
    ]
    predictions = concatenate_predictions([predictions.take(kept), detections])
    tracks = [tracks[index] for index in kept]
    if not max_faces or predictions.face_count <= max_faces:
        return predictions, tracks
    sizes = get_roi_sizes(predictions.rois)
    sizes[: len(tracks)] *= config.min_size_advantage
    largest = np.sort(np.argsort(-sizes)[:max_faces])
    return predictions.take(largest), [tracks[index] for index in largest if index < len(tracks)]
