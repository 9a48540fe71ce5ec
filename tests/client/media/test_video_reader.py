import gc
import re
import struct
from fractions import Fraction

import av
import cv2
import numpy as np
import PIL.Image
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scenes import COLLINS, render_scene, write_video
from shapestream import InvalidInputError
from shapestream.media.sources import open_source
from shapestream.media.video_reader import Timeline
from videos import create_noise_frames, encode_video, send_content, serve_http

UPRIGHT = render_scene((COLLINS, 60, 50, 50), size=(160, 120))


def read_times(source):
    return [frame.time for frame in open_source(source).frames]


def assert_upright(pixels):
    assert pixels.shape == UPRIGHT.shape
    assert pixels.flags.c_contiguous
    assert cv2.absdiff(pixels, UPRIGHT).mean() < 4


def test_track_returns_every_frame_with_its_time(client, clip):
    results = list(client.track(clip))
    assert [result.time for result in results] == pytest.approx(np.arange(30) / 30)
    assert results[-1].frame.shape == (480, 640, 3)
    assert [face.id for face in results[-1].faces] == [0, 1]


def test_gif_frame_durations_are_used(tmp_path):
    first, *rest = (PIL.Image.new("L", (32, 32), 40 * index) for index in range(4))
    first.save(tmp_path / "a.gif", save_all=True, append_images=rest, duration=[40, 200, 80, 400])
    assert read_times(tmp_path / "a.gif") == pytest.approx([0, 0.04, 0.24, 0.32])


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".ts", ".flv"])
def test_variable_frame_rate_keeps_its_timestamps(tmp_path, suffix):
    times = [0, 0.1, 0.2, 1.5, 1.6, 1.7, 3]
    path = encode_video(tmp_path / f"a{suffix}", [UPRIGHT] * 7, times=times)
    assert read_times(path) == pytest.approx(times, abs=1e-3)


@pytest.mark.parametrize("suffix", [".avi", ".h264"])
def test_reordered_frames_without_presentation_timestamps_are_evenly_spaced(tmp_path, suffix):
    path = encode_video(tmp_path / f"a{suffix}", [UPRIGHT] * 20)
    assert np.diff(read_times(path)) == pytest.approx([1 / 30] * 19, abs=1e-3)


@given(st.lists(st.none() | st.floats(0, 100), min_size=2))
def test_timeline_is_strictly_increasing(timestamps):
    timeline = Timeline(0, 1 / 30)
    assert np.diff([timeline.advance(timestamp) for timestamp in timestamps]).min() > 0


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".ts"])
@pytest.mark.parametrize("ratio", [Fraction(2), Fraction(4, 3), Fraction(8, 9)], ids=str)
def test_sample_aspect_ratio_is_applied(tmp_path, suffix, ratio):
    def set_ratio(stream):
        stream.cctx.sample_aspect_ratio = ratio

    stored = cv2.resize(UPRIGHT, (int(160 / ratio), 120), interpolation=cv2.INTER_AREA)
    path = encode_video(tmp_path / f"a{suffix}", [stored] * 2, configure=set_ratio)
    assert_upright(next(open_source(path).frames).image)


@pytest.mark.parametrize("is_mirrored", [False, True])
@pytest.mark.parametrize("quarter_turns", range(4))
def test_display_matrix_is_applied(tmp_path, quarter_turns, is_mirrored):
    stored = np.rot90(UPRIGHT[:, ::-1] if is_mirrored else UPRIGHT, -quarter_turns)
    path = encode_video(
        tmp_path / "Фото 12:30 %d.MP4",
        [stored] * 3,
        configure=lambda stream: stream.set_display_rotation(90 * quarter_turns, hflip=is_mirrored),
    )
    for frame in open_source(path).frames:
        assert_upright(frame.image)


def test_display_matrix_may_rotate_by_any_angle(tmp_path):
    path = encode_video(
        tmp_path / "a.mp4", [UPRIGHT], configure=lambda stream: stream.set_display_rotation(30)
    )
    pixels = next(open_source(path).frames).image
    expected = np.asarray(PIL.Image.fromarray(UPRIGHT).rotate(30, expand=True))
    assert cv2.absdiff(pixels, cv2.resize(expected, pixels.shape[1::-1])).mean() < 6


def test_size_aspect_ratio_and_timestamps_may_restart_within_a_file(tmp_path):
    def set_ratio(stream):
        stream.cctx.sample_aspect_ratio = Fraction(2)

    first = encode_video(tmp_path / "a.ts", [UPRIGHT] * 15)
    second = encode_video(tmp_path / "b.ts", create_noise_frames(15), configure=set_ratio)
    (tmp_path / "joined.ts").write_bytes(first.read_bytes() + second.read_bytes())
    frames = list(open_source(tmp_path / "joined.ts").frames)
    assert [frame.image.shape[:2] for frame in frames] == [(120, 160)] * 15 + [(48, 128)] * 15
    assert [frame.time for frame in frames] == pytest.approx(np.arange(30) / 30, abs=1e-3)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".avi", ".flv", ".ts", ".wmv"])
def test_video_with_longer_audio_is_complete(tmp_path, suffix):
    audio = np.zeros(3 * 48_000, np.float32)
    path = encode_video(tmp_path / f"a{suffix}", create_noise_frames(10), audio=audio)
    assert len(read_times(path)) == 10


@pytest.mark.parametrize("fraction", [0.5, 0.9])
@pytest.mark.parametrize(
    ("suffix", "options"),
    [(".mp4", {"movflags": "+faststart"}), (".mkv", {}), (".avi", {}), (".flv", {}), (".wmv", {})],
    ids=["mp4", "mkv", "avi", "flv", "wmv"],
)
def test_truncated_video_yields_its_frames_and_then_raises(tmp_path, suffix, options, fraction):
    path = encode_video(tmp_path / f"a{suffix}", create_noise_frames(60), options=options)
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])
    frames = []
    with pytest.raises(InvalidInputError, match="truncated") as caught:
        frames.extend(open_source(path).frames)
    assert 40 * fraction < len(frames) < 60
    assert f"after {len(frames)} frames" in str(caught.value)


def test_video_that_ends_in_zeros_is_truncated(tmp_path):
    path = encode_video(
        tmp_path / "a.mp4", create_noise_frames(60), options={"movflags": "+faststart"}
    )
    content = path.read_bytes()
    path.write_bytes(content[: len(content) // 2].ljust(len(content), b"\0"))
    with pytest.raises(InvalidInputError, match="truncated"):
        read_times(path)


def test_track_returns_the_results_before_a_truncation(client, clip, tmp_path):
    (tmp_path / "a.avi").write_bytes(clip.read_bytes()[: clip.stat().st_size // 4])
    results = []
    with pytest.raises(InvalidInputError, match="truncated") as caught:
        results.extend(client.track(tmp_path / "a.avi"))
    assert f"after {len(results)} frames" in str(caught.value)


@pytest.mark.parametrize("first_corrupt", [20, 56, 57])
def test_corrupt_frames_are_skipped_and_counted(tmp_path, first_corrupt):
    path = write_video(tmp_path / "a.mp4", create_noise_frames(60), codec="mp4v")
    content = bytearray(path.read_bytes())
    offsets = [match.start() for match in re.finditer(b"\0\0\1\xb6", content)]
    corrupt = slice(offsets[first_corrupt], offsets[first_corrupt + 2])
    content[corrupt] = bytes(len(content[corrupt]))
    path.write_bytes(content)
    source = open_source(path)
    expected = np.delete(np.arange(60), [first_corrupt, first_corrupt + 1]) / 30
    assert read_times(source) == pytest.approx(expected)
    assert source.stats.corrupt_frames == 2


def test_video_trimmed_by_an_edit_list_is_complete(tmp_path):
    path = write_video(tmp_path / "a.MOV", create_noise_frames(60), codec="mp4v")
    content = bytearray(path.read_bytes())
    for box, offset in ((b"mvhd", 20), (b"tkhd", 24), (b"elst", 12)):
        struct.pack_into(">I", content, content.rindex(box) + offset, 500)  # milliseconds
    path.write_bytes(content)
    source = open_source(path)
    assert len(read_times(source)) == source.frame_count == 15


def test_decoded_frames_are_freed_without_the_cycle_collector(tmp_path):
    path = encode_video(
        tmp_path / "a.mp4", [UPRIGHT] * 40, configure=lambda stream: stream.set_display_rotation(90)
    )
    gc.collect()
    gc.disable()
    try:
        read_times(path)
        assert sum(type(value) is av.VideoFrame for value in gc.get_objects(0)) < 5
    finally:
        gc.enable()


def test_recording_at_a_url_is_read_once_without_dropping_frames(tmp_path):
    content = encode_video(tmp_path / "a.mkv", create_noise_frames(20)).read_bytes()
    with serve_http(lambda handler: send_content(handler, content)) as address:
        source = open_source(f"http://{address}/a.mkv")
        assert source.is_stored
        assert len(read_times(source)) == 20


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.mp4", None, "no such file"),
        ("a.mp4", b"", "not a video"),
        ("a.txt", b"FFmpeg can render text as frames.\n" * 100, "not a video"),
    ],
    ids=["missing", "empty", "text"],
)
def test_invalid_video_error_names_the_cause(tmp_path, name, content, cause):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(InvalidInputError, match=cause):
        open_source(tmp_path / name)
