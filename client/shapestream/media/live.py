"""Live sources: a reader thread, and a buffer that drops frames when the consumer falls behind."""

import threading
import time
from collections import deque
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass
from typing import NamedTuple

from shapestream.media.frames import Frame, Frames, SourceStats
from shapestream_core.arrays import Pixels
from shapestream_core.limits import MIB

# Windows delivers Ctrl-C only between waits.
_POLL_SECONDS = 0.2


@dataclass(frozen=True)
class LiveConfig:
    """Buffering and reconnection settings of a live source."""

    max_delay_seconds: float = 0.25
    """How long a frame may wait for the consumer. Past that, the consumer gets only the newest
    frame until it catches up. More absorbs longer stalls; less bounds the latency."""
    max_buffer_bytes: int = 128 * MIB
    """The maximum size of the waiting frames. Past that, the oldest is dropped."""
    catch_up_speed: float = 1.25
    """Frames that arrive in a burst, such as an HLS segment, are released to a busy consumer at
    this multiple of real time."""
    timeout_seconds: float = 10.0
    """For connecting to a URL and for each read."""
    playlist_timeout_seconds: float = 30.0
    """Replaces `timeout_seconds` for HLS and DASH, where a read waits for a whole segment."""
    reconnect_seconds: float = 60.0
    """How long to retry a lost URL before raising `UnavailableError`."""
    min_backoff_seconds: float = 0.1
    max_backoff_seconds: float = 2.0


class Capture(NamedTuple):
    """A frame as the reader thread receives it."""

    pixels: Pixels
    time: float | None = None
    """Seconds by the stream's timestamps on this connection; None to use the arrival time."""
    follows_outage: bool = False


class _Entry(NamedTuple):
    frame: Frame
    byte_count: int
    release_clock: float


class LiveBuffer:
    """Passes frames from a reader thread to one consumer."""

    def __init__(self, config: LiveConfig, stats: SourceStats) -> None:
        self._config, self._stats = config, stats
        self._entries: deque[_Entry] = deque()
        self._condition = threading.Condition()
        self._byte_count = 0
        self._dropped_outage_count = 0
        self._is_behind = False
        self._is_finished = False
        self._error: Exception | None = None

    def put(self, frame: Frame, byte_count: int, interval: float) -> None:
        """Add a frame that follows the previous one by `interval` seconds of stream time.

        While earlier frames are waiting, this blocks until the frame is due.
        """
        config = self._config
        with self._condition:
            if self._entries:
                due = self._entries[-1].release_clock + min(interval, 1) / config.catch_up_speed
                self._condition.wait_for(lambda: not self._entries, due - time.perf_counter())
            self._entries.append(_Entry(frame, byte_count, time.perf_counter()))
            self._byte_count += byte_count
            while len(self._entries) > 1 and self._byte_count > config.max_buffer_bytes:
                self._drop_oldest()
            self._condition.notify_all()

    def finish(self, error: Exception | None) -> None:
        """Mark the end of the frames. `get` raises `error` after the waiting frames."""
        with self._condition:
            self._is_finished, self._error = True, error
            self._condition.notify_all()

    def get(self, stop: threading.Event) -> Frame | None:
        """Wait for the next frame. Return None at the end, or once `stop` is set."""
        with self._condition:
            while not self._entries:
                self._is_behind = False
                if self._error:
                    raise self._error
                if self._is_finished or stop.is_set():
                    return None
                self._condition.wait(_POLL_SECONDS)
            delay = time.perf_counter() - self._entries[0].release_clock
            self._is_behind |= delay > self._config.max_delay_seconds
            while self._is_behind and len(self._entries) > 1:
                self._drop_oldest()
            frame = self._pop_oldest()
            outage_count, self._dropped_outage_count = self._dropped_outage_count, 0
            self._condition.notify_all()
        return frame._replace(outage_count=frame.outage_count + outage_count)

    def _pop_oldest(self) -> Frame:
        entry = self._entries.popleft()
        self._byte_count -= entry.byte_count
        return entry.frame

    def _drop_oldest(self) -> None:
        self._dropped_outage_count += self._pop_oldest().outage_count
        self._stats.dropped_frames += 1


def read_live_frames(
    read_captures: Callable[[threading.Event], Generator[Capture]],
    config: LiveConfig,
    stats: SourceStats,
    stop: threading.Event | None = None,
) -> Frames:
    """Yield the frames of `read_captures`, which runs on a thread from the first `next` on.

    Args:
        read_captures: Takes an event, and must stop retrying once it is set.
        stats: Receives the count of dropped frames.
        stop: Another thread may set this to end the frames. It is set when the frames are closed.
    """
    buffer, stop = LiveBuffer(config, stats), stop or threading.Event()

    def fill_buffer() -> None:
        try:
            with closing(read_captures(stop)) as captures:
                _forward_captures(captures, buffer, stop)
        except Exception as error:
            buffer.finish(error)
        else:
            buffer.finish(None)

    reader = threading.Thread(target=fill_buffer, name="shapestream-camera", daemon=True)
    reader.start()
    try:
        while (frame := buffer.get(stop)) is not None:
            yield frame
    finally:
        stop.set()
        reader.join(timeout=2)


def _forward_captures(
    captures: Generator[Capture], buffer: LiveBuffer, stop: threading.Event
) -> None:
    """Put each capture into `buffer`, on one timeline that continues across reconnections."""
    frame_time = previous_clock = previous_stream_time = 0.0
    for index, capture in enumerate(captures):
        if stop.is_set():
            return
        clock, interval = time.perf_counter(), 0.0
        if index and capture.time is not None and not capture.follows_outage:
            frame_time += (interval := capture.time - previous_stream_time)
        elif index:
            frame_time += max(clock - previous_clock, 1e-3)
        frame = Frame(index, frame_time, capture.pixels, int(capture.follows_outage), time.time())
        buffer.put(frame, capture.pixels.nbytes, interval)
        previous_clock, previous_stream_time = clock, capture.time or 0.0
