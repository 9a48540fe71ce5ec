from contextlib import closing

import av
import cv2
import numpy as np
import pytest

from scenes import COLLINS, render_scene
from shapestream.media.sources import open_source
from shapestream.media.video_writer import VIDEO_FORMATS, VideoWriter
from videos import encode_video

PIXELS = render_scene((COLLINS, 80, 60, 50), size=(160, 120))


def read_audio(path):
    """Return the time of each audio sample in seconds, and its value."""
    with av.open(path) as container:
        frames = list(container.decode(audio=0))
    values = np.concatenate([frame.to_ndarray()[0] for frame in frames]).astype(float)
    return frames[0].time + np.arange(len(values)) / 48_000, values


@pytest.mark.parametrize("suffix", VIDEO_FORMATS)
def test_output_keeps_the_timestamps_and_audio_of_its_source(tmp_path, suffix):
    audio = np.zeros(2 * 48_000, np.float32)
    audio[48_000:52_800] = np.sin(np.arange(4800) / 10)  # a tone from 1.0 s
    times = [0.5, 0.6, 0.7, 1.4, 1.5]  # the video starts after the audio
    source = open_source(encode_video(tmp_path / "in.mkv", [PIXELS] * 5, times=times, audio=audio))
    with VideoWriter(path := tmp_path / f"out{suffix}", 30, source.audio) as writer:
        for frame in source.frames:
            writer.write(frame.image, frame.time)
    written = open_source(path)
    frames = list(written.frames)
    assert [frame.time for frame in frames] == pytest.approx(np.subtract(times, 0.5), abs=2e-3)
    assert cv2.absdiff(frames[-1].image, PIXELS).mean() < 5
    sample_times, values = read_audio(path)
    tone_start = sample_times[np.argmax(np.abs(values) > values.max() / 2)]
    assert tone_start - written.audio.start_time == pytest.approx(0.5, abs=0.03)
    assert sample_times[-1] == pytest.approx(1.5, abs=0.08)


def test_mp4_is_browser_compatible_for_any_frame_sizes(tmp_path):
    with VideoWriter(path := tmp_path / "a.mp4", 30) as writer:
        writer.write(PIXELS[:119, :159])
        writer.write(np.full((60, 40, 3), 255, np.uint8))
    with av.open(path) as container:
        codec = container.streams.video[0].cctx
        assert (codec.name, codec.pix_fmt, codec.width, codec.height) == (
            "h264",
            "yuv420p",
            160,
            120,
        )
    assert path.read_bytes().index(b"moov") < path.read_bytes().index(b"mdat")
    _, letterboxed = open_source(path).frames
    assert np.flatnonzero(letterboxed.image[60, :, 1] > 128).tolist() == list(range(40, 120))


def test_previous_file_is_kept_without_a_commit(tmp_path):
    (path := tmp_path / "a.mp4").write_bytes(b"previous")
    with closing(VideoWriter(path, 30)) as writer:
        writer.write(PIXELS)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"previous"]
