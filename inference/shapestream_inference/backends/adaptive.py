"""The adaptive backend: each pass is cropped on the host, and only unconverged faces repeat it."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from shapestream_core.arrays import Array, Rois
from shapestream_core.geometry.rois import as_complex, boxes_to_rois, enclose_complex_shapes
from shapestream_core.image.regions import SparseImage
from shapestream_core.model.manifest import ModelManifest
from shapestream_inference.backends.devices import Device
from shapestream_inference.backends.predictions import Predictions
from shapestream_inference.backends.refinement import MIN_TRACKED_SHIFT, NetworkStage, rotate_rois
from shapestream_inference.backends.runners import load_graph
from shapestream_inference.scheduling.operations import Steps


class AdaptiveBackend:
    """Implements `LandmarkBackend` with the least computation, which suits a CPU."""

    def __init__(self, directory: Path, manifest: ModelManifest, device: Device) -> None:
        *first, self.final_stage = (
            NetworkStage(load_graph(directory, manifest, spec, device), spec, manifest)
            for spec in (manifest.a, manifest.b)
            if spec
        )
        self.initial_stage = first[0] if first else None
        self.runners = [stage.runner for stage in (*first, self.final_stage)]
        self.empty_predictions = self.final_stage.empty_predictions

    def predict_from_boxes(
        self, images: Sequence[SparseImage], rois: Rois, min_confidence: Array | None = None
    ) -> Steps[Predictions]:
        if self.initial_stage is None:
            return (yield from self.final_stage.refine(images, rois, min_confidence))
        initial = yield from self.initial_stage.refine(images, rois, min_confidence)
        if min_confidence is None:
            return (yield from self.final_stage.refine(images, initial.rois))
        # A face that exits after model A lacks the outputs that only model B has.
        empty, count = self.empty_predictions, len(rois)
        initial = initial._replace(
            pupils=np.full((count, *empty.pupils.shape[1:]), np.nan),
            blendshapes=np.full((count, *empty.blendshapes.shape[1:]), np.nan, np.float32),
        )
        if not len(active := np.flatnonzero(initial.confidence >= min_confidence)):
            return initial
        refined = yield from self.final_stage.refine(
            [images[index] for index in active.tolist()],
            initial.rois[active],
            min_confidence[active],
        )
        return initial.replace_rows(active, refined)

    def predict_from_crops(self, crops: Array, images: Sequence[SparseImage]) -> Steps[Predictions]:
        rois = boxes_to_rois(np.array([images[0].box])).repeat(len(crops), axis=0)
        return self.predict_from_boxes(images, rois)

    def predict_tracked(self, images: Sequence[SparseImage], rois: Rois) -> Steps[Predictions]:
        return self.final_stage.refine(images, rois, min_shift=MIN_TRACKED_SHIFT)

    def average_rotations(
        self, images: Sequence[SparseImage], predictions: Predictions
    ) -> Steps[Predictions]:
        stage, count = self.final_stage, predictions.face_count
        rotations = np.exp(1j * np.radians(stage.spec.turned_views))
        views = yield from stage.predict(*rotate_rois(images, predictions.rois, rotations))

        def average(original: Array, rotated: Array) -> Array:
            total = original + rotated.reshape(count, len(rotations), *rotated.shape[1:]).sum(1)
            return np.asarray(total / (1 + len(rotations)))

        points = average(predictions.points, views.points)
        return predictions._replace(
            points=points,
            rois=enclose_complex_shapes(as_complex(points), stage.mean_shape),
            pupils=average(predictions.pupils, views.pupils),
        )
