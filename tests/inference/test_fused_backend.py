"""The fused backend on the CPU provider, against the adaptive backend."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st

from commands import ROOT
from cuda_kernels import find_unsupported_nodes
from engines import load_engine, locate
from scenes import BOX, COLLINS, HOPPER, PIXELS, render_scene
from shapestream_core.geometry.rois import as_points, center_shape, enclosing_square
from shapestream_core.model.manifest import ModelManifest
from shapestream_inference.backends.devices import select_device
from shapestream_inference.backends.fused import graphs
from shapestream_inference.backends.fused.builder import GraphBuilder
from shapestream_inference.backends.fused.canvas import CanvasLayout
from shapestream_inference.backends.runners import select_graph_file
from shapestream_inference.model_repository import resolve_model_directory
from shapestream_inference.scheduling.operations import run_steps

FORMAT_1 = ROOT / "tests/export/format-1"
CROP = PIXELS[COLLINS][80:176, 178:270]


def compose(model):
    directory = resolve_model_directory(str(model))
    manifest, device = ModelManifest.load(directory), select_device("cpu", "fused")
    paths = [select_graph_file(directory, s, device)[0] for s in (manifest.a, manifest.b) if s]
    return graphs.compose_fused_graph(manifest, paths, CanvasLayout(manifest)), paths


def get_relative_error(actual, expected):
    """The largest mean point distance of any face, as a fraction of that face's size."""
    distances = np.linalg.norm(actual.points - expected.points, axis=-1).mean(axis=1)
    return (distances / np.ptp(expected.points, axis=1).max(axis=1)).max()


@pytest.mark.parametrize(
    ("width", "degrees", "offset", "scale"),
    [
        (120, 0, 0, 1),
        (40, 0, 0, 1),
        (400, 0, 0, 1),
        (120, 35, 0, 1),
        (120, 180, 0, 1),
        (120, 0, 0.2, 0.75),
        (120, 0, -0.2, 1.33),
    ],
)
def test_boxes_give_the_adaptive_result(width, degrees, offset, scale):
    pixels = render_scene((COLLINS, 320, 240, width, degrees))
    box = np.tile((320, 240), 2) + width * (offset + scale * np.array([-0.5, -0.5, 0.5, 0.5]))
    fused, adaptive = (locate(load_engine("fast", b), pixels, [box]) for b in ("fused", "adaptive"))
    assert get_relative_error(fused, adaptive) < 0.008
    assert fused.confidence > 0.9


@pytest.mark.parametrize(
    ("model", "zoom", "turns"),
    [
        ("fast", 1, 0),
        ("fast", 0.5, 0),
        ("fast", 1.4, 0),
        ("fast", 4, 0),
        ("fast", 1, 2),
        ("accurate", 1, 0),
    ],
)
def test_crops_give_the_adaptive_result(model, zoom, turns):
    crops = np.rot90(cv2.resize(CROP, None, fx=zoom, fy=zoom), turns)[None].copy()
    fused, adaptive = (
        run_steps(load_engine(model, backend).locate_crops(crops))
        for backend in ("fused", "adaptive")
    )
    assert get_relative_error(fused, adaptive) < 0.008
    assert fused.confidence > 0.9


def test_small_crop_is_upscaled_for_model_a():
    crops = cv2.resize(CROP, (18, 19), interpolation=cv2.INTER_AREA)[None]
    fused, adaptive = (
        run_steps(load_engine("fast", b).locate_crops(crops)) for b in ("fused", "adaptive")
    )
    assert get_relative_error(fused, adaptive) < 0.02


def test_bright_spot_beside_a_16_bit_face_does_not_reduce_its_contrast():
    pixels = render_scene((COLLINS, 320, 240))[..., 1].astype(np.uint16) * 4 + 5000
    pixels[150:170, 225:245] = 65535
    fused, adaptive = (
        locate(load_engine("fast", b), pixels, [(260, 180, 380, 300)])
        for b in ("fused", "adaptive")
    )
    assert get_relative_error(fused, adaptive) < 0.005


@pytest.mark.parametrize("count", [3, 5])
def test_padding_and_batching_do_not_change_a_result(count):
    engine, boxes = load_engine("fast", "fused"), np.array(BOX) + np.arange(count)[:, None]
    batched = locate(engine, PIXELS[COLLINS], boxes).points
    single = [locate(engine, PIXELS[COLLINS], [box]).points[0] for box in boxes]
    np.testing.assert_allclose(batched, single, atol=0.02)


def test_threads_share_the_fixed_buffers_safely():
    def predict(offset):
        return locate(load_engine("fast", "fused"), PIXELS[COLLINS], [np.add(BOX, offset)]).points

    with ThreadPoolExecutor(4) as pool:
        actual = list(pool.map(predict, range(16)))
    np.testing.assert_array_equal(actual, list(map(predict, range(16))))


def test_fixed_tiles_detect_each_face_once_wherever_the_seams_fall():
    heads = [((COLLINS, HOPPER)[n % 2], 120 + 56 * n, 150 + 20 * n, 32) for n in range(8)]
    faces = locate(load_engine("fast", "fused"), render_scene(*heads), min_face_size=20)
    centers = (faces.points.min(axis=1) + faces.points.max(axis=1))[:, 0] / 2
    np.testing.assert_allclose(sorted(centers), [head[1] for head in heads], atol=5)


@pytest.mark.parametrize("omitted_role", ["a", "b"])
def test_model_with_one_network_gives_the_adaptive_result(tmp_path, omitted_role):
    directory = shutil.copytree(resolve_model_directory("fast"), tmp_path / "copy")
    manifest = json.loads((directory / "model.json").read_text())
    (directory / "model.json").write_text(json.dumps(manifest | {omitted_role: None}))
    fused, adaptive = (
        locate(load_engine(directory, b), PIXELS[COLLINS], [BOX]) for b in ("fused", "adaptive")
    )
    assert get_relative_error(fused, adaptive) < 0.02


def test_format_1_model_directory_gives_the_adaptive_result():
    fused, adaptive = (
        locate(load_engine(FORMAT_1, b), PIXELS[COLLINS], [BOX]) for b in ("fused", "adaptive")
    )
    assert get_relative_error(fused, adaptive) < 0.03


@given(st.integers(0, 1000), st.floats(-180, 180), st.floats(0.1, 1))
def test_enclosing_square_in_the_graph_equals_the_host_version(seed, degrees, scale):
    rng, builder = np.random.default_rng(seed), GraphBuilder()
    mean_shape = np.random.default_rng(0).normal(size=(9, 2))
    shapes = (center_shape(mean_shape) + rng.normal(0, 0.3, (2, 9))) * scale + rng.normal()
    points = as_points(shapes * np.exp(1j * np.radians(degrees))).astype(np.float32)
    output = graphs._add_enclosing_square(builder, "points", center_shape(mean_shape))
    values = [onnx.helper.make_tensor_value_info(n, 1, None) for n in ("points", output)]
    graph = onnx.helper.make_graph(
        builder._nodes, "", values[:1], values[1:], builder._initializers
    )
    model = onnx.helper.make_model(
        graph, opset_imports=[onnx.helper.make_opsetid("", 18)], ir_version=10
    )
    (rois,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"points": points})
    np.testing.assert_allclose(rois, enclosing_square(points, mean_shape).view(float), atol=1e-4)


@pytest.mark.parametrize(
    "model", ["fast", "accurate", FORMAT_1], ids=["fast", "accurate", "format-1"]
)
def test_fused_graph_has_only_cuda_kernels_and_stores_weights_once(model):
    graph, paths = compose(model)
    composed = onnx.load_from_string(graph.content)
    assert not find_unsupported_nodes(composed)
    # A shape computed at run time would run on the CPU, and could prevent capture.
    assert "Shape" not in {node.op_type for node in composed.graph.node}
    assert len(composed.graph.input) == len(composed.graph.output) == 1
    assert len(graph.content) < sum(path.stat().st_size for path in paths) + 2e6
