"""Selecting the categories to read, and collecting objects without keypoints."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from shapestream_core.annotations.annotation import Box, IgnoredRegion, Label, Skipped
from shapestream_core.annotations.image_files import fold_case
from shapestream_core.errors import InvalidInputError

_UNNAMED_CATEGORY = "unnamed"


def _get_category_key(category: str) -> str:
    return fold_case(category.strip()) or _UNNAMED_CATEGORY


def select_categories(
    labels: Sequence[Label], categories: Sequence[str]
) -> tuple[list[Label], list[Skipped]]:
    """Return the labels of `categories`, in any letter case, and a record of the others.

    With no `categories`, the labels that have keypoints must be of one category. Boxes of a
    category that never has keypoints are kept, since they may be unlabelled instances.
    """
    shapes = [label for label in labels if label.has_shape]
    counts = Counter(_get_category_key(label.category) for label in shapes)
    if set(counts) == {_UNNAMED_CATEGORY}:
        reason = "--category has no effect, because the labels have no categories"
        return list(labels), [Skipped(reason, shapes[0].origin)] if categories else []
    selected = set(map(_get_category_key, categories)) or set(counts)
    unknown = [name for name in categories if _get_category_key(name) not in counts]
    if unknown or (not categories and len(counts) > 1):
        examples = {_get_category_key(label.category): label for label in shapes}
        listing = ", ".join(
            f"{label.category or _UNNAMED_CATEGORY!r} "
            f"({len(label.points)} points, count {counts[key]})"
            for key, label in examples.items()
        )
        problem = f"no category {unknown[0]!r}" if unknown else f"{len(counts)} categories"
        raise InvalidInputError(
            f"{shapes[0].source_path}: the labels have {problem}; "
            f"select one with --category: {listing}"
        )
    kept, skipped = [], []
    for label in labels:
        if (key := _get_category_key(label.category)) in selected or key not in counts:
            kept.append(label)
        else:
            skipped.append(Skipped("objects of other categories are skipped", label.origin))
    return kept, skipped


def attach_ignored_regions(
    shapes: Sequence[Label], shapeless_labels: Sequence[Label]
) -> list[Label]:
    """Return `shapes`, each with the `shapeless_labels` of its image as ignored regions.

    All coordinates are in pixels. An object with one point and no box gets a box of the median
    size of `shapes`.
    """
    if not shapeless_labels:
        return list(shapes)
    sizes = [np.ptp(label.points[~np.isnan(label.points[:, 0])], axis=0) for label in shapes]
    half_size = float(np.median(np.max(sizes, axis=1))) / 2
    regions: defaultdict[Path, list[IgnoredRegion]] = defaultdict(list)
    for label in shapeless_labels:
        if box := _get_region_box(label, half_size):
            regions[label.image_path].append(IgnoredRegion(box, label.is_crowd))
    shared_regions = {path: tuple(image_regions) for path, image_regions in regions.items()}
    return [
        replace(label, ignored_regions=shared_regions.get(label.image_path, ())) for label in shapes
    ]


def _get_region_box(label: Label, default_half_size: float) -> Box | None:
    if label.box and label.box[2] > label.box[0] and label.box[3] > label.box[1]:
        return label.box
    points = label.points[np.isfinite(label.points).all(axis=1)]
    if not len(points):
        return None
    x, y = points.mean(axis=0).tolist()
    return (
        x - default_half_size,
        y - default_half_size,
        x + default_half_size,
        y + default_half_size,
    )
