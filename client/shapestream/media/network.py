"""Video from a URL: a recording, or a live stream that reconnects."""

import re
import threading
import time
import zlib
from collections import deque
from collections.abc import Callable, Generator
from contextlib import closing

from shapestream.media.frames import SourceStats
from shapestream.media.live import Capture, LiveConfig
from shapestream.media.video_reader import VideoReader
from shapestream_core.errors import InvalidInputError, UnavailableError

# A live playlist lists its latest segments; this many frames cover them.
_PLAYLIST_HISTORY_FRAMES = 4096


class NetworkStream:
    """The connections to one URL.

    Args:
        name: The name for messages, in place of the URL and its credentials.
        on_outage: Called on the reader thread, with the cause, when a live connection is lost.
    """

    def __init__(
        self,
        url: str,
        name: str,
        config: LiveConfig,
        on_outage: Callable[[str], None] | None = None,
    ) -> None:
        self._url, self._name, self._config, self._on_outage = url, name, config, on_outage
        self.stats = SourceStats()

    def connect(self) -> VideoReader:
        """Open the URL once, or raise `UnavailableError`."""
        config = self._config
        is_playlist = re.search(r"\.(m3u8|mpd)\b", self._url, re.IGNORECASE)
        timeout = config.playlist_timeout_seconds if is_playlist else config.timeout_seconds
        start = time.monotonic()
        try:
            return VideoReader(self._url, self._name, self.stats, timeout)
        except InvalidInputError as error:
            if time.monotonic() - start < timeout:
                raise UnavailableError(str(error)) from None
        raise UnavailableError(f"cannot open {self._name}: no video within {timeout:g} s")

    def read_captures(self, reader: VideoReader, stop: threading.Event) -> Generator[Capture]:
        """Yield the frames of the live `reader` and of later connections, until `stop` is set."""
        history: deque[tuple[float, int]] = deque(maxlen=_PLAYLIST_HISTORY_FRAMES)
        outage_start: float | None = None
        while True:
            delivered = set(history)
            try:
                with closing(reader.read_frames()) as frames:
                    for seconds, pixels in frames:
                        if reader.is_playlist:  # a new connection repeats the latest segments
                            checksum = zlib.crc32(pixels[::16, ::16].tobytes())
                            key = (round(reader.start_time + seconds, 3), checksum)
                            if key in delivered:
                                continue
                            history.append(key)
                        stream_time = seconds if reader.has_timestamps else None
                        yield Capture(pixels, stream_time, outage_start is not None)
                        outage_start = None
                if reader.is_playlist and self._has_ended():
                    return
                cause = "the stream ended"
            except InvalidInputError:
                cause = "the connection was lost or timed out"
            if outage_start is None:
                outage_start = time.monotonic()
                self.stats.outages += 1
                if self._on_outage:
                    self._on_outage(cause)
            if (next_reader := self._reconnect(outage_start, stop)) is None:
                return
            reader = next_reader

    def _has_ended(self) -> bool:
        """Return whether a live playlist has become a recording, which would replay if read."""
        try:
            with closing(self.connect()) as reader:
                return reader.is_stored
        except UnavailableError:
            return False

    def _reconnect(self, outage_start: float, stop: threading.Event) -> VideoReader | None:
        """Retry with exponential backoff. Return None if `stop` is set first."""
        config = self._config
        backoff = config.min_backoff_seconds
        while not stop.wait(backoff):
            if time.monotonic() - outage_start > config.reconnect_seconds:
                raise UnavailableError(
                    f"{self._name} sent no frame for {config.reconnect_seconds:g} s"
                )
            try:
                return self.connect()
            except UnavailableError:
                backoff = min(2 * backoff, config.max_backoff_seconds)
        return None
