"""Client-side back-pressure for concurrent unary calls."""

import threading
from collections import deque
from collections.abc import AsyncIterator
from concurrent.futures import Future
from contextlib import asynccontextmanager

from shapestream.runtime import Deadline, Runtime


class Throttle:
    """A first-in, first-out semaphore over calls and their bytes, for threads or tasks."""

    def __init__(self, max_calls: int, max_bytes: int, runtime: Runtime) -> None:
        self._max_bytes, self._min_bytes = max_bytes, max_bytes // max_calls
        self._runtime, self._lock = runtime, threading.Lock()
        self._available_bytes = max_bytes
        self._waiters: deque[tuple[int, Future[None]]] = deque()

    @asynccontextmanager
    async def reserve(self, byte_count: int, deadline: Deadline) -> AsyncIterator[None]:
        """Wait for capacity. A call that exceeds `max_bytes` runs alone."""
        byte_count = min(max(byte_count, self._min_bytes), self._max_bytes)
        grant = Future[None]()
        with self._lock:
            self._waiters.append((byte_count, grant))
            self._grant_waiters()
        try:
            if not await self._runtime.wait(grant, deadline.remaining_seconds):
                raise deadline.create_error("this client's earlier calls were still in flight")
            yield
        finally:
            with self._lock:
                if not grant.cancel():  # it was granted
                    self._available_bytes += byte_count
                self._grant_waiters()

    def _grant_waiters(self) -> None:
        while self._waiters:
            byte_count, grant = self._waiters[0]
            if not grant.cancelled():
                if byte_count > self._available_bytes:
                    return
                self._available_bytes -= byte_count
                grant.set_result(None)
            self._waiters.popleft()
