"""The detector's training task: its samples, loss and validation metric."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from shapestream_core.geometry.rois import enclosing_square
from shapestream_training.datasets.box_sets import read_cat_scenes, read_mask_scenes
from shapestream_training.datasets.detector_tiles import DetectorTiles, LabelledRoi
from shapestream_training.datasets.shapes import fit_mean_shape
from shapestream_training.datasets.sources import read_scenes, read_source, read_training_faces
from shapestream_training.datasets.splits import Split
from shapestream_training.networks.detector import DetectorNetwork
from shapestream_training.recipe import DetectorRecipe
from shapestream_training.tasks.protocol import Batch, collate, get_device

_VALIDATION_TILE_COUNT = 512
_TILES_PER_FALSE_POSITIVE = 10


def load_detector_tiles(recipe: DetectorRecipe, data: Path, split: Split) -> DetectorTiles:
    """Return the tile sampler for one `split` of the recipe's sets in the directory `data`."""
    sources = [
        read_training_faces(source, recipe, data)
        if split == "train"
        else read_source(source, recipe, data, split)
        for source in recipe.sources
    ]
    shapes = np.array([face.points for face in sources[0]])
    mean_shape = fit_mean_shape(shapes, recipe.keypoint_schema)
    faces_by_source = [
        [LabelledRoi(f.region, enclosing_square(f.points, mean_shape), f.points) for f in faces]
        for faces in sources
    ]
    mask_scenes = read_mask_scenes(data, split, recipe.channels) if recipe.tiles.mask_scenes else []
    cat_scenes = read_cat_scenes(data, split, recipe.channels) if recipe.tiles.cats else []
    cats = [LabelledRoi(scene.region, scene.squares[0]) for scene in cat_scenes]
    scenes = read_scenes(recipe, data, split)
    return DetectorTiles(recipe, faces_by_source, *scenes, mask_scenes, cats)


class DetectorTask:
    def __init__(self, recipe: DetectorRecipe, data: Path) -> None:
        self.network = DetectorNetwork(recipe, pretrained=True)
        self.samples = load_detector_tiles(recipe, data, "train")
        sampler, rng = load_detector_tiles(recipe, data, "validation"), np.random.default_rng(0)
        self._validation_tiles = [sampler.sample(rng) for _ in range(_VALIDATION_TILE_COUNT)]

    def compute_loss(self, batch: Batch) -> Tensor:
        """Return the quality focal loss of the scores plus the smooth L1 loss of the ROIs."""
        pixels, target_scores, loss_mask, target_values = batch
        maps: Tensor = self.network(pixels)
        logits, values = maps[:, 0], maps[:, 1:]
        focal_weights = (logits.sigmoid() - target_scores).square() * loss_mask
        cross_entropy = functional.binary_cross_entropy_with_logits(
            logits, target_scores, reduction="none"
        )
        errors = functional.smooth_l1_loss(values, target_values, reduction="none", beta=0.1)
        center_errors, size_errors, roll_errors = (e.sum(1) for e in errors.split([2, 1, 2], 1))
        roi_errors = 0.15 * center_errors + 0.5 * size_errors + 0.25 * roll_errors
        roi_loss: Tensor = (roi_errors * target_scores).sum()
        return ((focal_weights * cross_entropy).sum() + roi_loss) / target_scores.sum().clamp(min=1)

    def validate(self) -> dict[str, float]:
        """Return the recall of face-center cells at one false positive cell per ten tiles."""
        batch = collate(self._validation_tiles, get_device(self.network))
        pixels, target_scores, loss_mask, _ = batch
        logits = torch.cat([self.network(chunk)[:, 0] for chunk in pixels.split(32)])
        background_logits = logits[(target_scores < 0.01) & (loss_mask > 0)]
        threshold = background_logits.topk(len(pixels) // _TILES_PER_FALSE_POSITIVE).values[-1]
        return {"recall": float((logits[target_scores > 0.99] > threshold).float().mean())}

    def finish(self) -> None:
        """Do nothing: the detector has no post-training step."""
