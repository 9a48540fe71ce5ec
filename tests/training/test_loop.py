import json
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.torch
import torch

from shapestream_core.errors import InvalidInputError, SetupError, ShapeStreamError
from shapestream_training import loop
from shapestream_training.checkpoint import Checkpoint, TrainingState, get_checkpoint_path
from shapestream_training.datasets import batches
from shapestream_training.ensemble import load_b_networks, make_validation_error_function
from shapestream_training.networks.ensemble import Ensemble, Member
from shapestream_training.networks.shape_network import ShapeNetwork
from shapestream_training.optim.muon import Muon
from shapestream_training.recipe import BackboneRecipe, Source, load_recipe
from shapestream_training.tasks.protocol import collate
from small_recipes import load_base_recipe, small_recipe


def test_training_lowers_the_validation_error(small_data, tmp_path):
    before, after = (
        loop.train(small_recipe(tmp_path, "b", steps), small_data, tmp_path / str(steps))
        for steps in (1, 150)
    )
    assert after.validation["nme"] < 0.75 * before.validation["nme"]


@pytest.mark.parametrize("name", ["b", "detector"])
def test_resumed_run_equals_an_uninterrupted_one(small_data, tmp_path, monkeypatch, name):
    # Training lowers the thread count after the PCA is fitted, whose rounding depends on it.
    torch.set_num_threads(1)
    recipe = small_recipe(tmp_path, name, steps=10)
    schedule = recipe.schedule.model_copy(update={"batch_reuse": 2})
    recipe = recipe.model_copy(update={"schedule": schedule})
    monkeypatch.setattr(loop, "_VALIDATION_COUNT", 1)
    loop.train(recipe, small_data, tmp_path / "uninterrupted")

    save = Checkpoint.save

    def save_then_interrupt(checkpoint, path):
        save(checkpoint, path)
        if checkpoint.state.step == 7:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "SAVE_INTERVAL_SECONDS", 0)
        patch.setattr(Checkpoint, "save", save_then_interrupt)
        loop.train(recipe, small_data, tmp_path / "resumed")
    loop.train(recipe, small_data, tmp_path / "resumed")

    uninterrupted, resumed = (
        Checkpoint.load(get_checkpoint_path(tmp_path / f, name))
        for f in ("uninterrupted", "resumed")
    )
    torch.testing.assert_close(resumed.weights, uninterrupted.weights, atol=0, rtol=0)


@pytest.mark.parametrize("shape", [(24, 80), (80, 24)])
def test_muon_matches_the_pytorch_implementation(shape):
    torch.manual_seed(0)
    start, settings = torch.randn(shape) / 100, {"lr": 0.01, "weight_decay": 5.0}
    actual, expected = start.clone(), start.clone()
    optimizers = (
        Muon([{"params": [actual], **settings}]),
        torch.optim.Muon([expected], adjust_lr_fn="match_rms_adamw", **settings),
    )
    for gradient in torch.randn(5, *shape):
        actual.grad, expected.grad = gradient.clone(), gradient.clone()
        for optimizer in optimizers:
            optimizer.step()
    assert (actual - expected).norm() < 0.03 * (expected - start).norm()
    # Checkpoints that torch's Muon wrote hold this state.
    torch.testing.assert_close(*(optimizer.state_dict()["state"] for optimizer in optimizers))


def test_start_from_rescales_the_pca_to_the_new_margin(small_data, tmp_path):
    wide = small_recipe(tmp_path, "a", steps=1)
    tight = wide.model_copy(update={"name": "tight", "start_from": "a", "margin": wide.margin / 2})
    for recipe in (wide, tight):
        loop.train(recipe, small_data, tmp_path)
    before, after = (
        Checkpoint.load(get_checkpoint_path(tmp_path, n)).weights for n in ("a", "tight")
    )
    for key in ("pca.mean_shape", "pca.components"):
        torch.testing.assert_close(after[key], 2 * before[key])


def test_checkpoint_of_another_recipe_is_not_overwritten(small_data, tmp_path):
    loop.train(small_recipe(tmp_path, "a", steps=1), small_data, tmp_path)
    with pytest.raises(InvalidInputError, match="another recipe"):
        loop.train(small_recipe(tmp_path, "a", steps=2), small_data, tmp_path)


def test_corrupt_checkpoint_error_names_the_file(tmp_path):
    (tmp_path / "a.safetensors").write_bytes(b"not a checkpoint")
    with pytest.raises(SetupError, match=r"a\.safetensors"):
        Checkpoint.load(tmp_path / "a.safetensors")


def test_unknown_recipe_key_error_names_the_key(tmp_path):
    (tmp_path / "mine.toml").write_text('extends = "fast-a"\nmargn = 2')
    with pytest.raises(InvalidInputError, match="margn"):
        load_recipe(str(tmp_path / "mine.toml"))


@pytest.mark.parametrize("name", ["shapenet-paper", "shapenet-paper-separable", "fec-cnn-paper"])
def test_paper_networks_overfit_one_batch(small_data, name):
    recipe = load_recipe(name).model_copy(update={"negatives": 0})
    torch.manual_seed(0)
    task, rng = loop.make_task(recipe, small_data), np.random.default_rng(0)
    optimizer, device = loop.prepare_training(task, recipe)
    samples = [task.samples.crop_unaugmented(rng, face) for face in task.samples.faces[0][:2]]
    batch, losses = collate(samples, device), []
    for _ in range(14):
        optimizer.set_progress(0.02)
        optimizer.step(loss := task.compute_loss(batch))
        losses.append(loss.item())
    assert (np.diff(losses) < 0).all()
    assert losses[-1] < 0.85 * losses[0]


def test_loss_of_a_five_point_face_depends_only_on_its_anchors(small_data):
    sources = (Source(set="300w", share=1e-9), Source(set="mtfl", share=1))
    recipe = load_base_recipe("a").model_copy(update={"sources": sources})
    task, rng = loop.make_task(recipe, small_data), np.random.default_rng(0)
    crops, points, *rest = collate(
        [task.samples.sample(rng) for _ in range(4)], torch.device("cpu")
    )

    def compute_loss_with_offsets(*offsets):
        shifted = points.clone()
        for point, step in offsets:
            shifted[:, point] += step
        return task.compute_loss([crops, shifted, *rest]).item()

    assert compute_loss_with_offsets((8, 1), (36, 1), (39, -1)) == pytest.approx(
        compute_loss_with_offsets()
    )
    assert compute_loss_with_offsets((36, 3)) > 1.2 * compute_loss_with_offsets()


def test_linear_correction_removes_a_prediction_bias(small_data, tmp_path):
    recipe = small_recipe(tmp_path, "b", steps=1).model_copy(update={"corrected": True})
    biased = loop.make_task(recipe, small_data).network
    biased.pca.mean_shape[:17, 1] += 0.3
    state = TrainingState(recipe=recipe, progress=1)
    Checkpoint(state, biased.state_dict()).save(get_checkpoint_path(tmp_path, "b"))
    loop.train(recipe.model_copy(update={"name": "next", "start_from": "b"}), small_data, tmp_path)
    networks, members = load_b_networks(tmp_path), [Member("next")]
    corrected = make_validation_error_function(networks, members, small_data)(members)
    networks["next"].correction = None
    assert corrected < 0.7 * make_validation_error_function(networks, members, small_data)(members)


def test_reused_batches_are_spread_over_the_run(monkeypatch):
    monkeypatch.setattr(batches, "_REUSE_INTERVAL", 2)
    recipe = load_base_recipe("a", schedule={"steps": 60, "batch_size": 1, "batch_reuse": 3})
    sampler = SimpleNamespace(sample=lambda rng: (np.zeros((1, 1), np.uint8), rng.random()))

    def list_batch_ids(first_step):
        stream = batches.iterate_batches(sampler, recipe, first_step, torch.device("cpu"))
        return [batch[1].item() for batch in stream]

    ids = list_batch_ids(0)
    assert (len(ids), len(set(ids))) == (60, 20)
    assert np.flatnonzero(np.equal(ids, ids[30])).tolist() == [30, 37, 44]
    assert list_batch_ids(31) == ids[31:]


def test_non_finite_loss_stops_training_before_a_checkpoint_is_written(small_data, tmp_path):
    recipe = small_recipe(tmp_path, "a", steps=1).model_copy(update={"name": "diverged"})
    weights = ShapeNetwork(recipe).state_dict() | {"pca_out.bias": torch.full((16,), torch.nan)}
    with pytest.raises(ShapeStreamError, match="loss of diverged is nan"):
        loop.train(
            recipe, small_data, tmp_path, None, Checkpoint(TrainingState(recipe=recipe), weights)
        )
    assert not get_checkpoint_path(tmp_path, "diverged").exists()


def write_and_load(path, version, recipe, tensors):
    state = json.dumps({"format_version": version, "recipe": recipe, "progress": 1})
    safetensors.torch.save_file(tensors, path, {"state": state})
    return Checkpoint.load(path)


def test_format_1_backbone_is_migrated(tmp_path):
    """Format 1 stored a backbone's weights under `levels`."""
    recipe, weights = (
        load_base_recipe("b", trunk=BackboneRecipe(backbone="resnet18")),
        {"trunk.levels.conv1.weight": torch.ones(1)},
    )
    loaded = write_and_load(tmp_path / "old", 1, recipe.model_dump(mode="json"), weights)
    assert (list(loaded.weights), loaded.state.recipe) == (["trunk.backbone.conv1.weight"], recipe)


def test_format_2_output_shift_is_migrated(tmp_path):
    network = ShapeNetwork(load_base_recipe("b"))
    recipe = network.recipe.model_dump(mode="json", exclude={"corrected"})
    weights = {key: weight.contiguous() for key, weight in network.state_dict().items()}
    plain, shifted = (
        Ensemble({"b": old.build_network()})(torch.rand(1, 1, 96, 96))[0]
        for shift in (0, 0.05)
        for old in [write_and_load(tmp_path / "old", 2, recipe | {"output_shift": shift}, weights)]
    )
    torch.testing.assert_close(shifted - plain, torch.tensor([0.1 / 1.25, 0]).expand(1, 68, 2))


def test_initial_checkpoint_provides_the_starting_weights(small_data, tmp_path):
    recipe = small_recipe(tmp_path, "a", steps=1)
    weights = ShapeNetwork(recipe).state_dict() | {"pca_out.bias": torch.full((16,), 3.0)}
    loop.train(
        recipe, small_data, tmp_path, None, Checkpoint(TrainingState(recipe=recipe), weights)
    )
    trained = Checkpoint.load(get_checkpoint_path(tmp_path, "a")).weights
    torch.testing.assert_close(trained["pca_out.bias"], weights["pca_out.bias"], atol=0.01, rtol=0)
