"""Pretrained networks from timm, as parts of a backbone."""

import re
from typing import Any

import torch
from torch import Tensor, nn

from shapestream_core.extras import require_extra
from shapestream_training.recipe import BackboneRecipe

_PATCH_SIZE = 16
_FROZEN_BLOCKS = 2


def _create_timm_model(name: str | None, channels: int, pretrained: bool, **settings: Any) -> Any:
    with require_extra("backbones", "A pretrained backbone"):
        import timm
    assert name
    return timm.create_model(name, pretrained=pretrained, in_chans=channels, **settings)


def make_pretrained_cnn(channels: int, recipe: BackboneRecipe, pretrained: bool) -> Any:
    """Return the timm model `recipe.backbone`, which outputs one feature map per stride."""
    levels = range(recipe.backbone_levels)
    backbone = _create_timm_model(
        recipe.backbone, channels, pretrained, features_only=True, out_indices=levels
    )
    for name in recipe.removed:
        backbone.set_submodule(name, nn.Identity())
    for name, weight in backbone.named_parameters():
        weight.requires_grad_(not any(re.search(pattern, name) for pattern in recipe.frozen))
    return backbone


class TokenMap(nn.Module):
    """A vision transformer's first blocks, as a feature map at stride 16."""

    def __init__(
        self, channels: int, size: int, recipe: BackboneRecipe, width: int, pretrained: bool
    ) -> None:
        super().__init__()
        self.backbone = _create_timm_model(
            recipe.transformer, channels, pretrained, img_size=size, patch_size=_PATCH_SIZE
        )
        self.backbone.prune_intermediate_layers([recipe.transformer_blocks - 1])
        for block in self.backbone.blocks:
            # On a CPU in bf16, fused attention takes four times as long.
            block.attn.fused_attn = torch.cuda.is_available()
        self.backbone.requires_grad_(False)
        self.backbone.blocks[_FROZEN_BLOCKS:].requires_grad_(True)
        self.project = nn.Sequential(
            nn.Conv2d(self.backbone.embed_dim, width, 1, bias=False), nn.BatchNorm2d(width)
        )

    def forward(self, pixels: Tensor) -> Tensor:
        (tokens,) = self.backbone.forward_intermediates(
            pixels, 1, norm=True, intermediates_only=True
        )
        projected: Tensor = self.project(tokens)
        return projected
