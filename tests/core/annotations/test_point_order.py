from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shapestream_core.annotations.annotation import Label
from shapestream_core.annotations.point_order import check_point_order
from shapestream_core.errors import InvalidInputError
from shapestream_core.geometry.rois import as_points

FIVE_POINT_FACE = np.array([-17 - 20j, 17 - 20j, 0, -14 + 20j, 14 + 20j])


def create_labels(last_order, seed):
    """Return noisy faces at random rotations and scales; the last one is permuted."""
    rng = np.random.default_rng(seed)
    shapes = FIVE_POINT_FACE + rng.normal(0, 1, (12, 5)) + 1j * rng.normal(0, 1, (12, 5))
    shapes *= np.exp(rng.uniform(0, 1, (12, 1)) + 1j * rng.uniform(0, 7, (12, 1)))
    shapes[-1] = shapes[-1, last_order]
    return [
        Label(Path(f"{index}.jpg"), as_points(shape), Path("t.xml"), is_click_ordered=True)
        for index, shape in enumerate(shapes)
    ]


@settings(max_examples=20, derandomize=True)
@given(st.integers(0, 2**32))
def test_consistent_order_is_accepted_and_swaps_are_rejected(seed):
    check_point_order(create_labels([0, 1, 2, 3, 4], seed))
    for order in ([1, 0, 2, 3, 4], [1, 0, 2, 4, 3], [2, 0, 1, 3, 4]):
        with pytest.raises(InvalidInputError, match=r"11\.jpg are in a different order"):
            check_point_order(create_labels(order, seed))


def test_tall_oval_among_wide_ones_is_accepted():
    angles = np.linspace(0, 2 * np.pi, 16, endpoint=False)
    circle = np.c_[np.sin(angles), -np.cos(angles)]
    check_point_order(
        [
            Label(Path("a.jpg"), circle * radii, Path("t.xml"), is_click_ordered=True)
            for radii in [(30, 20), (30, 20), (20, 30)]
        ]
    )
