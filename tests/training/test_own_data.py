"""Schema inference, splits and planning for custom datasets."""

from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from kites import KITE, NAMES, write_kites
from shapestream_core.annotations.annotation import Label
from shapestream_core.errors import InvalidInputError
from shapestream_core.geometry.rois import as_complex, as_points
from shapestream_core.model.manifest import ModelManifest
from shapestream_inference.model_repository import BUNDLED_MODELS_DIRECTORY
from shapestream_training.datasets.shapes import impute_missing_points
from shapestream_training.datasets.splits import split_labels
from shapestream_training.loop import make_task
from shapestream_training.model_plan import plan_model
from shapestream_training.recipe import ModelRecipe
from shapestream_training.schema_inference import infer_schema
from shapestream_training.tasks.protocol import collate

FACE = np.array(ModelManifest.load(BUNDLED_MODELS_DIRECTORY / "fast").mean_shape)


def make_labels(shape, names=()):
    rng = np.random.default_rng(0)
    shapes = 100 * shape + rng.normal(0, 1, (12, *shape.shape))
    return [
        Label(Path(f"{n}.jpg"), s, Path("t.csv"), point_names=names) for n, s in enumerate(shapes)
    ]


@pytest.mark.parametrize(
    ("names", "pairs"),
    [
        (("top", "left", "right", "tail"), ((1, 2),)),
        (("top", "LWing", "RWing", "tail"), ((1, 2),)),
        (("top", "wing_l", "wing_r", "tail"), ((1, 2),)),
        (("top", "left", "other", "tail"), None),
        (("left", "right", "top", "tail"), None),
        ((), None),
    ],
)
def test_mirror_pairs_require_paired_names_and_a_symmetric_shape(names, pairs):
    assert infer_schema(make_labels(KITE, names)).mirror_pairs == pairs


def test_68_points_are_face68_only_in_its_point_order():
    assert infer_schema(make_labels(FACE)).name == "face68"
    assert infer_schema(make_labels(np.roll(FACE, 20, axis=0))).mirror_pairs is None


def test_dense_points_are_joined_into_polylines():
    ring, line = np.exp(2j * np.pi * np.arange(20) / 20), 3 + 1j * np.linspace(-1, 1, 8)
    parts = infer_schema(make_labels(as_points(np.concatenate([ring, line])))).parts.values()
    assert [(len(part.points), part.closed) for part in parts] == [(20, True), (8, False)]


@given(st.integers(0, 1000))
def test_missing_points_are_imputed_from_the_other_shapes(seed):
    rng = np.random.default_rng(seed)
    transforms = rng.uniform(20, 90, (30, 1)) * np.exp(1j * rng.uniform(-3, 3, (30, 1)))
    complete_shapes = as_points(as_complex(FACE) * transforms + 300)
    partial_shapes = np.where(rng.random((30, 68, 1)) < 0.3, np.nan, complete_shapes)
    np.testing.assert_allclose(impute_missing_points(partial_shapes), complete_shapes, atol=0.5)


def split_file_names(names):
    labels = [Label(Path("set", name), KITE, Path("t.csv")) for name in names]
    splits = split_labels(Path("set"), labels)
    return [
        {label.image_path.as_posix()[4:] for label in splits[s]} for s in ("train", "validation")
    ]


def test_slices_of_one_patient_share_a_split():
    train, validation = split_file_names(f"Case{p}_{n}.png" for p in range(20) for n in range(9))
    assert len(validation) == 18
    assert not {name.split("_")[0] for name in train} & {name.split("_")[0] for name in validation}


def test_test_directory_is_excluded_and_val_directory_is_validation():
    train, validation = split_file_names(
        f"{f}/{n}.png" for f in ("Test", "val", "x") for n in range(5)
    )
    assert [{name.split("/")[0] for name in names} for names in (train, validation)] == [
        {"x"},
        {"val"},
    ]
    with pytest.raises(InvalidInputError, match="too few"):
        split_file_names(["a.png", "b.png"])


@pytest.mark.parametrize(
    ("relative_size", "roles"), [(0.3, ["a", "b", "detector"]), (0.9, ["a", "b"])]
)
def test_detector_is_planned_unless_objects_fill_their_images(tmp_path, relative_size, roles):
    plan = plan_model(ModelRecipe(), write_kites(tmp_path, 12, relative_size))
    assert [recipe.role for recipe in plan.recipes] == roles
    assert plan.recipes[0].keypoint_schema.point_names == NAMES


def test_imputed_points_do_not_affect_the_loss(tmp_path):
    recipe = plan_model(
        ModelRecipe(), write_kites(tmp_path, 20, 0.9, missing_fraction=0.5)
    ).recipes[1]
    task, rng = make_task(recipe, tmp_path), np.random.default_rng(0)
    crops, points, roi_sizes, weights, *rest = collate(
        [task.samples.sample(rng) for _ in range(32)], torch.device("cpu")
    )
    is_imputed = (weights == 0) & (weights > 0).any(1, keepdim=True)
    shifted_points = points + 0.5 * is_imputed[..., None]
    assert is_imputed.sum() > 4
    before, after = (
        task.compute_loss([crops, p, roi_sizes, weights, *rest]).item()
        for p in (points, shifted_points)
    )
    assert after == pytest.approx(before, rel=1e-4)
