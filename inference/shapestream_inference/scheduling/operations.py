"""The operations that a request's coroutine yields to the scheduler.

A request is written as sequential code that yields each expensive step as an `Operation`. The
scheduler batches the operations of different requests that share a `Stage`. Operations have no side
effects, so a failed batch can be repeated one operation at a time.
"""

import math
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

SLICE_SECONDS = 0.005
"""The target duration of one batch. It bounds how long one request can delay another."""

_MIN_BULK_COST = 8
MAX_INLINE_COST = 0.2
"""Host work up to this fraction of a slice runs inside the coroutine, without being scheduled."""


@dataclass(frozen=True, eq=False)
class Worker:
    """A thread for the batches that must not block an event loop."""

    executor: ThreadPoolExecutor
    min_queued_fill: float = math.inf
    """While a batch runs, one more is prepared and queued if it fills this fraction of its stage's
    capacity. A smaller one waits, since more operations will join it."""


HOST_WORKER = Worker(ThreadPoolExecutor(1, "host"))
BULK_HOST_WORKER = Worker(ThreadPoolExecutor(1, "bulk"))
"""For host work over `_MIN_BULK_COST`, so that a huge image does not delay 4K video."""
NETWORK_WORKER = Worker(ThreadPoolExecutor(1, "network"))
DEVICE_WORKER = Worker(ThreadPoolExecutor(1, "device"), min_queued_fill=0.25)
"""Runs every GPU session."""


class PreparedBatch(NamedTuple):
    execute: Callable[[], Any]
    """The expensive part, which may run on a worker."""
    finish: Callable[[Any], list[Any]]
    """Converts the result of `execute` to one output per input."""


class Stage(Protocol):
    """A function over a batch of inputs."""

    @property
    def capacity(self) -> float:
        """The maximum total `Operation.size` of a batch. A larger operation runs alone."""

    def get_worker(self, size: float) -> Worker | None:
        """Return the worker for an operation of `size`, or None if it may run on any thread."""

    def prepare(self, inputs: list[Any]) -> PreparedBatch: ...


class Operation(NamedTuple):
    stage: Stage
    input: Any
    size: float
    """In the units of `stage.capacity`."""


class MemoryReservation(NamedTuple):
    """Suspends a request until `byte_count` fits the memory budget; held until the request ends."""

    byte_count: int


type Steps[Result] = Generator[Operation | MemoryReservation, Any, Result]
"""A coroutine that yields operations, is sent their outputs, and returns `Result`."""


class _HostStage:
    """Calls one function per batch."""

    capacity = 0

    def get_worker(self, size: float) -> Worker | None:
        if size <= 1:
            return None
        return HOST_WORKER if size < _MIN_BULK_COST else BULK_HOST_WORKER

    def prepare(self, inputs: list[Callable[[], Any]]) -> PreparedBatch:
        (function,) = inputs
        return PreparedBatch(function, lambda output: [output])


_HOST_STAGE = _HostStage()


def call_on_host[Result](function: Callable[[], Result], cost: float) -> Steps[Result]:
    """Run CPU work that cannot be batched. `cost` is its approximate duration in slices."""
    if cost <= MAX_INLINE_COST:
        return function()
    result: Result = yield Operation(_HOST_STAGE, function, cost)
    return result


def run_steps[Result](steps: Steps[Result]) -> Result:
    """Run one request to completion on the calling thread, without a scheduler."""
    output = None
    while True:
        try:
            operation = steps.send(output)
        except StopIteration as stop:
            result: Result = stop.value
            return result
        output = None
        if isinstance(operation, Operation):
            execute, finish = operation.stage.prepare([operation.input])
            (output,) = finish(execute())
