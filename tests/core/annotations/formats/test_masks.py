import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from label_files import write_dataset
from shapestream_core.annotations.directory import read_labels
from shapestream_core.annotations.formats.masks import read_mask, resample_outline
from shapestream_core.errors import InvalidInputError
from shapestream_core.geometry.metrics import compute_dice, rasterize_outlines
from shapestream_core.geometry.rois import as_complex
from shapestream_core.model.schema import KeypointSchema, Part


@pytest.mark.parametrize(("name", "value"), [("a_mask.png", 255), ("masks/a.png", 1)])
def test_outlines_reproduce_the_mask(tmp_path, name, value):
    mask = np.zeros((40, 50), np.uint8)
    cv2.ellipse(mask, (36, 20), (9, 15), 20, 0, 360, value, -1)
    mask[8:30, 4:18] = mask[0, 0] = value
    write_dataset(tmp_path, {"masks/.keep": ""})
    cv2.imwrite(tmp_path / name, mask)
    cv2.imwrite(tmp_path / "b_mask.png", mask * 0)
    notices = []
    (label,) = read_labels(tmp_path, on_notice=notices.append)
    parts = {str(i): Part(points=tuple(range(i, i + 32)), closed=True) for i in (0, 32)}
    schema = KeypointSchema(name="own", point_count=64, parts=parts)
    area = rasterize_outlines(label.points, schema, label.image_size)
    assert compute_dice(area, read_mask(label.source_path)) > 0.99
    np.testing.assert_allclose(label.points[[0, 8]], [(10.5, 7.5), (17.5, 18.5)], atol=0.3)
    assert notices[0] == f"empty masks are skipped ({tmp_path}/b_mask.png)"


@pytest.mark.parametrize(
    ("foreground", "background"),
    [
        ((0, 0, 0, 255), (0, 0, 0, 0)),
        ((255, 255, 255, 255), (255, 255, 255, 0)),
        ((0, 0, 200, 90), (255, 255, 255, 0)),
        ((0, 0, 200, 255), (0, 0, 0, 255)),
    ],
)
def test_transparent_pixels_are_background(tmp_path, foreground, background):
    expected = cv2.circle(np.zeros((40, 50), np.uint8), (20, 20), 12, 1, -1).astype(bool)
    pixels = np.where(expected[..., None], foreground, background).astype(np.uint8)
    cv2.imwrite(tmp_path / "m.png", pixels)
    np.testing.assert_array_equal(read_mask(tmp_path / "m.png"), expected)


def test_white_background_is_rejected(tmp_path):
    cv2.imwrite(tmp_path / "m.png", cv2.circle(np.full((40, 50), 255, "u1"), (20, 20), 12, 0, -1))
    with pytest.raises(InvalidInputError, match=r"m\.png.*background must be black"):
        read_mask(tmp_path / "m.png")


@given(st.integers(0, 199), st.floats(0.5, 2), st.floats(-0.2, 0.2))
def test_resampling_is_independent_of_the_start_index(start_index, aspect_ratio, amplitude):
    angles = np.linspace(0, 2 * np.pi, 200, endpoint=False)
    radii = 1 + amplitude * np.cos(3 * angles)
    outline = (np.cos(angles) * aspect_ratio + 1j * np.sin(angles)) * radii
    first, second = (as_complex(resample_outline(np.roll(outline, n))) for n in (0, start_index))
    assert np.abs(first - second).max() < 0.01
    assert first[0].imag < 0 < first[8].real
