"""The latency of interactive clients while another process keeps the server saturated."""

import itertools
import multiprocessing
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import contextmanager
from multiprocessing.connection import Connection
from typing import NamedTuple

import numpy as np

from harness.report import format_target
from load_trials import images, probes
from load_trials.trial import Row, TrialConfig, connect_client, start_server
from shapestream import Client

_MAX_CAMERA_P99_MS, _MAX_PHOTO_MS, _MAX_HEALTH_MS = 50, 500, 100
_RAMP_SECONDS = 1
_MAX_LOAD_SECONDS = 120


class Load(NamedTuple):
    description: str
    connection_count: int
    send: Callable[[Client], Iterable[object]]
    """Sends requests on one connection for as long as its result is iterated."""


def _send_frames(client: Client) -> Iterable[object]:
    return client.locate_many(itertools.repeat(images.encode_frame()))


def _send_crowd_photos(client: Client) -> Iterable[object]:
    return map(client.locate, itertools.repeat(images.encode_crowd()))


def _send_crowd_video(client: Client) -> Iterable[object]:
    frames = itertools.repeat(images.encode_crowd())
    return client.track(frames, model="accurate", smallest_face=images.CROWD_FACE_SIZE)


def _send_boxes(client: Client) -> Iterator[object]:
    while True:
        yield client.locate(images.encode_frame(), [images.FACE_BOX] * 1024, model="accurate")


def _send_large_photos(client: Client) -> Iterable[object]:
    return map(client.locate, itertools.repeat(images.encode_frame((9000, 6750))))


LOADS = {
    "flood": Load("six connections flooding `locate_many`", 6, _send_frames),
    "crowd-photos": Load("crowd photos", 2, _send_crowd_photos),
    "crowd-videos": Load("`accurate` crowd videos", 2, _send_crowd_video),
    "boxes": Load("`accurate` requests of 1,024 boxes", 2, _send_boxes),
    "large-photos": Load("60-megapixel photos", 1, _send_large_photos),
}


def measure_isolation(load: Load, config: TrialConfig) -> Iterator[Row]:
    seconds = config.latency_seconds
    with (
        start_server() as server,
        server.connect() as camera_client,
        server.connect() as photo_client,
        _run_load(load, server.address),
        ThreadPoolExecutor() as threads,
    ):
        initial_cpu_seconds, started = server.get_cpu_seconds(), time.perf_counter()
        futures = [
            threads.submit(probes.probe_camera, camera_client, seconds),
            threads.submit(probes.probe_photo, photo_client, seconds),
            threads.submit(probes.probe_health, server.address, seconds),
        ]
        camera, photo, health = (future.result() for future in futures)
        cores = (server.get_cpu_seconds() - initial_cpu_seconds) / (time.perf_counter() - started)
    p99 = float(np.percentile(camera, 99))
    is_met = p99 <= _MAX_CAMERA_P99_MS and max(photo) <= _MAX_PHOTO_MS
    yield Row(
        f"Beside {load.description}",
        f"Camera p99 {p99:.0f} ms at {len(camera) / seconds:.0f} fps; slowest photo "
        f"{max(photo):.0f} ms; slowest health check {max(health):.0f} ms; {cores:.1f} cores busy",
        format_target(
            f"{_MAX_CAMERA_P99_MS}; {_MAX_PHOTO_MS}; {_MAX_HEALTH_MS} ms",
            is_met and max(health) <= _MAX_HEALTH_MS,
        ),
    )


@contextmanager
def _run_load(load: Load, address: str) -> Iterator[None]:
    """Run `load` in a child process. Raise if it fails before the block ends."""
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_send_load, args=(load, address, sender), daemon=True)
    process.start()
    sender.close()
    try:
        receiver.recv()
        time.sleep(_RAMP_SECONDS)
        yield
        if receiver.poll():
            raise RuntimeError(f"the load ({load.description}) ended early: {receiver.recv()}")
    finally:
        process.kill()
        process.join()


def _send_load(load: Load, address: str, parent: Connection) -> None:
    """Notify `parent` once connected, and again with the outcome if a connection stops."""
    deadline = time.monotonic() + _MAX_LOAD_SECONDS

    def consume(results: Iterable[object]) -> None:
        for _ in results:
            if time.monotonic() > deadline:
                return

    streams = [load.send(connect_client(address)) for _ in range(load.connection_count)]
    with ThreadPoolExecutor(len(streams)) as threads:
        futures = [threads.submit(consume, stream) for stream in streams]
        parent.send(None)
        parent.send(repr(wait(futures, return_when=FIRST_COMPLETED).done.pop().exception()))
