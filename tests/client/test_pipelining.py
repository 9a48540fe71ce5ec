import itertools
import threading
import time
from contextlib import closing

import pytest

from scenes import BOX, COLLINS, PIXELS
from shapestream.pipelining import PipelineConfig, pipeline_requests
from shapestream.runtime import BlockingRuntime, iterate_blocking

IMAGE = PIXELS[COLLINS]


def get_in_flight_counts(sizes, config, poll=None):
    """Return the number of requests in flight as each result is delivered."""
    sent = []

    async def send(size):
        sent.append(size)
        return len(sent) - 1, size

    handles = pipeline_requests(BlockingRuntime().iterate(sizes), send, config, poll)
    return [len(sent) - index for index in iterate_blocking(handles)]


def test_requests_in_flight_are_bounded_by_count_and_by_bytes():
    config = PipelineConfig(max_requests=3, max_bytes=100)
    assert get_in_flight_counts([1] * 5, config) == [3, 3, 3, 2, 1]
    assert get_in_flight_counts([60] * 4, config) == [2, 2, 2, 1]
    assert get_in_flight_counts([500] * 2, config) == [1, 1]


def test_only_a_slow_source_makes_the_pipeline_wait_for_results():
    config = PipelineConfig(3, 100, initial_wait_seconds=0, slow_read_seconds=0.03)

    async def poll(_handle, seconds):
        return seconds > 0

    def read_slowly():
        for _ in range(4):
            time.sleep(0.04)
            yield 1

    assert get_in_flight_counts(iter([1] * 5), config, poll) == [1, 3, 3, 2, 1]
    assert get_in_flight_counts(read_slowly(), config, poll) == [1, 1, 1, 1]


@pytest.mark.parametrize("is_remote", [False, True])
def test_locate_many_does_not_hold_results_for_a_slow_source(connect, server, is_remote):
    client = connect(server.address if is_remote else None, token=server.token)
    events = []

    def read_slowly():
        for _ in range(3):
            events.append("read")
            yield IMAGE
            time.sleep(0.05)

    for _ in client.locate_many(read_slowly(), itertools.repeat([BOX])):
        events.append("result")
    assert events[:2] == ["read", "result"]
    assert sorted(events) == ["read"] * 3 + ["result"] * 3


def test_source_is_read_on_the_callers_thread(client):
    threads = set()

    def read_images():
        for _ in range(4):
            threads.add(threading.current_thread())
            yield IMAGE

    assert len(list(client.locate_many(read_images()))) == 4
    assert threads == {threading.current_thread()}


def test_fast_generator_is_read_ahead(client):
    read_count = 0

    def read_images():
        nonlocal read_count
        while True:
            read_count += 1
            yield IMAGE

    with closing(client.locate_many(read_images(), itertools.repeat([BOX] * 4))) as results:
        read_ahead = (read_count - count for count, _ in enumerate(results, 1))
        assert any(count >= 8 for count in itertools.islice(read_ahead, 1000))
