"""Pipelining: several requests are in flight, and results are delivered in order."""

import time
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from dataclasses import dataclass

from shapestream_core.limits import MIB


@dataclass(frozen=True)
class PipelineConfig:
    """The in-flight limits, and the trade-off between throughput and latency on a slow source.

    The source is read on the caller's thread, as it need not be thread-safe, so no result can be
    delivered during a read. Before each read, the pipeline therefore waits for pending results,
    within a time budget that slow reads replenish.
    """

    max_requests: int
    max_bytes: int
    initial_wait_seconds: float = 0.1
    """The budget before the source has shown its speed. The first result is always awaited."""
    slow_read_seconds: float = 0.01
    """A read that takes longer than this adds to the budget."""
    wait_fraction: float = 0.25
    """The part of a slow read's duration that is added, which bounds the loss of throughput."""
    max_wait_seconds: float = 1.0
    """The maximum budget."""


IMAGE_PIPELINE = PipelineConfig(max_requests=48, max_bytes=8 * MIB)
CROP_PIPELINE = PipelineConfig(max_requests=32, max_bytes=16 * MIB)
RECORDING_PIPELINE = PipelineConfig(max_requests=24, max_bytes=48 * MIB)
NO_PIPELINE = PipelineConfig(max_requests=1, max_bytes=0)


async def pipeline_requests[Item, Handle](
    items: AsyncGenerator[Item],
    send: Callable[[Item], Awaitable[tuple[Handle, int]]],
    config: PipelineConfig,
    poll: Callable[[Handle, float], Awaitable[bool]] | None = None,
) -> AsyncGenerator[Handle]:
    """Send `items` ahead, and yield each one's handle when its result should be received.

    `send` returns a handle and the request's size in bytes. For a source that may be slow, `poll`
    returns whether the oldest request's result is ready within a number of seconds. If `items` or
    `send` raises, the earlier handles are yielded first.
    """
    in_flight: deque[tuple[Handle, int]] = deque()
    in_flight_bytes, wait_budget, is_first = 0, config.initial_wait_seconds, True

    async def is_oldest_due() -> bool:
        nonlocal wait_budget, is_first
        if len(in_flight) >= config.max_requests or in_flight_bytes >= config.max_bytes:
            return True
        if poll is None:
            return False
        if is_first:
            is_first = False
            return True
        start_time = time.perf_counter()
        is_ready = await poll(in_flight[0][0], wait_budget)
        wait_budget = max(wait_budget - (time.perf_counter() - start_time), 0)
        return is_ready

    try:
        async with aclosing(items):
            read_start_time = time.perf_counter()
            async for item in items:
                read_seconds = time.perf_counter() - read_start_time
                if read_seconds > config.slow_read_seconds:
                    wait_budget += config.wait_fraction * read_seconds
                    wait_budget = min(wait_budget, config.max_wait_seconds)
                in_flight.append(await send(item))
                in_flight_bytes += in_flight[-1][1]
                while in_flight and await is_oldest_due():
                    handle, byte_count = in_flight.popleft()
                    in_flight_bytes -= byte_count
                    yield handle
                read_start_time = time.perf_counter()
    except Exception:
        for handle, _ in in_flight:
            yield handle
        raise
    for handle, _ in in_flight:
        yield handle
