"""`stream_webcam.py` and its page, in Chromium."""

import http.client
import math
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import psutil
import pytest
from playwright.sync_api import expect, sync_playwright

from commands import WEBCAM, assert_rejected, run_command, wait_until
from scenes import COLLINS, HOPPER, render_scene, write_video
from shapestream import FrameResult
from shapestream.media.sources import Frame, Source, open_source
from shapestream_cli.viewer.playback import play_source
from shapestream_cli.viewer.server import serve_page
from shapestream_cli.viewer.state import ViewerConfig, ViewerState
from shapestream_core.errors import UnavailableError

# Returns the number of canvas pixels close to a color, and their mean x as a fraction of the width.
FIND_COLOR = """(canvas, color) => {
  const copy = new OffscreenCanvas(canvas.width, canvas.height).getContext("2d");
  copy.drawImage(canvas, 0, 0);
  const {data} = copy.getImageData(0, 0, canvas.width, canvas.height);
  let count = 0, sum = 0;
  for (let index = 0; index < data.length; index += 4) {
    if (color.every((value, channel) => Math.abs(data[index + channel] - value) < 20)) {
      count += 1;
      sum += (index / 4) % canvas.width + 0.5;
    }
  }
  return {count, x: sum / count / canvas.width};
}"""
OUTLINE_COLOR, X_AXIS_COLOR, PUPIL_COLOR = [80, 255, 120], [255, 60, 60], [255, 230, 0]
FIRST_SERIES_COLOR = [86, 180, 233]
FAST_CONFIG = ViewerConfig(stall_seconds=0.3, poll_seconds=0.05)


@pytest.fixture(scope="module")
def image():
    return render_scene((COLLINS, 150, 240), (HOPPER, 470, 240))


@pytest.fixture(scope="module")
def long_video(tmp_path_factory, image):
    return write_video(tmp_path_factory.mktemp("a") / "<b>bold.avi", [image] * 300, fps=5)


@pytest.fixture(scope="module")
def face(local_client, image):
    return replace(min(local_client.locate(image), key=lambda face: face.box[0]), id=0)


@pytest.fixture(scope="module")
def browser():
    if not (executable := shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as playwright:
        expect.set_options(timeout=30_000)
        yield playwright.chromium.launch(executable_path=executable)


@pytest.fixture
def page(browser):
    with closing(browser.new_page()) as page:
        errors = []
        page.on("pageerror", errors.append)
        yield page
        assert not errors


@contextmanager
def start_viewer(*arguments):
    with subprocess.Popen([*WEBCAM, *arguments], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process, process.stdout.readline().split()[-1]
        finally:
            process.kill()


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def find_color(page, color, selector="#video"):
    page.evaluate("new Promise(requestAnimationFrame)")
    return page.locator(selector).evaluate(FIND_COLOR, color)


def test_page_shows_faces_and_reports_a_server_outage(page, long_video):
    with start_viewer("--source", long_video) as (process, url):
        console_messages = []
        page.on("console", lambda message: console_messages.append(message.text))
        page.goto(url)
        expect(page.locator("#ids")).to_have_text("0, 1")
        expect(page.locator("#fps")).to_have_text(re.compile(r"^[1-9]\d*\.\d$"))
        expect(page.locator("#latency")).to_have_text(re.compile(r"^\d+\.\d ms$"))
        expect(page.locator("#source")).to_contain_text("<b>bold.avi")
        expect(page.locator("#yaw")).to_have_text(re.compile(r"^-?\d+°$"))
        expect(page.locator("#openness li")).to_have_count(3)
        assert find_color(page, OUTLINE_COLOR)["count"] > 50
        assert find_color(page, X_AXIS_COLOR)["count"] > 20
        assert not console_messages

        server_processes = psutil.Process(process.pid).children(recursive=True)
        try:
            for server_process in server_processes:
                server_process.suspend()
            expect(page.locator("#banner-title")).to_have_text("Server lost")
            expect(page.locator("#fps")).to_have_text("–")  # noqa: RUF001
        finally:
            for server_process in server_processes:
                server_process.resume()
        expect(page.locator("#status")).to_have_text("Live")

        process.send_signal(signal.SIGINT)
        expect(page.locator("#status")).to_have_text("The stream has ended")
        assert "ids given: 2" in process.stdout.read()
        assert process.wait(30) == 0


def test_pupils_and_blendshapes_are_shown_only_if_the_model_has_them(page, image, face):
    state = ViewerState("test", config=replace(FAST_CONFIG, stall_seconds=60))
    blendshapes = {"jawOpen": 0.9, "cheekPuff": 0.0, "a": 0.3, "<b>": 0.4, "c": 0.5}
    full_face = replace(
        face,
        pupils=np.array([[128.0, 200], [170, 200]]),
        blendshapes=blendshapes,
        openness={"right_eye": math.nan, "mouth": 0.25},
    )
    with serve_page(state) as server:
        page.goto(server.url)
        expect(page.locator("#banner")).to_have_text("Starting…")
        plain_face = replace(face, pose=None, pupils=None, blendshapes={}, openness={})
        state.publish_result(FrameResult(0, 0, image, [plain_face], 0.01))
        expect(page.locator("#ids")).to_have_text("0")
        assert find_color(page, OUTLINE_COLOR)["count"] > 50
        assert find_color(page, PUPIL_COLOR)["count"] == 0
        expect(page.locator("#signals")).to_be_hidden()

        other_face = replace(face, id=5, pupils=None, blendshapes={}, openness={"mouth": 0.5})
        for index in range(1, 6):
            state.publish_result(FrameResult(index, index, image, [full_face, other_face], 0.01))
        expected_legend = ["jawOpen0.90", "a0.30", "<b>0.40", "c0.50"]
        expect(page.locator("#blendshapes li")).to_have_text(expected_legend)
        expect(page.locator("#openness li")).to_have_text(["right eyehidden", "mouth0.25"])
        assert find_color(page, FIRST_SERIES_COLOR, "#blendshapes canvas")["count"] > 50
        assert find_color(page, FIRST_SERIES_COLOR, "#openness canvas")["count"] == 0

        pupil_x = find_color(page, PUPIL_COLOR)["x"]
        assert pupil_x < 0.4
        page.keyboard.press("m")
        assert find_color(page, PUPIL_COLOR)["x"] == pytest.approx(1 - pupil_x, abs=0.005)

        page.get_by_role("button", name="id 5").click()
        expect(page.locator("#openness li")).to_have_text(["mouth0.50"])
        expect(page.locator("#blendshapes")).to_be_hidden()


def test_pause_camera_outage_and_camera_failure(page, remote_client, image):
    is_connected, has_failed, frame_indexes = threading.Event(), threading.Event(), []

    def read_frames():
        while is_connected.wait() and not has_failed.wait(0.03):
            frame_indexes.append(index := len(frame_indexes))
            yield Frame(index, index / 30, image)
        raise UnavailableError("camera 0 stopped sending frames")

    state, camera = ViewerState("camera 0", config=FAST_CONFIG), read_frames()
    with serve_page(state) as server, ThreadPoolExecutor() as executor:
        playback = executor.submit(
            play_source, Source("camera 0", camera, is_live=True), remote_client.track, state
        )
        try:
            is_connected.set()
            page.goto(server.url)
            expect(page.locator("#status")).to_have_text("Live")
            page.get_by_role("button", name="Pause").click()
            expect(page.locator("#status")).to_have_text("Paused")
            frame_count = len(frame_indexes)
            page.wait_for_timeout(400)
            assert len(frame_indexes) <= frame_count + 1
            page.keyboard.press("Space")
            expect(page.locator("#status")).to_have_text("Live")

            is_connected.clear()
            expect(page.locator("#banner")).to_contain_text("Video source lostNo frame for")
            expect(page.locator("#fps")).to_have_text("–")  # noqa: RUF001
            is_connected.set()
            expect(page.locator("#banner")).to_be_hidden()
        finally:
            has_failed.set()
            is_connected.set()
            state.set_paused(False)
        assert isinstance(playback.exception(), UnavailableError)
    expect(page.locator("#banner")).to_have_text("Video source lostcamera 0 stopped sending frames")


def test_page_reports_an_unreachable_viewer(page, image):
    state = ViewerState("test", config=replace(FAST_CONFIG, stall_seconds=60))
    state.publish_result(FrameResult(0, 0, image, [], 0.01))
    with serve_page(state) as server:
        page.goto(server.url)
        expect(page.locator("#status")).to_have_text("Live")
        page.route("**/update*", lambda route: route.abort())
        expect(page.locator("#status")).to_have_text("Viewer disconnected")


@pytest.mark.parametrize(
    ("loop", "is_page_open", "max_seconds", "expected_passes"),
    [
        (None, True, 60, 3),
        (None, False, 60, 1),
        (None, True, 0.001, 1),
        (True, False, 0.001, 3),
        (False, True, 60, 1),
    ],
)
def test_short_video_repeats_while_the_page_is_open(
    local_client, image, loop, is_page_open, max_seconds, expected_passes
):
    state = ViewerState("test", config=replace(FAST_CONFIG, max_loop_seconds=max_seconds))
    sources = iter([open_source([image] * count, fps=100) for count in (2, 2, 2, 0)])
    state.confirm_final_status()

    def track(source):
        if is_page_open:
            state.get_update(0)
        return local_client.track(source)

    play_source(next(sources), track, state, lambda: next(sources), loop)
    assert state.statistics.format_summary().startswith(f"{2 * expected_passes} frames")
    assert state.get_update(0)["samples"][-1]["time"] == pytest.approx(0.01 * expected_passes)


def test_video_does_not_catch_up_after_a_delay(image):
    frame_times = []

    def track(source):
        for frame in source.frames:
            frame_times.append(time.perf_counter())
            time.sleep(0.5 * (frame.index == 0))
            yield FrameResult(frame.index, frame.time, frame.image, [], 0)

    play_source(open_source([image] * 4, fps=20), track, ViewerState("test"))
    assert frame_times[3] - frame_times[0] >= 0.5 + 2 / 20


def test_requests_need_the_secret_path_and_a_loopback_host():
    with serve_page(ViewerState("test", config=FAST_CONFIG)) as server:
        path = urlsplit(server.url).path

        def send_request(path, method="GET", **headers):
            with closing(http.client.HTTPConnection("127.0.0.1", server.server_port)) as connection:
                connection.request(method, path, headers=headers)
                return connection.getresponse()

        assert server.server_address[0] == "127.0.0.1"
        assert send_request(path).status == 200
        assert "frame-ancestors 'none'" in send_request(path).getheader("Content-Security-Policy")
        wrong_paths = ("/", "/update", "//update", path[:-2] + "/")
        assert {send_request(wrong_path).status for wrong_path in wrong_paths} == {403}
        assert send_request(path, Host="rebound.example").status == 403
        assert send_request(path + "../server.py").status == 404
        assert send_request("/pause", "POST").status == 403
        assert server.state.get_update(0)["status"] == "starting"


def test_browser_arguments_contain_no_secret(clip, tmp_path):
    browser_path = tmp_path / "browser"
    browser_path.write_text(
        f"#!{sys.executable}\n"
        "import os, re, sys, urllib.request as web\n"
        "mode = os.stat(os.path.dirname(sys.argv[1].removeprefix('file://'))).st_mode & 0o777\n"
        "url = re.search('url=(.*)\"', web.urlopen(sys.argv[1]).read().decode())[1]\n"
        "print('BROWSER', sys.argv[1], oct(mode), url, flush=True)\n"
        "while b'\"is_final\": true' not in web.urlopen(url + 'update?after=99').read(): pass\n"
    )
    browser_path.chmod(0o700)
    environment = os.environ | {"BROWSER": str(browser_path)}
    completed = run_command(*WEBCAM, "--browser", "--no-loop", "--source", clip, env=environment)
    argument, mode, url = re.search(r"BROWSER (\S+) (\S+) (\S+)", completed.stdout).groups()
    assert f"at {url}" in completed.stdout
    assert urlsplit(url).path not in argument
    assert mode == "0o700"


@pytest.mark.parametrize("stop_signal", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_child_server_exits_with_the_viewer(long_video, stop_signal):
    with start_viewer("--source", long_video) as (process, _):
        (server_process,) = psutil.Process(process.pid).children()
        process.send_signal(stop_signal)
        wait_until(lambda: has_exited(server_process))


def test_video_plays_to_its_end_on_a_given_server(clip, server, monkeypatch):
    monkeypatch.setenv("SHAPESTREAM_TOKEN", server.token)
    completed = run_command(*WEBCAM, "--source", clip, "--server", server.address)
    assert re.search(r"30 frames in .* 0 skipped\. Faces in 2\d frames", completed.stdout)


def test_video_plays_through_the_fused_backend(clip, monkeypatch):
    monkeypatch.setenv("SHAPESTREAM_BACKEND", "fused")
    completed = run_command(*WEBCAM, "--source", clip)
    assert "fast in fp16" in completed.stderr
    assert "with the fused backend" in completed.stderr
    assert re.search(r"Faces in \d+ frames; ids given: 2", completed.stdout)


@pytest.mark.skipif(sys.platform != "linux" or Path("/dev/video0").exists(), reason="has a camera")
def test_demo_plays_if_there_is_no_camera():
    completed = run_command(*WEBCAM)
    assert completed.returncode == 0
    assert completed.stdout.startswith("No camera")
    assert "Faces in 240 frames; ids given: 2." in completed.stdout


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--source", "nowhere.mp4"], "no such file: nowhere.mp4"),
        (["--source", "97"], "cannot open camera 97"),
        (["--model", "best"], "unknown model 'best'"),
    ],
)
def test_invalid_flag_value_is_named_in_the_error(clip, flags, message):
    assert_rejected(run_command(*WEBCAM, "--source", clip, *flags), message)
