"""Synthetic backgrounds. Custom datasets are mostly close-ups, with few real backgrounds."""

from functools import cache

import cv2
import numpy as np
from numpy.random import Generator

from shapestream_core.arrays import Pixels
from shapestream_core.image.pixels import convert_channels
from shapestream_core.image.regions import Region
from shapestream_training.augmentation.photometry import sample_smooth_field
from shapestream_training.datasets.samples import Scene

_SCENE_COUNT = 150
_SCENE_SIZE = 320


def _render_clutter(rng: Generator) -> Pixels:
    """Render overlapping shapes with power-law sizes: the dead leaves model of natural images."""
    canvas = np.full((_SCENE_SIZE, _SCENE_SIZE), rng.integers(256), np.uint8)
    count, ellipse_fraction, angle_std = (
        int(rng.integers(100, 900)),
        rng.random(),
        rng.choice([0, 4, 90]),
    )
    radii = np.sort(rng.uniform(2, 6) / rng.uniform(0.0005, 1, count) ** 0.6)[::-1]
    centers, gray_levels = (
        rng.uniform(0, _SCENE_SIZE, (count, 2)),
        rng.normal(128, rng.uniform(25, 80), count),
    )
    stretches, choices = np.exp(rng.normal(0, 0.7, count)), rng.random(count)
    for radius, center, gray_level, stretch, choice in zip(
        radii, centers, gray_levels, stretches, choices, strict=True
    ):
        box = (
            center.tolist(),
            (2 * radius * stretch, 2 * radius / stretch),
            rng.normal(0, angle_std),
        )
        if choice < ellipse_fraction:
            cv2.ellipse(canvas, box, (gray_level,), cv2.FILLED, cv2.LINE_AA)
        else:
            cv2.fillConvexPoly(
                canvas, cv2.boxPoints(box).astype(np.int32), (gray_level,), cv2.LINE_AA
            )
    texture = sum(
        sample_smooth_field(rng, _SCENE_SIZE, cells) * rng.uniform(0, 18)
        for cells in (5, 20, 60, 160)
    )
    blurred = cv2.GaussianBlur(canvas + texture, (0, 0), rng.uniform(0.3, 1.2))
    return blurred.clip(0, 255).astype(np.uint8)


@cache
def make_clutter_scenes(channels: int) -> list[Scene]:
    """Return a fixed set of synthetic scenes with `channels` channels and no faces."""
    rng, no_faces = (
        np.random.default_rng(0),
        (np.empty((0, 4)), np.empty(0, bool), np.empty((0, 2), complex)),
    )
    return [
        Scene("clutter", Region(convert_channels(_render_clutter(rng), channels)), *no_faces)
        for _ in range(_SCENE_COUNT)
    ]
