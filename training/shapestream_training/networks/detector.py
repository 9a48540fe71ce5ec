"""The detector: a fully convolutional network that predicts a score and an ROI per cell."""

from torch import Tensor, nn

from shapestream_core.geometry.detection_maps import CHANNELS
from shapestream_training.networks.backbone import Backbone
from shapestream_training.recipe import DetectorRecipe


class DetectorNetwork(nn.Module):
    def __init__(self, recipe: DetectorRecipe, pretrained: bool = False) -> None:
        super().__init__()
        self.recipe = recipe
        self.trunk = Backbone(recipe.channels, recipe.size, recipe.trunk, True, pretrained)
        self.cells_out = nn.Conv2d(recipe.trunk.map_channels, CHANNELS, 1)
        self.cells_out.weight.data.mul_(0.1)

    def forward(self, tiles: Tensor) -> Tensor:
        """Map `tiles` (N, channels, height, width), 0 to 255, to the maps of `detection_maps`."""
        # A tile holds several pyramid levels, so it is not normalized by its own statistics.
        # The square root raises the contrast in shadows.
        _, features = self.trunk(tiles.sqrt() * 0.25 - 2.5)
        maps: Tensor = self.cells_out(features.relu())
        return maps
