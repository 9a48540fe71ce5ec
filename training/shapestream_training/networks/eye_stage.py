"""The last stage of a face network: it predicts the pupils and refines the eyelids."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from shapestream_core.model.schema import KeypointSchema
from shapestream_training.networks.patch_stage import STEP_SCALE, make_zero_linear

EYE_FEATURE_WIDTH = 64
_PATCH_ROWS, _PATCH_COLUMNS = 10, 16
# In crop coordinates: one pixel of a 96 px crop, in which an eye is about 11 px wide.
_SAMPLE_SPACING = 2 / 96
_PATCH_FEATURE_WIDTH = 48


class EyeStage(nn.Module):
    """Samples pixels around each eye, since the feature map is too coarse for an iris."""

    eye_indices: Tensor
    to_centers: Tensor
    to_points: Tensor
    offsets: Tensor

    def __init__(self, schema: KeypointSchema, channels: int, point_width: int) -> None:
        super().__init__()
        eyes, point_count = torch.tensor(schema.anchors[:2]), schema.point_count
        self.register_buffer("eye_indices", eyes.flatten(), persistent=False)
        identity = torch.eye(point_count)
        self.register_buffer("to_centers", identity[eyes].mean(1)[None], persistent=False)
        self.register_buffer("to_points", identity[eyes.flatten()].T[None], persistent=False)
        rows, columns = (torch.arange(n) - (n - 1) / 2 for n in (_PATCH_ROWS, _PATCH_COLUMNS))
        offsets = torch.cartesian_prod(rows, columns).flip(1) * _SAMPLE_SPACING
        # The left eye's patch is flipped, so that both eyes share one embedding.
        offsets = torch.stack([offsets, offsets * torch.tensor([-1, 1])])
        self.register_buffer("offsets", offsets, persistent=False)
        self.embed = nn.Linear(channels * _PATCH_ROWS * _PATCH_COLUMNS, _PATCH_FEATURE_WIDTH)
        input_width = 2 * _PATCH_FEATURE_WIDTH + eyes.numel() * point_width
        self.joint = nn.Linear(input_width, EYE_FEATURE_WIDTH)
        self.lids_out = make_zero_linear(EYE_FEATURE_WIDTH, eyes.numel() * 2)
        self.pupils_out = make_zero_linear(EYE_FEATURE_WIDTH, 4)

    def forward(
        self, pixels: Tensor, shape: Tensor, point_features: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the new shape, the pupils (crops, 2, 2) and the features (crops, width).

        `pixels` is (crops, channels, size, size), normalized. `shape` is (crops, points, 2) in crop
        coordinates, and `point_features` the previous stage's (crops, width, points).
        """
        centers = self.to_centers @ shape
        grid = centers.detach()[:, :, None] + self.offsets
        patches = functional.grid_sample(pixels, grid, align_corners=False)
        patches = patches.transpose(1, 2).flatten(2)
        embedded = self.embed(functional.layer_norm(patches, patches.shape[2:], eps=0.01)).relu()
        context = point_features.index_select(2, self.eye_indices)
        features = self.joint(torch.cat([embedded.flatten(1), context.flatten(1)], 1)).relu()
        lid_steps, pupil_steps = (
            functional.linear(features, STEP_SCALE * layer.weight, STEP_SCALE * layer.bias)
            for layer in (self.lids_out, self.pupils_out)
        )
        new_shape = shape + self.to_points @ lid_steps.unflatten(1, (-1, 2))
        return new_shape, centers + pupil_steps.unflatten(1, (2, 2)), features
