"""Execution of a composed graph at fixed batch sizes, with one upload and one download each."""

import logging
import math
import threading
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from shapestream_core.arrays import Array, Pixels
from shapestream_core.errors import DeviceError, SetupError
from shapestream_core.model.manifest import INPUT_NAME, Precision
from shapestream_inference.backends.devices import CPU, TENSORRT, TROUBLESHOOTING_HINTS, Device
from shapestream_inference.backends.fused.builder import ComposedGraph
from shapestream_inference.backends.sessions import (
    FixedBinding,
    create_cpu_session,
    create_device_session,
)
from shapestream_inference.backends.warmup import measure_median
from shapestream_inference.scheduling.operations import DEVICE_WORKER, SLICE_SECONDS, Worker

MAX_DEVIATION = 0.002
"""The largest allowed difference from the CPU's output, as a fraction of the input size."""

_logger = logging.getLogger(__name__)
_MAX_BATCH_PIXELS = 1 << 23
# A CUDA graph is captured within the first runs, so only a later run tests its replay.
_WARMUP_RUNS = 3
_MAX_RUN_SECONDS = 4 * SLICE_SECONDS
_MIN_CAPACITY = 16


class DeviceRunner:
    """Implements `GraphRunner`. All runs are on the device thread, which owns the CUDA graphs."""

    def __init__(
        self,
        graph: ComposedGraph,
        name: str,
        precision: Precision,
        device: Device,
        example: Pixels,
        output_unit: float,
    ) -> None:
        """Warm up each batch size on `example`, and check its first output against the CPU's.

        One unit of that output spans `output_unit` of the input size. If CUDA graphs fail, plain
        launches are used instead; any other failure raises `SetupError`.
        """
        self.precision, self._graph, self._name = precision, graph, name
        self._example = example.reshape(1, *example.shape[:2], -1)
        (expected,) = create_cpu_session(graph.content).run(None, {INPUT_NAME: self._example})
        self.warmup_outputs = graph.unpack(expected)
        self._expected, self._tolerance = expected, MAX_DEVIATION / output_unit
        self.bindings: dict[int, FixedBinding] = {}
        self._thread = DEVICE_WORKER.executor.submit(threading.current_thread).result()
        for attempt in dict.fromkeys([device, replace(device, cuda_graphs=False)]):
            try:
                self.call_on_device_thread(lambda: self._bind_batch_sizes(attempt))  # noqa: B023
                break
            except Exception as error:  # ONNX Runtime's errors have no narrower base class
                cause = " ".join(str(error).split())
                if not attempt.cuda_graphs:
                    hint = TROUBLESHOOTING_HINTS[device.provider]
                    if device.cuda_graphs:
                        hint += " A failed capture can also cause this; try --no-cuda-graphs."
                    raise SetupError(f"cannot use {device.provider}: {cause}. {hint}") from None
                _logger.warning("Running %s without CUDA graphs: %s", name, cause)
        self.uses_cuda_graphs = attempt.cuda_graphs
        self.capacity = max(self.bindings)

    def get_worker(self, size: float) -> Worker:
        return DEVICE_WORKER

    def get_padded_size(self, count: int) -> int:
        """Return the smallest batch size that holds `count` inputs."""
        return next(size for size in self.bindings if size >= count)

    def stack(self, images: list[Pixels]) -> Array:
        batch = np.zeros((self.get_padded_size(len(images)), *images[0].shape), np.uint8)
        batch[: len(images)] = images
        return batch

    def run(self, batch: Array, count: int) -> dict[str, Array]:
        """Raises `DeviceError` if the device also fails on the warm-up input afterwards."""
        return self._graph.unpack(self.call_on_device_thread(lambda: self._run(batch))[:count])

    def time_batches(self, seconds: float) -> dict[int, float]:
        """The inputs are already on the device, so this excludes the upload and the download."""
        return self.call_on_device_thread(
            lambda: {size: measure_median(b.launch, seconds) for size, b in self.bindings.items()}
        )

    def call_on_device_thread[Result](self, function: Callable[[], Result]) -> Result:
        if threading.current_thread() is self._thread:
            return function()
        return DEVICE_WORKER.executor.submit(function).result()

    def _run(self, batch: Array) -> Array:
        try:
            return self.bindings[len(batch)].run(batch.reshape(-1, *self._example.shape[1:]))
        except Exception as error:
            try:
                self._check_parity(min(self.bindings))
            except Exception:
                cause = " ".join(str(error).split())
                raise DeviceError(f"the device fails on every input: {cause}") from error
            raise

    def _bind_batch_sizes(self, device: Device) -> None:
        max_size = _MAX_BATCH_PIXELS / math.prod(self._example.shape[1:3])
        sizes = [size for size in device.batch_sizes if size <= max_size or size == 1]
        bindings, session = {}, None
        # Largest first: a larger batch makes ONNX Runtime reallocate buffers that are shared within
        # a session, which would invalidate the CUDA graphs captured before it.
        for size in reversed(sizes):
            # One session replays a CUDA graph per batch size, but TensorRT keeps only one graph.
            if session is None or device.provider == TENSORRT:
                fixed_size = size if device.provider == TENSORRT else None
                session = create_device_session(self._graph.content, device, fixed_size)
            shape = (size, *self._example.shape[1:])
            bindings[size] = FixedBinding(session, device, shape, self._expected.shape[1])
            for _ in range(0 if device.provider == CPU else _WARMUP_RUNS):
                bindings[size].run(np.zeros(shape, np.uint8))
        self.bindings = {size: bindings[size] for size in sizes}
        # After all captures, so that one that corrupts an earlier one is noticed.
        for size in sizes[:1] if device.provider == CPU else sizes:
            self._check_parity(size)
        # A slower GPU gets smaller batches, which bounds its latency.
        for size in sizes[1:] if device.provider != CPU else ():
            if size > _MIN_CAPACITY and measure_median(bindings[size].launch, 0) > _MAX_RUN_SECONDS:
                del self.bindings[size]

    def _check_parity(self, size: int) -> None:
        packed = self.bindings[size].run(self._example.repeat(size, axis=0))
        actual, expected = (
            next(iter(self._graph.unpack(p).values())) for p in (packed, self._expected)
        )
        deviation = float(np.abs(actual - expected).max()) / self._tolerance * MAX_DEVIATION
        if not deviation <= MAX_DEVIATION:
            raise RuntimeError(
                f"the output of {self._name} differs from the CPU's by {deviation:.2%} of the "
                f"input size; the limit is {MAX_DEVIATION:.1%}"
            )
