"""One stage of FEC-CNN's cascade (Robust FEC-CNN, section 3.1)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from shapestream_training.recipe import StageRecipe

STEP_SCALE = 0.05
"""Steps are small in crop coordinates; this factor keeps the layers' outputs near 1."""


def shape_indexed_patches(source: Tensor, shape: Tensor, offsets: Tensor) -> Tensor:
    """Sample a bilinear patch around each point, differentiably in both inputs (eq. 6 to 10).

    `source` is (crops, channels, height, width). `shape` (crops, points, 2) and `offsets`
    (samples, 2) are in crop coordinates. Returns (crops, channels * samples, points).
    """
    # Broadcasting over whole rows is several times faster than over an axis of length 2.
    grid = shape.reshape(-1, 1, 2 * shape.shape[1]) + offsets.repeat(1, shape.shape[1])
    patches = functional.grid_sample(source, grid.unflatten(2, (-1, 2)), align_corners=False)
    return patches.flatten(1, 2)


def make_zero_linear(input_width: int, output_width: int) -> nn.Linear:
    """Return a zero-initialized output layer."""
    layer = nn.Linear(input_width, output_width)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


class PatchStage(nn.Module):
    """Moves each point by a step from its own patch plus a step from all patches (eq. 2).

    The paper samples patches from pixels. The default here is the backbone's feature map, which is
    cheaper.
    """

    offsets: Tensor

    def __init__(self, recipe: StageRecipe, channels: int, point_count: int, size: int) -> None:
        super().__init__()
        self.reads_pixels = recipe.source == "pixels"
        line = (torch.arange(recipe.patch_size) - (recipe.patch_size - 1) / 2) * recipe.spacing
        self.register_buffer("offsets", torch.cartesian_prod(line, line).flip(1) * 2 / size)
        self._patch_shape = (channels, patch_size := recipe.patch_size, patch_size)
        self.patch_cnn = nn.Sequential()
        for width in recipe.convolutions:
            self.patch_cnn.extend([nn.Conv2d(channels, width, 3, 2, 1), nn.ReLU()])
            channels, patch_size = width, (patch_size + 1) // 2
        self.embed = nn.Linear(channels * patch_size**2, recipe.point_width, bias=False)
        self.point_bias = nn.Parameter(torch.zeros(point_count, recipe.point_width))
        self.joint = nn.Linear(point_count * recipe.point_width, recipe.joint_width)
        self.shape_prior = nn.Linear(point_count * 2, recipe.joint_width, bias=False)
        self.own_step_out = nn.Parameter(torch.zeros(point_count, 2, recipe.point_width))
        self.joint_step_out = make_zero_linear(recipe.joint_width, point_count * 2)

    def forward(self, source: Tensor, shape: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the new shape, point features (crops, width, points) and joint features.

        `source` and `shape` are as in `shape_indexed_patches`.
        """
        patches = shape_indexed_patches(source, shape, self.offsets)
        if self.patch_cnn:
            encoded = self.patch_cnn(patches.transpose(1, 2).reshape(-1, *self._patch_shape))
            patches = encoded.reshape(-1, shape.shape[1], self.embed.in_features).transpose(1, 2)
        point_features = functional.relu(
            torch.matmul(self.embed.weight[None], patches) + self.point_bias.T
        )
        # Sums and scales are fused into the products and weights, so the graph has fewer kernels.
        joint = torch.addmm(
            self.joint(point_features.mT.flatten(1)), shape.flatten(1), self.shape_prior.weight.T
        )
        joint = functional.leaky_relu(joint, 0.1)
        joint_step = functional.linear(
            joint, STEP_SCALE * self.joint_step_out.weight, STEP_SCALE * self.joint_step_out.bias
        )
        local_weights = (STEP_SCALE * self.own_step_out).permute(1, 2, 0)
        local_step = (point_features[:, None] * local_weights).sum(2).mT
        return shape + joint_step.reshape_as(shape) + local_step, point_features, joint
