"""The Node.js example must return what the Python client returns."""

import json
import math
import os
import shutil

import cv2
import numpy as np
import pytest

from commands import ROOT, run_command
from scenes import COLLINS, HOPPER, PIXELS, encode_image, render_scene

DIRECTORY = ROOT / "examples/node"

pytestmark = pytest.mark.skipif(
    not (shutil.which("node") and (DIRECTORY / "node_modules").is_dir()),
    reason="needs Node.js 26, and `npm install` in examples/node",
)


def run_node(server, script, *arguments):
    environment = os.environ | {"SHAPESTREAM_TOKEN": server.token}
    return run_command("node", DIRECTORY / script, server.address, *arguments, env=environment)


def parse_faces(finished):
    assert finished.returncode == 0, finished.stderr
    return [json.loads(line) for line in finished.stdout.splitlines()]


def test_locate_returns_the_signals_of_the_python_client(server, remote_client, tmp_path):
    path = tmp_path / "photo.jpg"
    path.write_bytes(encode_image(render_scene((COLLINS, 150, 240, 150, 20), (HOPPER, 470, 240))))
    faces = parse_faces(run_node(server, "locate.js", path))
    assert len(faces) == 2
    for face, expected in zip(faces, remote_client.locate(path), strict=True):
        assert face == {
            "confidence": expected.confidence,
            "pose": expected.pose._asdict(),
            "openness": {k: v for k, v in expected.openness.items() if not math.isnan(v)},
            "pupils": [] if expected.pupils is None else expected.pupils.tolist(),
            "blendshapes": expected.blendshapes,
            "points": expected.points.tolist(),
        }


def test_locate_crops_returns_the_points_of_the_python_client(server, remote_client, tmp_path):
    gray, path = cv2.cvtColor(PIXELS[COLLINS], cv2.COLOR_BGR2GRAY), tmp_path / "crops.raw"
    crops = np.stack([gray[80:176, x : x + 96] for x in (172, 176, 180)])
    crops.tofile(path)
    faces = parse_faces(run_node(server, "locate-crops.js", path, 96))
    expected = remote_client.locate_crops(crops)
    for name in ("confidence", "pose", "points"):
        assert [face[name] for face in faces] == getattr(expected, name).tolist()

    finished = run_node(server, "locate-crops.js", path, 97)
    assert finished.returncode == 1
    assert "INVALID_ARGUMENT" in finished.stderr
