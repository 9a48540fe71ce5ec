"""Reading of a call's messages under the server's byte budget."""

import asyncio
from typing import Any

from google.protobuf.message import DecodeError
from grpc.aio import EOF, ServicerContext

from shapestream_core.errors import InvalidInputError
from shapestream_core.limits import MIB
from shapestream_server.scheduling.admission import ByteBudget, CapacityError, Reservation
from shapestream_server.scheduling.memory_guard import MemoryGuard

FLOW_CONTROL_BYTES = MIB // 4
"""The bytes that gRPC buffers per unread stream. A call needs no reservation below this."""

_FIRST_READ_SECONDS = 0.05
_LATER_READ_SECONDS = 0.5


class MessageReader[Request]:
    """gRPC reveals a message's size only after buffering all of it, so the size is predicted.

    The prediction is the size of the call's previous message, or the size limit for its first. It
    expires if no message arrives and memory is not growing, so idle streams do not hold the budget.
    """

    def __init__(
        self,
        context: ServicerContext,
        request_type: Any,
        client_id: str,
        budget: ByteBudget,
        guard: MemoryGuard,
        max_bytes: int,
    ) -> None:
        self._context, self._request_type = context, request_type
        self.client_id, self._budget, self._guard = client_id, budget, guard
        self._task: asyncio.Task[Any] | None = None
        self._expiry: asyncio.TimerHandle | None = None
        self._is_aborted = False
        self._expected_bytes, self._expiry_seconds = max_bytes, _FIRST_READ_SECONDS

    async def read(self, queued_bytes: int) -> tuple[Request, int, Reservation] | None:
        """Return the next message, its size and a reservation to release; None at the end.

        `queued_bytes` is the size of the call's earlier messages that await a response.
        """
        reservation = Reservation(self._budget, self.client_id)
        try:
            if max(self._expected_bytes, queued_bytes) > FLOW_CONTROL_BYTES:
                await self._budget.acquire(reservation, self._expected_bytes)
                self._schedule_expiry(reservation, -1)
            content = await self._read_bytes()
            request = None if content is EOF else self._parse(content)
        except BaseException:
            reservation.resize(0)
            raise
        finally:
            if self._expiry:
                self._expiry.cancel()
                self._expiry = None
        size = 0 if request is None else len(content)
        reservation.resize(size if max(size, queued_bytes) > FLOW_CONTROL_BYTES else 0)
        self._expected_bytes, self._expiry_seconds = size, _LATER_READ_SECONDS
        return None if request is None else (request, size, reservation)

    def abort(self) -> None:
        """Make the read in progress raise `CapacityError`."""
        if self._task and not self._is_aborted:
            self._is_aborted = True
            self._task.cancel()

    def _schedule_expiry(self, reservation: Reservation, resident_bytes: int) -> None:
        """Release `reservation` after an interval in which memory stays at `resident_bytes`."""

        def expire_if_idle() -> None:
            if (current := self._guard.get_resident_bytes()) > resident_bytes + FLOW_CONTROL_BYTES:
                self._schedule_expiry(reservation, current)
            else:
                reservation.resize(0)

        self._expiry = asyncio.get_running_loop().call_later(self._expiry_seconds, expire_if_idle)

    async def _read_bytes(self) -> Any:
        self._task = asyncio.current_task()
        self._guard.add_read(self)
        try:
            return await self._context.read()
        except asyncio.CancelledError:
            if self._is_aborted and self._task and not self._task.uncancel():
                raise CapacityError("the server is low on memory for uploads; retry") from None
            raise
        finally:
            self._guard.remove_read(self)
            self._task = None

    def _parse(self, content: bytes) -> Request:
        try:
            request: Request = self._request_type.FromString(content)
        except DecodeError:
            name = self._request_type.DESCRIPTOR.name
            raise InvalidInputError(f"the message is not a valid {name}") from None
        return request
