"""Training tiles for the detector: crops of scenes and collages of faces, at any roll."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from shapestream_core.arrays import Array, Pixels, Points, Rois
from shapestream_core.geometry.detection_maps import encode_rois, get_cell_centers
from shapestream_core.geometry.rois import (
    as_points,
    get_roi_sizes,
    image_to_crop,
    make_rois,
    scale_rois,
)
from shapestream_core.image.crops import crop_roi
from shapestream_core.image.regions import Region
from shapestream_training.augmentation.backgrounds import (
    sample_background_crop,
    sample_item,
    sample_option_index,
    sample_roll,
)
from shapestream_training.augmentation.face_occluders import add_mask
from shapestream_training.augmentation.lighting import add_backlight, add_half_shadow
from shapestream_training.augmentation.occluders import add_random_occluder
from shapestream_training.augmentation.photometry import (
    alpha_blend,
    apply_random_blur,
    apply_random_photometry,
)
from shapestream_training.datasets.samples import Scene
from shapestream_training.recipe import DetectorRecipe

# ROI sizes, as multiples of `DetectorRecipe.smallest_side`. A face in the positive range is a
# target. One outside the ignored range is background: it belongs to another pyramid level.
_POSITIVE_SIZE_RANGE = (0.8, 2.3)
_IGNORED_SIZE_RANGE = (0.4, 3.3)
# The size of a pasted patch over the size of its face's ROI.
_PATCH_MARGIN = 1.9
_MIN_PATCH_MARGIN = 1.2
# A collage tries one patch per this many pixels of the tile's size.
_PIXELS_PER_PATCH = 19


class Tile(NamedTuple):
    pixels: Pixels
    target_scores: Array
    """(rows, columns): 1 at a face's center, decaying to 0."""
    loss_mask: Array
    """(rows, columns): false around the faces that are neither targets nor background."""
    target_values: Array
    """(5, rows, columns): the ROI regression targets of `detection_maps`."""


@dataclass(frozen=True)
class LabelledRoi:
    """One face, or one hard negative, and the pixels around it."""

    region: Region
    roi: Rois
    points: Points | None = None


@dataclass
class DetectorTiles:
    """A sampler of augmented tiles with their target maps."""

    recipe: DetectorRecipe
    faces_by_source: Sequence[Sequence[LabelledRoi]]
    """One list for each of `recipe.sources`."""
    face_scenes: Sequence[Scene]
    background_scenes: Sequence[Scene]
    mask_scenes: Sequence[Scene] = ()
    hard_negatives: Sequence[LabelledRoi] = ()

    def __post_init__(self) -> None:
        self._size, self._mix = self.recipe.size, self.recipe.tiles
        self._stride = self.recipe.trunk.map_stride
        self._can_flip = self.recipe.keypoint_schema.mirror_pairs is not None
        # A custom set is small and its training short, so it keeps the rolls of its images.
        self._any_roll = not self.recipe.uses_custom_dataset
        rows, columns = np.indices((self._size // self._stride,) * 2)
        self._cell_centers = get_cell_centers(rows, columns, self._stride)

    def sample(self, rng: Generator) -> Tile:
        """Return one random tile of `recipe.size` x `recipe.size` pixels."""
        tile_type = rng.random()
        if tile_type < 0.5:
            pixels, rois, is_valid = self._sample_scene(rng)
        else:
            pixels, rois = (self._sample_close_up if tile_type < 0.58 else self._make_collage)(rng)
            is_valid = np.ones(len(rois), bool)
        pixels, is_valid = self._add_lighting(rng, pixels, rois, is_valid)
        if rng.random() < 0.25:
            pixels, is_inside = self._add_image_border(rng, pixels, rois)
            is_valid = is_valid & is_inside
        if self._can_flip and rng.random() < 0.5:
            pixels = cv2.flip(pixels, 1)
            rois = make_rois(len(pixels) - 1 - rois[:, 0].conj(), rois[:, 1].conj())
        return self._encode_targets(pixels, rois, is_valid)

    def _sample_roll(self, rng: Generator) -> complex:
        return sample_roll(rng, self._any_roll)

    def _sample_face_size(self, rng: Generator) -> float:
        return float(self.recipe.smallest_side * np.exp(rng.uniform(*np.log(_POSITIVE_SIZE_RANGE))))

    def _has_positive_size(self, rois: Rois) -> Array:
        sizes = get_roi_sizes(rois) / self.recipe.smallest_side
        return (sizes > _POSITIVE_SIZE_RANGE[0] * 0.99) & (sizes < _POSITIVE_SIZE_RANGE[1] * 1.01)

    def _is_in_tile(self, rois: Rois) -> Array:
        centers = as_points(rois[:, 0])
        return np.asarray(((centers > 0) & (centers < self._size)).all(axis=1))

    def _crop_tile(self, region: Region, tile_roi: Rois, rois: Rois) -> tuple[Pixels, Rois]:
        """Return the crop of `region` at `tile_roi`, and `rois` (N, 2) in its pixels."""
        step = 2 * tile_roi[1] / self._size
        centers = (rois[:, 0] - tile_roi[0]) / step + (self._size - 1) / 2 * (1 + 1j)
        return crop_roi(region, tile_roi, self._size), make_rois(centers, rois[:, 1] / step)

    def _sample_scene(self, rng: Generator) -> tuple[Pixels, Rois, Array]:
        """Return a crop of a scene, its faces' ROIs, and whether each is a valid target."""
        is_masked = self.mask_scenes and rng.random() < self._mix.mask_scenes
        scene = sample_item(rng, self.mask_scenes if is_masked else self.face_scenes)
        rois, scale = scene.squares, scene.region.scale
        is_valid = scene.clear & (get_roi_sizes(rois) >= self.recipe.smallest_side / 2 * scale)
        if is_valid.any() and rng.random() < 0.65:
            center, half_size = rois[rng.choice(np.flatnonzero(is_valid))]
            tile_half_size = abs(half_size) * self._size / self._sample_face_size(rng)
            center += tile_half_size * complex(*rng.uniform(-0.8, 0.8, 2))
        else:
            center = complex(*rng.uniform(0, scene.region.size)) * scale
            tile_half_size = self._size / 2 * scale * np.exp(rng.uniform(-0.5, 1.3))
        tile_roi = make_rois(center, tile_half_size * self._sample_roll(rng))
        return *self._crop_tile(scene.region, tile_roi, rois), is_valid

    def _sample_close_up(self, rng: Generator) -> tuple[Pixels, Rois]:
        """Return a face too large for this pyramid level: its eyes and mouth are background."""
        face = sample_item(rng, self.faces_by_source[0])
        center, half_size = face.roi
        face_size = self.recipe.smallest_side * _IGNORED_SIZE_RANGE[1] * rng.uniform(1.05, 3)
        tile_roi = make_rois(
            center + half_size * complex(*rng.uniform(-1, 1, 2)),
            half_size * self._size / face_size * self._sample_roll(rng),
        )
        return self._crop_tile(face.region, tile_roi, face.roi[None])

    def _make_collage(self, rng: Generator) -> tuple[Pixels, Rois]:
        """Paste faces onto a background. Negatives are pasted too, so a seam predicts nothing."""
        pixels = sample_background_crop(rng, self.background_scenes, self._size)
        if is_plain := rng.random() < self._mix.plain_backgrounds:
            pixels[:] = np.clip(rng.integers(-30, 300), 0, 255)
        occupied: list[tuple[complex, float]] = []
        rois = []
        for _ in range(max(self._size // _PIXELS_PER_PATCH, 5)):
            face_size = self._sample_face_size(rng)
            margin = rng.uniform(_MIN_PATCH_MARGIN, _PATCH_MARGIN) if is_plain else _PATCH_MARGIN
            patch_size = round(face_size * margin)
            corner = rng.integers(0, self._size, 2) - patch_size // 2
            center = complex(*(corner + (patch_size - 1) / 2))
            if any(abs(center - other) < 0.75 * (face_size + size) for other, size in occupied):
                continue
            occupied.append((center, face_size))
            if rng.random() < 0.25:
                patch = self._sample_negative_patch(rng, patch_size, margin)
            else:
                patch, roll = self._sample_face_patch(rng, patch_size, margin)
                rois.append((center, patch_size / margin / 2 * roll))
            _paste_patch(rng, pixels, patch, corner, is_round=not is_plain)
        return pixels, np.array(rois, complex).reshape(-1, 2)

    def _sample_negative_patch(self, rng: Generator, patch_size: int, margin: float) -> Pixels:
        if self.hard_negatives and rng.random() < self._mix.cats:
            negative = sample_item(rng, self.hard_negatives)
            patch_roi = scale_rois(negative.roi, margin) * (1, self._sample_roll(rng))
            return crop_roi(negative.region, patch_roi, patch_size)
        return sample_background_crop(rng, self.background_scenes, patch_size)

    def _sample_face_patch(
        self, rng: Generator, patch_size: int, margin: float
    ) -> tuple[Pixels, complex]:
        """Return a patch centered on a face, and the face's roll as a unit complex number."""
        face = sample_item(rng, self.faces_by_source[sample_option_index(rng, self.recipe.sources)])
        roll = self._sample_roll(rng)
        if not self._any_roll:
            roll *= face.roi[1] / abs(face.roi[1])
        patch_roi = scale_rois(face.roi, margin) * (1, 1 / roll)
        patch = crop_roi(face.region, patch_roi, patch_size)
        sample_texture = partial(sample_background_crop, rng, self.background_scenes, patch_size)
        if face.points is not None and rng.random() < self._mix.synthetic_masks:
            points = (image_to_crop(face.points, patch_roi) + 1) * patch_size / 2 - 0.5
            patch, _ = add_mask(rng, patch, points, sample_texture())
        elif rng.random() < 0.25:
            patch, _ = add_random_occluder(rng, patch, patch_size / margin, sample_texture())
        return patch, roll

    def _add_lighting(
        self, rng: Generator, pixels: Pixels, rois: Rois, is_valid: Array
    ) -> tuple[Pixels, Array]:
        """Apply photometric augmentation. Return the pixels and which `rois` are still valid."""
        if rng.random() < 0.2:
            pixels = apply_random_blur(rng, pixels, strength=1.7)
        lighting_type = rng.random()
        if lighting_type >= self._mix.backlight + self._mix.half_shadow:
            return apply_random_photometry(rng, pixels), is_valid
        # Extreme lighting is fitted to one face and can erase the others, which become ignored.
        # It is also applied to background, so that a silhouette alone is not a face.
        candidates = np.flatnonzero(
            is_valid & self._has_positive_size(rois) & self._is_in_tile(rois)
        )
        is_valid = np.zeros_like(is_valid)
        if len(candidates):
            is_valid[index := rng.choice(candidates)] = True
            roi = rois[index]
        else:
            center = complex(*rng.uniform(0, self._size, 2))
            roi = make_rois(center, self._sample_face_size(rng) / 2 * self._sample_roll(rng))
        add_effect = add_backlight if lighting_type < self._mix.backlight else add_half_shadow
        return add_effect(rng, pixels, roi), is_valid

    def _add_image_border(self, rng: Generator, pixels: Pixels, rois: Rois) -> tuple[Pixels, Array]:
        """Fill the outside of a random box, like the padding around a pyramid level.

        The box often truncates or tightly encloses a face. Return the pixels, and whether the
        center of each of `rois` is inside the box.
        """
        size, centers = self._size, as_points(rois[:, 0])
        low, high = rng.uniform(-size, size / 3, 2), rng.uniform(size * 2 / 3, 2 * size, 2)
        if len(
            candidates := np.flatnonzero(self._is_in_tile(rois) & self._has_positive_size(rois))
        ):
            index = rng.choice(candidates)
            extents = rng.uniform(0.8, 1.6, 4) if rng.random() < 0.4 else np.full(4, 10.0)
            extents[rng.integers(4)] = rng.uniform(0.1, 1.2)
            low = centers[index] - extents[:2] * abs(rois[index, 1])
            high = centers[index] + extents[2:] * abs(rois[index, 1])
        left, top, right, bottom = np.concatenate([low, high]).clip(0, size).astype(int)
        padded = np.full_like(pixels, rng.integers(256))
        padded[top:bottom, left:right] = pixels[top:bottom, left:right]
        return padded, np.asarray(((centers >= low) & (centers <= high)).all(axis=1))

    def _encode_targets(self, pixels: Pixels, rois: Rois, is_valid: Array) -> Tile:
        map_shape, min_size = self._cell_centers.shape, self.recipe.smallest_side
        scores, values = np.zeros(map_shape), np.zeros((5, *map_shape))
        sizes = get_roi_sizes(rois)
        distances = np.abs(self._cell_centers - rois[:, :1, None])
        is_positive = is_valid & self._has_positive_size(rois)
        min_ignored, max_ignored = np.multiply(_IGNORED_SIZE_RANGE, min_size)
        is_ignored = ~is_positive & (sizes > min_ignored) & (sizes < max_ignored)
        loss_mask = ~(distances[is_ignored] < 0.4 * sizes[is_ignored, None, None] + 4).any(axis=0)
        if is_positive.any():
            nearest_rois = rois[is_positive][distances[is_positive].argmin(axis=0)]
            # The nearest cell is at most 0.71 strides away, so its target score is about 1.
            excess = np.maximum(distances[is_positive].min(axis=0) - 0.6 * self._stride, 0)
            scores = np.exp(-((excess / (0.13 * get_roi_sizes(nearest_rois))) ** 2))
            values = encode_rois(
                nearest_rois.reshape(-1, 2), self._cell_centers.ravel(), self._stride, min_size
            ).reshape(5, *map_shape)
        return Tile(pixels, scores, loss_mask | (scores > 0.3), values)


def _paste_patch(
    rng: Generator, pixels: Pixels, patch: Pixels, corner: Array, is_round: bool
) -> None:
    """Blend `patch` into `pixels` in place, with its top-left pixel at `corner` (x, y).

    With `is_round`, only a feathered disc is pasted. The patch may extend past the tile.
    """
    (left, top), (right, bottom) = corner.clip(0), (corner + len(patch)).clip(0, len(pixels))
    inside = np.s_[top - corner[1] : bottom - corner[1], left - corner[0] : right - corner[0]]
    target = pixels[top:bottom, left:right]
    if is_round:
        axis = np.arange(len(patch), dtype=np.float32) * (2 / (len(patch) - 1)) - 1
        radius, feather = rng.uniform(0.85, 1.0), rng.uniform(0.05, 0.3)
        opacity = ((radius - np.hypot(axis, axis[:, None])) / feather).clip(0, 1)
        target[:] = alpha_blend(target, patch[inside], opacity[inside])
    else:
        target[:] = patch[inside]
