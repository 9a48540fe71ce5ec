"""Tracking from the caller's own loop: `Tracker`, `AsyncTracker` and the state behind both."""

import asyncio
import math
from time import perf_counter
from typing import Self

from shapestream.arguments import create_image_request
from shapestream.media.images import BoxList, Image
from shapestream.media.sources import DEFAULT_FPS
from shapestream.results import Face, unwrap_result
from shapestream.runtime import Deadline, run_blocking
from shapestream.transports.protocol import FrameRequest, TrackStream
from shapestream_core.errors import InvalidInputError

_MAX_FPS = 1e6
_MAX_COUNT = (1 << 32) - 1


def validate_fps(fps: float | None) -> None:
    """Raise `InvalidInputError` unless `fps` is None or a usable frame rate."""
    if fps is not None and not 0 < fps < _MAX_FPS:
        raise InvalidInputError(f"fps must be a positive number below {_MAX_FPS:.0f}, not {fps}")


class TrackSession:
    """Assigns frame times, and pairs results with frames. See `Tracker` for the arguments."""

    def __init__(self, stream: TrackStream, fps: float | None, timeout: float | None) -> None:
        self.stream, self._fps, self._timeout = stream, fps, timeout
        self._previous_time: float | None = None
        self._previous_call_time = 0.0
        self._pending_count = 0
        self._abandoned_count = 0
        """Results to discard, because the call that waited for them timed out or was cancelled."""
        self._is_closed = False

    async def submit(
        self,
        frame: Image,
        time: float | None,
        boxes: BoxList | None,
        whole_image: bool,
        dropped_frames: int,
        source_outages: int,
        *,
        wait: bool,
    ) -> list[Face]:
        """Send `frame`. With `wait`, return the oldest pending result; otherwise no faces."""
        self._validate_open()
        if not (0 <= dropped_frames <= _MAX_COUNT and 0 <= source_outages <= _MAX_COUNT):
            raise InvalidInputError(
                f"dropped_frames and source_outages must be from 0 to {_MAX_COUNT}, "
                f"not {dropped_frames} and {source_outages}"
            )
        deadline, call_time = Deadline(self._timeout), perf_counter()
        time = self._get_next_time(call_time) if time is None else float(time)
        content = create_image_request(frame, boxes, whole_image, wait and not self._pending_count)
        await self.stream.send(
            FrameRequest(content, time, dropped_frames, source_outages), deadline
        )
        self._pending_count += 1
        self._previous_call_time = call_time
        if math.isfinite(time):
            self._previous_time = time
        return await self.receive(deadline) if wait else []

    async def receive(self, deadline: Deadline | None = None) -> list[Face]:
        self._validate_open()
        if not self._pending_count:
            raise InvalidInputError("no frame is waiting for its result; send one first")
        deadline = deadline or Deadline(self._timeout)
        self._pending_count -= 1
        self._abandoned_count += 1  # until its result has arrived
        while self._abandoned_count:
            result = await self.stream.receive(deadline)
            self._abandoned_count -= 1
        return unwrap_result(result)

    def close(self) -> None:
        self._is_closed = True
        self.stream.close()

    def _validate_open(self) -> None:
        if self._is_closed:
            raise InvalidInputError("the tracker is closed")

    def _get_next_time(self, call_time: float) -> float:
        if self._previous_time is None:
            return 0.0
        elapsed = call_time - self._previous_call_time
        time = self._previous_time + (1 / self._fps if self._fps else max(elapsed, 1 / DEFAULT_FPS))
        # After a huge timestamp the step is lost to rounding, so the clock restarts.
        return time if time > self._previous_time else 0.0


class Tracker:
    """The stream of one video, for one thread at a time. Create it with `Client.tracker`."""

    def __init__(self, session: TrackSession) -> None:
        self._session = session

    @property
    def bytes_sent(self) -> int:
        """The total size of the messages sent to the server; 0 in process."""
        return self._session.stream.bytes_sent

    def update(
        self,
        frame: Image,
        time: float | None = None,
        *,
        boxes: BoxList | None = None,
        whole_image: bool = False,
        dropped_frames: int = 0,
        source_outages: int = 0,
    ) -> list[Face]:
        """Return the faces in the next frame. After an error or a timeout, tracking can continue.

        Args:
            frame: The image.
            time: Seconds on any clock; it must increase. By default, frames are `1 / fps` apart.
                Without `fps`, they are as far apart as the calls, but at least 1/30 s, because
                faster calls are most likely reading a recording.
            boxes: (x0, y0, x1, y1) per face, instead of running the detector. Later frames without
                boxes track these faces.
            whole_image: The frame is the box of one face.
            dropped_frames: For the server's metrics: frames dropped since the previous call.
            source_outages: The same for lost connections to the camera.
        """
        return run_blocking(
            self._session.submit(
                frame, time, boxes, whole_image, dropped_frames, source_outages, wait=True
            )
        )

    def send(
        self,
        frame: Image,
        time: float | None = None,
        *,
        boxes: BoxList | None = None,
        whole_image: bool = False,
        dropped_frames: int = 0,
        source_outages: int = 0,
    ) -> None:
        """As `update`, but leave the result to `receive`. Sending ahead hides network latency."""
        run_blocking(
            self._session.submit(
                frame, time, boxes, whole_image, dropped_frames, source_outages, wait=False
            )
        )

    def receive(self) -> list[Face]:
        """Return the faces in the oldest pending frame. A timeout abandons that frame."""
        return run_blocking(self._session.receive())

    def close(self) -> None:
        self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncTracker:
    """`Tracker` for asyncio. Concurrent calls run in the order in which they started."""

    def __init__(self, session: TrackSession) -> None:
        self._session, self._lock = session, asyncio.Lock()

    @property
    def bytes_sent(self) -> int:
        """See `Tracker.bytes_sent`."""
        return self._session.stream.bytes_sent

    async def update(
        self,
        frame: Image,
        time: float | None = None,
        *,
        boxes: BoxList | None = None,
        whole_image: bool = False,
        dropped_frames: int = 0,
        source_outages: int = 0,
    ) -> list[Face]:
        """See `Tracker.update`. Cancelling it abandons the frame, and tracking can continue."""
        async with self._lock:
            return await self._session.submit(
                frame, time, boxes, whole_image, dropped_frames, source_outages, wait=True
            )

    async def send(
        self,
        frame: Image,
        time: float | None = None,
        *,
        boxes: BoxList | None = None,
        whole_image: bool = False,
        dropped_frames: int = 0,
        source_outages: int = 0,
    ) -> None:
        """See `Tracker.send`."""
        async with self._lock:
            await self._session.submit(
                frame, time, boxes, whole_image, dropped_frames, source_outages, wait=False
            )

    async def receive(self) -> list[Face]:
        """See `Tracker.receive`. Cancelling it abandons the frame."""
        async with self._lock:
            return await self._session.receive()
