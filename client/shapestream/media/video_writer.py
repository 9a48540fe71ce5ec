"""Encoding of frames to a video file with PyAV."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple, Self

import av
import cv2
from av.video.reformatter import ColorRange, Colorspace, Interpolation, VideoReformatter

from shapestream.media.audio import AudioTranscoder
from shapestream.media.frames import AudioReference
from shapestream_core.arrays import Pixels
from shapestream_core.errors import InvalidInputError
from shapestream_core.files import StagedFile


class VideoFormat(NamedTuple):
    """The FFmpeg muxer and encoders for one file suffix."""

    muxer: str
    video_codec: str
    video_options: dict[str, str]
    audio_codec: str
    muxer_options: dict[str, str]


# Without B-frames, a variable frame rate gives the correct duration in MP4.
_H264_OPTIONS = {"preset": "veryfast", "crf": "20", "bf": "0"}
_VP8_OPTIONS = {"deadline": "realtime", "cpu-used": "8", "crf": "10", "b": "8M"}
VIDEO_FORMATS = {
    ".mp4": VideoFormat("mp4", "libx264", _H264_OPTIONS, "aac", {"movflags": "+faststart"}),
    ".mkv": VideoFormat("matroska", "libx264", _H264_OPTIONS, "aac", {}),
    ".avi": VideoFormat("avi", "mjpeg", {"qmin": "3", "qmax": "3"}, "pcm_s16le", {}),
    ".webm": VideoFormat("webm", "libvpx", _VP8_OPTIONS, "libopus", {}),
}
_TIME_BASE = Fraction(1, 90_000)
_MATRIX_BT470BG = 5  # the AVColorSpace of `Colorspace.ITU601`


class VideoWriter:
    """Writes a staged video file, which replaces `path` on `commit`.

    The first frame sets the size, rounded up to even numbers; frames of another size are
    letterboxed. As a context manager, it commits unless the block raises.

    Args:
        path: Its suffix selects one of `VIDEO_FORMATS`.
        fps: The nominal frame rate.
        audio: The audio to include.
    """

    def __init__(self, path: Path, fps: float, audio: AudioReference | None = None) -> None:
        self._path, self._format = path, VIDEO_FORMATS[path.suffix.lower()]
        self._rate = Fraction(fps).limit_denominator(1001)
        # AVI has no timestamps: each tick of its time base is a frame, which may be empty.
        self._time_base = 1 / self._rate if self._format.muxer == "avi" else _TIME_BASE
        self._reformatter = VideoReformatter()
        self._last_pts = -1
        self.frame_count = 0
        self.has_failed = False
        with ExitStack() as resources, self._translate_errors():
            self._staged = resources.enter_context(StagedFile(path))
            muxer, options = self._format.muxer, self._format.muxer_options
            self._output = av.open(self._staged.path, "w", muxer, container_options=options)
            resources.callback(self._close_output)
            self._stream = self._add_video_stream()
            self._audio = audio and AudioTranscoder(audio, self._output, self._format.audio_codec)
            if self._audio:
                resources.callback(self._audio.close)
            self._resources = resources.pop_all()

    def write(self, pixels: Pixels, time: float | None = None) -> None:
        """Encode (height, width, 3) BGR `pixels` at `time` seconds; the default follows `fps`."""
        codec = self._stream.cctx
        if not self.frame_count:
            codec.height, codec.width = (size + size % 2 for size in pixels.shape[:2])
        if time is None:
            time = float(self.frame_count / self._rate)
        pixels = _letterbox_frame(pixels, codec.width, codec.height)
        with self._translate_errors():
            frame = self._reformatter.reformat(
                av.VideoFrame.from_ndarray(pixels, "bgr24"),
                format="yuv420p",
                dst_colorspace=Colorspace.ITU601,
                dst_color_range=codec.color_range,
                interpolation=Interpolation.BILINEAR | Interpolation.ACCURATE_RND,
            )
            frame.pts = self._last_pts = max(round(time / self._time_base), self._last_pts + 1)
            frame.time_base = self._time_base
            self._mux_video(frame)
            if self._audio:
                self._audio.write_until(time)
        self.frame_count += 1

    def commit(self, include_trailing_audio: bool = True) -> None:
        """Finish the file, verify its frame count and rename it. With no frames, do nothing."""
        if not self.frame_count:
            return
        with self._translate_errors():
            self._mux_video(None)
            if self._audio:
                self._audio.write_until(math.inf if include_trailing_audio else 0)
                self._audio.flush()
            self._output.close()
            if self._staged.path.is_file():
                self._verify_frame_count()
            self._staged.commit()

    def close(self) -> None:
        """Release the encoders, and delete the file unless it was committed."""
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        with self._resources:
            if error_type is None:
                self.commit()

    def _add_video_stream(self) -> av.VideoStream:
        video_format = self._format
        stream = self._output.add_stream(
            video_format.video_codec, self._rate, video_format.video_options
        )
        assert isinstance(stream, av.VideoStream)
        codec = stream.cctx
        stream.time_base = codec.time_base = self._time_base
        codec.pix_fmt, codec.colorspace = "yuv420p", _MATRIX_BT470BG
        is_jpeg = video_format.video_codec == "mjpeg"
        codec.color_range = ColorRange.JPEG if is_jpeg else ColorRange.MPEG
        codec.thread_type = "AUTO"
        return stream

    def _mux_video(self, frame: av.VideoFrame | None) -> None:
        for packet in self._stream.encode(frame):
            # The muxer uses this only for the last frame; the others last until the next one.
            packet.duration = round(1 / (self._rate * self._time_base))
            self._output.mux(packet)

    def _verify_frame_count(self) -> None:
        with av.open(self._staged.path, "r") as written:
            packet_count = sum(packet.size > 0 for packet in written.demux(video=0))
        if packet_count != self.frame_count:
            raise InvalidInputError(
                f"cannot write {self._path}: it holds {packet_count} of {self.frame_count} frames"
            )

    def _close_output(self) -> None:
        with suppress(av.FFmpegError):  # the file is being discarded, or is closed already
            self._output.close()

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (av.FFmpegError, OSError) as error:
            self.has_failed = True
            raise InvalidInputError(f"cannot write {self._path}: {error.strerror}") from None


def _letterbox_frame(pixels: Pixels, width: int, height: int) -> Pixels:
    """Fit `pixels` into `width` by `height` with black borders, keeping their aspect ratio."""
    rows, columns = pixels.shape[:2]
    if (columns, rows) == (width, height):
        return pixels
    if (columns + columns % 2, rows + rows % 2) != (width, height):
        scale = min(width / columns, height / rows)
        columns, rows = max(1, round(columns * scale)), max(1, round(rows * scale))
        pixels = cv2.resize(pixels, (columns, rows), interpolation=cv2.INTER_AREA)
    top, left = (height - rows) // 2, (width - columns) // 2
    bottom, right = height - rows - top, width - columns - left
    return cv2.copyMakeBorder(pixels, top, bottom, left, right, cv2.BORDER_CONSTANT)
