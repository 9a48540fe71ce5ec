"""Two real servers behind a real nginx, with the configuration in `deploy/`. Tests use it too."""

import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

from prometheus_client.parser import text_string_to_metric_families

from shapestream_cli.local_server import LocalServer, start_local_server

TOKEN = "the-same-for-both-replicas"

_NGINX_CONFIGURATION = Path(__file__).parents[2] / "deploy/nginx.conf"


def find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def read_metric(port: int, name: str, **labels: str) -> float:
    """Return the sum of the samples of metric `name` that have `labels`, from a loopback `port`."""
    with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/metrics") as page:
        families = text_string_to_metric_families(page.read().decode())
    samples = (sample for family in families for sample in family.samples)
    return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())


class Cluster:
    def __init__(self, resources: ExitStack, model: str) -> None:
        """Start two replicas that serve `model`, and nginx. They stop when `resources` closes."""
        self._resources = resources
        self.metrics_ports = [find_free_port(), find_free_port()]
        self.replicas = [self._start_replica(index, model, port="0") for index in range(2)]
        self.address = f"127.0.0.1:{find_free_port()}"
        self._start_nginx()

    def replace_replica(self, index: int, model: str) -> None:
        """Stop a replica with SIGTERM, and return once its successor serves `model` on its port."""
        previous = self.replicas[index]
        previous.process.terminate()
        previous.process.wait()
        self.replicas[index] = self._start_replica(index, model, previous.address.split(":")[1])

    def _start_replica(self, index: int, model: str, port: str) -> LocalServer:
        flags = (
            *("--model", model, "--port", port, "--trusted-proxy", "127.0.0.1"),
            *("--metrics-port", str(self.metrics_ports[index])),
        )
        return self._resources.enter_context(start_local_server(*flags, token=TOKEN))

    def _start_nginx(self) -> None:
        """Only the addresses and the temporary directory differ from the deployed file."""
        directory = Path(self._resources.enter_context(tempfile.TemporaryDirectory()))
        text = _NGINX_CONFIGURATION.read_text().replace("/tmp/", f"{directory}/")
        for number, replica in enumerate(self.replicas, 1):
            text = text.replace(f"replica-{number}:50051", replica.address)
        path, log_path = directory / "nginx.conf", directory / "nginx.log"
        path.write_text(text.replace("listen 50051", f"listen {self.address}"))
        command = ["nginx", "-e", "stderr", "-c", str(path), "-g", "daemon off;"]
        with log_path.open("w") as log_file:
            nginx = self._resources.enter_context(subprocess.Popen(command, stderr=log_file))
        self._resources.callback(nginx.terminate)
        while not (directory / "nginx.pid").exists():  # nginx writes it once it listens
            if nginx.poll() is not None:
                raise RuntimeError(f"nginx did not start:\n{log_path.read_text()}")
            time.sleep(0.02)


@contextmanager
def start_cluster(model: str = "fast") -> Iterator[Cluster]:
    """Serve `model`, a name or a directory, on loopback for the duration of the block."""
    with ExitStack() as resources:
        yield Cluster(resources, model)
