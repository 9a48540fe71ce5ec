"""The training, validation and held-out splits, shared by every network, teacher and PCA.

A photo's split depends only on a hash of its name, so its faces and synthetic views stay together,
and adding images moves none. Any change to the assignment invalidates the published metrics.
"""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from shapestream_core.annotations.annotation import Label
from shapestream_core.errors import InvalidInputError

Split = Literal["train", "validation", "held-out"]

VALIDATION_PERCENT = 7
# The other collections have official test sets. AFW includes its 300W-LP views.
HELD_OUT_PERCENT = {"afw": 12, "no-faces": 20, "merl-rav": 33}

_TEST_DIRECTORY = re.compile(r"test(ing)?[ _-]?(set|data)?[ _-]?\d*", re.IGNORECASE)
_VALIDATION_DIRECTORY = re.compile(r"val(id|idation)?[ _-]?(set|data)?[ _-]?\d*", re.IGNORECASE)
_NUMERIC_SUFFIX = re.compile(r"[ _-][a-z]*\d+$", re.IGNORECASE)
_CUSTOM_VALIDATION_FRACTION = 0.1
_MAX_CUSTOM_VALIDATION_IMAGES = 250
_MIN_GROUP_COUNT = 8
_MIN_TRAINING_LABELS = 4


def get_split(collection: str, photo: str) -> Split:
    """Return the split of the source photo named `photo` in the data set `collection`."""
    digest = hashlib.sha256(f"{collection}/{photo}".encode()).digest()
    bucket = int.from_bytes(digest[:8]) % 100
    if bucket < VALIDATION_PERCENT:
        return "validation"
    if bucket < VALIDATION_PERCENT + HELD_OUT_PERCENT.get(collection, 0):
        return "held-out"
    return "train"


def get_file_split(name: str) -> Split:
    """Return the split of the image at `name`, relative to the data directory.

    Test sets and unknown paths are held out. WFLW's splits depend on its label table:
    see `PublicDatasets.get_image_split`.
    """
    directory, _, file_name = name.lower().rpartition("/")
    stem = file_name.rpartition(".")[0]
    match directory.split("/"):
        case ["300w", "afw"]:
            return get_split("afw", stem.split("_")[0])
        case ["300w-lp"]:
            return get_split("afw", stem.split("_")[1])
        case ["300w", "helen", "trainset"]:
            return get_split("helen", stem.split("_")[0])
        case ["300w", "lfpw", "trainset"]:
            return get_split("lfpw", stem)
        case ["mtfl", *_]:
            return get_split("mtfl", stem.rpartition("_")[0])
        case ["wider" | "masks" | "cats" as collection, "train", *_]:
            return get_split(collection, stem)
        case ["no-faces" | "merl-rav" as collection, *_]:
            return get_split(collection, stem)
    return "held-out"


def _group_by_subject(names: set[Path]) -> list[list[Path]]:
    """Group images that probably show one subject: a directory's, or Case07_12 and Case07_13."""
    for get_key in (
        lambda name: name.parent,
        lambda name: name.parent / _NUMERIC_SUFFIX.sub("", name.stem),
        Path,
    ):
        groups: defaultdict[Path, list[Path]] = defaultdict(list)
        for name in names:
            groups[get_key(name)].append(name)
        if len(groups) >= _MIN_GROUP_COUNT:
            break
    order = sorted(groups, key=lambda key: hashlib.sha256(os.fsencode(key.as_posix())).digest())
    return [groups[key] for key in order]


def split_labels(directory: Path, labels: Sequence[Label]) -> dict[Split, list[Label]]:
    """Split the `labels` of a custom dataset in `directory` into training and validation.

    A `test` subdirectory is excluded, and a `val` subdirectory is the validation split.
    """

    def is_in_directory(name: Path, pattern: re.Pattern[str]) -> bool:
        return any(map(pattern.fullmatch, name.parent.parts))

    names = [label.image_path.relative_to(directory) for label in labels]
    usable = {name for name in names if not is_in_directory(name, _TEST_DIRECTORY)}
    validation = {name for name in usable if is_in_directory(name, _VALIDATION_DIRECTORY)}
    if not validation:
        target_count = min(_CUSTOM_VALIDATION_FRACTION * len(usable), _MAX_CUSTOM_VALIDATION_IMAGES)
        for group in _group_by_subject(usable):
            if len(validation) < target_count and len(group) <= len(usable) / 3:
                validation.update(group)
    splits: dict[Split, list[Label]] = {"train": [], "validation": []}
    for name, label in zip(names, labels, strict=True):
        if name in usable:
            splits["validation" if name in validation else "train"].append(label)
    if len(splits["train"]) < _MIN_TRAINING_LABELS or not validation:
        raise InvalidInputError(
            f"too few labelled images in {directory}: training needs {_MIN_TRAINING_LABELS} and "
            "one more for validation, outside any test directory"
        )
    step = -(-len(splits["validation"]) // (2 * _MAX_CUSTOM_VALIDATION_IMAGES))
    return splits | {"validation": splits["validation"][::step]}
