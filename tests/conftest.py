import os
import signal
from pathlib import Path

import grpc
import pytest
from hypothesis import settings

from scenes import COLLINS, HOPPER, render_scene, write_video
from shapestream import Client
from shapestream_cli.local_server import start_local_server
from shapestream_proto.v1.landmarks_pb2_grpc import LandmarksStub
from small_data import write_small_data

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
# A background job ignores Ctrl-C, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def server():
    with start_local_server("--device", "cpu") as started:
        yield started


@pytest.fixture(scope="session")
def channel(server):
    with grpc.insecure_channel(server.address) as opened:
        yield opened


@pytest.fixture(scope="session")
def stub(channel):
    return LandmarksStub(channel)


@pytest.fixture(scope="session")
def call_options(server):
    """Keyword arguments for a stub's call."""
    return {"metadata": [("authorization", f"Bearer {server.token}")], "timeout": 60}


@pytest.fixture(scope="session")
def local_client():
    with Client(device="cpu") as client:
        yield client


@pytest.fixture(scope="session")
def remote_client(server):
    with Client(server.address, token=server.token) as client:
        yield client


@pytest.fixture(params=["local_client", "remote_client"])
def client(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def clip(tmp_path_factory):
    """Three frames with no face, then 27 with two faces."""
    frames = [render_scene((COLLINS, 150 + 2 * n, 240), (HOPPER, 470, 240 - n)) for n in range(27)]
    return write_video(tmp_path_factory.mktemp("clip") / "clip.avi", [render_scene()] * 3 + frames)


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("SHAPESTREAM_DATA"):
        pytest.skip("needs the datasets: set SHAPESTREAM_DATA")
    return Path(os.environ["SHAPESTREAM_DATA"])


@pytest.fixture(scope="session")
def small_data(tmp_path_factory, local_client):
    """A data directory in the real layout, with model-labelled views of the two portraits."""
    return write_small_data(tmp_path_factory.mktemp("data"), local_client)
