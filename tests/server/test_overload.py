"""Fairness, cancellation and admission control, on real servers."""

import queue
from contextlib import ExitStack

import grpc
import numpy as np
import pytest

from commands import wait_until
from harness.cluster import find_free_port, read_metric
from scenes import BOX, COLLINS, PIXELS, create_boxed_image, encode_image
from shapestream import Client, LimitError
from shapestream_cli.local_server import start_local_server
from shapestream_proto.v1 import landmarks_pb2 as pb
from shapestream_proto.v1.landmarks_pb2_grpc import LandmarksStub

JPEG = encode_image(PIXELS[COLLINS])
SMALL_REQUEST = pb.LocateRequest(pictures=[create_boxed_image(JPEG, BOX)])


def get_runtime_seconds(stub, options):
    return stub.Describe(pb.DescribeRequest(), **options).usage.runtime_cpu_seconds


@pytest.fixture(scope="module")
def metrics_port():
    return find_free_port()


@pytest.fixture(scope="module")
def small_server(metrics_port):
    limits = {"waiting-bytes": 150 * len(JPEG), "decoding-bytes": 128 << 20, "open-calls": 8}
    flags = [f"--{name}={value}" for name, value in limits.items()]
    with start_local_server(
        *flags, f"--metrics-port={metrics_port}", "--drain-seconds=2"
    ) as server:
        yield server


@pytest.fixture
def connect(small_server, metrics_port):
    """Returns a stub on a new connection, and the keyword arguments for its calls."""
    with ExitStack() as stack:

        def connect():
            options = [("grpc.use_local_subchannel_pool", 1)]
            channel = stack.enter_context(grpc.insecure_channel(small_server.address, options))
            return LandmarksStub(channel), {
                "metadata": [("authorization", f"Bearer {small_server.token}")]
            }

        yield connect
    wait_until(lambda: read_metric(metrics_port, "shapestream_open_calls") == 0)


@pytest.mark.parametrize("model", ["fast", "accurate"])
def test_bulk_request_and_stalled_stream_do_not_block_tracking(
    stub, call_options, remote_client, model
):
    bulk = pb.LocateRequest(pictures=[create_boxed_image(JPEG, *[BOX] * 1000)] * 100, model=model)
    busy = stub.Locate.future(bulk, **call_options)
    stalled = stub.LocateStream(iter([SMALL_REQUEST] * 9999), **call_options)
    try:
        assert all(len(result.faces) == 1 for result in remote_client.track([JPEG] * 30))
        assert not busy.done()
        assert not stalled.done()
    finally:
        busy.cancel()
        stalled.cancel()


def test_work_stops_at_the_deadline(connect):
    stub, options = connect()
    request = pb.LocateRequest(pictures=[create_boxed_image(JPEG, *[BOX] * 1024)], model="accurate")
    with pytest.raises(grpc.RpcError) as caught:
        stub.Locate(request, timeout=0.3, **options)
    assert caught.value.code() == grpc.StatusCode.DEADLINE_EXCEEDED

    # The request would keep ONNX Runtime busy for a minute.
    wait_until(
        lambda: len({get_runtime_seconds(stub, options) for _ in range(200)}) == 1, seconds=15
    )


def test_client_that_fills_its_byte_share_waits_while_others_are_served(connect, small_server):
    stub, options = connect()
    bulk = pb.LocateRequest(pictures=[create_boxed_image(JPEG, *[BOX] * 500)] * 70)
    idle_seconds = get_runtime_seconds(stub, options)
    busy = stub.Locate.future(bulk, **options)
    wait_until(lambda: get_runtime_seconds(stub, options) > idle_seconds)
    waiting = stub.Locate.future(SMALL_REQUEST, **options)
    with Client(small_server.address, token=small_server.token) as other:
        for _ in range(10):
            assert len(other.locate(JPEG, [BOX])) == 1
        with pytest.raises(LimitError, match="68 MiB exceeds the limit of 32 MiB"):
            other.locate(encode_image(np.zeros((3000, 3000), np.uint8), ".png"))
    assert not waiting.done()
    busy.cancel()
    assert len(waiting.result(60).results[0].faces) == 1


def test_idle_streams_of_one_client_do_not_lock_out_others(connect):
    stub, options = connect()
    frames = queue.Queue()
    streams = [stub.Track(iter(frames.get, None), **options) for _ in range(8)]
    wait_until(lambda: sum(stream.done() for stream in streams) == 4)
    for rejected in (stream for stream in streams if stream.done()):
        assert rejected.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
        assert "retry-after-ms" in dict(rejected.trailing_metadata())
    other, options = connect()
    assert len(other.Locate(SMALL_REQUEST, **options).results[0].faces) == 1
    for _ in streams:
        frames.put(None)


def test_sigterm_does_not_wait_for_a_long_request(capfd):
    with (
        start_local_server("--drain-seconds=2") as server,
        grpc.insecure_channel(server.address) as ch,
    ):
        stub, metadata = LandmarksStub(ch), [("authorization", f"Bearer {server.token}")]

        idle_seconds = get_runtime_seconds(stub, {"metadata": metadata})
        request = pb.LocateRequest(
            pictures=[create_boxed_image(JPEG, *[BOX] * 1024)] * 9, model="accurate"
        )
        call = stub.Locate.future(request, metadata=metadata)
        wait_until(lambda: get_runtime_seconds(stub, {"metadata": metadata}) > idle_seconds)
        server.process.terminate()
        assert server.process.wait(30) == 0  # the request would take several minutes
        assert call.code() == grpc.StatusCode.UNAVAILABLE
    assert "Traceback" not in capfd.readouterr().err
