import json
import os
import sys
import zipfile

import pytest

from commands import ROOT, assert_rejected, run_command
from scenes import COLLINS, PIXELS, encode_image


def run_without(packages, *arguments, **options):
    """Run the command line as if these packages were not installed."""
    hide_packages = f"import sys; sys.modules.update(dict.fromkeys({packages}))"
    return run_command(
        sys.executable, "-c", f"{hide_packages}; import shapestream.__main__", *arguments, **options
    )


def test_wheel_contains_the_models_and_runs_outside_the_checkout_without_torch(tmp_path):
    run_command(
        sys.executable,
        "-m",
        "hatchling",
        "build",
        "-t",
        "wheel",
        "-d",
        tmp_path,
        cwd=ROOT,
        check=True,
    )
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "site")
    assert wheel.stat().st_size < 40e6
    for name in (
        "shapestream_cli/viewer/page/page.js",
        "shapestream_training/recipes/faces/fast-b.toml",
        "shapestream_training/datasets/wflw_conversion.npy",
    ):
        assert (tmp_path / "site" / name).exists()

    (tmp_path / "a.jpg").write_bytes(encode_image(PIXELS[COLLINS]))
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(tmp_path / "site")}}
    print_directory = (
        "import shapestream_inference.model_repository as m; print(m.BUNDLED_MODELS_DIRECTORY)"
    )
    assert run_command(sys.executable, "-c", print_directory, **options).stdout.startswith(
        str(tmp_path)
    )
    process = run_without(["torch", "onnx", "matplotlib", "pyarrow"], "locate", "a.jpg", **options)
    assert len(json.loads(process.stdout)["faces"]) == 1


@pytest.mark.parametrize(
    ("package", "arguments", "extra"),
    [
        ("onnxruntime", ["serve"], "cpu"),
        ("onnxruntime", ["locate", "a.jpg"], "cpu"),
        ("torch", ["train", "fast-a", "--out", "a", "--data", "."], "cpu,train"),
        ("pyarrow", ["locate", "a.jpg", "--out", "a.parquet"], "parquet"),
    ],
)
def test_command_with_a_missing_extra_prints_the_install_command(
    tmp_path, package, arguments, extra
):
    assert_rejected(run_without([package], *arguments, cwd=tmp_path), f'pip install ".[{extra}]"')


def test_the_light_client_needs_no_runtime(server, tmp_path, monkeypatch):
    monkeypatch.setenv("SHAPESTREAM_TOKEN", server.token)
    (tmp_path / "a.jpg").write_bytes(encode_image(PIXELS[COLLINS]))
    hidden = ["onnxruntime", "grpc_health", "torch"]
    process = run_without(hidden, "locate", tmp_path / "a.jpg", "--server", server.address)
    assert len(json.loads(process.stdout)["faces"]) == 1


@pytest.mark.parametrize("package", ["shapestream_server", "shapestream_export"])
def test_telemetry_is_off_before_onnx_runtime_is_imported(package):
    check = f"import os, sys, {package}; "
    check += "print(os.environ['ORT_DISABLE_TELEMETRY'], 'onnxruntime' in sys.modules)"
    environment = {key: value for key, value in os.environ.items() if not key.startswith("ORT_")}
    assert run_command(sys.executable, "-c", check, env=environment).stdout == "1 False\n"
