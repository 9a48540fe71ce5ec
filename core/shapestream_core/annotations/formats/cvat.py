"""The reader for CVAT's XML export "CVAT for images": skeletons, points and polylines."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from shapestream_core.annotations.annotation import (
    MISSING_POINT,
    Entry,
    Label,
    NamedPoint,
    Skipped,
    create_named_label,
    parse_flag,
    parse_floats,
    parse_image_path,
    remove_enclosing_boxes,
)
from shapestream_core.annotations.documents import get_origin, parse_attributes, parse_image_size
from shapestream_core.arrays import Points
from shapestream_core.errors import InvalidInputError

_REGION_TAGS = ("box", "polygon")


def read_cvat(path: Path, root: Element) -> list[Entry]:
    """Read the parsed XML file at `path`. Returns no entries if it is not a CVAT export.

    Polylines are read as points if the file has no points, and are otherwise reported as skipped.
    """
    if root.tag == "annotations" and root.find("track") is not None:
        raise InvalidInputError(f"{path} contains video tracks; export it as 'CVAT for images'")
    images = root.findall("image")
    point_tag = "points" if root.find("image//points") is not None else "polyline"
    groups_by_image = [_group_elements(image.findall(point_tag)) for image in images]
    labels_are_parts = _are_labels_parts([g for groups in groups_by_image for g in groups])
    entries: list[Entry] = []
    for image, groups in zip(images, groups_by_image, strict=True):
        image_name = f"{image.get('subset', '')}/{image.get('name', '')}".lstrip("/")
        shapes = [_read_skeleton(path, image_name, x) for x in image.findall("skeleton")]
        for group in groups:
            is_one_object = labels_are_parts or not all(map(_has_several_points, group))
            if is_one_object:
                shapes.append(_read_parts(path, image_name, group))
            else:
                shapes += [_read_point_list(path, image_name, element) for element in group]
        boxes = [_read_region(path, image_name, x) for x in image if x.tag in _REGION_TAGS]
        image_size = parse_image_size(path, image)
        entries += [
            replace(label, image_size=image_size)
            for label in shapes + remove_enclosing_boxes(boxes, shapes)
        ]
        entries += [
            Skipped(f"CVAT {element.tag} elements are skipped", get_origin(path, element))
            for element in image
            if element.tag not in (point_tag, "skeleton", *_REGION_TAGS)
        ]
    return entries


def _group_elements(elements: Sequence[Element]) -> list[list[Element]]:
    """Group by `group_id`. The ungrouped elements of an image form one group."""
    groups: defaultdict[str, list[Element]] = defaultdict(list)
    for element in elements:
        groups[element.get("group_id") or "0"].append(element)
    return list(groups.values())


def _has_several_points(element: Element) -> bool:
    return ";" in element.get("points", "").strip("; ")


def _are_labels_parts(groups: Sequence[Sequence[Element]]) -> bool:
    """Return whether labels name parts of an object (eye, mouth) or categories (cat, dog).

    They name parts if most groups combine several labels.
    """
    mixed_count = sum(len({element.get("label") for element in group}) > 1 for group in groups)
    return 2 * mixed_count > len(groups)


def _parse_points(path: Path, element: Element) -> Points:
    origin, pairs = get_origin(path, element), element.get("points", "").strip("; ").split(";")
    if parse_flag(element.get("outside"), f"{origin}, outside"):
        return np.array([MISSING_POINT] * len(pairs))
    # CVAT's origin is the outer corner of the first pixel.
    return np.array([parse_floats(pair.split(","), 2, origin) for pair in pairs]) - 0.5


def _read_parts(path: Path, image_name: str, elements: Sequence[Element]) -> Label:
    """Read one object. The points of an element with several are named LABEL_0, LABEL_1, ..."""
    named_points: list[NamedPoint] = []
    for element in elements:
        name, points = element.get("label", ""), _parse_points(path, element).tolist()
        for index, point in enumerate(points):
            named_points.append((f"{name}_{index}" if len(points) > 1 else name, point))
    label = create_named_label(image_name, named_points, path, elements[0].get("location", ""))
    if label.point_names:
        return replace(label, is_click_ordered=len(named_points) > len(elements))
    return replace(label, category=elements[0].get("label", ""), is_click_ordered=True)


def _read_skeleton(path: Path, image_name: str, skeleton: Element) -> Label:
    if not (elements := skeleton.findall("points")):
        return Label(Path(image_name), np.empty((0, 2)), path, skeleton.get("location", ""))
    return replace(_read_parts(path, image_name, elements), category=skeleton.get("label", ""))


def _read_point_list(path: Path, image_name: str, element: Element) -> Label:
    return Label(
        parse_image_path(image_name),
        _parse_points(path, element),
        path,
        element.get("location", ""),
        category=element.get("label", ""),
        is_click_ordered=True,
    )


def _read_region(path: Path, image_name: str, element: Element) -> Label:
    if element.tag == "box":
        corners = np.reshape(parse_attributes(path, element, "xtl", "ytl", "xbr", "ybr"), (2, 2))
        corners = corners - 0.5
    else:
        corners = _parse_points(path, element)
    return Label(
        parse_image_path(image_name),
        np.empty((0, 2)),
        path,
        element.get("location", ""),
        category=element.get("label", ""),
        box=tuple(np.append(corners.min(axis=0), corners.max(axis=0)).tolist()),
    )
