"""Admission control: calls are counted, and their bytes reserved, before a message is read.

Both budgets use a dynamic threshold: a client may hold no more than remains free. One client can
therefore take half of a budget, and n greedy clients leave 1 / (n + 1) of it for others.
"""

import asyncio
from collections import Counter, deque

from shapestream_core.errors import LimitError

_NEW_CLIENT_HEADROOM = 1.25
"""A client that holds no bytes may exceed the budget by this factor."""
_MIN_CONCURRENT_READS = 8
"""No read reserves more than this fraction of the budget, however small that is."""


class CapacityError(LimitError):
    """The server is at capacity. Unlike other limit errors, a retry can succeed."""


class CallCounter:
    def __init__(self, max_calls: int) -> None:
        self._max_calls, self._open_count = max_calls, 0
        self._client_counts: Counter[str] = Counter()

    def acquire(self, client_id: str) -> None:
        """Count a new call, or raise `CapacityError`."""
        if (client_count := self._client_counts[client_id]) >= self._max_calls - self._open_count:
            raise CapacityError(
                f"the server has {self._open_count} of at most {self._max_calls} calls open, "
                f"{client_count} of them from this client; close some, or increase --open-calls"
            )
        self._client_counts[client_id] += 1
        self._open_count += 1

    def release(self, client_id: str) -> None:
        self._open_count -= 1
        self._client_counts[client_id] -= 1
        if not self._client_counts[client_id]:
            del self._client_counts[client_id]


class Reservation:
    """Bytes of a `ByteBudget`."""

    def __init__(self, budget: ByteBudget, client_id: str) -> None:
        self._budget, self.client_id, self.byte_count = budget, client_id, 0

    def resize(self, byte_count: int) -> None:
        """Hold `byte_count` bytes instead, even beyond the budget. 0 releases the reservation."""
        change, self.byte_count = byte_count - self.byte_count, byte_count
        if change:
            self._budget.add_usage(self.client_id, change)


class ByteBudget:
    """A call whose bytes do not fit waits, and flow control then slows its client."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes, self.used_bytes = max_bytes, 0
        self._client_bytes: Counter[str] = Counter()
        self._waiters: dict[str, deque[tuple[Reservation, int, asyncio.Future[None]]]] = {}

    async def acquire(self, reservation: Reservation, byte_count: int) -> None:
        """Wait until `byte_count` fits, and resize the empty `reservation` to it."""
        byte_count = min(byte_count, self._max_bytes // _MIN_CONCURRENT_READS)
        if not self._waiters and self._fits(reservation, byte_count):
            reservation.resize(byte_count)
            return
        granted = asyncio.get_running_loop().create_future()
        waiters = self._waiters.setdefault(reservation.client_id, deque())
        waiters.append((reservation, byte_count, granted))
        self._grant_waiters()
        try:
            await granted
        except asyncio.CancelledError:
            self._grant_waiters()
            raise

    def add_usage(self, client_id: str, byte_count: int) -> None:
        self.used_bytes += byte_count
        self._client_bytes[client_id] += byte_count
        if not self._client_bytes[client_id]:
            del self._client_bytes[client_id]
        if byte_count < 0 and self._waiters:
            self._grant_waiters()

    def _fits(self, reservation: Reservation, byte_count: int) -> bool:
        client_bytes = self._client_bytes[reservation.client_id]
        if not client_bytes:
            return self.used_bytes + byte_count <= _NEW_CLIENT_HEADROOM * self._max_bytes
        return client_bytes + byte_count <= self._max_bytes - self.used_bytes

    def _grant_waiters(self) -> None:
        """Serve the clients that hold the least first; those that hold nothing in FIFO order."""
        for client_id in sorted(self._waiters, key=self._client_bytes.__getitem__):
            waiters = self._waiters[client_id]
            while waiters and (waiters[0][2].cancelled() or self._fits(*waiters[0][:2])):
                reservation, byte_count, granted = waiters.popleft()
                if not granted.cancelled():
                    reservation.resize(byte_count)
                    granted.set_result(None)
            if not waiters:
                del self._waiters[client_id]
            elif not self._client_bytes[client_id]:
                return  # smaller reads must not overtake this one
