"""The training loop for every network. On the CPU, an interrupted run resumes bit for bit."""

import math
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import cv2
import torch
from rich.progress import Progress
from torch import Tensor, nn

from shapestream_core.cpu_quota import get_usable_core_count
from shapestream_core.errors import InvalidInputError, ShapeStreamError
from shapestream_training.blendshapes import BLENDSHAPE_NAMES
from shapestream_training.checkpoint import Checkpoint, TrainingState, get_checkpoint_path
from shapestream_training.datasets.batches import get_worker_count, iterate_batches
from shapestream_training.hardware import get_training_device
from shapestream_training.optim.cuda_graph import GraphedStep
from shapestream_training.optim.optimizer import Optimizer
from shapestream_training.recipe import Recipe
from shapestream_training.schema_inference import INFERRED_SCHEMA_NAME
from shapestream_training.tasks.detector import DetectorTask
from shapestream_training.tasks.protocol import Batch, Task, get_device
from shapestream_training.tasks.shape import ShapeTask

SAVE_INTERVAL_SECONDS = 60.0
_VALIDATION_COUNT = 10
# Prefixes of stored tensor names: those that suit any keypoint schema, and the PCA layer's.
_SCHEMA_INDEPENDENT_PREFIXES, _PCA_PREFIX = ("trunk.", "cells_out."), "pca."


def make_task(recipe: Recipe, data: Path) -> Task:
    """Build the network of `recipe`, and load its datasets from the data directory `data`."""
    if recipe.role == "detector":
        return DetectorTask(recipe, data)
    return ShapeTask(recipe, data)


def _load_matching_weights(network: nn.Module, recipe: Recipe, initial: Checkpoint) -> None:
    """Load the weights whose shapes match. Layers that depend on another PCA are not loaded."""
    current = network.state_dict()
    weights = {
        name: weight
        for name, weight in initial.weights.items()
        if name in current and weight.shape == current[name].shape
        if not name.endswith(".offsets")  # patch spacings come from the recipe
    }
    initial_recipe = initial.state.recipe
    pca_names = [name for name in current if name.startswith(_PCA_PREFIX)]
    # Two schemas that were inferred from labels may have equal sizes but different meanings.
    same_points = (
        initial_recipe.keypoint_schema.name == recipe.keypoint_schema.name != INFERRED_SCHEMA_NAME
    )
    if not (same_points and all(name in weights for name in pca_names)):
        weights = {
            name: weight
            for name, weight in weights.items()
            if name.startswith(_SCHEMA_INDEPENDENT_PREFIXES) or ".embed." in name
        }
    elif recipe.role != "detector" and initial_recipe.role != "detector":
        weights |= {
            name: weights[name] * (initial_recipe.margin / recipe.margin) for name in pca_names
        }
    network.load_state_dict(current | weights)


def prepare_training(task: Task, recipe: Recipe) -> tuple[Optimizer, torch.device]:
    """Move the network of `task` to the training device; return its optimizer and that device."""
    cv2.setNumThreads(1)
    device = get_training_device()
    torch.backends.cudnn.benchmark = True
    # A thread that shares its core with a data loader worker would stall all the other threads.
    free_cores = get_usable_core_count() - get_worker_count(device)
    torch.set_num_threads(min(torch.get_num_threads(), free_cores))
    task.network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return Optimizer(task.network, recipe.schedule), device


def _run_steps(
    task: Task, optimizer: Optimizer, state: TrainingState, minutes: float
) -> Iterator[Tensor]:
    """Advance `state` until it is finished, and yield each step's loss on the device."""

    def run_eager_step(batch: Batch) -> Tensor:
        optimizer.step(loss := task.compute_loss(batch))
        return loss.detach()

    schedule, device = state.recipe.schedule, get_device(task.network)
    batches = iterate_batches(task.samples, state.recipe, state.step, device)
    run_step: Callable[[Batch], Tensor] = run_eager_step
    if schedule.cuda_graph and device.type == "cuda":
        run_step = GraphedStep(run_eager_step)
    pending_steps = []
    while not state.finished:
        started = time.monotonic()
        optimizer.set_progress(state.progress)
        loss = run_step(next(batches))
        if device.type == "cuda":
            # Sleeping until an earlier step ends keeps the GPU busy, and frees a core for workers.
            pending_steps.append(torch.cuda.Event(blocking=True))
            pending_steps[-1].record()
            if len(pending_steps) > 2:
                pending_steps.pop(0).synchronize()
        state.step += 1
        state.seconds += time.monotonic() - started
        state.progress = min(max(state.step / schedule.steps, state.seconds / 60 / minutes), 1.0)
        yield loss


def _validate(task: Task, state: TrainingState) -> None:
    task.network.eval()
    with torch.no_grad():
        state.validation = task.validate()
        if state.finished:
            task.finish()
    task.network.train()


def train(
    recipe: Recipe,
    data: Path,
    model_directory: Path,
    minutes: float | None = None,
    initial: Checkpoint | None = None,
) -> TrainingState:
    """Train the network of `recipe` into `model_directory`, resuming from any checkpoint there.

    `data` is the data directory. `minutes` compresses the schedule into that time. `initial`
    provides the initial weights, unless the recipe has `start_from`.
    """
    path = get_checkpoint_path(model_directory, recipe.name)
    resumed = Checkpoint.load(path) if path.exists() else None
    if resumed and resumed.state.recipe != recipe:
        raise InvalidInputError(f"{path} is from another recipe; move it, or choose another --out")
    if resumed and resumed.state.finished:
        return resumed.state

    torch.manual_seed(recipe.seed)
    task = make_task(recipe, data)
    network, (optimizer, _) = task.network, prepare_training(task, recipe)
    state = resumed.state if resumed else TrainingState(recipe=recipe)
    if resumed:
        network.load_state_dict(resumed.weights)
        optimizer.load_state(resumed.optimizer_state)
    elif recipe.start_from:
        start_path = get_checkpoint_path(model_directory, recipe.start_from)
        _load_matching_weights(network, recipe, Checkpoint.load(start_path))
    elif initial:
        _load_matching_weights(network, recipe, initial)

    losses, saved_seconds = [], state.seconds
    with Progress() as progress:
        progress_id = progress.add_task(recipe.name, total=1)
        for loss in _run_steps(task, optimizer, state, minutes or math.inf):
            losses.append(loss)
            progress.update(progress_id, completed=state.progress)
            is_validation_due = state.progress * _VALIDATION_COUNT >= len(state.curve) + 1
            is_validation_due |= state.finished
            if not is_validation_due and state.seconds - saved_seconds < SAVE_INTERVAL_SECONDS:
                continue
            mean_loss = torch.stack(losses).mean().item()
            if not math.isfinite(mean_loss):
                raise ShapeStreamError(
                    f"the loss of {recipe.name} is {mean_loss} at step {state.step}; "
                    "reduce schedule.learning_rate"
                )
            if is_validation_due:
                _validate(task, state)
                metrics = {k: v for k, v in state.validation.items() if k not in BLENDSHAPE_NAMES}
                state.curve.append({"step": state.step, "loss": mean_loss, **metrics})
                losses.clear()
                summary = ", ".join(f"{name} {value:.3f}" for name, value in metrics.items())
                progress.print(f"{recipe.name}: step {state.step}, validation {summary}")
            optimizer_state = {} if state.finished else optimizer.get_state()
            Checkpoint(state, network.state_dict(), optimizer_state).save(path)
            saved_seconds = state.seconds
    return state
