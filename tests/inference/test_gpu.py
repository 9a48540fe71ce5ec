"""`pytest -m gpu`: the CUDA provider against the CPU provider, in process and through a server."""

import numpy as np
import pytest

from commands import ROOT
from engines import load_engine, locate, requires_gpu
from scenes import BOX, COLLINS, HOPPER, PIXELS, encode_image, fits_portrait, render_scene
from shapestream import Client
from shapestream_cli.local_server import start_local_server
from shapestream_inference.backends.devices import CUDA, TENSORRT, select_device
from shapestream_inference.engine import Engine
from shapestream_inference.model_repository import BUNDLED_MODELS_DIRECTORY
from shapestream_inference.scheduling.operations import run_steps

pytestmark = [pytest.mark.gpu, requires_gpu]


def make_crops(count):
    """Crops that all differ, so that a result in the wrong row is noticed."""
    offsets = np.resize([(x, y) for x in range(-4, 5) for y in range(-4, 5)], (count, 2))
    return np.array([PIXELS[COLLINS][80 + y : 176 + y, 178 + x : 270 + x] for x, y in offsets])


def assert_matches_cpu(engine, model, counts):
    reference = load_engine(model, "fused")
    expected = run_steps(reference.locate_crops(make_crops(min(max(counts), 81)))).points
    for count in counts:
        actual = run_steps(engine.locate_crops(make_crops(count))).points
        np.testing.assert_allclose(actual, expected[np.arange(count) % 81], atol=0.25)


@pytest.mark.parametrize(("model", "max_count"), [("fast", 600), ("accurate", 20)])
def test_replayed_cuda_graphs_match_the_cpu_as_batch_sizes_alternate(model, max_count):
    engine = load_engine(model, "fused", "cuda")
    assert engine.precision == "fp16"
    assert all(runner.uses_cuda_graphs for runner in engine.pipeline.runners)
    assert_matches_cpu(engine, model, (1, 3, max_count, 1, 17, 2))


def test_plain_launches_match_the_cpu():
    engine = Engine(BUNDLED_MODELS_DIRECTORY / "fast", select_device("cuda", cuda_graphs=False))
    assert_matches_cpu(engine, "fast", (1, 20, 3))


def test_adaptive_backend_matches_the_fused_one():
    adaptive, fused = (
        locate(load_engine("fast", backend, "cuda"), PIXELS[COLLINS], [BOX])
        for backend in ("adaptive", "fused")
    )
    assert np.abs(adaptive.points - fused.points).mean() < 0.5


def test_format_1_model_directory_matches_the_cpu():
    directory = ROOT / "tests/export/format-1"
    assert_matches_cpu(load_engine(directory, "fused", "cuda"), directory, (1, 5))


def test_server_processes_crops_images_and_video():
    heads = [[(COLLINS, 150 + 3 * n, 240), (HOPPER, 470, 240 - n)] for n in range(12)]
    with (
        start_local_server("--device", "cuda", "--model", "fast") as server,
        Client(server.address, token=server.token) as client,
    ):
        description = client.describe()
        assert (description.provider, description.backend) == (CUDA, "fused")
        assert description.cuda_graphs
        assert client.locate_crops(make_crops(3000)).confidence.min() > 0.9
        assert fits_portrait(client.locate(PIXELS[COLLINS])[0], COLLINS)
        assert all(
            fits_portrait(face, COLLINS) for face in client.locate(PIXELS[COLLINS], [BOX] * 70)
        )
        *_, last = client.track([encode_image(render_scene(*pair)) for pair in heads])
    assert [face.id for face in last.faces] == [0, 1]
    assert all(any(fits_portrait(face, *head) for face in last.faces) for head in heads[-1])


def test_tensorrt_locates_a_face():
    pytest.importorskip("tensorrt_libs")
    with Client(device="tensorrt") as client:
        assert client.describe().provider == TENSORRT
        assert fits_portrait(client.locate(PIXELS[COLLINS])[0], COLLINS)
