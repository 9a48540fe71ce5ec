"""Synthetic occluders that are positioned by the 68 face points: sunglasses, masks and hair.

Each function takes a square uint8 `crop`, its `points` (68, 2) in crop pixels, and a `texture` of
the crop's shape. It returns the new crop, and the boolean mask of the covered pixels.
"""

import numpy as np
from numpy.random import Generator

from shapestream_core.arrays import Array, Pixels, Points
from shapestream_core.geometry.rois import as_complex
from shapestream_training.augmentation.occluders import (
    draw_polygon,
    draw_polylines,
    get_skin_tone,
    make_surface,
    paste_occluder,
)

_UNIT_CIRCLE = np.exp(2j * np.pi * np.arange(20) / 20)
_STRAND_STEPS = np.linspace(0, 1, 6)


def _get_down_vector(shape: Array) -> complex:
    """Return the vector from the nose bridge to the chin, whose length varies little with yaw."""
    return complex(shape[8] - shape[27])


def add_sunglasses(
    rng: Generator, crop: Pixels, points: Points, texture: Pixels
) -> tuple[Pixels, Array]:
    """Add dark or mirrored lenses, a bridge and temples."""
    shape, mask = as_complex(points), np.zeros(crop.shape[:2], np.uint8)
    down, eyes = _get_down_vector(shape), shape[36:48].reshape(2, 6).mean(axis=1)
    across = (eyes[1] - eyes[0]) * rng.uniform(0.38, 0.5) - 0.03j * down
    vertical = down * rng.uniform(0.12, 0.23)
    centers = eyes + vertical * rng.uniform(0, 0.4) + across * np.array([-0.08, 0.08])
    exponent, droop = rng.uniform(0.45, 1), rng.uniform(0, 0.25)
    x, y = (np.sign(c) * np.abs(c) ** exponent for c in (_UNIT_CIRCLE.real, _UNIT_CIRCLE.imag))
    lenses = np.array(
        [
            center + side * x * across + y * (1 + droop * x * (y > 0)) * vertical
            for center, side in zip(centers, (-1, 1), strict=True)
        ]
    )
    tone = rng.uniform(0, 45) if rng.random() < 0.8 else rng.uniform(45, 170)
    shading, frame_width = np.full(mask.shape, tone, np.float32), abs(down) * rng.uniform(0, 0.045)
    frame_tone = rng.uniform(0, 50) if rng.random() < 0.7 else rng.uniform(50, 255)
    hinges = centers + across * np.array([-1, 1]) - 0.5 * vertical
    bridge = centers + across * np.array([0.8, -0.8]) - 0.5 * vertical
    bars = np.array([bridge, [hinges[0], shape[0]], [hinges[1], shape[16]]])
    for lines in (bars, np.hstack([lenses, lenses[:, :1]])):
        draw_polylines(mask, lines, frame_width)
        draw_polylines(shading, lines, frame_width, frame_tone)
    for lens in lenses:
        draw_polygon(mask, lens)
    surface = make_surface(rng, texture, shading, rng.uniform(0, 0.8) ** 2)
    return paste_occluder(rng, crop, surface, mask, min(rng.uniform(0.8, 1.3), 1))


def add_mask(rng: Generator, crop: Pixels, points: Points, texture: Pixels) -> tuple[Pixels, Array]:
    """Add a plain, pleated or patterned mask over the mouth, the chin and usually the nose."""
    shape, mask = as_complex(points), np.zeros(crop.shape[:2], np.uint8)
    down, first = _get_down_vector(shape), int(rng.integers(1, 4))
    top = np.interp(rng.uniform(0.5, 4.4), range(6), shape[[27, 28, 29, 30, 33, 51]])
    jaw = shape[first : 17 - first]
    jaw = jaw + (jaw - shape[33]) * max(rng.uniform(-0.05, 0.12), 0)
    draw_polygon(mask, np.append(jaw, top))
    # On a profile, the nose and the lips lie outside the jaw's outline.
    draw_polygon(mask, np.array([top, shape[30] + 0.05 * down, shape[51], shape[57], shape[8]]))
    tone = float(np.clip(rng.uniform(-40, 290), 0, 255))
    shading = np.full(mask.shape, tone, np.float32)
    if rng.random() < 0.5:
        straps = np.array([[jaw[0], shape[0]], [jaw[-1], shape[16]]])
        draw_polylines(mask, straps, abs(down) * 0.02)
        middles = top + (shape[8] - top) * np.sort(rng.uniform(0.15, 0.9, 4))
        pleats = np.column_stack([jaw[:4], middles, jaw[:-5:-1]])
        draw_polylines(shading, pleats, abs(down) * 0.02, tone * rng.uniform(0.7, 0.95) + 8)
    surface = make_surface(rng, texture, shading, max(rng.uniform(-0.5, 1), 0) ** 2)
    return paste_occluder(rng, crop, surface, mask)


def add_hair(rng: Generator, crop: Pixels, points: Points, texture: Pixels) -> tuple[Pixels, Array]:
    """Add a fringe that covers the brows, or a lock that falls over one side of the face."""
    shape, mask = as_complex(points), np.zeros(crop.shape[:2], np.uint8)
    down, side, strand_count = _get_down_vector(shape), rng.choice([-1, 1]), 48
    across, positions = -1j * side * down, rng.random(strand_count)
    if rng.random() < 0.55:
        offsets = positions * 1.3 - 0.65
        heights = rng.uniform(-0.17, 0.05) + offsets * rng.uniform(0, 0.35) + 0.3 * offsets**2
    else:
        offsets = rng.uniform(0.05, 0.45) + positions * 0.5
        heights = rng.uniform(0.1, 0.9) + positions * 0.4
    tips = shape[27] + across * offsets + down * (heights + rng.normal(0, 0.03, strand_count))
    roots = shape[27] - 0.8 * down + across * (0.6 * offsets - rng.uniform(0, 0.4))
    bulge = across * (0.6 * offsets + rng.normal(0, 0.08, strand_count))
    strands = roots[:, None] + np.outer(tips - roots, _STRAND_STEPS)
    strands += np.outer(bulge, _STRAND_STEPS * (1 - _STRAND_STEPS))
    tone = get_skin_tone(crop) * np.exp(rng.uniform(np.log(0.1), np.log(1.3)))
    shading = np.full(mask.shape, tone, np.float32)
    draw_polylines(mask, strands, abs(down) * rng.uniform(0.03, 0.07))
    for group, gain in zip(np.split(strands, 3), rng.uniform(0.55, 1.45, 3), strict=True):
        draw_polylines(shading, group, 1, tone * gain)
    return paste_occluder(rng, crop, make_surface(rng, texture, shading, 0.1), mask)
