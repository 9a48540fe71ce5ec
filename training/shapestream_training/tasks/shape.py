"""Training a shape network: its data, its loss and its validation metrics."""

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from shapestream_core.geometry.metrics import compute_nme
from shapestream_core.model.schema import KeypointSchema
from shapestream_training.blendshapes import BLENDSHAPE_NAMES
from shapestream_training.datasets.public_sets import PublicDatasets
from shapestream_training.datasets.shape_crops import Sample, ShapeCrops
from shapestream_training.datasets.shapes import align_shapes, align_shapes_by_eyes, flip_points
from shapestream_training.datasets.sources import read_scenes, read_source, read_training_faces
from shapestream_training.networks.correction import select_harmless_candidate
from shapestream_training.networks.shape_network import ShapeNetwork, ShapeOutput
from shapestream_training.recipe import ShapeRecipe
from shapestream_training.tasks.protocol import Batch, collate, get_device

# Loss weights, relative to the last stage's point loss.
_EARLIER_STAGE_WEIGHT = 0.4
_VISIBILITY_WEIGHT = 0.04
_PUPIL_WEIGHT = 0.12
_BLENDSHAPE_WEIGHT = 0.15
# The weight of a hidden point in the error that sets the confidence target.
_HIDDEN_POINT_WEIGHT = 0.15
# MediaPipe never activates some coefficients, such as cheekPuff. Their correlation counts as 0.
_MIN_BLENDSHAPE_PEAK = 0.1
_MAX_CORRECTION_SAMPLES = 4000
_CORRECTION_GAINS = tuple(index / 10 for index in range(11))


def _get_distances(offsets: Tensor) -> Tensor:
    return (offsets.square().sum(-1) + 1e-6).sqrt()


_POINT_LOSSES: dict[str, Callable[[Tensor], Tensor]] = {
    "distance": _get_distances,
    "l1": lambda errors: errors.abs().mean(-1),
    "mse": lambda errors: errors.square().mean(-1),
}


def _make_anchor_matrix(schema: KeypointSchema) -> Tensor:
    """Return the (points, points) map from each point to its anchor group's mean, or to 0."""
    matrix = torch.zeros(schema.point_count, schema.point_count)
    for group in map(torch.tensor, schema.anchors):
        matrix[group[:, None], group] = 1 / len(group)
    return matrix


def make_shape_crops(recipe: ShapeRecipe, data: Path) -> ShapeCrops:
    """Load the training data of `recipe` from the data directory `data`."""
    faces = [read_training_faces(source, recipe, data) for source in recipe.sources]
    face_scenes, backgrounds = read_scenes(recipe, data, "train")
    datasets = PublicDatasets(data, "train", recipe.channels)
    hard_negatives = datasets.read_table_faces(recipe.lookalikes, 68) if recipe.lookalikes else []
    scenes = backgrounds if recipe.uses_custom_dataset else backgrounds + face_scenes
    return ShapeCrops(recipe, faces, scenes, hard_negatives)


class ShapeTask:
    def __init__(self, recipe: ShapeRecipe, data: Path) -> None:
        self.samples = crops = make_shape_crops(recipe, data)
        self._data = data
        self._schema = schema = crops.schema
        self.network = ShapeNetwork(recipe, pretrained=True)
        if recipe.level_by == "eyes":
            aligned = align_shapes_by_eyes(crops.shapes, crops.mean_shape, schema)
        else:
            aligned = align_shapes(crops.shapes, crops.mean_shape)
        if schema.mirror_pairs is not None:
            aligned = np.concatenate([aligned, flip_points(aligned, schema)])
        self.network.pca.fit(torch.from_numpy(aligned / recipe.margin))

        rng = np.random.default_rng(0)
        self._validation_samples = [
            [crops.crop_unaugmented(rng, face) for face in faces * 2]
            for source in recipe.validation_sources
            for faces in [read_source(source, recipe, data, "validation")]
        ]

    @cached_property
    def _anchor_matrix(self) -> Tensor:
        return _make_anchor_matrix(self._schema).to(get_device(self.network))

    @cached_property
    def _lid_indices(self) -> tuple[Tensor, Tensor]:
        """The indices of the upper eyelids' points, and of the lower points opposite them."""
        device, eyelids = get_device(self.network), self._schema.eyelids
        upper = [index for lids in eyelids for index in lids.upper]
        lower = [index for lids in eyelids for index in lids.lower]
        return torch.tensor(upper, device=device).long(), torch.tensor(lower, device=device).long()

    def compute_loss(self, batch: Batch) -> Tensor:
        """Return every stage's normalized point error (Robust FEC-CNN, eq. 4) plus the head losses.

        The paper divides by the eye distance, which vanishes on profiles. This divides by the size
        of the enclosing square.
        """
        crops, points, roi_sizes, weights, visibility, visibility_weights, *other_targets = batch
        blendshapes, anchors_only = other_targets
        recipe, count = self.network.recipe, self._schema.point_count
        output: ShapeOutput = self.network(crops)
        roi_sizes = roi_sizes[:, None, None]
        errors = (torch.stack(output.shapes) - points[:, :count]) / roi_sizes
        if any(source.set == "mtfl" for source in recipe.sources):
            errors = torch.where(
                anchors_only[:, None, None] > 0, self._anchor_matrix @ errors, errors
            )
        stage_losses = (_POINT_LOSSES[recipe.loss](errors) * weights[:, :count]).mean((1, 2))
        loss: Tensor = stage_losses[-1] + _EARLIER_STAGE_WEIGHT * stage_losses[:-1].sum()
        if not recipe.has_confidence_head:
            return loss

        if output.pupils is not None:
            distances = _get_distances((output.pupils - points[:, count:]) / roi_sizes)
            loss = loss + _PUPIL_WEIGHT * (distances * weights[:, count:]).mean()
        if output.blendshape_logits is not None:
            loss = loss + _BLENDSHAPE_WEIGHT * binary_cross_entropy_with_logits(
                output.blendshape_logits, blendshapes.nan_to_num(), blendshapes.isfinite().float()
            )
        weights, visibility = weights[:, :count], visibility[:, :count]
        if self._schema.eyelids:
            upper, lower = self._lid_indices
            gap_errors = errors[-1].index_select(1, upper) - errors[-1].index_select(1, lower)
            gap_weights = (weights * visibility).index_select(1, upper)
            loss = loss + recipe.lid_weight * (_get_distances(gap_errors) * gap_weights).mean()
        # With the small constant, a negative crop's error is the mean over all points.
        error_weights = (weights > 0) * visibility.clamp(min=_HIDDEN_POINT_WEIGHT) + 1e-6
        error = (_get_distances(errors[-1].detach()) * error_weights).sum(1) / error_weights.sum(1)
        confidence_loss = binary_cross_entropy_with_logits(
            output.confidence_logits, torch.sigmoid((1 - error / recipe.doubtful_error) * 9)
        )
        visibility_loss = binary_cross_entropy_with_logits(
            output.visibility_logits, visibility, visibility_weights[:, :count]
        )
        return (
            loss + recipe.confidence_weight * confidence_loss + _VISIBILITY_WEIGHT * visibility_loss
        )

    def validate(self) -> dict[str, float]:
        """Return the mean of the validation sources' NMEs, and with several sources each one's.

        A network with a blendshape head also gets each coefficient's correlation with its labels.
        """
        errors, blendshapes = [], []
        for samples in self._validation_samples:
            shapes, blendshape_logits = self._predict(samples)
            errors.append(self._compute_mean_nme(shapes, samples))
            if blendshape_logits is not None:
                labels = np.array([sample.blendshapes for sample in samples])
                blendshapes.append(np.stack([blendshape_logits.sigmoid().cpu().numpy(), labels]))
        metrics = {"nme": float(np.mean(errors))}
        if len(errors) > 1:
            sources = self.network.recipe.validation_sources
            metrics |= {f"nme_{s.set}": error for s, error in zip(sources, errors, strict=True)}
        if blendshapes:
            pairs = np.concatenate(blendshapes, axis=1)
            pairs = pairs[:, np.isfinite(pairs[1, :, 0])]
            is_used = pairs[1].max(axis=0, initial=0) >= _MIN_BLENDSHAPE_PEAK
            pairs = (pairs - pairs.mean(axis=1, keepdims=True)) / (
                pairs.std(1, keepdims=True) + 1e-9
            )
            correlations = (pairs.prod(axis=0).mean(axis=0) * is_used).round(3).tolist()
            metrics |= dict(zip(BLENDSHAPE_NAMES, correlations, strict=True))
        return metrics

    def finish(self) -> None:
        """Fit the correction, on unflipped faces and on labels without their `label_shift`."""
        if (correction := self.network.correction) is None:
            return
        recipe, rng = self.network.recipe, np.random.default_rng(0)
        sources = [read_source(s, recipe, self._data, "train") for s in recipe.validation_sources]
        count = min(_MAX_CORRECTION_SAMPLES, *map(len, sources))
        samples = [
            self.samples.crop_unaugmented(rng, faces[index * len(faces) // count])
            for faces in sources
            for index in range(count)
        ]
        _, points, _, known, *_ = collate(samples, get_device(self.network))
        (shapes, _), (upper, lower) = self._predict(samples), self._lid_indices
        residuals = (points[:, : shapes.shape[1]] - shapes) * known[:, : shapes.shape[1], None]
        # The lids move together; otherwise the correction would undo `lid_bias`.
        residuals[:, upper] = residuals[:, lower] = (residuals[:, upper] + residuals[:, lower]) / 2
        correction.fit(shapes, residuals)

        errors = []
        for samples in self._validation_samples:
            shapes, _ = self._predict(samples)
            candidates = (shapes.lerp(correction(shapes), gain) for gain in _CORRECTION_GAINS)
            errors.append([self._compute_mean_nme(points, samples) for points in candidates])
        correction.scale(_CORRECTION_GAINS[select_harmless_candidate(np.array(errors))])

    def _compute_mean_nme(self, shapes: Tensor, samples: Sequence[Sample]) -> float:
        count = self._schema.point_count
        targets = np.array([sample.points[:count] for sample in samples])
        targets[np.array([sample.point_weights[:count] for sample in samples]) == 0] = np.nan
        return float(compute_nme(shapes.cpu().numpy(), targets, self._schema).mean())

    def _predict(self, samples: Sequence[Sample]) -> tuple[Tensor, Tensor | None]:
        """Return the final shapes and the blendshape logits."""
        crops = collate(samples, get_device(self.network))[0]
        outputs = [self.network(batch) for batch in crops.split(64)]
        logits = [out.blendshape_logits for out in outputs if out.blendshape_logits is not None]
        return torch.cat([out.shapes[-1] for out in outputs]), torch.cat(logits) if logits else None
