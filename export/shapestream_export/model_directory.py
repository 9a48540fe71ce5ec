"""Export of a model directory's checkpoints to ONNX graphs and the manifest, `model.json`."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import nn

from shapestream_core.arrays import Array
from shapestream_core.errors import InvalidInputError
from shapestream_core.files import write_atomically
from shapestream_core.geometry.head_pose import HeadTemplate
from shapestream_core.image.crops import to_network_input
from shapestream_core.model.manifest import (
    DETECTOR_SIZE_STEP,
    PRECISIONS,
    DetectorSpec,
    LandmarkGraphSpec,
    ModelManifest,
    Precision,
)
from shapestream_export.onnx_graphs import (
    convert_to_onnx,
    store_large_weights_as_fp16,
    strip_metadata,
)
from shapestream_export.parity import ParityError, check_parity
from shapestream_export.quantization import quantize_to_int8
from shapestream_training.blendshapes import BLENDSHAPE_NAMES
from shapestream_training.checkpoint import (
    MEMBERS_NAME,
    Checkpoint,
    load_finished_checkpoints,
    read_members,
)
from shapestream_training.datasets.public_sets import PublicDatasets
from shapestream_training.head_template import fit_head_template
from shapestream_training.networks.backbone import convert_backbones_to_fp16, fuse_batch_norms
from shapestream_training.networks.detector import DetectorNetwork
from shapestream_training.networks.ensemble import Ensemble, Member
from shapestream_training.networks.shape_network import ShapeNetwork
from shapestream_training.recipe import ShapeRecipe
from shapestream_training.tasks.detector import load_detector_tiles
from shapestream_training.tasks.protocol import Sampler
from shapestream_training.tasks.shape import make_shape_crops

_CALIBRATION_INPUT_COUNT = 256
_PARITY_INPUT_COUNT = 64
_GPU_TILE_SIZE = 256
_DETECTOR_THRESHOLD_KEYS = {"proposal_score", "video_proposal_score", "sure_score", "evidence"}
_MIN_BLENDSHAPE_CORRELATION = 0.6
_EXCLUDED_FROM_MANIFEST: Any = {"format_version": True, "progress": True, "curve": True}
_EXCLUDED_FROM_MANIFEST["recipe"] = {"scheme", "head"}


def export_model(
    directory: Path,
    data: Path,
    precisions: Sequence[Precision] = PRECISIONS,
    on_parity_error: Callable[[ParityError], None] | None = None,
) -> ModelManifest:
    """Export the finished checkpoints of `directory` in each of `precisions`.

    Calibration and parity inputs come from the datasets in `data`. If a graph fails the parity
    check, `ParityError` is raised and nothing is written. With `on_parity_error`, a failing fp16 or
    int8 graph is instead reported to that callback and omitted.
    """
    members = read_members(directory)
    checkpoints_by_role = _load_checkpoints_by_role(directory, members)
    files: dict[str, bytes] = {}

    def add_graphs(role: str, module: nn.Module, sampler: Sampler) -> dict[str, Any]:
        rng = np.random.default_rng(0)
        count = _CALIBRATION_INPUT_COUNT + _PARITY_INPUT_COUNT
        inputs = to_network_input([sampler.sample(rng)[0] for _ in range(count)])
        graphs = _export_graphs(role, module, inputs, precisions, on_parity_error)
        names = {precision: f"{role}.{precision}.onnx" for precision in graphs}
        files.update({names[precision]: graph for precision, graph in graphs.items()})
        states = [
            checkpoint.state.model_dump(exclude=_EXCLUDED_FROM_MANIFEST)
            for checkpoint in checkpoints_by_role[role]
        ]
        return {"files": names, "networks": states}

    graph_specs: dict[str, Any] = {}
    for role, checkpoints in checkpoints_by_role.items():
        networks = [checkpoint.build_network() for checkpoint in checkpoints]
        if landmark_networks := {n.recipe.name: n for n in networks if isinstance(n, ShapeNetwork)}:
            final_network = next(iter(landmark_networks.values()))
            blendshape_names = _select_blendshapes(checkpoints)
            role_members = members if role == "b" else None
            ensemble = Ensemble(landmark_networks, role_members, blendshape_names).eval()
            geometry: dict[str, Any] = {"size": ensemble.size, "margin": ensemble.margin}
            crops = make_shape_crops(
                _drop_missing_tables(final_network.recipe).model_copy(update=geometry), data
            )
            inference_settings = final_network.recipe.model_dump(
                include={"passes", "settled_shift", "turned_views"}
            )
            inference_settings["members"] = list(map(str, ensemble.members))
            graph_specs[role] = LandmarkGraphSpec(
                **geometry, **add_graphs(role, ensemble, crops), **inference_settings
            )
        elif networks and isinstance(detector := networks[0], DetectorNetwork):
            graph_specs[role] = DetectorSpec(
                size=_GPU_TILE_SIZE,
                stride=detector.recipe.trunk.map_stride,
                smallest_side=detector.recipe.smallest_side,
                **detector.recipe.model_dump(include=_DETECTOR_THRESHOLD_KEYS),
                **add_graphs(role, detector, load_detector_tiles(detector.recipe, data, "train")),
            )

    terms = {
        checkpoint.state.recipe.terms
        for checkpoints in checkpoints_by_role.values()
        for checkpoint in checkpoints
    }
    manifest = ModelManifest(
        scheme=final_network.recipe.keypoint_schema,
        channels=final_network.recipe.channels,
        mean_shape=(final_network.pca.mean_shape.double() * final_network.recipe.margin)
        .round(decimals=5)
        .tolist(),
        shape_modes=(final_network.pca.components.double() * final_network.recipe.margin)
        .round(decimals=5)
        .tolist(),
        head=_get_head_template(final_network.recipe, data),
        blendshape_names=blendshape_names,
        any_roll=not final_network.recipe.uses_custom_dataset,
        terms=" ".join(sorted(terms)),
        **graph_specs,
    )
    for name, content in files.items():
        write_atomically(directory / name, content)
    manifest.save(directory)
    return manifest


def _load_checkpoints_by_role(
    directory: Path, members: list[Member] | None
) -> dict[str, list[Checkpoint]]:
    checkpoints_by_role: dict[str, list[Checkpoint]] = {"detector": [], "a": [], "b": []}
    for checkpoint in load_finished_checkpoints(directory):
        checkpoints_by_role[checkpoint.state.recipe.role].append(checkpoint)
    if members:
        member_names = {member.network for member in members}
        checkpoints_by_role["b"] = [
            checkpoint
            for checkpoint in checkpoints_by_role["b"]
            if checkpoint.state.recipe.name in member_names
        ]
        if len(checkpoints_by_role["b"]) < len(member_names):
            raise InvalidInputError(
                f"{directory / MEMBERS_NAME} names a network that has no checkpoint; "
                "run shapestream ensemble again"
            )
    if not (checkpoints_by_role["a"] or checkpoints_by_role["b"]):
        raise InvalidInputError(f"{directory} has no finished checkpoint of model A or B")
    if len(checkpoints_by_role["detector"]) > 1:
        raise InvalidInputError(f"{directory} has several detector checkpoints; keep one")
    return checkpoints_by_role


def _select_blendshapes(checkpoints: list[Checkpoint]) -> list[str]:
    """Return the coefficients that every network predicts well enough on the validation split."""
    return [
        name
        for name in BLENDSHAPE_NAMES
        if all(c.state.validation.get(name, 0) >= _MIN_BLENDSHAPE_CORRELATION for c in checkpoints)
    ]


def _get_head_template(recipe: ShapeRecipe, data: Path) -> HeadTemplate | None:
    if recipe.head or all(source.set != "300w-lp" for source in recipe.sources):
        return recipe.head
    return fit_head_template(PublicDatasets(data, "train").read_300w_lp(), recipe.keypoint_schema)


def _drop_missing_tables(recipe: ShapeRecipe) -> ShapeRecipe:
    """Return `recipe` without the model-labelled tables that are not on this machine."""
    sources = [s for s in recipe.sources if s.set != "model-labelled" or s.table.exists()]
    lookalikes = recipe.lookalikes if recipe.lookalikes and recipe.lookalikes.exists() else None
    return recipe.model_copy(
        update={
            "sources": sources or recipe.sources,
            "lookalikes": lookalikes,
            "blendshape_table": None,
        }
    )


def _export_graphs(
    role: str,
    module: nn.Module,
    inputs: Array,
    precisions: Sequence[Precision],
    on_parity_error: Callable[[ParityError], None] | None,
) -> dict[Precision, bytes]:
    calibration, parity_inputs = (
        inputs[:_CALIBRATION_INPUT_COUNT],
        inputs[_CALIBRATION_INPUT_COUNT:],
    )
    example = torch.from_numpy(parity_inputs[:2])
    outputs, size_step = (
        (module.output_names, None)
        if isinstance(module, Ensemble)
        else (["maps"], DETECTOR_SIZE_STEP)
    )
    graphs: dict[Precision, onnx.ModelProto] = {
        "fp32": convert_to_onnx(fuse_batch_norms(module), example, outputs, size_step)
    }
    if "fp16" in precisions:
        fp16_graph = convert_to_onnx(convert_backbones_to_fp16(module), example, outputs, size_step)
        graphs["fp16"] = store_large_weights_as_fp16(fp16_graph)
    if "int8" in precisions:
        graphs["int8"] = store_large_weights_as_fp16(quantize_to_int8(graphs["fp32"], calibration))
    serialized_graphs = {}
    for precision in precisions:
        try:
            check_parity(module, graphs[precision], precision, parity_inputs, role)
            serialized_graphs[precision] = strip_metadata(graphs[precision]).SerializeToString()
        except ParityError as error:
            if on_parity_error is None or precision == "fp32":
                raise
            on_parity_error(error)
    return serialized_graphs
