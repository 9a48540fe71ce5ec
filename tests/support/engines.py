"""Engines for tests, each loaded once."""

from functools import cache

import numpy as np
import onnxruntime
import pytest

from shapestream_inference.backends.devices import CUDA, is_gpu_visible, select_device
from shapestream_inference.engine import Engine
from shapestream_inference.model_repository import resolve_model_directory
from shapestream_inference.scheduling.operations import run_steps
from shapestream_inference.types import DetectionOptions, ImageInput

HAS_GPU = CUDA in onnxruntime.get_available_providers() and is_gpu_visible()
requires_gpu = pytest.mark.skipif(not HAS_GPU, reason="needs an NVIDIA GPU and the gpu extra")
requires_no_gpu = pytest.mark.skipif(HAS_GPU, reason="needs a machine with no usable GPU")


@cache
def load_engine(model="fast", backend="adaptive", device="cpu"):
    return Engine(resolve_model_directory(str(model)), select_device(device, backend))


def locate(engine, content, boxes=None, **options):
    source = ImageInput(content, None if boxes is None else np.array(boxes, float))
    return run_steps(engine.locate(source, DetectionOptions(**options))).faces
