import json

import numpy as np
import pytest

from label_files import (
    SHAPES,
    create_studio_keypoints,
    create_studio_results,
    format_studio_tasks,
    write_dataset,
)
from shapestream_core.annotations.directory import read_labels
from shapestream_core.errors import InvalidInputError

FIRST, SECOND = SHAPES.values()


def create_box(box_id, label):
    return {"id": box_id, "x": 2, "y": 5, "width": 70, "height": 90, "rectanglelabels": [label]}


def create_relation(from_id, to_id):
    return {"type": "relation", "from_id": from_id, "to_id": to_id}


def write_task(directory, results):
    return write_dataset(directory, {"t.json": format_studio_tasks({"a.JPG": results})})


@pytest.mark.parametrize("link_type", ["relation to box", "relation chain", "parentID"])
def test_links_group_the_points_of_each_object(tmp_path, link_type):
    results = []
    for prefix, points in (("bird1", FIRST), ("bird2", SECOND)):
        regions = create_studio_keypoints(points, prefix)
        ids = [region["id"] for region in regions]
        if link_type == "relation chain":
            results += map(create_relation, ids[1:], ids[:-1], strict=True)
        elif link_type == "relation to box":
            results += [create_relation(point_id, prefix) for point_id in ids]
        else:
            regions = [region | {"parentID": prefix} for region in regions]
        results += create_studio_results([*regions, create_box(prefix, prefix)])
    labels = read_labels(write_task(tmp_path, [*results, create_relation("bird1", "bird2")]))
    np.testing.assert_allclose([label.points for label in labels], [FIRST, SECOND])
    assert labels[0].ignored_regions == ()


def test_relation_within_a_single_object_does_not_split_it(tmp_path):
    results = [*create_studio_results(create_studio_keypoints(FIRST)), create_relation("p0", "p1")]
    (label,) = read_labels(write_task(tmp_path, results))
    np.testing.assert_allclose(label.points, FIRST)


def test_unlinked_points_of_another_control_tag_are_another_category(tmp_path):
    pup = [region | {"parentID": "box"} for region in create_studio_keypoints(FIRST)]
    mother = create_studio_keypoints(SECOND[:2], "m", ("snout", "neck"))
    boxes = [create_box("box", "pup1"), create_box("unlabelled", "pup2")]
    write_task(
        tmp_path, create_studio_results(pup + boxes) + create_studio_results(mother, "adult")
    )
    with pytest.raises(InvalidInputError, match=r"'pup' \(4 points.*'adult' \(2 points"):
        read_labels(tmp_path)


@pytest.mark.parametrize("is_min", [False, True])
def test_newest_annotation_of_a_task_is_read(tmp_path, is_min):
    annotations = [
        {"updated_at": "2024-03-01T10:00:00Z", "kp": create_studio_keypoints(SECOND)},
        {"updated_at": "2024-01-01T10:00:00Z", "kp": create_studio_keypoints(FIRST)},
        {"updated_at": "2024-05-01T10:00:00Z", "kp": [], "was_cancelled": True},
    ]
    if is_min:
        document = [{"id": 1, "img": "a.JPG"} | annotation for annotation in annotations]
    else:
        annotations = [x | {"result": create_studio_results(x["kp"])} for x in annotations]
        document = [{"id": 1, "data": {"img": "a.JPG"}, "annotations": annotations}]
    (label,) = read_labels(write_dataset(tmp_path, {"t.json": json.dumps(document)}))
    np.testing.assert_allclose(label.points, SECOND)
