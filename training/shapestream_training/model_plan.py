"""Planning of a custom model: the recipes of its networks, derived from the labels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from shapestream_core.annotations.annotation import Label
from shapestream_core.annotations.directory import read_labels
from shapestream_core.arrays import Points
from shapestream_core.errors import InvalidInputError
from shapestream_core.geometry.rois import boxes_to_rois, get_bounding_boxes, get_roi_sizes
from shapestream_core.model.manifest import ModelManifest
from shapestream_core.model.schema import KeypointSchema
from shapestream_training.checkpoint import Checkpoint, load_finished_checkpoints
from shapestream_training.datasets.shapes import align_shapes, fit_mean_shape, impute_missing_points
from shapestream_training.datasets.splits import Split, split_labels
from shapestream_training.recipe import RECIPE, ModelRecipe, Recipe, load_recipe
from shapestream_training.schema_inference import (
    INFERRED_SCHEMA_NAME,
    get_outline_mirror_pairs,
    infer_schema,
)

# Objects that span this fraction of their images need no detector.
_MIN_FILLING_FRACTION = 0.7
_EXPLAINED_VARIANCE = 0.98
_MAX_SHAPE_PARAMETERS = 25
# The fraction of the samples that come from `ModelRecipe.joint`.
_JOINT_FRACTION = 0.3
_TRAINING_TIME_WEIGHTS = {"a": 1.0, "b": 3.5, "detector": 3.0}
# The input width of a stage's joint layer, which is divided among the points.
_MAX_JOINT_INPUT_WIDTH = 3264
_FINE_TUNING_RATE_FACTOR = 0.5


@dataclass(frozen=True)
class ModelPlan:
    recipes: list[Recipe]
    initial_checkpoints: list[Checkpoint]
    """The checkpoints that the recipes' `start_from` keys name."""
    splits: dict[Split, list[Label]]

    def get_time_fraction(self, recipe: Recipe) -> float:
        """Return the fraction of the total training time that is allotted to `recipe`."""
        total_weight = sum(_TRAINING_TIME_WEIGHTS[planned.role] for planned in self.recipes)
        return _TRAINING_TIME_WEIGHTS[recipe.role] / total_weight


def count_shape_parameters(shapes: Points, schema: KeypointSchema) -> int:
    """Return the number of PCA modes that explain 98% of the variance of `shapes` (N, points, 2).

    The count is capped, because the patch stages predict the residual.
    """
    aligned = align_shapes(shapes, fit_mean_shape(shapes, schema)).reshape(len(shapes), -1)
    variances = np.linalg.svd(aligned - aligned.mean(axis=0), compute_uv=False) ** 2
    mode_count = int(np.searchsorted(variances.cumsum(), _EXPLAINED_VARIANCE * variances.sum())) + 1
    return min(mode_count, _MAX_SHAPE_PARAMETERS)


def _get_schema(model: ModelRecipe, labels: Sequence[Label]) -> KeypointSchema:
    schema = infer_schema(labels)
    pairs = get_outline_mirror_pairs() if model.mirror_pairs == "outline" else model.mirror_pairs
    if pairs is None:
        return schema
    if model.mirror_pairs == "outline" and labels[0].outline_count != 1:
        raise InvalidInputError('mirror_pairs = "outline" requires masks with one outline')
    indices = [index for pair in pairs for index in pair]
    if len(set(indices)) < len(indices) or not set(indices) <= set(range(schema.point_count)):
        raise InvalidInputError(
            f"mirror_pairs must have indices from 0 to {schema.point_count - 1}, each at most once"
        )
    return schema.model_copy(update={"mirror_pairs": pairs})


def _select_points(model: ModelRecipe, labels: list[Label]) -> list[Label]:
    if model.points is None:
        return labels
    (first, last), point_count = model.points, len(labels[0].points)
    if not 0 <= first < last < point_count:
        raise InvalidInputError(
            f"points must be two increasing indices from 0 to {point_count - 1}"
        )
    names = (labels[0].point_names or tuple(map(str, range(point_count))))[first : last + 1]
    return [
        replace(label, points=label.points[first : last + 1], point_names=names, edges=())
        for label in labels
    ]


def _load_initial_checkpoints(directory: Path) -> dict[str, Checkpoint]:
    """Return the finished checkpoints in `directory` by role, renamed to `start-ROLE`."""
    checkpoints: dict[str, Checkpoint] = {
        checkpoint.state.recipe.role: checkpoint
        for checkpoint in load_finished_checkpoints(directory)
    }
    if not checkpoints:
        raise InvalidInputError(f"{directory} has no checkpoints to fine-tune; `fast` has them")
    for role, checkpoint in checkpoints.items():
        state = checkpoint.state
        state.recipe = state.recipe.model_copy(update={"name": f"start-{role}"})
    return checkpoints


def _objects_fill_images(shapes: Points, labels: Sequence[Label]) -> bool:
    image_sizes = np.array([label.image_size for label in labels]).mean(axis=1)
    object_sizes = get_roi_sizes(boxes_to_rois(get_bounding_boxes(shapes)))
    return bool(np.median(object_sizes / image_sizes) >= _MIN_FILLING_FRACTION)


def plan_model(
    model: ModelRecipe,
    data: Path,
    initial_directory: Path | None = None,
    on_notice: Callable[[str], object] | None = None,
) -> ModelPlan:
    """Derive each network's recipe from the labels in `data / model.folder`.

    Every label is validated here, so that errors are raised before training starts.
    `initial_directory` is a model to fine-tune. `on_notice` receives the label readers' notices.
    """
    directory = data / model.folder
    labels = read_labels(directory, None, model.categories, on_notice)
    splits = split_labels(directory, _select_points(model, labels))
    schema = _get_schema(model, splits["train"])
    labelled_points = np.array([label.points for label in splits["train"]])
    if len(rare_indices := np.flatnonzero(np.isfinite(labelled_points[..., 0]).sum(axis=0) < 2)):
        name = schema.point_names[rare_indices[0]] if schema.point_names else int(rare_indices[0])
        raise InvalidInputError(
            f"the point {name!r} is labelled in fewer than two training images; check its spelling"
        )
    shapes = impute_missing_points(labelled_points)
    fills_images = _objects_fill_images(shapes, splits["train"])
    has_detector = not fills_images if model.detector is None else model.detector

    sources = [{"set": "folder", "folder": model.folder, "share": 1 - _JOINT_FRACTION}]
    for joint_directory in model.joint:
        read_labels(data / joint_directory, schema, model.categories, on_notice)
        fraction = _JOINT_FRACTION / len(model.joint)
        sources.append({"set": "folder", "folder": joint_directory, "share": fraction})
    shared_settings = {
        "scheme": schema,
        "sources": [source | {"categories": model.categories} for source in sources],
        "channels": model.channels,
        "terms": model.terms,
    }
    mode_count = model.shape_parameters or count_shape_parameters(shapes, schema)
    checkpoints = _load_initial_checkpoints(initial_directory) if initial_directory else {}
    manifest = ModelManifest.load(initial_directory) if initial_directory else None

    recipes = []
    for role in ("a", "b", "detector") if has_detector else ("a", "b"):
        settings: dict[str, Any] = load_recipe(f"own-{role}").model_dump()
        settings |= shared_settings | {"name": role}
        if role != "detector":
            settings["shape_parameters"] = min(mode_count, 2 * schema.point_count)
            settings["framings"] = [
                jitter
                for jitter in settings["framings"]
                if fills_images or jitter["around"] != "picture"
            ]
            max_point_width = max(16, _MAX_JOINT_INPUT_WIDTH // schema.point_count // 8 * 8)
            for stage in settings["stages"]:
                stage["point_width"] = min(stage["point_width"], max_point_width)
        if manifest and role in checkpoints:
            initial_recipe = checkpoints[role].state.recipe
            settings |= _get_fine_tuning_settings(settings, initial_recipe, manifest, schema)
        recipes.append(RECIPE.validate_python(settings))
    return ModelPlan(recipes, [checkpoints[r.role] for r in recipes if r.start_from], splits)


def _get_fine_tuning_settings(
    settings: dict[str, Any], initial: Recipe, manifest: ModelManifest, schema: KeypointSchema
) -> dict[str, Any]:
    """Return the overrides of `settings` that fine-tune the network of the `initial` recipe.

    Its backbone and terms are always kept, and the rest of its architecture if `schema` is its own.
    """
    if initial.channels != settings["channels"]:
        raise InvalidInputError(
            f"the model to fine-tune has {initial.channels} input channels, "
            f"but the recipe has {settings['channels']}"
        )
    terms = f"{settings['terms']} Fine-tuned from a model with these terms: {manifest.terms}"
    overrides: dict[str, Any] = {"start_from": initial.name, "terms": terms}
    if initial.role == "detector":  # fully convolutional, so it accepts any tile size
        return overrides | initial.model_dump(include={"trunk"})
    inherited_keys = {"trunk", "size", "sqrt_input"}
    if initial.keypoint_schema.name == schema.name != INFERRED_SCHEMA_NAME:
        inherited_keys |= {"stages", "margin", "shape_parameters"}
        learning_rate = settings["schedule"]["learning_rate"] * _FINE_TUNING_RATE_FACTOR
        overrides["schedule"] = settings["schedule"] | {"learning_rate": learning_rate}
        overrides["head"] = manifest.head
    return overrides | initial.model_dump(include=inherited_keys)
