"""A response message and the inference jobs that fill it."""

import asyncio
import logging
from collections.abc import Hashable
from time import perf_counter
from typing import Any

from shapestream_core.errors import DeviceError, ShapeStreamError
from shapestream_inference.scheduling.scheduler import Job
from shapestream_proto.v1 import landmarks_pb2 as pb
from shapestream_server.observability import metrics
from shapestream_server.rpc.messages import write_error
from shapestream_server.scheduling.admission import Reservation
from shapestream_server.scheduling.dispatcher import Dispatcher

_logger = logging.getLogger(__name__)

type Target = pb.Result | pb.PackedFaces
"""The part of a response that one job fills."""


class PendingResponse[Message]:
    def __init__(self, message: Message, jobs: dict[Job[None], Target]) -> None:
        self.message, self._jobs = message, jobs
        self.reservation: Reservation | None = None
        """The request's bytes, which are released when its jobs end."""
        self._dispatcher: Dispatcher | None = None
        self._waiter: asyncio.Future[None] | None = None
        self._device_error: DeviceError | None = None

    def start(self, dispatcher: Dispatcher, client_id: Hashable) -> None:
        """Submit the jobs, unless they have been submitted."""
        if self._dispatcher is None:
            self._dispatcher = dispatcher
            for job in self._jobs:
                job.on_done = self._finish_job
                dispatcher.submit(job, client_id)
            if not self._jobs:
                self.cancel()

    async def wait(self) -> Message:
        """Return the finished message. A `DeviceError` is raised, so that the client reconnects."""
        if self._jobs:
            self._waiter = asyncio.get_running_loop().create_future()
            try:
                await self._waiter
            finally:
                self.cancel()
        if self._device_error:
            raise self._device_error
        return self.message

    def cancel(self) -> None:
        """Drop the unfinished jobs, and release the request's bytes."""
        if self._dispatcher:
            for job in self._jobs:
                self._dispatcher.cancel(job)
        self._jobs.clear()
        if self.reservation:
            self.reservation.resize(0)

    def _finish_job(self, job: Job[Any]) -> None:
        target = self._jobs.pop(job)
        if isinstance(job.error, DeviceError):
            self._device_error = job.error
        elif job.error is not None:
            target.Clear()
            report_error(target.error, job.error)
        else:
            times = target.times
            times.pipeline_ms = max(1000 * job.busy_seconds - times.decode_ms, 0)
            times.queue_ms = max(1000 * (perf_counter() - job.submitted_at - job.busy_seconds), 0)
            metrics.count_result(target)
        job.error = None  # its traceback references the request
        if not self._jobs:
            self.cancel()
            if self._waiter and not self._waiter.done():
                self._waiter.set_result(None)


def report_error(message: pb.Error, error: Exception) -> None:
    """Write `error` to `message` and count it. An unexpected error's details are only logged."""
    if not isinstance(error, ShapeStreamError):
        _logger.error("An inference job failed.", exc_info=error)
        error = ShapeStreamError(f"the server failed on this input ({type(error).__name__})")
    write_error(message, error)
    metrics.ERRORS.labels(error.status).inc()
