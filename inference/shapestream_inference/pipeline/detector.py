"""The face detector. It proposes ROIs, which the landmark networks then verify."""

import math
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from shapestream_core.arrays import Array, Rois
from shapestream_core.geometry.detection_maps import decode_rois, get_cell_centers
from shapestream_core.image.regions import SparseImage
from shapestream_core.model.manifest import DetectorSpec, ModelManifest
from shapestream_inference.backends.devices import Device
from shapestream_inference.backends.runners import load_graph
from shapestream_inference.pipeline.pyramid import Tile, build_pyramid
from shapestream_inference.pipeline.suppression import non_max_suppression
from shapestream_inference.scheduling.operations import (
    Operation,
    PreparedBatch,
    Steps,
    call_on_host,
)

_MAX_CPU_TILE_SIZE = 1024
_SAME_PROPOSAL_DISTANCE = 0.35
_PYRAMID_PIXELS_PER_SLICE = 4e6
_PYRAMID_REGION_COST = 0.02
_SUPPRESSED_CELLS_PER_SLICE = 200


class Proposals(NamedTuple):
    rois: Rois
    scores: Array

    def take(self, indexes: Array | list[int]) -> Proposals:
        return Proposals(self.rois[indexes], self.scores[indexes])


_NO_PROPOSALS = Proposals(np.empty((0, 2), complex), np.empty(0))


class Detector:
    def __init__(
        self, directory: Path, manifest: ModelManifest, spec: DetectorSpec, device: Device
    ) -> None:
        self.spec, self.runner = spec, load_graph(directory, manifest, spec, device)
        self._has_fixed_tiles = bool(device.batch_sizes)
        # Tiles of different sizes cannot share a batch.
        self.capacity = self.runner.capacity if self._has_fixed_tiles else 0
        self.get_worker = self.runner.get_worker

    def propose(
        self, image: SparseImage, min_face_size: float, min_score: float
    ) -> Steps[Proposals]:
        """Return the ROI of every cell that reaches `min_score`, in image pixels."""
        cost = sum(
            math.prod(region.size) / _PYRAMID_PIXELS_PER_SLICE + _PYRAMID_REGION_COST
            for region in image.regions
        )
        tiles = yield from call_on_host(partial(self._build_tiles, image, min_face_size), cost)
        parts, step = [_NO_PROPOSALS], self.capacity or 1
        for start in range(0, len(tiles), step):
            group = tiles[start : start + step]
            size = len(group) * math.prod(group[0].pixels.shape[:2]) / self.spec.size**2
            maps = yield Operation(self, group, size)
            parts += [self._decode_maps(min_score, *pair) for pair in zip(group, maps, strict=True)]
        return Proposals(*map(np.concatenate, zip(*parts, strict=True)))

    def suppress(self, cells: Proposals) -> Steps[tuple[Proposals, Proposals]]:
        """Return the best proposal at each location, and the suppressed ones of other sizes."""
        cost = len(cells.scores) / _SUPPRESSED_CELLS_PER_SLICE
        return call_on_host(partial(self._suppress, cells), cost)

    def prepare(self, inputs: list[list[Tile]]) -> PreparedBatch:
        """Implements `Stage`: each output is the maps of one input's tiles."""
        pixels = [tile.pixels for tiles in inputs for tile in tiles]
        boundaries = np.cumsum([len(tiles) for tiles in inputs[:-1]], dtype=int)
        return PreparedBatch(
            partial(self.runner.run, self.runner.stack(pixels), len(pixels)),
            lambda outputs: np.split(outputs["maps"], boundaries),
        )

    def _build_tiles(self, image: SparseImage, min_face_size: float) -> list[Tile]:
        max_size = self.spec.size if self._has_fixed_tiles else _MAX_CPU_TILE_SIZE
        tiles: list[Tile] = []
        for region in image.regions:
            factor = self.spec.get_downscale_factor(min_face_size / region.scale, min(region.size))
            for atlas in build_pyramid(region, factor):
                tiles += atlas.split_into_tiles(max_size, self._has_fixed_tiles)
        return tiles

    def _decode_maps(self, min_score: float, tile: Tile, maps: Array) -> Proposals:
        stride = self.spec.stride
        top, bottom, left, right = (
            math.ceil(edge / stride) for edge in (*tile.rows, *tile.columns)
        )
        maps = maps[:, top:bottom, left:right]
        rows, columns = np.nonzero(maps[0] > math.log(min_score / (1 - min_score)))
        if not len(rows):
            return _NO_PROPOSALS
        values = maps[:, rows, columns]
        centers = get_cell_centers(rows + top, columns + left, stride) + tile.offset
        rois = decode_rois(values[1:], centers, stride, self.spec.smallest_side)
        rois, is_on_level = tile.atlas.rois_to_image(rois)
        return Proposals(rois, 1 / (1 + np.exp(-values[0]))).take(is_on_level)

    def _suppress(self, cells: Proposals) -> tuple[Proposals, Proposals]:
        per_size = cells.take(non_max_suppression(*cells, _SAME_PROPOSAL_DISTANCE, np.inf))
        best = non_max_suppression(*per_size, _SAME_PROPOSAL_DISTANCE, self.spec.sure_score)
        suppressed = sorted(set(range(len(per_size.scores))) - set(best))
        return per_size.take(best), per_size.take(suppressed)
