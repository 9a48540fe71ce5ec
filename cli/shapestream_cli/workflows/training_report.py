"""The HTML report of a trained model: learning curves, PCA modes and example predictions."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from shapestream.client import Client
from shapestream_cli.workflows.evaluation import (
    compute_errors,
    fit_mean_shape_to_boxes,
    predict_labels,
)
from shapestream_cli.workflows.evaluation_report import (
    plot_error_curve,
    plot_predictions,
    plot_shape,
)
from shapestream_core.annotations.annotation import Label
from shapestream_core.geometry.metrics import compute_nme
from shapestream_core.model.manifest import ModelManifest
from shapestream_training.checkpoint import TrainingState

_PLOTTED_MODE_COUNT = 6
_PAGE_TEMPLATE = """<!doctype html>
<meta charset="utf-8">
<title>Training report</title>
<style>body {{ font-family: sans-serif; margin: 2em }} img {{ max-width: 100% }}</style>
<h1>Training report</h1>
<p>{summary}</p>
{images}
"""


def write_training_report(
    model_directory: Path,
    manifest: ModelManifest,
    states: Sequence[TrainingState],
    validation: Sequence[Label],
) -> str:
    """Evaluate the exported model on the `validation` labels and write `model_directory/report`.

    `states` provide the learning curves. Return a summary of the validation error.
    """
    labelled_points = np.array([label.points for label in validation])
    boxes = np.hstack([np.nanmin(labelled_points, axis=1), np.nanmax(labelled_points, axis=1)])
    boxes[:, 2:] = np.maximum(boxes[:, 2:], boxes[:, :2] + 2)
    with Client() as client:
        predictions = predict_labels(
            client, validation, boxes[:, None], str(model_directory.absolute())
        )
    errors = compute_errors(predictions, manifest.scheme)
    baseline = compute_nme(
        fit_mean_shape_to_boxes(manifest, boxes), labelled_points, manifest.scheme
    )
    unit = (
        "the outer eye corners' distance" if manifest.scheme.normaliser else "the box's mean side"
    )
    summary = (
        f"Mean error on {len(errors)} validation shapes, from their bounding boxes: "
        f"{errors.mean():.2f}% of {unit}. The mean-shape baseline has {baseline.mean():.2f}%."
    )
    order = np.argsort(errors)
    figures = {
        "curves": _plot_curves(states),
        "error-curve": plot_error_curve(errors),
        "modes": _plot_modes(manifest),
        "best-fits": plot_predictions("Lowest errors", predictions, errors, order, manifest.scheme),
        "worst-fits": plot_predictions(
            "Highest errors", predictions, errors, order[::-1], manifest.scheme
        ),
    }
    (report_directory := model_directory / "report").mkdir(exist_ok=True)
    for name, figure in figures.items():
        figure.savefig(report_directory / f"{name}.png", dpi=90)
    images = "\n".join(f'<p><img src="{name}.png" alt="{name}"></p>' for name in figures)
    (report_directory / "index.html").write_text(
        _PAGE_TEMPLATE.format(summary=summary, images=images), "utf-8"
    )
    return summary


def _plot_curves(states: Sequence[TrainingState]) -> Figure:
    figure = Figure(figsize=(4 * len(states), 5))
    grid = figure.subplots(2, len(states), squeeze=False, gridspec_kw={"wspace": 0.35})
    for column, state in zip(grid.T, states, strict=True):
        steps = [entry["step"] for entry in state.curve]
        for axes, key in zip(column, ("loss", *state.validation), strict=True):
            axes.plot(steps, [entry[key] for entry in state.curve], marker=".")
            axes.set(ylabel="training loss" if key == "loss" else f"validation {key}")
        column[0].set(title=state.recipe.name)
        column[1].set(xlabel="step")
    return figure


def _plot_modes(manifest: ModelManifest) -> Figure:
    figure, mean = Figure(figsize=(2.2 * _PLOTTED_MODE_COUNT, 3)), np.array(manifest.mean_shape)
    figure.suptitle("The first PCA modes, at -2 and +2 standard deviations")
    for plot_number, mode in enumerate(manifest.shape_modes[:_PLOTTED_MODE_COUNT], 1):
        axes = figure.add_subplot(1, _PLOTTED_MODE_COUNT, plot_number)
        for weight, color in ((-2, "tab:blue"), (2, "tab:red")):
            plot_shape(axes, mean + weight * np.reshape(mode, (-1, 2)), manifest.scheme, color)
        axes.set(xlim=(-1.4, 1.4), ylim=(1.4, -1.4), aspect=1, xticks=[], yticks=[])
    return figure
