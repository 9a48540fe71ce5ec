"""The inference engine: requests as plain values in, `FaceBatch` arrays out.

Each request method returns a coroutine (`Steps`). Run one with `run_steps`, or wrap many in `Job`s
for a scheduler to batch. Invalid input raises when the coroutine runs, not when it is created.
"""

import math
from collections.abc import Collection
from pathlib import Path

import numpy as np

from shapestream_core.arrays import Array
from shapestream_core.errors import InvalidInputError, LimitError
from shapestream_core.limits import Limits
from shapestream_core.model.detection_defaults import get_default_min_face_size
from shapestream_core.model.manifest import ModelManifest
from shapestream_core.model.signals import Signal
from shapestream_inference.backends.devices import Device
from shapestream_inference.pipeline.inputs import get_box_rois, get_min_box_size, load_image
from shapestream_inference.pipeline.landmarks import LandmarkPipeline
from shapestream_inference.pipeline.postprocessing import Postprocessor
from shapestream_inference.scheduling.operations import Steps
from shapestream_inference.tracking.clock import FrameClock
from shapestream_inference.tracking.config import TrackerConfig
from shapestream_inference.tracking.frames import track_boxes, track_frame
from shapestream_inference.tracking.tracker import Tracker
from shapestream_inference.types import (
    DetectionOptions,
    FaceBatch,
    ImageInput,
    ImageRegions,
    ImageResult,
    TrackOptions,
)

_MAX_SMOOTHING = 100
_MAX_FIRST_ID = 1 << 62


class Engine:
    """One model on one device. It holds no per-request state, and threads may share it."""

    def __init__(self, directory: Path, device: Device, limits: Limits | None = None) -> None:
        """Load and warm up the model in `directory`; raise `SetupError` if that fails."""
        self.manifest = ModelManifest.load(directory)
        self.limits = limits or Limits()
        self.tracker_config = TrackerConfig()
        self.pipeline = LandmarkPipeline(directory, self.manifest, device)
        self.postprocessor = Postprocessor(self.manifest, self.tracker_config.smoothing)

    @property
    def precision(self) -> str:
        return self.pipeline.backend.runners[-1].precision

    def locate(
        self, source: ImageInput, options: DetectionOptions, omit: Collection[Signal] = ()
    ) -> Steps[ImageResult]:
        """Predict one face per box, in order; without boxes, all detected faces, largest first."""
        validate_detection_options(options)

        def get_max_factor(width: int, height: int) -> float:
            size = get_min_box_size(source, width, height, self.manifest)
            if size is None:
                size = options.min_face_size or get_default_min_face_size(width, height, False)
            return self.pipeline.get_max_downscale_factor(min(size, width))

        image, seconds = yield from load_image(source, self.manifest, self.limits, get_max_factor)
        rois = get_box_rois(source, image)
        if rois is None:
            size = options.min_face_size or get_default_min_face_size(
                image.width, image.height, video=False
            )
            predictions = yield from self.pipeline.detect(image, size, options.max_faces)
        else:
            predictions = yield from self.pipeline.predict_from_boxes([image] * len(rois), rois)
        faces, _ = yield from self.postprocessor.process(predictions, omit)
        return ImageResult(image.width, image.height, faces, None, seconds)

    def locate_crops(self, crops: Array, omit: Collection[Signal] = ()) -> Steps[FaceBatch]:
        """Predict one face per crop, in crop pixels.

        `crops` is uint8, (N, height, width) for gray or (N, height, width, 3) for BGR, and must not
        change until the coroutine has finished. Each crop is the box of a face.
        """
        if crops.dtype != np.uint8 or crops.shape[3:] not in ((), (3,)) or crops.ndim < 3:
            raise InvalidInputError(
                f"crops must be uint8 of shape (N, height, width) or (N, height, width, 3), "
                f"not {crops.dtype} of shape {crops.shape}"
            )
        count, height, width = crops.shape[:3]
        if not (width and height):
            raise InvalidInputError(f"the crops are empty: {width}x{height} pixels")
        if count > (max_count := self.limits.crops_per_message):
            raise LimitError(f"the batch has {count} crops; the limit is {max_count}")
        if width * height > (max_pixels := self.limits.picture_pixels):
            raise LimitError(f"a crop has {width}x{height} pixels; the limit is {max_pixels}")
        predictions = yield from self.pipeline.predict_from_crops(crops)
        faces, _ = yield from self.postprocessor.process(predictions, omit)
        return faces

    def open_stream(self, options: TrackOptions) -> VideoStream:
        """Start tracking a video. Raises `InvalidInputError` if `options` are invalid."""
        return VideoStream(self, options)


class VideoStream:
    """The state of one video. Its frames must run one after another; see `Job(stream=...)`."""

    def __init__(self, engine: Engine, options: TrackOptions) -> None:
        validate_detection_options(options.detection)
        if not 0 <= options.smoothing <= _MAX_SMOOTHING:
            raise InvalidInputError(
                f"smoothing must be from 0 to {_MAX_SMOOTHING}, not {options.smoothing}"
            )
        if options.first_id > _MAX_FIRST_ID:
            raise InvalidInputError(
                f"first_id must be at most {_MAX_FIRST_ID}, not {options.first_id}"
            )
        self._engine, self._options = engine, options
        self._clock = FrameClock()
        self._tracker = Tracker(engine.tracker_config, options.first_id)

    def track(self, source: ImageInput, timestamp: float) -> Steps[ImageResult]:
        """Track the faces in the frame at `timestamp` seconds. They are ordered by id or by box.

        The frame updates a copy of the tracker, which is committed last. A frame that fails or is
        cancelled therefore leaves the tracks unchanged.
        """
        engine, options, tracker = self._engine, self._options, self._tracker.copy()
        pipeline, time = engine.pipeline, self._clock.get_time(timestamp)
        has_boxes = source.whole_image or source.boxes is not None
        can_resend = options.can_resend and type(source.content) is ImageRegions and not has_boxes

        def get_min_face_size(width: int, height: int) -> float:
            return options.detection.min_face_size or get_default_min_face_size(width, height, True)

        def get_max_factor(width: int, height: int) -> float:
            size = get_min_box_size(source, width, height, engine.manifest)
            size = get_min_face_size(width, height) if size is None else size
            if not has_boxes and (tracked_size := tracker.get_min_roi_size()) < math.inf:
                will_detect = pipeline.detector and tracker.is_detection_due(time)
                size = min(size, tracked_size) if will_detect else tracked_size
            return pipeline.get_max_downscale_factor(min(size, width))

        min_rows = math.inf if has_boxes else tracker.get_min_decoded_rows(time)
        image, seconds = yield from load_image(
            source, engine.manifest, engine.limits, get_max_factor, min_rows, can_resend
        )
        if (rois := get_box_rois(source, image)) is not None:
            matches = yield from track_boxes(pipeline, tracker, image, time, rois)
        else:
            detection = DetectionOptions(
                get_min_face_size(image.width, image.height), options.detection.max_faces
            )
            tracked = yield from track_frame(pipeline, tracker, image, time, detection, can_resend)
            if tracked is None:
                self._tracker.require_full_frame()
                return ImageResult(image.width, image.height, None, None, seconds)
            matches = tracked
        predictions, tracks = matches
        filters = tracker.get_filter_inputs(tracks, options.smoothing)
        faces, states = yield from engine.postprocessor.process(predictions, options.omit, filters)
        tracker.finish_frame(tracks, predictions, states)
        self._tracker = tracker
        self._clock.commit(timestamp, time)
        return ImageResult(image.width, image.height, faces, [t.id for t in tracks], seconds)


def validate_detection_options(options: DetectionOptions) -> None:
    """Raise `InvalidInputError` if `options.min_face_size` is negative or not finite."""
    if options.min_face_size is not None and not 0 <= options.min_face_size < math.inf:
        raise InvalidInputError(
            f"smallest_face must be a number of pixels, not {options.min_face_size}"
        )
