import json
import shutil

import cv2
import pytest

from commands import run_shapestream
from label_files import format_coco, write_dataset
from scenes import encode_image, render_scene


def test_evaluate_counts_an_undetected_face_as_a_failure(small_data, tmp_path, server):
    directory = shutil.copytree(small_data / "300w/afw", tmp_path / "afw")
    (directory / "0_1.jpg").write_bytes(encode_image(render_scene(size=(200, 200))))
    process = run_shapestream("evaluate", directory, "--json", "--report", tmp_path / "report")
    metrics = json.loads(process.stdout)
    assert (metrics["count"], metrics["not_found"]) == (24, 1)
    assert metrics["failure_rate"] == pytest.approx(100 / 24)
    assert 0 < metrics["nme"] < 2
    assert all(
        cv2.imread(tmp_path / f"report/{n}.png").std() for n in ("error-curve", "worst-faces")
    )


@pytest.mark.parametrize("crops", [[], ["--crops"]])
def test_evaluate_from_boxes_through_a_server(small_data, server, monkeypatch, crops):
    monkeypatch.setenv("SHAPESTREAM_TOKEN", server.token)
    arguments = (small_data / "300w/afw", "--boxes", small_data / "300w/boxes.csv", *crops)
    process = run_shapestream("evaluate", *arguments, "--server", server.address, "--json")
    assert 0 < json.loads(process.stdout)["nme"] < 3


def test_evaluate_reads_one_category_and_reports_the_rest(tmp_path):
    keypoints = [value for index in range(68) for value in (index % 9, index // 9, 2)]
    face = {"image_id": "a.JPG", "category_id": 2, "keypoints": keypoints}
    write_dataset(tmp_path, {"t.json": format_coco([face], [{"id": 2, "name": "face"}])})
    process = run_shapestream("evaluate", tmp_path, "--category", "face", "--json")
    assert json.loads(process.stdout)["count"] == 1
    assert "note: objects of other categories are skipped" in process.stderr
