"""Shape statistics: the mean shape, alignment, and the imputation of unlabelled points."""

import numpy as np

from shapestream_core.arrays import Array, Points
from shapestream_core.geometry.rois import as_complex, as_points, enclosing_square, image_to_crop
from shapestream_core.model.schema import KeypointSchema

_PROCRUSTES_ITERATIONS = 4
_IMPUTATION_ITERATIONS = 8


def flip_points(points: Points, schema: KeypointSchema) -> Points:
    """Return `points` (..., points, 2) flipped about x = 0, with left and right swapped."""
    return points[..., schema.mirror_order, :] * (-1, 1)


def align_shapes(points: Points, mean_shape: Points) -> Points:
    """Return each shape in `points` (..., points, 2) in its enclosing square's coordinates."""
    return image_to_crop(points, enclosing_square(points, mean_shape))


def align_shapes_by_eyes(points: Points, mean_shape: Points, schema: KeypointSchema) -> Points:
    """Return `align_shapes`, rotated to make the eye line horizontal (ShapeNet, section 2.3)."""
    aligned = as_complex(align_shapes(points, mean_shape))
    eyes = as_complex(schema.get_anchor_points(as_points(aligned)))
    return as_points(aligned * np.exp(-1j * np.angle(eyes[:, 1:2] - eyes[:, :1])))


def fit_mean_shape(points: Points, schema: KeypointSchema) -> Points:
    """Return the Procrustes mean of `points` (shapes, points, 2), symmetric if the schema is."""

    def symmetrize(mean: Points) -> Points:
        return mean if schema.mirror_pairs is None else (mean + flip_points(mean, schema)) / 2

    mean = (points - points.mean(axis=1, keepdims=True)).mean(axis=0)
    for _ in range(_PROCRUSTES_ITERATIONS):
        mean = align_shapes(points, symmetrize(mean)).mean(axis=0)
    return symmetrize(mean)


def _center_shapes(shapes: Array, known: Array) -> tuple[Array, Array]:
    """Return complex `shapes` centered on their `known` points, 0 elsewhere, and the centroids."""
    centroids = np.where(known, shapes, 0).sum(-1, keepdims=True) / known.sum(-1, keepdims=True)
    return np.where(known, shapes - centroids, 0), centroids


def impute_missing_points(points: Points, mean_shape: Points | None = None) -> Points:
    """Replace the NaNs in `points` (shapes, points, 2) from a mean shape fitted to the rest.

    Without `mean_shape`, the mean is estimated from `points` by alternating least squares.
    """
    shapes = as_complex(points)
    known = ~np.isnan(shapes)
    if known.all():
        return points
    observed, centroids = _center_shapes(shapes, known)
    most_complete = observed[known.sum(axis=1).argmax()]
    mean = most_complete if mean_shape is None else as_complex(mean_shape)
    for _ in range(_IMPUTATION_ITERATIONS if mean_shape is None else 1):
        templates, template_centroids = _center_shapes(mean, known)
        products = (templates.conj() * observed).sum(axis=1, keepdims=True)
        squared_norms = np.square(np.abs(templates)).sum(axis=1, keepdims=True)
        similarities = (products + 1e-9) / (squared_norms + 1e-9)
        estimates = (mean - template_centroids) * similarities + centroids
        # Least squares, not an inverse: the similarity of a badly fitting shape may be near 0.
        weights = np.abs(similarities) ** 2
        aligned = np.where(known, observed * similarities.conj() + template_centroids * weights, 0)
        mean = aligned.sum(axis=0) / ((known * weights).sum(axis=0) + 1e-12)
    return as_points(np.where(known, shapes, estimates))


def impute_from_nearest_example(points: Points, examples: Points) -> Points:
    """Replace the NaNs in `points` (shapes, points, 2) from the best fitting of `examples`.

    Unlike the mean shape, an example in the same pose puts a profile's far side behind the face.
    """
    shapes, templates = as_complex(points), as_complex(examples)
    templates = templates - templates.mean(axis=1, keepdims=True)
    known = ~np.isnan(shapes)
    observed, _ = _center_shapes(shapes, known)
    counts = known.sum(axis=1, keepdims=True)
    squared_norms = known @ np.abs(templates.T) ** 2 - np.abs(known @ templates.T) ** 2 / counts
    nearest = (np.abs(observed @ templates.T.conj()) ** 2 / squared_norms).argmax(axis=1)
    pairs = zip(points, examples[nearest], strict=True)
    return np.concatenate([impute_missing_points(shape[None], example) for shape, example in pairs])


def regress_shapes_from_anchors(
    anchors: Points, examples: Points, schema: KeypointSchema
) -> Points:
    """Return full shapes for `anchors` (shapes, 5, 2), by linear regression on `examples`."""
    all_known = np.ones(5, bool)
    inputs, centroids = _center_shapes(as_complex(schema.get_anchor_points(examples)), all_known)
    coefficients = np.linalg.lstsq(inputs, as_complex(examples) - centroids, rcond=1e-6)[0]
    inputs, centroids = _center_shapes(as_complex(anchors), all_known)
    return as_points(inputs @ coefficients + centroids)
