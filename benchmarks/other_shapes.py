"""Evaluates a model from `shapestream train` on a test directory, through the server.

Each shape's box is shifted and scaled at random by up to 10%. The error is ShapeNet's box NME.
"""

import shutil
import tempfile
from pathlib import Path
from typing import Annotated

import cv2
import numpy as np
import typer

from portraits import jitter_box
from shapestream import Client
from shapestream.media.images import read_pixels
from shapestream_cli.local_server import start_local_server
from shapestream_cli.workflows.evaluation import (
    Prediction,
    compute_metrics,
    fit_mean_shape_to_boxes,
    predict_labels,
)
from shapestream_core.annotations.annotation import Label
from shapestream_core.annotations.directory import read_labels
from shapestream_core.geometry.metrics import compute_box_nme
from shapestream_core.geometry.rois import get_bounding_boxes
from shapestream_core.model.manifest import ModelManifest
from shapestream_training.datasets.public_sets import PublicDatasets

# A pasted object is detected if its mean point error is under this percentage of its box size.
_MAX_MATCH_ERROR = 20


def _measure_pasted_recall(client: Client, labels: list[Label], data: Path) -> str:
    """Paste each image into a 640 x 480 scene at 160 to 320 pixels, and detect its object."""
    rng = np.random.default_rng(0)
    scenes = PublicDatasets(data, "held-out").read_background_scenes()
    match_count = false_positive_count = 0
    for index, label in enumerate(labels):
        scene = cv2.resize(scenes[index % len(scenes)].region.pixels, (640, 480))
        pixels = read_pixels(label.image_path, channels=1)
        scale = rng.uniform(160, 320) / max(pixels.shape)
        pixels = cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        top, left = rng.integers(np.subtract(scene.shape, pixels.shape))
        scene[top : top + pixels.shape[0], left : left + pixels.shape[1]] = pixels
        expected = (label.points + 0.5) * scale - 0.5 + (left, top)
        matches = [
            compute_box_nme(face.points, expected) < _MAX_MATCH_ERROR
            for face in client.locate(scene)
        ]
        match_count, false_positive_count = (
            match_count + any(matches),
            false_positive_count + len(matches) - any(matches),
        )
    recall = match_count / len(labels)
    return f"{recall:.1%} detected; {false_positive_count} false positives in {len(labels)} scenes"


def main(
    model: Path,
    test_directory: Path,
    scenes: Annotated[
        Path | None, typer.Option(help="The data directory, for its no-faces/ backgrounds.")
    ] = None,
) -> None:
    manifest, rng = ModelManifest.load(model), np.random.default_rng(0)
    labels = read_labels(test_directory, manifest.scheme)
    boxes = np.array(
        [jitter_box(get_bounding_boxes(label.points), rng, 0.1, 1.1) for label in labels]
    )
    boxes[:, 2:] = np.maximum(boxes[:, 2:], boxes[:, :2] + 1.01)
    predictions_by_method = {
        "Mean shape": list(
            map(Prediction, labels, fit_mean_shape_to_boxes(manifest, boxes), strict=True)
        )
    }
    with tempfile.TemporaryDirectory() as temporary_directory:
        a_only_model = shutil.copytree(model, Path(temporary_directory) / "a-alone")
        manifest.model_copy(update={"b": None}).save(a_only_model)
        with (
            start_local_server("--model", str(model), "--model", str(a_only_model)) as server,
            Client(server.address, token=server.token) as client,
        ):
            predictions_by_method["A alone"] = predict_labels(
                client, labels, boxes[:, None], a_only_model.name
            )
            predictions_by_method["A and B"] = predict_labels(client, labels, boxes[:, None])
            predictions_by_method["A and B, no box"] = predict_labels(client, labels)
            pasted_recall = scenes and _measure_pasted_recall(client, labels, scenes)
    print(f"{model.name}: {len(labels)} shapes")
    for name, predictions in predictions_by_method.items():
        metrics = compute_metrics(predictions, manifest.scheme)
        selected = {
            key: metrics[key] for key in ("nme_box", "dice", "not_found") if metrics.get(key)
        }
        cells = (f"{key} {value:.4g}" for key, value in selected.items())
        print(f"  {name:<18}{', '.join(cells)}")
    if pasted_recall:
        print(f"  {'Pasted, no box':<18}{pasted_recall}")


if __name__ == "__main__":
    typer.run(main)
