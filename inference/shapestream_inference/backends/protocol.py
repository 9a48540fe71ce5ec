"""The interface of a landmark backend."""

from collections.abc import Sequence
from typing import Protocol

from shapestream_core.arrays import Array, Rois
from shapestream_core.image.regions import SparseImage
from shapestream_inference.backends.predictions import Predictions
from shapestream_inference.backends.runners import GraphRunner
from shapestream_inference.scheduling.operations import Steps


class LandmarkBackend(Protocol):
    """Runs models A and B. `images` and `rois` (N, 2) are parallel, and N is at least 1."""

    @property
    def runners(self) -> list[GraphRunner]: ...

    @property
    def empty_predictions(self) -> Predictions:
        """No faces, with the columns of this model."""

    def predict_from_boxes(
        self, images: Sequence[SparseImage], rois: Rois, min_confidence: Array | None = None
    ) -> Steps[Predictions]:
        """Predict from loose ROIs, at about their roll.

        A face whose confidence falls below its `min_confidence` (N,) may exit early.
        """

    def predict_from_crops(self, crops: Array, images: Sequence[SparseImage]) -> Steps[Predictions]:
        """Predict one face per crop of `crops` (N, height, width[, 3]), which `images` wraps."""

    def predict_tracked(self, images: Sequence[SparseImage], rois: Rois) -> Steps[Predictions]:
        """Predict from the enclosing squares of earlier predictions, which skips model A."""

    def average_rotations(
        self, images: Sequence[SparseImage], predictions: Predictions
    ) -> Steps[Predictions]:
        """Apply the model's test-time augmentation, unless the prediction included it."""
