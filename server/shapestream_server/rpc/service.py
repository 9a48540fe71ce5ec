"""The handlers of the `Landmarks` gRPC service."""

import asyncio
import time
import uuid
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, NamedTuple

import grpc
from grpc.aio import ServicerContext

from shapestream_core.errors import InvalidInputError, ShapeStreamError, UnavailableError
from shapestream_core.limits import MIB, Limits
from shapestream_inference.backends.sessions import RUNTIME_CLOCK
from shapestream_inference.model_repository import ModelRepository
from shapestream_proto.v1 import landmarks_pb2 as pb
from shapestream_server.observability import metrics
from shapestream_server.rpc import validation
from shapestream_server.rpc.access import ClientIdentifier
from shapestream_server.rpc.messages import describe_repository
from shapestream_server.rpc.reader import FLOW_CONTROL_BYTES, MessageReader
from shapestream_server.rpc.responses import PendingResponse
from shapestream_server.scheduling.admission import ByteBudget, CallCounter, CapacityError
from shapestream_server.scheduling.bounded_queue import BoundedQueue
from shapestream_server.scheduling.dispatcher import Dispatcher
from shapestream_server.scheduling.memory_guard import MemoryGuard

SERVICE_NAME: str = pb.DESCRIPTOR.services_by_name["Landmarks"].full_name

_RETRY_METADATA = (("retry-after-ms", "50"),)
# How far each type of stream is read ahead of its responses, in messages and in bytes.
_LOCATE_READ_AHEAD = (32, FLOW_CONTROL_BYTES)
_CROPS_READ_AHEAD = (256, 8 * MIB)
_TRACK_READ_AHEAD = (8, FLOW_CONTROL_BYTES)


class _Call(NamedTuple):
    repository: ModelRepository
    client_id: str
    reader: MessageReader[Any]


class LandmarksService:
    def __init__(self, dispatcher: Dispatcher, clients: ClientIdentifier, limits: Limits) -> None:
        self._dispatcher, self._clients, self._limits = dispatcher, clients, limits
        self._calls, self._budget = CallCounter(limits.open_calls), ByteBudget(limits.waiting_bytes)
        self._guard = MemoryGuard(2 * limits.waiting_bytes // limits.message_bytes)
        self._repository: ModelRepository | None = None
        self._unavailable_reason = "the server is still loading its models"
        self._call_timeouts: set[asyncio.Timeout] = set()
        self._reader_tasks: set[asyncio.Task[None]] = set()

    def create_handler(self) -> grpc.GenericRpcHandler:
        """Every method is registered as a stream of bytes, so admission precedes any buffering."""
        methods = {
            "Describe": self._describe,
            "Locate": self._locate,
            "LocateStream": self._locate_stream,
            "LocateCrops": self._locate_crops,
            "Track": self._track,
        }
        handlers = {name: grpc.stream_stream_rpc_method_handler(m) for name, m in methods.items()}
        return grpc.method_handlers_generic_handler(SERVICE_NAME, handlers)

    def start_serving(self, repository: ModelRepository) -> None:
        """Accept calls. The process's memory may now grow by `Limits.max_memory_growth`."""
        self._repository = repository
        self._guard_task = asyncio.create_task(
            self._guard.enforce_limit(self._limits.max_memory_growth)
        )
        self._description = describe_repository(repository)
        self._description.usage.worker_id = uuid.uuid4().hex

    def drain(self, seconds: float) -> None:
        """Reject new calls, and end open ones with UNAVAILABLE.

        A call first has `seconds` to respond to what it has read.
        """
        for timeout in self._call_timeouts:
            timeout.reschedule(asyncio.get_running_loop().time() + seconds)
        self._repository = None
        self._unavailable_reason = "the server is shutting down; reconnect"
        for task in self._reader_tasks:
            task.cancel()

    async def _describe(self, _: object, context: ServicerContext) -> None:
        async with self._admit(context, pb.DescribeRequest):
            usage = self._description.usage
            usage.cpu_seconds = time.process_time()
            usage.runtime_cpu_seconds = RUNTIME_CLOCK.cpu_seconds
            await context.write(self._description.SerializeToString())

    async def _locate(self, _: object, context: ServicerContext) -> None:
        async with self._admit(context, pb.LocateRequest) as call:
            accept = partial(validation.accept_locate_request, call.repository)
            if (received := await self._read_request(call, accept)) is None:
                raise InvalidInputError("the call has no request message")
            received[0].start(self._dispatcher, (call.client_id, False))
            await context.write((await received[0].wait()).SerializeToString())

    async def _locate_stream(self, _: object, context: ServicerContext) -> None:
        async with self._admit(context, pb.LocateRequest) as call:
            accept = partial(validation.accept_streamed_locate_request, call.repository)
            await self._serve_stream(context, call, accept, _LOCATE_READ_AHEAD)

    async def _locate_crops(self, _: object, context: ServicerContext) -> None:
        async with self._admit(context, pb.CropBatch) as call:
            accept = partial(validation.accept_crop_batch, call.repository)
            await self._serve_stream(context, call, accept, _CROPS_READ_AHEAD)

    async def _track(self, _: object, context: ServicerContext) -> None:
        session: validation.TrackSession | None = None
        is_live, next_index = False, 0

        def accept(request: pb.TrackRequest) -> PendingResponse[pb.TrackResponse]:
            nonlocal session, is_live
            if session is None:
                session = validation.TrackSession(call.repository, request.settings)
                is_live = request.settings.live
            return session.accept_frame(request)

        def count_skipped_frames(response: pb.TrackResponse) -> None:
            nonlocal next_index
            if skipped := response.index - next_index:
                response.skipped = skipped
                metrics.SKIPPED_FRAMES.inc(skipped)
            next_index = response.index + 1

        async with self._admit(context, pb.TrackRequest) as call:
            await self._serve_stream(
                context, call, accept, _TRACK_READ_AHEAD, lambda: is_live, count_skipped_frames
            )

    @asynccontextmanager
    async def _admit(self, context: ServicerContext, request_type: type) -> AsyncIterator[_Call]:
        """Count a call for its duration, and end it with the status of any `ShapeStreamError`."""
        try:
            if self._repository is None:
                raise UnavailableError(self._unavailable_reason)
            self._calls.acquire(client_id := self._clients.get_client_id(context))
            metrics.OPEN_CALLS.inc()
            timeout = asyncio.timeout(None)
            try:
                reader = MessageReader[Any](
                    context,
                    request_type,
                    client_id,
                    self._budget,
                    self._guard,
                    self._limits.message_bytes,
                )
                async with timeout:
                    self._call_timeouts.add(timeout)
                    yield _Call(self._repository, client_id, reader)
            except TimeoutError:
                raise UnavailableError(self._unavailable_reason) from None
            finally:
                self._call_timeouts.discard(timeout)
                self._calls.release(client_id)
                metrics.OPEN_CALLS.dec()
        except ShapeStreamError as error:
            metrics.ERRORS.labels(error.status).inc()
            metadata = _RETRY_METADATA if isinstance(error, CapacityError) else ()
            await context.abort(grpc.StatusCode[error.status], str(error), metadata)

    async def _read_request(
        self, call: _Call, accept: Callable[[Any], PendingResponse[Any]], queued_bytes: int = 0
    ) -> tuple[PendingResponse[Any], int] | None:
        """Return the response to the next message and that message's size; None at the end."""
        if (received := await call.reader.read(queued_bytes)) is None:
            return None
        request, size, reservation = received
        try:
            response = accept(request)
        except BaseException:
            reservation.resize(0)
            raise
        response.reservation = reservation
        return response, size

    async def _serve_stream(
        self,
        context: ServicerContext,
        call: _Call,
        accept: Callable[[Any], PendingResponse[Any]],
        read_ahead: tuple[int, int],
        is_live: Callable[[], bool] | None = None,
        before_write: Callable[[Any], None] | None = None,
    ) -> None:
        """Read requests on a separate task, and write their responses in order.

        `is_live` is given for video. While it returns true, only the newest request waits.
        """
        queue = BoundedQueue[PendingResponse[Any]](*read_ahead)
        # Video is scheduled as a separate client, so that bulk requests do not delay it.
        client_key = (call.client_id, is_live is not None)

        async def read_requests() -> None:
            while received := await self._read_request(call, accept, queue.byte_count):
                if is_live and is_live():
                    for stale in queue.clear():
                        stale.cancel()
                    queue.put(*received)
                else:
                    received[0].start(self._dispatcher, client_key)
                    queue.put(*received)
                    if queue.is_full:
                        await queue.wait_for_capacity()
                del received  # an idle stream holds no message

        reader = asyncio.create_task(read_requests())
        reader.add_done_callback(lambda _: queue.close())
        self._reader_tasks.add(reader)
        try:
            while pending := await queue.get():
                pending.start(self._dispatcher, client_key)
                response = await pending.wait()
                if before_write:
                    before_write(response)
                await context.write(response.SerializeToString())
                del pending, response
            if reader.cancelled():
                raise UnavailableError(self._unavailable_reason)
            reader.result()
        finally:
            reader.cancel()
            self._reader_tasks.discard(reader)
            for unfinished in queue.clear():
                unfinished.cancel()
