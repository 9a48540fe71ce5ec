"""Warm-up and timing of graphs, on a synthetic input that suits any keypoint schema."""

import statistics
import time
from collections.abc import Callable

import cv2
import numpy as np

from shapestream_core.arrays import Pixels
from shapestream_core.image.pixels import convert_channels
from shapestream_core.model.manifest import ModelManifest

_MIN_TIMED_RUNS = 3


def measure_median(function: Callable[[], object], seconds: float) -> float:
    """Call `function` for about `seconds`, and return its median duration in seconds."""
    durations: list[float] = []
    deadline = time.perf_counter() + seconds
    while (started := time.perf_counter()) < deadline or len(durations) < _MIN_TIMED_RUNS:
        function()
        durations.append(time.perf_counter() - started)
    return statistics.median(durations)


def render_mean_shape(manifest: ModelManifest, size: int, margin: float) -> Pixels:
    """Return a `size` x `size` drawing of the mean shape that spans 1 / `margin` of it."""
    points = ((np.array(manifest.mean_shape) / margin + 1) * size / 2).astype(np.int32)
    pixels = np.tile(np.linspace(40, 100, size).astype(np.uint8), (size, 1))
    cv2.fillConvexPoly(pixels, cv2.convexHull(points), (190,))
    for part in manifest.scheme.parts.values():
        cv2.polylines(pixels, [points[list(part.points)]], part.closed, (60,), 1, cv2.LINE_AA)
    return convert_channels(cv2.GaussianBlur(pixels, (0, 0), 1), manifest.channels)
