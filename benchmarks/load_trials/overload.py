"""Throughput, latency and memory when video streams offer three times the server's capacity."""

import asyncio
import itertools
import multiprocessing
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor

import grpc
import numpy as np

from harness.report import format_target
from harness.streams import count_faces
from load_trials.images import encode_frame
from load_trials.probes import probe_camera
from load_trials.trial import METADATA, Row, TrialConfig, start_server
from shapestream_proto.v1 import landmarks_pb2 as pb

_STREAM_COUNT = 64
_MIN_LIVE_THROUGHPUT_FRACTION = 0.9


def measure_overload(config: TrialConfig) -> Iterator[Row]:
    seconds, spawn = config.overload_seconds, multiprocessing.get_context("spawn")
    with (
        start_server() as server,
        server.connect() as client,
        ProcessPoolExecutor(1, spawn) as sender,
    ):
        peak_rate = max(
            sender.submit(_flood, server.address, seconds / 3, stream_count).result()[1]
            for stream_count in (4, 8, 16)
        )
        yield Row("Peak: the best of 4, 8 and 16 streams", f"{peak_rate:.0f} frames per second")
        initial_megabytes = server.get_peak_megabytes()
        for is_live in (True, False):
            flood = sender.submit(
                _flood, server.address, seconds, _STREAM_COUNT, 3 * peak_rate, is_live
            )
            camera = probe_camera(client, seconds)
            send_rate, response_rate = flood.result()
            fraction = (response_rate + len(camera) / seconds) / peak_rate
            is_met = fraction >= _MIN_LIVE_THROUGHPUT_FRACTION
            yield Row(
                f"{_STREAM_COUNT} {'live' if is_live else 'file'} streams offer three times the "
                f"peak for {seconds:g} s",
                f"Throughput {fraction:.0%} of the peak, with {send_rate / peak_rate:.1f} times "
                f"the peak sent; camera p99 {np.percentile(camera, 99):.0f} ms; "
                f"peak memory up {server.get_peak_megabytes() - initial_megabytes:.0f} MB",
                format_target(f"{_MIN_LIVE_THROUGHPUT_FRACTION:.0%}", is_met) if is_live else "",
            )


def _flood(
    address: str, seconds: float, stream_count: int, rate: float = 0, is_live: bool = False
) -> tuple[float, float]:
    """Offer `rate` frames per second on one connection, or with 0 as many as flow control allows.

    Returns the frames sent per second, and the responses with a face per second.
    """
    message = pb.TrackRequest(
        picture=pb.Picture(encoded=encode_frame()), settings=pb.TrackSettings(live=is_live)
    ).SerializeToString()
    sent_count = response_count = 0

    async def write_frames(call: grpc.aio.StreamStreamCall, stream_index: int) -> None:
        nonlocal sent_count
        started = time.perf_counter()
        for index in itertools.count(stream_index, stream_count):
            if rate:
                await asyncio.sleep(started + index / rate - time.perf_counter())
            await call.write(message)
            sent_count += 1

    async def read_responses(call: grpc.aio.StreamStreamCall) -> None:
        nonlocal response_count
        async for response in call:
            response_count += count_faces(response) > 0

    async def run_streams() -> None:
        async with grpc.aio.insecure_channel(address) as channel, asyncio.TaskGroup() as group:
            track = channel.stream_stream(
                "/shapestream.v1.Landmarks/Track", response_deserializer=pb.TrackResponse.FromString
            )
            tasks: list[asyncio.Task[None]] = []
            for index in range(stream_count):
                call = track(metadata=METADATA)
                tasks += map(group.create_task, (write_frames(call, index), read_responses(call)))
            await asyncio.sleep(seconds)
            for task in tasks:
                task.cancel()

    asyncio.run(run_streams())
    return sent_count / seconds, response_count / seconds
