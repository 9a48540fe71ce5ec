"""Readers for the public face datasets in the data directory."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from shapestream_core.annotations.directory import read_labels
from shapestream_core.annotations.image_files import IMAGE_SUFFIXES, find_files
from shapestream_core.annotations.tables import get_point_columns, read_table
from shapestream_core.arrays import Array, Boxes, Points, Rois
from shapestream_core.errors import InvalidInputError
from shapestream_core.files import read_text
from shapestream_core.geometry.head_pose import Pose
from shapestream_core.geometry.rois import as_complex, as_points, make_rois
from shapestream_core.model.schema import load_builtin_schema
from shapestream_training.datasets.label_tables import LabelTable, read_shape_rows
from shapestream_training.datasets.samples import (
    Face,
    Scene,
    extract_context,
    limit_resolution,
    read_region,
)
from shapestream_training.datasets.shapes import (
    flip_points,
    impute_from_nearest_example,
    regress_shapes_from_anchors,
)
from shapestream_training.datasets.splits import Split, get_file_split, get_split

_FaceLabel = tuple[str, Points, dict[str, Any]]
"""A face's image name, its points, and the other fields of its `Face`."""

WFLW_POINT_INDICES = np.r_[0:33:2, 33:38, 42:47, 51:62, 63:66, 67:70, 71:74, 75:96]
"""For each of the 68 points, the nearest of WFLW's 98."""
WFLW_CONVERSION_PATH = Path(__file__).with_name("wflw_conversion.npy")
"""A complex (96, 68) matrix from WFLW's points to 300-W's: see `fit_wflw_conversion.py`."""

_TRAINING_DIRECTORIES_300W = ("afw", "helen/trainset", "lfpw/trainset")
_TEST_DIRECTORIES_300W = ("helen/testset", "lfpw/testset", "ibug")
_CONTEXT_MARGIN = 3.0
_MAX_FACE_SIZE = 200


def wider_boxes_to_rois(boxes: Boxes) -> Rois:
    """Estimate axis-aligned enclosing squares from WIDER's `boxes`, which include the forehead."""
    x0, y0, x1, y1 = boxes.T
    centers = (x0 + x1) / 2 + 1j * (y0 + 0.6 * (y1 - y0))
    return make_rois(centers, 0.5 * np.maximum(0.95 * (x1 - x0), 0.78 * (y1 - y0)))


def convert_wflw_points(points: Points) -> Points:
    """Convert WFLW's `points` (faces, 98, 2) to (faces, 68, 2) in 300-W's convention."""
    shapes = as_complex(points[:, :96])
    centroids = shapes.mean(axis=1, keepdims=True)
    return as_points((shapes - centroids) @ np.load(WFLW_CONVERSION_PATH) + centroids)


def _get_photo_name(name: str) -> str:
    return PurePosixPath(name).stem.lower()


@dataclass(frozen=True)
class PublicDatasets:
    """One split of the datasets under `root`, decoded to `channels` channels."""

    root: Path
    split: Split
    channels: int = 1

    def read_300w(self) -> list[Face]:
        """Read 300-W's training sets: AFW, HELEN and LFPW."""
        return self._load_faces("300-W", self._read_300w_labels(_TRAINING_DIRECTORIES_300W))

    def read_300w_test_sets(self) -> list[Face]:
        """Read 300-W's test sets, which belong to the held-out split."""
        return self._load_faces("300-W", self._read_300w_labels(_TEST_DIRECTORIES_300W))

    def read_300w_lp(self) -> list[Face]:
        """Read 300W-LP's synthetic views, with their poses."""
        return self._load_faces("300W-LP", self._read_300w_lp_labels())

    def read_mtfl(self) -> list[Face]:
        """Read MTFL, which labels five points: the eyes, the nose and the mouth corners."""
        names, rows = zip(
            *read_table(self.root / "mtfl/labels.csv", get_point_columns(5)), strict=True
        )
        shapes = regress_shapes_from_anchors(
            np.reshape(rows, (-1, 5, 2)), self._read_example_shapes(), load_builtin_schema("face68")
        )
        labels = (
            (f"mtfl/{name}", points, {"anchors_only": True})
            for name, points in zip(names, shapes, strict=True)
        )
        return self._load_faces("MTFL", labels)

    def read_wflw(self) -> list[Face]:
        """Read WFLW as 68 points and two pupils."""
        table = self.wflw_table
        shapes = table.get_points(98, first_index=0)
        # These flags say that some points are hidden, but not which.
        has_hidden_points = table.get_numbers(["occlusion", "pose"]).any(axis=1)
        columns = table.get_strings("image"), convert_wflw_points(shapes), shapes[:, 96:]
        labels = (
            (
                f"wflw/{name}",
                points,
                {"pupils": pupils, "visibility": np.full(68, np.nan) if is_hidden else None},
            )
            for name, points, pupils, is_hidden in zip(*columns, has_hidden_points, strict=True)
        )
        return self._load_faces("WFLW", labels)

    def read_merl_rav(self) -> list[Face]:
        """Read MERL-RAV, with poses and per-point visibility. Self-occluded points are imputed."""
        table = LabelTable.read(self.root / "merl-rav/labels.csv")
        shapes, examples = table.get_points(68, first_index=0), self._read_example_shapes()
        examples = np.concatenate([examples, flip_points(examples, load_builtin_schema("face68"))])
        states = np.array([table.get_strings(f"state{index}") for index in range(68)]).T
        labels = (
            (
                f"merl-rav/{name}",
                points,
                {"pose": Pose(*pose), "known": known, "visibility": visible},
            )
            for name, points, pose, known, visible in zip(
                table.get_strings("image"),
                impute_from_nearest_example(shapes, examples),
                table.get_numbers(["yaw", "pitch", "roll"]),
                ~np.isnan(shapes[..., 0]),
                (states == "v").astype(float),
                strict=True,
            )
        )
        return self._load_faces("MERL-RAV", labels)

    def read_table_faces(self, table: Path, point_count: int) -> list[Face]:
        """Read a model-labelled `table`, whose `file` column is relative to the data directory."""
        labels = (
            (row.name, row.points, {"pupils": row.pupils, "visibility": row.visibility})
            for row in read_shape_rows(table, point_count)
        )
        return self._load_faces(str(table), labels)

    def read_wider_scenes(self, subset: str = "train") -> list[Scene]:
        """Read WIDER's `subset`, listed as a file name, a count, and then one line per box."""
        rows_by_name: dict[str, list[list[int]]] = {}
        for line in read_text(self.root / "wider" / f"{subset}.txt").splitlines():
            if Path(line.strip()).suffix.lower() in IMAGE_SUFFIXES:
                rows = rows_by_name.setdefault(f"wider/{subset}/{line.strip()}", [])
            elif len(cells := line.split()) == 10:
                rows.append([int(cell) for cell in cells])
        names = filter(self._is_in_split, rows_by_name)
        return self._require_items([self._load_scene(n, rows_by_name[n]) for n in names], "WIDER")

    def read_background_scenes(self) -> list[Scene]:
        """Read the scenes that contain no face."""
        paths = find_files(self.root / "no-faces", IMAGE_SUFFIXES)
        names = filter(self._is_in_split, (p.relative_to(self.root).as_posix() for p in paths))
        return self._require_items([self._load_scene(name, []) for name in names], "no-faces")

    def get_image_split(self, name: str) -> Split:
        """Return the split of the image at `name`, relative to the data directory."""
        if name.startswith("wflw/"):
            return self._wflw_splits.get(name, "held-out")
        return get_file_split(name)

    def has_wflw_test_faces(self, scene: Scene) -> bool:
        """Return whether WFLW's test set has a face from this WIDER `scene`."""
        return _get_photo_name(scene.name) in self._wflw_test_photos

    @cached_property
    def wflw_table(self) -> LabelTable:
        """WFLW's labels, of all splits."""
        return LabelTable.read(self.root / "wflw/labels.csv")

    def _list_wflw_photos(self) -> Iterable[tuple[str, str, bool]]:
        """Yield each WFLW face's image name and WIDER photo, and whether it is a test face."""
        columns = map(self.wflw_table.get_strings, ("image", "photo", "split"))
        for name, photo, subset in zip(*columns, strict=True):
            yield f"wflw/{name}", photo.lower(), subset != "train"

    @cached_property
    def _wflw_test_photos(self) -> set[str]:
        return {photo for _, photo, is_test in self._list_wflw_photos() if is_test}

    @cached_property
    def _wflw_splits(self) -> dict[str, Split]:
        """WFLW's photos are WIDER's, so a training face follows its photo's split in WIDER."""
        listing = self.root / "wider/val.txt"
        lines = read_text(listing).splitlines() if listing.exists() else []
        wider_test_photos = {_get_photo_name(line.strip()) for line in lines}
        splits: dict[str, Split] = {}
        for name, photo, is_test in self._list_wflw_photos():
            is_held_out = is_test or photo in wider_test_photos or splits.get(name) == "held-out"
            splits[name] = "held-out" if is_held_out else get_split("wider", photo)
        return splits

    def _read_300w_labels(self, directories: Iterable[str]) -> list[_FaceLabel]:
        return [
            (label.image_path.relative_to(self.root).as_posix(), label.points, {})
            for directory in directories
            for label in read_labels(self.root / "300w" / directory, load_builtin_schema("face68"))
        ]

    def _read_300w_lp_labels(self) -> list[_FaceLabel]:
        columns = ["yaw", "pitch", "roll", *get_point_columns(68)]
        return [
            (f"300w-lp/{name}", row[3:].reshape(-1, 2), {"pose": Pose(*row[:3])})
            for name, row in read_table(self.root / "300w-lp/labels.csv", columns)
        ]

    def _read_example_shapes(self) -> Array:
        """Return the complete shapes of the training split, at every yaw."""
        labels = self._read_300w_labels(_TRAINING_DIRECTORIES_300W) + self._read_300w_lp_labels()
        return np.array([points for name, points, _ in labels if get_file_split(name) == "train"])

    def _load_scene(self, name: str, wider_rows: list[list[int]]) -> Scene:
        table = np.array(wider_rows).reshape(-1, 10)
        table = table[table[:, 2:4].min(axis=1) > 0]
        boxes = np.hstack([table[:, :2], table[:, :2] + table[:, 2:4]]) - 0.5
        is_clear = (table[:, 7] == 0) & (
            table[:, 8] < 2
        )  # the invalid flag and the occlusion level
        region = limit_resolution(read_region(self.root / name, self.channels), 1)
        return Scene(name, region, boxes, is_clear, wider_boxes_to_rois(boxes))

    def _require_items[Item](self, items: list[Item], dataset_name: str) -> list[Item]:
        if not items:
            raise InvalidInputError(
                f"too few images: the {self.split} split of {dataset_name} is empty"
            )
        return items

    def _is_in_split(self, name: str) -> bool:
        return self.get_image_split(name) == self.split

    def _load_faces(self, dataset_name: str, labels: Iterable[_FaceLabel]) -> list[Face]:
        faces, read_cached = [], lru_cache(maxsize=1)(read_region)  # an image may have many faces
        for name, points, fields in labels:
            if self._is_in_split(name):
                image = read_cached(self.root / name, self.channels)
                context = extract_context(image, points, _MAX_FACE_SIZE, _CONTEXT_MARGIN)
                faces.append(Face(name, context, points, **fields))
        return self._require_items(faces, dataset_name)
