"""Unit tests of motion, appearance, association, smoothing and the track states."""

import cv2
import numpy as np
import pytest

from engines import load_engine
from scenes import COLLINS, HOPPER, render_scene
from shapestream_core.geometry.rois import boxes_to_rois
from shapestream_core.image.regions import SparseImage
from shapestream_inference.backends.predictions import concatenate_predictions
from shapestream_inference.scheduling.operations import run_steps
from shapestream_inference.tracking.appearance import Appearance, compute_descriptor
from shapestream_inference.tracking.association import associate
from shapestream_inference.tracking.config import TrackerConfig
from shapestream_inference.tracking.motion import Motion
from shapestream_inference.tracking.smoothing import FilterInput, LandmarkFilter
from shapestream_inference.tracking.track import Track, TrackState
from shapestream_inference.tracking.tracker import Tracker

CONFIG = TrackerConfig()
FRAME_SIZE = (1280, 720)


def predict_face(name, brightness=1.0):
    image = SparseImage.from_pixels(
        (render_scene((name, 300, 240))[..., 1] * brightness).astype(np.uint8)
    )
    rois = boxes_to_rois(np.array([[240, 180, 360, 300]]))
    return image, run_steps(load_engine().pipeline.predict_from_boxes([image], rois))


def describe_face(name, brightness=1.0):
    return compute_descriptor(*predict_face(name, brightness), 0, CONFIG.appearance)


def follow_path(centers, fps=30):
    motion = Motion((centers[0], 50), 0.0, (centers[0], 50))
    for index, center in enumerate(centers[1:], 1):
        motion = motion.update((center, 50), index / fps, True, CONFIG.motion)
    return motion


def create_track(track_id, centers, appearance=None):
    return Track(track_id, TrackState.LOST, follow_path(centers), 0.0, appearance or Appearance())


def test_motion_predicts_constant_velocity_without_lag():
    motion = follow_path([100 + 6 * n + 2j * n for n in range(10)])
    center, half_size = motion.predict(10 / 30, CONFIG.motion)
    assert (center, half_size) == (pytest.approx(160 + 20j), 50)


def test_motion_extrapolates_the_latest_velocity_only_briefly():
    motion = follow_path([100 + 6 * n for n in range(10)])
    assert motion.predict(9 / 30 + 1, CONFIG.motion)[0] == pytest.approx(154 + 180 * 0.12)
    assert motion.extrapolate(9 / 30 + 1)[0] == pytest.approx(154 + 180)


def test_static_face_is_cropped_at_the_same_roi_despite_noise():
    motion = follow_path([100, 100.3, 99.8 + 0.2j, 100.1])
    assert motion.predict(4 / 30, CONFIG.motion) == (100, 50)


def test_appearance_separates_people_but_not_brightness():
    appearance = Appearance().update(describe_face(COLLINS), 0.0, CONFIG.appearance)
    assert appearance.is_other_person(describe_face(HOPPER), CONFIG.appearance)
    assert not appearance.is_other_person(describe_face(COLLINS, 0.5), CONFIG.appearance)
    assert not appearance.is_other_person(None, CONFIG.appearance)


def test_descriptor_is_independent_of_the_background():
    image, predictions = predict_face(COLLINS)
    pixels, mask = image.regions[0].pixels, np.zeros((480, 640), np.uint8)
    cv2.fillConvexPoly(mask, cv2.convexHull(predictions.points[0].round().astype(np.int32)), 1)
    on_black, on_white = (
        compute_descriptor(SparseImage.from_pixels(x), predictions, 0, CONFIG.appearance)
        for x in (np.where(mask, pixels, np.uint8(background)) for background in (0, 255))
    )
    assert on_black.intensities @ on_white.intensities > 0.9


def test_descriptor_of_a_shape_with_few_points_separates_people():
    def describe_five_points(name):
        image, predictions = predict_face(name)
        predictions = predictions._replace(points=predictions.points[:, [36, 45, 30, 48, 54]])
        return compute_descriptor(image, predictions, 0, CONFIG.appearance).intensities

    collins, hopper = map(describe_five_points, (COLLINS, HOPPER))
    assert len(collins) >= 64
    assert collins @ hopper < CONFIG.appearance.min_similarity


@pytest.mark.parametrize(("frames_per_change", "is_kept"), [(1, False), (10, True)])
def test_changed_intensities_end_a_track_only_if_its_shape_jumps(frames_per_change, is_kept):
    """The face becomes another person's, at once or gradually as under an approaching occluder."""
    (image, start), (end_image, end) = predict_face(COLLINS), predict_face(HOPPER)
    tracker = Tracker(CONFIG)
    tracker.begin_frame(image, 0.0)
    tracker.finish_frame(tracker.assign_detections(image, start, []), start, [])
    for index in range(1, frames_per_change + 1):
        weight = index / frames_per_change
        observed = start._replace(
            points=start.points + weight * (end.points - start.points),
            rois=start.rois + weight * (end.rois - start.rois),
        )
        rois = tracker.begin_frame(end_image, index / 60)
        kept, tracks = tracker.verify_tracks(end_image, rois, observed)
        tracker.finish_frame(tracks, kept, [])
    assert len(tracker.visible_tracks) == is_kept


def test_occluded_face_has_no_descriptor():
    image, predictions = predict_face(COLLINS)
    predictions.visibility[0, 48:] = 0
    assert compute_descriptor(image, predictions, 0, CONFIG.appearance) is None


def match_ids(centers, tracks, time, descriptors=None, half_size=50):
    rois = np.array([(center, half_size) for center in centers], complex)
    matches = associate(rois, descriptors or [None] * len(rois), tracks, time, FRAME_SIZE, CONFIG)
    return [matches[index].id if index in matches else None for index in range(len(rois))]


def test_association_follows_motion_through_a_crossing():
    rightward = create_track(0, [100 + 10 * n for n in range(10)])
    leftward = create_track(1, [320 - 10 * n for n in range(10)])
    assert match_ids([140, 280], [rightward, leftward], 18 / 30) == [1, 0]


def test_association_uses_each_track_once_and_respects_the_gate():
    track = create_track(7, [100])
    assert match_ids([130, 105, 900], [track], 0.1) == [None, 7, None]
    assert match_ids([100], [track], 0.1, half_size=150) == [None]


@pytest.mark.parametrize(
    ("last_x", "pixels_per_frame", "expected_id"),
    [(600, 25, 0), (600, 0, None), (1200, 25, None)],
    ids=["moving", "static", "leaving the frame"],
)
def test_gate_is_wider_for_a_face_that_was_lost_while_moving(last_x, pixels_per_frame, expected_id):
    track = create_track(0, [last_x + pixels_per_frame * n + 200j for n in range(-9, 1)])
    assert match_ids([last_x + 520j], [track], 9 / 30 + 0.4) == [expected_id]


def test_wider_gate_does_not_admit_another_size_or_an_unreachable_position():
    track = create_track(0, [600 + 25 * n + 200j for n in range(-9, 1)])
    assert match_ids([600 + 200j], [track], 9 / 30 + 0.4, half_size=16) == [None]
    assert match_ids([-300 + 200j], [track], 9 / 30 + 1.4) == [None]


def test_association_rejects_another_person():
    appearance = Appearance().update(describe_face(COLLINS), 0.0, CONFIG.appearance)
    track, descriptors = (
        create_track(0, [100], appearance),
        list(map(describe_face, (HOPPER, COLLINS))),
    )
    assert match_ids([100, 140], [track], 0.1, descriptors) == [None, 0]


@pytest.mark.parametrize(
    ("confidence", "expected"),
    [
        (0.95, [TrackState.TRACKED]),
        (0.8, [TrackState.TRACKED]),
        (0.5, [TrackState.UNSTABLE]),
        (0.2, []),
    ],
)
def test_confidence_determines_the_track_state(confidence, expected):
    (image, predictions), tracker = predict_face(COLLINS), Tracker(CONFIG)
    tracker.begin_frame(image, 0.0)
    tracker.finish_frame(tracker.assign_detections(image, predictions, []), predictions, [])
    snapshot, rois = tracker.copy(), tracker.begin_frame(image, 0.03)
    observed = predictions._replace(confidence=np.array([confidence]))
    kept, tracks = tracker.verify_tracks(image, rois, observed)
    assert [track.state for track in tracks] == expected
    tracker.finish_frame(tracks, kept, [])
    assert [track.state for track in tracker.lost_tracks] == [TrackState.LOST] * (not expected)
    assert [(t.state, t.motion.time) for t in snapshot.visible_tracks] == [(TrackState.TRACKED, 0)]


def smooth_sequence(frames):
    """Each frame is `Predictions` with one face per stream."""
    landmark_filter = LandmarkFilter(load_engine().manifest.scheme, CONFIG.smoothing)
    states = [None] * frames[0].face_count
    for frame in frames:
        smoothed, states = landmark_filter.update(
            frame, [FilterInput(s, 1 / 30, 1) for s in states]
        )
    return smoothed


def test_smoothing_passes_motion_and_a_blink():
    face = predict_face(COLLINS)[1]._replace(blendshapes=np.zeros((1, 1)))
    eye, frames = load_engine().manifest.scheme.openings["left_eye"], [face] * 30
    for index, depth in enumerate((0.5, 1.0), 1):
        points = face.points + np.array([5 * index, 0])
        points[:, eye.upper] += depth * (points[:, eye.lower] - points[:, eye.upper])
        pupils = face.pupils + np.array([5 * index, 0])
        frames.append(face._replace(points=points, pupils=pupils, blendshapes=np.array([[depth]])))
    smoothed = smooth_sequence(frames)
    assert eye.get_openness(smoothed.points) < 0.1 * eye.get_openness(face.points)
    assert np.abs(smoothed.points - points).mean() < 0.1
    assert smoothed.blendshapes > 0.99


def test_smoothing_averages_noise_in_pupils_and_blendshapes():
    face, rng = predict_face(COLLINS)[1], np.random.default_rng(0)
    pupils = face.points[:, [37, 43]]
    frames = [
        face._replace(
            pupils=pupils + rng.normal(0, 0.15, pupils.shape),
            blendshapes=rng.normal(0.3, 0.015, (1, 9)),
        )
        for _ in range(40)
    ]
    smoothed = smooth_sequence(frames)
    assert np.abs(smoothed.pupils - pupils).mean() < 0.06
    assert np.abs(smoothed.blendshapes - 0.3).mean() < 0.006


def test_streams_in_one_batch_are_smoothed_independently():
    rng = np.random.default_rng(0)
    streams = [
        [face._replace(points=face.points + rng.normal(0, 0.4, (1, 68, 2))) for _ in range(5)]
        for face in (predict_face(name)[1] for name in (COLLINS, HOPPER))
    ]
    batched = smooth_sequence(
        [concatenate_predictions(pair) for pair in zip(*streams, strict=True)]
    )
    expected = np.concatenate([smooth_sequence(stream).points for stream in streams])
    np.testing.assert_allclose(batched.points, expected)
