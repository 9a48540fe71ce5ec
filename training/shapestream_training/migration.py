"""Migration of earlier releases' checkpoints to the current format."""

from typing import Any

from torch import Tensor

from shapestream_training.networks.correction import Correction

StoredCheckpoint = tuple[dict[str, Any], dict[str, Tensor]]
"""A checkpoint's state as parsed JSON, and its tensors."""


def migrate_checkpoint(state: dict[str, Any], tensors: dict[str, Tensor]) -> StoredCheckpoint:
    """Return `state` and `tensors` in the current format."""
    for version, migrate in enumerate((_migrate_format_1, _migrate_format_2), 1):
        if state["format_version"] == version:
            recipe, tensors = migrate(state["recipe"], tensors)
            state = state | {"recipe": recipe, "format_version": version + 1}
    return state, tensors


def _migrate_format_1(recipe: dict[str, Any], tensors: dict[str, Tensor]) -> StoredCheckpoint:
    """Format 1 stored a pretrained backbone under `levels`, and then ignored `widths`."""
    if not recipe["trunk"]["backbone"]:
        return recipe, tensors
    trunk = recipe["trunk"] | {"widths": (), "depths": ()}
    renamed = {key.replace(".levels.", ".backbone."): value for key, value in tensors.items()}
    return recipe | {"trunk": trunk}, renamed


def _migrate_format_2(recipe: dict[str, Any], tensors: dict[str, Tensor]) -> StoredCheckpoint:
    """Format 2 could only move all points to the right, by a fraction of the shape's size."""
    if not (shift := recipe.pop("output_shift", 0)):
        return recipe, tensors
    correction = Correction(len(tensors["pca.mean_shape"]))
    correction.bias[::2] = 2 * shift / recipe["margin"]
    return recipe | {"corrected": True}, tensors | correction.state_dict(prefix="correction.")
