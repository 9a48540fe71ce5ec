"""Loading of a model's graphs, and their execution with any input shape on the CPU."""

import math
import time
from functools import partial
from pathlib import Path
from typing import Protocol

from shapestream_core.arrays import Array, Pixels
from shapestream_core.errors import SetupError
from shapestream_core.image.crops import to_network_input
from shapestream_core.model.manifest import (
    INPUT_NAME,
    DetectorSpec,
    GraphSpec,
    LandmarkGraphSpec,
    ModelManifest,
    Precision,
)
from shapestream_inference.backends.devices import Device
from shapestream_inference.backends.sessions import RUNTIME_CLOCK, create_cpu_session
from shapestream_inference.backends.warmup import measure_median, render_mean_shape
from shapestream_inference.scheduling.operations import NETWORK_WORKER, SLICE_SECONDS, Worker

_TIMED_BATCH_SIZES = (1, 16)


class GraphRunner(Protocol):
    """Runs one graph. Any thread may call it."""

    precision: Precision
    uses_cuda_graphs: bool
    capacity: int
    """The maximum batch size, for inputs of the graph's nominal size."""
    warmup_outputs: dict[str, Array]
    """The outputs for a batch of one warm-up input."""

    def get_worker(self, size: float) -> Worker | None:
        """Return the worker for a batch of `size` nominal inputs; see `Stage.get_worker`."""

    def stack(self, images: list[Pixels]) -> Array:
        """Return the input tensor for uint8 `images` of one size."""

    def run(self, batch: Array, count: int) -> dict[str, Array]:
        """Return each output by name, for the first `count` inputs of `batch`."""

    def time_batches(self, seconds: float) -> dict[int, float]:
        """Return the median seconds per run by batch size, measured for `seconds` each."""


class CpuRunner:
    """Runs an exported graph as it is."""

    uses_cuda_graphs = False

    def __init__(self, path: Path, precision: Precision, example: Pixels, fixed_size: bool) -> None:
        self.precision, self._example = precision, example
        try:
            self._session = create_cpu_session(path.read_bytes(), plan_memory=fixed_size)
            self._output_names = [output.name for output in self._session.get_outputs()]
            self.warmup_outputs = self.run(batch := self.stack([example]), 1)
        except Exception as error:  # ONNX Runtime's errors have no narrower base class
            raise SetupError(f"{path} is missing or corrupt: {error}") from None
        # CPU time ignores other load on the machine, but has a resolution of 16 ms on Windows.
        wall_start, cpu_start = time.perf_counter(), time.thread_time()
        self.run(batch, 1)
        self._seconds = (time.thread_time() - cpu_start) or (time.perf_counter() - wall_start)
        self.capacity = math.ceil(SLICE_SECONDS / self._seconds)

    def get_worker(self, size: float) -> Worker | None:
        return NETWORK_WORKER if size * self._seconds > 2 * SLICE_SECONDS else None

    def stack(self, images: list[Pixels]) -> Array:
        return to_network_input(images)

    def run(self, batch: Array, count: int) -> dict[str, Array]:
        outputs = RUNTIME_CLOCK.call(self._session.run, self._output_names, {INPUT_NAME: batch})
        return dict(zip(self._output_names, outputs, strict=True))

    def time_batches(self, seconds: float) -> dict[int, float]:
        return {
            size: measure_median(
                partial(self.run, self.stack([self._example] * size), size), seconds
            )
            for size in _TIMED_BATCH_SIZES
        }


def select_graph_file(directory: Path, spec: GraphSpec, device: Device) -> tuple[Path, Precision]:
    """Return the file of `spec` in the first precision that `device` supports."""
    for precision in device.precisions:
        if precision in spec.files:
            return directory / spec.files[precision], precision
    raise SetupError(f"{directory} has no graph in {' or '.join(device.precisions)}; export it")


def load_graph(
    directory: Path, manifest: ModelManifest, spec: LandmarkGraphSpec | DetectorSpec, device: Device
) -> GraphRunner:
    """Load and warm up one network of the model in `directory`."""
    path, precision = select_graph_file(directory, spec, device)
    example = render_mean_shape(manifest, spec.size, spec.margin)
    if not device.batch_sizes:
        return CpuRunner(path, precision, example, isinstance(spec, LandmarkGraphSpec))
    # Imported here because onnx adds 0.2 s to the start of a CPU process.
    from shapestream_inference.backends.fused.device_runner import DeviceRunner
    from shapestream_inference.backends.fused.graphs import compose_single_network

    graph = compose_single_network(path, spec.size, manifest.channels)
    # The fraction of the input size that one unit of the first output spans.
    output_unit = spec.stride / spec.size if isinstance(spec, DetectorSpec) else 0.5
    return DeviceRunner(graph, path.name, precision, device, example, output_unit)
