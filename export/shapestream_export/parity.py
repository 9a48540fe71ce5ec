"""The parity check between an exported graph and its PyTorch module."""

import numpy as np
import onnx
import onnxruntime
import torch
from torch import nn

from shapestream_core.arrays import Array
from shapestream_core.errors import ShapeStreamError
from shapestream_core.model.manifest import INPUT_NAME, Precision

# The maximum mean absolute error of each fp32 output. Points are in crop coordinates (-1 to 1).
_FP32_TOLERANCES = {
    "points": 2e-5,
    "pupils": 2e-5,
    "confidence": 1e-4,
    "visibility": 1e-4,
    "blendshapes": 1e-4,
    "maps": 4e-4,
}
_TOLERANCE_FACTORS: dict[Precision, float] = {"fp32": 1, "fp16": 25, "int8": 400}
# The maximum error on any one input, as a multiple of the tolerance for the mean.
_MAX_ERROR_FACTOR = 25


class ParityError(ShapeStreamError):
    """An exported graph's outputs differ from PyTorch's by more than the tolerance."""


def check_parity(
    module: nn.Module, graph: onnx.ModelProto, precision: Precision, inputs: Array, name: str
) -> None:
    """Raise `ParityError`, naming the network `name`, if `graph` and `module` differ.

    The first of `inputs` (N, channels, height, width) runs alone and the rest as one batch, which
    also checks the dynamic batch size. `precision` selects the tolerance.
    """
    with torch.no_grad():
        result = module(torch.from_numpy(inputs))
    expected_outputs = result if isinstance(result, tuple) else (result,)
    session = onnxruntime.InferenceSession(
        graph.SerializeToString(), providers=["CPUExecutionProvider"]
    )
    runs = [session.run(None, {INPUT_NAME: chunk}) for chunk in (inputs[:1], inputs[1:])]
    for output, expected, *actual_chunks in zip(
        session.get_outputs(), expected_outputs, *runs, strict=True
    ):
        errors = (
            np.abs(np.concatenate(actual_chunks) - expected.numpy())
            .reshape(len(inputs), -1)
            .mean(1)
        )
        if (
            output.name in ("points", "pupils", "blendshapes")
            and len(expected_outputs) > 1
            and (has_face := expected_outputs[1] > 0.5).any()
        ):
            errors = errors[has_face.numpy()]  # these are arbitrary on a non-face
        tolerance = _FP32_TOLERANCES[output.name] * _TOLERANCE_FACTORS[precision]
        if not (errors.mean() <= tolerance and errors.max() <= tolerance * _MAX_ERROR_FACTOR):
            raise ParityError(
                f"the {precision} graph of {name} differs from PyTorch: output {output.name} has "
                f"a mean error of {errors.mean():.2g} (limit {tolerance:.2g}) and a maximum "
                f"error of {errors.max():.2g} (limit {tolerance * _MAX_ERROR_FACTOR:.2g})"
            )
