"""Replaying a training step as a CUDA graph. Small networks are bound by kernel launches."""

from collections.abc import Callable

import torch
from torch import Tensor

from shapestream_training.tasks.protocol import Batch

# These steps run eagerly, so that cuDNN selects its algorithms and the optimizer creates its state.
_WARM_UP_STEPS = 3


class GraphedStep:
    """Wraps a function from a batch to its loss, which must not synchronize with the device."""

    def __init__(self, run_step: Callable[[Batch], Tensor]) -> None:
        self._run_step = run_step
        self._graph, self._stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        self._call_count = 0

    def __call__(self, batch: Batch) -> Tensor:
        self._call_count += 1
        if self._call_count <= _WARM_UP_STEPS:
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                loss = self._run_step(batch)
            torch.cuda.synchronize()
            return loss
        if self._call_count == _WARM_UP_STEPS + 1:
            self._inputs = [tensor.clone() for tensor in batch]
            # In this mode, the data loader's thread may pin memory during the capture.
            with torch.cuda.graph(
                self._graph, stream=self._stream, capture_error_mode="thread_local"
            ):
                self._loss = self._run_step(self._inputs)
        for static_input, tensor in zip(self._inputs, batch, strict=True):
            static_input.copy_(tensor)
        self._graph.replay()
        return self._loss.clone()
