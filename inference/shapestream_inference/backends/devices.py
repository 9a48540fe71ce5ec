"""Selection of the execution provider. An unusable device is an error, never a CPU fallback."""

import os
import shutil
import subprocess
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Literal

import onnxruntime

from shapestream_core.errors import SetupError
from shapestream_core.model.manifest import Precision

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"
TENSORRT = "TensorrtExecutionProvider"

_INSTALL_GPU = 'pip uninstall -y onnxruntime onnxruntime-gpu && pip install ".[gpu]"'
TROUBLESHOOTING_HINTS = {
    CPU: "Export the model again.",
    CUDA: (
        "CUDA needs an NVIDIA driver 580 or newer, a GPU of compute capability 7.5, 8.x, 9.0 or "
        f"12.0, and: {_INSTALL_GPU}. To run without the GPU, pass --device cpu."
    ),
    TENSORRT: (
        'TensorRT needs a working --device cuda, pip install "tensorrt-cu13-libs>=10.14.1,<11", '
        "and its tensorrt_libs directory on LD_LIBRARY_PATH. To run without it, pass --device cuda."
    ),
}


def get_default_cache_directory() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "shapestream"


@dataclass(frozen=True)
class Device:
    provider: str
    reason: str
    """Why this provider was selected, for logs and `Describe`."""
    backend: Literal["adaptive", "fused"]
    precisions: tuple[Precision, ...]
    """A model runs in the first of these that it has."""
    batch_sizes: tuple[int, ...] = ()
    """If any, batches are padded to one of these ascending sizes, and use fixed device buffers."""
    cuda_graphs: bool = False
    """Try to replay each batch's kernels as one launch."""
    cache_directory: Path = field(default_factory=get_default_cache_directory)


def is_gpu_visible() -> bool:
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    if any(Path("/dev").glob("nvidia[0-9]*")):
        return True
    tool = shutil.which("nvidia-smi")
    return bool(
        tool and subprocess.run([tool, "-L"], capture_output=True).stdout.startswith(b"GPU")
    )


def _check_single_runtime() -> None:
    if all(any(metadata.distributions(name=name)) for name in ("onnxruntime", "onnxruntime-gpu")):
        raise SetupError(
            "onnxruntime and onnxruntime-gpu are both installed, and overwrite each other. "
            f"Keep one: {_INSTALL_GPU} (or .[cpu])"
        )


def select_device(
    requested: str = "auto",
    backend: str = "auto",
    cache_directory: Path | None = None,
    cuda_graphs: bool = True,
) -> Device:
    """Resolve `requested` (auto, cpu, cuda or tensorrt) and `backend` (auto, adaptive or fused).

    `cache_directory` holds TensorRT engines. Raises `SetupError` if `requested` is unavailable.
    """
    if backend not in ("auto", "adaptive", "fused"):
        raise SetupError(f"backend must be auto, adaptive or fused, not {backend!r}")
    _check_single_runtime()
    if requested == "cpu":
        reason = "--device cpu was requested"
    elif CUDA not in onnxruntime.get_available_providers():
        reason = f"this ONNX Runtime is built for the CPU only (for a GPU: {_INSTALL_GPU})"
    elif not is_gpu_visible():
        reason = "no NVIDIA GPU is visible (check nvidia-smi; in Docker, pass --gpus all)"
    else:
        onnxruntime.preload_dlls()
        return Device(
            TENSORRT if requested == "tensorrt" else CUDA,
            "an NVIDIA GPU is visible"
            if requested == "auto"
            else f"--device {requested} was requested",
            # TensorRT ignores a graph's casts, and would compute the fused geometry in fp16.
            backend="adaptive"
            if backend == "adaptive" or (backend == "auto" and requested == "tensorrt")
            else "fused",
            precisions=("fp16", "fp32"),
            # TensorRT needs a session, and builds an engine, for each size.
            batch_sizes=(1, 16, 128) if requested == "tensorrt" else (1, 4, 16, 32, 64, 128, 256),
            cuda_graphs=cuda_graphs,
            cache_directory=cache_directory or get_default_cache_directory(),
        )
    if requested not in ("auto", "cpu"):
        raise SetupError(f"cannot use --device {requested}: {reason}")
    if backend == "fused":
        return Device(CPU, reason, "fused", ("fp16", "fp32", "int8"), (1, 2, 4, 8, 16, 32, 64))
    return Device(CPU, reason, "adaptive", ("int8", "fp32", "fp16"))
