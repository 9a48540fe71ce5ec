import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shapestream_core.geometry.detection_maps import decode_rois, encode_rois
from shapestream_core.geometry.head_pose import Pose
from shapestream_core.geometry.rois import (
    boxes_to_rois,
    crop_to_image,
    enclosing_square,
    image_to_crop,
    make_rois,
    scale_rois,
)
from shapestream_core.image.crops import crop_roi, downscale_region, resample_region
from shapestream_core.image.regions import Region, SparseImage

SHAPE = np.array([[-1.0, -0.5], [1.0, -0.5], [0.0, 0.1], [-0.5, 0.5], [0.5, 0.5]])
positions = st.builds(complex, st.floats(180, 220), st.floats(180, 220))
rois = st.builds(
    lambda center, half, angle: make_rois(center, half * np.exp(1j * angle)),
    positions,
    st.floats(20, 120),
    st.floats(-np.pi, np.pi),
)


@given(rois)
def test_crop_and_image_coordinates_are_inverses(roi):
    np.testing.assert_allclose(image_to_crop(crop_to_image(SHAPE, roi), roi), SHAPE, atol=1e-9)


@given(rois)
def test_enclosing_square_follows_a_similarity_transform(roi):
    actual = enclosing_square(crop_to_image(SHAPE, roi), SHAPE)
    np.testing.assert_allclose(actual, roi, atol=1e-6)


def test_box_becomes_the_roi_of_its_mean_side():
    assert boxes_to_rois(np.array([10, 20, 30, 60])).tolist() == [20 + 40j, 15]


@given(
    rois,
    positions,
    st.tuples(st.just(downscale_region), st.integers(1, 3))
    | st.tuples(st.just(resample_region), st.floats(1, 3)),
)
def test_blob_appears_in_the_crop_at_its_mapped_position(roi, spot, downscaling):
    downscale, factor = downscaling
    spot = roi[0] + (spot - 200 - 200j) / 100 * roi[1]
    rows, columns = np.indices((401, 403))
    width = abs(roi[1]) / 8 + 1
    pixels = 255 * np.exp(-(np.abs(columns + 1j * rows - spot) ** 2) / 2 / width**2)
    region = downscale(Region(pixels.round().astype(np.uint8)[7:, 5:], offset=5 + 7j), factor)
    moments = cv2.moments(crop_roi(region, roi, 64))
    actual = np.array([moments["m10"], moments["m01"]]) / moments["m00"]
    expected = (image_to_crop(np.array([[spot.real, spot.imag]]), roi)[0] + 1) * 32 - 0.5
    # A crop that enlarges the region also enlarges the region's own interpolation error.
    enlargement = 32 * region.scale / abs(roi[1])
    np.testing.assert_allclose(actual, expected, atol=max(0.08, 0.04 * enlargement))


@given(st.integers(1, 15), st.integers(30, 70), st.sampled_from([np.uint8, np.uint16]))
def test_downscaling_averages_blocks(factor, width, dtype):
    pixels = np.random.default_rng(0).integers(0, np.iinfo(dtype).max, (47, width), dtype)
    rows, columns = 47 // factor, width // factor
    blocks = pixels[: rows * factor, : columns * factor].reshape(rows, factor, columns, factor)
    np.testing.assert_allclose(
        downscale_region(Region(pixels), factor).pixels, blocks.mean((1, 3)), atol=1.5
    )


@given(rois, st.floats(0.2, 4))
def test_lazy_gray_conversion_gives_the_same_crop(roi, zoom):
    color = np.random.default_rng(0).integers(0, 256, (301, 403, 3), np.uint8)
    gray, roi = cv2.cvtColor(color, cv2.COLOR_BGR2GRAY), scale_rois(roi, zoom)
    lazy_crop = crop_roi(Region(color, as_gray=True), roi, 32)
    np.testing.assert_array_equal(lazy_crop, crop_roi(Region(gray), roi, 32))


@given(rois, st.integers(200, 400), st.sampled_from([8, 64, 256]))
def test_crop_of_a_uniform_image_is_uniform_across_the_border(roi, image_size, size):
    assert (
        crop_roi(Region(np.full((image_size, image_size), 77, np.uint8)), roi, size) == 77
    ).all()


def test_downscaling_does_not_alias():
    noise = np.random.default_rng(0).integers(0, 256, (800, 800), np.uint8)
    assert crop_roi(Region(noise), make_rois(400 + 400j, 256), 64).std() < noise.std() / 6


@pytest.mark.parametrize("center", [-500, 5 + 5j, 1e6j])
@pytest.mark.parametrize("half_size", [0.5, 40, 1e5])
def test_padding_has_the_mean_of_the_image(center, half_size):
    crop = crop_roi(Region(np.full((9, 13), 77, np.uint8)), make_rois(center, half_size), 16)
    assert (crop == 77).all()


def test_finest_region_that_covers_an_roi_is_selected():
    coarse = Region(np.zeros((100, 100), np.uint8), scale=4)
    fine = Region(np.zeros((100, 100), np.uint8), offset=200 + 200j)
    image = SparseImage(400, 400, (coarse, fine))
    assert image.select_region(make_rois(250 + 250j, 40)) is fine
    assert image.select_region(make_rois(200 + 250j, 40)) is coarse


@given(rois, positions)
def test_detection_maps_round_trip(roi, cell):
    values = encode_rois(roi[None], np.array([cell]), 8, 20)
    np.testing.assert_allclose(decode_rois(values, np.array([cell]), 8, 20)[0], roi, atol=1e-9)


@given(st.floats(-85, 85), st.floats(-85, 85), st.floats(-179, 179))
def test_pose_and_rotation_are_inverses(yaw, pitch, roll):
    pose = Pose(yaw, pitch, roll)
    np.testing.assert_allclose(Pose.from_rotation(pose.rotation), pose, atol=1e-6)


def test_pose_angles_have_the_documented_signs():
    nose, crown = np.array([0, 0, -1]), np.array([0, -1, 0])
    assert (Pose(30, 0, 0).rotation @ nose)[0] < 0  # to the image's left
    assert (Pose(0, 30, 0).rotation @ nose)[1] < 0  # up
    assert (Pose(0, 0, 30).rotation @ crown)[0] > 0  # clockwise
