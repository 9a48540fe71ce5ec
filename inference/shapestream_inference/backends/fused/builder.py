"""Construction of an ONNX graph from operators and from calls to exported networks."""

import itertools
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from shapestream_core.arrays import Array
from shapestream_core.errors import SetupError
from shapestream_core.model.manifest import INPUT_AXES, INPUT_NAME
from shapestream_inference.backends.sessions import create_cpu_session

OUTPUT_NAME = "packed"


class ComposedGraph(NamedTuple):
    """A graph from uint8 (batch, height, width, channels) to float32 (batch, width)."""

    content: bytes
    output_shapes: dict[str, tuple[int, ...]]
    """The per-input shape of each output, in the order in which they are flattened and joined."""

    def unpack(self, packed: Array) -> dict[str, Array]:
        """Return views of the named outputs in `packed`."""
        outputs, start = {}, 0
        for name, shape in self.output_shapes.items():
            end = start + math.prod(shape)
            outputs[name], start = packed[:, start:end].reshape(len(packed), *shape), end
        return outputs


class Network:
    """An exported graph for inputs of `size` x `size` pixels."""

    def __init__(self, path: Path, size: int, channels: int) -> None:
        try:
            content = path.read_bytes()
            self.model = onnx.load_from_string(content)
            example = {INPUT_NAME: np.zeros((1, channels, size, size), np.float32)}
            outputs = create_cpu_session(content).run(None, example)
        except Exception as error:  # neither library's errors have a narrower base class
            raise SetupError(f"{path} is missing or corrupt: {error}") from None
        self.output_shapes: dict[str, tuple[int, ...]] = {
            value.name: array.shape[1:]
            for value, array in zip(self.model.graph.output, outputs, strict=True)
        }


class GraphBuilder:
    """Values are named by strings. An array argument becomes a constant."""

    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._initializers: list[onnx.TensorProto] = []
        self._counter = itertools.count()
        self._constants: dict[tuple[Any, ...], str] = {}
        self._shared_values: dict[Network, dict[str, str]] = {}
        """For each network: its weights, and the values that are computed from weights alone."""

    def add_node(self, operator: str, *inputs: str | Array, **attributes: Any) -> str:
        """Add an operator with one output, and return that output's name."""
        names = [value if isinstance(value, str) else self._add_constant(value) for value in inputs]
        output = self._create_name(operator)
        self._nodes.append(helper.make_node(operator, names, [output], output, **attributes))
        return output

    def reshape(self, value: str, *shape: int) -> str:
        """Reshape `value` to (batch, *shape)."""
        return self.add_node("Reshape", value, np.array([-1, *shape]))

    def slice(self, value: str, axis: int, start: int, end: int) -> str:
        return self.add_node("Slice", value, *np.array([[start], [end], [axis]]))

    def call(self, network: Network, pixels: str) -> dict[str, str]:
        """Inline `network` on `pixels` and return its outputs. All calls share the weights."""
        graph = network.model.graph
        if (shared := self._shared_values.get(network)) is None:
            shared = self._shared_values[network] = {"": ""}  # "" is an omitted optional input
            for weight in graph.initializer:
                self._initializers.append(copy := onnx.TensorProto())
                copy.CopyFrom(weight)
                copy.name = shared[weight.name] = self._create_name(weight.name)
        names = shared | {INPUT_NAME: pixels}
        for node in graph.node:
            if node.output[0] in shared:
                continue
            outputs = {name: self._create_name(name) for name in node.output}
            if all(name in shared for name in node.input):
                shared |= outputs
            inputs = [names[name] for name in node.input]
            names |= outputs
            self._nodes.append(
                helper.make_node(node.op_type, inputs, [*outputs.values()], names[node.output[0]])
            )
            self._nodes[-1].attribute.extend(node.attribute)
        return {value.name: names[value.name] for value in graph.output}

    def build(
        self,
        input_shape: Sequence[int],
        outputs: Mapping[str, str],
        output_shapes: Mapping[str, tuple[int, ...]],
    ) -> ComposedGraph:
        """Finish the graph, with a uint8 input of (batch, *input_shape) and `outputs` packed."""
        shapes = {name: output_shapes[name] for name in outputs}
        widths = [math.prod(shape) for shape in shapes.values()]
        columns = [self.reshape(*pair) for pair in zip(outputs.values(), widths, strict=True)]
        self._nodes.append(helper.make_node("Concat", columns, [OUTPUT_NAME], "pack", axis=1))
        batch, types = INPUT_AXES[0], onnx.TensorProto
        graph = helper.make_graph(
            self._nodes,
            "shapestream",
            [helper.make_tensor_value_info(INPUT_NAME, types.UINT8, [batch, *input_shape])],
            [helper.make_tensor_value_info(OUTPUT_NAME, types.FLOAT, [batch, sum(widths)])],
            self._initializers,
        )
        exported = next(iter(self._shared_values)).model
        model = helper.make_model(
            graph, opset_imports=exported.opset_import, ir_version=exported.ir_version
        )
        return ComposedGraph(model.SerializeToString(), shapes)

    def _add_constant(self, array: Array) -> str:
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        key = (array.dtype.kind, array.shape, array.tobytes())
        if key not in self._constants:
            self._constants[key] = self._create_name("constant")
            self._initializers.append(numpy_helper.from_array(array, self._constants[key]))
        return self._constants[key]

    def _create_name(self, prefix: str) -> str:
        return f"{prefix}.{next(self._counter)}"
