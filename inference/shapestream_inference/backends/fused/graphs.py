"""Composition of exported networks into the graphs that a GPU runs.

In the graph, an ROI is (batch, 4): the center's x and y, then the half-size vector's, in canvas
coordinates. All geometry is fp32 and uses only operators that have a CUDA kernel. Terms that are
linear in an ROI are single matrix products, which minimizes kernel launches.
"""

from pathlib import Path

import numpy as np
import onnx

from shapestream_core.arrays import Array
from shapestream_core.geometry.rois import as_points, center_shape
from shapestream_core.model.manifest import INPUT_NAME, LandmarkGraphSpec, ModelManifest
from shapestream_inference.backends.fused.builder import ComposedGraph, GraphBuilder, Network
from shapestream_inference.backends.fused.canvas import (
    ROI_BYTES,
    ROI_OFFSET,
    ROI_SCALE,
    CanvasLayout,
)

INITIAL_CONFIDENCE = "initial_confidence"
"""An extra output of the fused graph: model A's confidence."""

_FINAL_PASSES = 2
_COORDINATE_OUTPUTS = ("points", "pupils")
_MIN_POOLED_STEP = 1.6


def compose_single_network(path: Path, size: int, channels: int) -> ComposedGraph:
    """Wrap the graph at `path` to take uint8 crops of `size` and to return one packed tensor."""
    builder, network = GraphBuilder(), Network(path, size, channels)
    outputs = builder.call(network, _add_float_input(builder, size, size, channels))
    return builder.build((size, size, channels), outputs, network.output_shapes)


def compose_fused_graph(
    manifest: ModelManifest, paths: list[Path], layout: CanvasLayout
) -> ComposedGraph:
    """Compose model A, two passes of model B and any rotated views, on canvases of `layout`.

    `paths` are the files of A and B, or of the only one. Points are in canvas coordinates.
    """
    builder, size, channels = GraphBuilder(), layout.size, manifest.channels
    specs = [spec for spec in (manifest.a, manifest.b) if spec]
    networks = [Network(path, s.size, channels) for path, s in zip(paths, specs, strict=True)]
    pixels = _add_float_input(builder, size + 1, size, channels)
    canvas, rois = builder.slice(pixels, 2, 0, size), _add_roi_decoding(builder, pixels, size)
    mean_shape = center_shape(np.array(manifest.mean_shape))

    def add_pass(index: int, rois: str, degrees: float = 0.0) -> dict[str, str]:
        spec, source = specs[index], canvas
        if layout.face_size * spec.margin / spec.size >= _MIN_POOLED_STEP:
            source = builder.add_node("AveragePool", canvas, kernel_shape=[2, 2], strides=[2, 2])
        zoom = spec.margin * np.exp(1j * np.radians(degrees))
        outputs = builder.call(networks[index], _add_crop(builder, source, rois, spec, zoom))
        return outputs | _add_crop_to_canvas(builder, outputs, rois, zoom)

    extra_outputs = {}
    if len(specs) == 2:
        initial = add_pass(0, rois)
        rois = _add_enclosing_square(builder, initial["points"], mean_shape)
        if "confidence" in initial:
            extra_outputs[INITIAL_CONFIDENCE] = initial["confidence"]
    outputs = add_pass(-1, rois)
    default_passes = _FINAL_PASSES if manifest.b else 1
    for _ in range(min(specs[-1].passes or default_passes, _FINAL_PASSES) - 1):
        outputs = add_pass(-1, _add_enclosing_square(builder, outputs["points"], mean_shape))
    if angles := specs[-1].turned_views:
        rois = _add_enclosing_square(builder, outputs["points"], mean_shape)
        views = [outputs, *(add_pass(-1, rois, degrees) for degrees in angles)]
        for name in [name for name in _COORDINATE_OUTPUTS if name in outputs]:
            total = builder.add_node("Sum", *(view[name] for view in views))
            outputs[name] = builder.add_node("Mul", total, np.array(1 / len(views)))
    shapes = networks[-1].output_shapes | {INITIAL_CONFIDENCE: ()}
    return builder.build((size + 1, size, channels), outputs | extra_outputs, shapes)


def _add_float_input(builder: GraphBuilder, height: int, width: int, channels: int) -> str:
    """Convert the uint8 channels-last input to float32 (batch, channels, height, width)."""
    pixels = builder.add_node("Cast", INPUT_NAME, to=onnx.TensorProto.FLOAT)
    if channels == 1:
        return builder.reshape(pixels, 1, height, width)
    return builder.add_node("Transpose", pixels, perm=[0, 3, 1, 2])


def _add_roi_decoding(builder: GraphBuilder, pixels: str, size: int) -> str:
    """Read the ROIs that `CanvasLayout.write_rois` stored."""
    bounds = np.array([[0, size, 0], [1, size + 1, ROI_BYTES], [1, 2, 3]])
    encoded = builder.reshape(builder.add_node("Slice", pixels, *bounds), ROI_BYTES)
    byte_weights = np.kron(np.eye(4), [[1], [256]]) / ROI_SCALE
    return builder.add_node("Gemm", encoded, byte_weights, np.full(4, -ROI_OFFSET))


def _get_placement_matrix(crop_points: Array) -> Array:
    """Return the (4, 2 * points) matrix from an ROI to `center + half_size * crop_points`."""
    ones = np.ones_like(crop_points)
    return as_points(np.stack([ones, 1j * ones, crop_points, 1j * crop_points])).reshape(4, -1)


def _add_crop(
    builder: GraphBuilder, canvas: str, rois: str, spec: LandmarkGraphSpec, zoom: complex
) -> str:
    """Sample `spec.size` pixels across each ROI, scaled and rotated by `zoom`."""
    line = (2 * np.arange(spec.size) + 1) / spec.size - 1
    matrix = _get_placement_matrix(zoom * (line + 1j * line[:, None]).ravel())
    grid = builder.reshape(builder.add_node("MatMul", rois, matrix), spec.size, spec.size, 2)
    return builder.add_node("GridSample", canvas, grid, mode="bilinear", padding_mode="border")


def _add_crop_to_canvas(
    builder: GraphBuilder, outputs: dict[str, str], rois: str, zoom: complex
) -> dict[str, str]:
    """Map the coordinates among a network's `outputs` from its crop to the canvas."""
    to_axes = _get_placement_matrix(zoom * np.array([1, 1j])) * [[0], [0], [1], [1]]
    axes = builder.reshape(builder.add_node("MatMul", rois, to_axes), 2, 2)
    centers = builder.reshape(builder.slice(rois, 1, 0, 2), 1, 2)
    return {
        name: builder.add_node("Add", builder.add_node("MatMul", outputs[name], axes), centers)
        for name in _COORDINATE_OUTPUTS
        if name in outputs
    }


def _add_enclosing_square(builder: GraphBuilder, points: str, mean_shape: Array) -> str:
    """Compute `enclosing_square` of `points` (batch, points, 2) for a centered complex mean."""
    add, point_count = builder.add_node, len(mean_shape)
    to_rotation = as_points(np.stack([mean_shape.conj(), 1j * mean_shape.conj()], axis=1))
    rotations = add("MatMul", builder.reshape(points, 2 * point_count), to_rotation.reshape(-1, 2))
    squared_norms = add(
        "Gemm", add("Mul", rotations, rotations), np.ones((2, 1)), np.full(1, 1e-18)
    )
    rotations = add("Div", rotations, add("Sqrt", squared_norms))
    # The shape's extent in each of the four directions: right, down, left and up.
    to_directions = _get_placement_matrix(np.array([1, 1j, -1, -1j]))[2:]
    directions = builder.reshape(add("MatMul", rotations, to_directions), 4, 2)
    projections = add("MatMul", directions, add("Transpose", points, perm=[0, 2, 1]))
    extents = builder.reshape(add("MaxPool", projections, kernel_shape=[point_count]), 1, 4)
    doubled_centers = builder.reshape(add("MatMul", extents, directions), 2)
    sizes = add("MatMul", extents, np.tile(np.eye(2), (2, 1)))
    sizes = builder.reshape(add("MaxPool", sizes, kernel_shape=[2]), 1)
    doubled = add("Concat", doubled_centers, add("Mul", sizes, rotations), axis=1)
    return add("Mul", doubled, np.array(0.5))
