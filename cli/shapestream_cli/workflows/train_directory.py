"""Training of a custom model within a time budget, from labels to an exported model directory."""

import shutil
import time
from collections.abc import Callable
from pathlib import Path

from shapestream_cli.workflows.training_report import write_training_report
from shapestream_core.errors import InvalidInputError
from shapestream_core.model.manifest import MANIFEST_NAME, PRECISIONS
from shapestream_export.model_directory import export_model
from shapestream_inference.model_repository import resolve_model_directory
from shapestream_training import loop
from shapestream_training.checkpoint import MEMBERS_NAME, Checkpoint, get_checkpoint_path
from shapestream_training.datasets.sources import read_source
from shapestream_training.model_plan import ModelPlan, plan_model
from shapestream_training.recipe import ModelRecipe

DEFAULT_MINUTES = 15.0
# Training writes to this subdirectory, so an existing model stays intact until it is replaced.
_STAGING_DIRECTORY_NAME = "unfinished"
_EXPORT_MINUTES_PER_NETWORK = 0.25


def train_model(
    recipe: ModelRecipe,
    data: Path,
    output_directory: Path,
    minutes: float | None,
    initial_model: str | None,
    overwrite: bool,
    report: Callable[[object], None],
) -> None:
    """Train, export and evaluate the model of `recipe` on the labels below `data`.

    `minutes` is the total time budget, and `initial_model` a bundled name or a directory to
    fine-tune. `overwrite` allows replacing a model or an interrupted run in `output_directory`.
    `report` receives each line of output.
    """
    started, staging_directory = time.monotonic(), output_directory / _STAGING_DIRECTORY_NAME
    if not overwrite and (
        (output_directory / MANIFEST_NAME).exists() or (output_directory / "checkpoints").exists()
    ):
        raise InvalidInputError(
            f"{output_directory} already contains a model; pass --overwrite to replace it"
        )
    initial_directory = resolve_model_directory(initial_model) if initial_model else None
    plan = plan_model(recipe, data, initial_directory, lambda notice: report(f"note: {notice}"))
    report(_format_plan(plan))
    _prepare_staging(staging_directory, plan, overwrite)
    for source in plan.recipes[0].sources:
        read_source(source, plan.recipes[0], data, "train")

    minutes = minutes or DEFAULT_MINUTES
    loading_minutes = (time.monotonic() - started) / 60
    export_minutes = _EXPORT_MINUTES_PER_NETWORK * len(plan.recipes)
    training_minutes = max(minutes - loading_minutes - export_minutes, minutes / 3)
    states = []
    for network_recipe in plan.recipes:
        network_minutes = training_minutes * plan.get_time_fraction(network_recipe)
        states.append(loop.train(network_recipe, data, staging_directory, network_minutes))
    manifest = export_model(
        staging_directory, data, PRECISIONS, lambda error: report(f"Omitted: {error}")
    )
    report(write_training_report(staging_directory, manifest, states, plan.splits["validation"]))
    for checkpoint in plan.initial_checkpoints:
        get_checkpoint_path(staging_directory, checkpoint.state.recipe.name).unlink()
    _publish_model(staging_directory, output_directory)


def _format_plan(plan: ModelPlan) -> str:
    schema = plan.recipes[0].keypoint_schema
    counts = ", ".join(f"{len(labels)} for {split}" for split, labels in plan.splits.items())
    flipping = "Mirror pairs unknown" if schema.mirror_pairs is None else "Flips enabled"
    networks = ", ".join(recipe.name for recipe in plan.recipes)
    return f"Shapes of {schema.point_count} points: {counts}. {flipping}. Networks: {networks}."


def _prepare_staging(staging_directory: Path, plan: ModelPlan, overwrite: bool) -> None:
    """Keep the checkpoints of an interrupted run only if their recipes match `plan`."""
    planned = {recipe.name: recipe for recipe in plan.recipes}
    planned |= {
        checkpoint.state.recipe.name: checkpoint.state.recipe
        for checkpoint in plan.initial_checkpoints
    }
    paths = staging_directory.glob("checkpoints/*.safetensors")
    if any(Checkpoint.load(path).state.recipe != planned.get(path.stem) for path in paths):
        if not overwrite:
            raise InvalidInputError(
                f"{staging_directory} contains an interrupted run with other labels or settings; "
                "pass --overwrite to discard it"
            )
        shutil.rmtree(staging_directory)
    for checkpoint in plan.initial_checkpoints:
        checkpoint.save(get_checkpoint_path(staging_directory, checkpoint.state.recipe.name))


def _publish_model(staging_directory: Path, output_directory: Path) -> None:
    """Move the staged model into `output_directory`, manifest last. Other files there are kept."""
    roles = ("a", "b", "detector")
    graph_paths = [
        output_directory / f"{role}.{precision}.onnx" for role in roles for precision in PRECISIONS
    ]
    for path in [
        output_directory / MANIFEST_NAME,
        *graph_paths,
        *output_directory.glob("checkpoints/*.safetensors"),
        output_directory / MEMBERS_NAME,
    ]:
        path.unlink(missing_ok=True)
    names = [
        path.relative_to(staging_directory)
        for path in staging_directory.rglob("*")
        if path.is_file()
    ]
    for name in sorted(names, key=lambda name: name == Path(MANIFEST_NAME)):
        (output_directory / name).parent.mkdir(exist_ok=True)
        (staging_directory / name).replace(output_directory / name)
    shutil.rmtree(staging_directory)
