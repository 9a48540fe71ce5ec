"""The allow-list of operators that ONNX Runtime's CUDA provider runs at opset 18."""

import onnx

FLOAT, HALF = onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16
INT64, UINT8 = onnx.TensorProto.INT64, onnx.TensorProto.UINT8

# (operator, type of its first input), from ONNX Runtime's docs/OperatorKernels.md. Check that file
# before adding one.
CUDA_KERNELS = {
    *(
        (operator, element_type)
        for operator in (
            *("Add", "AveragePool", "Cast", "Concat", "Conv", "Div", "Expand", "Gather", "Gemm"),
            "LayerNormalization",
            *("InstanceNormalization", "LeakyRelu", "MatMul", "MaxPool", "Mul", "ReduceSum"),
            *("Relu", "Reshape", "Resize", "Shape", "Sigmoid", "Slice", "Split", "Sqrt", "Squeeze"),
            *("Sub", "Sum", "Transpose", "Unsqueeze"),
        )
        for element_type in (FLOAT, HALF)
    ),
    ("Cast", UINT8),
    ("GridSample", FLOAT),
    *((operator, INT64) for operator in ("Add", "Concat", "Div", "Mul", "Reshape", "Squeeze")),
}


def list_kernels(model):
    """Return the (operator, type of its first input) of every node in `model`."""
    graph = onnx.shape_inference.infer_shapes(model, strict_mode=True).graph
    types = {v.name: v.type.tensor_type.elem_type for v in (*graph.input, *graph.value_info)}
    types |= {tensor.name: tensor.data_type for tensor in graph.initializer}
    return {(node.op_type, types[node.input[0]]) for node in graph.node}


def find_unsupported_nodes(model):
    return list_kernels(model) - CUDA_KERNELS
