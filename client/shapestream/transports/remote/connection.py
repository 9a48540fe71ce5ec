"""Calls and bidirectional streams that survive a lost or overloaded server."""

import os
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from shapestream.runtime import AsyncioRuntime, Deadline, Runtime
from shapestream.transports.remote.channels import (
    AsyncioChannel,
    BlockingChannel,
    Channel,
    Endpoint,
    Method,
    StreamingCall,
)
from shapestream.transports.remote.retry import Backoff, CallError, RetryConfig
from shapestream_core.errors import DeadlineExceededError, InvalidInputError, ShapeStreamError


@dataclass(frozen=True)
class Connection:
    address: str
    channel: Channel
    runtime: Runtime
    retry_config: RetryConfig

    def create_backoff(self) -> Backoff:
        return Backoff(self.address, self.retry_config, self.runtime)

    async def call(
        self, method: Method, request: Any, deadline: Deadline, attempt_timeout: float | None = None
    ) -> Any:
        """Return the response to `request`, with retries.

        Without a timeout in `deadline`, a server that exceeds `attempt_timeout` is unavailable.
        """
        backoff = self.create_backoff()
        while True:
            timeout = deadline.remaining_seconds
            try:
                return await self.channel.call(
                    method, request, attempt_timeout if timeout is None else timeout
                )
            except CallError as error:
                if error.status == "DEADLINE_EXCEEDED" and timeout is not None:
                    raise deadline.create_error() from None
                await backoff.wait_to_retry(error, deadline)


def create_connection(
    address: str,
    token: str | None,
    tls: bool | str | os.PathLike[str] | None,
    reconnect_seconds: float,
    runtime: Runtime,
) -> Connection:
    """Return a connection for `runtime`. An unset `token` or `tls` comes from the environment."""
    if not reconnect_seconds >= 0:
        raise InvalidInputError(f"reconnect_seconds must be 0 or more, not {reconnect_seconds}")
    if tls is None:
        setting = os.environ.get("SHAPESTREAM_TLS", "")
        tls = {"": False, "0": False, "1": True}.get(setting, setting)
    endpoint = Endpoint(address, token or os.environ.get("SHAPESTREAM_TOKEN"), tls)
    is_async = isinstance(runtime, AsyncioRuntime)
    channel = AsyncioChannel(endpoint) if is_async else BlockingChannel(endpoint)
    return Connection(address, channel, runtime, RetryConfig(reconnect_seconds))


class ReconnectingStream[Request, Response]:
    """A stream that reopens its call after a failure, and resends the requests without a response.

    `prepare_first` may modify the first request of each call.
    """

    def __init__(
        self,
        connection: Connection,
        method: Method,
        prepare_first: Callable[[Request], None] | None = None,
    ) -> None:
        self._connection, self._method, self._prepare_first = connection, method, prepare_first
        self._in_flight: deque[Request] = deque()
        self._call: StreamingCall | None = None
        self._polled: Response | CallError | None = None

    def send(self, request: Request) -> None:
        self._in_flight.append(request)
        if self._call is None:
            self._start_call()
        else:
            self._call.write(request)

    async def poll(self, timeout: float | None) -> bool:
        """Return whether a response or a failure arrives within `timeout` seconds."""
        if self._polled is None:
            self._polled = await (self._call or self._start_call()).read(timeout)
        return self._polled is not None

    async def receive(self, deadline: Deadline) -> Response:
        """Return the oldest response. Any error but a timeout drops all requests in flight."""
        backoff = None
        while await self.poll(deadline.remaining_seconds):
            response, self._polled = self._polled, None
            if not isinstance(response, CallError):
                assert response is not None
                self._in_flight.popleft()
                return response
            self._cancel_call()
            backoff = backoff or self._connection.create_backoff()
            try:
                await backoff.wait_to_retry(response, deadline)
            except ShapeStreamError as error:
                if not isinstance(error, DeadlineExceededError):
                    self.close()
                raise
        raise deadline.create_error()

    def close(self) -> None:
        self._cancel_call()
        self._in_flight.clear()

    def _start_call(self) -> StreamingCall:
        if self._prepare_first:
            self._prepare_first(self._in_flight[0])
        self._call = self._connection.channel.start_stream(self._method)
        for request in self._in_flight:
            self._call.write(request)
        return self._call

    def _cancel_call(self) -> None:
        if self._call is not None:
            self._call.cancel()
        self._call = self._polled = None
