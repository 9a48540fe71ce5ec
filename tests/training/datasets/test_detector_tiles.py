from dataclasses import replace

import numpy as np
import pytest

from shapestream_core.errors import InvalidInputError
from shapestream_core.geometry.detection_maps import decode_rois, get_cell_centers
from shapestream_core.geometry.rois import image_to_crop, make_rois
from shapestream_core.image.regions import Region
from shapestream_training.datasets.box_sets import read_cat_scenes, read_mask_boxes
from shapestream_training.datasets.detector_tiles import LabelledRoi
from shapestream_training.datasets.public_sets import PublicDatasets
from shapestream_training.recipe import Source, TileMix, load_recipe
from shapestream_training.tasks.detector import load_detector_tiles

MASK_HEADER = "image,masked,box_x0,box_y0,box_x1,box_y1\n"


@pytest.fixture(scope="module")
def sampler(small_data):
    return load_detector_tiles(load_recipe("face-detector"), small_data, "train")


def sample_tiles(sampler, count, **probabilities):
    if probabilities:
        recipe = sampler.recipe.model_copy(update={"tiles": TileMix(**probabilities)})
        sampler = replace(sampler, recipe=recipe)
    rng = np.random.default_rng(0)
    return [sampler.sample(rng) for _ in range(count)]


def decode_target_rois(tile):
    rows, columns = np.nonzero(tile.target_scores > 0.99)
    cell_centers = get_cell_centers(rows, columns, 8)
    return decode_rois(tile.target_values[:, rows, columns], cell_centers, 8, 20)


def test_targets_match_the_position_and_roll_of_faces(sampler, local_client):
    errors = []
    for tile in sample_tiles(sampler, 60):
        for face in local_client.locate(tile.pixels):
            offsets = image_to_crop(face.points, decode_target_rois(tile)) - face.normalised_points
            errors.append(np.linalg.norm(offsets, axis=-1).mean(axis=-1).min(initial=9))
    assert len(errors) > 20
    assert np.median(errors) < 0.25


def test_backlit_tile_has_one_target_and_it_is_dark(sampler):
    target_count = 0
    for tile in sample_tiles(sampler, 100, backlight=1):
        centers = np.unique(decode_target_rois(tile)[:, 0].round(3))
        assert len(centers) <= 1
        for center in centers:
            target_count += 1
            assert tile.pixels[int(center.imag), int(center.real)] <= 0.45 * 255
    assert target_count > 20


def test_hard_negatives_are_pasted_without_a_target(sampler):
    def make_uniform_sample(value):
        return LabelledRoi(Region(np.full((200, 200), value, np.uint8)), make_rois(100 + 100j, 20))

    # With one seed, tiles differ only where the hard negative is pasted.
    dark_tiles, bright_tiles = (
        sample_tiles(replace(sampler, hard_negatives=[make_uniform_sample(value)]), 40, cats=1)
        for value in (0, 255)
    )
    is_negative = np.array(
        [
            np.abs(bright.pixels.astype(int) - dark.pixels)[2::8, 2::8] > 100
            for dark, bright in zip(dark_tiles, bright_tiles, strict=True)
        ]
    )
    scores = np.array([tile.target_scores for tile in dark_tiles])
    assert is_negative.sum() > 50
    assert scores[is_negative].max() < 0.5


def test_test_directory_of_masks_is_held_out(tmp_path):
    (tmp_path / "masks").mkdir()
    rows = "test/a.jpg,1,1,2,3,4\ntest/a.jpg,0,5,6,7,8\n"
    (tmp_path / "masks/labels.csv").write_text(MASK_HEADER + rows)
    assert read_mask_boxes(tmp_path, "train") == read_mask_boxes(tmp_path, "validation") == {}
    assert len(read_mask_boxes(tmp_path, "held-out")["masks/test/a.jpg"]) == 2
    masked_boxes = read_mask_boxes(tmp_path, "held-out", masked_only=True)
    assert masked_boxes["masks/test/a.jpg"].tolist() == [[1, 2, 3, 4]]


def test_truncated_mask_table_is_rejected(tmp_path):
    (tmp_path / "masks").mkdir()
    (tmp_path / "masks/labels.csv").write_text(MASK_HEADER + "test/a.jpg,1,1,2")
    with pytest.raises(InvalidInputError, match=r"labels\.csv is not a table of image, masked"):
        read_mask_boxes(tmp_path, "held-out")


def test_cat_roi_is_centered_between_the_eyes_and_the_mouth(small_data):
    (roi,) = read_cat_scenes(small_data, "train")[0].squares
    assert roi == pytest.approx([32 + 32.67j, 16], abs=0.01)


def test_least_yaw_filters_a_detector_source(small_data):
    yaws = sorted(abs(face.pose.yaw) for face in PublicDatasets(small_data, "train").read_300w_lp())
    sources = [Source(set="300w-lp", share=1, least_yaw=yaw) for yaw in (0, yaws[-3])]
    recipe = load_recipe("face-detector").model_copy(update={"sources": sources})
    faces_by_source = load_detector_tiles(recipe, small_data, "train").faces_by_source
    assert list(map(len, faces_by_source)) == [len(yaws), 3]
