"""The last stage of every request: temporal smoothing, head pose and openness, over a batch."""

from collections.abc import Collection
from functools import partial
from typing import NamedTuple

import numpy as np

from shapestream_core.arrays import Array
from shapestream_core.geometry.rois import as_complex
from shapestream_core.model.manifest import ModelManifest
from shapestream_core.model.signals import Signal
from shapestream_inference.backends.predictions import Predictions, concatenate_predictions
from shapestream_inference.pipeline.openness import OpennessEstimator
from shapestream_inference.scheduling.operations import Operation, PreparedBatch, Steps
from shapestream_inference.tracking.config import SmoothingConfig
from shapestream_inference.tracking.smoothing import FilterInput, FilterState, LandmarkFilter
from shapestream_inference.types import FaceBatch

type _Output = tuple[FaceBatch, list[FilterState]]


class _Input(NamedTuple):
    predictions: Predictions
    omit: Collection[Signal]
    filters: list[FilterInput]


class Postprocessor:
    """Implements `Stage`. The faces of all streams are smoothed by the same array operations."""

    capacity = 512

    def __init__(self, manifest: ModelManifest, config: SmoothingConfig) -> None:
        self._head = manifest.head
        self._filter = LandmarkFilter(manifest.scheme, config)
        self._openness = OpennessEstimator(manifest) if manifest.scheme.openings else None

    def process(
        self,
        predictions: Predictions,
        omit: Collection[Signal],
        filters: list[FilterInput] | None = None,
    ) -> Steps[_Output]:
        """Return the final faces. With one of `filters` per face, also their new filter states."""
        item = _Input(predictions, omit, filters or [])
        output: _Output = yield Operation(self, item, predictions.face_count or 1)
        return output

    def get_worker(self, size: float) -> None:
        return None

    def prepare(self, inputs: list[_Input]) -> PreparedBatch:
        return PreparedBatch(partial(self._process_batch, inputs), lambda outputs: outputs)

    def _process_batch(self, inputs: list[_Input]) -> list[_Output]:
        predictions = concatenate_predictions([item.predictions for item in inputs])
        states: list[FilterState] = []
        if filters := [entry for item in inputs for entry in item.filters]:
            flags = [bool(i.filters) for i in inputs for _ in range(i.predictions.face_count)]
            if all(flags):
                predictions, states = self._filter.update(predictions, filters)
            else:
                tracked = np.flatnonzero(flags)
                smoothed, states = self._filter.update(predictions.take(tracked), filters)
                predictions = predictions.replace_rows(tracked, smoothed)
        faces = self._compute_signals(predictions, inputs)

        outputs, row, state_index = [], 0, 0
        for item in inputs:
            rows = slice(row, row := row + item.predictions.face_count)
            part = faces
            if len(inputs) > 1:
                part = FaceBatch(*[None if array is None else array[rows] for array in faces])  # type: ignore[arg-type]
            if item.omit:
                part = part._replace(**dict.fromkeys(item.omit))  # type: ignore[arg-type]
            state_rows = slice(state_index, state_index := state_index + len(item.filters))
            outputs.append((part, states[state_rows]))
        return outputs

    def _compute_signals(self, predictions: Predictions, inputs: list[_Input]) -> FaceBatch:
        needs_pose = any("pose" not in item.omit for item in inputs)
        needs_openness = any("openness" not in item.omit for item in inputs)
        points, _, confidence, visibility, pupils, blendshapes = predictions
        shapes, head = as_complex(points), None
        pose: Array | None = None
        openness: Array | None = None
        if self._head and (needs_pose or needs_openness):
            head = self._head.fit(shapes)
            pose = self._head.get_angles(head).astype(np.float32) if needs_pose else None
        if self._openness and needs_openness:
            openness = self._openness.estimate(shapes, visibility, head).astype(np.float32)
        return FaceBatch(
            points.astype(np.float32),
            confidence,
            visibility,
            pose,
            openness,
            pupils.astype(np.float32) if pupils.shape[1] else None,
            blendshapes.astype(np.float32) if blendshapes.shape[1] else None,
        )
