"""Rotated square ROIs, and the similarity transforms between image and crop coordinates.

Points are handled as complex numbers, so that rotation and scaling are one multiplication. All
arithmetic is in double precision, which makes a result independent of its index in a batch.
"""

import numpy as np

from shapestream_core.arrays import Array, Boxes, Points, Rois

_EPSILON = 1e-9
_BOX_TO_ROI = np.array([[0.5, -0.25], [0.5j, -0.25], [0.5, 0.25], [0.5j, 0.25]])
_CORNERS_TO_CENTER_AND_HALF_SIZE = np.array([[0.5, -0.5], [0.5, 0.5]], complex)


def as_complex(points: Points) -> Array:
    """View (..., 2) points as (...,) complex numbers, copying only if the layout requires it."""
    return np.ascontiguousarray(points, np.float64).view(np.complex128)[..., 0]


def as_points(numbers: Array) -> Points:
    """View (...,) complex numbers as (..., 2) points."""
    return np.ascontiguousarray(numbers, np.complex128)[..., None].view(np.float64)


def make_rois(centers: Array | complex, half_sizes: Array | complex) -> Rois:
    """Stack complex `centers` (...,) and half-size vectors into (..., 2) ROIs."""
    rois = np.empty((*np.shape(centers), 2), np.complex128)
    rois[..., 0], rois[..., 1] = centers, half_sizes
    return rois


def get_roi_sizes(rois: Rois) -> Array:
    """Return the side length of each ROI."""
    return 2 * np.abs(rois[..., 1])


def get_half_extent(half_size: complex) -> float:
    """Return half the side of the axis-aligned square around an ROI with this half-size vector."""
    return abs(half_size.real) + abs(half_size.imag)


def scale_rois(rois: Rois, factor: float) -> Rois:
    """Return `rois` scaled by `factor` about their centers."""
    return np.multiply(rois, (1.0, factor))


def crop_to_image(points: Points, rois: Rois) -> Points:
    """Map `points` (..., points, 2) from the crop coordinates of `rois` (..., 2) to pixels."""
    return as_points(rois[..., :1] + rois[..., 1:] * as_complex(points))


def image_to_crop(points: Points, rois: Rois) -> Points:
    """Map `points` (..., points, 2) from pixels to the crop coordinates of `rois` (..., 2)."""
    return as_points((as_complex(points) - rois[..., :1]) / rois[..., 1:])


def boxes_to_rois(boxes: Boxes) -> Rois:
    """Return the axis-aligned ROI with each box's center and mean side length."""
    return np.asarray(np.asarray(boxes, np.float64) @ _BOX_TO_ROI)


def get_bounding_boxes(points: Points) -> Boxes:
    """Return the (..., 4) axis-aligned box around each shape in `points` (..., points, 2)."""
    coordinates = np.ascontiguousarray(points.swapaxes(-1, -2))  # reduces several times faster
    return np.concatenate([coordinates.min(axis=-1), coordinates.max(axis=-1)], axis=-1)


def enclosing_square(points: Points, mean_shape: Points) -> Rois:
    """Return the smallest aligned square around each shape (Robust FEC-CNN, section 3.2).

    The paper's rectangle is axis-aligned. This one is rotated by the least-squares rotation from
    `mean_shape` (points, 2) to each shape in `points` (..., points, 2). Unlike the line through the
    eyes, that rotation is stable on profiles.
    """
    return enclose_complex_shapes(as_complex(points), center_shape(mean_shape))


def center_shape(points: Points) -> Array:
    """Return one shape (points, 2) as complex numbers with zero mean."""
    shape = as_complex(points)
    return np.asarray(shape - shape.mean())


def enclose_complex_shapes(shapes: Array, centered_mean_shape: Array) -> Rois:
    """Return `enclosing_square` for complex `shapes` (..., points) and a precentered mean shape."""
    rotations = np.sign(np.vecdot(centered_mean_shape, shapes) + _EPSILON)[..., None]
    aligned = shapes / rotations
    # An in-place sort is faster than a minimum and a maximum.
    aligned.real.sort()
    aligned.imag.sort()
    rois: Rois = aligned.take((0, -1), axis=-1) @ _CORNERS_TO_CENTER_AND_HALF_SIZE
    half_sizes = rois[..., 1]
    half_sizes[...] = np.maximum(half_sizes.real, half_sizes.imag) + _EPSILON
    rois *= rotations
    return rois


def get_roi_shifts(before: Rois, after: Rois) -> list[float]:
    """Return how far each ROI moved, grew or rotated, as a fraction of its size `before`."""
    # For the few faces of one image, Python numbers are several times faster than arrays.
    pairs = zip(before.tolist(), after.tolist(), strict=True)
    return [
        max(abs(new_center - center), abs(new_half_size - half_size)) / (2 * abs(half_size))
        for (center, half_size), (new_center, new_half_size) in pairs
    ]


def get_roi_distances(first: Rois, second: Rois) -> Array:
    """Return the (first, second) distances between centers, divided by the larger ROI size."""
    distances = np.abs(first[:, None, 0] - second[None, :, 0])
    return np.asarray(distances / np.maximum(get_roi_sizes(first)[:, None], get_roi_sizes(second)))
