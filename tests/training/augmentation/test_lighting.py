import numpy as np
import pytest

from shapestream_core.geometry.rois import make_rois
from shapestream_training.augmentation.lighting import add_backlight, add_half_shadow

ROI = make_rois(40 + 70j, 10 * np.exp(0.7j))


@pytest.mark.parametrize("shape", [(96, 128), (96, 128, 3)])
def test_backlight_darkens_the_face_and_brightens_the_background(shape):
    rng = np.random.default_rng(0)
    for _ in range(20):
        lit = add_backlight(rng, np.full(shape, 120, np.uint8), ROI)
        assert lit.shape == shape
        assert 6 <= lit[68:73, 38:43].min() <= lit[68:73, 38:43].max() <= 54
        assert lit[:20, 100:].min() >= 160


def test_half_shadow_has_its_edge_on_the_face():
    rng, shadowed_fractions = np.random.default_rng(0), []
    for _ in range(20):
        lit = add_half_shadow(rng, np.full((96, 128), 120, np.uint8), ROI)
        assert (lit.max(), lit.min() <= 54) == (120, True)
        shadowed_fractions.append((lit[60:81, 30:51] < 80).mean())
    assert 0.1 < min(shadowed_fractions) < max(shadowed_fractions) < 0.9
