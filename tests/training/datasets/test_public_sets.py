from dataclasses import replace

import numpy as np
import pytest

from commands import read_rows
from shapestream_core.errors import InvalidInputError
from shapestream_training.datasets.label_tables import (
    ShapeRow,
    attach_blendshapes,
    read_shape_rows,
    write_blendshape_table,
    write_shape_rows,
)
from shapestream_training.datasets.public_sets import PublicDatasets, convert_wflw_points
from shapestream_training.datasets.samples import Face
from shapestream_training.datasets.shapes import impute_from_nearest_example


def test_wflw_is_read_as_68_points_with_pupils(small_data, local_client):
    faces = {face.name: face for face in PublicDatasets(small_data, "train").read_wflw()}
    face = faces["wflw/2.jpg"]
    (expected,) = local_client.locate(small_data / face.name, [(55, 55, 145, 145)])
    assert np.linalg.norm(face.points - expected.points, axis=1).mean() < 3
    row = read_rows(small_data / "wflw/labels.csv")[2]
    assert face.pupils.ravel().tolist() == [float(row[k]) for k in ("x96", "y96", "x97", "y97")]
    assert face.visibility is None
    assert np.isnan(faces["wflw/11.jpg"].visibility).all()


def test_wflw_conversion_commutes_with_a_similarity_and_keeps_closed_eyes_closed():
    points = np.random.default_rng(0).normal(size=(1, 98, 2))
    points[:, [61, 63]] = points[:, [67, 65]]
    converted, similarity = convert_wflw_points(points), np.array([[1, 2], [-2, 1]])
    actual = convert_wflw_points(points @ similarity + 5)
    np.testing.assert_allclose(actual, converted @ similarity + 5, atol=1e-9)
    np.testing.assert_allclose(converted[:, [37, 38]], converted[:, [41, 40]], atol=1e-5)


def test_merl_rav_states_become_visibility_and_known_points(small_data):
    face = PublicDatasets(small_data, "train").read_merl_rav()[0]
    assert np.flatnonzero(face.visibility == 0).tolist() == [0, 17]
    assert np.flatnonzero(~face.known).tolist() == [0]
    assert np.linalg.norm(face.points[0] - face.points[1]) < 20


def test_missing_points_come_from_the_example_with_the_same_shape():
    examples = np.random.default_rng(0).normal(size=(20, 10, 2))
    expected = examples[[3, 7]] @ np.array([[1, 2], [-2, 1]]) + 5
    points = expected.copy()
    points[0, :4] = points[1, 8:] = np.nan
    np.testing.assert_allclose(impute_from_nearest_example(points, examples), expected, atol=1e-6)


@pytest.mark.parametrize("extras", [(None, None), (np.full((2, 2), 7.25), np.full(68, 0.5))])
def test_shape_table_round_trip(tmp_path, extras):
    row = ShapeRow("a, b.jpg", np.arange(136.0).reshape(68, 2), *extras)
    write_shape_rows(tmp_path / "table.csv", [row])
    np.testing.assert_equal(read_shape_rows(tmp_path / "table.csv", 68), [row])


def test_missing_table_error_names_the_command_that_writes_it(tmp_path):
    with pytest.raises(InvalidInputError, match=r"faces\.csv.*shapestream label"):
        read_shape_rows(tmp_path / "faces.csv", 68)


def test_blendshapes_are_matched_by_image_and_position(tmp_path):
    points = np.array([[0.0, 0], [50, 50]])
    faces = [Face("a.jpg", None, points + offset) for offset in (0, 100, 200)]
    labelled = [replace(face, blendshapes=np.full(51, i / 2)) for i, face in enumerate(faces[:2])]
    write_blendshape_table(tmp_path / "table.csv", labelled)
    actual = attach_blendshapes([*faces, replace(faces[0], name="b.jpg")], tmp_path / "table.csv")
    np.testing.assert_equal(
        [face.blendshapes for face in actual], [np.zeros(51), np.full(51, 0.5), None, None]
    )
