"""The networks whose predictions become labels: a model's checkpoints of B, or else its graph."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnxruntime
import torch

from shapestream_core.arrays import Array, Points, Rois
from shapestream_core.errors import InvalidInputError
from shapestream_core.image.regions import Region
from shapestream_core.model.manifest import INPUT_NAME, PRECISIONS, ModelManifest
from shapestream_training.checkpoint import load_finished_checkpoints
from shapestream_training.datasets.shapes import flip_points
from shapestream_training.ensemble import (
    Outputs,
    list_candidates,
    load_b_networks,
    predict_in_image,
    predict_with_member,
)


class Teachers(NamedTuple):
    members: list[Callable[[Sequence[Region], Rois], Outputs]]
    """Each predicts in image pixels, for pairs of a region and an ROI. Half flip their crops."""
    mean_shape: Points


def load_teachers(model_directory: Path) -> Teachers:
    """Load every network of role B in `model_directory`, and a flipped copy of each."""
    if any(c.state.recipe.role == "b" for c in load_finished_checkpoints(model_directory)):
        return _load_checkpoints(model_directory)
    manifest = ModelManifest.load(model_directory)
    if (spec := manifest.b) is None:
        raise InvalidInputError(f"the teacher {model_directory} has no model B")
    path = model_directory / spec.files[min(spec.files, key=PRECISIONS.index)]
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])

    def run_graph(crops: Array) -> Outputs:
        names = (output.name for output in session.get_outputs())
        return dict(zip(names, session.run(None, {INPUT_NAME: crops}), strict=True))

    # Averaging with the flipped prediction cancels any left-right bias of a linear correction.
    def run_flipped(crops: Array) -> Outputs:
        outputs = run_graph(crops[..., ::-1].copy())
        outputs["points"] = flip_points(outputs["points"], manifest.scheme)
        if "visibility" in outputs:
            outputs["visibility"] = outputs["visibility"][:, manifest.scheme.mirror_order]
        if "pupils" in outputs:
            outputs["pupils"] = outputs["pupils"][:, ::-1] * (-1, 1)
        return outputs

    return Teachers(
        [
            partial(predict_in_image, run, spec.size, spec.margin)
            for run in (run_graph, run_flipped)
        ],
        np.array(manifest.mean_shape),
    )


def _load_checkpoints(model_directory: Path) -> Teachers:
    networks = load_b_networks(model_directory)
    for network in networks.values():
        network.to(memory_format=torch.channels_last).trunk.always_in_bf16 = True
        network.correction = None  # a student fits its own
    return Teachers(
        [partial(predict_with_member, networks, member) for member in list_candidates(networks)],
        network.pca.mean_shape.numpy(),
    )
