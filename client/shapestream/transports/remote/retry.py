"""The retry policy: which failed calls are repeated, when, and for how long."""

import random
import time
from dataclasses import dataclass

from shapestream.runtime import Deadline, Runtime
from shapestream_core.errors import ShapeStreamError, UnavailableError, create_error


@dataclass(eq=False)
class CallError(Exception):
    """The status that ended a gRPC call."""

    status: str
    details: str
    retry_after_seconds: float | None = None
    """Set if the server is temporarily full or loading, and not for a hard limit."""

    @property
    def is_stream_reset(self) -> bool:
        """Whether a proxy reported that its upstream server died."""
        return self.status == "INTERNAL" and "RST_STREAM" in self.details


@dataclass(frozen=True)
class RetryConfig:
    reconnect_seconds: float
    """How long a call is retried, from its first failure. 0 disables retries."""
    loading_seconds: float = 300.0
    """The same for a server that reports that it is loading; building GPU engines takes minutes."""
    initial_backoff_seconds: float = 0.02
    max_backoff_seconds: float = 0.5
    max_stream_resets: int = 2
    """Retries after a reset. They are few, in case the request itself crashes the replicas."""


class Backoff:
    """The exponential backoff of one request."""

    def __init__(self, address: str, config: RetryConfig, runtime: Runtime) -> None:
        self._address, self._config, self._runtime = address, config, runtime
        self._first_failure_time: float | None = None
        self._delay, self._reset_count = config.initial_backoff_seconds, 0

    async def wait_to_retry(self, error: CallError, deadline: Deadline) -> None:
        """Wait until the next attempt, or raise the public error if there is to be none."""
        now = time.monotonic()
        if self._first_failure_time is None:
            self._first_failure_time = now
        self._reset_count += error.is_stream_reset
        retry_seconds = self._first_failure_time + self._get_retry_window(error) - now
        if retry_seconds <= 0:
            raise self._convert_error(error) from None
        # Jitter keeps the clients that were rejected together from returning together.
        delay = max(self._delay, error.retry_after_seconds or 0) * random.uniform(1, 1.5)
        delay = min(delay, retry_seconds)
        self._delay = min(2 * self._delay, self._config.max_backoff_seconds)
        if (remaining := deadline.remaining_seconds) is not None and remaining <= delay:
            await self._runtime.sleep(remaining)
            raise deadline.create_error(str(self._convert_error(error))) from None
        await self._runtime.sleep(delay)

    def _get_retry_window(self, error: CallError) -> float:
        window = self._config.reconnect_seconds
        if error.is_stream_reset:
            return window if self._reset_count <= self._config.max_stream_resets else 0
        if error.status != "UNAVAILABLE" and error.retry_after_seconds is None:
            return 0
        is_loading = "loading its models" in error.details
        return max(window, self._config.loading_seconds) if window and is_loading else window

    def _convert_error(self, error: CallError) -> ShapeStreamError:
        if error.is_stream_reset or error.status in (
            "UNAVAILABLE",
            "UNIMPLEMENTED",
            "DEADLINE_EXCEEDED",
        ):
            return UnavailableError(
                f"no ShapeStream server is available at {self._address} "
                f"(check that it is running, and whether it uses TLS): {error.details}"
            )
        return create_error(error.status, error.details)
