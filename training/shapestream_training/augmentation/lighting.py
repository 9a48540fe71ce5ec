"""Extreme lighting on one face: backlight and hard shadows."""

import cv2
import numpy as np
from numpy.random import Generator

from shapestream_core.arrays import Array, Pixels, Rois
from shapestream_training.augmentation.photometry import alpha_blend

_GAIN_RANGE = (0.05, 0.45)


def _get_roi_coordinates(pixels: Pixels, roi: Rois) -> Array:
    """Return each pixel's position as a complex number, from -1 to 1 across `roi`."""
    center, half_size = roi.tolist()
    rows, columns = (np.arange(length, dtype=np.float32) for length in pixels.shape[:2])
    return np.asarray((columns + 1j * rows[:, None] - center) * (1 / half_size))


def _darken(rng: Generator, pixels: Pixels) -> Pixels:
    return cv2.convertScaleAbs(pixels, alpha=np.exp(rng.uniform(*np.log(_GAIN_RANGE))))


def _sample_edge_width(rng: Generator) -> float:
    """Return the width of a transition in ROI half-sizes, from a hard edge to a soft one."""
    return float(np.exp(rng.uniform(np.log(0.02), np.log(0.4))))


def add_backlight(rng: Generator, pixels: Pixels, roi: Rois) -> Pixels:
    """Return uint8 `pixels` with the head underexposed and the background overexposed.

    `roi` (2,) is the face's ROI in the coordinates of `pixels`. The head is a random ellipse, from
    the size of the face to one that includes the hair. Half of the heads get shoulders.
    """
    position = _get_roi_coordinates(pixels, roi)
    padding = rng.uniform(0, 0.6)
    x, y = position.real + rng.normal(0, 0.05), position.imag
    radius = np.hypot(x / (0.95 + padding), (y + rng.uniform(0, 0.35)) / (1.15 + 1.2 * padding))
    if rng.random() < 0.5:
        radius = np.minimum(radius, np.hypot(x / rng.uniform(1.5, 2.5), (y - 3) / 2.2))
    opacity = ((1 - radius) / _sample_edge_width(rng) + 0.5).clip(0, 1).astype(np.float32)
    contrast = max(rng.uniform(-0.4, 0.4), 0)
    white_level = min(rng.uniform(190, 320), 255)
    background = cv2.convertScaleAbs(pixels, alpha=contrast, beta=white_level * (1 - contrast))
    return alpha_blend(background, _darken(rng, pixels), opacity)


def add_half_shadow(rng: Generator, pixels: Pixels, roi: Rois) -> Pixels:
    """Return uint8 `pixels` darkened on one side of a random line through the face.

    `roi` (2,) is the face's ROI in the coordinates of `pixels`. Most lines are nearly parallel to
    the nose, as with a light from the side.
    """
    angle = rng.normal(0, 0.2) if rng.random() < 0.6 else rng.uniform(0, np.pi)
    direction = complex(np.exp(1j * (angle + np.pi * rng.integers(2))))
    distance = (_get_roi_coordinates(pixels, roi) * direction).real + rng.normal(0, 0.2)
    opacity = (distance / _sample_edge_width(rng) + 0.5).clip(0, 1).astype(np.float32)
    return alpha_blend(pixels, _darken(rng, pixels), opacity)
