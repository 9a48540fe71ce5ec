"""TLS, metrics, logs and worker processes, on real servers."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from types import SimpleNamespace

import psutil
import pytest

from commands import assert_rejected, run_command, run_shapestream, wait_until
from harness.cluster import find_free_port, read_metric
from scenes import BOX, COLLINS, PIXELS, create_boxed_image, encode_image
from shapestream import AccessError, Client, InvalidInputError, UnavailableError
from shapestream_cli.local_server import start_local_server
from shapestream_inference.model_repository import BUNDLED_MODELS_DIRECTORY
from shapestream_proto.v1 import landmarks_pb2 as pb
from shapestream_server.rpc.access import CLIENT_HEADER, ClientIdentifier

JPEG = encode_image(PIXELS[COLLINS])


def list_workers(server):
    workers = set()
    for child in psutil.Process(server.process.pid).children():
        with suppress(psutil.NoSuchProcess):
            if "spawn_main" in " ".join(child.cmdline()):
                workers.add(child)
    return workers


def test_each_result_has_its_stage_times(stub, call_options):
    (result,) = stub.Locate(
        pb.LocateRequest(pictures=[create_boxed_image(JPEG, BOX)]), **call_options
    ).results
    assert min(result.times.queue_ms, result.times.decode_ms, result.times.pipeline_ms) > 0


@pytest.mark.parametrize(
    ("peer", "trusted", "expected"),
    [
        ("ipv4:10.0.0.7:4000", [], "ipv4:10.0.0.7:4000"),
        ("ipv4:10.0.1.7:4000", ["10.0.0.0/24"], "ipv4:10.0.1.7:4000"),
        ("ipv4:10.0.0.7:4000", ["10.0.0.0/24"], "camera-3"),
        ("ipv6:%5B::1%5D:4000", ["10.0.0.0/24", "::1"], "camera-3"),
    ],
)
def test_only_a_trusted_proxy_sets_the_client_id(peer, trusted, expected):
    context = SimpleNamespace(
        peer=lambda: peer, invocation_metadata=lambda: [(CLIENT_HEADER, "camera-3")]
    )
    assert ClientIdentifier(trusted).get_client_id(context) == expected


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl on the PATH")
def test_tls(tmp_path, monkeypatch):
    for name in ("server", "other"):
        command = (
            f"openssl req -x509 -newkey rsa:2048 -nodes -subj /CN={name} "
            f"-addext subjectAltName=IP:127.0.0.1 -keyout {name}.key -out {name}.pem"
        )
        run_command(*command.split(), cwd=tmp_path, check=True)
    monkeypatch.chdir(tmp_path)
    assert_rejected(run_shapestream("serve", "--tls-certificate", "server.pem"), "needs both")
    flags = ("--tls-certificate", "server.pem", "--tls-key")
    assert_rejected(run_shapestream("serve", *flags, "other.key"), "not a PEM certificate and an")

    port = find_free_port()
    with start_local_server(*flags, "server.key", "--health-port", str(port)) as server:
        options = {"token": server.token, "reconnect_seconds": 0}
        monkeypatch.setenv("SHAPESTREAM_TLS", "server.pem")
        with Client(server.address, **options) as client:
            assert len(client.locate(JPEG)) == 1
        for tls in (False, True, "other.pem"):
            with pytest.raises(UnavailableError):
                Client(server.address, tls=tls, **options)
        assert run_shapestream("health", "--port", port).stdout == "ready\n"
        with pytest.raises(UnavailableError):  # that port serves only health checks
            Client(f"127.0.0.1:{port}", tls=False, **options)


@pytest.mark.parametrize("worker_count", [1, 2])
def test_metrics_and_json_logs_cover_every_worker(worker_count, capfd):
    port = find_free_port()
    flags = ("--workers", str(worker_count), "--metrics-port", str(port), "--json-logs")
    with start_local_server(*flags, "--model", "fast") as server:
        assert read_metric(port, "shapestream_errors_total", status="INTERNAL") == 0
        for _ in range(12):
            with Client(server.address, token=server.token) as client:
                client.locate(JPEG, [BOX, BOX])
                with suppress(InvalidInputError):
                    client.locate(b"junk")
        with suppress(AccessError):
            Client(server.address, token="wrong")
        assert read_metric(port, "shapestream_faces_total") == 24
        assert read_metric(port, "shapestream_pictures_total") == 12
        assert read_metric(port, "shapestream_batch_pictures_count") == 12
        assert read_metric(port, "shapestream_stage_seconds_count", stage="queue") == 12
        assert read_metric(port, "shapestream_errors_total", status="INVALID_ARGUMENT") == 12
        assert read_metric(port, "shapestream_errors_total", status="UNAUTHENTICATED") == 1
        assert read_metric(port, "shapestream_model", model="fast") == worker_count
        with Client(server.address, token=server.token) as client, client.tracker() as tracker:
            tracker.update(JPEG, dropped_frames=5, source_outages=1)
        assert read_metric(port, "shapestream_client_dropped_frames_total") == 5
        assert read_metric(port, "shapestream_source_outages_total") == 1
    records = [json.loads(line) for line in capfd.readouterr().err.splitlines() if line[0] == "{"]
    assert len({r["process"] for r in records if "Running fast" in r["message"]}) == worker_count


def test_killed_worker_is_replaced_even_if_the_first_replacement_fails(tmp_path, capfd):
    port, model = (
        find_free_port(),
        shutil.copytree(BUNDLED_MODELS_DIRECTORY / "fast", tmp_path / "fast"),
    )
    flags = ("--workers", "2", "--metrics-port", str(port), "--model", str(model))
    with ExitStack() as stack:
        server = stack.enter_context(start_local_server(*flags))
        server_port = server.address.rpartition(":")[2]
        assert_rejected(run_shapestream("serve", "--workers", 2, "--port", server_port), "in use")
        clients = [
            stack.enter_context(Client(server.address, token=server.token)) for _ in range(8)
        ]
        victim, survivor = list_workers(server)
        model.rename(tmp_path / "moved")
        victim.kill()
        wait_until(lambda: "A replacement worker failed" in capfd.readouterr().err)
        with ThreadPoolExecutor(8) as pool:
            assert list(pool.map(lambda client: len(client.locate(JPEG)), clients)) == [1] * 8
        (tmp_path / "moved").rename(model)
        wait_until(lambda: read_metric(port, "shapestream_model") == 2)
        workers = list_workers(server)
        assert survivor in workers
        assert len(workers) == 2
        server.process.terminate()
        assert server.process.wait(30) == 0
        assert not any(worker.is_running() for worker in workers)


def test_start_up_error_is_one_line_with_several_workers():
    process = run_shapestream("serve", "--port", 0, "--workers", 3, "--model", "missing")
    assert_rejected(process, "unknown model 'missing'")
    assert len(process.stderr.splitlines()) == 1
