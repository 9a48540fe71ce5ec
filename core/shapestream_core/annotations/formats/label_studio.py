"""The reader for Label Studio's JSON and JSON-MIN exports of `KeyPointLabels`."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np

from shapestream_core.annotations.annotation import (
    Entry,
    Label,
    Skipped,
    create_named_label,
    parse_flag,
    parse_image_path,
    remove_enclosing_boxes,
)
from shapestream_core.annotations.image_files import IMAGE_SUFFIXES
from shapestream_core.errors import InvalidInputError

type _Record = dict[str, Any]
_UNREAD_REGION_KEYS = ("polygonlabels", "brushlabels", "ellipselabels", "vectorlabels")


class _Task(NamedTuple):
    location: str
    data: _Record
    results: list[_Record]
    """The regions and relations of the newest annotation."""


class _DisjointSets:
    """Union-find."""

    def __init__(self) -> None:
        self._parents: dict[Hashable, Hashable] = {}

    def find_root(self, item: Hashable) -> Hashable:
        while (parent := self._parents.get(item, item)) != item:
            self._parents[item] = item = self._parents.get(parent, parent)
        return item

    def merge(self, first: Hashable, second: Hashable) -> None:
        self._parents[self.find_root(second)] = self.find_root(first)


def read_label_studio(path: Path, document: object) -> list[Entry]:
    """Read the parsed JSON file at `path`. Returns no entries if it has no keypoints."""
    entries: list[Entry] = []
    shapes: list[tuple[Label, list[str]]] = []
    for task in _select_annotations(path, document, entries):
        entries += [
            Skipped(f"Label Studio {key} are skipped", f"{path}, {task.location}")
            for result in task.results
            for key in _UNREAD_REGION_KEYS
            if key in result
        ]
        if any(map(_is_keypoint, task.results)):
            task_shapes, boxes = _read_task(path, task)
            shapes += task_shapes
            entries += boxes
    return [*_assign_categories(shapes), *entries] if shapes else []


def _is_keypoint(result: _Record) -> bool:
    return "keypointlabels" in result or result.get("type") == "keypoint"


def _select_annotations(path: Path, document: object, skipped: list[Entry]) -> Iterator[_Task]:
    """Yield each task with its newest annotation, and append the others to `skipped`."""
    candidates: defaultdict[str, list[tuple[tuple[str, float], _Task]]] = defaultdict(list)
    rows = document if isinstance(document, list) else [document]
    for number, row in enumerate(rows, 1):
        if not isinstance(row, dict):
            continue
        location = f"task {row['id']}" if "id" in row else f"entry {number}"
        # JSON has one row per task. JSON-MIN has one per annotation, with a key per control tag.
        is_full = "data" in row and isinstance(row.get("annotations"), list)
        for annotation in row["annotations"] if is_full else [row]:
            if parse_flag(annotation.get("was_cancelled"), f"{path}, {location}, was_cancelled"):
                skipped.append(Skipped("cancelled annotations are skipped", f"{path}, {location}"))
                continue
            if is_full:
                results = [x | x.get("value", {}) for x in annotation["result"]]
            else:
                results = [
                    result | {"from_name": key}
                    for key, value in row.items()
                    if isinstance(value, list)
                    for result in value
                    if isinstance(result, dict)
                ]
            timestamp = annotation.get("updated_at") or annotation.get("created_at") or ""
            annotation_id = str(annotation.get("id" if is_full else "annotation_id"))
            age_key = str(timestamp), float(annotation_id) if annotation_id.isdecimal() else 0
            task = _Task(location, row["data"] if is_full else row, results)
            candidates[f"{location} {_find_image_name(task.data)}"].append((age_key, task))
    for annotations in candidates.values():
        *older, (_, newest) = sorted(annotations, key=lambda pair: pair[0])
        reason = "older annotations of a task are skipped"
        skipped += [Skipped(reason, f"{path}, {newest.location}")] * len(older)
        yield newest


def _find_image_name(data: _Record) -> str | None:
    # A local file is written as ...?d=PATH, and a cloud file as PATH?SIGNATURE.
    texts = (unquote(value) for value in data.values() if isinstance(value, str))
    names = (text.rpartition("?d=")[2].partition("?")[0] for text in texts)
    return next((name for name in names if Path(name).suffix.lower() in IMAGE_SUFFIXES), None)


def _read_task(path: Path, task: _Task) -> tuple[list[tuple[Label, list[str]]], list[Label]]:
    """Return each shape with the names of its control tags, and the boxes without a shape."""
    if (image_name := _find_image_name(task.data)) is None:
        raise InvalidInputError(f"{path}, {task.location} has no image name")
    keypoints = list(filter(_is_keypoint, task.results))
    width, height = (int(float(keypoints[0][f"original_{key}"])) for key in ("width", "height"))

    def convert_to_pixels(x: float, y: float) -> tuple[float, float]:
        """Convert percentages of the image size, measured from its outer corner."""
        return x * width / 100 - 0.5, y * height / 100 - 0.5

    boxes = {}
    for index, result in enumerate(task.results):
        if "rectanglelabels" in result:
            x, y, box_width, box_height = (float(result[k]) for k in ("x", "y", "width", "height"))
            boxes[result.get("id", index)] = Label(
                parse_image_path(image_name),
                np.empty((0, 2)),
                path,
                task.location,
                # The individuals `pup1` and `pup2` are one category.
                category=re.sub(r"(?<=\D)[ _-]?\d+$", "", "".join(result["rectanglelabels"][:1])),
                box=(*convert_to_pixels(x, y), *convert_to_pixels(x + box_width, y + box_height)),
            )
    shapes, groups = [], _group_keypoints(keypoints, task.results)
    for parent_id, group in groups.items():
        named_points = [
            (_get_point_name(x), convert_to_pixels(float(x["x"]), float(x["y"]))) for x in group
        ]
        label = create_named_label(image_name, named_points, path, task.location)
        label = replace(label, image_size=(width, height), is_click_ordered=not label.point_names)
        if parent := boxes.get(parent_id):
            label = replace(label, category=parent.category, box=parent.box)
        shapes.append((label, [str(x.get("from_name", "")) for x in group]))
    unlinked_boxes = [label for key, label in boxes.items() if key not in groups]
    unlinked_shapes = [label for label, _ in shapes if label.box is None]
    return shapes, remove_enclosing_boxes(unlinked_boxes, unlinked_shapes)


def _get_point_name(keypoint: _Record) -> str:
    return str(next(iter(keypoint.get("keypointlabels") or ()), ""))


def _group_keypoints(
    keypoints: Sequence[_Record], results: Sequence[_Record]
) -> dict[Hashable, list[_Record]]:
    """Group by `parentID` and by relations. A group with a parent region has its id as key."""
    keypoint_ids = {keypoint["id"] for keypoint in keypoints if "id" in keypoint}
    links = [(x["from_id"], x["to_id"]) for x in results if x.get("type") == "relation"]
    links += [(x.get("id", id(x)), x["parentID"]) for x in keypoints if x.get("parentID")]
    keypoint_ids |= {id(keypoint) for keypoint in keypoints}
    components, parents = _DisjointSets(), {}
    for first, second in links:
        if first in keypoint_ids and second in keypoint_ids:
            components.merge(first, second)
    for link in links:
        for point_id, other_id in (link, link[::-1]):
            if point_id in keypoint_ids and other_id not in keypoint_ids:
                parents[components.find_root(point_id)] = other_id
    roots = [components.find_root(keypoint.get("id", id(keypoint))) for keypoint in keypoints]
    # Points without a parent are one object, unless relations separate repeated point names.
    names = [_get_point_name(x) for x, r in zip(keypoints, roots, strict=True) if r not in parents]
    has_repeated_names = len(set(names)) < len(names)
    linked_ids = {item for link in links for item in link}
    groups: defaultdict[Hashable, list[_Record]] = defaultdict(list)
    for keypoint, root in zip(keypoints, roots, strict=True):
        default_key = root if has_repeated_names and root in linked_ids else None
        groups[parents.get(root, default_key)].append(keypoint)
    return groups


def _assign_categories(shapes: Sequence[tuple[Label, list[str]]]) -> list[Label]:
    """Give a category to each shape without a parent box.

    Control tags that share an object describe one type of object. If the boxes of that type have
    one category, the shape inherits it; otherwise its category is the name of the control tag.
    """
    controls = _DisjointSets()
    for _, control_names in shapes:
        for name in set(control_names):
            controls.merge(min(control_names), name)
    box_categories: defaultdict[Hashable, set[str]] = defaultdict(set)
    for label, control_names in shapes:
        if label.category:
            box_categories[controls.find_root(control_names[0])].add(label.category)
    labels = []
    for label, control_names in shapes:
        candidates = box_categories[root := controls.find_root(control_names[0])]
        default_category = min(candidates) if len(candidates) == 1 else str(root)
        labels.append(replace(label, category=label.category or default_category))
    return labels
