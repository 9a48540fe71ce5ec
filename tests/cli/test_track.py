import json
import os
import resource
import shutil
import signal
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime, timedelta

import av
import psutil
import pyarrow.parquet
import pytest

from commands import (
    SHAPESTREAM,
    assert_rejected,
    read_metadata,
    read_rows,
    run_shapestream,
    wait_until,
)
from scenes import COLLINS, encode_image, render_scene, write_video
from shapestream.media.sources import open_source
from shapestream_core.cpu_quota import get_usable_core_count
from videos import PASSWORD, MjpegCamera, create_noise_frames

SMALL_FRAME = render_scene((COLLINS, 80, 60, 60), size=(160, 120))


@contextmanager
def start_track(*arguments, **options):
    """Yield a `track` process that leads its own process group, and kill that group at the end."""
    command = [*SHAPESTREAM, "track", *map(str, arguments)]
    options |= {"stderr": subprocess.PIPE, "text": True, "process_group": 0}
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def count_staged_tables(directory, min_bytes=20_000):
    return sum(path.stat().st_size > min_bytes for path in directory.rglob(".*.*.staged"))


def find_workers(process):
    children = psutil.Process(process.pid).children()
    return [child for child in children if "spawn_main" in " ".join(child.cmdline())]


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_table_has_a_row_per_frame_and_face(clip, tmp_path, suffix):
    out, drawn = tmp_path / f"faces{suffix}", tmp_path / "drawn.mp4"
    process = run_shapestream("track", clip, "--out", out, "--draw", drawn, "--smoothing", 2)
    assert (process.returncode, process.stderr) == (0, "")
    rows = read_rows(out)
    assert (rows[0]["id"], rows[0]["x_0"], int(rows[0]["index"])) == (None, None, 0)
    assert [(int(row["index"]), int(row["id"])) for row in rows[-2:]] == [(29, 0), (29, 1)]
    assert sorted(float(row["x_30"]) for row in rows[-2:]) == pytest.approx([202, 473], abs=5)
    assert 0.15 < float(rows[-1]["openness_left_eye"]) < 0.5
    metadata = read_metadata(out)
    assert (metadata["model"], metadata["smoothing"], metadata["complete"]) == ("fast", 2, True)
    assert len(list(open_source(drawn).frames)) == 30
    with av.open(drawn) as container:
        assert container.streams.video[0].cctx.name == "h264"


def test_directory_gets_a_table_per_video_and_a_rerun_skips_complete_ones(clip, tmp_path):
    (videos := tmp_path / "videos").mkdir()
    for name in ("a.m2ts", "a.MOV"):
        shutil.copy(clip, videos / name)
    (videos / "b.avi").write_bytes(clip.read_bytes()[: clip.stat().st_size // 2])
    command = ("track", videos, "--out", tmp_path / "tables")
    assert_rejected(run_shapestream(*command), "b.avi is truncated")
    assert read_metadata(tmp_path / "tables/b.avi.csv")["complete"] is False
    tables = {path: path.stat().st_mtime_ns for path in (tmp_path / "tables").glob("a.*.csv")}
    assert len(tables) == 2

    shutil.copy(clip, videos / "b.avi")
    assert "Skipping 2 of 3" in run_shapestream(*command).stdout
    assert {path: path.stat().st_mtime_ns for path in tables} == tables
    assert read_rows(tmp_path / "tables/b.avi.csv")[-1]["index"] == "29"
    assert "Skipping" not in run_shapestream(*command, "--max-faces", 1).stdout


def test_videos_with_one_name_keep_separate_tables_in_a_parquet_dataset(clip, tmp_path):
    for day in ("day1", "day2"):
        (tmp_path / day).mkdir()
        shutil.copy2(clip, tmp_path / day / "_cam.avi")
        options = ("--out", "tables", "--format", "parquet")
        assert run_shapestream("track", f"{day}/_cam.avi", *options, cwd=tmp_path).returncode == 0
    sources = pyarrow.parquet.read_table(tmp_path / "tables")["source"].to_pylist()
    assert sources.count("day1/_cam.avi") == sources.count("day2/_cam.avi") >= 30


def test_rerun_with_an_invalid_box_leaves_the_outputs_unchanged(clip, tmp_path):
    out, drawn = tmp_path / "a.csv", tmp_path / "a.mp4"
    for path in (out, drawn):
        path.write_text("previous")
    process = run_shapestream("track", clip, "--out", out, "--draw", drawn, "--box", 9, 9, 1, 1)
    assert_rejected(process, "box")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["previous"] * 2


def test_drawing_that_cannot_be_written_is_an_error(tmp_path):
    video = write_video(tmp_path / "a.avi", create_noise_frames(60, 160, 120))
    out, drawn = tmp_path / "a.jsonl", tmp_path / "drawn.mp4"

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    process = run_shapestream(
        "track", video, "--out", out, "--draw", drawn, preexec_fn=limit_file_size
    )
    assert_rejected(process, f"cannot write {drawn}")
    assert read_metadata(out)["complete"] is False
    assert not list(tmp_path.glob("*drawn*"))


@pytest.fixture(scope="module")
def long_clips(tmp_path_factory):
    """A directory with two long videos."""
    directory = tmp_path_factory.mktemp("long")
    shutil.copy(
        write_video(directory / "a.mp4", [SMALL_FRAME] * 20_000, codec="mp4v"), directory / "b.mp4"
    )
    return directory


@pytest.mark.parametrize(
    ("signal_number", "source", "out", "table"),
    [
        (signal.SIGINT, "a.mp4", "a.csv", "a.csv"),
        (signal.SIGHUP, "a.mp4", "a.parquet", "a.parquet"),
        (signal.SIGTERM, ".", "tables", "tables/a.mp4.csv"),
    ],
    ids=["SIGINT", "SIGHUP", "SIGTERM"],
)
def test_stop_signal_leaves_valid_output(long_clips, tmp_path, signal_number, source, out, table):
    table, drawn = tmp_path / table, tmp_path / "drawn.avi"
    # Parquet rows reach the disk only in large groups, so there the drawing shows the progress.
    options = ("--draw", drawn) if table.suffix == ".parquet" else ()
    watched = drawn if options else table
    staged = watched.with_name(f".{watched.name}.staged")
    with start_track(long_clips / source, "--out", tmp_path / out, *options) as process:
        wait_until(lambda: staged.exists() and staged.stat().st_size > 20_000)
        os.killpg(process.pid, signal_number)
        assert process.wait() == 130
    rows = read_rows(table)
    assert [int(row["index"]) for row in rows] == list(range(len(rows)))
    assert rows[-1]["visibility_67"] is not None
    assert read_metadata(table)["complete"] is False
    if options:
        assert len(rows) - len(list(open_source(drawn).frames)) in (0, 1)


def test_dead_worker_fails_only_its_video_and_workers_end_with_their_parent(long_clips, tmp_path):
    (videos := tmp_path / "videos").mkdir()
    worker_count = min(2, get_usable_core_count())

    def limit_cores():
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:worker_count])

    for index in range(worker_count + 1):
        (videos / f"{index:03}.mp4").symlink_to(long_clips / "a.mp4")
    with start_track(
        videos, "--out", tables := tmp_path / "tables", preexec_fn=limit_cores
    ) as process:
        wait_until(lambda: count_staged_tables(tables) == worker_count)
        find_workers(process)[0].kill()
        assert "worker process ended with exit code -9" in process.stderr.readline()
        wait_until(lambda: count_staged_tables(tables) == worker_count + 1)
        process.kill()
        assert "error" not in process.stderr.read()  # it ends when every worker has exited
    assert [bool(read_rows(table)) for table in tables.glob("*.csv")] == [True] * worker_count


def test_cameras_open_and_reconnect_independently(tmp_path):
    jpeg, tables = encode_image(SMALL_FRAME), tmp_path / "tables"
    states = {"Hall": "hung", "Front door": "up", "Yard": "up", "Late": "down"}

    def count_rows(stem):
        return sum(path.read_text().count("\n") - 1 for path in tables.glob(f"{stem}-*.csv"))

    with ExitStack() as stack:
        cameras = {
            name: stack.enter_context(MjpegCamera(jpeg, state=state).serve())
            for name, state in states.items()
        }
        rows = "".join(f"{name};{camera.url}\r\n" for name, camera in cameras.items())
        (tmp_path / "cameras.csv").write_text(f"Name;URL\r\n{rows}")
        process = stack.enter_context(
            start_track("--cameras", tmp_path / "cameras.csv", "--out", tables)
        )
        wait_until(lambda: count_rows("Yard") > 2)
        cameras["Yard"].state, cameras["Late"].state = "down", "up"
        wait_until(lambda: cameras["Yard"].connection_count > 1)
        cameras["Yard"].state, row_count = "up", count_rows("Yard")
        wait_until(lambda: count_rows("Yard") > row_count + 5 and count_rows("Late") > 0)
        process.terminate()
        stderr = process.stderr.read()
        assert process.wait() == 130
    assert not list(tables.glob("Hall*"))
    assert "Yard: the " in stderr
    assert "cannot open Late" in stderr
    assert read_metadata(*tables.glob("Yard-*.csv"))["outages"] == 1
    (table,) = tables.glob("Front-door-*.csv")
    rows, metadata = read_rows(table), read_metadata(table)
    assert ({row["source"] for row in rows}, metadata["outages"]) == ({"Front door"}, 0)
    assert len(rows) + metadata["dropped_frames"] == int(rows[-1]["index"]) + 1
    assert datetime.now(UTC) - datetime.fromisoformat(rows[-1]["wall_time"]) < timedelta(minutes=1)
    assert PASSWORD not in stderr + "".join(path.read_text() for path in tables.iterdir())


def test_urls_on_one_host_are_numbered_and_share_a_table(tmp_path):
    out = tmp_path / "a.jsonl"
    with (
        MjpegCamera(encode_image(SMALL_FRAME)).serve() as camera,
        start_track(camera.url, camera.url, "--out", out) as process,
    ):
        wait_until(lambda: out.exists() and out.read_text().count("\n") > 10)
        process.terminate()
        process.wait()
    first, second = sorted({json.loads(line)["source"] for line in out.read_text().splitlines()})
    assert second == f"{first} #2"
    assert read_metadata(out)["complete"] is True


@pytest.mark.parametrize("url_count", [1, 2])
def test_unavailable_cameras_are_an_error_without_the_password(url_count):
    with MjpegCamera(b"", state="down").serve() as camera:
        process = run_shapestream("track", *[camera.url] * url_count)
    assert_rejected(process, "cannot open http://127.0.0.1")
    assert PASSWORD not in process.stdout + process.stderr
