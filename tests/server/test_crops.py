"""`LocateCrops` through the bare stub, on both backends."""

import os
import subprocess
import sys

import grpc
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from scenes import BOX, COLLINS, HOPPER, PIXELS, encode_image, fits_portrait, render_scene
from shapestream import Client
from shapestream_cli.local_server import start_local_server
from shapestream_proto.v1 import landmarks_pb2 as pb
from shapestream_proto.v1.landmarks_pb2_grpc import LandmarksStub

CROPS = np.array([PIXELS[COLLINS][80 + n : 176 + n, 178:270] for n in range(5)])


def pack(crops=CROPS, pixel_format=pb.RawPixels.BGR, **changes):
    count, height, width = crops.shape[:3]
    fields = {"data": crops.tobytes(), "count": count, "width": width, "height": height}
    return pb.CropBatch(format=pixel_format, **fields | changes)


def unpack_points(response):
    assert not response.HasField("error"), response.error
    return np.frombuffer(response.points, "<f4").reshape(response.count, response.point_count, 2)


@pytest.fixture(scope="module")
def fused_server():
    with start_local_server("--device", "cpu", "--backend", "fused", "--model", "fast") as server:
        yield server


@pytest.fixture(params=["server", "fused_server"])
def locate_crops(request):
    server = request.getfixturevalue(request.param)
    metadata = [("authorization", f"Bearer {server.token}")]
    with grpc.insecure_channel(server.address) as channel:
        call = LandmarksStub(channel).LocateCrops
        yield lambda *batches: list(call(iter(batches), metadata=metadata, timeout=60))


def test_points_are_in_crop_pixels_in_every_format(locate_crops, local_client):
    (expected,) = local_client.locate(PIXELS[COLLINS], [BOX])
    batches = (
        pack(),
        pack(CROPS[..., ::-1], pb.RawPixels.RGB),
        pack(CROPS[..., 1], pb.RawPixels.GREY),
    )
    bgr, rgb, gray = map(unpack_points, locate_crops(*batches))
    np.testing.assert_array_equal(bgr, rgb)
    for points in (bgr, gray):
        offsets = np.array([(178, 80 + n) for n in range(5)])[:, None]
        assert np.linalg.norm(points + offsets - expected.points, axis=-1).mean(1).max() < 1.5


def test_invalid_batches_get_errors_that_name_the_values_and_the_stream_continues(locate_crops):
    invalid = {
        "5 crops of 92x96 raw BGR pixels take 132480 bytes, but 3 were sent": pack(data=b"abc"),
        "empty (0x96 pixels)": pack(width=0),
        "count is 0, with 132480 bytes": pack(count=0),
        "unknown model 'missing'; this server has: fast": pack(model="missing"),
        "need a format": pack(pixel_format=0),
        "not GREY16": pack(pixel_format=pb.RawPixels.GREY16),
        "4000000000 crops; the limit is 2048": pack(count=4_000_000_000),
    }
    first, *errors, last = locate_crops(pack(), *invalid.values(), pack())
    for cause, response in zip(invalid, errors, strict=True):
        assert cause in response.error.message
        assert response.error.status != "INTERNAL"
    np.testing.assert_allclose(unpack_points(first), unpack_points(last), atol=0.02)


@pytest.mark.parametrize("shape", [(1, 1), (1, 900), (900, 1), (3, 2)])
def test_degenerate_crops_get_finite_low_confidence_results(locate_crops, shape):
    (response,) = locate_crops(pack(np.zeros((1, *shape), np.uint8), pb.RawPixels.GREY))
    assert np.isfinite(unpack_points(response)).all()
    assert np.frombuffer(response.confidence, "<f4")[0] < 0.5


def test_omitted_signals_are_empty(locate_crops):
    full, reduced = locate_crops(pack(), pack(omit=[pb.POSE]))
    assert (len(full.pose), len(full.openness)) == (5 * 3 * 4, 5 * 3 * 4)
    assert (reduced.pose, len(reduced.openness)) == (b"", 5 * 3 * 4)


def test_fused_server_tracks_video(fused_server):
    heads = [[(COLLINS, 150 + 3 * n, 240), (HOPPER, 470, 240 - n)] for n in range(9)]
    with Client(fused_server.address, token=fused_server.token) as client:
        assert client.describe().backend == "fused"
        assert client.describe().models[0].precision == "fp16"
        for frames in (
            [render_scene(*pair) for pair in heads],
            [encode_image(render_scene(*p)) for p in heads],
        ):
            *_, last = client.track(frames)
            assert [face.id for face in last.faces] == [0, 1]
            assert all(any(fits_portrait(face, *head) for face in last.faces) for head in heads[-1])


FAILING_SERVER = """
from shapestream_cli.main import main
from shapestream_inference.backends.sessions import FixedBinding

run = FixedBinding.run

def run_until_failure(binding, batch):
    if len(batch) == 8 or run_until_failure.has_failed:
        run_until_failure.has_failed = True
        raise RuntimeError("an illegal memory access")
    return run(binding, batch)

run_until_failure.has_failed, FixedBinding.run = False, run_until_failure
main()
"""


def test_persistent_device_failure_turns_health_off_and_ends_the_worker():
    flags = ["serve", "--port=0", "--device=cpu", "--backend=fused", "--drain-seconds=1"]
    flags.append("--model=fast")
    environment = {k: v for k, v in os.environ.items() if not k.startswith("SHAPESTREAM_")}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    command = [sys.executable, "-c", FAILING_SERVER, *flags]
    with (
        subprocess.Popen(command, env=environment, **pipes) as process,
        grpc.insecure_channel(process.stdout.readline().split()[-1]) as channel,
    ):
        try:
            health = health_pb2_grpc.HealthStub(channel).Watch(health_pb2.HealthCheckRequest())
            assert next(health).status == health_pb2.HealthCheckResponse.SERVING
            with pytest.raises(grpc.RpcError) as caught:
                list(LandmarksStub(channel).LocateCrops(iter([pack()]), timeout=60))
            assert caught.value.code() == grpc.StatusCode.UNAVAILABLE
            assert next(health).status == health_pb2.HealthCheckResponse.NOT_SERVING
            assert process.wait(30) == 1
            assert "fails on every input: an illegal memory access" in process.stderr.read()
        finally:
            process.kill()
