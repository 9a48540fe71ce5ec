"""Synthetic occluders for any shape: hands, and textured or flat objects."""

import cv2
import numpy as np
from numpy.random import Generator

from shapestream_core.arrays import Array, Pixels
from shapestream_core.geometry.rois import as_points
from shapestream_training.augmentation.photometry import alpha_blend, sample_smooth_field

_SUBPIXEL_BITS = 3


def _to_fixed_point(positions: Array) -> Array:
    return (as_points(positions) * (1 << _SUBPIXEL_BITS)).astype(np.int32)


def draw_polygon(canvas: Pixels, vertices: Array, value: float = 255) -> Pixels:
    """Fill a polygon in `canvas`, in place. `vertices` are complex pixel coordinates."""
    return cv2.fillPoly(canvas, [_to_fixed_point(vertices)], (value,), cv2.LINE_8, _SUBPIXEL_BITS)


def draw_polylines(canvas: Pixels, lines: Array, width: float, value: float = 255) -> Pixels:
    """Draw `lines` (lines, vertices) of complex pixel coordinates in `canvas`, in place."""
    vertices, thickness = list(_to_fixed_point(lines)), max(round(width), 1)
    return cv2.polylines(canvas, vertices, False, (value,), thickness, cv2.LINE_8, _SUBPIXEL_BITS)


def make_surface(rng: Generator, texture: Pixels, shading: Array, texture_gain: float) -> Pixels:
    """Return `shading` (size, size), in gray levels, as an unevenly lit and textured image."""
    shading = shading * (1 + 0.1 * sample_smooth_field(rng, len(texture), int(rng.integers(3, 10))))
    surface = (texture.T - np.float32(texture.mean())) * np.float32(texture_gain) + shading.T
    return np.ascontiguousarray(surface.T.clip(0, 255), np.uint8)


def paste_occluder(
    rng: Generator, crop: Pixels, surface: Pixels, mask: Pixels, opacity: float = 1.0
) -> tuple[Pixels, Array]:
    """Blend `surface` over `crop` where `mask` (size, size) is nonzero, with a soft edge.

    Returns the new crop, and the boolean mask of the covered pixels.
    """
    covered = mask > 0
    alpha = cv2.GaussianBlur(covered * np.float32(opacity), (5, 5), rng.uniform(0.4, 1.1))
    return alpha_blend(crop, surface, alpha), covered


def get_skin_tone(crop: Pixels) -> float:
    """Return the mean gray level at the center of `crop`."""
    center = slice(len(crop) * 3 // 8, len(crop) * 5 // 8)
    return float(crop[center, center].mean())


def _draw_object(rng: Generator, size: int, center: complex, radius: float) -> Pixels:
    """Return the mask of a polygon. Some have a handle, as a microphone or a racket does."""
    vertex_count = int(rng.choice([4, 6, 14]))
    outline = np.exp(2j * np.pi * (np.arange(vertex_count) + 0.5) / vertex_count)
    outline *= rng.uniform(0.8, 1.2, vertex_count)
    stretch, rotation = np.exp(rng.normal(0, 0.45)), np.exp(2j * np.pi * rng.random())
    outline = (outline.real * stretch + 1j * outline.imag / stretch) * rotation
    mask = draw_polygon(np.zeros((size, size), np.uint8), center + radius * outline)
    if rng.random() < 0.3:
        end = center + size * 1j * np.exp(1j * rng.normal(0, 0.8))
        draw_polylines(mask, np.array([[center, end]]), radius * rng.uniform(0.3, 1.2))
    return mask


def _draw_hand(rng: Generator, size: int, palm: complex, radius: float) -> Pixels:
    """Return a hand's relative brightness, up to 255: darker at the edges, and 0 outside."""
    canvas = np.zeros((size, size), np.uint8)
    direction, finger_width = -1j * np.exp(1j * rng.normal(0, 1.0)), max(radius * 0.45, 2)
    forearm = np.array([[palm, palm - 4 * radius * direction]])
    draw_polylines(canvas, forearm, 1.7 * radius + 2, rng.uniform(140, 230))
    draw_polylines(canvas, forearm, 1.5 * radius, 245)
    spread, curl, length = rng.uniform(0, 0.22), rng.normal(0, 0.3), rng.uniform(0.4, 1.1) * radius
    crease_brightness = rng.uniform(90, 210)
    for finger in rng.permutation(5)[: rng.integers(1, 8)] - 2:
        root = palm + direction * radius * (0.5 + 0.42j * finger)
        segment = direction * np.exp(1j * finger * spread) * length * rng.uniform(0.8, 1.2)
        joints = np.array([[root, root + segment, root + segment * (1 + np.exp(1j * curl))]])
        draw_polylines(canvas, joints, finger_width + 1, crease_brightness)
        draw_polylines(canvas, joints, finger_width * 0.65, rng.uniform(225, 255))
    return canvas


def add_random_occluder(
    rng: Generator, crop: Pixels, face_size: float, texture: Pixels
) -> tuple[Pixels, Array]:
    """Paste a hand or an object on the shape of `face_size` pixels at the center of `crop`.

    `texture` has the shape of `crop`. Returns the new crop, and the mask of the covered pixels.
    """
    size = len(crop)
    center = complex(*(size / 2 + rng.uniform(-0.5, 0.5, 2) * face_size))
    choice = rng.random()
    if choice < 0.45:
        mask = _draw_hand(rng, size, center + 0.2j * face_size, face_size * rng.uniform(0.12, 0.28))
        brightness = cv2.blur(np.where(mask, mask, 190).astype(np.float32), (3, 3))
        shading = brightness * np.float32(get_skin_tone(crop) * rng.uniform(0.8, 1.35) / 245)
        texture = make_surface(rng, texture, shading, rng.uniform(0, 0.2))
    else:
        mask = _draw_object(rng, size, center, face_size * rng.uniform(0.08, 0.36))
        if choice < 0.6:
            texture = cv2.convertScaleAbs(texture, alpha=0.15, beta=rng.uniform(0, 220))
    return paste_occluder(rng, crop, texture, mask)
