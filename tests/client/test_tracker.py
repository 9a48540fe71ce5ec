import asyncio
import gc
import math

import pytest

from commands import wait_until
from scenes import BOX, COLLINS, PIXELS, render_scene
from shapestream import AsyncClient, Client, InvalidInputError
from shapestream.media.sources import Frame, Source

FRAME = render_scene((COLLINS, 300, 200))


def get_ids(faces):
    return [face.id for face in faces]


def test_tracker_continues_after_an_invalid_frame(client):
    with client.tracker() as tracker:
        with pytest.raises(InvalidInputError, match="send one first"):
            tracker.receive()
        tracker.update(FRAME)
        for invalid in (b"junk", "missing.jpg"):
            with pytest.raises(InvalidInputError):
                tracker.update(invalid)
            assert get_ids(tracker.update(FRAME)) == [0]
    with pytest.raises(InvalidInputError, match="closed"):
        tracker.update(FRAME)


def test_results_keep_their_order_when_sends_and_updates_are_mixed(client):
    with client.tracker(fps=30) as tracker:
        tracker.send(PIXELS[COLLINS], boxes=[BOX])
        tracker.send(PIXELS[COLLINS], boxes=[])
        assert len(tracker.update(PIXELS[COLLINS], boxes=[BOX] * 2)) == 1
        assert [len(tracker.receive()) for _ in range(2)] == [0, 2]
        assert len(tracker.update(PIXELS[COLLINS], boxes=[BOX] * 3)) == 3


@pytest.mark.parametrize("later_times", [[0.1, 0.13, 0.16], [None] * 3], ids=["given", "default"])
@pytest.mark.parametrize("outlier", [1e6, 1e18, 1e300])
def test_far_future_timestamp_does_not_affect_later_frames(client, outlier, later_times):
    with client.tracker(fps=30) as tracker:
        for time in (0, 0.03, outlier):
            tracker.update(FRAME, time)
        assert [len(tracker.update(FRAME, time)) for time in later_times] == [1, 1, 1]


def test_regions_resume_after_a_far_future_timestamp(proxy):
    with Client(proxy.address) as client, client.tracker() as tracker:
        for time in (0, 1e18, 0.1, 0.13):
            tracker.update(FRAME, time)
    contents = [request.picture.WhichOneof("content") for request in proxy.requests["Track"]]
    assert contents == ["encoded"] * 3 + ["regions"]


@pytest.mark.parametrize("invalid_time", [math.nan, math.inf, 0.5])
def test_invalid_timestamp_fails_only_its_frame(client, invalid_time):
    with client.tracker() as tracker:
        tracker.update(FRAME, 1.0)
        with pytest.raises(InvalidInputError, match="time"):
            tracker.update(FRAME, invalid_time)
        assert [get_ids(tracker.update(FRAME, time)) for time in (1.03, 1.06)] == [[0], [0]]


def test_tiny_time_steps_are_tracked(client):
    with client.tracker() as tracker:
        for index in range(4):
            frame = render_scene((COLLINS, 300 + index, 200))
            assert get_ids(tracker.update(frame, index * 1e-200)) == [0]
        assert get_ids(tracker.update(frame, 0.03)) == [0]


def test_dropped_frames_and_outages_are_reported_once(connect, proxy):
    moved = render_scene((COLLINS, 480, 300))  # the server requests this frame again in full
    frames = [Frame(0, 0, FRAME), Frame(3, 0.1, moved, outage_count=1), Frame(4, 0.13, moved)]
    source = Source("camera", (frame for frame in frames), is_live=True)
    results = list(connect(proxy.address).track(source))
    assert [(r.dropped_frames, r.source_outages) for r in results] == [(0, 0), (2, 1), (0, 0)]
    counts = [(r.dropped_frames, r.source_outages) for r in proxy.requests["Track"]]
    assert counts[:2] == [(0, 0), (2, 1)]
    assert len(counts) > len(frames) and set(counts[2:]) == {(0, 0)}


def test_source_is_closed_when_the_caller_stops_early(server):
    closed_sources = []

    def create_source():
        def read_frames():
            try:
                yield from (Frame(index, index / 30, FRAME) for index in range(99))
            finally:
                closed_sources.append(True)

        return Source("camera", read_frames(), is_live=True)

    async def read_first_result(source):
        async with AsyncClient(server.address, token=server.token) as client:
            await anext(results := client.track(source))
            await results.aclose()

    sources = create_source(), create_source()
    with Client(server.address, token=server.token) as client:
        next(results := client.track(sources[0]))
        results.close()
    asyncio.run(read_first_result(sources[1]))
    wait_until(lambda: len(closed_sources) == 2, 10)


def test_unreferenced_tracker_ends_its_call(proxy):
    contexts = []
    proxy.faults["Track"].append(contexts.append)
    with Client(proxy.address) as client:
        client.tracker().update(FRAME)
        gc.collect()
        wait_until(lambda: not contexts[0].is_active(), 10)
