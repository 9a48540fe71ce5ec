import shutil

import pytest

from shapestream_training.datasets.public_sets import PublicDatasets
from shapestream_training.datasets.splits import get_file_split, get_split


def test_split_assignment_is_stable():
    splits = [get_split("afw", str(photo))[0] for photo in range(24)]
    assert "".join(splits) == "vttttttthtttvttttttttttt"


def test_faces_and_synthetic_views_of_a_photo_share_a_split():
    for photo in range(100):
        names = [
            f"300w/afw/{photo}_1.jpg",
            f"300w/afw/{photo}_2.jpg",
            f"300w-lp/AFW_{photo}_3_7.jpg",
        ]
        assert len(set(map(get_file_split, names))) == 1


@pytest.mark.parametrize(
    "directory", ["300w/helen/testset", "300w/lfpw/testset", "300w/ibug", "wider/val/0--Parade"]
)
def test_test_sets_are_held_out(directory):
    assert {get_file_split(f"{directory}/{photo}_1.jpg") for photo in range(100)} == {"held-out"}


def test_label_table_cannot_leak_other_splits_into_training(small_data):
    table = small_data / "300w/boxes.csv"
    renamed = table.read_text().replace("x1,y1", "x2,y2").replace("x0,y0", "x1,y1")
    (small_data / "shapes.csv").write_text(renamed.replace("\n", "\n300w/").removesuffix("300w/"))
    names = [
        f.name
        for f in PublicDatasets(small_data, "train").read_table_faces(small_data / "shapes.csv", 2)
    ]
    assert 0 < len(names) < 72
    assert set(map(get_file_split, names)) == {"train"}


def test_a_third_of_merl_rav_is_held_out():
    splits = [get_file_split(f"merl-rav/image{index:05}.jpg") for index in range(3000)]
    assert splits.count("held-out") / 3000 == pytest.approx(1 / 3, abs=0.025)


def test_wflw_test_faces_and_wider_test_photos_are_not_trained_on(small_data, tmp_path):
    def read_names(data):
        return {face.name for face in PublicDatasets(data, "train").read_wflw()}

    names = read_names(small_data)
    assert "wflw/2.jpg" in names
    assert not names & {f"wflw/{index}.jpg" for index in (0, 6, 12, 18)}
    shutil.copytree(small_data / "wflw", tmp_path / "wflw")
    (tmp_path / "wider").mkdir()
    (tmp_path / "wider/val.txt").write_text("0--Parade/Photo2.jpg\n0\n")
    assert read_names(tmp_path) == names - {"wflw/2.jpg"}
