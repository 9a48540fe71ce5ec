import pytest

from label_files import FORMATS, write_dataset
from shapestream_core.annotations.directory import read_labels
from shapestream_core.errors import InvalidInputError

MULTI_ANIMAL_TABLE = """scorer,,,me,me,me,me,me,me,me,me,me,me,me,me
individuals,,,m1,m1,m1,m1,m2,m2,m2,m2,single,single,single,single
bodyparts,,,A,A,B,B,A,A,B,B,C,C,D,D
coords,,,x,y,x,y,x,y,x,y,x,y,x,y
labeled-data,day,0.png,0,1,2,3,4,5,6,7,8,9,10,11
labeled-data,night,0.png,,,,,12,13,14,15
"""


def test_each_individual_is_a_label_and_unique_parts_are_a_category(tmp_path):
    names = ["labeled-data/day/0.png", "labeled-data/night/0.png"]
    write_dataset(tmp_path, {"t.csv": MULTI_ANIMAL_TABLE}, names)
    with pytest.raises(InvalidInputError, match=r"'individuals'.*'single'"):
        read_labels(tmp_path)
    labels = read_labels(tmp_path, categories=["individuals"])
    assert [(x.image_path.parent.name, x.points.tolist()) for x in labels] == [
        ("day", [[0, 1], [2, 3]]),
        ("day", [[4, 5], [6, 7]]),
        ("night", [[12, 13], [14, 15]]),
    ]


def test_predictions_are_not_read_as_labels(tmp_path):
    predictions = "scorer,m,m,m\nbodyparts,A,A,A\ncoords,x,y,likelihood\na.JPG,1,2,0.9\n"
    write_dataset(tmp_path, FORMATS["deeplabcut"] | {"machinelabels.csv": predictions})
    notices = []
    assert len(read_labels(tmp_path, on_notice=notices.append)) == 2
    assert notices == [f"DeepLabCut predictions are skipped ({tmp_path}/machinelabels.csv)"]
