"""Retries, timeouts and throttling, with faults injected between the client and a real server."""

import asyncio
import socket
import threading
import time

import numpy as np
import pytest

from fault_proxy import abort
from scenes import BOX, COLLINS, HOPPER, PIXELS, render_scene
from shapestream import (
    AsyncClient,
    DeadlineExceededError,
    InvalidInputError,
    LimitError,
    ShapeStreamError,
    UnavailableError,
)

IMAGE = PIXELS[COLLINS]
FULL = abort("RESOURCE_EXHAUSTED", "the server is full", retry_after_ms=1)
RESET = abort("INTERNAL", "Received RST_STREAM with error code 2")
LOST = abort("UNAVAILABLE")
# The status that grpc.aio reports when a write races with the end of its call.
FAILED_WRITE = abort("INTERNAL", "Internal error from Core")
TRANSIENT_FAULTS = {"full": FULL, "reset": RESET, "lost": LOST, "failed write": FAILED_WRITE}


@pytest.mark.parametrize("fault", TRANSIENT_FAULTS)
def test_transient_failure_is_retried(connect, proxy, fault):
    proxy.faults["Locate"] += [TRANSIENT_FAULTS[fault]] * 2
    assert len(connect(proxy.address).locate(IMAGE, [BOX])) == 1
    assert len(proxy.requests["Locate"]) == 3


@pytest.mark.parametrize(
    ("fault", "error_type", "attempt_count"),
    [
        (abort("INTERNAL", "a bug"), ShapeStreamError, 1),
        (abort("RESOURCE_EXHAUSTED", "a hard limit"), LimitError, 1),
        (RESET, UnavailableError, 3),
    ],
)
def test_request_that_causes_its_failure_is_not_retried_further(
    connect, proxy, fault, error_type, attempt_count
):
    proxy.faults["Locate"] += [fault] * 9
    with pytest.raises(error_type) as caught:
        connect(proxy.address).locate(IMAGE, [BOX])
    assert caught.type is error_type
    assert len(proxy.requests["Locate"]) == attempt_count


def test_retry_honors_the_servers_delay_and_ends_with_the_window(connect, proxy):
    proxy.faults["Locate"] += [abort("RESOURCE_EXHAUSTED", "full", retry_after_ms=5000)] * 9
    with pytest.raises(LimitError, match="full"):
        connect(proxy.address, reconnect_seconds=0.15).locate(IMAGE, [BOX])
    assert len(proxy.requests["Locate"]) <= 2


def test_loading_server_is_awaited_beyond_the_reconnect_window(connect, proxy):
    proxy.faults["Describe"] += [abort("UNAVAILABLE", "the server is still loading its models")] * 3
    assert connect(proxy.address, reconnect_seconds=0.001).describe().models[0].name == "fast"


def test_error_names_the_address_without_a_server(connect):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{reserved.getsockname()[1]}"
        with pytest.raises(UnavailableError, match=f"no ShapeStream server .* at {address}"):
            connect(address, reconnect_seconds=0.05)
        with pytest.raises(DeadlineExceededError, match=r"timeout of 0\.1 s"):
            connect(address, timeout=0.1)


@pytest.mark.parametrize("fault", TRANSIENT_FAULTS)
def test_stream_resends_the_requests_without_a_response(connect, proxy, fault):
    proxy.faults["LocateStream"] += [None, None, TRANSIENT_FAULTS[fault]] * 2
    counts = [index % 4 for index in range(12)]
    results = connect(proxy.address).locate_many([IMAGE] * 12, ([BOX] * count for count in counts))
    assert [len(faces) for faces in results] == counts


def test_tracker_continues_with_unused_ids_after_a_reconnection(connect, proxy):
    frame = render_scene((COLLINS, 150, 240), (HOPPER, 470, 240))
    proxy.faults["Track"] += [None, None, LOST]
    results = connect(proxy.address).track([frame] * 6)
    assert [[face.id for face in result.faces] for result in results] == [[0, 1]] * 2 + [[2, 3]] * 4


def test_tracker_recovers_after_an_outage_longer_than_the_window(connect, proxy):
    frame = render_scene((COLLINS, 150, 240))
    proxy.faults["Track"] += [None, LOST]
    with connect(proxy.address, reconnect_seconds=0).tracker(fps=30) as tracker:
        assert [face.id for face in tracker.update(frame)] == [0]
        tracker.send(frame)
        tracker.send(frame)
        for _ in range(2):
            with pytest.raises(UnavailableError):
                tracker.receive()
        assert [face.id for face in tracker.update(frame)] == [1]


def test_timeout_applies_to_calls_and_streams(connect, proxy):
    client = connect(proxy.address)
    for method in ("Locate", "LocateStream"):
        proxy.faults[method].append(proxy.stall)
    with pytest.raises(DeadlineExceededError, match=r"timeout of 0\.05 s"):
        client.locate(IMAGE, timeout=0.05)
    with pytest.raises(TimeoutError):
        next(client.locate_many([IMAGE], timeout=0.05, on_error=print))
    assert len(client.locate(IMAGE, timeout=30)) == 1


def test_timeout_ends_the_retries_and_names_their_cause(connect, proxy):
    proxy.faults["Locate"] += [abort("RESOURCE_EXHAUSTED", "full", retry_after_ms=5000)]
    with pytest.raises(DeadlineExceededError, match="full"):
        connect(proxy.address).locate(IMAGE, timeout=0.3)


@pytest.mark.parametrize("timeout", [0, -1, float("nan")])
def test_invalid_timeout_is_rejected(local_client, timeout):
    with pytest.raises(InvalidInputError, match="timeout must be a positive"):
        local_client.locate(IMAGE, timeout=timeout)


def test_timeout_interrupts_in_process_work(local_client):
    with pytest.raises(DeadlineExceededError):
        local_client.locate(IMAGE, [BOX] * 1000, timeout=0.01)
    with pytest.raises(DeadlineExceededError):
        next(local_client.locate_many([IMAGE], [[BOX] * 1000], timeout=0.01, on_error=print))


def test_late_result_after_a_timeout_is_not_given_to_the_next_frame(connect, proxy):
    proxy.faults["Track"].append(proxy.stall)
    with connect(proxy.address).tracker(timeout=0.5) as tracker:
        with pytest.raises(DeadlineExceededError):
            tracker.update(IMAGE, boxes=[])
        proxy.resume.set()
        assert len(tracker.update(IMAGE, boxes=[BOX])) == 1


def test_late_result_after_a_cancellation_is_not_given_to_the_next_frame(proxy):
    async def track():
        async with AsyncClient(proxy.address) as client, client.tracker() as tracker:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(tracker.update(IMAGE, boxes=[]), 0.2)
            proxy.resume.set()
            return await tracker.update(IMAGE, boxes=[BOX])

    proxy.faults["Track"].append(proxy.stall)
    assert len(asyncio.run(track())) == 1


def test_concurrent_calls_are_throttled_and_none_is_lost(proxy):
    image, lock, active_counts = np.pad(IMAGE, ((0, 568), (0, 1408), (0, 0))), threading.Lock(), [0]

    def count_active_calls(_context):
        with lock:
            active_counts.append(active_counts[-1] + 1)
        time.sleep(0.02)
        with lock:
            active_counts.append(active_counts[-1] - 1)

    async def locate_all():
        async with AsyncClient(proxy.address) as client:
            calls = [asyncio.create_task(client.locate(image, [BOX])) for _ in range(50)]
            await asyncio.sleep(0.01)
            for call in calls[::5]:  # cancelled calls must return their capacity
                call.cancel()
            return await asyncio.gather(*calls, return_exceptions=True)

    proxy.faults["Locate"] += [count_active_calls] * 50
    results = asyncio.run(locate_all())
    assert [len(faces) for index, faces in enumerate(results) if index % 5] == [1] * 40
    assert max(active_counts) <= 5  # 4 full-HD arrays, and one call that was cancelled in flight
