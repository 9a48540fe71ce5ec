"""The state that the tracking loop shares with the page's request handlers."""

import threading
import time
from collections import deque
from dataclasses import dataclass
from typing import Any, Literal

from shapestream.results import FrameResult
from shapestream_cli.viewer.messages import serialize_frame, serialize_signals
from shapestream_cli.viewer.statistics import TrackingStatistics

type Peer = Literal["source", "server"]


@dataclass(frozen=True)
class ViewerConfig:
    """The viewer's timing, in seconds."""

    stall_seconds: float = 2.0
    """The source or the server is shown as lost after this long without a frame or a result."""
    poll_seconds: float = 0.5
    """The longest that a request waits for a new frame before it returns only the status."""
    page_timeout_seconds: float = 10.0
    """The page counts as closed after this long without a request."""
    final_status_timeout_seconds: float = 3.0
    """How long the exit waits for an open page to receive the final status."""
    browser_timeout_seconds: float = 8.0
    """How long the start of a video waits for the browser, so that a short one is not missed."""
    max_loop_seconds: float = 60.0
    """By default, a video up to this long repeats while the page is open."""
    chart_seconds: float = 10.0
    """The time span of the charts."""


class ViewerState:
    """The newest result, recent signals and the connection status. Thread-safe.

    Args:
        source_name: The name to display. It must contain no credentials.
        is_mirrored: Whether the page starts with the video flipped horizontally.
    """

    def __init__(
        self, source_name: str, is_mirrored: bool = False, config: ViewerConfig | None = None
    ) -> None:
        self.config = config or ViewerConfig()
        self.statistics = TrackingStatistics()
        self._settings = {
            "source": source_name,
            "mirror": is_mirrored,
            "chart_seconds": self.config.chart_seconds,
        }
        self._condition = threading.Condition()
        self._result: FrameResult | None = None
        self._samples: deque[dict[str, Any]] = deque()
        self._sequence_number = 0
        self._chart_time = 0.0
        self._is_paused = False
        self._awaited_peer: Peer = "source"
        self._wait_start = time.monotonic()
        self._last_request_time: float | None = None
        self._final_status: tuple[str, str] | None = None
        self._is_final_status_sent = False

    @property
    def is_page_open(self) -> bool:
        """Whether a page has requested an update recently."""
        request_time, timeout = self._last_request_time, self.config.page_timeout_seconds
        return request_time is not None and time.monotonic() - request_time < timeout

    def wait_for_page(self) -> None:
        """Block until a page is open, for at most `browser_timeout_seconds`."""
        with self._condition:
            self._condition.wait_for(lambda: self.is_page_open, self.config.browser_timeout_seconds)

    def set_awaited_peer(self, peer: Peer) -> None:
        """Record what the tracking loop waits for from now on."""
        with self._condition:
            self._awaited_peer, self._wait_start = peer, time.monotonic()

    def set_paused(self, is_paused: bool) -> None:
        """Pause or resume playback."""
        with self._condition:
            self._is_paused, self._wait_start = is_paused, time.monotonic()
            self._condition.notify_all()

    def wait_while_paused(self) -> None:
        """Block until playback is resumed."""
        with self._condition:
            while self._is_paused:  # Windows delivers Ctrl-C only between waits
                self._condition.wait(self.config.poll_seconds)

    def publish_result(self, result: FrameResult) -> None:
        """Make `result` the newest, and append its signals to the charts."""
        with self._condition:
            self.statistics.add_result(result)
            if self._result:  # the charts' time continues when a video repeats
                self._chart_time += max(result.time - self._result.time, 0)
            self._result = result
            self._sequence_number += 1
            sample = {"sequence": self._sequence_number, "time": self._chart_time}
            self._samples.append(sample | {"faces": serialize_signals(result.faces)})
            while self._samples[0]["time"] < self._chart_time - self.config.chart_seconds:
                self._samples.popleft()
            self._condition.notify_all()

    def finish(self, error: Exception | None = None) -> None:
        """Publish the end of playback, or the `error` of the awaited peer.

        Returns once an open page has been sent it.
        """
        with self._condition:
            status = f"{self._awaited_peer}-lost" if error else "ended"
            self._final_status = status, str(error or "")
            self._condition.notify_all()
            if self.is_page_open:
                self._condition.wait_for(
                    lambda: self._is_final_status_sent, self.config.final_status_timeout_seconds
                )

    def get_update(self, after: int) -> dict[str, Any]:
        """Return the status, and what is newer than the sequence number `after`.

        Waits up to `poll_seconds` for a change. The frame is encoded only here, so no time is
        spent on frames that no page displays.
        """
        with self._condition:
            self._last_request_time, was_paused = time.monotonic(), self._is_paused
            self._condition.notify_all()
            self._condition.wait_for(
                lambda: (
                    self._sequence_number > after
                    or self._final_status
                    or self._is_paused != was_paused
                ),
                self.config.poll_seconds,
            )
            status, detail = self._get_status()
            update = self._settings | {
                "status": status,
                "detail": detail,
                "is_final": self._final_status is not None,
                "sequence": self._sequence_number,
                "samples": [sample for sample in self._samples if sample["sequence"] > after],
                "rates": self.statistics.get_recent_rates() if status == "live" else None,
            }
            result = self._result if self._sequence_number > after else None
        return update | {"frame": result and serialize_frame(result)}

    def confirm_final_status(self) -> None:
        """Record that an update with `is_final` has been written to a page."""
        with self._condition:
            self._is_final_status_sent = True
            self._condition.notify_all()

    def _get_status(self) -> tuple[str, str]:
        if self._final_status:
            return self._final_status
        if self._is_paused:
            return "paused", ""
        if (seconds := time.monotonic() - self._wait_start) > self.config.stall_seconds and (
            self._result
        ):
            missing = "frame" if self._awaited_peer == "source" else "response"
            return f"{self._awaited_peer}-lost", f"No {missing} for {seconds:.0f} s. Waiting…"
        return "live" if self._result else "starting", ""
