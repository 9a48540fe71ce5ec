"""Photometric augmentation: lighting, blur, noise and compression."""

from functools import cache

import cv2
import numpy as np
from numpy.random import Generator

from shapestream_core.arrays import Array, Pixels

_LEVELS = np.linspace(0, 1, 256)
_NOISE_LENGTH = 1 << 20


@cache
def _get_noise() -> Array:
    """Return shared Gaussian noise. New noise per crop would cost more than this whole module."""
    return np.random.default_rng(0).standard_normal(_NOISE_LENGTH, np.float32)


def sample_smooth_field(rng: Generator, size: int, cells: int) -> Array:
    """Return (size, size) noise of about unit variance, interpolated from `cells` x `cells`."""
    coarse = rng.standard_normal((cells, cells), np.float32)
    return cv2.resize(coarse, (size, size), interpolation=cv2.INTER_LINEAR)


def apply_random_blur(rng: Generator, crop: Pixels, strength: float) -> Pixels:
    """Apply defocus, motion blur or low resolution. `strength` is the maximum blur in pixels."""
    choice, size = rng.random(), len(crop)
    if choice < 0.4:
        return cv2.GaussianBlur(crop, (0, 0), rng.uniform(0.3, strength / 2))
    if choice < 0.55:
        direction = np.exp(1j * rng.uniform(0, np.pi)) * rng.uniform(0.5, min(strength, 3))
        x, y = round(direction.real), round(direction.imag)
        kernel = cv2.line(np.zeros((7, 7), np.float32), (3 - x, 3 - y), (3 + x, 3 + y), (1,))
        return cv2.filter2D(crop, -1, kernel / kernel.sum())
    reduced_size = int(size / rng.uniform(1.1, max(strength, 1.1)))
    return cv2.resize(
        cv2.resize(crop, (reduced_size, reduced_size), interpolation=cv2.INTER_AREA), (size, size)
    )


def apply_random_photometry(rng: Generator, crop: Pixels) -> Pixels:
    """Return the uint8 `crop` with random contrast, gamma, lighting, noise and JPEG loss."""
    contrast = rng.uniform(0.15, 0.6) if rng.random() < 0.15 else rng.uniform(0.6, 1.25)
    black_level = rng.uniform(-0.08, max(0.7 * (1 - contrast), 0.05)) * rng.random()
    lookup_table = (_LEVELS ** np.exp(rng.normal(0, 0.3)) * contrast + black_level) * 255
    pixels = cv2.LUT(crop, lookup_table.astype(np.float32))
    if rng.random() < 0.5:
        light = sample_smooth_field(rng, len(crop), int(rng.integers(2, 6)))
        if rng.random() < 0.25:
            light = np.tanh(6 * light)  # a hard-edged shadow
        pixels = (pixels.T * np.exp(light * np.float32(rng.uniform(0.1, 0.4)))).T
    if rng.random() < 0.4:
        start = rng.integers(_NOISE_LENGTH - crop.size)
        noise_std = np.float32(rng.uniform(1, 8) * contrast)
        pixels = pixels + _get_noise()[start : start + crop.size].reshape(crop.shape) * noise_std
    crop = np.ascontiguousarray(pixels.clip(0, 255), np.uint8)
    if rng.random() < 0.12:
        _, jpeg = cv2.imencode(".jpg", crop, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(25, 80))])
        crop = np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_UNCHANGED))
    return crop


def alpha_blend(background: Pixels, foreground: Pixels, opacity: Array) -> Pixels:
    """Blend two uint8 images. `opacity` is the foreground's: float32 (height, width), 0 to 1."""
    return cv2.blendLinear(foreground, background, opacity, 1 - opacity)
