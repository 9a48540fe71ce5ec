"""The training loop's interface to a network type: its samples, its loss and its validation."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

Batch = list[Tensor]
"""The network's input, and then the targets."""


class Sampler(Protocol):
    def sample(self, rng: Generator) -> Sequence[Any]:
        """Return one augmented training sample: uint8 pixels, and then the targets."""


class Task(Protocol):
    @property
    def network(self) -> nn.Module: ...

    @property
    def samples(self) -> Sampler: ...

    def compute_loss(self, batch: Batch) -> Tensor:
        """Return the scalar loss. For a CUDA graph, this must not copy to or from the host."""

    def validate(self) -> dict[str, float]:
        """Return the metrics on the validation split. The network is in evaluation mode."""

    def finish(self) -> None:
        """Fit whatever follows the last step. The network is in evaluation mode."""


def stack_samples(samples: Sequence[Sequence[Any]]) -> Batch:
    """Stack `samples` on the host: uint8 (samples, channels, height, width), then float32."""
    images, *targets = zip(*samples, strict=True)
    pixels = np.array(images).reshape(len(images), *images[0].shape[:2], -1).transpose(0, 3, 1, 2)
    arrays = [np.ascontiguousarray(pixels), *(np.array(target, np.float32) for target in targets)]
    return list(map(torch.from_numpy, arrays))


def collate(samples: Sequence[Sequence[Any]], device: torch.device) -> Batch:
    """Stack `samples` as float32 tensors on `device`."""
    return [tensor.to(device).float() for tensor in stack_samples(samples)]


def get_device(network: nn.Module) -> torch.device:
    """Return the device of the parameters of `network`."""
    return next(network.parameters()).device
