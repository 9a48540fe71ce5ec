"""What the trials share: their sizes, their result rows and the server under test."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import grpc
import psutil

from harness.cluster import TOKEN
from harness.streams import OWN_CONNECTION
from harness.timing import get_process_clock
from shapestream import Client
from shapestream_cli.local_server import start_local_server
from shapestream_proto.v1.landmarks_pb2_grpc import LandmarksStub

METADATA = (("authorization", f"Bearer {TOKEN}"),)
FAST_ONLY = ("--model", "fast")
"""Flags that shorten the start of a server, for trials that do not use `accurate`."""


@dataclass(frozen=True)
class TrialConfig:
    latency_seconds: float = 10
    """How long the probes run beside each load."""
    overload_seconds: float = 15
    """How long each flood lasts. Each candidate for the peak lasts a third of it."""
    endurance_stream_count: int = 300
    """The cancelled streams of 100 frames each."""
    mutation_count: int = 5_000


LONG_TRIALS = TrialConfig(30, 60, 3_000, 20_000)


class Row(NamedTuple):
    trial: str
    result: str
    target: str = ""


@dataclass(frozen=True)
class ServerUnderTest:
    address: str
    process: psutil.Process
    stub: Any
    """Has no retries. Its calls need `METADATA`."""

    def connect(self) -> Client:
        return connect_client(self.address)

    def get_cpu_seconds(self) -> float:
        return get_process_clock(self.process.pid)()

    def get_private_megabytes(self) -> float:
        """Return the resident memory without shared libraries, whose pages the kernel may evict."""
        memory = self.process.memory_info()
        return float(memory.rss - memory.shared) / 1e6

    def get_peak_megabytes(self) -> float:
        """Return the kernel's high-water mark of resident memory, with shared libraries."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024 / 1e6


def connect_client(address: str) -> Client:
    """Return a client on a new connection. It does not retry, so that no failure is hidden."""
    return Client(address, token=TOKEN, reconnect_seconds=0, timeout=120)


@contextmanager
def start_server(*flags: str) -> Iterator[ServerUnderTest]:
    """Serve on the CPU, with default settings apart from `flags`."""
    with (
        start_local_server("--device", "cpu", *flags, token=TOKEN) as server,
        grpc.insecure_channel(server.address, OWN_CONNECTION) as channel,
    ):
        process = psutil.Process(server.process.pid)
        yield ServerUnderTest(server.address, process, LandmarksStub(channel))
