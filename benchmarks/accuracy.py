"""The metrics of docs/accuracy.md, measured through the server from each dataset's own boxes.

`--tuning` uses the validation splits instead of the test sets.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from shapestream import Client, Face
from shapestream_cli.app import Data
from shapestream_cli.local_server import start_local_server
from shapestream_core.annotations.tables import read_boxes
from shapestream_core.arrays import Array, Boxes, Points
from shapestream_core.geometry.metrics import FAILURE_PERCENT, summarize_errors
from shapestream_core.geometry.rois import get_bounding_boxes
from shapestream_core.model.schema import load_builtin_schema
from shapestream_training.blendshapes import BLENDSHAPE_NAMES
from shapestream_training.datasets.label_tables import attach_blendshapes
from shapestream_training.datasets.public_sets import WFLW_POINT_INDICES, PublicDatasets

_SCHEMA = load_builtin_schema("face68")
_INNER_POINTS = slice(17, 68)
# Limits on the openness of an eye: labelled closed, predicted closed, and labelled open.
_CLOSED, _PREDICTED_CLOSED, _OPEN = 0.12, 0.15, 0.2
_HIDDEN_VISIBILITY = 0.5


def predict_faces(client: Client, paths: Sequence[Path], boxes: Boxes) -> list[Face]:
    """Return one face for each of `paths`, from its row of `boxes` (faces, 4)."""
    return [face for (face,) in client.locate_many(paths, boxes[:, None])]


def _stack_points(faces: Sequence[Face]) -> Points:
    return np.array([face.points for face in faces])


def _describe_closed_eyes(predicted: Points, labelled: Points) -> str:
    predicted_openness, openness = (
        np.array([lids.get_openness(points) for lids in _SCHEMA.eyelids])
        for points in (predicted, labelled)
    )
    groups = {
        "closed": openness < _CLOSED,
        "closed in a wink": (openness < _CLOSED) & (openness[::-1] > _OPEN),
        "open": openness > _OPEN,
    }
    is_predicted_closed = predicted_openness < _PREDICTED_CLOSED
    return ", ".join(
        f"{is_predicted_closed[mask].mean():.1%} of {mask.sum()} {name}"
        for name, mask in groups.items()
        if mask.any()
    )


def measure_300w(
    client: Client, datasets: PublicDatasets, blendshape_table: Path | None
) -> Iterator[str]:
    """Yield the NMEs, the closed-eye rates and each blendshape's correlation with the teacher."""
    is_tuning = datasets.split == "validation"
    labels = datasets.read_300w() if is_tuning else datasets.read_300w_test_sets()
    paths = [(datasets.root / label.name).resolve() for label in labels]
    boxes = read_boxes(datasets.root / "300w/boxes.csv")
    faces = predict_faces(client, paths, np.array([boxes[path][0] for path in paths]))
    predicted, labelled = _stack_points(faces), np.array([label.points for label in labels])
    is_ibug = np.array(["/ibug/" in label.name for label in labels])
    subsets = {"validation": ~is_ibug} if is_tuning else {"common": ~is_ibug, "IBUG": is_ibug}
    for name, mask in subsets.items():
        metrics = summarize_errors(predicted[mask], labelled[mask], _SCHEMA)
        yield f"300-W {name}: " + ", ".join(f"{k} {value:.4g}" for k, value in metrics.items())
    yield f"300-W eyes predicted closed: {_describe_closed_eyes(predicted, labelled)}"
    if not (blendshape_table and faces[0].blendshapes):
        return
    targets = [label.blendshapes for label in attach_blendshapes(labels, blendshape_table)]
    pairs = [(f, target) for f, target in zip(faces, targets, strict=True) if target is not None]
    for name in faces[0].blendshapes:
        column = BLENDSHAPE_NAMES.index(name)
        values = [(face.blendshapes[name], target[column]) for face, target in pairs]
        correlation = np.corrcoef(np.transpose(values))[0, 1]
        yield f"{name}: correlation {correlation:.2f} on {len(pairs)} faces"


def measure_wflw(client: Client, datasets: PublicDatasets) -> Iterator[str]:
    """Yield the errors of the 51 inner points and the pupils, against WFLW's unconverted labels."""
    table = datasets.wflw_table
    names = np.array([f"wflw/{name}" for name in table.get_strings("image")])
    selected = np.array(table.get_strings("split")) == "test"
    if datasets.split == "validation":
        selected = np.array([datasets.get_image_split(name) == "validation" for name in names])
    boxes = table.get_numbers(["box_x0", "box_y0", "box_x1", "box_y1"])[selected]
    faces = predict_faces(client, [datasets.root / name for name in names[selected]], boxes)
    labelled = table.get_points(98, first_index=0)[selected]
    eye_distances = np.linalg.norm(labelled[:, 60] - labelled[:, 72], axis=-1)

    def compute_errors(predicted: Points, targets: Points) -> Array:
        return np.asarray(
            100 * np.linalg.norm(predicted - targets, axis=-1).mean(1) / eye_distances
        )

    predicted, targets = _stack_points(faces), labelled[:, WFLW_POINT_INDICES]
    errors = compute_errors(predicted[:, _INNER_POINTS], targets[:, _INNER_POINTS])
    yield (
        f"WFLW inner points, {len(errors)} faces: mean {errors.mean():.3f}, "
        f"median {np.median(errors):.3f}, over 10% {(errors > FAILURE_PERCENT).mean():.1%}"
    )
    estimates = {"eye centroids": _SCHEMA.get_anchor_points(predicted)[:, :2]}
    if faces[0].pupils is not None:
        estimates["pupils"] = np.array([face.pupils for face in faces])
    for name, points in estimates.items():
        yield f"WFLW {name}: median {np.median(compute_errors(points, labelled[:, 96:])):.3f}"
    yield f"WFLW eyes predicted closed: {_describe_closed_eyes(predicted, targets)}"


def measure_merl_rav(client: Client, datasets: PublicDatasets) -> Iterator[str]:
    """Yield how often the inner points of each state are flagged as hidden."""
    labels = datasets.read_merl_rav()
    boxes = np.array([get_bounding_boxes(label.points[label.known]) for label in labels])
    faces = predict_faces(client, [datasets.root / label.name for label in labels], boxes)
    is_flagged = np.array([face.visibility for face in faces]) < _HIDDEN_VISIBILITY
    is_known = np.array([label.known for label in labels])
    is_visible = np.array([label.visibility for label in labels]) > 0
    states = {"occluded": is_known & ~is_visible, "self-occluded": ~is_known, "visible": is_visible}
    for name, mask in states.items():
        flags = is_flagged[:, _INNER_POINTS][mask[:, _INNER_POINTS]]
        yield f"MERL-RAV {name} inner points flagged: {flags.mean():.1%} of {len(flags)}"


def main(
    data: Data,
    model: str = "fast",
    tuning: bool = False,
    blendshape_table: Annotated[
        Path | None, typer.Option(help="The teacher's labels, from label_blendshapes.py.")
    ] = None,
) -> None:
    datasets = PublicDatasets(data, "validation" if tuning else "held-out")
    with (
        start_local_server("--model", model, "--device", "cpu") as server,
        Client(server.address, token=server.token) as client,
    ):
        print(*measure_300w(client, datasets, blendshape_table), sep="\n")
        print(*measure_wflw(client, datasets), sep="\n")
        print(*measure_merl_rav(client, datasets), sep="\n")


if __name__ == "__main__":
    typer.run(main)
