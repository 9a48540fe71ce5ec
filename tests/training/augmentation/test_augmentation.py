import cv2
import numpy as np
import pytest

from scenes import COLLINS, PIXELS
from shapestream_core.geometry.rois import as_points, enclosing_square, image_to_crop, scale_rois
from shapestream_core.image.crops import crop_roi
from shapestream_core.image.regions import Region
from shapestream_core.model.schema import Opening
from shapestream_training.augmentation.eyelids import close_eyelid, narrow_eye_label
from shapestream_training.augmentation.face_occluders import add_hair, add_mask, add_sunglasses
from shapestream_training.augmentation.warps import apply_pose_warp
from shapestream_training.augmentation.yawns import open_mouth


def test_pose_warp_changes_the_apparent_yaw(local_client):
    (face,) = local_client.locate(PIXELS[COLLINS])
    roi = scale_rois(enclosing_square(face.points, np.array(face.model.mean_shape)), 1.4)
    crop, points = crop_roi(Region(PIXELS[COLLINS]), roi, 128), image_to_crop(face.points, roi)
    head, rng = np.array(face.model.head.positions), np.random.default_rng(0)
    views = [apply_pose_warp(rng, crop, points, head[:, 2] / np.ptp(head[:, 0])) for _ in range(20)]
    labelled = [face.model.head.estimate_pose(view_points).yaw for _, view_points in views]
    estimated = [local_client.locate(view, whole_image=True)[0].pose.yaw for view, _ in views]
    assert np.std(labelled) > 4
    assert np.corrcoef(labelled, estimated)[0, 1] > 0.95


@pytest.mark.parametrize(("before", "after"), [(0.02, 0.004), (0.15, 0.11), (0.3, 0.3)])
def test_lid_bias_applies_only_to_narrow_eyes(before, after):
    lids = Opening(corners=(0, 1), upper=(2,), lower=(3,))
    points = narrow_eye_label(np.array([[0, 0], [1, 0], [0.5, 0], [0.5, before]]), lids, 0.04)
    assert lids.get_openness(points) == pytest.approx(after)
    assert points[2:, 1].mean() == pytest.approx(before / 2)


def test_closing_an_eyelid_changes_only_that_eye(local_client):
    (face,) = local_client.locate(PIXELS[COLLINS])
    lids = face.model.scheme.openings["left_eye"]
    gray = cv2.cvtColor(PIXELS[COLLINS], cv2.COLOR_BGR2GRAY)
    region, points = close_eyelid(Region(gray), face.points, lids, 0.9)
    assert lids.get_openness(points) == pytest.approx(0.1 * face.openness["left_eye"], rel=0.01)
    rows, columns = np.nonzero(region.pixels != gray)
    offsets = as_points(columns + 1j * rows) - face.part("left_eye").mean(axis=0)
    assert len(offsets) > 50
    assert np.linalg.norm(offsets, axis=1).max() < 16


def test_opening_the_mouth_moves_pixels_and_labels_equally(local_client):
    (face,) = local_client.locate(PIXELS[COLLINS])
    lips, gray = face.model.scheme.openings["mouth"], PIXELS[COLLINS][..., 1].copy()
    region, points = open_mouth(np.random.default_rng(0), Region(gray), face.points, lips)
    (yawning,) = local_client.locate(region.pixels)
    assert lips.get_openness(points) > face.openness["mouth"] + 0.3
    np.testing.assert_allclose(points[17:31], face.points[17:31], atol=0.5)
    assert np.linalg.norm(yawning.points - points, axis=1)[[8, 57, 66, 62]].max() < 4


@pytest.mark.parametrize(
    ("add_occluder", "covered_points", "clear_points"),
    [
        (add_sunglasses, range(36, 48), range(48, 68)),
        (add_mask, [57, 62, 66], range(17, 27)),
        (add_hair, [], [8, 57]),
    ],
)
def test_face_occluder_covers_its_part_and_reports_its_pixels(
    local_client, add_occluder, covered_points, clear_points
):
    crop = PIXELS[COLLINS][:256, 96:352, 1].copy()
    (face,) = local_client.locate(crop)
    columns, rows = face.points.round().astype(int).T
    rng, rates = np.random.default_rng(0), np.zeros(68)
    for _ in range(20):
        occluded, mask = add_occluder(rng, crop, face.points, crop[::-1].copy())
        is_far = cv2.dilate(mask.astype(np.uint8), np.ones((5, 5))) == 0
        np.testing.assert_array_equal(occluded[is_far], crop[is_far])
        assert (occluded != crop)[mask].mean() > 0.8
        rates += mask[rows, columns] / 20
    assert (rates[list(covered_points)] > 0.9).all()
    assert rates[list(clear_points)].max() < 0.2 < rates.max()
