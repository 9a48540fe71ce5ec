import json
import shutil

import numpy as np
import onnx
import pytest
import torch

from commands import ROOT, run_shapestream
from scenes import BOX, COLLINS, HOPPER, PIXELS
from shapestream_core.geometry.rois import boxes_to_rois, scale_rois
from shapestream_core.image.crops import crop_roi, to_network_input
from shapestream_core.image.regions import Region
from shapestream_core.model.manifest import ModelManifest
from shapestream_export import model_directory
from shapestream_export.model_directory import export_model
from shapestream_export.parity import ParityError, check_parity
from shapestream_inference.backends.fused.device_runner import MAX_DEVIATION
from shapestream_inference.backends.warmup import render_mean_shape
from shapestream_inference.model_repository import BUNDLED_MODELS_DIRECTORY
from shapestream_training.checkpoint import (
    Checkpoint,
    TrainingState,
    get_checkpoint_path,
    load_finished_checkpoints,
    write_members,
)
from shapestream_training.loop import make_task
from shapestream_training.networks.backbone import convert_backbones_to_fp16
from shapestream_training.networks.ensemble import Ensemble, Member
from shapestream_training.recipe import load_recipe
from small_recipes import small_recipe_file

FAST = BUNDLED_MODELS_DIRECTORY / "fast"
FLOAT, HALF, INT64 = onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16, onnx.TensorProto.INT64
# (operator, type of its first input) with a kernel under CUDAExecutionProvider at opset 18, from
# ONNX Runtime's docs/OperatorKernels.md. Check that file before adding one.
CUDA_KERNELS = {
    *(
        (operator, element_type)
        for operator in (
            *("Add", "Cast", "Concat", "Conv", "Div", "Expand", "Gemm", "InstanceNormalization"),
            *("LeakyRelu", "MatMul", "Mul", "ReduceSum", "Relu", "Reshape", "Resize", "Shape"),
            *("Sigmoid", "Split", "Sqrt", "Squeeze", "Sub", "Transpose", "Unsqueeze"),
            *("Gather", "LayerNormalization", "MaxPool", "Slice"),
        )
        for element_type in (FLOAT, HALF)
    ),
    ("GridSample", FLOAT),
    *((operator, INT64) for operator in ("Add", "Concat", "Div", "Mul", "Reshape", "Squeeze")),
}


@pytest.fixture(scope="module")
def trained_model(small_data, tmp_path_factory):
    """A detector, an A, and a B of two members with different margins, trained by the CLI."""
    directory = tmp_path_factory.mktemp("trained")
    recipes = [
        small_recipe_file(directory, name, 40) for name in ("detector", "a", "b", "b-pixels")
    ]
    process = run_shapestream("train", *recipes, "--out", directory / "mine", "--data", small_data)
    assert process.returncode == 0, process.stderr
    return directory / "mine"


@pytest.fixture(params=["trained_model", "fast", "accurate"])
def model(request):
    return (
        request.getfixturevalue("trained_model")
        if request.param == "trained_model"
        else BUNDLED_MODELS_DIRECTORY / request.param
    )


def make_ensemble(*networks, blendshape_names=()):
    return Ensemble({network.recipe.name: network for network in networks}, None, blendshape_names)


def load_module(directory, role):
    networks = [
        c.build_network()
        for c in load_finished_checkpoints(directory)
        if c.state.recipe.role == role
    ]
    if role == "detector":
        return networks[0]
    names = ModelManifest.load(directory).blendshape_names if role == "b" else ()
    return make_ensemble(*networks, blendshape_names=names).eval()


def make_face_crops(size):
    rois = {COLLINS: boxes_to_rois(np.array(BOX)), HOPPER: np.array([262 + 240j, 90])}
    return to_network_input(
        [
            crop_roi(Region(PIXELS[name][..., 1].copy()), scale_rois(roi, margin), size)
            for name, roi in rois.items()
            for margin in (1.2, 1.3, 1.4)
        ]
    )


def test_every_network_is_exported_in_three_precisions(trained_model):
    assert len(list(trained_model.glob("*.onnx"))) == 9
    assert len(ModelManifest.load(trained_model).b.networks) == 2


@pytest.mark.parametrize("omitted_role", [None, "a", "b"])
def test_model_is_served_without_a_or_without_b(
    trained_model, tmp_path, local_client, omitted_role
):
    directory = shutil.copytree(trained_model, tmp_path / "copy")
    manifest = json.loads((directory / "model.json").read_text())
    (directory / "model.json").write_text(
        json.dumps({k: v for k, v in manifest.items() if k != omitted_role})
    )
    (actual,), (expected,) = (
        local_client.locate(PIXELS[COLLINS], [BOX], model=m) for m in (str(directory), None)
    )
    assert np.linalg.norm(actual.points - expected.points, axis=1).mean() < 15


def test_bundled_checkpoints_export_from_any_working_directory(small_data, tmp_path, local_client):
    shutil.copytree(FAST / "checkpoints", tmp_path / "checkpoints")
    process = run_shapestream(
        "export", ".", "--precision", "fp32", "--data", small_data, cwd=tmp_path
    )
    assert process.returncode == 0, process.stderr
    (actual,), (expected,) = (
        local_client.locate(PIXELS[COLLINS], model=m) for m in (str(tmp_path), None)
    )
    assert np.linalg.norm(actual.points - expected.points, axis=1).mean() < 0.5
    np.testing.assert_allclose(actual.pupils, expected.pupils, atol=0.5)
    assert actual.blendshapes == pytest.approx(expected.blendshapes, abs=0.1)
    assert actual.blendshapes["mouthSmileLeft"] > 0.5
    assert "cheekPuff" not in actual.blendshapes  # its validation correlation is under 0.6


def test_gpu_graphs_use_only_operators_that_cuda_runs(model):
    paths = list(model.glob("*.fp*.onnx"))
    assert len(paths) >= 3
    for path in paths:
        graph = onnx.shape_inference.infer_shapes(onnx.load(path), strict_mode=True).graph
        element_types = {
            v.name: v.type.tensor_type.elem_type for v in (*graph.input, *graph.value_info)
        }
        element_types |= {tensor.name: tensor.data_type for tensor in graph.initializer}
        used = {(node.op_type, element_types[node.input[0]]) for node in graph.node}
        assert used <= CUDA_KERNELS, path.name
        assert (("Conv", HALF) in used) == ("fp16" in path.name)


def test_graphs_are_tensorrt_compatible_and_contain_no_paths(model):
    samplers = []
    for path in model.glob("*.onnx"):
        graph = onnx.load(path)
        assert {entry.version for entry in graph.opset_import if not entry.domain} == {18}
        assert graph.graph.input[0].type.tensor_type.shape.dim[0].dim_param == "batch"
        samplers += [node for node in graph.graph.node if node.op_type == "GridSample"]
        assert b".py" not in b"".join(node.SerializeToString() for node in graph.graph.node)
        assert str(ROOT).encode() not in path.read_bytes()
    assert {a.s for node in samplers for a in node.attribute if a.name == "mode"} == {b"bilinear"}


def test_int8_graphs_have_quantized_backbones(model):
    for role in ("a", "b", "detector"):
        graph = onnx.load(model / f"{role}.int8.onnx").graph
        dequantized = {node.output[0] for node in graph.node if node.op_type == "DequantizeLinear"}
        float_convolutions = [
            n for n in graph.node if n.op_type == "Conv" and n.input[1] not in dequantized
        ]
        assert len(float_convolutions) == (role == "detector")  # its last layer
        assert not [node for node in graph.node if node.op_type == "Resize"]  # slow in int8


@pytest.mark.parametrize("layer", ["joint", "judge", "summary.0"])
def test_largest_linear_layers_are_quantized(trained_model, layer):
    names = [tensor.name for tensor in onnx.load(trained_model / "b.int8.onnx").graph.initializer]
    assert any(name.endswith(f".{layer}.weight_quantized") for name in names)


@pytest.mark.parametrize("role", ["a", "b", "detector"])
@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_bundled_graphs_match_the_bundled_checkpoints(role, precision):
    module = load_module(FAST, role)
    graph = onnx.load(FAST / f"{role}.{precision}.onnx")
    check_parity(module, graph, precision, make_face_crops(getattr(module, "size", 96)), role)


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_parity_check_fails_on_a_half_pixel_offset(precision):
    module = load_module(FAST, "b")
    module.networks[0].stages[-1].joint_step_out.bias.data += 1 / 96 / 0.05
    with pytest.raises(ParityError, match="points"):
        check_parity(
            module, onnx.load(FAST / f"b.{precision}.onnx"), precision, make_face_crops(96), "b"
        )


@pytest.mark.parametrize("role", ["a", "b", "detector"])
def test_native_fp16_arithmetic_passes_the_startup_parity_check(role):
    """ONNX Runtime's CPU provider computes fp16 graphs in fp32. PyTorch rounds as a GPU does."""
    manifest, module = ModelManifest.load(FAST), load_module(FAST, role)
    graph = getattr(manifest, role)
    pixels = render_mean_shape(manifest, graph.size, graph.margin)
    warmup_input = torch.from_numpy(to_network_input([pixels]))
    with torch.no_grad():
        difference = (
            (module(warmup_input)[0] - convert_backbones_to_fp16(module)(warmup_input)[0])
            .abs()
            .max()
        )
    input_fraction_per_unit = graph.stride / graph.size if role == "detector" else 0.5
    assert 0 < difference * input_fraction_per_unit < MAX_DEVIATION / 2


def test_ensemble_member_is_resampled_to_its_own_margin(trained_model):
    narrow = load_module(FAST, "b").networks[0]
    wide = next(
        m
        for m in load_module(trained_model, "b").networks
        if m.recipe.margin > narrow.recipe.margin
    )
    joint_ensemble, roi = make_ensemble(narrow, wide).eval(), boxes_to_rois(np.array(BOX))

    def predict_points(ensemble):
        ensemble_roi = scale_rois(roi, ensemble.margin)
        crop = crop_roi(Region(PIXELS[COLLINS][..., 1].copy()), ensemble_roi, ensemble.size)
        with torch.no_grad():
            return ensemble(torch.from_numpy(to_network_input([crop])))[0] * ensemble.margin

    mean_of_members = (
        predict_points(make_ensemble(narrow).eval()) + predict_points(make_ensemble(wide).eval())
    ) / 2
    assert (predict_points(joint_ensemble) - mean_of_members).abs().mean() < 0.01


def test_only_selected_ensemble_members_are_exported(trained_model, small_data, tmp_path):
    directory = shutil.copytree(trained_model, tmp_path / "copy")
    process = run_shapestream("ensemble", directory, "--data", small_data)
    assert process.stdout.count(" alone") == 4, process.stderr
    assert "without b" in process.stdout
    write_members(directory, [Member("b-pixels", mirrored=True)])
    for role in ("a", "detector"):
        get_checkpoint_path(directory, role).unlink()
    manifest = export_model(directory, small_data, ["fp32"])
    assert (manifest.b.members, manifest.b.margin) == (["b-pixels (mirrored)"], 1.5)


@pytest.mark.parametrize("name", ["shapenet-paper-separable", "fec-cnn-paper"])
def test_paper_networks_are_exported_and_served(small_data, tmp_path, local_client, name):
    task = make_task(recipe := load_recipe(name), small_data)
    state = TrainingState(recipe=recipe, progress=1)
    Checkpoint(state, task.network.state_dict()).save(get_checkpoint_path(tmp_path, name))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(model_directory, "_PARITY_INPUT_COUNT", 3)
        export_model(tmp_path, small_data, ["fp32"])
    (actual,), (expected,) = (
        local_client.locate(PIXELS[COLLINS], [BOX], model=m) for m in (str(tmp_path), None)
    )
    assert np.linalg.norm(actual.points - expected.points, axis=1).mean() < 10


def test_bundled_weights_are_under_40_mb():
    assert sum(path.stat().st_size for path in BUNDLED_MODELS_DIRECTORY.rglob("*.*")) < 40e6


def test_format_1_model_and_checkpoint_load(local_client):
    """Release 0.1.0 trained and exported this model directory."""
    directory = ROOT / "tests/export/format-1"
    check_parity(
        load_module(directory, "b"),
        onnx.load(directory / "b.fp32.onnx"),
        "fp32",
        make_face_crops(32),
        "b",
    )
    (actual,), (expected,) = (
        local_client.locate(PIXELS[COLLINS], [BOX], model=m) for m in (str(directory), None)
    )
    assert np.linalg.norm(actual.points - expected.points, axis=1).mean() < 15
