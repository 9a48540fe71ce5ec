"""Augmented training crops for models A and B."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from shapestream_core.arrays import Array, Pixels, Points, Rois
from shapestream_core.geometry.rois import (
    boxes_to_rois,
    enclosing_square,
    get_bounding_boxes,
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
)
from shapestream_training.augmentation.eyelids import close_eyelid, narrow_eye_label
from shapestream_training.augmentation.face_occluders import add_hair, add_mask, add_sunglasses
from shapestream_training.augmentation.lighting import add_backlight, add_half_shadow
from shapestream_training.augmentation.occluders import add_random_occluder
from shapestream_training.augmentation.photometry import apply_random_blur, apply_random_photometry
from shapestream_training.augmentation.warps import (
    apply_elastic_warp,
    apply_pose_warp,
    apply_random_affine,
)
from shapestream_training.augmentation.yawns import open_mouth
from shapestream_training.blendshapes import BLENDSHAPE_FLIP_ORDER, BLENDSHAPE_NAMES
from shapestream_training.datasets.samples import Face, Scene
from shapestream_training.datasets.shapes import align_shapes, fit_mean_shape
from shapestream_training.head_template import fit_head_template
from shapestream_training.recipe import CropJitter, ShapeRecipe, Source

_NEGATIVE_JITTER = CropJitter(share=1, shift=0.3, log_scale=0.5, degrees=90)
_FAR_OUTSIDE = 10.0
_MIN_COMPLETE_SHAPES = 30
_CLOSED_EYE_OPENNESS, _WIDE_MOUTH_OPENNESS = 0.17, 0.45
_OCCLUDED_MEAN_VISIBILITY = 0.85
# Most datasets do not label occlusion, so their points are only presumed visible.
_PRESUMED_VISIBLE_WEIGHT = 0.2
_EYE_BLENDSHAPES = np.strings.startswith(BLENDSHAPE_NAMES, "eye")
_MOUTH_BLENDSHAPES = np.array([name.startswith(("jaw", "mouth")) for name in BLENDSHAPE_NAMES])


class Sample(NamedTuple):
    """A crop and its targets. With `recipe.pupils`, per-point arrays end with the two pupils."""

    crop: Pixels
    points: Points
    """(points, 2), crop coordinates."""
    roi_size: float
    """The size of the enclosing square, in crop coordinates."""
    point_weights: Array
    """(points,): loss weights; all zero for a crop that only trains the confidence."""
    visibility: Array
    """(points,), from 0 to 1."""
    visibility_weights: Array
    """(points,)"""
    blendshapes: Array
    """(coefficients,), from 0 to 1; NaN where unknown."""
    anchors_only: bool = False


@dataclass
class ShapeCrops:
    """Samples crops of `faces` and negatives, as `recipe` specifies."""

    recipe: ShapeRecipe
    faces: Sequence[Sequence[Face]]
    """One list for each of the recipe's sources."""
    scenes: Sequence[Scene]
    """The source of backgrounds and of occluders' textures."""
    hard_negatives: Sequence[Face] = ()
    """Shapes that a model predicted where there is no face."""

    def __post_init__(self) -> None:
        self.schema = schema = self.recipe.keypoint_schema
        faces = [face for source in self.faces for face in source]
        complete = [face for face in faces if face.known is None and not face.anchors_only]
        # Imputed points would narrow the shape model, so they are used only as a last resort.
        shape_faces = complete if len(complete) > _MIN_COMPLETE_SHAPES else faces
        self.shapes = np.array([face.points for face in shape_faces])
        self.mean_shape = fit_mean_shape(self.shapes, schema)
        self._count = count = schema.point_count
        self._flip_order = schema.mirror_order + [count + 1, count] * self.recipe.pupils
        self._zeros = np.zeros(len(self._flip_order))
        self._source_weights = list(map(self._get_point_weights, self.recipe.sources))
        self._rare_faces = list(map(self._group_rare_faces, self.faces))
        self._sampling_cdfs = [
            self._get_sampling_cdf(*pair)
            for pair in zip(self.recipe.sources, self.faces, strict=True)
        ]
        # Each point's azimuth on a cylindrical head. Jaw points slide along the silhouette instead
        # of disappearing, hence the clipping.
        mean_x = self._append_eye_centers(self.mean_shape)[:, 0]
        self._azimuths = np.degrees(np.arcsin(mean_x.clip(-0.7, 0.7)))

    def sample(self, rng: Generator) -> Sample:
        """Return one random, augmented training sample."""
        recipe = self.recipe
        source_index = sample_option_index(rng, recipe.sources)
        if rng.random() < recipe.augmentation.rare:
            face = sample_item(rng, sample_item(rng, self._rare_faces[source_index]))
        else:
            face_index = int(self._sampling_cdfs[source_index].searchsorted(rng.random()))
            face = self.faces[source_index][face_index]
        if rng.random() >= recipe.negatives:
            jitter = recipe.framings[sample_option_index(rng, recipe.framings)]
            return self._augment(rng, face, jitter, self._source_weights[source_index])
        choice = rng.random()
        if choice < 0.2:
            return self._augment(rng, face, _NEGATIVE_JITTER, self._zeros)
        # Negatives get the same occluders as faces. Otherwise two dark lenses would be evidence of
        # a face, and the confidence would accept anything with dark eye sockets.
        points, zeros = self._append_eye_centers(self.mean_shape), self._zeros
        if choice < 0.85 and self.hard_negatives:
            negative = sample_item(rng, self.hard_negatives)
            crop = self._augment(rng, negative, recipe.framings[0], zeros).crop
        else:
            crop = sample_background_crop(rng, self.scenes, recipe.size)
            crop, _ = self._add_occluders(rng, crop, points / recipe.margin, 2 / recipe.margin)
            crop = self._apply_photometry(rng, crop, 2 / recipe.margin)
        blendshapes = self._get_blendshapes(None)
        return Sample(crop, points + _FAR_OUTSIDE, 1.0, zeros, zeros, zeros, blendshapes)

    def crop_unaugmented(self, rng: Generator, face: Face) -> Sample:
        """Return `face` with only the recipe's first crop jitter, for validation."""
        points, weights = self._get_labels(face)
        roi = enclosing_square(face.points, self.mean_shape)
        crop_area = self._sample_crop_area(
            rng, face.region, face.points, roi, self.recipe.framings[0]
        )
        return Sample(
            crop_roi(face.region, crop_area, self.recipe.size),
            image_to_crop(points, crop_area),
            2 * abs(roi[1] / crop_area[1]),
            weights,
            *self._get_visibility(face),
            self._get_blendshapes(face),
        )

    def _get_sampling_cdf(self, source: Source, faces: Sequence[Face]) -> Array:
        aligned = align_shapes(np.array([face.points for face in faces]), self.mean_shape)
        distances = np.linalg.norm(aligned - self.mean_shape, axis=-1).mean(axis=-1) + 1e-9
        # The cap keeps a few wrong labels from dominating.
        capped = np.minimum(distances, np.quantile(distances, 0.98))
        cumulative = np.cumsum(capped**source.favour_unusual)
        return np.asarray(cumulative / cumulative[-1])

    @cached_property
    def _depths(self) -> Array:
        """Each point's depth, as a fraction of the face size."""
        faces = [face for source in self.faces for face in source]
        views = [face for face in faces if face.pose and face.known is None]
        head = np.array(fit_head_template(views, self.schema).positions)
        return np.asarray(self._append_eye_centers(head)[:, 2] / np.ptp(head[:, :2], axis=0).max())

    def _group_rare_faces(self, faces: Sequence[Face]) -> list[Sequence[Face]]:
        """Return the nonempty groups of faces with a closed eye, an open mouth or an occlusion."""
        shapes = np.array([face.points for face in faces])
        eyes = [lids.get_openness(shapes) < _CLOSED_EYE_OPENNESS for lids in self.schema.eyelids]
        mean_visibility = [1 if f.visibility is None else f.visibility.mean() for f in faces]
        masks = [np.any(eyes, axis=0), np.less(mean_visibility, _OCCLUDED_MEAN_VISIBILITY)]
        if mouth := self.schema.openings.get("mouth"):
            masks.append(mouth.get_openness(shapes) > _WIDE_MOUTH_OPENNESS)
        groups = [[faces[index] for index in np.flatnonzero(mask).tolist()] for mask in masks]
        return [group for group in groups if group] or [faces]

    def _get_point_weights(self, source: Source) -> Array:
        weights = np.full(len(self._zeros), source.weight)
        for part, weight in source.part_weights.items():
            weights[list(self.schema.parts[part].points)] *= weight
        return weights

    def _append_eye_centers(self, values: Array) -> Array:
        """Extend per-point `values` with the mean of each eye, if the network predicts pupils."""
        if not self.recipe.pupils:
            return values
        return np.concatenate([values, values[self.schema.anchors[:2], ...].mean(axis=1)])

    def _get_labels(self, face: Face) -> tuple[Points, Array]:
        """Return the points in image pixels, and 1 for each that is labelled or else 0."""
        points, known = self._append_eye_centers(face.points), self._zeros.copy()
        known[: self._count] = 1 if face.known is None else face.known
        if self.recipe.pupils and face.pupils is not None:
            points[self._count :], known[self._count :] = face.pupils, 1
        return points, known

    def _get_visibility(self, face: Face) -> tuple[Array, Array]:
        """Return the visibility targets before augmentation, and their loss weights."""
        if face.visibility is None:
            faces_camera = np.abs(self._azimuths - (face.pose.yaw if face.pose else 0)) < 90
            return faces_camera.astype(float), np.where(faces_camera, _PRESUMED_VISIBLE_WEIGHT, 1)
        visibility = self._append_eye_centers(face.visibility)
        is_unknown = np.isnan(visibility)
        return np.where(is_unknown, 1, visibility), 1.0 - is_unknown

    def _get_blendshapes(self, face: Face | None) -> Array:
        if face is None or face.blendshapes is None:
            return np.full(len(BLENDSHAPE_NAMES), np.nan)
        return face.blendshapes.copy()

    def _sample_crop_area(
        self, rng: Generator, region: Region, points: Points, roi: Rois, jitter: CropJitter
    ) -> Rois:
        if jitter.around == "box":
            roi = boxes_to_rois(get_bounding_boxes(points))
        elif jitter.around == "picture":
            roi = region.rois_to_image(boxes_to_rois(np.array([0, 0, *region.size]) - 0.5))
        return scale_rois(jitter_roi(rng, roi, jitter), self.recipe.margin)

    def _change_expression(self, rng: Generator, face: Face) -> tuple[Region, Points, Array, Array]:
        """Return the pixels, points, known mask and blendshapes after a synthetic blink or yawn."""
        probabilities, schema = self.recipe.augmentation, self.schema
        region, (points, known) = face.region, self._get_labels(face)
        blendshapes = self._get_blendshapes(face)
        if schema.eyelids and rng.random() < probabilities.eyes_shut:
            amount, is_wink = min(rng.uniform(0.55, 1.25), 0.93), rng.random() < 0.5
            for lids in [sample_item(rng, schema.eyelids)] if is_wink else schema.eyelids:
                region, points = close_eyelid(region, points, lids, amount)
            blendshapes[_EYE_BLENDSHAPES], known[self._count :] = np.nan, 0
        for lids in schema.eyelids if self.recipe.lid_bias else ():
            points = narrow_eye_label(points, lids, self.recipe.lid_bias)
        if "mouth" in schema.openings and rng.random() < probabilities.yawning:
            region, points = open_mouth(rng, region, points, schema.openings["mouth"])
            blendshapes[_MOUTH_BLENDSHAPES] = np.nan
        return region, points, known, blendshapes

    def _add_occluders(
        self, rng: Generator, crop: Pixels, points: Points, roi_size: float
    ) -> tuple[Pixels, Array]:
        """Return `crop` with random occluders, and whether each of `points` is covered."""
        probabilities, size = self.recipe.augmentation, self.recipe.size
        positions = (points + 1) * size / 2 - 0.5
        columns, rows = positions.round().astype(int).clip(0, size - 1).T
        occluders: list[tuple[float, Callable[..., tuple[Pixels, Array]], Points | float]] = [
            (probabilities.mask, add_mask, positions),
            (probabilities.sunglasses, add_sunglasses, positions),
            (probabilities.hair, add_hair, positions),
            (probabilities.occluded, add_random_occluder, roi_size * size / 2),
        ]
        is_covered = np.zeros(len(points), bool)
        for probability, add_occluder, geometry in occluders:
            if rng.random() < probability:
                texture = sample_background_crop(rng, self.scenes, size)
                crop, mask = add_occluder(rng, crop, geometry, texture)
                is_covered |= mask[rows, columns]
        return crop, is_covered

    def _augment(self, rng: Generator, face: Face, jitter: CropJitter, weights: Array) -> Sample:
        probabilities = self.recipe.augmentation
        region, points, known, blendshapes = self._change_expression(rng, face)
        region, points = apply_random_affine(rng, region, points, probabilities.stretch)
        roi = enclosing_square(points[: self._count], self.mean_shape)
        if rng.random() < probabilities.cut_off:
            region = _truncate_region(rng, region, roi)
        is_hidden = ~_is_inside(points, region)

        crop_area = self._sample_crop_area(rng, region, points, roi, jitter)
        crop = crop_roi(region, crop_area, self.recipe.size)
        points, roi_size = image_to_crop(points, crop_area), 2 * abs(roi[1] / crop_area[1])
        if probabilities.turned and rng.random() < probabilities.turned:
            crop, points = apply_pose_warp(rng, crop, points, self._depths)
        elif probabilities.bent and rng.random() < probabilities.bent:
            crop, points = apply_elastic_warp(rng, crop, points)
        crop, is_covered = self._add_occluders(rng, crop, points, roi_size)
        is_hidden |= is_covered

        visibility, visibility_weights = self._get_visibility(face)
        visibility[is_hidden], visibility_weights[is_hidden] = 0, 1
        if not weights.any():
            visibility_weights[:], blendshapes[:] = 0, np.nan
        weights = weights * known
        if self.schema.mirror_pairs is not None and rng.random() < 0.5:
            order = self._flip_order
            crop, points, weights = cv2.flip(crop, 1), points[order] * (-1, 1), weights[order]
            visibility, visibility_weights = visibility[order], visibility_weights[order]
            blendshapes = blendshapes[BLENDSHAPE_FLIP_ORDER]
        return Sample(
            self._apply_photometry(rng, crop, roi_size, complex(*points.mean(axis=0))),
            points,
            roi_size,
            weights,
            visibility,
            visibility_weights,
            blendshapes,
            face.anchors_only,
        )

    def _apply_photometry(
        self, rng: Generator, crop: Pixels, roi_size: float, center: complex = 0j
    ) -> Pixels:
        """Apply blur, lighting and noise. `roi_size` and `center` are in crop coordinates."""
        probabilities, half_size = self.recipe.augmentation, len(crop) / 2
        if rng.random() < probabilities.blurred:
            crop = apply_random_blur(rng, crop, strength=len(crop) / 32 + 0.2)
        choice = rng.random()
        if choice >= probabilities.backlight + probabilities.half_shadow:
            return apply_random_photometry(rng, crop)
        # This comes last, as more contrast changes could erase an underexposed face.
        add_lighting = add_backlight if choice < probabilities.backlight else add_half_shadow
        roi = make_rois((center + 1 + 1j) * half_size, roi_size / 2 * half_size)
        return add_lighting(rng, crop, roi)


def jitter_roi(rng: Generator, roi: Rois, jitter: CropJitter) -> Rois:
    """Return `roi` (2,) with a random shift, scale and rotation."""
    x, y, log_scale, angle = rng.standard_normal(4).clip(-2.5, 2.5)
    center = roi[0] + roi[1] * 2 * jitter.shift * complex(x, y)
    similarity = np.exp(complex(log_scale * jitter.log_scale, np.radians(angle * jitter.degrees)))
    return make_rois(center, roi[1] * similarity)


def _is_inside(points: Points, region: Region) -> Array:
    from_corner = points + 0.5 - (region.offset.real, region.offset.imag)
    return np.asarray(((from_corner >= 0) & (from_corner < region.size)).all(axis=1))


def _truncate_region(rng: Generator, region: Region, roi: Rois) -> Region:
    """Crop `region` close to `roi` on all sides, or deep into it on one side."""
    if rng.random() < 0.7:
        extents = rng.normal((0.95, 1.15, 0.95, 0.85), 0.14)
    else:
        extents = np.full(4, _FAR_OUTSIDE)
        extents[rng.integers(4)] = rng.uniform(0.1, 0.9)
    center = np.array([roi[0].real, roi[0].imag])
    last_pixel = np.array(region.size) - 1
    left, top = (center - extents[:2] * abs(roi[1])).astype(int).clip(0, last_pixel)
    right, bottom = np.maximum(center + extents[2:] * abs(roi[1]), (left, top)).astype(int) + 1
    return Region(region.pixels[top:bottom, left:right], complex(left, top))
