import threading
import time
from contextlib import closing
from itertools import islice

import numpy as np
import pytest

from scenes import COLLINS, encode_image, fits_portrait, render_scene
from shapestream import UnavailableError
from shapestream.media.camera import get_camera_hint
from shapestream.media.frames import Frame, SourceStats
from shapestream.media.live import LiveBuffer, LiveConfig
from shapestream.media.sources import open_source, open_url, redact_url
from videos import (
    PASSWORD,
    MjpegCamera,
    create_noise_frames,
    encode_video,
    send_content,
    serve_http,
)

HEAD = (COLLINS, 200, 150)
JPEG = encode_image(render_scene(HEAD))


def test_unavailable_camera_error_names_the_permission():
    with pytest.raises(UnavailableError, match="cannot open camera 97") as caught:
        open_source(97)
    assert get_camera_hint() in str(caught.value)
    assert "Privacy & Security > Camera" in get_camera_hint("darwin")
    assert "Let desktop apps access your camera" in get_camera_hint("win32")


def test_track_reconnects_to_a_url_and_drops_stale_frames(local_client):
    with (
        MjpegCamera(JPEG, fps=100, frames_per_connection=20).serve() as camera,
        closing(local_client.track(camera.url)) as results,
    ):
        indexes = []
        for result in results:
            indexes.append(result.index)
            time.sleep(0.05)
            if result.index > 45:
                break
    assert camera.connection_count >= 3
    assert len(indexes) < indexes[-1]
    assert fits_portrait(result.faces[0], *HEAD)


def test_outage_is_reported_on_the_next_frame():
    causes, config = [], LiveConfig(max_delay_seconds=60)
    with MjpegCamera(JPEG, fps=100, frames_per_connection=4).serve() as camera:
        source = open_url(camera.url, config=config, on_outage=causes.append)
        with closing(source.frames):
            frames = list(islice(source.frames, 10))
    assert [frame.index for frame in frames if frame.outage_count] == [4, 8]
    assert len(causes) == source.stats.outages >= 2
    assert np.diff([frame.time for frame in frames]).min() > 0
    assert frames[-1].wall_time == pytest.approx(time.time(), abs=10)


def test_url_that_stays_down_raises_after_the_reconnect_window():
    with MjpegCamera(JPEG).serve() as camera:
        source = open_url(camera.url, config=LiveConfig(reconnect_seconds=0.2))
        camera.state = "down"
        with pytest.raises(UnavailableError, match=r"sent no frame for 0\.2 s"):
            list(source.frames)


def test_hung_url_times_out():
    with (
        MjpegCamera(JPEG, state="hung").serve() as camera,
        pytest.raises(UnavailableError, match=r"no video within 0\.2 s"),
    ):
        open_url(camera.url, config=LiveConfig(timeout_seconds=0.2))


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        (LiveConfig(max_delay_seconds=60), [(0, 0), (1, 1), (2, 0), (3, 0)]),
        (LiveConfig(max_delay_seconds=0), [(3, 1)]),
        (LiveConfig(max_delay_seconds=60, max_buffer_bytes=20), [(2, 1), (3, 0)]),
    ],
    ids=["fresh", "stale", "full"],
)
def test_buffer_drops_frames_but_keeps_their_outage_counts(config, expected):
    buffer = LiveBuffer(config, stats := SourceStats())
    for index in range(4):
        buffer.put(Frame(index, index, b"", int(index == 1)), byte_count=10, interval=0)
    buffer.finish(None)
    frames = iter(lambda: buffer.get(threading.Event()), None)
    assert [(frame.index, frame.outage_count) for frame in frames] == expected
    assert stats.dropped_frames == 4 - len(expected)


@pytest.fixture
def playlist(tmp_path):
    """A live HLS playlist that lists `segment_count` of four segments, each of 15 frames."""

    def set_keyframe_interval(stream):
        stream.cctx.options = {"g": "15", "bf": "0", "sc_threshold": "0"}

    path, options = tmp_path / "live.m3u8", {"hls_time": "0.5", "hls_list_size": "0"}
    encode_video(path, create_noise_frames(60), configure=set_keyframe_interval, options=options)
    header, *segments = path.read_text().split("#EXTINF")
    state = {"segment_count": 2}

    def respond(handler):
        if handler.path.endswith(".ts"):
            send_content(handler, (tmp_path / handler.path[1:]).read_bytes())
        else:
            send_content(
                handler, "#EXTINF".join([header, *segments[: state["segment_count"]]]).encode()
            )

    with serve_http(respond) as address:
        yield f"http://{address}/live.m3u8", state


def test_live_playlist_loses_no_frame_of_a_segment_and_ends(playlist):
    url, state = playlist
    source, frames = open_source(url), []
    assert source.is_live
    state["segment_count"] = 4
    for frame in source.frames:
        frames.append(frame)
        time.sleep(0.01)  # slower than decoding, faster than real time
    assert [frame.index for frame in frames] == list(range(60))
    assert [frame.time for frame in frames] == pytest.approx(np.arange(60) / 30, abs=1e-3)


def test_reconnecting_to_a_stalled_playlist_repeats_no_frame(playlist):
    url, state = playlist
    config = LiveConfig(playlist_timeout_seconds=0.5, max_delay_seconds=60)
    source = open_url(url, config=config, on_outage=lambda _: state.update(segment_count=4))
    frames = list(source.frames)
    assert len({frame.image.tobytes() for frame in frames}) == len(frames) == 60
    assert source.stats.outages == 1


@pytest.mark.parametrize(
    "url",
    [
        f"rtsp://admin:{PASSWORD}@camera:554/live",
        f"rtsp://admin:a@b/{PASSWORD}#@camera:554",
        f"rtsp://camera:554/user=admin&password={PASSWORD}",
        f"rtsp://camera:554?password=x@{PASSWORD}",
    ],
)
def test_redact_url_removes_a_password_in_any_component(url):
    assert PASSWORD not in redact_url(url)
