"""Conversion of a caller's timestamps to a monotonic time with bounded steps."""

import math

from shapestream_core.errors import InvalidInputError

_MIN_STEP_SECONDS, _MAX_STEP_SECONDS = 1e-4, 3600.0
_RESET_STEP_SECONDS = 1 / 30
_MAX_REWIND_SECONDS = 60.0


class FrameClock:
    """Rejects a timestamp that does not increase, but recovers when the caller's clock was reset.

    A reset is a step back of over a minute, or a rejected timestamp followed by a later one. So one
    wrong timestamp in the future does not invalidate the frames after it.
    """

    def __init__(self) -> None:
        self._timestamp = self._rejected_timestamp = math.nan
        self._time = 0.0

    def get_time(self, timestamp: float) -> float:
        """Return the time in seconds of the frame at `timestamp`, or raise `InvalidInputError`."""
        if math.isfinite(timestamp):
            if math.isnan(self._timestamp):
                return 0.0
            step = timestamp - self._timestamp
            if step > 0:
                return self._time + min(max(step, _MIN_STEP_SECONDS), _MAX_STEP_SECONDS)
            if step < -_MAX_REWIND_SECONDS or (step < 0 and timestamp > self._rejected_timestamp):
                return self._time + _RESET_STEP_SECONDS
            self._rejected_timestamp = timestamp
        raise InvalidInputError(
            f"a frame's time must be finite and increase, but {timestamp} follows {self._timestamp}"
        )

    def commit(self, timestamp: float, time: float) -> None:
        """Record that the frame at `timestamp`, for which `get_time` gave `time`, succeeded."""
        self._timestamp, self._rejected_timestamp, self._time = timestamp, math.nan, time
