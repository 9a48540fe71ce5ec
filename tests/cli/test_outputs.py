import json
import math
import os
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest

from commands import read_metadata, read_rows
from shapestream import Face, InvalidInputError
from shapestream_cli.outputs.ownership import claim_names, get_input_id
from shapestream_cli.outputs.records import Record, TableSchema
from shapestream_cli.outputs.tables import TableFile, TableWriter
from shapestream_cli.workflows.tracking.camera_list import Camera, read_cameras
from shapestream_cli.workflows.tracking.cameras import SegmentedTables
from shapestream_cli.workflows.tracking.session import TrackConfig
from shapestream_cli.workflows.tracking.videos import claim_tables


@pytest.fixture
def schema(local_client):
    return TableSchema(local_client.model_card())


def write_table(file, schema, record_count, has_errors=False):
    with TableWriter(file, schema, {}) as table:
        table.has_errors = has_errors
        for index in range(record_count):
            table.write(Record("a", index, None, []))


@pytest.mark.parametrize(
    ("previous", "new", "is_replaced"),
    [
        ((3, False), (1, False), True),
        ((3, False), (5, True), False),
        ((3, True), (2, True), False),
        ((3, True), (4, True), True),
    ],
    ids=["complete", "incomplete after complete", "shorter incomplete", "longer incomplete"],
)
def test_table_never_replaces_a_more_complete_one(tmp_path, schema, previous, new, is_replaced):
    file = TableFile(tmp_path / "a.csv")
    write_table(file, schema, *previous)
    write_table(file, schema, *new)
    record_count, has_errors = new if is_replaced else previous
    assert len(read_rows(file.path)) == record_count
    assert read_metadata(file.path) == {"record_count": record_count, "complete": not has_errors}
    assert file.partial_path.exists() != is_replaced
    assert is_replaced or len(read_rows(file.partial_path)) == new[0]


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".jsonl"])
def test_signals_are_written_and_nan_is_an_empty_value(tmp_path, local_client, suffix):
    manifest = local_client.model_card().model_copy(
        update={"blendshape_names": ["jawOpen", "cheekPuff"]}
    )
    face = Face(
        id=0,
        box=(0, 0, 1, 1),
        confidence=1.0,
        points=np.zeros((68, 2)),
        visibility=np.ones(68),
        model=manifest,
        openness={"mouth": 0.5, "left_eye": math.nan, "right_eye": 0.25},
        pupils=np.array([[1.0, 2], [3, 4]]),
        blendshapes={"cheekPuff": 0.125, "jawOpen": 0.75},
    )
    file, schema = TableFile(tmp_path / f"a{suffix}"), TableSchema(manifest, has_blendshapes=True)
    with TableWriter(file, schema, {}) as table:
        table.write(Record("a", 0, None, [face]))
    if suffix == ".jsonl":
        (written,) = json.loads(file.path.read_text())["faces"]
        assert written["openness"] == {"mouth": 0.5, "left_eye": None, "right_eye": 0.25}
        assert (written["pupils"], written["blendshapes"]) == ([[1, 2], [3, 4]], face.blendshapes)
        return
    (row,) = read_rows(file.path)
    expected = {"openness_mouth": 0.5, "openness_right_eye": 0.25, "right_pupil_y": 2}
    expected |= {"left_pupil_x": 3, "blendshape_jawOpen": 0.75, "blendshape_cheekPuff": 0.125}
    assert {name: float(row[name]) for name in expected} == expected
    assert row["openness_left_eye"] is None


def test_blendshapes_need_a_model_that_predicts_them(local_client):
    manifest = local_client.model_card().model_copy(update={"blendshape_names": []})
    with pytest.raises(InvalidInputError, match="--blendshapes"):
        TableSchema(manifest, has_blendshapes=True)


@pytest.fixture
def videos(tmp_path):
    """Two identical files, day1/cam.mkv and day2/cam.mkv."""
    paths = [tmp_path / day / "cam.mkv" for day in ("day1", "day2")]
    for path in paths:
        path.parent.mkdir()
        path.write_bytes(b"video")
        os.utime(path, (1, 1))
    return paths


def test_input_keeps_its_name_across_runs_changes_and_moves(tmp_path, videos):
    def claim(video):
        return claim_names(tmp_path / "out", [video], [Path("cam.mkv")])[0].as_posix()

    assert [claim(video) for video in videos * 2] == ["cam.mkv", "day2/cam.mkv"] * 2
    videos[0].write_bytes(b"a longer video")
    assert claim(videos[0]) == "cam.mkv"
    assert claim(videos[0].parent.rename(tmp_path / "moved") / "cam.mkv") == "cam.mkv"


def test_tables_of_an_earlier_release_keep_their_owner(tmp_path, videos, schema):
    (directory := tmp_path / "out").mkdir()
    (directory / "cam.mkv.parquet").write_bytes(b"previous")
    metadata = zip(
        ("source", "source_bytes", "source_changed"), get_input_id(videos[0]), strict=True
    )
    (directory / "cam.mkv.parquet.json").write_text(json.dumps(dict(metadata)))
    for video, name in ((videos[1], "day2/cam.mkv.parquet"), (videos[0], "cam.mkv.parquet")):
        (table,) = claim_tables(directory, [video], [Path("cam.mkv")], "parquet")
        assert table.path == directory / name
        write_table(table, schema, 2)
    assert len(pyarrow.parquet.read_table(directory)) == 4


def test_camera_segments_form_a_parquet_dataset(tmp_path, local_client):
    schema, camera = (
        TableSchema(local_client.model_card(), has_wall_time=True),
        Camera("_Door/1", 0),
    )
    tables = SegmentedTables(tmp_path, "parquet", 60, TrackConfig(None, 0, {}, schema, {}))
    for index, deadline in enumerate([0, math.inf, math.inf]):
        tables.get_table(camera).write(Record(camera.name, index, 0.0, [], wall_time=1.5))
        tables.close_tables(deadline, failed=[])
    assert [len(read_rows(path)) for path in sorted(tmp_path.glob("Door-1-*.parquet"))] == [2, 1]
    wall_times = pyarrow.parquet.read_table(tmp_path)["wall_time"].to_pylist()
    assert wall_times == [datetime.fromtimestamp(1.5, UTC)] * 3


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("door,rtsp://a:secret@host\n", "no header row"),
        ("name,url\ndoor,rtsp://a:secret,x@host\n", "line 2 has more cells"),
        ("name,url\nrtsp://a:secret@host,door\n", "line 2: name"),
        ("name,url\ndoor,a:secret@host\n", "line 2: url"),
        ("name,url\ndoor,rtsp://a:secret@host\nDoor,0\n", "line 3: name gives the same file"),
        ("name,url\n", "no cameras"),
    ],
)
def test_invalid_camera_file_error_names_the_line_but_no_password(tmp_path, content, cause):
    (path := tmp_path / "cameras.csv").write_text(content)
    with pytest.raises(InvalidInputError, match=cause) as caught:
        read_cameras(path)
    assert "secret" not in str(caught.value).removeprefix(str(path))
