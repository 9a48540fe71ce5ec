"""Labelled portraits for benchmarks, and the synthetic frames made from them."""

from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from shapestream.media.images import encode_jpeg, read_pixels
from shapestream_core.annotations.directory import read_labels
from shapestream_core.arrays import Boxes, Pixels, Points
from shapestream_core.geometry.rois import get_bounding_boxes
from shapestream_training.datasets.splits import get_file_split


class Portrait(NamedTuple):
    pixels: Pixels
    points: Points
    """(68, 2), in image pixels."""

    def place_in_frame(
        self,
        face_width: float,
        frame_size: tuple[int, int] = (640, 480),
        center: tuple[float, float] | None = None,
        roll_degrees: float = 0.0,
    ) -> Portrait:
        """Paste the face `face_width` pixels wide on a gray frame, by default at its center."""
        x0, y0, x1, y1 = get_bounding_boxes(self.points)
        scale, face_center = face_width / (x1 - x0), ((x0 + x1) / 2, (y0 + y1) / 2)
        pixels = cv2.GaussianBlur(self.pixels, (0, 0), 0.35 / scale) if scale < 0.7 else self.pixels
        matrix = cv2.getRotationMatrix2D(face_center, roll_degrees, scale)
        matrix[:, 2] += np.subtract(center or (frame_size[0] / 2, frame_size[1] / 2), face_center)
        pixels = cv2.warpAffine(pixels, matrix, frame_size, borderValue=(128, 128, 128))
        return Portrait(pixels, self.points @ matrix[:, :2].T + matrix[:, 2])

    def encode_with_noise(self, rng: Generator) -> bytes:
        """Add Gaussian noise with a standard deviation of 3, and encode as JPEG at quality 85."""
        noisy = self.pixels + 3 * rng.standard_normal(self.pixels.shape, np.float32)
        return encode_jpeg(noisy.round().clip(0, 255).astype(np.uint8))

    @property
    def eye_distance(self) -> float:
        """The distance between the outer eye corners, in pixels."""
        return float(np.linalg.norm(self.points[36] - self.points[45]))


def jitter_box(box: Boxes, rng: Generator, max_shift: float, max_scale: float) -> Boxes:
    """Shift `box` (4,) by up to `max_shift` of its size, and scale it by up to `max_scale`."""
    size = box[2:] - box[:2]
    center = (box[:2] + box[2:]) / 2 + size * rng.uniform(-max_shift, max_shift, 2)
    half_size = size / 2 * max_scale ** rng.uniform(-1, 1)
    return np.concatenate([center - half_size, center + half_size])


def load_portraits(data: Path, tuning: bool) -> list[Portrait]:
    """Return every eighth Helen test face or, with `tuning`, every second validation face."""
    if tuning:
        labels = [
            label
            for label in read_labels(data / "300w/helen/trainset")
            if get_file_split(label.image_path.relative_to(data).as_posix()) == "validation"
        ][::2]
    else:
        labels = read_labels(data / "300w/helen/testset")[::8]
    return [Portrait(read_pixels(label.image_path, channels=3), label.points) for label in labels]
