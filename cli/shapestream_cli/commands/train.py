"""`shapestream train` and `shapestream export`."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from shapestream_cli.app import Categories, Data, escape_unprintable
from shapestream_core.errors import InvalidInputError
from shapestream_core.extras import require_extra
from shapestream_core.model.manifest import PRECISIONS

_SERVE_HINT = "Serve it with: shapestream serve --model"


def train(
    inputs: Annotated[
        list[str],
        typer.Argument(help="A directory of labelled images; or recipes, as files or by name."),
    ],
    out: Annotated[Path, typer.Option(help="The output model directory.")],
    data: Annotated[
        Path | None,
        typer.Option(envvar="SHAPESTREAM_DATA", help="The directory of the recipes' datasets."),
    ] = None,
    minutes: Annotated[
        float | None,
        typer.Option(
            min=0.01,
            help="The time limit for a whole model (default: 15), or for each network's recipe.",
        ),
    ] = None,
    start: Annotated[
        str | None, typer.Option("--from", help="Fine-tune this model: `fast`, or a directory.")
    ] = None,
    categories: Categories = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace a finished model in --out.")
    ] = False,
    then_export: Annotated[
        bool, typer.Option("--export/--no-export", help="Export --out after training by recipes.")
    ] = True,
) -> None:
    """Train a model on your own labels, or by recipes. Run it again to resume."""
    with require_extra("cpu,train", "Training"):
        from shapestream_cli.workflows.train_directory import train_model
        from shapestream_inference.model_repository import resolve_model_directory
        from shapestream_training import loop
        from shapestream_training.checkpoint import load_finished_checkpoints
        from shapestream_training.recipe import ModelRecipe, load_recipe, read_recipe

    _disable_exporter_warnings()
    if len(inputs) == 1 and Path(inputs[0]).is_dir():
        first_recipe: object = ModelRecipe()
        data = Path(inputs[0])
    else:
        first_recipe = read_recipe(inputs[0])
    if data is None:
        raise InvalidInputError(
            "a recipe needs --data or SHAPESTREAM_DATA, the directory of its datasets"
        )
    if isinstance(first_recipe, ModelRecipe) and len(inputs) == 1:
        if categories:
            first_recipe = first_recipe.model_copy(update={"categories": tuple(categories)})
        train_model(
            first_recipe,
            data,
            out,
            minutes,
            start,
            overwrite,
            lambda x: print(escape_unprintable(x)),
        )
        print(f"The report is {out / 'report/index.html'}. {_SERVE_HINT} {out}")
        return
    if overwrite or categories:
        raise InvalidInputError(
            "--category and --overwrite apply only to a directory or a whole model's recipe"
        )
    recipes = [load_recipe(name) for name in inputs]
    checkpoints = load_finished_checkpoints(resolve_model_directory(start)) if start else []
    initial = {checkpoint.state.recipe.role: checkpoint for checkpoint in checkpoints}
    if start and (missing := {recipe.role for recipe in recipes} - initial.keys()):
        raise InvalidInputError(f"--from {start} has no checkpoint of the role {min(missing)}")
    for recipe in recipes:
        loop.train(recipe, data, out, minutes, initial.get(recipe.role))
    roles = {checkpoint.state.recipe.role for checkpoint in load_finished_checkpoints(out)}
    if then_export and roles & {"a", "b"}:
        export(out, data)


def _disable_exporter_warnings() -> None:
    logging.disable(logging.WARNING)  # the exporter and the quantizer log many harmless ones


def export(
    model: Annotated[Path, typer.Argument(help="A model directory with checkpoints.")],
    data: Data,
    precision: Annotated[
        list[str] | None, typer.Option(help="fp32, fp16 or int8; repeat it. Default: all three.")
    ] = None,
) -> None:
    """Write a model directory's ONNX graphs and model.json, with a parity check on real crops."""
    if unknown := set(precision or ()) - set(PRECISIONS):
        raise InvalidInputError(f"--precision takes {', '.join(PRECISIONS)}, not {min(unknown)}")
    with require_extra("cpu,train", "Export"):
        from shapestream_export.model_directory import export_model

    _disable_exporter_warnings()
    export_model(model, data, [name for name in PRECISIONS if not precision or name in precision])
    print(f"Exported. {_SERVE_HINT} {model}")
