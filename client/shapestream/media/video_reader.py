"""Demuxing and decoding of video files and network streams with PyAV."""

import math
import uuid
from collections import defaultdict
from collections.abc import Generator, Iterator
from contextlib import ExitStack, suppress
from itertools import chain
from pathlib import Path
from typing import Any

import av
import av.container
import av.format

from shapestream.media.display import DisplayConverter
from shapestream.media.frames import DEFAULT_FPS, SourceStats
from shapestream_core.arrays import Pixels
from shapestream_core.errors import InvalidInputError

_MAX_FPS = 1000
# FFmpeg's default is to read up to 5 s of a stream before it returns the first frame.
_NETWORK_OPTIONS = {"analyzeduration": "1000000", "fpsprobesize": "0"}
# PyAV's default generates presentation timestamps, which are wrong for H.264 in AVI.
_DEMUXER_OPTIONS = {"fflags": "-genpts"}
_PLAYLIST_FORMATS = ("hls", "dash")
_ASF_FILE_PROPERTIES = uuid.UUID("8cabdca1-a947-11cf-8ee4-00c00c205365").bytes_le


def open_container(location: Path | str, timeout: float = 10.0) -> av.container.InputContainer:
    """Open a file, or a URL with `timeout` seconds to connect and for each read."""
    if isinstance(location, Path):
        return av.open(location, "r", container_options=_DEMUXER_OPTIONS)
    options = _DEMUXER_OPTIONS | _NETWORK_OPTIONS
    if location.lower().startswith("rtsp"):
        options["rtsp_flags"] = "prefer_tcp"  # UDP loses packets under load
    return av.open(location, "r", container_options=options, timeout=timeout)


class Timeline:
    """Maps a stream's timestamps to strictly increasing seconds from `origin`.

    Args:
        origin: The timestamp of time 0, in seconds.
        interval: The nominal seconds per frame, used where a timestamp is missing or restarts.
    """

    _MIN_STEP_SECONDS = 1e-3
    _RESTART_INTERVALS = 4

    def __init__(self, origin: float, interval: float) -> None:
        self._origin, self._interval = origin, interval
        self._time: float | None = None

    def advance(self, timestamp: float | None) -> float:
        """Return the time of the next frame, given its `timestamp` in seconds."""
        if self._time is None:
            time = 0.0 if timestamp is None else timestamp - self._origin
        elif timestamp is None:
            time = self._time + self._interval
        elif (time := timestamp - self._origin) <= self._time:
            if time < self._time - self._RESTART_INTERVALS * self._interval:
                time = self._time + self._interval
                self._origin = timestamp - time
            else:
                time = self._time + self._MIN_STEP_SECONDS
        self._time = time
        return time


class VideoReader:
    """The main video stream of a file or URL. The constructor decodes the first frame.

    Args:
        location: A file's path, or a URL.
        name: The name for error messages. FFmpeg's own messages quote URLs with their passwords.
        stats: Receives the count of corrupt frames.
        timeout: Seconds to wait for a connection and for each read from a URL.

    Raises:
        InvalidInputError: No frame could be read.
    """

    def __init__(
        self, location: Path | str, name: str, stats: SourceStats, timeout: float = 10.0
    ) -> None:
        self._name, self._stats = name, stats
        self._path = location if isinstance(location, Path) else None
        self._packet_count = 0
        self._max_video_pts: float = -math.inf
        self._end_times: defaultdict[int, float] = defaultdict(float)  # by stream index
        self._read_error: str | None = None
        try:
            self._container = open_container(location, timeout)
        except av.FFmpegError as error:
            raise self._create_open_error(error.strerror) from None
        with ExitStack() as on_failure:
            on_failure.callback(self.close)
            stream = self._container.streams.best("video")
            self._format = self._container.format.name
            # The tty demuxer renders any text file as a video.
            if not isinstance(stream, av.VideoStream) or self._format == "tty":
                raise self._create_open_error("it has no video stream")
            if not stream.cctx:
                raise self._create_open_error("its codec is not supported")
            self._stream = stream
            self._flags = av.format.Flags(self._container.format.flags)
            self.has_timestamps = av.format.Flags.no_timestamps not in self._flags
            average_rate = stream.average_rate if self.has_timestamps else None
            rate = float(average_rate or stream.codec_rate or stream.guessed_rate or 0)
            self.fps = rate if 0 < rate <= _MAX_FPS else DEFAULT_FPS
            self.is_playlist = self._format in _PLAYLIST_FORMATS
            self.is_stored = self._path is not None or self._has_fixed_length()
            if self.is_stored:
                stream.cctx.thread_type = "AUTO"  # frame threads add latency, so not for live video
            self._converter = DisplayConverter(stream, name)
            self._decoded = self._decode_frames()
            if (first_frame := next(self._decoded, None)) is None:
                raise self._create_open_error(self._read_error or "it has no decodable frame")
            self._first_frame = first_frame
            self.start_time = self._get_timestamp(first_frame) or 0.0
            if self.is_stored and first_frame.pts is not None and stream.start_time is not None:
                self.start_time = min(self.start_time, stream.start_time * float(stream.time_base))
            on_failure.pop_all()

    def estimate_frame_count(self) -> int | None:
        """Return the number of frames that the header implies, or None."""
        stream = self._stream
        if stream.duration:
            return round(stream.duration * float(stream.time_base) * self.fps)
        return round((self._container.duration or 0) / av.time_base * self.fps) or None

    def read_frames(self) -> Generator[tuple[float, Pixels]]:
        """Yield each frame's seconds from `start_time` and its (height, width, 3) BGR pixels.

        Raises:
            InvalidInputError: After the last frame, if the video is truncated or a read failed.
        """
        timeline = Timeline(self.start_time, 1 / self.fps)
        frame: av.VideoFrame | None = self._first_frame
        frame_count, time, max_interval = 0, 0.0, 1 / self.fps
        try:
            while frame is not None:
                previous_time, time = time, timeline.advance(self._get_timestamp(frame))
                max_interval = max(max_interval, time - previous_time)
                yield time, self._converter.convert(frame)
                frame_count += 1
                frame = next(self._decoded, None)
            if reason := self._read_error or self._find_truncation(max_interval):
                raise InvalidInputError(
                    f"{self._name} is truncated after {frame_count} frames: {reason}"
                )
        except av.FFmpegError as error:
            raise InvalidInputError(
                f"cannot convert frame {frame_count} of {self._name}: {error.strerror}"
            ) from None
        finally:
            self.close()

    def close(self) -> None:
        """Close the file or the connection."""
        self._container.close()

    def _create_open_error(self, reason: str | None) -> InvalidInputError:
        if self._path:
            return InvalidInputError(f"{self._name} is not a video, or is corrupt: {reason}")
        return InvalidInputError(f"cannot open {self._name}: {reason}")

    def _has_fixed_length(self) -> bool:
        """Return whether a URL is a recording. A live MP4 has a duration too, but no size."""
        container = self._container
        if not container.duration:
            return False
        has_size = (container.size or 0) > 0
        return has_size or self._stream.frames > 0 or self._format in (*_PLAYLIST_FORMATS, "rtsp")

    def _get_timestamp(self, frame: av.VideoFrame) -> float | None:
        ticks = frame.best_effort_timestamp
        return None if ticks is None else ticks * float(self._stream.time_base)

    def _decode_frames(self) -> Iterator[av.VideoFrame]:
        """Yield every decodable frame, including those buffered in the decoder at a read error."""
        last_pts, corrupt_count = None, 0
        for packet in chain(self._demux_packets(), [None]):
            for frame in self._decode_packet(self._stream, packet):
                last_pts, corrupt_count = frame.pts, self._stats.corrupt_frames
                yield frame
        is_file = self._path is not None and self._path.is_file()
        can_seek = is_file and av.format.Flags.ts_discont not in self._flags
        if can_seek and last_pts is not None and last_pts < self._max_video_pts:
            self._stats.corrupt_frames = corrupt_count
            yield from self._decode_tail(last_pts)
        # An interrupted download may leave a file of the full size that ends in zeros.
        if (count := self._stats.corrupt_frames - corrupt_count) > self.fps / 2:
            self._read_error = f"its last {count} frames are corrupt"

    def _decode_tail(self, last_pts: int) -> Iterator[av.VideoFrame]:
        """Decode the frames after `last_pts` again, without frame threads.

        With frame threads, PyAV stops draining the decoder at a corrupt frame and loses the rest.
        """
        assert self._path
        with suppress(av.FFmpegError), open_container(self._path) as container:
            stream = container.streams[self._stream.index]
            assert isinstance(stream, av.VideoStream)
            container.seek(last_pts, stream=stream)
            for packet in container.demux(stream):
                is_new = packet.pts is not None and packet.pts > last_pts
                for frame in self._decode_packet(stream, packet, count_error=is_new):
                    if frame.pts is not None and frame.pts > last_pts:
                        yield frame

    def _decode_packet(
        self, stream: av.VideoStream, packet: av.Packet[Any] | None, count_error: bool = True
    ) -> list[av.VideoFrame]:
        try:
            return stream.cctx.decode(packet)
        except av.FFmpegError:
            self._stats.corrupt_frames += count_error
            return []

    def _demux_packets(self) -> Iterator[av.Packet[Any]]:
        """Yield the video packets, and record where the packets of each stream end."""
        is_last_corrupt = False
        try:
            for packet in self._container.demux():
                if not packet.size and packet.dts is None:  # PyAV's end-of-stream marker
                    continue
                if (ticks := packet.dts if packet.pts is None else packet.pts) is not None:
                    end_time = (ticks + (packet.duration or 0)) * float(packet.time_base)
                    index = packet.stream_index
                    self._end_times[index] = max(self._end_times[index], end_time)
                if packet.stream_index == self._stream.index:
                    self._packet_count += 1
                    is_last_corrupt = packet.is_corrupt
                    if packet.pts is not None and not packet.is_discard:
                        self._max_video_pts = max(self._max_video_pts, packet.pts)
                    if packet.size:  # an empty packet would flush the decoder
                        yield packet
        except av.FFmpegError as error:
            self._read_error = error.strerror
        else:
            self._read_error = "its last packet is incomplete" if is_last_corrupt else None

    def _find_truncation(self, max_interval: float) -> str | None:
        """Return how the data falls short of what the header declares, or None if it does not.

        `max_interval` is the longest time between two frames, in seconds. The last frame may be
        displayed that long without a packet that says so.
        """
        container, stream = self._container, self._stream
        if self._format.startswith("mov,"):
            if self._packet_count < (index_size := len(stream.index_entries)):
                return f"its index lists {index_size}"
            return None
        if self._format == "asf" and self._path and self._path.is_file():
            size, declared_size = self._path.stat().st_size, _read_asf_size(self._path)
            return (
                f"it has {size} of {declared_size} bytes" if size < 0.95 * declared_size else None
            )
        if self._format == "avi":  # FFmpeg scales the duration of a truncated AVI to its size
            duration = stream.frames * float(stream.time_base)
            end_time = self._end_times[stream.index]
        elif container.duration and container.duration_estimation_method == "stream":
            duration = container.duration / av.time_base
            end_time = max(self._end_times.values(), default=0)
        else:
            return None
        if end_time < duration - 2 * max_interval:
            return f"its data ends at {end_time:.2f} s of {duration:.2f} s"
        return None


def _read_asf_size(path: Path) -> int:
    """Return the file size in an ASF header, or 0. FFmpeg reports no duration if it is wrong."""
    with path.open("rb") as file:
        properties = file.read(1 << 16).partition(_ASF_FILE_PROPERTIES)[2]
    is_broadcast = int.from_bytes(properties[72:73]) & 1  # the size field is then invalid
    return 0 if is_broadcast else int.from_bytes(properties[24:32], "little")
