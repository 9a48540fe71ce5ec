import numpy as np
import pytest

from label_files import SHAPES, format_cvat, format_cvat_list, format_cvat_points, write_dataset
from shapestream_core.annotations.directory import read_labels
from shapestream_core.errors import InvalidInputError


def test_subset_selects_the_image_directory(tmp_path):
    images = "".join(
        f'<image name="0.jpg" subset="{subset}">{format_cvat_list(points)}</image>'
        for subset, points in zip(("Train", "Test"), SHAPES.values(), strict=True)
    )
    names = ["images/Train/0.jpg", "images/Test/0.jpg"]
    write_dataset(tmp_path, {"t.xml": f"<annotations>{images}</annotations>"}, names)
    assert [x.image_path for x in read_labels(tmp_path)] == [tmp_path / name for name in names]


def test_skeleton_and_point_list_are_two_categories(tmp_path):
    def format_elements(points):
        skeleton = f'<skeleton label="kite">{format_cvat_points(points)}</skeleton>'
        return skeleton + format_cvat_list(points[:3])

    write_dataset(tmp_path, {"t.xml": format_cvat(format_elements)})
    with pytest.raises(InvalidInputError, match=r"'kite' \(4 points.*'bird' \(3 points"):
        read_labels(tmp_path)
    assert read_labels(tmp_path, categories=["bird"])[0].points.shape == (3, 2)


def test_point_lists_that_occur_together_are_parts_of_one_object(tmp_path):
    document = format_cvat(lambda x: format_cvat_list(x[:2], "a") + format_cvat_list(x[2:], "b"))
    label, _ = read_labels(write_dataset(tmp_path, {"t.xml": document}))
    assert label.point_names == ("a_0", "a_1", "b_0", "b_1")
    np.testing.assert_allclose(label.points, SHAPES["a.JPG"])


def test_polyline_beside_points_is_reported(tmp_path):
    document = format_cvat(lambda x: format_cvat_list(x) + format_cvat_list(x, tag="polyline"))
    notices = []
    read_labels(write_dataset(tmp_path, {"t.xml": document}), on_notice=notices.append)
    assert notices == [f"CVAT polyline elements are skipped ({tmp_path}/t.xml, line 3, and 1 more)"]


def test_inconsistent_point_order_is_an_error(tmp_path):
    shapes = SHAPES | {"c.png": np.array(SHAPES["a.JPG"])[[0, 2, 1, 3]]}
    write_dataset(tmp_path, {"t.xml": format_cvat(format_cvat_list, shapes)}, shapes)
    with pytest.raises(InvalidInputError, match=r"line 7: the points of c\.png .* different order"):
        read_labels(tmp_path)
