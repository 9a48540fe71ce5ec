"""A last-resort bound on the memory of partly received messages.

gRPC buffers a whole message before it reveals its size, so admission can only predict that size.
Many slow uploads of unexpectedly large messages could still exhaust memory. They are visible only
in the resident set size, which this guard polls.
"""

import asyncio
import ctypes
import logging
import platform
from collections import Counter
from typing import NoReturn, Protocol

import psutil

from shapestream_core.limits import MIB

_POLL_SECONDS = 0.05
_logger = logging.getLogger(__name__)


class PendingRead(Protocol):
    client_id: str

    def abort(self) -> None: ...


class MemoryGuard:
    def __init__(self, max_unguarded_reads: int) -> None:
        """Memory is polled only while more than `max_unguarded_reads` are in progress."""
        self._max_unguarded_reads, self._is_active = max_unguarded_reads, asyncio.Event()
        self._pending_reads: dict[PendingRead, None] = {}
        self._process = psutil.Process()

    def add_read(self, read: PendingRead) -> None:
        self._pending_reads[read] = None
        if len(self._pending_reads) > self._max_unguarded_reads:
            self._is_active.set()

    def remove_read(self, read: PendingRead) -> None:
        del self._pending_reads[read]

    def get_resident_bytes(self) -> int:
        return self._process.memory_info().rss

    async def enforce_limit(self, max_growth_bytes: int) -> NoReturn:
        """Abort pending reads whenever memory has grown by over `max_growth_bytes` from now."""
        _release_freed_memory()
        limit, shed_at = self.get_resident_bytes() + max_growth_bytes, 0
        while True:
            if len(self._pending_reads) <= self._max_unguarded_reads:
                self._is_active.clear()
                await self._is_active.wait()
            await asyncio.sleep(_POLL_SECONDS)
            if (resident := self.get_resident_bytes()) <= limit:
                shed_at = 0
                continue
            _release_freed_memory()
            # Memory that stays high without growing is not held by uploads.
            if (resident := self.get_resident_bytes()) > max(limit, shed_at + MIB):
                _logger.warning("Memory is at %d MiB; aborting uploads.", resident // MIB)
                self._shed_reads()
                shed_at = resident

    def _shed_reads(self) -> None:
        """Abort half of the reads, starting with the clients that have the most."""
        counts = Counter(read.client_id for read in self._pending_reads)
        reads = sorted(self._pending_reads, key=lambda read: -counts[read.client_id])
        for read in reads[: (len(reads) + 1) // 2]:
            read.abort()


def _release_freed_memory() -> None:
    """Return freed heap blocks to the operating system, since glibc keeps them resident."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
