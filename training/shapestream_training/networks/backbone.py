"""The fully convolutional feature extractor. Only this part runs in fp16 or int8."""

import copy
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from shapestream_training.hardware import has_bf16
from shapestream_training.networks import table_one
from shapestream_training.networks.pretrained import TokenMap, make_pretrained_cnn
from shapestream_training.recipe import BackboneRecipe

_BLOCK_SIZE = 4
_TOKEN_LEVEL = 2


def make_conv_bn(
    input_width: int, output_width: int, kernel: int = 3, stride: int = 1
) -> nn.Sequential:
    """Return a padded convolution followed by batch normalization."""
    conv = nn.Conv2d(input_width, output_width, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(output_width))


class Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv = make_conv_bn(width, width)

    def forward(self, features: Tensor) -> Tensor:
        return functional.relu(features + self.conv(features))


def _make_plain_levels(channels: int, recipe: BackboneRecipe, first_stride: int) -> list[nn.Module]:
    """Return levels of dense 3x3 convolutions, which unlike depthwise ones are faster in int8."""
    return [
        nn.Sequential(
            make_conv_bn(input_width, width, stride=2 if level else first_stride),
            nn.ReLU(inplace=True),
            *(Residual(width) for _ in range(depth)),
        )
        for level, ((input_width, width), depth) in enumerate(
            zip(pairwise((channels, *recipe.widths)), recipe.depths, strict=True)
        )
    ]


def _space_to_depth(pixels: Tensor) -> Tensor:
    """Stack each 4x4 block of pixels as channels, since a one-channel convolution vectorizes badly.

    This is pixel_unshuffle, written so that ONNX Runtime copies four pixels at a time.
    """
    batch_size, channels, height, width = pixels.shape
    rows, columns = height // _BLOCK_SIZE, width // _BLOCK_SIZE
    strips = pixels.permute(0, 2, 3, 1).reshape(-1, _BLOCK_SIZE, columns, _BLOCK_SIZE * channels)
    return strips.transpose(1, 2).reshape(batch_size, rows, columns, -1).permute(0, 3, 1, 2)


class Backbone(nn.Module):
    """Computes the deepest features and, if `with_map`, a finer map from a feature pyramid."""

    def __init__(
        self, channels: int, size: int, recipe: BackboneRecipe, with_map: bool, pretrained: bool
    ) -> None:
        super().__init__()
        self.backbone = self.transformer = None
        self.always_in_bf16 = False
        self._uses_space_to_depth = not recipe.table_one
        if recipe.table_one:
            widths = [*table_one.WIDTHS]
            separable = recipe.table_one == "separable"
            self.levels = nn.ModuleList(table_one.make_levels(channels, separable))
        elif recipe.backbone:
            self.backbone = make_pretrained_cnn(channels, recipe, pretrained)
            widths = self.backbone.feature_info.channels()
            self.levels = nn.ModuleList(_make_plain_levels(widths[-1], recipe, first_stride=2))
        else:
            widths = []
            self.levels = nn.ModuleList(
                _make_plain_levels(
                    channels * _BLOCK_SIZE**2, recipe, recipe.first_stride // _BLOCK_SIZE
                )
            )
        widths += recipe.widths
        if recipe.transformer:
            self.transformer = TokenMap(channels, size, recipe, widths[_TOKEN_LEVEL], pretrained)
        self.deepest_channels = widths[-1]
        finest_stride = recipe.first_stride
        if self.backbone:
            finest_stride = self.backbone.feature_info.reduction()[0]
        self.deepest_stride: int = finest_stride * 2 ** (len(widths) - 1)
        self.deepest_size = -(-size // self.deepest_stride)
        if recipe.table_one:
            self.deepest_size = table_one.get_deepest_size(size)
        merged_levels = (self.deepest_stride // recipe.map_stride).bit_length()
        merged = widths[-merged_levels:] if with_map else []
        self.laterals = nn.ModuleList(
            make_conv_bn(width, recipe.merge_channels, kernel=1) for width in reversed(merged)
        )
        self.smooth = make_conv_bn(recipe.merge_channels, recipe.map_channels) if merged else None

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Return the deepest features and the feature map. Input and outputs are always fp32."""
        with torch.autocast(
            pixels.device.type,
            torch.bfloat16,
            (self.training or self.always_in_bf16) and has_bf16(pixels.device),
        ):
            pixels = pixels.to(next(self.parameters()).dtype)
            levels = self.backbone(pixels) if self.backbone else []
            first = (
                levels[-1]
                if levels
                else _space_to_depth(pixels)
                if self._uses_space_to_depth
                else pixels
            )
            for index, level in enumerate(self.levels):
                levels.append(level(levels[-1] if index else first))
                if self.transformer and index == _TOKEN_LEVEL:
                    levels[-1] = levels[-1] + self.transformer(pixels)
            merged = levels[-1]
            for depth, lateral in enumerate(self.laterals, 1):
                finer = lateral(levels[-depth])
                merged = finer if depth == 1 else finer + functional.interpolate(merged, None, 2.0)
            if self.smooth is not None:
                merged = self.smooth(functional.relu(merged))
        return levels[-1].float(), merged.float()


def fuse_batch_norms(module: nn.Module) -> nn.Module:
    """Return a copy for inference. The exporter does not fuse a network that runs twice."""
    fused = copy.deepcopy(module)
    for parent in list(fused.modules()):
        for (first, conv), (second, norm) in pairwise(list(parent.named_children())):
            if type(conv) is nn.Conv2d and type(norm) is nn.BatchNorm2d:
                setattr(parent, first, nn.utils.fuse_conv_bn_eval(conv, norm))
                setattr(parent, second, nn.Identity())
    return fused


def convert_backbones_to_fp16(module: nn.Module) -> nn.Module:
    """Return a copy with fp16 backbones. Sampling, the heads and the PCA layer stay in fp32."""
    converted = fuse_batch_norms(module)  # while still in fp32, so that weights are rounded once
    for backbone in (child for child in converted.modules() if isinstance(child, Backbone)):
        backbone.half()
    return converted
