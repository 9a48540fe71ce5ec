"""A closed-loop load generator: several processes, each with several streams to one server."""

import itertools
import multiprocessing
import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from shapestream.media.sources import DEFAULT_FPS
from shapestream.runtime import BlockingRuntime, Deadline, run_blocking
from shapestream.transports.remote.channels import Method
from shapestream.transports.remote.connection import ReconnectingStream, create_connection
from shapestream_core.errors import create_error
from shapestream_proto.v1 import landmarks_pb2 as pb

_WARMUP_REQUESTS = 3


@dataclass(frozen=True)
class Workload:
    name: str
    method: Method
    requests: Sequence[Any]
    """The messages that each stream sends in a cycle."""
    streams: int
    in_flight: int = 1
    """The maximum number of pending requests per stream."""


class LoadMetrics(NamedTuple):
    """The field names are the keys of `shapestream bench --json`."""

    work: str
    workers: int
    """The server processes that the streams reached."""
    streams: int
    pictures_a_second: float
    faces_a_picture: float
    p50_ms: float
    p99_ms: float
    queue_ms: float
    decode_ms: float
    pipeline_ms: float
    """The total duration of the batches that included the message."""
    transport_ms: float
    """The rest of the mean round trip: the network, gRPC and the server's event loop."""
    cpu_ms_per_face: float
    host_ms_per_face: float
    """The server's CPU time outside ONNX Runtime's `run`."""


class _StreamLog(NamedTuple):
    samples: list[tuple[float, ...]]
    """Per response: the round trip, the image and face counts, and the three stage times."""
    usage: tuple[pb.WorkerUsage, pb.WorkerUsage]
    times: tuple[float, float]


class LoadGenerator:
    def __init__(self, address: str, token: str | None, process_count: int) -> None:
        self._target, self._process_count = (address, token), process_count
        context = multiprocessing.get_context("spawn")
        self._barrier = context.Barrier(process_count)
        self._pool = ProcessPoolExecutor(process_count, context, _set_barrier, (self._barrier,))

    def measure(self, workload: Workload, seconds: float) -> LoadMetrics:
        """Run `workload` for `seconds` after a warm-up. Each stream has its own connection."""
        counts = [
            len(range(i, workload.streams, self._process_count)) for i in range(self._process_count)
        ]
        futures = [
            self._pool.submit(_run_process, *self._target, workload, count, seconds)
            for count in counts
        ]
        logs = [log for future in futures for log in future.result()]
        samples = np.concatenate([log.samples for log in logs])
        round_trip, images, faces, queue, decode, pipeline = samples.mean(axis=0).tolist()
        p50, p99 = np.percentile(samples[:, 0], (50, 99)).tolist()
        duration = max(log.times[1] for log in logs) - min(log.times[0] for log in logs)
        readings: dict[str, list[tuple[float, float]]] = {}
        for usage in (usage for log in logs for usage in log.usage):
            reading = (usage.cpu_seconds, usage.runtime_cpu_seconds)
            readings.setdefault(usage.worker_id, []).append(reading)
        seconds_used = sum(np.ptp(values, axis=0) for values in readings.values())
        cpu, runtime = np.asarray(1000 * seconds_used / max(faces * len(samples), 1)).tolist()
        return LoadMetrics(
            workload.name,
            len(readings),
            workload.streams,
            images * len(samples) / duration,
            faces / images,
            *(p50, p99, queue, decode, pipeline, round_trip - queue - decode - pipeline),
            *(cpu, cpu - runtime),
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._barrier.abort()
        self._pool.shutdown(cancel_futures=True)


_barrier: Any = None


def _set_barrier(barrier: Any) -> None:
    global _barrier
    _barrier = barrier


def _run_process(
    address: str, token: str | None, workload: Workload, stream_count: int, seconds: float
) -> list[_StreamLog]:
    try:
        streams = [_LoadStream(address, token, workload) for _ in range(stream_count)]
    finally:
        _barrier.wait()
    with ThreadPoolExecutor(stream_count or 1) as threads:
        return list(threads.map(lambda stream: stream.run(seconds), streams))


class _LoadStream:
    def __init__(self, address: str, token: str | None, workload: Workload) -> None:
        """Connect and warm up."""
        self._connection = create_connection(address, token, None, 10, BlockingRuntime())
        self._stream = ReconnectingStream[Any, Any](self._connection, workload.method)
        self._requests = enumerate(itertools.cycle(workload.requests))
        self._in_flight, self._sent_at = workload.in_flight, deque[float]()
        for _ in range(_WARMUP_REQUESTS):
            self._send()
            self._receive()

    def run(self, seconds: float) -> _StreamLog:
        samples, initial_usage, started = [], self._get_usage(), time.time()
        for _ in range(self._in_flight):
            self._send()
        while self._sent_at:
            samples.append(self._receive())
            if time.time() < started + seconds:
                self._send()
        ended = time.time()
        log = _StreamLog(samples, (initial_usage, self._get_usage()), (started, ended))
        self._stream.close()
        run_blocking(self._connection.channel.close())
        return log

    def _get_usage(self) -> pb.WorkerUsage:
        call = self._connection.call("Describe", pb.DescribeRequest(), Deadline())
        usage: pb.WorkerUsage = run_blocking(call).usage
        return usage

    def _send(self) -> None:
        index, request = next(self._requests)
        if isinstance(template := request, pb.TrackRequest):
            request = pb.TrackRequest(time=index / DEFAULT_FPS)
            request.MergeFrom(template)
        self._sent_at.append(time.perf_counter())
        self._stream.send(request)

    def _receive(self) -> tuple[float, ...]:
        result = run_blocking(self._stream.receive(Deadline()))
        milliseconds = 1000 * (time.perf_counter() - self._sent_at.popleft())
        if isinstance(result, pb.TrackResponse):
            result = result.result
        elif isinstance(result, pb.LocateResponse) and result.results:
            result = result.results[0]
        if result.HasField("error"):
            raise create_error(result.error.status, result.error.message)
        counts = (1, len(result.faces)) if isinstance(result, pb.Result) else (result.count,) * 2
        times = result.times
        return milliseconds, *counts, times.queue_ms, times.decode_ms, times.pipeline_ms
