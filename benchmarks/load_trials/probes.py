"""Low-rate clients whose latency is measured beside a load."""

import time
from collections.abc import Callable

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from harness.streams import OWN_CONNECTION
from load_trials.images import encode_frame
from shapestream import Client

CAMERA_FPS = 30


def probe_camera(client: Client, seconds: float) -> list[float]:
    """Track one face at 30 frames per second. Return each round trip in milliseconds."""
    with client.tracker(fps=CAMERA_FPS) as tracker:
        return _time_calls(lambda: len(tracker.update(encode_frame())) == 1, CAMERA_FPS, seconds)


def probe_photo(client: Client, seconds: float) -> list[float]:
    """Send one 1080p photo per second. Return each round trip in milliseconds."""
    photo = encode_frame((1920, 1080))
    return _time_calls(lambda: bool(client.locate(photo)), 1, seconds)


def probe_health(address: str, seconds: float) -> list[float]:
    """Check health ten times per second. Return each round trip in milliseconds."""
    with grpc.insecure_channel(address, OWN_CONNECTION) as channel:
        check, request = health_pb2_grpc.HealthStub(channel).Check, health_pb2.HealthCheckRequest()
        serving = health_pb2.HealthCheckResponse.SERVING
        return _time_calls(lambda: check(request, timeout=60).status == serving, 10, seconds)


def _time_calls(call: Callable[[], bool], rate: float, seconds: float) -> list[float]:
    """Make `rate` calls per second, one at a time. `call` returns whether its result is right."""
    milliseconds, started = list[float](), time.perf_counter()
    while (sent_at := time.perf_counter()) < started + seconds:
        if not call():
            raise RuntimeError(f"call {len(milliseconds)} of a probe got a wrong result")
        milliseconds.append(1000 * (time.perf_counter() - sent_at))
        time.sleep(max(started + len(milliseconds) / rate - time.perf_counter(), 0))
    return milliseconds
