"""Measuring a model's error on labelled images, through a `Client`."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from shapestream.client import Client
from shapestream.media.images import Image, read_full_depth_pixels
from shapestream_core.annotations.annotation import Label
from shapestream_core.annotations.formats.masks import read_mask
from shapestream_core.annotations.tables import read_boxes
from shapestream_core.arrays import Array, Boxes, Points
from shapestream_core.errors import InvalidInputError, ShapeStreamError
from shapestream_core.geometry.metrics import (
    compute_dice,
    compute_nme,
    rasterize_outlines,
    summarize_errors,
)
from shapestream_core.geometry.rois import boxes_to_rois, get_bounding_boxes, get_roi_distances
from shapestream_core.model.manifest import ModelManifest
from shapestream_core.model.schema import KeypointSchema

# A detection matches a label below this `get_roi_distances` value. It is part of the metric.
_MAX_MATCH_DISTANCE = 0.5


class Prediction(NamedTuple):
    """A label and the predicted shape that matches it."""

    label: Label
    points: Points
    """(points, 2) in image pixels. All NaN if the object was not detected."""


def read_label_boxes(labels: Sequence[Label], table_path: Path) -> list[Boxes]:
    """Return, for each label, the (boxes, 4) array that the table has for the label's image."""
    boxes_by_image = read_boxes(table_path)
    image_paths = [label.image_path.resolve() for label in labels]
    if missing_paths := [path for path in image_paths if path not in boxes_by_image]:
        raise InvalidInputError(f"{table_path} has no box for {missing_paths[0]}")
    return [boxes_by_image[path] for path in image_paths]


def predict_labels(
    client: Client,
    labels: Sequence[Label],
    boxes: Sequence[Boxes] | Array | None = None,
    model: str | None = None,
    as_crops: bool = False,
) -> list[Prediction]:
    """Return the closest predicted shape for each label.

    Args:
        client: Runs the inference.
        labels: From `read_labels`.
        boxes: One (boxes, 4) array per label, in image pixels. By default the detector runs.
        model: The model's name. By default, the client's default model.
        as_crops: Whether to send only the pixels inside the box closest to the label.
    """
    image_paths, offsets = [label.image_path for label in labels], np.zeros((len(labels), 2))
    if not as_crops:
        results = client.locate_many(image_paths, boxes, model=model)
    elif boxes is None:
        raise InvalidInputError("--crops requires --boxes")
    else:
        crop_bounds = np.array(list(map(_get_crop_bounds, boxes, labels, strict=True)))
        offsets = crop_bounds[:, :2]
        results = client.locate_many(
            map(_read_crop, image_paths, crop_bounds, strict=True), whole_image=True, model=model
        )

    predictions = []
    for label, offset in zip(labels, offsets, strict=True):
        try:
            shapes = np.array([face.points + offset for face in next(results)])
        except ShapeStreamError as error:
            raise type(error)(f"{label.image_path}: {error}") from None
        predicted_boxes = get_bounding_boxes(shapes.reshape(-1, *label.points.shape))
        distances = _get_label_distances(predicted_boxes, label)
        # A prediction from a given box counts at any distance.
        is_found = len(shapes) and (boxes is not None or distances.min() < _MAX_MATCH_DISTANCE)
        points = shapes[distances.argmin()] if is_found else label.points * np.nan
        predictions.append(Prediction(label, points))
    return predictions


def compute_errors(predictions: Sequence[Prediction], schema: KeypointSchema) -> Array:
    """Return the (predictions,) normalized mean errors in percent; NaN if not detected."""
    return compute_nme(*_stack_points(predictions), schema)


def compute_metrics(
    predictions: Sequence[Prediction], schema: KeypointSchema
) -> dict[str, float | None]:
    """Return the metrics of `summarize_errors`, and for a schema of outlines the mean Dice."""
    metrics = summarize_errors(*_stack_points(predictions), schema)
    fully_labelled = [x for x in predictions if not np.isnan(x.label.points).any()]
    if schema.outlines and fully_labelled:
        metrics["dice"] = float(np.mean([_compute_overlap(x, schema) for x in fully_labelled]))
    return metrics


def fit_mean_shape_to_boxes(manifest: ModelManifest, boxes: Boxes) -> Points:
    """Return the baseline prediction: the mean shape, scaled per axis to fill each box.

    `boxes` is (boxes, 4) and the result is (boxes, points, 2), both in image pixels.
    """
    mean_shape = np.array(manifest.mean_shape)
    normalized = (mean_shape - mean_shape.min(axis=0)) / np.ptp(mean_shape, axis=0).clip(1e-9)
    return np.asarray(boxes[:, None, :2] + normalized * (boxes[:, None, 2:] - boxes[:, None, :2]))


def _stack_points(predictions: Sequence[Prediction]) -> tuple[Points, Points]:
    predicted, labelled = zip(*((x.points, x.label.points) for x in predictions), strict=True)
    return np.array(predicted), np.array(labelled)


def _compute_overlap(prediction: Prediction, schema: KeypointSchema) -> float:
    label, points = prediction
    assert label.image_size
    if np.isnan(points).any():
        return 0.0
    expected_mask = (
        read_mask(label.source_path)
        if label.outline_count
        else rasterize_outlines(label.points, schema, label.image_size)
    )
    return compute_dice(rasterize_outlines(points, schema, label.image_size), expected_mask)


def _get_label_distances(boxes: Boxes, label: Label) -> Array:
    label_box = get_bounding_boxes(label.points[None, ~np.isnan(label.points[:, 0])])
    return get_roi_distances(boxes_to_rois(boxes), boxes_to_rois(label_box))[:, 0]


def _get_crop_bounds(boxes: Boxes, label: Label) -> Array:
    """Return the box closest to `label` as slice bounds: left, top, right, bottom."""
    box = boxes[_get_label_distances(boxes, label).argmin()]
    return np.asarray(np.round(box + 0.5).astype(int).clip(0))


def _read_crop(path: Path, bounds: Array) -> Image:
    left, top, right, bottom = bounds
    return read_full_depth_pixels(path, channels=3)[top:bottom, left:right]
