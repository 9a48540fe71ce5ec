"""A custom dataset: a user's labelled directory, split and loaded into memory."""

from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from shapestream_core.annotations.annotation import IgnoredRegion, Label
from shapestream_core.annotations.directory import BACKGROUND_DIRECTORY, read_labels
from shapestream_core.annotations.image_files import IMAGE_SUFFIXES, find_files
from shapestream_core.arrays import Points
from shapestream_core.cpu_quota import get_usable_core_count
from shapestream_core.geometry.rois import (
    boxes_to_rois,
    enclosing_square,
    get_bounding_boxes,
    get_roi_sizes,
)
from shapestream_core.image.decoding import read_image_size
from shapestream_core.model.schema import KeypointSchema
from shapestream_training.datasets.samples import (
    Face,
    Scene,
    extract_context,
    limit_resolution,
    read_region,
)
from shapestream_training.datasets.shapes import fit_mean_shape, impute_missing_points
from shapestream_training.datasets.splits import Split, split_labels

# Limits on what is kept in memory. Sizes are in pixels, and the margin is relative to the box.
_CONTEXT_MARGIN = 2.5
_MAX_OBJECT_SIZE = 128
_MAX_SCENE_SIZE = 384
_MAX_SCENE_COUNT = 1500
_MAX_DECODER_THREADS = 4


@dataclass(frozen=True)
class CustomSet:
    faces: list[Face]
    scenes: list[Scene]
    """A subset of the whole images, and those in `backgrounds/`, which contain no object."""


def load_custom_sets(
    directory: Path, schema: KeypointSchema, channels: int, categories: tuple[str, ...] = ()
) -> dict[Split, CustomSet]:
    """Return the training and validation splits of the labels of `categories` in `directory`.

    The result is cached, so a model's networks share one copy.
    """
    return _load_splits(directory, schema.model_dump_json(), channels, categories)


def _add_ignored_regions(scene: Scene, regions: Sequence[IgnoredRegion]) -> Scene:
    """Append `regions` as objects that are neither detector targets nor background.

    The loss ignores such an object only at its own scale, and the objects in a crowd have other
    scales. A crowd's pixels are therefore erased, except around the labelled objects.
    """
    if not regions:
        return scene
    boxes, region = np.array([ignored.box for ignored in regions]), scene.region
    is_erased = np.zeros(region.pixels.shape[:2], bool)
    margins = np.tile(scene.boxes[:, 2:] - scene.boxes[:, :2], 2) * (-0.15, -0.15, 0.15, 0.15)
    crowd_boxes = boxes[[ignored.is_crowd for ignored in regions]]
    for image_boxes, value in ((crowd_boxes, True), (scene.boxes + margins, False)):
        offset = np.tile((region.offset.real, region.offset.imag), 2)
        bounds = np.round((image_boxes + 0.5 - offset) / region.scale).clip(0).astype(int)
        for left, top, right, bottom in bounds:
            is_erased[top:bottom, left:right] = value
    pixels = region.pixels.copy()
    pixels[is_erased] = pixels.mean(axis=(0, 1))
    return replace(
        scene,
        region=region._replace(pixels=pixels),
        boxes=np.concatenate([scene.boxes, boxes]),
        clear=np.append(scene.clear, np.zeros(len(boxes), bool)),
        squares=np.concatenate([scene.squares, boxes_to_rois(boxes)]),
    )


def _load_image(
    path: Path, name: str, labels: list[Label], mean_shape: Points, channels: int, keep_scene: bool
) -> CustomSet:
    """Return the objects of one image and, with `keep_scene`, the whole image as a scene."""
    labelled_points = np.array([label.points for label in labels]).reshape(-1, *mean_shape.shape)
    shapes = impute_missing_points(labelled_points, mean_shape)
    image_size = (labels and labels[0].image_size) or read_image_size(path)
    boxes, scene_scale = get_bounding_boxes(shapes), max(image_size) / _MAX_SCENE_SIZE
    object_scales = get_roi_sizes(boxes_to_rois(boxes)) / _MAX_OBJECT_SIZE
    image = read_region(path, channels, min([*object_scales, *[scene_scale] * keep_scene]))
    faces = []
    for shape, is_labelled in zip(shapes, ~np.isnan(labelled_points[..., 0]), strict=True):
        context = extract_context(image, shape, _MAX_OBJECT_SIZE, _CONTEXT_MARGIN)
        faces.append(Face(name, context, shape, known=None if is_labelled.all() else is_labelled))
    if not keep_scene:
        return CustomSet(faces, [])
    is_valid, rois = np.ones(len(boxes), bool), enclosing_square(shapes, mean_shape)
    scene = Scene(name, limit_resolution(image, scene_scale), boxes, is_valid, rois)
    ignored_regions = labels[0].ignored_regions if labels else ()
    return CustomSet(faces, [_add_ignored_regions(scene, ignored_regions)])


@lru_cache(maxsize=4)
def _load_splits(
    directory: Path, schema_json: str, channels: int, categories: tuple[str, ...]
) -> dict[Split, CustomSet]:
    schema = KeypointSchema.model_validate_json(schema_json)
    splits = split_labels(directory, read_labels(directory, schema, categories))
    training_shapes = impute_missing_points(np.array([label.points for label in splits["train"]]))
    mean_shape = fit_mean_shape(training_shapes, schema)

    def load_image(path: Path, labels: list[Label], keep_scene: bool) -> CustomSet:
        name = path.relative_to(directory).as_posix()
        return _load_image(path, name, labels, mean_shape, channels, keep_scene)

    custom_sets = {}
    with ThreadPoolExecutor(min(get_usable_core_count(), _MAX_DECODER_THREADS)) as pool:
        for split, labels in splits.items():
            labels_by_path: defaultdict[Path, list[Label]] = defaultdict(list)
            for label in labels:
                labels_by_path[label.image_path].append(label)
            scene_stride = -(-len(labels_by_path) // _MAX_SCENE_COUNT)
            keep_scenes = [index % scene_stride == 0 for index in range(len(labels_by_path))]
            if split == "train" and (backgrounds := directory / BACKGROUND_DIRECTORY).is_dir():
                for path in find_files(backgrounds, IMAGE_SUFFIXES)[:_MAX_SCENE_COUNT]:
                    labels_by_path.setdefault(path, [])
            keep_scenes += [True] * (len(labels_by_path) - len(keep_scenes))
            images = list(
                pool.map(load_image, labels_by_path, labels_by_path.values(), keep_scenes)
            )
            custom_sets[split] = CustomSet(
                [face for image in images for face in image.faces],
                [scene for image in images for scene in image.scenes],
            )
    return custom_sets
