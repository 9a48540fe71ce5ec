"""Encoding and decoding of ROIs as the detector's output maps.

A map is (6, rows, columns): the score logit; the offset from the cell to the ROI center, in cells;
the log of the ROI size over the minimum size; and the cosine and sine of the roll.
"""

import numpy as np

from shapestream_core.arrays import Array, Rois
from shapestream_core.geometry.rois import get_roi_sizes, make_rois

CHANNELS = 6
_FIRST_CELL_CENTER = 1.5 + 1.5j  # the center of the backbone's first 4x4 block


def get_cell_centers(rows: Array, columns: Array, stride: int) -> Array:
    """Return the centers of map cells in tile pixels, as complex numbers."""
    return np.asarray((columns + 1j * rows) * stride + _FIRST_CELL_CENTER)


def encode_rois(rois: Rois, cell_centers: Array, stride: int, min_size: float) -> Array:
    """Return the (5, N) regression targets for `rois` (N, 2), relative to `cell_centers` (N,)."""
    offsets = (rois[:, 0] - cell_centers) / stride
    rolls = rois[:, 1] / np.abs(rois[:, 1])
    log_sizes = np.log(get_roi_sizes(rois) / min_size)
    return np.stack([offsets.real, offsets.imag, log_sizes, rolls.real, rolls.imag])


def decode_rois(values: Array, cell_centers: Array, stride: int, min_size: float) -> Rois:
    """Return the (N, 2) ROIs for regression `values` (5, N). This inverts `encode_rois`."""
    x, y, log_sizes, cos, sin = values.astype(np.float64)
    half_sizes = min_size / 2 * np.exp(log_sizes + 1j * np.arctan2(sin, cos))
    return make_rois(cell_centers + (x + 1j * y) * stride, half_sizes)
