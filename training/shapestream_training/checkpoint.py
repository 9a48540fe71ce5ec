"""Checkpoints: safetensors files with a network's weights, its recipe and its training state."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import safetensors
import safetensors.torch
from pydantic import BaseModel, TypeAdapter, ValidationError
from torch import Tensor

from shapestream_core.errors import SetupError
from shapestream_core.files import read_bytes, write_atomically
from shapestream_training.migration import migrate_checkpoint
from shapestream_training.networks.detector import DetectorNetwork
from shapestream_training.networks.ensemble import Member
from shapestream_training.networks.shape_network import ShapeNetwork
from shapestream_training.recipe import Recipe

MEMBERS_NAME = "checkpoints/ensemble.json"
_MEMBERS_ADAPTER = TypeAdapter(list[Member])
_OPTIMIZER_PREFIX = "optimiser/"
# A finished checkpoint stores larger tensors than this in fp16.
_MAX_FP32_ELEMENTS = 4_000


class TrainingState(BaseModel):
    format_version: Literal[3] = 3
    recipe: Recipe
    step: int = 0
    seconds: float = 0.0
    progress: float = 0.0
    """From 0 to 1: the larger of the fractions of the steps and of the time limit."""
    validation: dict[str, float] = {}
    curve: list[dict[str, float]] = []
    """For each validation: the step, the mean loss since the previous one, and the metrics."""

    @property
    def finished(self) -> bool:
        return self.progress >= 1


@dataclass
class Checkpoint:
    state: TrainingState
    weights: dict[str, Tensor]
    optimizer_state: dict[str, Tensor] = field(default_factory=dict)

    def save(self, path: Path) -> None:
        """Write the checkpoint to `path`, atomically."""
        tensors = self.weights | {_OPTIMIZER_PREFIX + k: v for k, v in self.optimizer_state.items()}
        tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
        if self.state.finished:
            tensors |= {k: v.half() for k, v in tensors.items() if v.numel() > _MAX_FP32_ELEMENTS}
        metadata = {"state": self.state.model_dump_json()}
        write_atomically(path, safetensors.torch.save(tensors, metadata))

    @classmethod
    def load(cls, path: Path) -> Checkpoint:
        """Read a checkpoint of any released format; raise `SetupError` if that fails."""
        try:
            with safetensors.safe_open(path, "pt") as file:
                stored = json.loads((file.metadata() or {}).get("state", ""))
            stored, tensors = migrate_checkpoint(stored, safetensors.torch.load(path.read_bytes()))
            state = TrainingState.model_validate(stored)
        except (OSError, safetensors.SafetensorError, ValueError, LookupError, TypeError) as error:
            raise SetupError(
                f"{path} is missing, corrupt or from a newer release: {error}"
            ) from None
        optimizer_state = {
            name.removeprefix(_OPTIMIZER_PREFIX): tensors.pop(name)
            for name in list(tensors)
            if name.startswith(_OPTIMIZER_PREFIX)
        }
        return cls(state, tensors, optimizer_state)

    def build_network(self) -> ShapeNetwork | DetectorNetwork:
        """Return the trained network, in evaluation mode."""
        recipe = self.state.recipe
        network = DetectorNetwork(recipe) if recipe.role == "detector" else ShapeNetwork(recipe)
        network.load_state_dict(self.weights)
        return network.eval()


def get_checkpoint_path(model_directory: Path, name: str) -> Path:
    """Return the path of the checkpoint of the recipe called `name`."""
    return model_directory / "checkpoints" / f"{name}.safetensors"


def read_members(model_directory: Path) -> list[Member] | None:
    """Return the members that `shapestream ensemble` selected, or None if it has not been run."""
    path = model_directory / MEMBERS_NAME
    try:
        return _MEMBERS_ADAPTER.validate_json(read_bytes(path)) if path.exists() else None
    except ValidationError:
        raise SetupError(f"{path} is corrupt; run shapestream ensemble again") from None


def write_members(model_directory: Path, members: list[Member]) -> None:
    """Store the ensemble `members` for export."""
    write_atomically(model_directory / MEMBERS_NAME, _MEMBERS_ADAPTER.dump_json(members))


def load_finished_checkpoints(model_directory: Path) -> list[Checkpoint]:
    """Return the finished checkpoints, except those that are another's `start_from`."""
    pattern = get_checkpoint_path(model_directory, "*")
    checkpoints = map(Checkpoint.load, sorted(pattern.parent.glob(pattern.name)))
    finished = [checkpoint for checkpoint in checkpoints if checkpoint.state.finished]
    superseded = {checkpoint.state.recipe.start_from for checkpoint in finished}
    return [checkpoint for checkpoint in finished if checkpoint.state.recipe.name not in superseded]
