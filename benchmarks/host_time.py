"""The fused backend's host time against release 0.2.0, and its error against `adaptive`.

Host time is the server's CPU time outside ONNX Runtime's `run`. It bounds the rate at which one
worker can feed a GPU. docs/performance.md describes the method.
"""

import os
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import grpc
import numpy as np
import typer

from harness import report
from harness.inputs import Inputs
from harness.streams import StreamReplayer, create_track_streams
from harness.timing import Clock, create_contender, measure_interleaved
from shapestream import Client
from shapestream_cli.app import Data
from shapestream_cli.local_server import LocalServer, start_local_server
from shapestream_cli.workflows.evaluation import compute_errors, predict_labels
from shapestream_core.annotations.annotation import Label
from shapestream_core.annotations.directory import read_labels
from shapestream_core.arrays import Pixels
from shapestream_proto.v1 import landmarks_pb2 as pb
from shapestream_proto.v1.landmarks_pb2_grpc import LandmarksStub

_SERVER_FLAGS = ("--device", "cpu", "--model", "fast")
_CROP_COUNT = 320
_MAX_NME_DIFFERENCE = 0.015
_TIME_HEADER = ("Host time per", "`fused`, ms", "0.2.0, ms", "Times less", "Target", "Faces")
_ERROR_HEADER = ("Set", "Input", "`fused` NME", "`adaptive` NME", "Difference", "Target")


class Workload(NamedTuple):
    description: str
    target_ratio: float
    item_count: int
    """The crops or frames in one round."""
    current: tuple[str, Sequence[Sequence[Any]]]
    """The gRPC method, and the requests of each stream."""
    baseline: tuple[str, Sequence[Sequence[Any]]]
    in_flight: int = 1


class TimedServer(NamedTuple):
    server: LocalServer
    host_clock: Clock


def create_crop_workload(inputs: Inputs, batch_size: int, stream_count: int) -> Workload:
    batches = np.split(inputs.create_crops(_CROP_COUNT), _CROP_COUNT // batch_size)
    streams = [batches[index::stream_count] for index in range(stream_count)]
    return Workload(
        f"112 px crop, {batch_size} per message, {stream_count} stream{'s' * (stream_count > 1)}",
        2.5 if batch_size == 1 else 12,
        _CROP_COUNT,
        ("LocateCrops", [list(map(_create_crop_batch, stream)) for stream in streams]),
        ("LocateStream", [list(map(_create_locate_request, stream)) for stream in streams]),
        in_flight=1 if batch_size == 1 else 2,
    )


def create_track_workload(inputs: Inputs) -> Workload:
    streams = create_track_streams(inputs.signing_clips, 16)
    calls = ("Track", streams)
    return Workload(
        "Tracked 480p JPEG frame, 16 streams", 1.6, sum(map(len, streams)), calls, calls
    )


def _create_crop_batch(crops: Pixels) -> pb.CropBatch:
    count, height, width = crops.shape
    return pb.CropBatch(
        data=crops.tobytes(), count=count, width=width, height=height, format=pb.RawPixels.GREY
    )


def _create_locate_request(crops: Pixels) -> pb.LocateRequest:
    _, height, width = crops.shape
    images = (
        pb.RawPixels(data=crop.tobytes(), width=width, height=height, format=pb.RawPixels.GREY)
        for crop in crops
    )
    return pb.LocateRequest(pictures=[pb.Picture(raw=raw, whole_image=True) for raw in images])


@contextmanager
def start_fused_server() -> Iterator[TimedServer]:
    with (
        start_local_server(*_SERVER_FLAGS, "--backend", "fused") as server,
        grpc.insecure_channel(server.address) as channel,
    ):

        def get_host_seconds() -> float:
            metadata = [("authorization", f"Bearer {server.token}")]
            usage = LandmarksStub(channel).Describe(pb.DescribeRequest(), metadata=metadata).usage
            return float(usage.cpu_seconds - usage.runtime_cpu_seconds)

        yield TimedServer(server, get_host_seconds)


@contextmanager
def start_baseline_server(checkout: Path) -> Iterator[TimedServer]:
    """Serve the code and the models in `checkout`, with this environment's libraries."""
    token, launcher = secrets.token_urlsafe(), Path(__file__).parent / "harness/baseline_server.py"
    source_directories = (checkout.resolve() / x for x in ("client", "core", "proto", "server"))
    environment = {k: v for k, v in os.environ.items() if not k.startswith("SHAPESTREAM_")}
    environment["PYTHONPATH"] = os.pathsep.join(map(str, source_directories))
    with subprocess.Popen(
        [sys.executable, "-P", launcher, "serve", "--port", "0", *_SERVER_FLAGS],
        env=environment | {"SHAPESTREAM_TOKEN": token},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:

        def get_host_seconds() -> float:
            assert process.stdout
            print(file=process.stdin, flush=True)
            return float(process.stdout.readline())

        assert process.stdout
        if not (ready_line := process.stdout.readline()):
            raise RuntimeError(f"the server in {checkout} did not start")
        yield TimedServer(LocalServer(ready_line.split()[-1], token, process), get_host_seconds)


def compare_host_time(
    workload: Workload, current: TimedServer, baseline: TimedServer
) -> Sequence[str]:
    with (
        StreamReplayer(current.server, *workload.current, workload.in_flight) as current_streams,
        StreamReplayer(baseline.server, *workload.baseline, workload.in_flight) as baseline_streams,
    ):
        new, old = measure_interleaved(
            create_contender(current_streams.replay, current.host_clock),
            create_contender(baseline_streams.replay, baseline.host_clock),
        )
    ratio = old.seconds / new.seconds
    return (
        workload.description,
        *(f"{1000 * result.seconds / workload.item_count:.3g}" for result in (new, old)),
        f"**{ratio:.2f}**",
        report.format_target(f"{workload.target_ratio:g}", ratio >= workload.target_ratio),
        f"{new.face_count}, {old.face_count}",
    )


def _read_evaluation_sets(inputs: Inputs) -> dict[str, list[Label]]:
    if inputs.tuning:
        subsets = ("afw", "helen/trainset", "lfpw/trainset")
        return {"Validation": [x for name in subsets for x in inputs.read_validation_labels(name)]}
    helen, lfpw, ibug = (
        read_labels(inputs.data_directory / "300w" / name)
        for name in ("helen/testset", "lfpw/testset", "ibug")
    )
    return {"Common": helen + lfpw, "IBUG": ibug}


def compare_errors(inputs: Inputs, model: str) -> Iterator[Sequence[str]]:
    with (
        Client(device="cpu", backend="fused") as fused_client,
        Client(device="cpu", backend="adaptive") as adaptive_client,
    ):
        schema = adaptive_client.model_card(model).scheme
        for name, labels in _read_evaluation_sets(inputs).items():
            boxes = inputs.read_boxes(labels)
            for as_crops in (False, True):
                fused, adaptive = (
                    compute_errors(predict_labels(x, labels, boxes, model, as_crops), schema).mean()
                    for x in (fused_client, adaptive_client)
                )
                difference = fused / adaptive - 1
                is_met = abs(difference) <= _MAX_NME_DIFFERENCE
                yield (
                    *(name, "Crops" if as_crops else "Boxes"),
                    *(f"{fused:.3f}", f"{adaptive:.3f}", f"{difference:+.1%}"),
                    report.format_target(f"within {_MAX_NME_DIFFERENCE:.1%}", is_met),
                )


_WORKLOADS: dict[str, Callable[[Inputs], Workload]] = {
    "crops-64": lambda inputs: create_crop_workload(inputs, 64, stream_count=1),
    "crops-1": lambda inputs: create_crop_workload(inputs, 1, stream_count=1),
    "crops-1-concurrent": lambda inputs: create_crop_workload(inputs, 1, stream_count=16),
    "track": create_track_workload,
}


def main(
    data: Data,
    names: report.TrialNames = None,
    baseline: Annotated[
        Path | None, typer.Option(help="A checkout of commit 1bd00ab. `nme` does not need it.")
    ] = None,
    nme_model: Annotated[str, typer.Option(help="The model for the trial `nme`.")] = "fast",
    page: report.OutputPage = None,
    tuning: report.Tuning = False,
) -> None:
    """The trials are crops-64, crops-1, crops-1-concurrent, track and nme."""
    trials = report.select_trials({**_WORKLOADS, "nme": None}, names, page)
    sections = {}
    with tempfile.TemporaryDirectory() as scratch_directory:
        inputs = Inputs(data, Path(scratch_directory), tuning)
        if factories := [create for create in trials.values() if create]:
            if not (baseline and (baseline / "server/shapestream_server/runtime.py").is_file()):
                raise typer.BadParameter("--baseline must name a checkout of commit 1bd00ab")
            with start_fused_server() as new, start_baseline_server(baseline) as old:
                rows = (compare_host_time(create(inputs), new, old) for create in factories)
                sections["host-time"] = report.print_table(_TIME_HEADER, rows)
        if "nme" in trials:
            errors = compare_errors(inputs, nme_model)
            sections["backend-error"] = report.print_table(_ERROR_HEADER, errors)
    if page:
        for marker, lines in sections.items():
            report.write_section(page, marker, lines)


if __name__ == "__main__":
    typer.run(main)
