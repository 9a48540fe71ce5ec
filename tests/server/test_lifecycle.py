import os
import queue
import re
import subprocess
from contextlib import ExitStack

import grpc
import pytest

from commands import SHAPESTREAM, assert_rejected, run_shapestream
from scenes import BOX, COLLINS, HOPPER, PIXELS, create_boxed_image, encode_image, render_scene
from shapestream import AccessError, Client, InvalidInputError, LimitError, UnavailableError
from shapestream_cli.local_server import start_local_server
from shapestream_proto.v1 import landmarks_pb2 as pb
from shapestream_proto.v1.landmarks_pb2_grpc import LandmarksStub


def test_port_in_use_is_reported_in_one_line(server):
    process = run_shapestream("serve", "--port", server.address.rpartition(":")[2])
    assert_rejected(process, "in use")
    assert len(process.stderr.splitlines()) == 1


def test_public_host_generates_and_requires_a_token():
    environment = os.environ | {"SHAPESTREAM_HOST": "0.0.0.0", "SHAPESTREAM_PORT": "0"}
    environment.pop("SHAPESTREAM_TOKEN", None)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*SHAPESTREAM, "serve"], env=environment, **pipes) as process:
        try:
            port = process.stdout.readline().strip().rpartition(":")[2]
            token = re.search(r"SHAPESTREAM_TOKEN=(\S+)", process.stderr.readline())[1]
            with pytest.raises(AccessError, match="SHAPESTREAM_TOKEN"):
                Client(f"127.0.0.1:{port}")
            with Client(f"127.0.0.1:{port}", token=token) as client:
                assert len(client.locate(PIXELS[COLLINS])) == 1
            assert run_shapestream("health", "--port", port).returncode == 0
        finally:
            process.terminate()
    assert_rejected(run_shapestream("health", "--port", port), "no server")


def test_token_may_end_in_a_newline():
    with start_local_server("--model", "fast", token="secret\r\n") as server:
        for token in ("secret", "secret\n"):
            with Client(server.address, token=token) as client:
                assert len(client.locate(PIXELS[COLLINS])) == 1


@pytest.mark.parametrize("token", ["s\xe9cret", "two\nlines", "\n"])
def test_invalid_token_is_rejected_by_client_and_server(server, token):
    with pytest.raises(InvalidInputError, match="printable ASCII"):
        Client(server.address, token=token)
    assert_rejected(run_shapestream("serve", "--port", 0, "--token", token), "printable ASCII")


def test_sigterm_ends_open_streams_with_a_status_and_exits():
    with start_local_server() as server, grpc.insecure_channel(server.address) as channel:
        frames = queue.Queue()
        frames.put(pb.TrackRequest(picture=create_boxed_image(encode_image(PIXELS[COLLINS]), BOX)))
        metadata = [("authorization", f"Bearer {server.token}")]
        responses = LandmarksStub(channel).Track(iter(frames.get, None), metadata=metadata)
        assert len(next(responses).result.faces) == 1
        server.process.terminate()
        with pytest.raises(grpc.RpcError) as caught:
            next(responses)
        frames.put(None)
        assert caught.value.code() == grpc.StatusCode.UNAVAILABLE
        assert "reconnect" in caught.value.details()
        assert server.process.wait(30) == 0


def test_client_continues_after_its_server_is_replaced():
    frame = render_scene((COLLINS, 150, 240), (HOPPER, 470, 240))
    with ExitStack() as stack:
        first = stack.enter_context(start_local_server())
        client = stack.enter_context(Client(first.address, token=first.token, reconnect_seconds=30))
        tracker = stack.enter_context(client.tracker(fps=30))
        assert [face.id for face in tracker.update(frame)] == [0, 1]
        counts = [number % 4 for number in range(100)]
        responses = client.locate_many([PIXELS[COLLINS]] * 100, ([BOX] * count for count in counts))
        received_counts = [len(next(responses)) for _ in range(10)]

        first.process.kill()
        first.process.wait()
        stack.enter_context(
            start_local_server("--port", first.address.rpartition(":")[2], token=first.token)
        )
        assert received_counts + [len(faces) for faces in responses] == counts
        assert [face.id for face in tracker.update(frame)] == [2, 3]


def test_limits_are_configurable_and_the_client_compresses_to_fit():
    flags = ("--open-calls", "1", "--message-bytes", "200000", "--picture-pixels", "300000")
    with (
        start_local_server(*flags) as server,
        Client(server.address, token=server.token, reconnect_seconds=0) as client,
    ):
        assert len(client.locate(PIXELS[COLLINS])) == 1  # 262,144 bytes raw
        with pytest.raises(LimitError, match=r"limit is 0\.3"):
            client.locate(PIXELS[HOPPER])
        with client.tracker() as tracker:
            tracker.update(PIXELS[COLLINS])
            with pytest.raises(LimitError, match="at most 1 calls open"):
                client.locate(PIXELS[COLLINS])
        server.process.kill()
        server.process.wait()
        with pytest.raises(UnavailableError, match=server.address):
            client.locate(PIXELS[COLLINS])
