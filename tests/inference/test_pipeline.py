"""Detection, early exit and signals, on the adaptive backend."""

import numpy as np
import pytest

from engines import load_engine, locate
from scenes import BOX, COLLINS, PIXELS, render_scene
from shapestream_core.geometry.head_pose import Pose
from shapestream_core.geometry.rois import as_complex
from shapestream_core.image.regions import Region, SparseImage
from shapestream_inference.pipeline.detector import Proposals
from shapestream_inference.pipeline.openness import OpennessEstimator
from shapestream_inference.pipeline.suppression import non_max_suppression
from shapestream_inference.pipeline.thresholds import get_video_thresholds
from shapestream_inference.scheduling.operations import run_steps


@pytest.fixture
def pipeline():
    return load_engine().pipeline


@pytest.fixture
def runs_of_b(pipeline, monkeypatch):
    """Collects the ROIs of each pass of model B."""
    runs, stage = [], pipeline.backend.final_stage
    predict = stage.predict
    monkeypatch.setattr(stage, "predict", lambda i, rois: runs.append(rois) or predict(i, rois))
    return runs


def create_gray_scene(*heads):
    return SparseImage.from_pixels(render_scene(*heads)[..., 1].copy())


def test_non_max_suppression_keeps_other_sizes_below_the_cross_size_score():
    rois = np.array([[100, 20], [104, 22], [100, 60], [300, 20]], complex)
    scores = np.array([0.8, 0.7, 0.6, 0.9])
    assert non_max_suppression(rois, scores) == [3, 0]
    assert non_max_suppression(rois, scores, min_cross_size_score=0.85) == [3, 0, 2]


def test_face_is_found_although_a_proposal_of_the_wrong_size_outscores_it(pipeline, monkeypatch):
    suppress = pipeline.detector.suppress

    def suppress_with_a_false_proposal(cells):
        rois, scores = np.vstack([cells.rois, [320 + 240j, 400]]), np.append(cells.scores, 1)
        return suppress(Proposals(rois, scores))

    monkeypatch.setattr(pipeline.detector, "suppress", suppress_with_a_false_proposal)
    faces = run_steps(pipeline.detect(create_gray_scene((COLLINS, 320, 240, 60)), 30))
    np.testing.assert_allclose(faces.rois, [[320 + 240j, 30]], atol=10)


def test_upside_down_proposal_is_corrected_despite_a_high_confidence(pipeline, monkeypatch):
    predict = pipeline.backend.predict_from_boxes

    def predict_with_confidence_floor(*arguments):
        faces = yield from predict(*arguments)
        return faces._replace(confidence=np.maximum(faces.confidence, 0.95))

    def propose_upside_down(*_):
        yield from ()
        return Proposals(np.array([[320 + 240j, -60]]), np.array([0.8]))

    monkeypatch.setattr(pipeline.backend, "predict_from_boxes", predict_with_confidence_floor)
    monkeypatch.setattr(pipeline.detector, "propose", propose_upside_down)
    faces = run_steps(pipeline.detect(create_gray_scene((COLLINS, 320, 240)), 30))
    np.testing.assert_allclose(faces.rois, [[320 + 240j, 60]], atol=15)


@pytest.mark.parametrize("min_confidence", [0, 0.1])
def test_roi_without_a_face_exits_after_model_a(pipeline, runs_of_b, min_confidence):
    rois = np.array([[100 + 100j, 50], [480 + 240j, 60], [150 + 350j, 40]])
    images = [create_gray_scene((COLLINS, 480, 240))] * 3
    faces = run_steps(pipeline.backend.predict_from_boxes(images, rois, np.full(3, min_confidence)))
    assert (faces.confidence > 0.5).tolist() == [False, True, False]
    assert len(runs_of_b[0]) == (1 if min_confidence else 3)


def test_weak_proposal_exits_sooner_than_a_strong_one(pipeline, runs_of_b, monkeypatch):
    stage = pipeline.backend.initial_stage

    def refine_with_low_confidence(images, rois, _):
        return (yield from stage.predict(images, rois))._replace(confidence=np.full(2, 0.05))

    monkeypatch.setattr(stage, "refine", refine_with_low_confidence)
    images = [create_gray_scene((COLLINS, 160, 240), (COLLINS, 480, 240))] * 2
    rois = np.array([[160 + 240j, 60], [480 + 240j, 60]])
    thresholds = get_video_thresholds(pipeline.detector.spec, is_downscaled=False)
    min_confidence = thresholds.get_early_exit_confidence(np.array([0.45, 0.8]))
    run_steps(pipeline.backend.predict_from_boxes(images, rois, min_confidence))
    assert np.concatenate(runs_of_b)[:, 0].real.min() > 400


def test_rotations_of_a_box_without_a_face_do_not_run_model_b(pipeline, runs_of_b):
    rois = np.array([[100 + 100j, 50]])
    faces = run_steps(pipeline.predict_from_boxes([create_gray_scene()], rois))
    assert faces.confidence[0] < 0.5
    assert set(map(len, runs_of_b)) == {1}


def test_region_for_an_roi_is_found_among_many():
    pixels = np.zeros((20, 20), np.uint8)
    tiles = [Region(pixels, complex(x, y)) for x in range(0, 400, 20) for y in range(0, 400, 20)]
    image = SparseImage(400, 400, (Region(pixels, scale=20), *tiles))
    assert image.select_region(np.array([129.5 + 49.5j, 8])).offset == 120 + 40j
    assert image.select_region(np.array([129.5 + 49.5j, 80])).scale == 20
    assert image.covers_roi(129.5 + 49.5j, 8, max_scale=1)
    assert not image.covers_roi(129.5 + 49.5j, 30, max_scale=1)


def estimate_openness(pose, visibility=1.0):
    """Returns the openness of the head template at `pose`, by name."""
    manifest = load_engine().manifest
    shapes = as_complex(100 * np.array(manifest.head.positions) @ pose.rotation[:2].T)[None]
    visibility, head = np.broadcast_to(visibility, shapes.shape), manifest.head.fit(shapes)
    values = OpennessEstimator(manifest).estimate(shapes, visibility, head)[0]
    return dict(zip(manifest.scheme.openings, values, strict=True))


@pytest.mark.parametrize("pose", [Pose(45, 0, 0), Pose(-40, 10, 30), Pose(0, 25, 170)])
def test_openness_is_independent_of_the_pose(pose):
    frontal, rotated = estimate_openness(Pose(0, 0, 0)), estimate_openness(pose)
    for eye in ("left_eye", "right_eye"):
        assert rotated[eye] == pytest.approx(frontal[eye], rel=0.15)


def test_openness_is_nan_where_a_part_is_turned_away_or_occluded():
    assert np.isnan(estimate_openness(Pose(70, 0, 0))["right_eye"])
    masked = estimate_openness(Pose(0, 0, 0), np.arange(68) < 48)
    assert [np.isnan(value) for value in masked.values()] == [False, False, True]


@pytest.mark.parametrize(("part", "occluded_points"), [("mouth", [65, 66]), ("left_eye", [43, 44])])
def test_openness_is_nan_where_one_side_of_a_gap_is_occluded(part, occluded_points):
    openness = estimate_openness(Pose(0, 0, 0), ~np.isin(np.arange(68), occluded_points))
    assert [name for name, value in openness.items() if np.isnan(value)] == [part]


def test_frontal_openness_is_the_gap_over_the_width():
    engine = load_engine()
    faces = locate(engine, PIXELS[COLLINS], [BOX])
    expected = [o.get_openness(faces.points[0]) for o in engine.manifest.scheme.openings.values()]
    np.testing.assert_allclose(faces.openness[0], expected, rtol=0.04)
