"""How quickly work stops after a cancellation or SIGTERM, and what the loss of a replica costs."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc

from harness.cluster import TOKEN, read_metric, start_cluster
from harness.report import format_target
from load_trials import images
from load_trials.probes import probe_camera
from load_trials.trial import METADATA, Row, ServerUnderTest, TrialConfig, start_server
from shapestream import Client
from shapestream_proto.v1 import landmarks_pb2 as pb
from shapestream_server.settings import ServerSettings

_MAX_STOP_MS = 100
_WORK_SECONDS = 1
_POLL_SECONDS = 0.01
# An idle server uses less CPU time than this in one polling interval.
_IDLE_CPU_SECONDS = 0.001


def measure_cancellation(_: TrialConfig) -> Iterator[Row]:
    """Each request would take `accurate` several seconds."""
    boxes = images.create_box_request(1024, "accurate")
    crops = images.create_crop_batch(1024, 112, "accurate")
    crowd = pb.TrackRequest(
        picture=pb.Picture(encoded=images.encode_crowd()),
        settings=pb.TrackSettings(
            model="accurate", search=pb.Search(smallest_face=images.CROWD_FACE_SIZE)
        ),
    )
    with start_server() as server:
        calls: dict[str, Callable[..., Any]] = {
            "1,024 boxes": lambda **options: server.stub.Locate.future(boxes, **options),
            "1,024 crops": lambda **options: server.stub.LocateCrops(iter([crops]), **options),
            "a crowd frame": lambda **options: server.stub.Track(iter([crowd] * 2), **options),
        }
        for cause, timeout in (("a deadline", _WORK_SECONDS), ("a cancellation", None)):
            delays = {name: _time_stop(server, start, timeout) for name, start in calls.items()}
            yield Row(
                f"Work after {cause}",
                "; ".join(f"{name}: {delay:.0f} ms" for name, delay in delays.items()),
                format_target(f"{_MAX_STOP_MS} ms", max(delays.values()) <= _MAX_STOP_MS),
            )


def _time_stop(server: ServerUnderTest, start: Callable[..., Any], timeout: float | None) -> float:
    """Return the milliseconds from the end of a call to the last use of CPU within a second."""
    call = start(metadata=METADATA, timeout=timeout)
    if timeout is None:
        time.sleep(_WORK_SECONDS)
        call.cancel()
    if call.code() not in (grpc.StatusCode.CANCELLED, grpc.StatusCode.DEADLINE_EXCEEDED):
        raise RuntimeError(f"the call ended with {call.code()} before it was interrupted")
    ended_at = last_busy_at = time.perf_counter()
    while time.perf_counter() < ended_at + 1:
        cpu_seconds = server.get_cpu_seconds()
        time.sleep(_POLL_SECONDS)
        if server.get_cpu_seconds() - cpu_seconds > _IDLE_CPU_SECONDS:
            last_busy_at = time.perf_counter()
    return 1000 * (last_busy_at - ended_at)


def measure_shutdown(_: TrialConfig) -> Iterator[Row]:
    drain_seconds = ServerSettings.model_fields["drain_seconds"].default
    request = images.create_box_request(1024, "accurate")
    with start_server() as server:
        calls = [server.stub.Locate.future(request, metadata=METADATA) for _ in range(8)]
        time.sleep(_WORK_SECONDS)
        started = time.perf_counter()
        server.process.terminate()
        exit_status = server.process.wait(6 * drain_seconds)
        seconds = time.perf_counter() - started
        statuses = sorted({call.code().name for call in calls})
    yield Row(
        "SIGTERM during eight `accurate` requests of 1,024 boxes",
        f"Exit status {exit_status} after {seconds:.1f} s; calls end with {', '.join(statuses)}",
        format_target(f"{drain_seconds} s", seconds <= drain_seconds),
    )


def measure_failover(_: TrialConfig) -> Iterator[Row]:
    yield _measure_replica_loss("SIGTERM", lambda process: process.terminate())
    yield _measure_replica_loss("SIGKILL", lambda process: process.kill())


def _measure_replica_loss(signal_name: str, stop: Callable[[Any], None]) -> Row:
    box_counts = [index % 3 + 1 for index in range(600)]
    with start_cluster() as cluster, Client(cluster.address, token=TOKEN, timeout=60) as client:

        def locate_all() -> bool:
            boxes = ([images.FACE_BOX] * count for count in box_counts)
            results = client.locate_many([images.encode_frame()] * len(box_counts), boxes)
            return [len(faces) for faces in results] == box_counts

        with ThreadPoolExecutor(7) as threads:
            photos = [threads.submit(locate_all) for _ in range(3)]
            cameras = [threads.submit(probe_camera, client, 4) for _ in range(4)]
            time.sleep(_WORK_SECONDS)
            affected_count = read_metric(cluster.metrics_ports[0], "shapestream_open_calls")
            stop(cluster.replicas[0].process)
        is_complete = all(future.result() for future in photos)
        return Row(
            f"{signal_name} to one of two replicas behind nginx, with 7 streams",
            f"{affected_count:.0f} streams moved; "
            f"{'every' if is_complete else 'not every'} image got one result, in order; "
            f"slowest frame {max(max(future.result()) for future in cameras):.0f} ms",
            format_target("No loss", is_complete),
        )
