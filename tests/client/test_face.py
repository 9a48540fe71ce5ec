import pickle
from dataclasses import replace

import cv2
import numpy as np
import pytest

from scenes import COLLINS, HOPPER, PIXELS, render_scene
from shapestream import InvalidInputError
from shapestream.drawing import draw
from shapestream_core.geometry.head_pose import Pose
from shapestream_core.image.regions import Region
from shapestream_training.augmentation.eyelids import close_eyelid


@pytest.fixture(scope="module")
def face(local_client):
    return local_client.locate(PIXELS[COLLINS])[0]


def test_left_is_the_persons_own(face):
    assert face.part("left_eye")[:, 0].min() > face.part("right_eye")[:, 0].max()
    with pytest.raises(InvalidInputError, match="left_eye"):
        face.part("ear")


@pytest.mark.parametrize("degrees", [-60, 25, 150])
def test_rotation_changes_the_roll_but_not_the_normalized_points(local_client, degrees):
    (upright,) = local_client.locate(render_scene((COLLINS, 320, 240, 150)))
    (rotated,) = local_client.locate(
        render_scene((COLLINS, 250, 260, 110, degrees))
    )  # counterclockwise
    assert rotated.pose.roll - upright.pose.roll == pytest.approx(-degrees, abs=4)
    assert max(abs(rotated.pose.yaw), abs(rotated.pose.pitch)) < 15
    assert np.abs(rotated.normalised_points - upright.normalised_points).mean() < 0.01


def test_shape_parameters_reconstruct_the_shape(face):
    residual = (face.shape_parameters @ np.array(face.model.shape_modes)).reshape(-1, 2)
    assert np.abs(face.model.mean_shape + residual - face.normalised_points).mean() < 0.012
    assert np.abs(face.model.mean_shape - face.normalised_points).mean() > 0.03


def test_wink_lowers_the_openness_of_one_eye(local_client, face):
    eyelids = face.model.scheme.openings["left_eye"]
    region, _ = close_eyelid(Region(PIXELS[COLLINS]), face.points, eyelids, 0.93)
    (winking,) = local_client.locate(region.pixels)
    assert winking.openness["left_eye"] < 0.6 * face.openness["left_eye"]
    assert winking.openness["right_eye"] > 0.2


def test_occluded_and_out_of_frame_points_are_not_visible(local_client, face):
    assert face.visibility.mean() > 0.9
    occluded = PIXELS[COLLINS].copy()
    occluded[132:165, 192:256] = PIXELS[COLLINS][300:333, 150:214]
    (masked,) = local_client.locate(occluded, [face.box])
    assert masked.visibility[48:].mean() < 0.5 < masked.visibility[36:48].min()
    (truncated,) = local_client.locate(PIXELS[COLLINS][:, :250])
    assert truncated.visibility[truncated.points[:, 0] > 250].max() < 0.5


def test_aligned_crop_has_the_eyes_at_the_arcface_positions(local_client):
    image = render_scene((HOPPER, 300, 200, 170, 50))
    crop = local_client.locate(image)[0].aligned_crop(image)
    (aligned_face,) = local_client.locate(crop, whole_image=True)
    pupils = aligned_face.model.scheme.get_anchor_points(aligned_face.points)[:2]
    assert crop.shape == (112, 112, 3)
    np.testing.assert_allclose(pupils, [[38.3, 51.7], [73.5, 51.5]], atol=2.5)


@pytest.mark.parametrize(("size", "margin"), [(112, 0), (160, 0.25)])
def test_alignment_matrix_reproduces_the_aligned_crop(local_client, size, margin):
    image = render_scene((HOPPER, 320, 240, 90, 30))
    (face,) = local_client.locate(image)
    matrix = face.get_alignment_matrix(size, margin=margin)
    expected = cv2.warpAffine(image, matrix, (size, size))
    assert cv2.absdiff(face.aligned_crop(image, size, margin=margin), expected).mean() < 0.5
    eyes = face.model.scheme.get_anchor_points(face.points)[:2] @ matrix[:, :2].T
    assert eyes[1, 0] - eyes[0, 0] == pytest.approx(35.2 * size / 112 / (1 + 2 * margin), abs=2.5)
    with pytest.raises(InvalidInputError, match="margin"):
        face.aligned_crop(image, margin=-0.5)


def test_points_have_names(face):
    np.testing.assert_array_equal(face.point("nose_tip"), face.points[30])
    with pytest.raises(InvalidInputError, match="nose_tip"):
        face.point("ear")


@pytest.mark.parametrize("pose", [Pose(0, 0, 0), Pose(50, -20, 130)])
def test_points_3d_recovers_the_depth_of_a_projected_head(face, pose):
    head = 80 * np.array(face.model.head.positions) @ pose.rotation.T
    projected = replace(face, points=(head[:, :2] + 200).astype(np.float32), pose=pose)
    np.testing.assert_array_equal(projected.points_3d[:, :2], projected.points)
    np.testing.assert_allclose(projected.points_3d[:, 2], head[:, 2] - head[:, 2].mean(), atol=0.01)


def test_nose_tip_is_nearer_to_the_camera_than_the_ears(face):
    depth, width = face.points_3d[:, 2], face.box[2] - face.box[0]
    assert 0.4 < (depth[[0, 16]].mean() - depth[30]) / width < 1


def test_both_transports_return_the_same_signals(local_client, remote_client):
    (expected,), (face,) = local_client.locate(PIXELS[HOPPER]), remote_client.locate(PIXELS[HOPPER])
    assert face.pose == expected.pose
    assert list(face.openness) == ["right_eye", "left_eye", "mouth"]
    np.testing.assert_equal(face.openness, expected.openness)
    np.testing.assert_equal(face.pupils, expected.pupils)
    assert face.blendshapes == expected.blendshapes
    assert pickle.loads(pickle.dumps(face)).pose == face.pose


def test_omitted_signals_are_absent_in_every_call(client):
    image, omit = PIXELS[COLLINS], ["pose", "pupils", "blendshapes"]
    for faces in (
        client.locate(image, omit=omit),
        next(client.locate_many([image], omit=omit)),
        next(client.track([image], omit=omit)).faces,
        client.locate_crops(image[None, 80:176, 178:270], omit=omit),
    ):
        (face,) = faces
        assert (face.pose, face.points_3d, face.pupils, face.blendshapes) == (None, None, None, {})
        assert face.openness["left_eye"] > 0.15
    assert client.locate(image, omit="openness")[0].openness == {}
    with pytest.raises(InvalidInputError, match=r"'gaze'.*pose, openness"):
        client.locate(image, omit=["gaze"])


def test_draw_adds_pupils_and_pose_axes(face):
    blank = np.zeros((512, 512, 3), np.uint8)
    posed = replace(face, pose=Pose(60, 0, 0), pupils=np.array([[20.0, 20], [40, 20]]))
    plain, with_axes = (draw(blank, [posed], pose_axes=flag) for flag in (False, True))
    assert plain[20, 20].any() and not blank.any()
    columns = np.nonzero((plain != with_axes).any(axis=(0, 2)))[0]
    assert columns.min() < face.points[:, 0].mean() - 40  # the nose points to the image's left
