"""Unit tests of the byte budget, the call counter and the memory guard."""

import asyncio
import mmap

import pytest

from shapestream_server.rpc.reader import MessageReader
from shapestream_server.scheduling.admission import (
    ByteBudget,
    CallCounter,
    CapacityError,
    Reservation,
)
from shapestream_server.scheduling.memory_guard import MemoryGuard


def test_greedy_clients_leave_calls_for_a_new_one():
    counter, counts = CallCounter(64), []
    for client_id in "abc":
        counts.append(0)
        with pytest.raises(CapacityError, match="from this client"):
            while True:
                counter.acquire(client_id)
                counts[-1] += 1
    assert counts == [32, 16, 8]


def test_released_bytes_go_to_the_waiting_client_that_holds_the_least():
    async def run():
        budget = ByteBudget(800)
        held = {client_id: Reservation(budget, client_id) for client_id in "abc"}
        for client_id, byte_count in zip("abc", (100, 450, 440), strict=True):
            held[client_id].resize(byte_count)
        waiters = {
            client_id: asyncio.create_task(budget.acquire(Reservation(budget, client_id), 100))
            for client_id in ("a", "cancelled", "new")
        }
        await asyncio.sleep(0)
        waiters["cancelled"].cancel()
        held["c"].resize(0)
        await asyncio.sleep(0)
        assert (waiters["new"].done(), waiters["a"].done()) == (True, False)
        assert budget.used_bytes == 650

    asyncio.run(run())


def test_small_reads_do_not_overtake_a_new_call():
    async def run():
        budget = ByteBudget(800)
        cameras = [Reservation(budget, f"camera {n}") for n in range(49)]
        for reservation in cameras:
            await budget.acquire(reservation, 20)
        new_call = asyncio.create_task(budget.acquire(Reservation(budget, "new"), 100))
        next_frames = []
        for reservation in cameras[:5]:
            await asyncio.sleep(0)
            reservation.resize(0)
            next_frames.append(asyncio.create_task(budget.acquire(reservation, 20)))
        await asyncio.sleep(0)
        assert new_call.done()

    asyncio.run(run())


def test_memory_guard_aborts_the_uploads_of_the_client_with_the_most():
    class StalledContext:
        async def read(self):
            await asyncio.Event().wait()

    async def run():
        guard, budget = MemoryGuard(2), ByteBudget(1 << 30)
        reads = [
            asyncio.create_task(
                MessageReader(StalledContext(), None, name, budget, guard, 1).read(0)
            )
            for name in ("camera", "flood", "flood", "flood")
        ]
        guard_task = asyncio.create_task(guard.enforce_limit(16 << 20))
        done, _ = await asyncio.wait(reads, timeout=0.15)
        assert not done
        with mmap.mmap(-1, 64 << 20) as uploads:
            uploads.write(bytes(64 << 20))
            await asyncio.wait(reads, timeout=30, return_when=asyncio.FIRST_COMPLETED)
        guard_task.cancel()
        assert [read.done() for read in reads] == [False, True, True, False]
        assert all(isinstance(read.exception(), CapacityError) for read in reads[1:3])

    asyncio.run(run())
