"""The bundled models on the public datasets. These guard the published figures."""

import json

import pytest

from commands import run_shapestream
from harness.inputs import Inputs

COMMON = ["helen/testset", "lfpw/testset"]


@pytest.mark.parametrize(
    ("model", "directories", "count", "max_nme"),
    [
        ("fast", COMMON, 554, 3.05),
        ("fast", ["ibug"], 135, 5.2),
        ("accurate", COMMON, 554, 2.85),
        ("accurate", ["ibug"], 135, 4.85),
    ],
)
def test_error_on_300w(real_data, server, monkeypatch, model, directories, count, max_nme):
    monkeypatch.setenv("SHAPESTREAM_TOKEN", server.token)
    arguments = [real_data / "300w" / directory for directory in directories]
    arguments += ["--boxes", real_data / "300w/boxes.csv", "--server", server.address, "--json"]
    arguments += ["--model", model]
    boxes, crops = (
        json.loads(run_shapestream("evaluate", *arguments, *c).stdout) for c in ([], ["--crops"])
    )
    assert boxes["count"] == count
    assert boxes["nme"] <= max_nme
    assert crops["nme"] <= 1.1 * boxes["nme"]


def test_signers_are_tracked(real_data, remote_client):
    frames = [
        result for clip in real_data.glob("videos/*.mkv") for result in remote_client.track(clip)
    ]
    found = [any(160 < face.box[0] < 480 and face.box[1] < 160 for face in r.faces) for r in frames]
    assert len(frames) == 333
    assert sum(found) >= 0.98 * len(frames)


@pytest.mark.parametrize("width", [109, 126, 130])
def test_faces_of_the_minimum_size_are_detected(real_data, local_client, tmp_path, width):
    groups = Inputs(real_data, tmp_path, tuning=True).create_group_photos(
        (1600, 1066), 12, width, 8
    )
    found = sum(len(local_client.locate(jpeg, smallest_face=width)) for jpeg in groups.jpegs)
    assert found >= 0.95 * 96


def test_printed_skull_is_not_tracked(real_data, remote_client):
    results = remote_client.track(real_data / "videos/brother.mkv")
    assert max(len(result.faces) for result in results) == 1
