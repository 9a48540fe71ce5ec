"""Loading the faces and scenes of a recipe's sources."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from shapestream_training.augmentation.clutter import make_clutter_scenes
from shapestream_training.datasets.custom_set import CustomSet, load_custom_sets
from shapestream_training.datasets.label_tables import attach_blendshapes
from shapestream_training.datasets.public_sets import PublicDatasets
from shapestream_training.datasets.samples import Face, Scene
from shapestream_training.datasets.splits import Split
from shapestream_training.recipe import Recipe, Source


def _read_custom_set(source: Source, recipe: Recipe, data: Path, split: Split) -> CustomSet:
    directory, schema = data / source.folder, recipe.keypoint_schema
    return load_custom_sets(directory, schema, recipe.channels, source.categories)[split]


def read_source(source: Source, recipe: Recipe, data: Path, split: Split) -> list[Face]:
    """Read one `split` of `source` from the data directory `data`, as published."""
    if source.set == "folder":
        return _read_custom_set(source, recipe, data, split).faces
    datasets = PublicDatasets(data, split, recipe.channels)
    readers: dict[str, Callable[[], list[Face]]] = {
        "300w": datasets.read_300w,
        "300w-lp": datasets.read_300w_lp,
        "wflw": datasets.read_wflw,
        "merl-rav": datasets.read_merl_rav,
        "mtfl": datasets.read_mtfl,
        "model-labelled": partial(datasets.read_table_faces, source.table, 68),
    }
    faces = readers[source.set]()
    if recipe.role != "detector" and recipe.blendshape_table:
        return attach_blendshapes(faces, recipe.blendshape_table)
    return faces


def read_training_faces(source: Source, recipe: Recipe, data: Path) -> list[Face]:
    """Read the training split of `source`, with its `least_yaw` and `label_shift` applied."""

    def shift_labels(face: Face) -> Face:
        shift = np.array([source.label_shift * np.ptp(face.points, axis=0).max(), 0])
        return replace(face, points=face.points + shift)

    faces = read_source(source, recipe, data, "train")
    kept = [face for face in faces if not face.pose or abs(face.pose.yaw) >= source.least_yaw]
    return list(map(shift_labels, kept or faces))


def read_scenes(recipe: Recipe, data: Path, split: Split) -> tuple[list[Scene], list[Scene]]:
    """Return the scenes that contain faces, and the scenes to crop backgrounds from."""
    if recipe.uses_custom_dataset:
        scenes = _read_custom_set(recipe.sources[0], recipe, data, split).scenes
        clutter = make_clutter_scenes(recipe.channels)
        synthetic_scenes = [clutter[index % len(clutter)] for index in range(len(scenes))]
        return [scene for scene in scenes if len(scene.boxes)], scenes + synthetic_scenes
    datasets = PublicDatasets(data, split, recipe.channels)
    return datasets.read_wider_scenes(), datasets.read_background_scenes()
