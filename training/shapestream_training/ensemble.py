"""Selecting an ensemble's members on the validation split (Robust FEC-CNN, Algorithm 1)."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from shapestream_core.arrays import Array, Rois
from shapestream_core.errors import InvalidInputError
from shapestream_core.geometry.metrics import compute_nme
from shapestream_core.geometry.rois import crop_to_image, enclosing_square, scale_rois
from shapestream_core.image.crops import crop_roi, to_network_input
from shapestream_core.image.regions import Region
from shapestream_training.checkpoint import load_finished_checkpoints
from shapestream_training.datasets.shape_crops import jitter_roi
from shapestream_training.datasets.sources import read_source
from shapestream_training.hardware import get_training_device
from shapestream_training.networks.ensemble import Ensemble, Member
from shapestream_training.networks.shape_network import ShapeNetwork

Outputs = dict[str, Array]
"""A graph's outputs by name, as `LandmarkGraphSpec` describes them."""
_BATCH_SIZE = 128


class Step(NamedTuple):
    members: list[Member]
    removed: Member | None
    """The member that this step tried to remove; None in the first step."""
    error: float
    accepted: bool


def greedy_ensemble(
    members: Sequence[Member],
    compute_error: Callable[[list[Member]], float],
    tolerance: float = 0.0,
) -> Iterator[Step]:
    """Yield each subset of `members` that is tried. The last accepted one is the ensemble.

    A removal is accepted if it increases the error by at most `tolerance`, which the paper lacks.
    """
    yield (best := Step(list(members), None, compute_error(list(members)), accepted=True))
    accepted = True
    while accepted and len(best.members) > 1:
        for member in best.members:
            remaining = [other for other in best.members if other != member]
            accepted = (error := compute_error(remaining)) <= best.error + tolerance
            yield (step := Step(remaining, member, error, accepted))
            if accepted:
                best = step
                break


def load_b_networks(model_directory: Path) -> dict[str, ShapeNetwork]:
    """Return the finished networks of role B in `model_directory`, by recipe name."""
    checkpoints = load_finished_checkpoints(model_directory)
    trained = (c.build_network() for c in checkpoints if c.state.recipe.role == "b")
    if not (networks := {n.recipe.name: n for n in trained if isinstance(n, ShapeNetwork)}):
        raise InvalidInputError(f"{model_directory} has no finished checkpoint of model B")
    return networks


def list_candidates(networks: dict[str, ShapeNetwork], with_flipped: bool = True) -> list[Member]:
    """Return a member for each network, and a flipped one if the schema has mirror pairs."""
    with_flipped &= all(
        n.recipe.keypoint_schema.mirror_pairs is not None for n in networks.values()
    )
    return [Member(name, flip) for flip in (False, True)[: 1 + with_flipped] for name in networks]


def predict_in_image(
    run: Callable[[Array], Outputs], size: int, margin: float, regions: Sequence[Region], rois: Rois
) -> Outputs:
    """Call `run` on the crop of each pair of region and ROI, and map its points to image pixels."""
    crop_areas = scale_rois(rois, margin)
    crops = [crop_roi(region, area, size) for region, area in zip(regions, crop_areas, strict=True)]
    outputs = run(to_network_input(crops))
    point_names = outputs.keys() & {"points", "pupils"}
    return outputs | {name: crop_to_image(outputs[name], crop_areas) for name in point_names}


def predict_with_member(
    networks: dict[str, ShapeNetwork], member: Member, regions: Sequence[Region], rois: Rois
) -> Outputs:
    """Return `predict_in_image` for one `member`, computed by PyTorch on the training device."""
    device = get_training_device()
    module = Ensemble(networks, [member]).to(device).eval()

    @torch.no_grad()
    def run(crops: Array) -> Outputs:
        batches = [module(batch.to(device)) for batch in torch.from_numpy(crops).split(_BATCH_SIZE)]
        outputs = (torch.cat(parts).cpu().numpy() for parts in zip(*batches, strict=True))
        return dict(zip(module.output_names, outputs, strict=True))

    return predict_in_image(run, module.size, module.margin, regions, rois)


def make_validation_error_function(
    networks: dict[str, ShapeNetwork], members: Sequence[Member], data: Path
) -> Callable[[list[Member]], float]:
    """Return a function from a subset of `members` to its mean NME over the validation sources.

    Each member runs once, and all get the same ROI for a face, as they do when served.
    """
    first_network = next(iter(networks.values()))
    recipe, rng = first_network.recipe, np.random.default_rng(0)
    mean_shape, results = first_network.pca.mean_shape.cpu().numpy(), []
    for source in recipe.validation_sources:
        faces = read_source(source, recipe, data, "validation") * 2
        targets, regions = np.array([f.points for f in faces]), [f.region for f in faces]
        exact_rois = enclosing_square(targets, mean_shape)
        rois = np.array([jitter_roi(rng, roi, recipe.framings[0]) for roi in exact_rois])
        shapes = {m: predict_with_member(networks, m, regions, rois)["points"] for m in members}
        results.append((shapes, targets))

    def compute_error(subset: list[Member]) -> float:
        errors = [
            compute_nme(
                np.mean([shapes[m] for m in subset], axis=0), targets, recipe.keypoint_schema
            )
            for shapes, targets in results
        ]
        return float(np.mean([source_errors.mean() for source_errors in errors]))

    return compute_error
