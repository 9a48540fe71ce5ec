"""Random sampling, and background crops for negatives and for occluders' textures."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from shapestream_core.arrays import Pixels
from shapestream_core.geometry.rois import get_roi_distances, get_roi_sizes, make_rois, scale_rois
from shapestream_core.image.crops import crop_roi
from shapestream_training.datasets.samples import Scene
from shapestream_training.recipe import CropJitter, Source

_MAX_ATTEMPTS = 50


def sample_item[Item](rng: Generator, items: Sequence[Item]) -> Item:
    """Return one of `items`, uniformly at random."""
    return items[int(rng.integers(len(items)))]


def sample_option_index(rng: Generator, options: Sequence[Source | CropJitter]) -> int:
    """Return the index of one of `options`, with a probability proportional to its `share`."""
    bounds = np.cumsum([option.share for option in options])
    return int(bounds.searchsorted(rng.random() * bounds[-1]))


def sample_roll(rng: Generator, any_roll: bool = True) -> complex:
    """Return a unit rotation: near zero or, half of the time if `any_roll`, uniform."""
    is_small = rng.random() < 0.5 or not any_roll
    angle = rng.normal(0, 0.25) if is_small else rng.uniform(-np.pi, np.pi)
    return complex(np.exp(1j * angle))


def sample_background_crop(rng: Generator, scenes: Sequence[Scene], size: int) -> Pixels:
    """Return a random `size` x `size` crop with no face of a similar size near its center."""
    for _ in range(_MAX_ATTEMPTS):
        scene = sample_item(rng, scenes)
        width, height = scene.region.size
        half_size = min(width, height) * np.exp(rng.uniform(np.log(0.04), np.log(0.45)))
        center = complex(rng.uniform(0, width), rng.uniform(0, height))
        roi = scene.region.rois_to_image(make_rois(center, half_size * sample_roll(rng)))
        is_near = get_roi_distances(roi[None], scene.squares)[0] < 0.7
        size_ratios = get_roi_sizes(scene.squares) / get_roi_sizes(roi)
        if not (is_near & (size_ratios > 0.15) & (size_ratios < 2.5)).any():
            return crop_roi(scene.region, roi, size)
    return crop_roi(scene.region, scale_rois(roi, 0.01), size)
