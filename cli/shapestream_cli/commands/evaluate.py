"""`shapestream evaluate`."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from shapestream.client import Client
from shapestream_cli.app import Categories, Model, ReconnectSeconds, Server, escape_unprintable
from shapestream_cli.workflows.evaluation import compute_metrics, predict_labels, read_label_boxes
from shapestream_core.annotations.directory import read_labels
from shapestream_core.extras import require_extra
from shapestream_core.geometry.metrics import FAILURE_PERCENT

_METRIC_TITLES = {
    "count": "Shapes",
    "not_found": "Not found",
    "nme": "Mean error, % of the outer eye corners' distance",
    "nme_pupils": "Mean error, % of the pupils' distance",
    "nme_box": "Mean error, % of the box's mean side",
    "failure_rate": f"Failures (over {FAILURE_PERCENT:g}%, or not found), %",
    "auc": f"Area under the error curve to {FAILURE_PERCENT:g}%",
    "dice": "Dice overlap",
}


def evaluate(
    directories: Annotated[list[Path], typer.Argument(help="Directories of labelled images.")],
    boxes_path: Annotated[
        Path | None,
        typer.Option("--boxes", help="A CSV of file, x0, y0, x1, y1. Default: run the detector."),
    ] = None,
    as_crops: Annotated[
        bool, typer.Option("--crops", help="Send only the pixels inside each box.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    report_directory: Annotated[
        Path | None,
        typer.Option("--report", help="A directory for the error curve and the largest errors."),
    ] = None,
    categories: Categories = None,
    model: Model = None,
    server: Server = None,
    reconnect_seconds: ReconnectSeconds = 10.0,
) -> None:
    """Measure a model's error on labelled images."""
    if report_directory:
        with require_extra("plots", "--report"):
            from shapestream_cli.workflows.evaluation_report import write_report

    with Client(server, reconnect_seconds=reconnect_seconds) as client:
        schema = client.model_card(model).scheme
        # The key removes the duplicates that overlapping directories cause.
        unique_labels = {
            (label.image_path.resolve(), label.points.tobytes()): label
            for directory in directories
            for label in read_labels(directory, schema, categories or (), _print_notice)
        }
        labels = list(unique_labels.values())
        boxes = read_label_boxes(labels, boxes_path) if boxes_path else None
        predictions = predict_labels(client, labels, boxes, model, as_crops)
    metrics = compute_metrics(predictions, schema)
    if as_json:
        print(json.dumps(metrics))
    else:
        for key, value in metrics.items():
            if key != "nme" or schema.normaliser:
                print(f"{_METRIC_TITLES[key]:<52}{'-' if value is None else round(value, 3)}")
    if report_directory:
        write_report(report_directory, predictions, schema)


def _print_notice(notice: str) -> None:
    print(f"note: {escape_unprintable(notice)}", file=sys.stderr)
