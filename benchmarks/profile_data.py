"""Writes the directories that the `profile` recipes train on, from 300W-LP and MTFL.

These 39 points are the visible side of 300W-LP's 68, not Menpo's. Every face is flipped to face
the image's left. The splits are those of the source images.
"""

import csv
from collections import defaultdict
from pathlib import Path
from typing import Annotated

import cv2
import numpy as np
import typer

from shapestream.media.images import read_pixels
from shapestream_cli.app import Data
from shapestream_core.annotations.tables import get_point_columns, read_table
from shapestream_core.arrays import Points
from shapestream_core.files import write_atomically
from shapestream_core.model.schema import load_builtin_schema
from shapestream_training.datasets.splits import get_file_split

_MIN_YAW = 60
_FRONTAL_POSE_CLASS = 3
_DIRECTORY_BY_SPLIT = {"train": "train", "validation": "train/val", "held-out": "test"}
_VISIBLE_INDICES = [*range(8, 17), *range(22, 31), *range(33, 36), *range(42, 48), *range(51, 58)]
_VISIBLE_INDICES += [62, 63, 65, 66]
_POINT_NAMES = [{30: "nose", 54: "near_mouth"}.get(n, f"point_{n}") for n in _VISIBLE_INDICES] + [
    "near_eye"
]
_MTFL_POINT_NAMES = ["far_eye", "near_eye", "nose", "far_mouth", "near_mouth"]


def _save_facing_left(
    source: Path, target: Path, points: Points, flip_order: list[int] | None
) -> Points:
    """Copy the image `source` to `target` and return its `points` (N, 2).

    With `flip_order`, both are flipped horizontally and the points are reordered by it.
    """
    pixels = read_pixels(source, channels=1)
    if flip_order:
        pixels = cv2.flip(pixels, 1)
        points = points[flip_order] * (-1, 1) + (pixels.shape[1] - 1, 0)
    write_atomically(target, cv2.imencode(".png", pixels)[1].tobytes())
    return points


def main(data: Data, out: Annotated[Path, typer.Option(help="Pass it as --data.")]) -> None:
    tables: defaultdict[str, list[list[object]]] = defaultdict(list)
    schema = load_builtin_schema("face68")
    for name, row in read_table(data / "300w-lp/labels.csv", ["yaw", *get_point_columns(68)]):
        if abs(row[0]) > _MIN_YAW:
            directory, file_name = (
                _DIRECTORY_BY_SPLIT[get_file_split(f"300w-lp/{name}")],
                f"{Path(name).stem}.png",
            )
            flip_order = schema.mirror_order if row[0] < 0 else None
            target = out / "profiles" / directory / file_name
            points = _save_facing_left(
                data / "300w-lp" / name, target, row[1:].reshape(-1, 2), flip_order
            )
            eye = schema.get_anchor_points(points)[1]
            tables[directory].append(
                [file_name, *np.vstack([points[_VISIBLE_INDICES], eye]).ravel().round(2)]
            )
    for name, row in read_table(data / "mtfl/labels.csv", ["pose", *get_point_columns(5)]):
        if row[0] != _FRONTAL_POSE_CLASS and get_file_split(f"mtfl/{name}") == "train":
            points, file_name = row[1:].reshape(-1, 2), f"{Path(name).stem}.png"
            flip_order = [1, 0, 2, 4, 3] if points[2, 0] > points[[0, 1, 3, 4], 0].mean() else None
            points = _save_facing_left(
                data / "mtfl" / name, out / "profiles/mtfl" / file_name, points, flip_order
            )
            tables["mtfl"].append([file_name, *points.ravel().round(2)])
    for directory, rows in tables.items():
        names = _MTFL_POINT_NAMES if directory == "mtfl" else _POINT_NAMES
        with (out / "profiles" / directory / "labels.csv").open("w", newline="") as file:
            csv.writer(file).writerows(
                [["file", *(f"{n}_{a}" for n in names for a in "xy")], *rows]
            )
        print(f"{directory}: {len(rows)} faces")


if __name__ == "__main__":
    typer.run(main)
