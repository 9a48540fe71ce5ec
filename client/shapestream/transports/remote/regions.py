"""Encoding a frame as the regions around its tracked faces, with a periodic downscaled frame."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from shapestream.media.images import encode_jpeg
from shapestream.results import Face
from shapestream.transports.protocol import Options
from shapestream_core.arrays import Pixels
from shapestream_core.geometry.rois import (
    as_complex,
    center_shape,
    enclose_complex_shapes,
    get_half_extent,
)
from shapestream_core.image.crops import downscale_region, get_max_downscale_factor
from shapestream_core.image.regions import Region
from shapestream_core.model.detection_defaults import (
    DETECTION_INTERVAL_SECONDS,
    get_default_min_face_size,
)
from shapestream_proto.v1 import landmarks_pb2 as pb


@dataclass(frozen=True)
class RegionConfig:
    face_quality: int = 88
    """The JPEG quality of regions and full frames."""
    downscaled_quality: int = 60
    """The JPEG quality of the downscaled frame, which only the detector reads."""
    block_size: int = 8
    """Regions snap to JPEG's block grid, so that a static face has stable artifacts."""
    padding: float = 0.06
    """Added around a predicted ROI, as a fraction of half its size."""
    padding_per_second: float = 1.0
    """Added to `padding` for each second since the last result."""
    min_step_seconds: float = 1e-4
    max_step_seconds: float = 1.0
    """Motion is estimated and extrapolated only over time steps within these bounds."""
    max_frames_in_flight: int = 4
    """Each additional frame in flight makes the predicted ROIs less certain."""
    max_faces: int = 64
    """A frame with more tracked faces is sent in full, as one JPEG."""


class _Motion(NamedTuple):
    center: complex
    half_size: complex
    velocity: complex
    """Pixels per second."""


class RegionEncoder:
    """Predicts each face's ROI from the latest results, and crops a frame to those."""

    def __init__(self, options: Options, config: RegionConfig) -> None:
        manifest = options.model.manifest
        assert manifest.detector
        self._graph, self._detector = manifest.final_graph, manifest.detector
        self._min_face_size, self._config = options.min_face_size, config
        self._mean_shape = center_shape(np.array(manifest.mean_shape))
        self._motions: dict[int | None, _Motion] = {}
        self._result_time = self._full_view_time = -math.inf

    @property
    def face_count(self) -> int:
        return len(self._motions)

    def update(self, faces: Sequence[Face], time: float) -> None:
        """Record the result for the frame at `time` seconds."""
        step = time - self._result_time
        has_velocity = self._config.min_step_seconds <= step <= self._config.max_step_seconds
        previous_motions = self._motions if has_velocity else {}
        self._motions, self._result_time = {}, time
        if not faces:
            return
        shapes = as_complex(np.array([face.points for face in faces]))
        rois = enclose_complex_shapes(shapes, self._mean_shape).tolist()
        for face, (center, half_size) in zip(faces, rois, strict=True):
            previous = previous_motions.get(face.id)
            velocity = (center - previous.center) / step if previous else 0j
            self._motions[face.id] = _Motion(center, half_size, velocity)

    def encode_full_frame(self, pixels: Pixels, time: float) -> bytes:
        self._full_view_time = time
        return encode_jpeg(pixels, self._config.face_quality)

    def encode_regions(self, message: pb.Regions, pixels: Pixels, time: float) -> None:
        """Write into `message` the regions of the uint8 frame `pixels` at `time` seconds."""
        message.height, message.width = height, width = pixels.shape[:2]
        step = min(max(time - self._result_time, 0), self._config.max_step_seconds)
        for motion in self._motions.values():
            self._encode_face(message, pixels, motion, step)
        if not 0 <= time - self._full_view_time < DETECTION_INTERVAL_SECONDS:
            self._full_view_time = time
            face_size = self._min_face_size or get_default_min_face_size(width, height, video=True)
            factor = int(self._detector.get_downscale_factor(face_size, min(width, height)))
            downscaled = downscale_region(Region(pixels), factor).pixels
            encoded = encode_jpeg(downscaled, self._config.downscaled_quality)
            message.regions.add(encoded=encoded, scale=factor)

    def _encode_face(
        self, message: pb.Regions, pixels: Pixels, motion: _Motion, step: float
    ) -> None:
        config, margin = self._config, self._graph.margin
        displacement = motion.velocity * step
        center = motion.center + displacement
        half_extent = (
            get_half_extent(motion.half_size) * margin
            + abs(motion.half_size) * (config.padding + config.padding_per_second * step)
            + abs(displacement) / 2
        )
        factor = get_max_downscale_factor(motion.half_size * margin, self._graph.size)
        block_size = config.block_size * factor
        left, right, top, bottom = (
            max(round((coordinate + offset) / block_size), 0) * block_size
            for coordinate in (center.real, center.imag)
            for offset in (-half_extent, half_extent)
        )
        window = pixels[top:bottom, left:right]
        if min(window.shape[:2]) >= factor:
            downscaled = downscale_region(Region(window), factor).pixels
            encoded = encode_jpeg(downscaled, config.face_quality)
            message.regions.add(encoded=encoded, x=left, y=top, scale=factor)
