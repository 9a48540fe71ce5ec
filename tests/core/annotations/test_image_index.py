from pathlib import Path

import numpy as np
import pytest

from shapestream_core.annotations import image_index
from shapestream_core.annotations.annotation import Label
from shapestream_core.annotations.image_index import ImageIndex
from shapestream_core.errors import InvalidInputError


def find_image(index, name, source="set/labels.csv"):
    return index.find_image(Label(Path(name), np.empty((0, 2)), Path(source))).as_posix()


def create_index(*names):
    return ImageIndex(Path("set", name) for name in names)


def test_directories_disambiguate_equal_names():
    index = create_index("day/c.jpg", "night/c.jpg")
    assert find_image(index, "/elsewhere/Night/c.jpg") == "set/night/c.jpg"
    assert find_image(index, "C", "set/day/export/labels.csv") == "set/day/c.jpg"
    with pytest.raises(InvalidInputError, match="ambiguous"):
        find_image(index, "c.jpg")


def test_converted_copy_takes_precedence_over_a_heic_original():
    index = create_index("a.HEIC", "a.jpg", "b.HEIC")
    assert [find_image(index, name) for name in "ab"] == ["set/a.jpg", "set/b.HEIC"]


def test_label_of_a_missing_image_is_not_assigned_to_a_namesake():
    index = create_index("night/c.jpg", "day/d.jpg")
    with pytest.raises(InvalidInputError, match=r"day/c\.jpg is missing"):
        find_image(create_index("night/c.jpg", "day/d.jpg"), "/old/day/c.jpg")
    find_image(index, "/old/night/c.jpg")
    with pytest.raises(InvalidInputError, match=r"dusk/c\.jpg is missing"):
        find_image(index, "/old/dusk/c.jpg")
    with pytest.raises(InvalidInputError, match="no image"):
        find_image(index, "c", "set/day/c.pts")


@pytest.mark.parametrize("prefix", ["0a1b2c3d-", "0a1b2c3d-1111-2222-3333-444455556666-", ""])
def test_label_studio_upload_name_matches_the_original(prefix):
    name = f"/data/upload/3/{prefix}IMG_1_2.jpg"
    assert find_image(create_index("IMG 1 (2).jpg", "IMG 1.jpg"), name) == "set/IMG 1 (2).jpg"
    with pytest.raises(InvalidInputError, match="ambiguous"):
        find_image(create_index("IMG 1 (2).jpg", "IMG 1 2.jpg"), name)


def test_name_comparisons_grow_linearly_when_all_images_have_one_name(monkeypatch):
    calls = []
    monkeypatch.setattr(image_index, "fold_case", lambda text: calls.append(text) or text)

    def count_calls(image_count):
        calls.clear()
        names = [f"case{number}/image.jpg" for number in range(image_count)]
        index = create_index(*names)
        assert [find_image(index, f"/old/{x}") for x in names] == [f"set/{x}" for x in names]
        return len(calls)

    assert 0 < count_calls(200) <= 10 * count_calls(20)
