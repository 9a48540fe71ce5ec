"""The plots of `shapestream evaluate --report`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from shapestream.media.images import read_full_depth_pixels
from shapestream_cli.workflows.evaluation import Prediction, compute_errors
from shapestream_core.arrays import Array, Points
from shapestream_core.geometry.metrics import FAILURE_PERCENT
from shapestream_core.geometry.rois import (
    boxes_to_rois,
    get_bounding_boxes,
    image_to_crop,
    scale_rois,
)
from shapestream_core.image.crops import crop_roi
from shapestream_core.image.regions import Region
from shapestream_core.model.schema import KeypointSchema

_ROW_COUNT, _COLUMN_COUNT = 3, 6
_CROP_SIZE = 200


def write_report(
    output_directory: Path, predictions: Sequence[Prediction], schema: KeypointSchema
) -> None:
    """Write `error-curve.png` and `worst-faces.png` to `output_directory`."""
    output_directory.mkdir(parents=True, exist_ok=True)
    errors = np.nan_to_num(compute_errors(predictions, schema), nan=np.inf)
    plot_error_curve(errors).savefig(output_directory / "error-curve.png", dpi=120)
    figure = plot_predictions("Largest errors", predictions, errors, np.argsort(-errors), schema)
    figure.savefig(output_directory / "worst-faces.png", dpi=100)


def plot_error_curve(errors: Array) -> Figure:
    """Plot the cumulative distribution of (shapes,) normalized mean `errors`, in percent."""
    figure = Figure(figsize=(6, 4), layout="constrained")
    axes = figure.subplots()
    thresholds = np.linspace(0, FAILURE_PERCENT, 401)
    axes.plot(thresholds, 100 * np.searchsorted(np.sort(errors), thresholds, "right") / len(errors))
    axes.set(
        xlim=(0, FAILURE_PERCENT), ylim=(0, 100), title=f"Cumulative error, {len(errors)} shapes"
    )
    axes.set(xlabel="Normalized mean error (%)", ylabel="Shapes with at most this error (%)")
    axes.grid(alpha=0.3)
    return figure


def plot_shape(axes: Axes, points: Points, schema: KeypointSchema, color: str) -> None:
    """Plot (points, 2) `points` in data coordinates, and the polylines of the schema's parts."""
    axes.plot(*points.T, ".", color=color, markersize=3)
    separator = np.full((1, 2), np.nan)
    polylines = [points[[*x.points, *x.points[: x.closed]]] for x in schema.parts.values()]
    vertices = np.vstack([separator, *(x for line in polylines for x in (line, separator))])
    axes.plot(*vertices.T, color=color, lw=0.6)


def plot_predictions(
    title: str,
    predictions: Sequence[Prediction],
    errors: Array,
    order: Array,
    schema: KeypointSchema,
) -> Figure:
    """Plot a grid of predictions on their images, each with its error in percent.

    `order` contains indexes into `predictions` and `errors`; the first 18 are plotted.
    """
    indexes = order[: _ROW_COUNT * _COLUMN_COUNT]
    row_count = -(-len(indexes) // _COLUMN_COUNT)
    figure = Figure(figsize=(2.2 * _COLUMN_COUNT, 2.5 * row_count + 0.5))
    figure.suptitle(f"{title}. Green: labelled. Red: predicted.", y=1 - 0.04 / row_count)
    figure.subplots_adjust(0.01, 0.01, 0.99, 1 - 0.32 / row_count, 0.05, 0.22)
    for position, index in enumerate(indexes, 1):
        label, predicted_points = predictions[index]
        axes = figure.add_subplot(row_count, _COLUMN_COUNT, position)
        labelled_points = label.points[~np.isnan(label.points[:, 0])]
        roi = scale_rois(boxes_to_rois(get_bounding_boxes(labelled_points)), 1.4)
        region = Region(read_full_depth_pixels(label.image_path, channels=3))
        axes.imshow(crop_roi(region, roi, _CROP_SIZE)[..., ::-1], extent=(-1, 1, 1, -1))
        for points, color in ((label.points, "lime"), (predicted_points, "red")):
            plot_shape(axes, image_to_crop(points, roi), schema, color)
        error_text = f"{errors[index]:.1f}%" if np.isfinite(errors[index]) else "not found"
        image_name = label.image_path.name.encode(errors="replace").decode()[-30:]
        axes.set_title(f"{image_name}\n{error_text}", fontsize=8, parse_math=False)
        axes.set(xlim=(-1, 1), ylim=(1, -1))
        axes.set_axis_off()
    return figure
