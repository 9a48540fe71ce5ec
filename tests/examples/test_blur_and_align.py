import sys

import cv2

from commands import ROOT, run_command
from scenes import COLLINS, PIXELS, encode_image, render_scene
from shapestream.media.sources import open_source


def test_blur_faces_example(local_client, clip, tmp_path):
    run_command(
        sys.executable, ROOT / "examples/blur_faces.py", clip, tmp_path / "out.mp4", check=True
    )
    before, after = (
        list(open_source(path).frames)[-1].image for path in (clip, tmp_path / "out.mp4")
    )
    for face in local_client.locate(before):
        x0, y0, x1, y1 = map(int, face.box)
        sharp, blurred = (cv2.Laplacian(f[y0:y1, x0:x1], cv2.CV_32F).std() for f in (before, after))
        assert blurred < sharp / 4
    assert len(local_client.locate(before)) == 2


def test_align_portraits_example(tmp_path):
    (photos := tmp_path / "photos").mkdir()
    (photos / "face.jpg").write_bytes(encode_image(PIXELS[COLLINS]))
    (photos / "Nöbody.PNG").write_bytes(encode_image(render_scene(), ".png"))
    process = run_command(
        sys.executable, ROOT / "examples/align_portraits.py", photos, tmp_path / "out"
    )
    assert "no face in Nöbody.PNG" in process.stdout
    assert [cv2.imread(path).shape for path in (tmp_path / "out").iterdir()] == [(112, 112, 3)]
