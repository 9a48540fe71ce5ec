"""Creation of ONNX Runtime sessions, and I/O bindings on fixed device buffers."""

import hashlib
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from shapestream_core.arrays import Array
from shapestream_core.model.manifest import INPUT_AXES, INPUT_NAME
from shapestream_inference.backends.devices import CPU, CUDA, TENSORRT, Device

_LOG_FATAL_ONLY = 4  # errors are also raised, and reported by the caller


class RuntimeClock:
    """Accumulates the CPU time that is spent inside ONNX Runtime's `run`."""

    def __init__(self) -> None:
        self.cpu_seconds = 0.0

    def call(self, run: Callable[..., Any], *arguments: Any) -> Any:
        started = time.thread_time()
        result = run(*arguments)
        elapsed = time.thread_time() - started
        self.cpu_seconds += elapsed
        return result


RUNTIME_CLOCK = RuntimeClock()


def get_engine_cache_directory(cache_directory: Path, graph: bytes, batch_size: int) -> Path:
    """ONNX Runtime's cache key ignores weights and shapes, so the directory's name holds both."""
    return cache_directory / "tensorrt" / f"{hashlib.sha256(graph).hexdigest()}-batch{batch_size}"


def create_session_options(batch_size: int | None = None) -> Any:
    """Return single-threaded options. A `batch_size` fixes that axis when the graph loads."""
    options = onnxruntime.SessionOptions()
    # The graphs are so small that a second thread costs more CPU time than it saves.
    options.intra_op_num_threads = 1
    options.log_severity_level = _LOG_FATAL_ONLY
    if batch_size:
        options.add_free_dimension_override_by_name(INPUT_AXES[0], batch_size)
    return options


def create_cpu_session(graph: bytes, plan_memory: bool = True) -> Any:
    """`plan_memory` caches a memory plan for every input shape, so it suits only a few shapes."""
    options = create_session_options()
    options.enable_mem_pattern = plan_memory
    return onnxruntime.InferenceSession(graph, options, [CPU], enable_fallback=False)


def create_device_session(graph: bytes, device: Device, batch_size: int | None) -> Any:
    """Return a session on `device`. TensorRT needs a `batch_size`; other providers take None."""
    if device.provider == CPU:
        return create_cpu_session(graph)
    cuda = {
        "cudnn_conv_algo_search": "HEURISTIC",
        "use_tf32": "0",  # its 10-bit mantissa would quantize sampling grids and points
        "arena_extend_strategy": "kSameAsRequested",
    }
    providers: list[Any] = [(CUDA, cuda | {"enable_cuda_graph": str(int(device.cuda_graphs))})]
    if device.provider == TENSORRT:
        assert batch_size
        directory = get_engine_cache_directory(device.cache_directory, graph, batch_size)
        directory.mkdir(parents=True, exist_ok=True)
        tensorrt = {
            "trt_fp16_enable": True,
            "trt_engine_cache_enable": True,
            "trt_engine_cache_path": str(directory),
            "trt_timing_cache_enable": True,
            "trt_timing_cache_path": str(directory.parent),
            "trt_cuda_graph_enable": device.cuda_graphs,
        }
        providers = [(TENSORRT, tensorrt), (CUDA, cuda)]
    session = onnxruntime.InferenceSession(
        graph, create_session_options(batch_size), providers, enable_fallback=False
    )
    # If CUDA's libraries are missing, ONNX Runtime only logs that and returns a CPU session.
    if session.get_providers()[0] != device.provider:
        raise RuntimeError("its libraries did not load")
    return session


class FixedBinding:
    """One batch size of a session, on buffers that never move, as CUDA graph replay requires."""

    def __init__(
        self, session: Any, device: Device, input_shape: tuple[int, ...], output_width: int
    ) -> None:
        """The graph maps uint8 `input_shape` to float32 (batch, `output_width`)."""
        self._session, batch_size = session, input_shape[0]
        allocate = onnxruntime.OrtValue.ortvalue_from_shape_and_type
        memory = "cpu" if device.provider == CPU else "cuda"
        self._input = allocate(input_shape, np.uint8, memory, 0)
        self._output = allocate((batch_size, output_width), np.float32, memory, 0)
        self._binding = session.io_binding()
        self._binding.bind_ortvalue_input(INPUT_NAME, self._input)
        self._binding.bind_ortvalue_output(session.get_outputs()[0].name, self._output)
        self._options = onnxruntime.RunOptions()
        if device.provider == CUDA and device.cuda_graphs:
            self._options.add_run_config_entry("gpu_graph_id", str(batch_size))
        self._is_host_memory = memory == "cpu"

    def launch(self) -> None:
        """Run on the current contents of the input buffer, and wait for the result."""
        RUNTIME_CLOCK.call(self._session.run_with_iobinding, self._binding, self._options)

    def run(self, batch: Array) -> Array:
        """Upload `batch`, run, and download the output."""
        self._input.update_inplace(batch)
        self.launch()
        output: Array = self._output.numpy()
        return output.copy() if self._is_host_memory else output
