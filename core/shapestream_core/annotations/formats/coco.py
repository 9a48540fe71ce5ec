"""The COCO keypoints reader."""

from pathlib import Path
from typing import Any

import numpy as np

from shapestream_core.annotations.annotation import (
    Box,
    Entry,
    Label,
    Skipped,
    parse_flag,
    parse_image_path,
)
from shapestream_core.errors import InvalidInputError


def is_coco(document: object) -> bool:
    """Return whether a parsed JSON `document` is a COCO data set."""
    return isinstance(document, dict) and {"images", "annotations"} <= set(document)


def read_coco(path: Path, document: dict[str, Any]) -> list[Entry]:
    """Read the parsed COCO file at `path`. Crowds and objects without keypoints keep their box."""
    images = {str(image["id"]): image for image in document["images"]}
    if len(images) < len(document["images"]):
        raise InvalidInputError(f"{path}: several images have the same id")
    categories = {str(category["id"]): category for category in document.get("categories") or ()}
    edges = {key: _parse_skeleton(category) for key, category in categories.items()}
    annotations = document["annotations"]
    keypoint_categories = {str(a.get("category_id")) for a in annotations if a.get("keypoints")}
    entries: list[Entry] = []
    for number, annotation in enumerate(annotations if keypoint_categories else (), 1):
        location = f"annotation {annotation.get('id', number)}"
        origin, category_id = f"{path}, {location}", str(annotation.get("category_id"))
        if category_id not in keypoint_categories:
            entries.append(Skipped("categories with no keypoints are skipped", origin))
            continue
        if (image := images.get(str(annotation["image_id"]))) is None:
            raise InvalidInputError(f"{origin}: no image has the id {annotation['image_id']}")
        category = categories.get(category_id, {})
        names = tuple(str(name).strip() for name in category.get("keypoints") or ())
        is_crowd = parse_flag(annotation.get("iscrowd"), f"{origin}, iscrowd")
        values = np.array(() if is_crowd else annotation.get("keypoints") or (), float).ravel()
        if len(values) % 3 or (names and len(values) not in (0, 3 * len(names))):
            raise InvalidInputError(
                f"{origin} has {len(values) / 3:g} points (x, y and visibility each), "
                f"but its category has {len(names)}"
            )
        rows = values.reshape(-1, 3)
        width, height = (int(float(image.get(key) or 0)) for key in ("width", "height"))
        label = Label(
            parse_image_path(image["file_name"]),
            np.where(rows[:, 2:] > 0, rows[:, :2], np.nan),
            path,
            location,
            point_names=names if len(set(names)) > 1 else (),
            edges=edges.get(category_id, ()),
            image_size=(width, height) if width and height else None,
            category=str(category.get("name", annotation.get("category_id", ""))),
            box=_parse_box(annotation.get("bbox")),
            is_crowd=is_crowd,
        )
        entries.append(label)
    return entries


def _parse_skeleton(category: dict[str, Any]) -> tuple[tuple[int, int], ...]:
    edges = np.array(category.get("skeleton") or (), int).reshape(-1, 2)
    edges -= edges.min(initial=1)  # COCO's indexes start at 1, and some tools' at 0
    return tuple((start, end) for start, end in edges.tolist())


def _parse_box(values: list[Any] | None) -> Box | None:
    if not values:
        return None
    left, top, width, height = map(float, values)
    return left, top, left + width, top + height
