"""Runs the batch scheduler on the event loop, one bounded slice at a time."""

import asyncio
import selectors
from collections import Counter
from collections.abc import Callable, Hashable
from time import perf_counter
from typing import Any

from shapestream_core.errors import DeviceError
from shapestream_inference.scheduling.operations import SLICE_SECONDS, Worker
from shapestream_inference.scheduling.scheduler import Job, Scheduler, SchedulerConfig, Slice

_CALLBACKS_PER_EVENT = 3
"""The loop iterations that a gRPC event takes to reach its handler."""


class ServerEventLoop(asyncio.SelectorEventLoop):
    """The event loop that `Dispatcher` runs on."""

    def __init__(self) -> None:
        self._io_selector = selectors.DefaultSelector()
        super().__init__(self._io_selector)

    def has_pending_io(self) -> bool:
        return bool(self._io_selector.select(0))


class Dispatcher:
    """Between slices, the event loop handles I/O, cancellation, deadlines and shutdown.

    A batch for the GPU, or an operation too long for a slice, executes on its worker thread while
    the loop prepares others.
    """

    def __init__(
        self,
        config: SchedulerConfig,
        on_device_error: Callable[[DeviceError], object],
        on_slice: Callable[[Slice], object] | None = None,
    ) -> None:
        loop = asyncio.get_running_loop()
        assert isinstance(loop, ServerEventLoop)
        self._scheduler, self._loop = Scheduler(config), loop
        self._on_device_error, self._on_slice = on_device_error, on_slice
        self._in_flight: Counter[Worker] = Counter()
        self._is_scheduled = False

    def submit(self, job: Job[Any], client_id: Hashable) -> None:
        """Queue `job`. Its `on_done` is called on the event loop."""
        self._scheduler.submit(job, client_id)
        self._schedule()

    def cancel(self, job: Job[Any]) -> None:
        self._scheduler.cancel(job)
        self._schedule()

    def _schedule(self, min_iterations: int = 0) -> None:
        if not self._is_scheduled:
            self._is_scheduled = True
            self._loop.call_soon(self._run_after_io, perf_counter() + SLICE_SECONDS, min_iterations)

    def _run_after_io(self, deadline: float, min_iterations: int) -> None:
        """Let the loop handle pending I/O first, for at most one slice.

        Messages that arrived together then share a batch. Also, gRPC needs one loop iteration per
        event, and stalls all calls once a few hundred are outstanding.
        """
        if (min_iterations > 0 or self._loop.has_pending_io()) and perf_counter() < deadline:
            self._loop.call_soon(self._run_after_io, deadline, min_iterations - 1)
        else:
            self._run_slices()

    def _run_slices(self) -> None:
        self._is_scheduled, deadline = False, perf_counter() + SLICE_SECONDS
        while batch := self._scheduler.take_slice(self._in_flight):
            batch.prepare()
            if (worker := batch.worker) is None:
                batch.execute()
                self._complete(batch)
            else:
                self._in_flight[worker] += 1
                worker.executor.submit(self._execute_on_worker, batch, worker)
            if perf_counter() > deadline:
                self._schedule(_CALLBACKS_PER_EVENT)
                return

    def _execute_on_worker(self, batch: Slice, worker: Worker) -> None:
        batch.execute()
        self._loop.call_soon_threadsafe(self._complete_from_worker, batch, worker)

    def _complete_from_worker(self, batch: Slice, worker: Worker) -> None:
        self._in_flight[worker] -= 1
        if isinstance(batch.error, DeviceError):
            self._on_device_error(batch.error)
        self._complete(batch)
        self._schedule()

    def _complete(self, batch: Slice) -> None:
        self._scheduler.complete(batch)
        if self._on_slice:
            self._on_slice(batch)
