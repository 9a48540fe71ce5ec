"""Landmark networks as scheduler stages, and the loop that repeats one until its ROI converges."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from shapestream_core.arrays import Array, Rois
from shapestream_core.geometry.rois import center_shape, get_roi_shifts
from shapestream_core.image.crops import crop_roi
from shapestream_core.image.regions import SparseImage
from shapestream_core.model.manifest import LandmarkGraphSpec, ModelManifest
from shapestream_inference.backends.predictions import (
    Predictions,
    concatenate_predictions,
    decode_outputs,
)
from shapestream_inference.backends.runners import GraphRunner
from shapestream_inference.scheduling.operations import Operation, PreparedBatch, Steps

DEFAULT_PASSES_A, DEFAULT_PASSES_B = 1, 3
MIN_TRACKED_SHIFT = 0.04
"""In video the next frame refines further, so a smaller ROI shift never causes another pass."""
_CROPPED_PIXELS_PER_SLICE = 10e6

type Predictor = Callable[[Sequence[SparseImage], Rois], Steps[Predictions]]


class NetworkStage:
    """One pass of model A or B: crop each ROI, run the graph, and map the points back."""

    def __init__(self, runner: GraphRunner, spec: LandmarkGraphSpec, manifest: ModelManifest):
        self.runner, self.spec = runner, spec
        self.capacity, self.get_worker = runner.capacity, runner.get_worker
        self.mean_shape = center_shape(np.array(manifest.mean_shape))
        self._crop_scale = np.array([1, spec.margin], complex)
        self.max_passes = spec.passes or (
            DEFAULT_PASSES_A if spec is manifest.a else DEFAULT_PASSES_B
        )
        no_outputs = {name: array[:0] for name, array in runner.warmup_outputs.items()}
        self.empty_predictions = decode_outputs(
            no_outputs, np.empty((0, 2), complex), self.mean_shape
        )

    def prepare(self, inputs: list[tuple[Sequence[SparseImage], Rois]]) -> PreparedBatch:
        counts = [len(rois) for _, rois in inputs]
        rois = inputs[0][1] if len(inputs) == 1 else np.concatenate([rois for _, rois in inputs])
        crop_rois, size = rois * self._crop_scale, self.spec.size
        images = [image for images, _ in inputs for image in images]
        crops = [
            crop_roi(image.select_region(roi), roi, size)
            for image, roi in zip(images, crop_rois, strict=True)
        ]
        return PreparedBatch(
            partial(self.runner.run, self.runner.stack(crops), len(crops)),
            lambda outputs: decode_outputs(outputs, crop_rois, self.mean_shape).split(counts),
        )

    def predict(self, images: Sequence[SparseImage], rois: Rois) -> Steps[Predictions]:
        """Run one pass on each pair of image and ROI."""
        parts, weight = [], get_crop_weight(images, rois, self.capacity)
        for start in range(0, len(rois), step := self.capacity // weight):
            rows = slice(start, start + step)
            item = images[rows], rois[rows]
            parts.append((yield Operation(self, item, weight * len(item[1]))))
        return concatenate_predictions(parts)

    def refine(
        self,
        images: Sequence[SparseImage],
        rois: Rois,
        min_confidence: Array | None = None,
        min_shift: float = 0.0,
    ) -> Steps[Predictions]:
        """Run passes until convergence, with the model's threshold or a larger `min_shift`."""
        max_shift = max(self.spec.settled_shift, min_shift)
        return refine_until_converged(
            self.predict, images, rois, self.max_passes, max_shift, min_confidence
        )


def refine_until_converged(
    predict: Predictor,
    images: Sequence[SparseImage],
    rois: Rois,
    max_passes: int,
    max_shift: float,
    min_confidence: Array | None = None,
    first_pass: Predictions | None = None,
) -> Steps[Predictions]:
    """The bounding-box-invariant pass (Robust FEC-CNN, section 3.2).

    The paper crops again once. This repeats `predict` in the previous prediction's enclosing square
    until that moves by at most `max_shift` of its size, for at most `max_passes` passes. A face
    below its `min_confidence` (N,) exits early. `first_pass` is the result for `rois`, if known.
    """
    predictions = first_pass or (yield from predict(images, rois))
    for _ in range(max_passes - 1):
        shifts = get_roi_shifts(rois, predictions.rois)
        active = [index for index, shift in enumerate(shifts) if shift > max_shift]
        if active and min_confidence is not None:
            is_confident = (predictions.confidence >= min_confidence).tolist()
            active = [index for index in active if is_confident[index]]
        if not active:
            break
        rois = predictions.rois
        refined = yield from predict([images[index] for index in active], rois[active])
        predictions = predictions.replace_rows(active, refined)
    return predictions


def get_crop_weight(images: Sequence[SparseImage], rois: Rois, capacity: int) -> int:
    """Return how much of a batch's `capacity` each face uses. Downscaling a huge ROI is slow."""
    image = images[0]
    if (pixel_count := image.width * image.height) * capacity <= _CROPPED_PIXELS_PER_SLICE:
        return 1
    roi_size = 2 * max(map(abs, rois[:, 1].tolist())) / image.regions[0].scale
    fraction = min(pixel_count, 2 * roi_size**2) / _CROPPED_PIXELS_PER_SLICE
    return min(max(int(fraction * capacity), 1), capacity)


def rotate_rois(
    images: Sequence[SparseImage], rois: Rois, rotations: Array
) -> tuple[list[SparseImage], Rois]:
    """Repeat each image and ROI for all `rotations`, complex numbers of length 1."""
    rotated = np.repeat(rois[:, None], len(rotations), axis=1)
    rotated[..., 1] *= rotations
    return [image for image in images for _ in rotations], rotated.reshape(-1, 2)
