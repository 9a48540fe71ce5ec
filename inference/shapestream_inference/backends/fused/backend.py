"""The fused backend: models A and B and the resampling between them run as one graph."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from shapestream_core.arrays import Array, Rois
from shapestream_core.geometry.rois import boxes_to_rois
from shapestream_core.image.regions import SparseImage
from shapestream_core.model.manifest import ModelManifest
from shapestream_inference.backends.devices import Device
from shapestream_inference.backends.fused.canvas import CanvasLayout
from shapestream_inference.backends.fused.device_runner import DeviceRunner
from shapestream_inference.backends.fused.graphs import INITIAL_CONFIDENCE, compose_fused_graph
from shapestream_inference.backends.predictions import (
    Predictions,
    concatenate_predictions,
    decode_outputs,
)
from shapestream_inference.backends.refinement import (
    MIN_TRACKED_SHIFT,
    NetworkStage,
    get_crop_weight,
    refine_until_converged,
)
from shapestream_inference.backends.runners import GraphRunner, load_graph, select_graph_file
from shapestream_inference.backends.warmup import render_mean_shape
from shapestream_inference.scheduling.operations import Operation, PreparedBatch, Steps

_MAX_BOX_SHIFT = 0.2
"""A face further than this from its box, as a fraction of its size, may extend past the canvas."""
_MAX_PATCHES = 64
"""The patches that the host extracts in about one slice."""


class _Input(NamedTuple):
    source: Array | Sequence[SparseImage]
    """Crops that are copied as they are, or the image of each ROI."""
    rois: Rois
    min_confidence: Array | None


class FusedBackend:
    """Implements `LandmarkBackend` with the fewest host steps, which suits a GPU.

    Boxes and crops take the fused graph. A tracked face needs only model B, on its exact crop.
    """

    def __init__(self, directory: Path, manifest: ModelManifest, device: Device) -> None:
        spec, self._layout = manifest.final_graph, CanvasLayout(manifest)
        self.tracked_stage = NetworkStage(
            load_graph(directory, manifest, spec, device), spec, manifest
        )
        self.empty_predictions = self.tracked_stage.empty_predictions
        paths = [select_graph_file(directory, s, device)[0] for s in (manifest.a, manifest.b) if s]
        self.runner = DeviceRunner(
            compose_fused_graph(manifest, paths, self._layout),
            f"the fused graph of {directory.name}",
            self.tracked_stage.runner.precision,
            device,
            self._create_example(manifest),
            output_unit=0.5,
        )
        self.runners: list[GraphRunner] = [self.runner, self.tracked_stage.runner]
        self.capacity, self.get_worker = self.runner.capacity, self.runner.get_worker

    def predict_from_boxes(
        self, images: Sequence[SparseImage], rois: Rois, min_confidence: Array | None = None
    ) -> Steps[Predictions]:
        first_pass = yield from self._predict(images, rois, min_confidence)
        return (yield from self._recenter(images, rois, first_pass, min_confidence))

    def predict_from_crops(self, crops: Array, images: Sequence[SparseImage]) -> Steps[Predictions]:
        count, height, width = crops.shape[:3]
        rois = boxes_to_rois(np.array([[-0.5, -0.5, width - 0.5, height - 0.5]])).repeat(count, 0)
        source = crops if self._layout.can_hold(width, height) else images
        first_pass = yield from self._predict(source, rois)
        return (yield from self._recenter(images, rois, first_pass))

    def predict_tracked(self, images: Sequence[SparseImage], rois: Rois) -> Steps[Predictions]:
        return self.tracked_stage.refine(images, rois, min_shift=MIN_TRACKED_SHIFT)

    def average_rotations(
        self, images: Sequence[SparseImage], predictions: Predictions
    ) -> Steps[Predictions]:
        yield from ()  # the fused graph has averaged them
        return predictions

    def prepare(self, inputs: list[_Input]) -> PreparedBatch:
        """Implements `Stage`: fill one canvas per ROI."""
        layout, counts = self._layout, [len(item.rois) for item in inputs]
        count, start = sum(counts), 0
        canvases = layout.allocate(self.runner.get_padded_size(count))
        canvases[count:] = 0
        canvas_rois = np.empty((count, 2), complex)
        for source, rois, _ in inputs:
            rows = slice(start, start := start + len(rois))
            if isinstance(source, np.ndarray):
                center = layout.write_crops(canvases[rows], self._convert_channels(source))
                canvas_rois[rows] = center, layout.size / 2
            else:
                canvas_rois[rows] = [
                    layout.write_patch(canvas, image.select_region(roi), roi)
                    for canvas, image, roi in zip(canvases[rows], source, rois, strict=True)
                ]
        rois = np.concatenate([item.rois for item in inputs])
        layout.write_rois(canvases[:count], rois, canvas_rois)

        def finish(outputs: dict[str, Array]) -> list[Predictions]:
            predictions = decode_outputs(outputs, canvas_rois, self.tracked_stage.mean_shape)
            parts, start = predictions.split(counts), 0
            for item, part in zip(inputs, parts, strict=True):
                rows = slice(start, start := start + part.face_count)
                # As in the adaptive backend, model A alone can reject a proposal.
                if item.min_confidence is not None and INITIAL_CONFIDENCE in outputs:
                    initial = outputs[INITIAL_CONFIDENCE][rows]
                    np.copyto(part.confidence, initial, where=initial < item.min_confidence)
            return parts

        return PreparedBatch(partial(self.runner.run, canvases, count), finish)

    def _predict(
        self, source: Array | Sequence[SparseImage], rois: Rois, min_confidence: Array | None = None
    ) -> Steps[Predictions]:
        # A patch counts as several crops, so that a full batch of either takes about one slice.
        weight = 1
        if not isinstance(source, np.ndarray):
            weight = max(
                self.capacity // _MAX_PATCHES, get_crop_weight(source, rois, self.capacity)
            )
        parts, step = [], self.capacity // weight
        for start in range(0, len(rois), step):
            rows = slice(start, start + step)
            limits = None if min_confidence is None else min_confidence[rows]
            item = _Input(source[rows], rois[rows], limits)
            parts.append((yield Operation(self, item, weight * len(item.rois))))
        return concatenate_predictions(parts)

    def _recenter(
        self,
        images: Sequence[SparseImage],
        rois: Rois,
        first_pass: Predictions,
        min_confidence: Array | None = None,
    ) -> Steps[Predictions]:
        """Predict again, on a new canvas, each face that was far from its box."""
        return refine_until_converged(
            self._predict, images, rois, 2, _MAX_BOX_SHIFT, min_confidence, first_pass
        )

    def _convert_channels(self, crops: Array) -> Array:
        count, height, width = crops.shape[:3]
        if crops.ndim == 4 and self._layout.channels == 1:
            gray = cv2.cvtColor(crops.reshape(-1, width, 3), cv2.COLOR_BGR2GRAY)
            return gray.reshape(count, height, width)
        return crops[..., None] if crops.ndim == 3 and self._layout.channels == 3 else crops

    def _create_example(self, manifest: ModelManifest) -> Array:
        layout = self._layout
        canvases, margin = layout.allocate(1), layout.size / layout.face_size
        canvases[0, :-1], canvases[0, -1] = render_mean_shape(manifest, layout.size, margin), 0
        layout.write_rois(canvases, np.array([[0j, 1 / margin]]), np.array([[0j, 1]]))
        return np.asarray(canvases[0])
