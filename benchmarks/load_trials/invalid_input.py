"""Corrupt requests, and requests that exceed each limit."""

import io
import itertools
import resource
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import cv2
import grpc
import numpy as np
import PIL.Image
from google.protobuf.message import DecodeError

from harness.report import format_target
from load_trials import images
from load_trials.probes import CAMERA_FPS
from load_trials.trial import FAST_ONLY, METADATA, Row, ServerUnderTest, TrialConfig, start_server
from shapestream_proto.v1 import landmarks_pb2 as pb

_IMAGE_SUFFIXES = (".jpg", ".png", ".webp", ".bmp", ".tiff", ".gif", ".ppm")
_DATA_SEGMENT_BYTES = 2 * 10**9
_OPEN_CALLS = 50


def measure_mutations(config: TrialConfig) -> Iterator[Row]:
    frame, boxes, stop = images.encode_frame(), [images.FACE_BOX], threading.Event()
    with (
        start_server(*FAST_ONLY) as server,
        server.connect() as client,
        ThreadPoolExecutor(1) as thread,
    ):
        expected = client.locate(frame, boxes)[0].points

        def count_matches() -> Counter[bool]:
            frames = (frame for _ in iter(lambda: stop.wait(1 / CAMERA_FPS), True))
            results = client.locate_many(frames, itertools.repeat(boxes))
            return Counter(np.array_equal(faces[0].points, expected) for faces in results)

        matches = thread.submit(count_matches)
        try:
            requests = itertools.islice(_generate_mutated_requests(), config.mutation_count)
            statuses = Counter(
                (response.results[0] if response.results else response).error.status or "OK"
                for response in server.stub.LocateStream(requests, timeout=300, metadata=METADATA)
            )
        finally:
            stop.set()
        changed_count = matches.result()[False]
    is_met = statuses.total() == config.mutation_count and not statuses["INTERNAL"] + changed_count
    yield Row(
        f"{config.mutation_count:,} seeded, mutated requests beside a valid stream",
        ", ".join(f"{count:,} {status}" for status, count in statuses.most_common())
        + f"; {changed_count} of {matches.result().total()} valid results changed",
        format_target("No INTERNAL or change", is_met),
    )


def _generate_mutated_requests() -> Iterator[pb.LocateRequest]:
    """Change three bytes of each message, mostly near its ends, where the headers are."""
    rng, pixels = np.random.default_rng(0), images.render_frame()[60:200:2, 160:300:2]
    raw = images.create_raw_pixels(pixels)
    regions = pb.Regions(width=200, height=200, regions=[pb.Region(raw=raw, x=3, y=3, scale=2)])
    pictures = [pb.Picture(encoded=cv2.imencode(x, pixels)[1].tobytes()) for x in _IMAGE_SUFFIXES]
    pictures += [pb.Picture(raw=raw), pb.Picture(regions=regions)]
    while True:
        request = pb.LocateRequest(pictures=[pictures[rng.integers(len(pictures))]], model="fast")
        request.search.smallest_face, request.search.max_faces = 30, 2
        if rng.random() < 0.6:
            request.pictures[0].boxes.boxes.add(x0=9, y0=10, x1=55, y1=58)
        message = np.frombuffer(request.SerializeToString(), np.uint8).copy()
        max_offset = int(rng.choice([60, 300, len(message)]))
        message[rng.integers(-max_offset, max_offset, 3) % len(message)] = rng.integers(0, 256, 3)
        try:
            yield pb.LocateRequest.FromString(message.tobytes())
        except DecodeError:
            continue  # an unparsable message would end the stream


def measure_limits(_: TrialConfig) -> Iterator[Row]:
    """The server's data segment is limited, so an allocation that precedes a check fails."""
    requests = {
        "message-bytes": [pb.Picture(encoded=bytes(17 << 20))],
        "picture-pixels": [_create_blank_image(13_000, 10_000, "PNG")],
        "decoding-bytes": [_create_blank_image(12_000, 10_600, "JPEG", progressive=True)],
        "pictures-per-request": [_create_blank_image(64, 64, "PNG")] * 257,
        "boxes-per-picture": list(images.create_box_request(1025).pictures),
    }
    largest = _create_blank_image(11_000, 10_000, "JPEG", progressive=True)
    flags = (*FAST_ONLY, "--decoding-bytes", str(1 << 30), "--open-calls", str(_OPEN_CALLS))
    with start_server(*flags) as server:
        server.process.rlimit(resource.RLIMIT_DATA, (_DATA_SEGMENT_BYTES,) * 2)
        status, milliseconds = _time_request(server, pb.LocateRequest(pictures=[largest]))
        yield Row(
            "A 110-megapixel progressive JPEG, with the server's data limited to 2 GB",
            f"{status} after {milliseconds:.0f} ms",
            format_target("OK", status == "OK"),
        )
        outcomes = {
            name: _time_request(server, pb.LocateRequest(pictures=pictures))
            for name, pictures in requests.items()
        }
        outcomes["crops-per-message"] = _time_request(server, images.create_crop_batch(2049, 32))
        outcomes["open-calls"] = _exceed_open_calls(server)
    yield Row(
        "Each limit exceeded on that server",
        "; ".join(f"`--{name}` {ms:.0f} ms" for name, (_, ms) in outcomes.items()),
        format_target(
            "RESOURCE_EXHAUSTED", all(x == "RESOURCE_EXHAUSTED" for x, _ in outcomes.values())
        ),
    )


def _exceed_open_calls(server: ServerUnderTest) -> tuple[str, float]:
    """One connection may open half of the server's calls."""
    closed, request = threading.Event(), images.create_box_request(1)
    try:
        calls = [
            server.stub.LocateStream(
                itertools.chain([request], iter(closed.wait, True)), metadata=METADATA, timeout=60
            )
            for _ in range(_OPEN_CALLS // 2)
        ]
        for call in calls:
            next(call)
        return _time_request(server, request)
    finally:
        closed.set()


def _time_request(
    server: ServerUnderTest, request: pb.LocateRequest | pb.CropBatch
) -> tuple[str, float]:
    """Return the name of the status, and the round trip in milliseconds."""
    started = time.perf_counter()
    try:
        if isinstance(request, pb.CropBatch):
            result = next(server.stub.LocateCrops(iter([request]), metadata=METADATA, timeout=60))
        else:
            result = server.stub.Locate(request, metadata=METADATA, timeout=60).results[0]
        status = result.error.status or "OK"
    except grpc.RpcError as error:
        status = error.code().name
    return status, 1000 * (time.perf_counter() - started)


def _create_blank_image(width: int, height: int, image_format: str, **options: Any) -> pb.Picture:
    file = io.BytesIO()
    PIL.Image.new("RGB", (width, height)).save(file, image_format, **options)
    return pb.Picture(encoded=file.getvalue())
