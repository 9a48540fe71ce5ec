"""The workloads of `shapestream bench`, and the timing of a model's graphs alone."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from shapestream.client import Client
from shapestream.media.images import encode_jpeg, read_pixels
from shapestream_cli.workflows.load_generator import Workload
from shapestream_core.arrays import Pixels
from shapestream_core.extras import require_extra
from shapestream_core.image.crops import extract_window
from shapestream_core.image.pixels import convert_channels
from shapestream_core.image.regions import Region
from shapestream_proto.v1 import landmarks_pb2 as pb

PACKED_CROP_SIZE, PACKED_BATCH_SIZE = 112, 64

_CROPPED_FRAME_COUNT = 16
_PACKED_IN_FLIGHT = 2


class GraphTime(NamedTuple):
    """The field names are the keys of `shapestream bench --json`."""

    graph: str
    batch: int
    milliseconds: float
    faces_a_second: float
    cuda_graphs: bool


def create_workloads(
    client: Client, model: pb.Model, jpegs: Sequence[bytes], stream_count: int
) -> list[Workload]:
    """Return each type of request on the frames `jpegs`, from one stream and `stream_count`."""
    crops: list[Pixels] = []
    for jpeg in jpegs[:_CROPPED_FRAME_COUNT]:
        frame = Region(read_pixels(jpeg, 3))
        for x0, y0, x1, y1 in (face.box for face in client.locate(jpeg, model=model.name)):
            crops.append(extract_window(frame, complex(x0 + x1, y0 + y1) / 2, (x1 - x0) / 2).pixels)
    frames = [pb.Picture(encoded=jpeg) for jpeg in jpegs]
    encoded_crops = [pb.Picture(encoded=encode_jpeg(crop), whole_image=True) for crop in crops]
    settings = pb.TrackSettings(model=model.name)
    # The clip plays forward and backward, so that it has no scene change.
    video = [pb.TrackRequest(picture=frame, settings=settings) for frame in frames + frames[::-1]]
    stream_counts = sorted({1, stream_count})
    workloads = [Workload("Track", "Track", video, count) for count in stream_counts]
    for name, images in (("Photos", frames), ("Crops", encoded_crops)):
        requests = [pb.LocateRequest(model=model.name, pictures=[image]) for image in images]
        workloads += [Workload(name, "LocateStream", requests, n) for n in stream_counts if images]
    if crops:
        single, full = (_pack_crops(crops, model, count) for count in (1, PACKED_BATCH_SIZE))
        workloads += [Workload("Packed 1", "LocateCrops", [single], n) for n in stream_counts]
        name = f"Packed {PACKED_BATCH_SIZE}"
        workloads.append(Workload(name, "LocateCrops", [full], stream_count, _PACKED_IN_FLIGHT))
    return workloads


def time_graphs(model: str, device: str, backend: str, seconds: float) -> list[GraphTime]:
    """Time the landmark graphs of `model` at each batch size, for `seconds` each."""
    with require_extra("cpu", "Timing the graphs"):
        from shapestream_inference.backends.devices import select_device
        from shapestream_inference.engine import Engine
        from shapestream_inference.model_repository import resolve_model_directory

    selected = select_device(device, backend)
    runners = Engine(resolve_model_directory(model), selected).pipeline.backend.runners
    timings = [runner.time_batches(seconds) for runner in runners]
    if selected.backend == "fused":
        graphs = dict(zip(("fused", "tracked"), timings, strict=True))
    else:
        sizes = min(timings, key=len)
        graphs = {"A + B": {size: sum(timing[size] for timing in timings) for size in sizes}}
    uses_cuda_graphs = all(runner.uses_cuda_graphs for runner in runners)
    return [
        GraphTime(name, size, 1000 * duration, size / duration, uses_cuda_graphs)
        for name, durations in graphs.items()
        for size, duration in durations.items()
    ]


def _pack_crops(crops: Sequence[Pixels], model: pb.Model, count: int) -> pb.CropBatch:
    size = PACKED_CROP_SIZE
    resized = [
        convert_channels(
            cv2.resize(crop, (size, size), interpolation=cv2.INTER_AREA), model.channels
        )
        for crop in itertools.islice(itertools.cycle(crops), count)
    ]
    return pb.CropBatch(
        data=np.array(resized).tobytes(),
        count=count,
        width=size,
        height=size,
        format=pb.RawPixels.GREY if model.channels == 1 else pb.RawPixels.BGR,
        model=model.name,
    )
