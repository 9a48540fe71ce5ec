"""The reader for Ultralytics YOLO-pose: one text file per image, and a data set YAML file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from shapestream_core.annotations.annotation import Label, parse_floats
from shapestream_core.annotations.documents import parse_yaml
from shapestream_core.errors import InvalidInputError
from shapestream_core.files import read_bytes, read_text

# From labels/train/NAME.txt or train/labels/NAME.txt, the YAML file is two directories up.
_MAX_CONFIG_DEPTH = 4
_BOX_COLUMN_COUNT = 5


@dataclass(frozen=True)
class _DatasetConfig:
    path: Path
    point_count: int
    values_per_point: int
    class_names: dict[str, Any]
    point_names: dict[str, Any]
    """Both are keyed by class index."""


def is_yolo_text(path: Path) -> bool:
    """Return whether the first data line of a file is a class index and at least four numbers."""
    for line in read_bytes(path).decode("utf-8-sig", "replace").splitlines():
        if cells := _split_line(line):
            return len(cells) >= _BOX_COLUMN_COUNT and all(
                cell[-1].isdecimal() and cell[0] in "+-.0123456789"
                for cell in cells[:_BOX_COLUMN_COUNT]
            )
    return False


def _split_line(line: str) -> list[str]:
    return line.partition("#")[0].split()


class YoloPoseReader:
    """Reads label files with the `kpt_shape` of the closest YAML file in a parent directory."""

    def __init__(self) -> None:
        self._configs: dict[Path, _DatasetConfig | None] = {}

    def read_file(self, path: Path) -> list[Label]:
        """Read normalized labels from `path`; none if it is not part of a YOLO-pose data set."""
        is_in_labels = "labels" in map(str.lower, path.parent.parts[-2:])
        is_label_file = is_yolo_text(path) or (is_in_labels and path.stem != "classes")
        config = self._find_config(path) if is_label_file else None
        if config is None:
            return []
        # The image has the same path, with `images` in place of `labels`.
        directories = ["images" if x.lower() == "labels" else x for x in path.parent.parts]
        return [
            _parse_line(cells, config, Path(*directories, path.stem), path, f"line {line_number}")
            for line_number, line in enumerate(read_text(path).splitlines(), 1)
            if (cells := _split_line(line))
        ]

    def _find_config(self, path: Path) -> _DatasetConfig | None:
        for directory in path.absolute().parents[:_MAX_CONFIG_DEPTH]:
            if directory not in self._configs:
                self._configs[directory] = _read_config(directory)
            if config := self._configs[directory]:
                return config
        return None


def _read_config(directory: Path) -> _DatasetConfig | None:
    for path in sorted(directory.glob("[!.]*.y*ml", case_sensitive=False)):
        if b"kpt_shape" not in read_bytes(path):
            continue
        document = parse_yaml(path)
        if not (isinstance(document, dict) and "kpt_shape" in document):
            continue
        shape = [str(value) for value in document["kpt_shape"]]
        if len(shape) != 2 or not shape[0].isdecimal() or shape[1] not in ("2", "3"):
            raise InvalidInputError(
                f"{path}: kpt_shape must be [point count, 2 or 3], found {document['kpt_shape']}"
            )
        class_names, point_names = (_key_by_index(document.get(k)) for k in ("names", "kpt_names"))
        return _DatasetConfig(path, int(shape[0]), int(shape[1]), class_names, point_names)
    return None


def _key_by_index(values: object) -> dict[str, Any]:
    if isinstance(values, list):
        return {str(index): value for index, value in enumerate(values)}
    return values if isinstance(values, dict) else {}


def _parse_line(
    cells: list[str], config: _DatasetConfig, image_path: Path, path: Path, location: str
) -> Label:
    origin = f"{path}, {location}"
    expected_count = _BOX_COLUMN_COUNT + config.point_count * config.values_per_point
    if len(cells) not in (_BOX_COLUMN_COUNT, expected_count):
        raise InvalidInputError(
            f"{origin} has {len(cells)} values, but kpt_shape in {config.path} "
            f"requires {expected_count}"
        )
    class_index, x, y, width, height, *values = parse_floats(cells, len(cells), origin)
    if max(x, y, width, height) > 1.5:
        raise InvalidInputError(f"{origin}: coordinates must be fractions of the image size")
    rows = np.reshape(values, (-1, config.values_per_point))
    is_labelled = rows[:, 2] > 0 if config.values_per_point == 3 else (rows > 0).any(axis=1)
    class_key = f"{class_index:g}"
    names = tuple(map(str, config.point_names.get(class_key, ())))
    return Label(
        image_path,
        np.where(is_labelled[:, None], rows[:, :2], np.nan),
        path,
        location,
        point_names=names if len(names) == config.point_count else (),
        category=str(config.class_names.get(class_key, class_key)),
        box=(x - width / 2, y - height / 2, x + width / 2, y + height / 2),
        is_normalized=True,
    )
