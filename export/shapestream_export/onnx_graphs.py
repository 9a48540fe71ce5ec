"""Conversion of PyTorch modules to ONNX graphs."""

import math
import warnings

import onnx
import torch
from torch import Tensor, nn

from shapestream_core.model.manifest import INPUT_AXES, INPUT_NAME

# From opset 20 on, TensorRT misreads GridSample's mode and silently samples the nearest pixel.
OPSET = 18
_MIN_FP16_ELEMENT_COUNT = 8000


def convert_to_onnx(
    module: nn.Module, example: Tensor, output_names: list[str], size_step: int | None = None
) -> onnx.ModelProto:
    """Trace `module` on `example` (N, channels, height, width), with a dynamic batch size.

    With `size_step`, the height and width are dynamic too, in multiples of that many pixels.
    """
    dynamic_axes = {0: torch.export.Dim("batch")}
    if size_step:
        dynamic_axes |= {
            2: size_step * torch.export.Dim("rows"),
            3: size_step * torch.export.Dim("columns"),
        }
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        program = torch.onnx.export(
            module.eval(),
            (example,),
            dynamo=True,
            opset_version=OPSET,
            input_names=[INPUT_NAME],
            output_names=output_names,
            dynamic_shapes=(dynamic_axes,),
            verbose=False,
        )
    assert program is not None
    model: onnx.ModelProto = program.model_proto
    for axis in dynamic_axes:
        model.graph.input[0].type.tensor_type.shape.dim[axis].dim_param = INPUT_AXES[axis]
    return model


def store_large_weights_as_fp16(model: onnx.ModelProto) -> onnx.ModelProto:
    """Store the large fp32 weights of `model` as fp16, in place, and return it.

    The arithmetic stays in fp32: ONNX Runtime constant-folds the casts when it loads the graph.
    """
    nodes = model.graph.node
    matmul_nodes = (node for node in nodes if node.op_type in ("Conv", "Gemm", "MatMul"))
    matmul_inputs = {name for node in matmul_nodes for name in node.input}
    for weight in model.graph.initializer:
        is_large = (
            weight.data_type == onnx.TensorProto.FLOAT
            and math.prod(weight.dims) > _MIN_FP16_ELEMENT_COUNT
        )
        # Other constants, such as sampling grids, need their precision.
        if is_large and ((name := weight.name) in matmul_inputs or name.endswith(".weight")):
            fp16_values = onnx.numpy_helper.to_array(weight).astype("float16")
            weight.CopyFrom(onnx.numpy_helper.from_array(fp16_values, f"{name}.fp16"))
            cast = onnx.helper.make_node("Cast", [weight.name], [name], to=onnx.TensorProto.FLOAT)
            nodes.insert(0, cast)
    return model


def strip_metadata(model: onnx.ModelProto) -> onnx.ModelProto:
    """Remove the exporter's stack traces, which contain local paths, and return `model`."""
    graph = model.graph
    for element in (
        graph,
        *graph.node,
        *graph.input,
        *graph.output,
        *graph.value_info,
        *graph.initializer,
    ):
        element.ClearField("metadata_props")
    return model
