"""The stream of training batches. Each depends only on the recipe and the step."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from shapestream_core.cpu_quota import get_usable_core_count
from shapestream_training.recipe import Recipe
from shapestream_training.tasks.protocol import Batch, Sampler, stack_samples

_MAX_WORKERS = 16
_TRAINING_CORES_PER_WORKER = 4
# The number of new batches between two uses of one batch.
_REUSE_INTERVAL = 100


@dataclass
class _BatchDataset(Dataset[Batch]):
    sampler: Sampler
    recipe: Recipe

    def __getitem__(self, index: int) -> Batch:
        rng = np.random.default_rng([self.recipe.seed, index])
        return stack_samples(
            [self.sampler.sample(rng) for _ in range(self.recipe.schedule.batch_size)]
        )


def get_worker_count(device: torch.device) -> int:
    """Return the number of cores for augmentation while training on `device`.

    Only forked workers share the images in memory, and forking is safe only on Linux.
    """
    spare_cores = get_usable_core_count() - 1 if sys.platform == "linux" else 0
    needed = spare_cores if device.type == "cuda" else -(-spare_cores // _TRAINING_CORES_PER_WORKER)
    return min(needed, _MAX_WORKERS)


def iterate_batches(
    sampler: Sampler, recipe: Recipe, first_step: int, device: torch.device
) -> Iterator[Batch]:
    """Yield the float32 batch on `device` for each step of `recipe` from `first_step`.

    With `batch_reuse`, each new batch is followed by older ones, which stay on the device.
    """
    steps, reuse = recipe.schedule.steps, recipe.schedule.batch_reuse
    max_age, worker_count = (reuse - 1) * _REUSE_INTERVAL, get_worker_count(device)
    indices = range(max(first_step // reuse - max_age, 0), -(-steps // reuse))
    loader = DataLoader(
        _BatchDataset(sampler, recipe),
        batch_size=None,
        sampler=indices,
        # All workers are busy only when they fall behind, and the training core is then idle.
        num_workers=worker_count and worker_count + 1,
        multiprocessing_context="fork" if worker_count else None,
        pin_memory=device.type == "cuda",
    )
    recent: dict[int, Batch] = {}
    for index, batch in zip(indices, loader, strict=True):
        recent[index] = [tensor.to(device, non_blocking=True) for tensor in batch]
        recent.pop(index - max_age - 1, None)
        for step in range(max(index * reuse, first_step), min((index + 1) * reuse, steps)):
            # At the start, when no batch is old enough, the age is scaled down.
            age = step % reuse * min(_REUSE_INTERVAL, index // reuse)
            yield [tensor.float() for tensor in recent[index - age]]
