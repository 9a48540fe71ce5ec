"""The fused graph's input: a fixed-size uint8 canvas per face, with the face's ROI in its last row.

A patch of the image is copied to the canvas without resampling, at an offset of one pixel. The rest
is filled with the patch's mean, which the graph's border padding then extends. Canvas coordinates
run from -1 to 1, like crop coordinates. Storing the ROI in the same tensor keeps it to one upload.
"""

import cv2
import numpy as np

from shapestream_core.arrays import Array, Rois
from shapestream_core.geometry.rois import get_half_extent
from shapestream_core.image.crops import extract_window, get_prefilter_factor, resample_region
from shapestream_core.image.pixels import to_uint8
from shapestream_core.image.regions import Region
from shapestream_core.model.manifest import ModelManifest

ROI_BYTES = 8
"""Four little-endian uint16: the center's x and y, then the half-size vector's."""
ROI_OFFSET, ROI_SCALE = 2.0, 16384.0
"""A canvas coordinate c is stored as (c + ROI_OFFSET) * ROI_SCALE."""

_CONTEXT = 1.7
"""A patch's size over its box's. It holds model B's crop for a box that is off by a fifth."""
_MAX_CROP_STEP = 1.6
"""The most patch pixels per pixel of model B's crop. Bilinear sampling aliases above this."""
_MIN_FACE_SIZE = 32
"""A smaller face is upscaled, since model A reads a pooled canvas."""
_WINDOW_BORDER = 8
"""Pixels that `extract_window` and the fill add to a patch."""


class CanvasLayout:
    def __init__(self, manifest: ModelManifest) -> None:
        spec = manifest.final_graph
        self.face_size = spec.size / spec.margin
        """The face size in pixels that model B reads without scaling."""
        self.size = -(-int(self.face_size * _CONTEXT + _WINDOW_BORDER) // 8) * 8
        self.channels: int = manifest.channels

    def allocate(self, count: int) -> Array:
        """Return `count` uninitialized canvases: (count, size + 1, size[, 3])."""
        colors = (3,) if self.channels == 3 else ()
        return np.empty((count, self.size + 1, self.size, *colors), np.uint8)

    def can_hold(self, width: int, height: int) -> bool:
        """Return whether crops of this size can be copied without resampling."""
        return (
            _MIN_FACE_SIZE
            <= max(width, height)
            <= min(self.size - 2, self.face_size * _MAX_CROP_STEP)
        )

    def write_crops(self, canvases: Array, crops: Array) -> complex:
        """Copy `crops` (N, height, width[, 3]), and return the canvas center in crop pixels."""
        _, height, width = crops.shape[:3]
        samples = crops[:, height // 8 :: -(-height // 4), width // 8 :: -(-width // 4)]
        means = samples.sum((1, 2), keepdims=True) // (samples.shape[1] * samples.shape[2])
        canvases[:] = means.astype(np.uint8)  # a fill that also casts is ten times slower
        canvases[:, 1 : height + 1, 1 : width + 1] = crops
        return (self.size - 3) / 2 * (1 + 1j)

    def write_patch(self, canvas: Array, region: Region, roi: Rois) -> tuple[complex, float]:
        """Copy the surroundings of `roi` (2,), and return the canvas's ROI in image pixels."""
        center, half_size = roi.tolist()
        half_extent = _CONTEXT * max(abs(half_size), get_half_extent(half_size) / 1.2)
        factor = 2 * half_extent / region.scale / (self.size - _WINDOW_BORDER)
        prefilter = get_prefilter_factor(factor)
        patch = extract_window(region, center, half_extent, prefilter)
        if (factor := max(patch.size) / (self.size - 2)) > 1:
            patch = resample_region(patch, min(factor, min(patch.size)))
        elif (face_size := 2 * abs(half_size) / patch.scale) < _MIN_FACE_SIZE:
            patch = resample_region(patch, max(face_size / self.face_size, factor))
        pixels = patch.pixels[: self.size - 2, : self.size - 2]
        if pixels.dtype != np.uint8:
            pixels = to_uint8(pixels, extract_window(patch, center, abs(half_size)).pixels)
        canvas[:] = np.array(cv2.mean(pixels)[: self.channels], np.uint8)
        canvas[1 : len(pixels) + 1, 1 : pixels.shape[1] + 1] = pixels
        canvas_center = patch.origin + (self.size - 3) / 2 * (1 + 1j) * patch.scale
        return canvas_center, self.size / 2 * patch.scale

    def write_rois(self, canvases: Array, rois: Rois, canvas_rois: Rois) -> None:
        """Store `rois` (N, 2) relative to `canvas_rois` (N, 2); both are in image pixels."""
        relative = rois / canvas_rois[:, 1:]
        relative[:, 0] -= canvas_rois[:, 0] / canvas_rois[:, 1]
        values = relative.view(np.float64) * ROI_SCALE + (ROI_OFFSET * ROI_SCALE + 0.5)
        encoded = values.clip(0, 0xFFFF).astype("<u2").view(np.uint8)
        last_rows = canvases[:, -1, :ROI_BYTES]
        (last_rows if self.channels == 1 else last_rows[..., 0])[:] = encoded
