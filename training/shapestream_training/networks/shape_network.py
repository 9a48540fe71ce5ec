"""Models A and B: a backbone, the PCA layer, patch stages and the output heads.

With no stages this is a ShapeNet. With stages it is an FEC-CNN, which starts from a ShapeNet's
prediction or from the mean shape.

Attribute names are the checkpoints' tensor names: `trunk` is the backbone, `summary` the embedding
layer, and `judge` and `verdict_out` are the confidence and visibility head.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from shapestream_training.blendshapes import BLENDSHAPE_NAMES
from shapestream_training.networks.backbone import Backbone
from shapestream_training.networks.correction import Correction
from shapestream_training.networks.eye_stage import EYE_FEATURE_WIDTH, EyeStage
from shapestream_training.networks.patch_stage import PatchStage, make_zero_linear
from shapestream_training.networks.pca_layer import SIMILARITY_PARAMETERS, PCALayer
from shapestream_training.recipe import ShapeRecipe

_EMBEDDING_WIDTH = 128
_BLENDSHAPE_HIDDEN_WIDTH = 96


class ShapeOutput(NamedTuple):
    shapes: list[Tensor]
    """After the PCA layer and after each stage: (crops, points, 2), crop coordinates."""
    confidence_logits: Tensor
    """(crops,)"""
    visibility_logits: Tensor
    """(crops, points)"""
    pupils: Tensor | None
    """(crops, 2, 2), crop coordinates; the person's right eye first."""
    blendshape_logits: Tensor | None
    """(crops, coefficients), in the order of `BLENDSHAPE_NAMES`."""


class ShapeNetwork(nn.Module):
    def __init__(self, recipe: ShapeRecipe, pretrained: bool = False) -> None:
        """Build the network of `recipe`. With `pretrained`, download its backbone's weights."""
        super().__init__()
        self.recipe = recipe
        point_count = recipe.keypoint_schema.point_count
        embedding_width = 0 if recipe.from_mean_shape else _EMBEDDING_WIDTH
        if embedding_width:
            with_map = any(stage.source == "features" for stage in recipe.stages)
            self.trunk = backbone = Backbone(
                recipe.channels, recipe.size, recipe.trunk, with_map, pretrained
            )
            self.summary = nn.Sequential(
                nn.Conv2d(
                    backbone.deepest_channels, embedding_width, backbone.deepest_size, bias=False
                ),
                nn.BatchNorm2d(embedding_width),
                nn.ReLU(),
                nn.Flatten(),
            )
            parameter_count = SIMILARITY_PARAMETERS + recipe.shape_parameters
            self.pca_out = make_zero_linear(embedding_width, parameter_count)
        self.pca = PCALayer(point_count, recipe.shape_parameters)
        channels = {"features": recipe.trunk.map_channels, "pixels": recipe.channels}
        self.stages = nn.ModuleList(
            PatchStage(stage, channels[stage.source], point_count, recipe.size)
            for stage in recipe.stages
        )
        feature_width = embedding_width + sum(stage.joint_width for stage in recipe.stages)
        self.judge = nn.Linear(feature_width, _EMBEDDING_WIDTH)
        self.verdict_out = make_zero_linear(_EMBEDDING_WIDTH, 1 + point_count)
        if recipe.stages:
            self.patch_visibility_out = make_zero_linear(recipe.stages[-1].point_width, 1)
        if recipe.pupils:
            point_width = recipe.stages[-1].point_width
            self.eye_stage = EyeStage(recipe.keypoint_schema, recipe.channels, point_width)
            feature_width += EYE_FEATURE_WIDTH
        if recipe.blendshape_table:
            self.blendshape_hidden = nn.Linear(feature_width, _BLENDSHAPE_HIDDEN_WIDTH)
            self.blendshapes_out = make_zero_linear(_BLENDSHAPE_HIDDEN_WIDTH, len(BLENDSHAPE_NAMES))
        self.correction = Correction(point_count) if recipe.corrected else None
        """The caller applies this, after undoing any horizontal flip."""

    def forward(self, crops: Tensor) -> ShapeOutput:
        """Predict from `crops` (crops, channels, size, size), float32 from 0 to 255."""
        recipe = self.recipe
        # Both scalings keep the variance within fp16's range.
        if recipe.sqrt_input:
            pixels = functional.instance_norm(crops.sqrt(), eps=0.02)
        else:
            pixels = functional.instance_norm(crops * (1 / 255), eps=1e-4)
        if recipe.from_mean_shape:
            features, shapes = [], [self.pca.mean_shape.expand(crops.shape[0], -1, -1)]
        else:
            deepest, feature_map = self.trunk(pixels)
            features = [self.summary(deepest)]
            shapes = [self.pca(self.pca_out(features[0]))]
        for stage in self.stages:
            source = pixels if stage.reads_pixels else feature_map
            shape, point_features, joint_features = stage(source, shapes[-1])
            shapes.append(shape)
            features.append(joint_features)
        logits = self.verdict_out(self.judge(torch.cat(features, 1)).relu())
        confidence, visibility = logits.split([1, shapes[0].shape[1]], 1)
        if self.stages:
            layer = self.patch_visibility_out
            visibility = visibility + (layer.weight[None] @ point_features).squeeze(1) + layer.bias
        pupils = blendshapes = None
        if recipe.pupils:
            shapes[-1], pupils, eye_features = self.eye_stage(pixels, shapes[-1], point_features)
            features.append(eye_features)
        if recipe.blendshape_table:
            hidden = self.blendshape_hidden(torch.cat(features, 1)).relu()
            blendshapes = self.blendshapes_out(hidden)
        return ShapeOutput(shapes, confidence.squeeze(1), visibility, pupils, blendshapes)
