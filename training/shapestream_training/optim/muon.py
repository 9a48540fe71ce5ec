"""Muon (Jordan et al., 2024): momentum, with each matrix's update approximately orthogonalized.

`torch.optim.Muon` always computes in bf16, which takes four fifths of a step where that is
emulated. It also handles one matrix at a time, and cannot be captured in a CUDA graph.
"""

import math
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

from shapestream_training.hardware import has_bf16

_MOMENTUM = 0.95
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
_NEWTON_SCHULZ_ITERATIONS = 5
# Updates with this root mean square match AdamW's, so that one learning rate serves both.
_UPDATE_RMS = 0.2


def _orthogonalize(matrices: Tensor) -> Tensor:
    """Return `matrices` (count, rows, columns) with their singular values moved close to 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalize(matrices.mT).mT
    matrices = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    matrices = matrices.bfloat16() if has_bf16(matrices.device) else matrices
    linear, cubic, quintic = _NEWTON_SCHULZ_COEFFICIENTS
    for _ in range(_NEWTON_SCHULZ_ITERATIONS):
        gram = matrices @ matrices.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=linear)
    return matrices


class Muon(torch.optim.Optimizer):
    def __init__(self, groups: list[dict[str, Any]]) -> None:
        """Each group has 2-D `params`, an `lr` (a number or a tensor) and a `weight_decay`."""
        super().__init__(groups, defaults={})

    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            matrices_by_shape = defaultdict(list)
            for matrix in group["params"]:
                if matrix.grad is not None:
                    matrices_by_shape[matrix.shape].append(matrix)
            decay = 1 - group["lr"] * group["weight_decay"]
            for shape, matrices in matrices_by_shape.items():
                updates = _orthogonalize(torch.stack(list(map(self._apply_momentum, matrices))))
                updates = updates.float() * (group["lr"] * (_UPDATE_RMS * math.sqrt(max(shape))))
                for matrix, update in zip(matrices, updates, strict=True):
                    matrix.mul_(decay).sub_(update)

    def _apply_momentum(self, matrix: Tensor) -> Tensor:
        """Update the momentum of `matrix`, and return its Nesterov direction."""
        assert matrix.grad is not None
        if not (state := self.state[matrix]):
            state["momentum_buffer"] = torch.zeros_like(matrix)
        momentum = state["momentum_buffer"].lerp_(matrix.grad, 1 - _MOMENTUM)
        return matrix.grad.lerp(momentum, _MOMENTUM)
