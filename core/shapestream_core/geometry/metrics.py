"""Error metrics for predicted landmarks: normalized mean error (NME), failure rate and Dice."""

import cv2
import numpy as np

from shapestream_core.arrays import Array, Points
from shapestream_core.model.schema import KeypointSchema

FAILURE_PERCENT = 10.0
_RASTER_SIZE = 2048


def _compute_errors(predicted: Points, target: Points, normalizers: Array) -> Array:
    """Return each shape's mean point error in % of `normalizers`, skipping NaN targets."""
    labelled = ~np.isnan(target[..., 0])
    distances = np.where(labelled, np.linalg.norm(predicted - target, axis=-1), 0)
    return np.asarray(100 * distances.sum(axis=-1) / labelled.sum(axis=-1) / normalizers)


def compute_box_nme(predicted: Points, target: Points) -> Array:
    """Return each shape's NME in % of the mean side of its target box (ShapeNet's metric)."""
    sizes = np.nanmax(target, axis=-2) - np.nanmin(target, axis=-2)
    return _compute_errors(predicted, target, sizes.mean(axis=-1))


def compute_nme(predicted: Points, target: Points, schema: KeypointSchema) -> Array:
    """Return each shape's NME in % of the schema's normalizing distance (Robust FEC-CNN, eq. 5).

    `predicted` and `target` are (..., points, 2). If the schema has no normalizing points, or they
    are not labelled, the result is `compute_box_nme`.
    """
    box_nme = compute_box_nme(predicted, target)
    if schema.normaliser is None:
        return box_nme
    first, second = schema.normaliser
    distances = np.linalg.norm(target[..., first, :] - target[..., second, :], axis=-1)
    return np.where(np.isnan(distances), box_nme, _compute_errors(predicted, target, distances))


def rasterize_outlines(points: Points, schema: KeypointSchema, size: tuple[int, int]) -> Array:
    """Return a boolean mask of `size` (width, height): the pixel centers inside the outlines."""
    # OpenCV also fills the pixels that an outline only touches, so supersample.
    factor = max(1, _RASTER_SIZE // max(size)) | 1
    canvas = np.zeros((size[1] * factor, size[0] * factor), np.uint8)
    for outline in schema.outlines:
        corners = np.round((points[outline] + 0.5) * factor - 0.5).astype(np.int32)
        cv2.fillPoly(canvas, [corners], (1,))
    return canvas[factor // 2 :: factor, factor // 2 :: factor] > 0


def compute_dice(first: Array, second: Array) -> float:
    """Return the Dice coefficient of two boolean masks."""
    return float(2 * (first & second).sum() / max(first.sum() + second.sum(), 1))


def _get_mean_or_none(values: Array) -> float | None:
    return float(values.mean()) if len(values) else None


def summarize_errors(
    predicted: Points, target: Points, schema: KeypointSchema
) -> dict[str, float | None]:
    """Return the NMEs, the failure rate and the area under the error curve.

    `predicted` and `target` are (shapes, points, 2). A prediction of NaNs was not detected: it
    counts as a failure, and is excluded from the mean errors.
    """
    errors = compute_nme(predicted, target, schema)
    detected = ~np.isnan(errors)
    metrics = {"nme": errors}
    if schema.anchors:
        pupils = schema.get_anchor_points(target)
        distances = np.linalg.norm(pupils[:, 0] - pupils[:, 1], axis=-1)
        metrics["nme_pupils"] = _compute_errors(predicted, target, distances)
    metrics["nme_box"] = compute_box_nme(predicted, target)
    return {
        "count": len(errors),
        "not_found": int((~detected).sum()),
        **{key: _get_mean_or_none(values[~np.isnan(values)]) for key, values in metrics.items()},
        "failure_rate": float(100 * (1 - (errors <= FAILURE_PERCENT).mean())),
        "auc": float((1 - errors[detected] / FAILURE_PERCENT).clip(0).sum() / len(errors)),
    }
