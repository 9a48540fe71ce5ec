"""`read_labels` on every format: points, missing points, errors and notices."""

import numpy as np
import pytest
from PIL import Image

from label_files import (
    FORMATS,
    NAMES,
    SHAPES,
    format_coco,
    format_cvat,
    format_cvat_points,
    write_dataset,
)
from shapestream_core.annotations.directory import read_labels
from shapestream_core.errors import InvalidInputError
from shapestream_core.geometry.metrics import compute_box_nme

HEADER = "file,x1,y1,x2,y2\n"


@pytest.mark.parametrize("format_name", FORMATS)
def test_every_format_yields_the_same_shapes(tmp_path, format_name):
    labels = read_labels(write_dataset(tmp_path, FORMATS[format_name]))
    assert [label.image_path.name for label in labels] == list(SHAPES)
    np.testing.assert_allclose([label.points for label in labels], list(SHAPES.values()))
    expected_names = [("00", "01", "02", "03")] if format_name == "dlib" else [(), NAMES]
    assert labels[0].point_names in expected_names


@pytest.mark.parametrize(
    "files",
    [
        {"t.csv": "file,x1,y1,x2,y2,x3,y3,x4,y4\na,10,5,,,30,21,15,35\n"},
        {"t.csv": "file,x1,y1,x2,y2,x3,y3,x4,y4\na,10,5,-1,-1,30,21,15,35\n"},
        {"a.pts": "11 6\nNaN nan\n31 22\n16 36"},
        {"t.json": format_coco(keypoints=[10, 5, 2, 0, 0, 0, 30, 21, 1, 15, 35, 2])},
        {"t.xml": FORMATS["cvat skeletons"]["t.xml"].replace('left wing"', 'left" outside="1"')},
        {"t.xml": FORMATS["dlib"]["t.xml"].replace("<part name='01' x='2' y='20.5'/>", "")},
        {"t.csv": FORMATS["deeplabcut"]["CollectedData_me.csv"].replace("2,20.5", ",")},
        FORMATS["yolo"]
        | {"labels/a.txt": FORMATS["yolo"]["labels/a.txt"].replace("0.05 0.525 2", "0 0 0")},
    ],
)
def test_missing_point_is_nan_and_excluded_from_the_error(tmp_path, files):
    points = read_labels(write_dataset(tmp_path, files))[0].points
    np.testing.assert_allclose(points, [(10, 5), (np.nan, np.nan), (30, 21), (15, 35)])
    assert compute_box_nme(np.add(SHAPES["a.JPG"], (3, 4)), points) == pytest.approx(100 * 5 / 25)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "contains no labels"),
        ({"c.pts": "1 1\n9 9"}, r"c\.pts, line 2: no image"),
        ({"t.csv": HEADER + "a,1,1,9,9\nc,1,1,9,9"}, r"t\.csv, line 3: no image"),
        ({"t.csv": HEADER + "a,1,1,9,9\nb,1,1"}, r"t\.csv, line 3 has 3 cells"),
        ({"t.csv": HEADER + "a,1,1,9,"}, r"line 2: expected 2 finite numbers"),
        ({"t.csv": HEADER + "a,.1,.1,.9,.9"}, "must be in pixels"),
        ({"t.csv": HEADER + "a,100,100,190,190"}, "outside"),
        ({"t.csv": "file,x1,y1,x2,y2,x2,y2\na,1,1,9,9,5,5"}, "'2' needs one x column"),
        (FORMATS["pts"] | {"b.PTS": "1 1\n9 9\n5 5"}, r"b\.PTS, line 3: 3 points, but .* have 4"),
        ({"a.JPG.cat": "4 1 2 3"}, "4 points, but 3 numbers"),
        ({"t.json": format_coco(keypoints=[1, 2, 2])}, "annotation 7 has 1 points"),
        ({"t.json": format_coco(iscrowd="maybe")}, "annotation 7, iscrowd: expected 0 or 1"),
        ({"t.json": format_coco().replace('"width": 50', '"width": 100')}, "100x40 pixels, but"),
        ({"t.json": format_coco().replace("[10, 5", "[null, 5")}, "only one coordinate"),
        ({"t.json": format_coco().replace("file_name", "name")}, "missing key 'file_name'"),
        ({"t.json": format_coco()[:-1]}, "line 1: invalid JSON"),
        ({"t.xml": format_cvat(format_cvat_points).replace("b.", "c.")}, r"xml, line 5: no image"),
        (
            {"t.xml": format_cvat(format_cvat_points).replace("tail", "tip")},
            "duplicate point 'tip'",
        ),
        (FORMATS["headerless csv"] | FORMATS["coco"], r"several formats: .*\(COCO\) and .*\(CSV\)"),
        (FORMATS["yolo"] | {"data.yaml": "kpt_shape: [6, 3]"}, "line 1 has 17 values, .* 23"),
        (FORMATS["yolo"] | {"data.yaml": "names: [bird]"}, "needs kpt_shape"),
        ({"a.json": '{"shapes": [], "imagePath": "a.JPG"}'}, "unsupported format: LabelMe"),
        ({"a.xml": "<annotation><bndbox></bndbox></annotation>"}, "unsupported format: Pascal VOC"),
        ({"labels.slp": ""}, "unsupported format: SLEAP"),
    ],
)
def test_error_names_the_cause_and_location(tmp_path, files, message):
    with pytest.raises(InvalidInputError, match=message):
        read_labels(write_dataset(tmp_path, files))


def test_unused_input_is_reported_once_per_reason(tmp_path):
    rows = "a,1,1,9,9\n" * 3 + "b,,,,\n"
    files, notices = {"t.csv": HEADER + rows, "notes.json": "{}"}, []
    write_dataset(tmp_path, files, [*SHAPES, "backgrounds/c.png"])
    assert len(read_labels(tmp_path, on_notice=notices.append)) == 1
    assert [notice.replace(f"{tmp_path}/", "") for notice in notices] == [
        "files with no keypoint labels are skipped (notes.json)",
        "duplicate labels are skipped (t.csv, line 3, and 1 more)",
        "labels with no points are skipped (t.csv, line 5)",
        "images with no label are skipped (b.png)",
    ]


def test_avif_image_is_matched(tmp_path):
    Image.new("RGB", (50, 40)).save(tmp_path / "c.avif")
    (label,) = read_labels(write_dataset(tmp_path, {"c.pts": "1 1\n9 9"}))
    assert (label.image_path.name, label.image_size) == ("c.avif", (50, 40))


def test_image_size_follows_exif_rotation(tmp_path):
    write_dataset(tmp_path, FORMATS["coco"])
    (exif := Image.Exif())[274] = 6
    Image.new("L", (40, 50)).save(tmp_path / "a.JPG", exif=exif)
    assert read_labels(tmp_path)[0].image_size == (50, 40)
