"""An asyncio FIFO queue that is bounded in both items and bytes."""

import asyncio
from collections import deque


class BoundedQueue[Item]:
    """For one producer task and one consumer task. The producer waits after `put`, not before."""

    def __init__(self, max_items: int, max_bytes: int) -> None:
        self._max_items, self._max_bytes = max_items, max_bytes
        self._items: deque[tuple[Item, int]] = deque()
        self.byte_count = 0
        self._is_closed = False
        self._changed = asyncio.Event()

    @property
    def is_full(self) -> bool:
        return len(self._items) >= self._max_items or self.byte_count >= self._max_bytes

    def put(self, item: Item, byte_count: int) -> None:
        self._items.append((item, byte_count))
        self.byte_count += byte_count
        self._changed.set()

    async def wait_for_capacity(self) -> None:
        while self.is_full:
            self._changed.clear()
            await self._changed.wait()

    async def get(self) -> Item | None:
        """Remove and return the oldest item; None once the queue is closed and empty."""
        while not self._items:
            if self._is_closed:
                return None
            self._changed.clear()
            await self._changed.wait()
        item, byte_count = self._items.popleft()
        self.byte_count -= byte_count
        self._changed.set()
        return item

    def clear(self) -> list[Item]:
        """Remove and return all items."""
        items = [item for item, _ in self._items]
        self._items.clear()
        self.byte_count = 0
        self._changed.set()
        return items

    def close(self) -> None:
        self._is_closed = True
        self._changed.set()
