"""Device selection, start-up checks and device failures, as far as a CPU can run them."""

import dataclasses
import json
import shutil

import numpy as np
import onnxruntime
import pytest

from commands import assert_rejected, run_shapestream
from engines import locate, requires_no_gpu
from scenes import BOX, COLLINS, PIXELS
from shapestream_core.errors import DeviceError, SetupError
from shapestream_core.model.manifest import ModelManifest
from shapestream_inference.backends import devices
from shapestream_inference.backends.devices import CPU, CUDA, TENSORRT, Device, select_device
from shapestream_inference.backends.fused import device_runner
from shapestream_inference.backends.runners import load_graph
from shapestream_inference.backends.sessions import FixedBinding, get_engine_cache_directory
from shapestream_inference.engine import Engine
from shapestream_inference.model_repository import BUNDLED_MODELS_DIRECTORY

FAST = BUNDLED_MODELS_DIRECTORY / "fast"
FIXED_BATCHES = Device(CPU, "a test", "fused", ("fp16",), batch_sizes=(1, 4))


@pytest.fixture
def gpu_build(monkeypatch):
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [TENSORRT, CUDA, CPU])
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: None)


def load_model_a(device):
    manifest = ModelManifest.load(FAST)
    return load_graph(FAST, manifest, manifest.a, device)


@requires_no_gpu
@pytest.mark.parametrize("device", ["cuda", "tensorrt"])
def test_unavailable_device_is_an_error(device):
    process = run_shapestream("serve", "--port", 0, "--device", device)
    assert_rejected(process, f"cannot use --device {device}")
    assert "ready" not in process.stdout


def test_auto_explains_why_it_selects_the_cpu(gpu_build, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    device = select_device()
    assert (device.provider, device.backend) == (CPU, "adaptive")
    assert "--gpus all" in device.reason


def test_gpu_defaults_to_the_fused_backend_with_cuda_graphs(gpu_build, monkeypatch):
    monkeypatch.setattr(devices, "is_gpu_visible", lambda: True)
    device = select_device()
    assert (device.provider, device.backend, device.cuda_graphs) == (CUDA, "fused", True)


@requires_no_gpu
@pytest.mark.filterwarnings("ignore:Specified provider")
@pytest.mark.parametrize(("name", "hint"), [("auto", "driver 580"), ("tensorrt", "tensorrt-cu13")])
def test_visible_but_unusable_gpu_is_an_error(gpu_build, monkeypatch, tmp_path, name, hint):
    monkeypatch.setattr(devices, "is_gpu_visible", lambda: True)
    with pytest.raises(SetupError, match=hint):
        Engine(FAST, select_device(name, cache_directory=tmp_path))


def test_two_installed_runtimes_are_rejected(tmp_path, monkeypatch):
    for name in ("onnxruntime", "onnxruntime_gpu"):
        (tmp_path / f"{name}-1.dist-info").mkdir()
        (tmp_path / f"{name}-1.dist-info/METADATA").write_text(f"Name: {name}\nVersion: 1\n")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(SetupError, match="both installed"):
        select_device()


@pytest.mark.parametrize(("offset", "is_rejected"), [(0.003, False), (0.005, True), (np.nan, True)])
def test_provider_that_deviates_from_the_cpu_is_rejected(monkeypatch, offset, is_rejected):
    """A crop spans 2, so the limit of 0.2% is 0.004."""
    run = FixedBinding.run
    monkeypatch.setattr(FixedBinding, "run", lambda *arguments: run(*arguments) + offset)
    if is_rejected:
        with pytest.raises(SetupError, match="differs from the CPU's"):
            load_model_a(FIXED_BATCHES)
    else:
        assert load_model_a(FIXED_BATCHES).precision == "fp16"


@pytest.mark.parametrize("failure", ["capture", "parity", None])
def test_failed_cuda_graphs_fall_back_to_plain_launches(monkeypatch, caplog, failure):
    class FaultyBinding(FixedBinding):
        def __init__(self, session, device, *arguments):
            super().__init__(session, device, *arguments)
            self.failure = device.cuda_graphs and failure

        def run(self, batch):
            if self.failure == "capture":
                raise RuntimeError("capture failed")
            return super().run(batch) + (self.failure == "parity")

    monkeypatch.setattr(device_runner, "FixedBinding", FaultyBinding)
    runner = load_model_a(dataclasses.replace(FIXED_BATCHES, cuda_graphs=True))
    assert runner.uses_cuda_graphs == (failure is None)
    expected = {"capture": "capture failed", "parity": "differs from the CPU's", None: ""}[failure]
    assert expected in caplog.text
    assert ("without CUDA graphs" in caplog.text) == (failure is not None)


def test_model_creates_one_session_per_graph(monkeypatch):
    sessions, create = [], device_runner.create_device_session
    monkeypatch.setattr(
        device_runner, "create_device_session", lambda *a: sessions.append(a) or create(*a)
    )
    Engine(FAST, select_device("cpu", "fused"))
    assert len(sessions) == 3  # the fused graph, model B alone, and the detector


@pytest.mark.parametrize(("failure_count", "expected"), [(1, RuntimeError), (2, DeviceError)])
def test_only_a_persistent_failure_is_a_device_error(monkeypatch, failure_count, expected):
    engine, launch = Engine(FAST, FIXED_BATCHES), FixedBinding.launch
    failures = [RuntimeError("an illegal memory access")] * failure_count

    def launch_or_fail(binding):
        if failures:
            raise failures.pop()
        launch(binding)

    monkeypatch.setattr(FixedBinding, "launch", launch_or_fail)
    with pytest.raises(expected, match="illegal memory access"):
        locate(engine, PIXELS[COLLINS], [BOX])


def test_tensorrt_engines_are_cached_by_graph_content_and_batch_size(tmp_path):
    keys = [(b"old", 1), (b"old", 1), (b"new", 1), (b"old", 4)]
    assert len({get_engine_cache_directory(tmp_path, *key) for key in keys}) == 3


@pytest.mark.parametrize(
    ("file", "content", "backend", "cause"),
    [
        ("model.json", "{", "auto", "corrupt"),
        ("model.json", json.dumps({"format_version": 1}), "auto", "corrupt: scheme"),
        ("model.json", json.dumps({"format_version": 3}), "auto", "newer release"),
        ("b.int8.onnx", "junk", "auto", "b.int8.onnx is missing or corrupt"),
        ("b.fp16.onnx", "junk", "fused", "b.fp16.onnx is missing or corrupt"),
    ],
)
def test_invalid_model_directory_is_reported_in_one_line(tmp_path, file, content, backend, cause):
    directory = shutil.copytree(FAST, tmp_path / "custom")
    (directory / file).write_text(content)
    flags = ["--model", directory, "--device", "cpu", "--backend", backend]
    process = run_shapestream("serve", "--port", 0, *flags)
    assert_rejected(process, cause)
    assert len(process.stderr.splitlines()) == 1
