"""From an image to predictions: detection, landmark prediction at any roll, and verification.

A face's result does not depend on what else is in its batch.
"""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from shapestream_core.arrays import Array, Rois
from shapestream_core.geometry.rois import boxes_to_rois, get_roi_sizes
from shapestream_core.image.crops import get_max_downscale_factor
from shapestream_core.image.regions import SparseImage
from shapestream_core.model.manifest import ModelManifest
from shapestream_inference.backends.adaptive import AdaptiveBackend
from shapestream_inference.backends.devices import Device
from shapestream_inference.backends.predictions import Predictions, concatenate_predictions
from shapestream_inference.backends.protocol import LandmarkBackend
from shapestream_inference.backends.refinement import rotate_rois
from shapestream_inference.pipeline.detector import Detector, Proposals
from shapestream_inference.pipeline.inputs import CropImages
from shapestream_inference.pipeline.suppression import get_non_overlap_mask, non_max_suppression
from shapestream_inference.pipeline.thresholds import (
    DetectionThresholds,
    combine_logits,
    get_image_thresholds,
)
from shapestream_inference.scheduling.operations import Steps, call_on_host

MIN_FACE_CONFIDENCE = 0.5
"""Below this, a prediction is not a face, and is retried at other rotations."""
FACES_PER_HOST_SLICE = 64
"""The number of faces whose per-face Python code takes about one slice."""

_NO_ROIS = np.empty((0, 2), complex)
_QUARTER_ROTATIONS = np.array([1j, -1, -1j])
_MIN_ROTATED_CONFIDENCE = 0.9
# Model B can be fairly confident on an upside-down face, and the detector's roll can be wrong.
_UPRIGHT_CONFIDENCE = 0.99
# At least two of the three other rotations are wrong, so they exit early.
_ROTATED_EARLY_EXIT_CONFIDENCE = 0.3
_REQUIRED_CROP_FRACTION = 0.92


class LandmarkPipeline:
    def __init__(self, directory: Path, manifest: ModelManifest, device: Device) -> None:
        self.manifest, self._spec = manifest, manifest.final_graph
        self.backend: LandmarkBackend
        if device.backend == "fused":
            # Imported here because onnx adds 0.2 s to the start of a CPU process.
            from shapestream_inference.backends.fused.backend import FusedBackend

            self.backend = FusedBackend(directory, manifest, device)
        else:
            self.backend = AdaptiveBackend(directory, manifest, device)
        self.empty_predictions = self.backend.empty_predictions
        spec = manifest.detector
        self.detector = Detector(directory, manifest, spec, device) if spec else None
        self.runners = self.backend.runners + ([self.detector.runner] if self.detector else [])

    def get_max_downscale_factor(self, face_size: float) -> int:
        """Return the largest factor that keeps a face of `face_size` at the input resolution."""
        half_crop_size = max(face_size, 0) * self._spec.margin / 2
        return get_max_downscale_factor(half_crop_size, self._spec.size)

    def covers_rois(self, image: SparseImage, rois: Rois) -> bool:
        """Return whether the regions of `image` hold the crops of `rois` at enough resolution."""
        margin = self._spec.margin * _REQUIRED_CROP_FRACTION
        return all(
            image.covers_roi(
                center,
                half_size * margin,
                self.get_max_downscale_factor(2.5 * abs(half_size) * margin),
            )
            for center, half_size in rois.tolist()
        )

    def predict_from_boxes(self, images: Sequence[SparseImage], rois: Rois) -> Steps[Predictions]:
        """Predict one face for each pair of image and loose ROI, at any roll."""
        if not len(rois):
            return self.empty_predictions
        predictions = yield from self.backend.predict_from_boxes(images, rois)
        return (yield from self._resolve_roll(images, rois, predictions))

    def predict_from_crops(self, crops: Array) -> Steps[Predictions]:
        """Predict one face per crop of `crops` (N, height, width[, 3]), at any roll."""
        if not len(crops):
            return self.empty_predictions
        images = CropImages(crops, self.manifest.channels)
        predictions = yield from self.backend.predict_from_crops(crops, images)
        if predictions.confidence.min() >= MIN_FACE_CONFIDENCE and not self._spec.turned_views:
            return predictions
        rois = boxes_to_rois(np.array([images[0].box])).repeat(len(crops), axis=0)
        return (yield from self._resolve_roll(images, rois, predictions))

    def predict_tracked(self, image: SparseImage, rois: Rois) -> Steps[Predictions]:
        """Predict one face per ROI, where `rois` come from earlier predictions."""
        if not len(rois):
            return self.empty_predictions
        return (yield from self.backend.predict_tracked([image] * len(rois), rois))

    def detect(
        self,
        image: SparseImage,
        min_face_size: float,
        max_faces: int | None = None,
        known_rois: Rois = _NO_ROIS,
        detection_image: SparseImage | None = None,
        thresholds: DetectionThresholds | None = None,
    ) -> Steps[Predictions]:
        """Return the faces in `image` outside `known_rois`, largest first.

        The detector sees only `detection_image`, if that is given. A model with no detector uses
        the image as the box.
        """
        if self.detector is None:
            return (
                yield from self.predict_from_boxes([image], boxes_to_rois(np.array([image.box])))
            )
        thresholds = thresholds or get_image_thresholds(self.detector.spec)
        cells = yield from self.detector.propose(
            detection_image or image, min_face_size, thresholds.min_score
        )
        # In video, most detections find only the faces that are already tracked.
        if not get_non_overlap_mask(cells.rois, known_rois).any():
            return self.empty_predictions
        best, suppressed = yield from self.detector.suppress(cells)
        faces = yield from self._verify_proposals(image, best, known_rois, thresholds)
        # A face's highest score may come with the wrong size, and then fails verification.
        if len(suppressed.scores):
            known_rois = np.concatenate([known_rois, faces.rois])
            recovered = yield from self._verify_proposals(image, suppressed, known_rois, thresholds)
            faces = concatenate_predictions([faces, recovered])
        return faces.take(np.argsort(-get_roi_sizes(faces.rois))[:max_faces])

    def _verify_proposals(
        self,
        image: SparseImage,
        proposals: Proposals,
        known_rois: Rois,
        thresholds: DetectionThresholds,
    ) -> Steps[Predictions]:
        rois, scores = proposals.take(get_non_overlap_mask(proposals.rois, known_rois))
        if not len(rois):
            return self.empty_predictions
        images, min_confidence = [image] * len(rois), thresholds.get_early_exit_confidence(scores)
        faces = yield from self.backend.predict_from_boxes(images, rois, min_confidence)
        retry_below = np.where(scores >= thresholds.min_rotation_score, _UPRIGHT_CONFIDENCE, 0)
        faces = yield from self._resolve_roll(images, rois, faces, retry_below)
        logits = combine_logits(faces.confidence, scores)
        is_face = faces.confidence >= np.maximum(min_confidence, thresholds.min_confidence)
        is_face &= logits >= thresholds.min_combined_logit
        is_face &= get_non_overlap_mask(faces.rois, known_rois)
        faces = faces.take(is_face)
        suppress = partial(non_max_suppression, faces.rois, logits[is_face])
        kept = yield from call_on_host(suppress, faces.face_count / FACES_PER_HOST_SLICE)
        return faces.take(kept)

    def _resolve_roll(
        self,
        images: Sequence[SparseImage],
        rois: Rois,
        predictions: Predictions,
        retry_below: Array | float = MIN_FACE_CONFIDENCE,
    ) -> Steps[Predictions]:
        """Retry `predictions` with a confidence under `retry_below` at 90-degree rotations.

        Confident faces then get the model's test-time augmentation, if it has any.
        """
        (failed,) = (predictions.confidence < retry_below).nonzero()
        if len(failed) and self.manifest.any_roll:
            rotated = rotate_rois(
                [images[i] for i in failed.tolist()], rois[failed], _QUARTER_ROTATIONS
            )
            min_confidence = np.full(3 * len(failed), _ROTATED_EARLY_EXIT_CONFIDENCE)
            retries = yield from self.backend.predict_from_boxes(*rotated, min_confidence)
            best_rotations = retries.confidence.reshape(-1, 3).argmax(axis=1)
            best = retries.take(best_rotations + 3 * np.arange(len(failed)))
            is_accepted = best.confidence >= _MIN_ROTATED_CONFIDENCE
            is_accepted &= best.confidence > predictions.confidence[failed]
            predictions = predictions.replace_rows(failed[is_accepted], best.take(is_accepted))
        if self._spec.turned_views:
            (confident,) = (predictions.confidence >= MIN_FACE_CONFIDENCE).nonzero()
            if len(confident):
                averaged = yield from self.backend.average_rotations(
                    [images[index] for index in confident.tolist()], predictions.take(confident)
                )
                predictions = predictions.replace_rows(confident, averaged)
        return predictions
