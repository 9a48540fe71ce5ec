"""Static int8 quantization of a graph's backbones and its largest linear layers."""

import re
import tempfile
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
from onnx.helper import make_node
from onnx.numpy_helper import from_array
from onnxruntime import quantization
from onnxscript import optimizer
from torch import nn

from shapestream_core.arrays import Array
from shapestream_core.model.manifest import INPUT_NAME
from shapestream_training.networks.backbone import Backbone

_QUANTIZED_OPERATORS = ["Conv", "Add", "Relu", "Resize", "Gemm"]
# These tensor names are stored in checkpoints, so they change only with a migration.
_LARGE_LAYER_WEIGHT_PATTERN = re.compile(r"\.(joint|judge|summary\.0)\.weight$")


class _CalibrationReader(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, inputs: Array) -> None:
        self._batches = (
            {INPUT_NAME: inputs[start : start + 4]} for start in range(0, len(inputs), 4)
        )

    def get_next(self) -> dict[str, Array] | None:
        return next(self._batches, None)


def _is_in_module(node: onnx.NodeProto, module_class: type[nn.Module]) -> bool:
    """Return whether the exporter's metadata places `node` inside a `module_class`."""
    return any(
        entry.key == "pkg.torch.onnx.class_hierarchy"
        and f".{module_class.__name__}'" in entry.value
        for entry in node.metadata_props
    )


def _should_quantize(node: onnx.NodeProto) -> bool:
    # GELU has no int8 kernel, so quantizing the Add inside it would only add two conversions.
    return _is_large_layer(node) or (
        _is_in_module(node, Backbone) and not _is_in_module(node, nn.GELU)
    )


def _is_large_layer(node: onnx.NodeProto) -> bool:
    """Return whether `node` is one of B's largest layers, whose fp32 weights overflow the cache."""
    return node.op_type in ("Gemm", "Conv") and bool(
        _LARGE_LAYER_WEIGHT_PATTERN.search(node.input[1])
    )


def quantize_to_int8(model: onnx.ModelProto, calibration_inputs: Array) -> onnx.ModelProto:
    """Return the int8 version of the fp32 `model`, which must still have the exporter's metadata.

    `calibration_inputs` (N, channels, height, width) determine the activation ranges.
    """
    node_names = {node.name for node in model.graph.node if _should_quantize(node)}
    with tempfile.TemporaryDirectory() as directory:
        source, target = Path(directory) / "fp32.onnx", Path(directory) / "int8.onnx"
        onnx.save(model, source)
        quantization.quantize_static(
            source,
            target,
            _CalibrationReader(calibration_inputs),
            op_types_to_quantize=_QUANTIZED_OPERATORS,
            nodes_to_quantize=sorted(node_names),
            activation_type=quantization.QuantType.QUInt8,
            per_channel=True,
            # Without VNNI, full-range products overflow 16 bits, so results would vary by CPU.
            reduce_range=True,
            # Average the batches' ranges, so that one outlier does not increase every scale.
            extra_options={"CalibMovingAverage": True},
        )
        return _replace_resizes_with_tiles(onnx.load(target))


def _replace_resizes_with_tiles(model: onnx.ModelProto) -> onnx.ModelProto:
    """Replace each 2x Resize, which copies single values, with a Tile, which copies whole rows."""
    graph = model.graph
    producers = {node.output[0]: node for node in graph.node}
    consumers = {node.input[0]: node for node in graph.node if node.input}
    shapes = {value.name: value.type.tensor_type.shape for value in graph.value_info}
    for resize in [node for node in graph.node if node.op_type == "Resize"]:
        # The conversions before and after a Resize share one scale, so both can be skipped.
        dequantize, quantize = producers[resize.input[0]], consumers[resize.output[0]]
        channels = shapes[quantize.input[0]].dim[1].dim_value
        # In a Reshape, 0 copies the input dimension, so the map size stays dynamic.
        steps = [("Tile", [1, 1, 2, 2]), ("Reshape", [0, -1, 0, channels])]
        names = [f"{resize.name}.{index}" for index in range(len(steps) + 1)]
        nodes = [make_node("Transpose", dequantize.input[:1], names[:1], perm=[0, 2, 3, 1])]
        for (operator, operand), (source, target) in zip(steps, pairwise(names), strict=True):
            graph.initializer.append(from_array(np.array(operand, np.int64), f"{target}.by"))
            nodes.append(make_node(operator, [source, f"{target}.by"], [target]))
        nodes.append(make_node("Transpose", names[-1:], quantize.output, perm=[0, 3, 1, 2]))
        node_index = list(graph.node).index(quantize)
        graph.node[node_index].CopyFrom(nodes.pop())
        for node in reversed(nodes):
            graph.node.insert(node_index, node)
    optimizer.remove_unused_nodes(model)
    return model
