from dataclasses import replace

import numpy as np
import pytest

from scenes import COLLINS, PIXELS
from shapestream_core.image.regions import Region
from shapestream_training.augmentation.clutter import make_clutter_scenes
from shapestream_training.blendshapes import BLENDSHAPE_NAMES
from shapestream_training.datasets.samples import Face
from shapestream_training.datasets.shape_crops import ShapeCrops
from shapestream_training.datasets.shapes import align_shapes
from shapestream_training.recipe import Augmentation, Source
from shapestream_training.tasks.shape import make_shape_crops
from small_recipes import load_base_recipe


@pytest.mark.parametrize("warp", ["bent", "turned"])
def test_labels_match_pixels_after_geometric_augmentation(small_data, local_client, warp):
    augmentation = Augmentation(occluded=0, cut_off=0, blurred=0, **{warp: 1})
    recipe = load_base_recipe("b").model_copy(update={"augmentation": augmentation, "negatives": 0})
    crops, rng, errors = make_shape_crops(recipe, small_data), np.random.default_rng(0), []
    for sample in (crops.sample(rng) for _ in range(60)):
        (face,) = local_client.locate(sample.crop, whole_image=True)
        errors.append(face.points - ((sample.points + 1) * 48 - 0.5))
    assert np.median(np.linalg.norm(errors, axis=-1)) < 1.3
    # Half of the crops are flipped, so the labels lack the model's own left-right bias.
    shift = 0.0045 * 96 / 1.25
    assert np.abs(np.median(errors, axis=(0, 1)) - (shift, 0)).max() < 0.25


@pytest.mark.parametrize(("power", "min_fraction", "max_fraction"), [(0, 0.05, 0.16), (2, 0.6, 1)])
def test_unusual_shapes_can_be_oversampled(local_client, power, min_fraction, max_fraction):
    (face,) = local_client.locate(PIXELS[COLLINS])
    region = Region(PIXELS[COLLINS][..., 1].copy())
    faces = [Face("", region, face.points * (1, 1 if n % 10 else 2)) for n in range(50)]
    settings = {
        "sources": [Source(set="300w", share=1, favour_unusual=power)],
        "augmentation": Augmentation(stretch=0, occluded=0),
    }
    crops = ShapeCrops(load_base_recipe("a").model_copy(update=settings), [faces], [])
    rng = np.random.default_rng(0)
    shapes = align_shapes(
        np.array([crops.sample(rng).points for _ in range(200)]), crops.mean_shape
    )
    assert min_fraction < (np.ptp(shapes[..., 0], axis=1) < 1.5).mean() < max_fraction


def make_crops(face, **changes):
    settings = {"sources": [Source(set="300w", share=1)], "negatives": 0} | changes
    scenes = make_clutter_scenes(1)[:1]
    return ShapeCrops(load_base_recipe("b", **settings), [[face]], scenes)


@pytest.fixture
def portrait(local_client):
    (face,) = local_client.locate(PIXELS[COLLINS])
    return Face("", Region(PIXELS[COLLINS][..., 1].copy()), face.points)


def test_flip_swaps_pupils_visibility_and_blendshapes_together(portrait):
    pupils = portrait.points[[36, 42]]
    visibility = np.ones(68)
    visibility[36:42] = 0
    blendshapes = np.equal(BLENDSHAPE_NAMES, "eyeBlinkRight").astype(float)
    face = replace(portrait, pupils=pupils, visibility=visibility, blendshapes=blendshapes)
    crops = make_crops(face, pupils=True, augmentation=Augmentation(occluded=0, cut_off=0))
    rng, blink_names = np.random.default_rng(0), set()
    for sample in (crops.sample(rng) for _ in range(12)):
        name = BLENDSHAPE_NAMES[sample.blendshapes.argmax()]
        corners, hidden = ([36, 42], 36) if name == "eyeBlinkRight" else ([39, 45], 45)
        np.testing.assert_allclose(sample.points[68:], sample.points[corners], atol=1e-6)
        assert (sample.visibility[hidden], sample.visibility[:68].sum()) == (0, 62)
        blink_names.add(name)
    assert blink_names == {"eyeBlinkLeft", "eyeBlinkRight"}


def test_unknown_visibility_is_trained_only_under_a_synthetic_occluder(portrait):
    face = replace(portrait, visibility=np.full(68, np.nan))
    augmentation = Augmentation(occluded=0, cut_off=0, sunglasses=1)
    sample = make_crops(face, augmentation=augmentation).sample(np.random.default_rng(0))
    assert sample.visibility_weights[36:48].all()
    assert not sample.visibility[36:48].any()
    assert not sample.visibility_weights[48:].any()


def test_synthetic_blink_discards_the_pupil_and_eye_blendshape_labels(portrait):
    face = replace(portrait, pupils=portrait.points[:2], blendshapes=np.zeros(51))
    crops = make_crops(face, pupils=True, augmentation=Augmentation(eyes_shut=1))
    sample = crops.sample(np.random.default_rng(0))
    assert not sample.point_weights[68:].any()
    assert np.isnan(sample.blendshapes).tolist() == [n.startswith("eye") for n in BLENDSHAPE_NAMES]


@pytest.mark.parametrize("has_hard_negatives", [False, True])
def test_negatives_get_the_occluders_that_faces_get(portrait, has_hard_negatives):
    gray = Region(np.full_like(portrait.region.pixels, 200))
    face, rng = replace(portrait, region=gray), np.random.default_rng(0)
    contrasts = []
    for probability in (0, 1):
        augmentation = Augmentation(occluded=0, cut_off=0, sunglasses=probability)
        crops = make_crops(face, negatives=1, augmentation=augmentation)
        crops.scenes = [replace(crops.scenes[0], region=gray)]
        crops.hard_negatives = [face] * has_hard_negatives
        samples = [crops.sample(rng) for _ in range(60)]
        assert not any(sample.point_weights.any() for sample in samples)
        mean_crop = np.mean([sample.crop for sample in samples], axis=0)
        contrasts.append(mean_crop[20:32, 24:72].mean() / mean_crop[60:72, 24:72].mean())
    assert contrasts[0] > 0.9
    assert contrasts[1] < 0.7
