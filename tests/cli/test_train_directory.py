"""End-to-end tests of `shapestream train DIRECTORY`, from labels to a served model."""

import json
import shutil
import signal
import subprocess

import numpy as np
import pytest

from commands import SHAPESTREAM, assert_rejected, run_shapestream, wait_until
from kites import NAMES, render_kite, write_kites
from scenes import COLLINS, PIXELS, encode_image, fits_portrait
from shapestream import Client, InvalidInputError
from shapestream.drawing import draw
from shapestream_cli.local_server import start_local_server
from shapestream_cli.workflows.evaluation import fit_mean_shape_to_boxes
from shapestream_core.geometry.metrics import compute_box_nme
from shapestream_core.geometry.rois import get_bounding_boxes
from shapestream_core.model.manifest import ModelManifest
from shapestream_inference.model_repository import BUNDLED_MODELS_DIRECTORY
from shapestream_training import loop
from shapestream_training.checkpoint import Checkpoint, get_checkpoint_path
from shapestream_training.model_plan import plan_model
from shapestream_training.recipe import ModelRecipe

RELATIVE_SIZE = 0.8


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return write_kites(tmp_path_factory.mktemp("kites"), 60, RELATIVE_SIZE, missing_fraction=0.2)


@pytest.fixture(scope="module")
def model(dataset, tmp_path_factory):
    """A model whose training was interrupted once and resumed."""
    output_directory = tmp_path_factory.mktemp("models") / "kites"
    command = ["train", dataset, "--out", output_directory, "--minutes", "1.2"]
    with subprocess.Popen([*SHAPESTREAM, *map(str, command)]) as interrupted_process:
        wait_until(get_checkpoint_path(output_directory / "unfinished", "b").exists, 200)
        interrupted_process.send_signal(signal.SIGINT)
    finished_a = get_checkpoint_path(output_directory / "unfinished", "a").read_bytes()
    assert not (output_directory / "model.json").exists()
    process = run_shapestream(*command)
    assert process.returncode == 0, process.stderr
    assert get_checkpoint_path(output_directory, "a").read_bytes() == finished_a
    return output_directory


@pytest.fixture(scope="module")
def client(model):
    with (
        start_local_server("--model", "fast", "--model", str(model), "--device", "cpu") as server,
        Client(server.address, token=server.token) as client,
    ):
        yield client


def test_output_has_a_report_and_no_dataset_path(model, dataset):
    images = {"curves", "error-curve", "modes", "best-fits", "worst-fits"}
    assert {path.stem for path in (model / "report").iterdir()} == {"index", *images}
    assert not (model / "unfinished").exists()
    assert str(dataset) not in (model / "model.json").read_text()


@pytest.mark.parametrize("convert", [np.asarray, lambda pixels: encode_image(pixels, ".png")])
def test_model_outperforms_the_mean_shape_on_16_bit_images_without_boxes(client, convert):
    rng = np.random.default_rng(1)
    images, shapes = zip(*(render_kite(rng, RELATIVE_SIZE) for _ in range(20)), strict=True)
    results = client.locate_many(map(convert, images), model="kites")
    predicted, shapes = np.array([face.points for (face,) in results]), np.array(shapes)
    baseline = fit_mean_shape_to_boxes(client.model_card("kites"), get_bounding_boxes(shapes))
    assert (
        compute_box_nme(predicted, shapes).mean() < 0.6 * compute_box_nme(baseline, shapes).mean()
    )


def test_server_serves_two_models_with_different_schemas(client):
    pixels, points = render_kite(np.random.default_rng(2), RELATIVE_SIZE)
    (shape,) = client.locate(pixels, model="kites")
    assert shape.model.scheme.point_names == NAMES
    assert np.linalg.norm(shape.point("tail") - points[3]) < 8
    assert shape.pose is None
    assert (draw(pixels, [shape]) != draw(pixels, [])).any()
    with pytest.raises(InvalidInputError, match="human faces"):
        shape.aligned_crop(pixels)
    assert fits_portrait(client.locate(PIXELS[COLLINS])[0], COLLINS)


def test_shape_is_tracked_from_its_first_box(client):
    pixels, points = render_kite(np.random.default_rng(3), RELATIVE_SIZE, 48 + 48j)
    frames = [
        np.pad(pixels, ((40, 40), (3 * index, 240 - 3 * index)), constant_values=29000)
        for index in range(45)
    ]
    results = list(
        client.track(
            frames, model="kites", first_boxes=[get_bounding_boxes(np.add(points, (0, 40)))]
        )
    )
    assert [[face.id for face in result.faces] for result in results] == [[0]] * 45
    assert compute_box_nme(results[-1].faces[0].points - (132, 40), points) < 10


def test_evaluate_reads_the_same_labels(model, dataset):
    metrics = json.loads(run_shapestream("evaluate", dataset, "--model", model, "--json").stdout)
    assert (metrics["count"], metrics["not_found"]) == (60, 0)
    assert metrics["nme"] == metrics["nme_box"] < 8


def test_existing_model_and_invalid_label_are_rejected_before_training(model, dataset, tmp_path):
    original_manifest = (model / "model.json").read_bytes()
    assert_rejected(run_shapestream("train", dataset, "--out", model), "--overwrite")
    (shutil.copytree(dataset, tmp_path / "bad") / "7.png").unlink()
    process = run_shapestream("train", tmp_path / "bad", "--out", model, "--overwrite")
    assert_rejected(process, "labels.csv, line 9: no image is named 7.png")
    assert (model / "model.json").read_bytes() == original_manifest


@pytest.mark.parametrize("same_schema", [False, True])
def test_fine_tuning_keeps_the_initial_weights_and_terms(
    dataset, small_data, tmp_path, same_schema
):
    data, fast = (
        small_data / "300w/afw" if same_schema else dataset,
        BUNDLED_MODELS_DIRECTORY / "fast",
    )
    plan = plan_model(ModelRecipe(), data, fast)
    recipe, initial = plan.recipes[1], plan.initial_checkpoints[1]
    initial.save(get_checkpoint_path(tmp_path, recipe.start_from))
    error = loop.train(recipe, data, tmp_path, minutes=1e-9).validation["nme"]
    weights, key = (
        Checkpoint.load(get_checkpoint_path(tmp_path, "b")).weights,
        "trunk.smooth.0.weight",
    )
    assert (weights[key] - initial.weights[key]).abs().max() < 0.002
    assert ModelManifest.load(fast).terms in recipe.terms
    assert (recipe.head is not None) == same_schema
    assert error < (3 if same_schema else 25)
