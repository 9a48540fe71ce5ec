"""Readers for the public sets without face landmarks: masked faces (MAFA) and cats."""

import csv
from collections import defaultdict
from pathlib import Path

import numpy as np

from shapestream_core.annotations.directory import read_labels
from shapestream_core.arrays import Boxes, Points, Rois
from shapestream_core.errors import InvalidInputError
from shapestream_core.files import read_text
from shapestream_core.geometry.rois import as_complex, get_bounding_boxes, make_rois
from shapestream_training.datasets.public_sets import wider_boxes_to_rois
from shapestream_training.datasets.samples import Scene, limit_resolution, read_region
from shapestream_training.datasets.splits import Split, get_file_split

_BOX_COLUMNS = ("box_x0", "box_y0", "box_x1", "box_y1")


def _load_scene(root: Path, name: str, channels: int, boxes: Boxes, rois: Rois) -> Scene:
    region = limit_resolution(read_region(root / name, channels), 1)
    return Scene(name, region, boxes, np.ones(len(boxes), bool), rois)


def read_mask_boxes(root: Path, split: Split, masked_only: bool = False) -> dict[str, Boxes]:
    """Return the (faces, 4) boxes of `masks/labels.csv`, by image path relative to `root`."""
    path, boxes = root / "masks/labels.csv", defaultdict(list)
    try:
        for row in csv.DictReader(read_text(path).splitlines()):
            name = f"masks/{row['image']}"
            if get_file_split(name) == split and (int(row["masked"]) or not masked_only):
                boxes[name].append([float(row[column]) for column in _BOX_COLUMNS])
    except (LookupError, TypeError, ValueError) as error:
        columns = ", ".join(["image", "masked", *_BOX_COLUMNS])
        raise InvalidInputError(f"{path} is not a table of {columns}: {error!r}") from None
    return {name: np.array(rows) for name, rows in boxes.items()}


def read_mask_scenes(root: Path, split: Split, channels: int = 1) -> list[Scene]:
    """Return the scenes of `root/masks`. Like WIDER's, their boxes include the forehead."""
    return [
        _load_scene(root, name, channels, boxes, wider_boxes_to_rois(boxes))
        for name, boxes in read_mask_boxes(root, split).items()
    ]


def _get_cat_roi(points: Points) -> Rois:
    """Return the ROI (2,) of a human face with the eyes of `points`: eye, eye, mouth, ears."""
    first_eye, second_eye, mouth = as_complex(points[:3])
    return make_rois((first_eye + second_eye + mouth) / 3, second_eye - first_eye)


def read_cat_scenes(root: Path, split: Split, channels: int = 1) -> list[Scene]:
    """Return the scenes of `root/cats`, each with the box and the ROI of one cat's face."""
    labels = read_labels(root / "cats")
    points_by_name = {
        label.image_path.relative_to(root).as_posix(): label.points for label in labels
    }
    return [
        _load_scene(
            root, name, channels, get_bounding_boxes(points[None]), _get_cat_roi(points)[None]
        )
        for name, points in points_by_name.items()
        if get_file_split(name) == split
    ]
