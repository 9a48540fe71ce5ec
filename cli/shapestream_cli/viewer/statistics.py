"""Frame rate and latency statistics of a tracked video, in constant memory."""

import time
from collections import Counter, deque

from shapestream.results import FrameResult

_WINDOW_FRAME_COUNT = 30
# A longer interval, such as a pause or an outage, restarts the window.
_MAX_INTERVAL_SECONDS = 2.0


class TrackingStatistics:
    """Accumulates the results of one or more passes over a source."""

    def __init__(self) -> None:
        self._window: deque[tuple[float, float]] = deque(maxlen=_WINDOW_FRAME_COUNT)
        self._latency_histogram: Counter[float] = Counter()
        self._start_time = 0.0
        self._previous_index = -1
        self._frame_count = self._face_frame_count = self._dropped_count = self._id_count = 0

    def add_result(self, result: FrameResult) -> None:
        """Record `result` as received now."""
        now = time.perf_counter()
        self._start_time = self._start_time or now
        if self._window and now - self._window[-1][0] > _MAX_INTERVAL_SECONDS:
            self._window.clear()
        self._window.append((now, result.latency))
        self._latency_histogram[round(result.latency * 1000, 1)] += 1
        self._frame_count += 1
        self._face_frame_count += bool(result.faces)
        self._dropped_count += max(result.index - self._previous_index - 1, 0)
        self._previous_index = result.index
        self._id_count = max([self._id_count, *((face.id or 0) + 1 for face in result.faces)])

    def get_recent_rates(self) -> dict[str, float]:
        """Return `fps` and the mean `latency_ms` of the latest results; there must be one."""
        times, latencies = zip(*self._window, strict=True)
        return {
            "fps": _get_frame_rate(len(times), times[-1] - times[0]),
            "latency_ms": 1000 * sum(latencies) / len(latencies),
        }

    def format_summary(self) -> str:
        """Return one line about all results."""
        if not self._frame_count:
            return "No frames."
        seconds = self._window[-1][0] - self._start_time
        fps = _get_frame_rate(self._frame_count, seconds)
        median, p99 = map(self._get_latency_quantile, (0.5, 0.99))
        return (
            f"{self._frame_count} frames in {seconds:.1f} s ({fps:.1f} per second), "
            f"{self._dropped_count} skipped. "
            f"Faces in {self._face_frame_count} frames; ids given: {self._id_count}. "
            f"Latency: median {median} ms, p99 {p99} ms."
        )

    def _get_latency_quantile(self, fraction: float) -> float:
        cumulative_count = 0
        for latency_ms, count in sorted(self._latency_histogram.items()):  # noqa: B007
            if (cumulative_count := cumulative_count + count) >= fraction * self._frame_count:
                break
        return latency_ms


def _get_frame_rate(frame_count: int, seconds: float) -> float:
    return (frame_count - 1) / seconds if seconds else 0.0
