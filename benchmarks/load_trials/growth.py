"""How the server's CPU time and memory grow with ten times the input."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any

import cv2
import grpc

from harness.streams import OWN_CONNECTION, count_faces
from harness.timing import Contender, create_contender, measure_interleaved
from load_trials import images
from load_trials.trial import FAST_ONLY, METADATA, Row, TrialConfig, start_server
from shapestream_proto.v1 import landmarks_pb2 as pb
from shapestream_proto.v1.landmarks_pb2_grpc import LandmarksStub

_REGION_SIZE = 48
_REGIONS_PER_ROW, _REGION_ROW_COUNT = 40, 25


def measure_growth(_: TrialConfig) -> Iterator[Row]:
    # By name: the concurrent requests for a scale factor of 1 or 10.
    cases: dict[str, Callable[[int], list[pb.LocateRequest]]] = {
        "pixels, from 480p": lambda factor: [_create_photo_request(factor)],
        "boxes, from 100": lambda factor: [images.create_box_request(100 * factor)],
        "clients, from 8": lambda factor: [_create_photo_request(1)] * 8 * factor,
        "regions, from 100": lambda factor: [_create_region_request(100 * factor, 0)],
        "regions with a box each, from 100": lambda factor: [
            _create_region_request(100 * factor, 100 * factor)
        ],
    }
    for name, create_requests in cases.items():
        time_ratio, memory_ratio = _compare_costs(create_requests(1), create_requests(10))
        yield Row(
            f"Ten times the {name}",
            f"{time_ratio:.1f} times the CPU time; {memory_ratio:.1f} times the peak memory",
        )


def _compare_costs(
    small: list[pb.LocateRequest], large: list[pb.LocateRequest]
) -> tuple[float, float]:
    """Return the ratios of CPU time and of peak memory. Each request has its own connection."""
    with (
        start_server(*FAST_ONLY) as server,
        ThreadPoolExecutor(len(large)) as threads,
        ExitStack() as stack,
    ):
        channels = (grpc.insecure_channel(server.address, OWN_CONNECTION) for _ in large)
        stubs = [LandmarksStub(stack.enter_context(channel)) for channel in channels]

        def locate(stub: Any, request: pb.LocateRequest) -> int:
            return count_faces(stub.Locate(request, metadata=METADATA, timeout=60))

        def time_requests(requests: list[pb.LocateRequest]) -> Contender:
            return create_contender(
                lambda: sum(threads.map(locate, stubs, requests)), server.get_cpu_seconds
            )

        time_small, time_large = time_requests(small), time_requests(large)
        time_small()
        small_megabytes = server.get_peak_megabytes()
        small_cost, large_cost = measure_interleaved(time_small, time_large)
        memory_ratio = server.get_peak_megabytes() / small_megabytes
    return large_cost.seconds / small_cost.seconds, memory_ratio


def _create_photo_request(pixel_factor: int) -> pb.LocateRequest:
    size = (round(640 * pixel_factor**0.5), round(480 * pixel_factor**0.5))
    return pb.LocateRequest(pictures=[pb.Picture(encoded=images.encode_frame(size))])


def _create_region_request(region_count: int, box_count: int) -> pb.LocateRequest:
    """Return a grid of regions with one face each. The first `box_count` have a box."""
    size = _REGION_SIZE
    head = cv2.resize(images.render_frame()[56:200, 152:296], (size, size))
    picture = pb.Picture(
        regions=pb.Regions(width=size * _REGIONS_PER_ROW, height=size * _REGION_ROW_COUNT)
    )
    for index in range(region_count):
        y, x = (size * value for value in divmod(index, _REGIONS_PER_ROW))
        picture.regions.regions.add(raw=images.create_raw_pixels(head), x=x, y=y)
        if index < box_count:
            picture.boxes.boxes.add(x0=x + 8, y0=y + 8, x1=x + size - 8, y1=y + size - 8)
    return pb.LocateRequest(pictures=[picture])
