"""Category selection and ignored regions, from the label files to the detector's scenes."""

import json

import cv2
import numpy as np
import pytest

from label_files import FORMATS, SHAPES, format_coco, format_dlib, format_yolo_line, write_dataset
from shapestream_core.annotations.annotation import IgnoredRegion
from shapestream_core.annotations.directory import read_labels
from shapestream_core.errors import InvalidInputError

FLY_CATEGORY = {"id": 2, "name": "Fly", "keypoints": ["head", "abdomen"]}
FLY = {"image_id": "a.JPG", "category_id": 2, "keypoints": [1, 1, 2, 9, 9, 2]}


def test_several_categories_are_an_error_until_one_is_selected(tmp_path):
    write_dataset(tmp_path, {"t.json": format_coco([FLY], [FLY_CATEGORY])})
    listing = r"--category: 'bird' \(4 points, count 2\), 'Fly' \(2 points, count 1\)"
    with pytest.raises(InvalidInputError, match=f"2 categories.*{listing}"):
        read_labels(tmp_path)
    with pytest.raises(InvalidInputError, match=f"no category 'bee'.*{listing}"):
        read_labels(tmp_path, categories=["bee"])
    (fly,) = read_labels(tmp_path, categories=["fly"])
    assert (fly.point_names, fly.points.tolist()) == (("head", "abdomen"), [[1, 1], [9, 9]])
    assert fly.ignored_regions == ()


def test_selected_categories_are_merged(tmp_path):
    write_dataset(
        tmp_path, FORMATS["yolo"] | {"labels/b.txt": format_yolo_line(SHAPES["b.png"], 1)}
    )
    assert [x.category for x in read_labels(tmp_path, categories=["bat"])] == ["bat"]
    assert len(read_labels(tmp_path, categories=["bat", "bird"])) == 2


def test_coco_objects_without_keypoints_are_ignored_regions(tmp_path):
    bird = {"image_id": "a.JPG", "category_id": 1, "bbox": [40, 1, 8, 6]}
    extra_annotations = [
        bird | {"keypoints": [0] * 12},
        bird | {"iscrowd": "1", "keypoints": [3, 4, 2] * 4},
        bird | {"category_id": 2},
        bird | {"category_id": 3},
        FLY,
    ]
    categories = [FLY_CATEGORY, {"id": 3, "name": "tree"}]
    write_dataset(tmp_path, {"t.json": format_coco(extra_annotations, categories)})
    first, second = read_labels(tmp_path, categories=["bird"])
    assert first.ignored_regions == (((40, 1, 48, 7), False), ((40, 1, 48, 7), True))
    assert second.ignored_regions == ()


@pytest.mark.parametrize(
    "files",
    [
        {"t.xml": format_dlib("<box top='1' left='40' width='8' height='6'/>")},
        {
            "t.xml": format_dlib(
                "<box top='1' left='40' width='8' height='6' ignore='1'>"
                "<part name='00' x='41' y='2'/><part name='01' x='45' y='5'/></box>"
            )
        },
        {
            "t.xml": FORMATS["cvat point lists"]["t.xml"].replace(
                "</image>",
                '<box label="bird" xtl="40" ytl="1" xbr="48" ybr="7"/>'
                '<box label="bird" xtl="0" ytl="0" xbr="39" ybr="39"/></image>',
            )
        },
        FORMATS["yolo"]
        | {"labels/a.txt": format_yolo_line(SHAPES["a.JPG"]) + "0 .88 .1 .16 .15" + " 0" * 12},
    ],
)
def test_box_without_points_is_an_ignored_region(tmp_path, files):
    (region,) = read_labels(write_dataset(tmp_path, files))[0].ignored_regions
    assert region.box == pytest.approx((39.5, 0.5, 47.5, 6.5))


def test_object_with_one_point_gets_a_region_of_median_size(tmp_path):
    write_dataset(tmp_path, {"t.csv": "file,x1,y1,x2,y2\na,1,1,9,5\na,30,20,,"})
    assert read_labels(tmp_path)[0].ignored_regions == (IgnoredRegion((26, 16, 34, 24)),)


def test_category_and_ignored_regions_reach_the_detector_scenes(tmp_path):
    pytest.importorskip("torch")
    from shapestream_training.datasets.sources import read_scenes
    from shapestream_training.model_plan import plan_model
    from shapestream_training.recipe import ModelRecipe

    document, rng = json.loads(format_coco((), [FLY_CATEGORY])), np.random.default_rng(0)
    document["images"], document["annotations"] = [], []
    for index in range(10):
        cv2.imwrite(tmp_path / f"{index}.png", rng.integers(256, size=(100, 100), dtype=np.uint8))
        points = np.add(SHAPES["a.JPG"], rng.normal(0, 1, (4, 2)))
        bird = {"image_id": index, "category_id": 1}
        document["images"].append({"id": index, "file_name": f"{index}.png"})
        document["annotations"] += [
            bird | {"keypoints": np.c_[points, [2] * 4].tolist()},
            bird | {"bbox": [60, 0, 30, 30]},
            bird | {"bbox": [0, 20, 100, 80], "iscrowd": 1},
            FLY | {"image_id": index},
        ]
    (tmp_path / "t.json").write_text(json.dumps(document))

    plan = plan_model(ModelRecipe(categories=("bird",), detector=True), tmp_path)
    scene = read_scenes(plan.recipes[-1], tmp_path, "train")[0][0]
    assert scene.clear.tolist() == [True, False, False]
    assert scene.boxes[1].tolist() == [60, 0, 90, 30]
    assert scene.squares[1, 0] == 75 + 15j
    assert np.ptp(scene.region.pixels[50:]) == 0  # the crowd is erased,
    assert scene.region.pixels[22:32, 5:25].std() > 50  # except for the labelled object
