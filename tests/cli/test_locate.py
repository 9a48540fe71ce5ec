import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import PIL.Image
import pillow_heif
import pytest

from commands import assert_rejected, read_metadata, read_rows, run_shapestream
from scenes import BOX, COLLINS, HOPPER, PIXELS, encode_image, render_scene


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "photos/sub").mkdir(parents=True)
    for name, pixels in (("=1+1.jpg", PIXELS[COLLINS]), ("sub/=1+1.jpg", PIXELS[HOPPER])):
        (tmp_path / "photos" / name).write_bytes(encode_image(pixels))
    (tmp_path / "photos/Nöbody.PNG").write_bytes(encode_image(render_scene(), ".png"))
    return tmp_path / "photos"


def parse_lines(process):
    return [json.loads(line) for line in process.stdout.splitlines()]


def test_locate_prints_a_line_per_image(photos, local_client):
    phone_photo = PIL.Image.fromarray(PIXELS[HOPPER][::2, ::2, ::-1])
    pillow_heif.from_pillow(phone_photo).save(photos / "sub/IMG_1.HEIC")
    lines = parse_lines(run_shapestream("locate", photos))
    assert [len(line["faces"]) for line in lines] == [1, 0, 1, 1]
    assert list(lines[0]) == ["source", "index", "time", "faces"]
    (face,), (expected,) = lines[0]["faces"], local_client.locate(lines[0]["source"])
    keys = ["id", "box", "confidence", "points", "visibility", "pose", "openness", "pupils"]
    assert list(face) == keys
    np.testing.assert_allclose(face["points"], expected.points, atol=1e-3)
    assert face["openness"] == pytest.approx(expected.openness, abs=1e-3)


def test_unreadable_image_is_reported_and_the_rest_continue(photos, tmp_path):
    (photos / "A broken.jpg").write_bytes(b"junk")
    out, drawn = tmp_path / "faces.csv", tmp_path / "drawn"
    process = run_shapestream("locate", ".", "--out", out, "--draw", drawn, cwd=photos)
    assert_rejected(process, "A broken.jpg: not an image")
    assert [row["source"] for row in read_rows(out)] == ["./=1+1.jpg", "Nöbody.PNG", "sub/=1+1.jpg"]
    assert read_metadata(out)["complete"] is False
    for name in ("=1+1.jpg", "sub/=1+1.jpg"):
        assert cv2.absdiff(cv2.imread(drawn / name), cv2.imread(photos / name)).max() > 100


def test_linked_directories_are_read_once_and_an_unreadable_one_is_reported(photos, monkeypatch):
    for name in ("linked", "unlinked"):
        (photos.parent / name).mkdir()
        shutil.copy(photos / "Nöbody.PNG", photos.parent / name / "a.png")
    for name, target in {"a": "sub", "b": "../linked", "c": "b", "up": "..", "self": "."}.items():
        (photos / name).symlink_to(target)
    monkeypatch.chdir(photos)
    for _ in range(20):  # unlike permissions, a path that is too long also stops root
        Path(250 * "x").mkdir()
        monkeypatch.chdir(250 * "x")
    process = run_shapestream("locate", ".", cwd=photos)
    assert_rejected(process, "cannot read the directory")
    sources = [line["source"] for line in parse_lines(process)]
    assert sources == ["=1+1.jpg", "Nöbody.PNG", "b/a.png", "sub/=1+1.jpg"]


def test_boxes_are_used_and_rows_that_match_no_input_are_reported(photos, tmp_path):
    shutil.copy(photos / "=1+1.jpg", tmp_path / "other.jpg")
    names = ["photos/=1+1.jpg", "photos/=1+1.jpg", "photos/typo.jpg", "other.jpg"]
    rows = "".join(f"{name},{str(BOX)[1:-1]}\n" for name in names)
    (tmp_path / "boxes.csv").write_text(f"file,x0,y0,x1,y1\n{rows}")
    process = run_shapestream("locate", photos, "--boxes", tmp_path / "boxes.csv")
    assert [len(line["faces"]) for line in parse_lines(process)] == [2, 0, 0]
    assert_rejected(process, "typo.jpg, which does not exist")
    assert f"not inputs, such as {tmp_path / 'other.jpg'}" in process.stderr


def test_alignment_matrix_maps_the_image_onto_each_crop(tmp_path):
    pixels = render_scene((COLLINS, 170, 240, 100, 20), (HOPPER, 470, 240, 90, -15))
    (tmp_path / "a.png").write_bytes(encode_image(pixels, ".png"))
    (tmp_path / "=crops").mkdir()
    (tmp_path / "=crops/a.png.2.png").write_bytes(b"from a run that found three faces")
    options = ("--crops", "=crops", "--crop-size", 200, "--crop-margin", 0.25, "--out", "a.csv")
    assert run_shapestream("locate", "a.png", *options, cwd=tmp_path).returncode == 0
    rows = read_rows(tmp_path / "a.csv")
    assert [row["crop"] for row in rows] == ["./=crops/a.png.0.png", "./=crops/a.png.1.png"]
    assert len(list(tmp_path.glob("=crops/*.png"))) == 2
    for row in rows:
        matrix = np.array([[float(row[f"alignment_{i}{j}"]) for j in range(3)] for i in range(2)])
        crop = cv2.imread(tmp_path / row["crop"])
        assert cv2.absdiff(crop, cv2.warpAffine(pixels, matrix, (200, 200))).mean() < 1
        # ArcFace has the nose at (0.5, 0.64) of its crop, which the margin scales by 2/3.
        nose = matrix @ (float(row["x_30"]), float(row["y_30"]), 1)
        assert nose == pytest.approx((100, 119), abs=8)


@pytest.mark.parametrize("command", ["locate", "track"])
def test_mistyped_inputs_leave_an_existing_table_unchanged(tmp_path, command):
    (out := tmp_path / "faces.csv").write_text("previous")
    assert_rejected(run_shapestream(command, "typo", "tpyo", "--out", out, cwd=tmp_path), "typo")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["previous"]


def test_outputs_never_overwrite_inputs(photos, clip, tmp_path):
    boxes, link = tmp_path / "boxes.csv", tmp_path / "link.avi"
    boxes.write_text("file,x0,y0,x1,y1\n")
    link.symlink_to(clip)
    for arguments in (
        ("locate", photos, "--draw", photos / "sub"),
        ("locate", photos / "=1+1.jpg", "--draw", photos),
        ("locate", photos, "--boxes", boxes, "--out", boxes),
        ("track", clip, "--draw", link),
    ):
        assert_rejected(run_shapestream(*arguments), "overwrite")
