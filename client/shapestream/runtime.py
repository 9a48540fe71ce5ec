"""The two ways to wait: by blocking the thread, or on an asyncio event loop.

The client's logic is written once, as coroutines that wait only through a `Runtime`. With
`BlockingRuntime` they never suspend, so `run_blocking` completes them without an event loop.
"""

import asyncio
import math
import time
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    Callable,
    Coroutine,
    Generator,
    Iterable,
)
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, Protocol

import numpy as np

from shapestream_core.errors import DeadlineExceededError, InvalidInputError

type Inputs[Item] = Iterable[Item] | AsyncIterable[Item]

_END: Any = object()


class Deadline:
    """The end of a timeout in seconds, which starts now. A timeout of None never ends."""

    def __init__(self, timeout: float | None = None) -> None:
        self._timeout = validate_timeout(timeout)
        self._end = time.monotonic() + (self._timeout or 0)

    @property
    def remaining_seconds(self) -> float | None:
        return None if self._timeout is None else max(self._end - time.monotonic(), 0)

    def create_error(self, cause: str = "") -> DeadlineExceededError:
        """Return the error for this deadline; `cause` says what delayed the result, if known."""
        message = f"no result within the timeout of {self._timeout} s"
        return DeadlineExceededError(f"{message}: {cause}" if cause else message)


def validate_timeout(timeout: float | None) -> float | None:
    """Return `timeout`, or None if it is infinite; raise `InvalidInputError` unless positive."""
    if timeout is not None and not timeout > 0:
        raise InvalidInputError(f"timeout must be a positive number of seconds, not {timeout}")
    return None if timeout == math.inf else timeout


class Runtime(Protocol):
    async def sleep(self, seconds: float) -> None: ...

    async def wait(self, future: Future[Any], timeout: float | None) -> bool:
        """Return whether `future` is done within `timeout` seconds. This never cancels it."""

    async def offload[Result](self, function: Callable[..., Result], *args: Any) -> Result:
        """Call a `function` that blocks or computes for long, without stalling an event loop."""

    def iterate[Item](
        self, inputs: Inputs[Item], close: Callable[[], None] | None = None
    ) -> AsyncGenerator[Item]:
        """Yield `inputs`, whose reads may block. `close` runs last, and never during a read."""


class BlockingRuntime:
    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def wait(self, future: Future[Any], timeout: float | None) -> bool:
        with suppress(TimeoutError):
            future.exception(timeout)
        return future.done()

    async def offload[Result](self, function: Callable[..., Result], *args: Any) -> Result:
        return function(*args)

    async def iterate[Item](
        self, inputs: Inputs[Item], close: Callable[[], None] | None = None
    ) -> AsyncGenerator[Item]:
        if isinstance(inputs, AsyncIterable) and not isinstance(inputs, Iterable):
            raise InvalidInputError("Client cannot read an async iterable; use AsyncClient")
        try:
            for item in inputs:
                yield item
        finally:
            if close:
                close()


class AsyncioRuntime:
    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def wait(self, future: Future[Any], timeout: float | None) -> bool:
        if future.done() or timeout == 0:
            return future.done()
        loop, is_done = asyncio.get_running_loop(), asyncio.Event()

        def notify_loop(_: object) -> None:
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(is_done.set)

        future.add_done_callback(notify_loop)
        with suppress(TimeoutError):
            await asyncio.wait_for(is_done.wait(), timeout)
        return future.done()

    async def offload[Result](self, function: Callable[..., Result], *args: Any) -> Result:
        return await asyncio.to_thread(function, *args)

    async def iterate[Item](
        self, inputs: Inputs[Item], close: Callable[[], None] | None = None
    ) -> AsyncGenerator[Item]:
        # Each source has its own thread, as a camera's reads would occupy a shared pool.
        loop, thread = asyncio.get_running_loop(), ThreadPoolExecutor(1, "shapestream-source")
        try:
            if isinstance(inputs, AsyncIterable):
                async for item in inputs:
                    yield item
            elif is_in_memory(inputs):
                for item in inputs:
                    yield item
            else:
                iterator = iter(inputs)
                while (
                    item := await loop.run_in_executor(thread, next, iterator, _END)
                ) is not _END:
                    yield item
        finally:
            if close:
                thread.submit(close)
            thread.shutdown(wait=False)


def is_in_memory(inputs: object) -> bool:
    """Return whether `inputs` is a collection that can be iterated without waiting."""
    return isinstance(inputs, list | tuple | np.ndarray)


def run_blocking[Result](coroutine: Coroutine[Any, Any, Result]) -> Result:
    """Run a coroutine that waits only through `BlockingRuntime`, and return its result."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        result: Result = stop.value
        return result
    raise RuntimeError("a coroutine of the blocking client was suspended")


def iterate_blocking[Item](generator: AsyncGenerator[Item]) -> Generator[Item]:
    """Yield the items of an async generator that waits only through `BlockingRuntime`."""
    try:
        while True:
            try:
                item = run_blocking(generator.asend(None))
            except StopAsyncIteration:
                return
            yield item
    finally:
        run_blocking(generator.aclose())
