import numpy as np

from scenes import BOX, COLLINS, PIXELS
from shapestream_core.geometry.rois import boxes_to_rois
from shapestream_core.image.regions import Region
from shapestream_inference.model_repository import BUNDLED_MODELS_DIRECTORY
from shapestream_training.ensemble import (
    greedy_ensemble,
    list_candidates,
    load_b_networks,
    predict_with_member,
)


def test_greedy_ensemble_restarts_after_each_removal():
    errors = {"abcd": 5, "bcd": 6, "acd": 5, "cd": 7, "ad": 4, "d": 9, "a": 4.5}
    steps = list(greedy_ensemble("abcd", lambda members: errors["".join(members)]))
    assert ["".join(step.members) for step in steps] == list(errors)
    assert [step.members for step in steps if step.accepted][-1] == ["a", "d"]


def test_last_member_is_never_removed():
    *_, last = greedy_ensemble("abc", len)
    assert last.members == ["c"]


def test_flipped_member_predicts_the_same_points():
    networks, region = (
        load_b_networks(BUNDLED_MODELS_DIRECTORY / "fast"),
        Region(PIXELS[COLLINS][..., 1].copy()),
    )
    direct, flipped = (
        predict_with_member(networks, member, [region], boxes_to_rois(np.array([BOX])))["points"]
        for member in list_candidates(networks)
    )
    assert 0 < np.linalg.norm(direct - flipped, axis=-1).mean() < 1


def test_visibility_offset_scales_the_odds():
    networks = load_b_networks(BUNDLED_MODELS_DIRECTORY / "fast")
    (network,), member = networks.values(), list_candidates(networks)[0]
    region, odds = Region(PIXELS[COLLINS][..., 1].copy()), []
    for offset in (-3, -5):
        network.recipe = network.recipe.model_copy(update={"visibility_offset": offset})
        outputs = predict_with_member(networks, member, [region], boxes_to_rois(np.array([BOX])))
        odds.append(outputs["visibility"] / (1 - outputs["visibility"]))
    np.testing.assert_allclose(odds[0] / odds[1], np.exp(2), rtol=0.01)
