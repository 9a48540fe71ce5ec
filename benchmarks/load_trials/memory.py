"""The server's memory under large uploads, many idle streams and many cancelled streams."""

import asyncio
import itertools
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from queue import SimpleQueue

import cv2
import grpc

from harness.cluster import find_free_port, read_metric
from harness.report import format_target
from harness.streams import OWN_CONNECTION
from load_trials.images import create_raw_pixels, encode_frame, render_frame
from load_trials.probes import probe_camera
from load_trials.trial import FAST_ONLY, METADATA, Row, TrialConfig, start_server
from shapestream.media.images import encode_jpeg
from shapestream_proto.v1 import landmarks_pb2 as pb

_MAX_PEAK_MEGABYTES = 1000
_CALL_TIMEOUT_SECONDS = 90
_FRAMES_PER_UPLOAD = 4
_IDLE_STREAM_COUNT = 500
_FRAMES_PER_STREAM = 100


def measure_upload_memory(_: TrialConfig) -> Iterator[Row]:
    large, small = (
        pb.Picture(raw=create_raw_pixels(cv2.resize(render_frame(), size)))
        for size in ((2664, 1998), (944, 708))
    )
    frame = pb.TrackRequest(picture=large).SerializeToString()
    request = pb.LocateRequest(pictures=[small]).SerializeToString()

    async def track(channel: grpc.aio.Channel) -> list[pb.Result]:
        method = channel.stream_stream("/shapestream.v1.Landmarks/Track")
        frames = iter([frame] * _FRAMES_PER_UPLOAD)
        call = method(frames, metadata=METADATA, timeout=_CALL_TIMEOUT_SECONDS)
        return [pb.TrackResponse.FromString(response).result async for response in call]

    async def locate(channel: grpc.aio.Channel) -> list[pb.Result]:
        method = channel.unary_unary("/shapestream.v1.Landmarks/Locate")
        response = await method(request, metadata=METADATA, timeout=_CALL_TIMEOUT_SECONDS)
        return list(pb.LocateResponse.FromString(response).results)

    for connection_count, connections in ((1, "one connection"), (50, "50 connections")):
        with start_server() as server:
            idle_megabytes = server.get_peak_megabytes()
            streams = asyncio.run(_call_concurrently(server.address, track, 50, connection_count))
            stream_peak = server.get_peak_megabytes()
            calls = asyncio.run(_call_concurrently(server.address, locate, 800, connection_count))
            peak = server.get_peak_megabytes()
        yield Row(
            f"50 streams of 16 MB frames, then 800 unary calls of 2 MB, on {connections}",
            f"Peak memory {idle_megabytes:.0f} MB at the start, {stream_peak:.0f} MB after the "
            f"streams ({streams}), {peak:.0f} MB after the calls ({calls})",
            format_target(f"{_MAX_PEAK_MEGABYTES:,} MB", peak <= _MAX_PEAK_MEGABYTES),
        )


async def _call_concurrently(
    address: str,
    call: Callable[[grpc.aio.Channel], Awaitable[list[pb.Result]]],
    call_count: int,
    connection_count: int,
) -> str:
    """Start all calls at once, with no retries. Return the count of each status, as text."""

    async def get_status(channel: grpc.aio.Channel) -> str:
        try:
            return max(result.error.status for result in await call(channel)) or "OK"
        except grpc.aio.AioRpcError as error:
            return str(error.code().name)

    channels = [grpc.aio.insecure_channel(address, OWN_CONNECTION) for _ in range(connection_count)]
    calls = map(get_status, itertools.islice(itertools.cycle(channels), call_count))
    statuses = Counter(await asyncio.gather(*calls))
    await asyncio.gather(*(channel.close() for channel in channels))
    return ", ".join(f"{count} {status}" for status, count in statuses.most_common())


def measure_idle_streams(_: TrialConfig) -> Iterator[Row]:
    with start_server(*FAST_ONLY) as server, server.connect() as client, ExitStack() as stack:
        probe_camera(client, 1)
        initial_megabytes = server.get_private_megabytes()
        trackers = [stack.enter_context(client.tracker()) for _ in range(_IDLE_STREAM_COUNT)]
        for tracker in trackers:
            tracker.send(encode_frame())
        served_count = sum(len(tracker.receive()) == 1 for tracker in trackers)
        megabytes = (server.get_private_megabytes() - initial_megabytes) / len(trackers)
    yield Row(
        f"{len(trackers)} open streams",
        f"{served_count} served; {megabytes:.2f} MB each when idle",
        format_target("All served", served_count == len(trackers)),
    )


def measure_endurance(config: TrialConfig) -> Iterator[Row]:
    metrics_port, stream_count = find_free_port(), config.endurance_stream_count
    frame = pb.TrackRequest(picture=pb.Picture(encoded=encode_jpeg(render_frame()[:240, 100:420])))

    def run_stream(_: int) -> int:
        """Cancel a stream while it has frames in flight. Return the count of correct results."""
        blocker = SimpleQueue[None]()
        frames = itertools.chain([frame] * (_FRAMES_PER_STREAM + 2), iter(blocker.get, None))
        call = server.stub.Track(frames, metadata=METADATA, timeout=_CALL_TIMEOUT_SECONDS)
        responses = itertools.islice(call, _FRAMES_PER_STREAM)
        result_count = sum(len(response.result.faces) == 1 for response in responses)
        call.cancel()
        blocker.put(None)
        return result_count

    with (
        start_server(*FAST_ONLY, "--metrics-port", str(metrics_port)) as server,
        ThreadPoolExecutor(8) as threads,
    ):
        sum(threads.map(run_stream, range(stream_count // 10)))
        megabytes, thread_count = server.get_private_megabytes(), server.process.num_threads()
        frame_count = sum(threads.map(run_stream, range(stream_count)))
        time.sleep(2)
        yield Row(
            f"{frame_count:,} small frames on {stream_count:,} streams that are cancelled",
            f"Memory {server.get_private_megabytes() / megabytes - 1:+.1%}; "
            f"{thread_count} threads, then {server.process.num_threads()}; "
            f"{read_metric(metrics_port, 'shapestream_open_calls'):.0f} calls left open",
        )
