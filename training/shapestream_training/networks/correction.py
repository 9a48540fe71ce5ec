"""A linear correction for left-right label bias, which flip augmentation hides from a network."""

import numpy as np
import torch
from torch import Tensor, nn

from shapestream_core.arrays import Array

# In squared crop coordinates. Validation errors hardly change from a tenth of this to ten times.
_RIDGE = 20.0


def select_harmless_candidate(errors: Array) -> int:
    """Return the index of the best column of `errors` (sources, candidates) by its mean.

    A column is excluded if it is worse than the first for any source.
    """
    is_harmless = (errors <= errors[:, :1]).all(axis=0)
    return int(np.where(is_harmless, errors.mean(axis=0), np.inf).argmin())


class Correction(nn.Module):
    """A small linear residual on a finished network's shapes, initially zero."""

    weight: Tensor
    bias: Tensor

    def __init__(self, point_count: int) -> None:
        super().__init__()
        self.register_buffer("weight", torch.zeros(2 * point_count, 2 * point_count))
        self.register_buffer("bias", torch.zeros(2 * point_count))

    def fit(self, shapes: Tensor, residuals: Tensor) -> None:
        """Fit a ridge regression from `shapes` to `residuals`, both (crops, points, 2)."""
        flat, targets = shapes.flatten(1).double(), residuals.flatten(1).double()
        # Crops are positioned by the labels, so a shape's position in its crop leaks the target.
        mean = torch.view_as_complex(shapes.double().mean(0).contiguous())
        similarities = torch.stack(
            [mean, mean * 1j, torch.ones_like(mean), torch.ones_like(mean) * 1j]
        )
        similarity_basis = torch.linalg.qr(torch.view_as_real(similarities).flatten(1).T).Q
        centered = flat - flat.mean(0)
        centered -= centered @ similarity_basis @ similarity_basis.T
        ridge = _RIDGE * torch.eye(len(self.bias), device=flat.device)
        weight = torch.linalg.solve(centered.T @ centered + ridge, centered.T @ targets)
        self.weight.copy_(weight)
        self.bias.copy_(targets.mean(0) - flat.mean(0) @ weight)

    def scale(self, gain: float) -> None:
        """Multiply the residual by `gain`."""
        self.weight.mul_(gain)
        self.bias.mul_(gain)

    def forward(self, shapes: Tensor) -> Tensor:
        return shapes + torch.addmm(self.bias, shapes.flatten(1), self.weight).view_as(shapes)
