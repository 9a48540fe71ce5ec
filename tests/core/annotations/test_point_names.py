import numpy as np
import pytest

from label_files import FORMATS, NAMES, SHAPES, write_dataset
from shapestream_core.annotations.directory import read_labels
from shapestream_core.errors import InvalidInputError
from shapestream_core.model.schema import KeypointSchema


def write_named_points(directory, name_lists):
    rows = [
        f"{number}.png,{name},{5 * index},{index * index}\n"
        for number, names in enumerate(name_lists)
        for index, name in enumerate(names)
    ]
    image_names = [f"{number}.png" for number in range(len(name_lists))]
    return write_dataset(directory, {"t.csv": "file,point,x,y\n" + "".join(rows)}, image_names)


def test_schema_selects_points_by_name_or_index(tmp_path):
    schema = KeypointSchema(name="own", point_count=3, point_names=("TAIL", "beak", "left_wing"))
    write_dataset(tmp_path, FORMATS["long csv"])
    notices = []
    points = read_labels(tmp_path, schema, on_notice=notices.append)[0].points
    np.testing.assert_allclose(points, [(15, 35), (np.nan, np.nan), (2, 20.5)])
    assert notices[0].startswith("points that the model lacks are skipped: tip, right wing")

    schema = KeypointSchema(name="own", point_count=2, point_names=("2", "3"))
    points = read_labels(write_dataset(tmp_path, FORMATS["numbered csv"]), schema)[0].points
    np.testing.assert_allclose(points, SHAPES["a.JPG"][2:])


@pytest.mark.parametrize(("format_name", "names"), [("dlib", NAMES), ("label studio", ())])
def test_points_keep_one_order_if_names_cannot_be_matched(tmp_path, format_name, names):
    schema = KeypointSchema(name="own", point_count=4, point_names=names)
    labels = read_labels(write_dataset(tmp_path, FORMATS[format_name]), schema)
    np.testing.assert_allclose([label.points for label in labels], list(SHAPES.values()))


@pytest.mark.parametrize(
    ("typo", "typo_count"), [("nsoe", 2), ("noze", 1), ("nosee", 8), ("<b>nose</b>", 8)]
)
def test_misspelled_name_is_an_error(tmp_path, typo, typo_count):
    name_lists = [("nose", "chin", "ear")] * 10 + [(typo, "chin", "ear")] * typo_count
    with pytest.raises(InvalidInputError, match=f"line 32: .*'{typo}'.*misspelling of 'nose'"):
        read_labels(write_named_points(tmp_path, name_lists))


@pytest.mark.parametrize(
    "other_names", [("Left Eye", "\uff54oe1"), ("right_eye", "toe2"), ("left_eye", "left_ear")]
)
def test_similar_names_of_distinct_points_are_accepted(tmp_path, other_names):
    name_lists = [("nose", "left_eye", "toe1")] * 10 + [("nose", *other_names)] * 2
    assert len(read_labels(write_named_points(tmp_path, name_lists))) == 12


def test_rare_name_is_reported(tmp_path):
    notices = []
    write_named_points(tmp_path, [("nose", "chin")] * 20 + [("muzzle", "chin")])
    read_labels(tmp_path, on_notice=notices.append)
    assert notices == [
        f"the point name 'muzzle' is rare; check its spelling ({tmp_path}/t.csv, line 42)"
    ]
