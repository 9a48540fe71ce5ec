import itertools
import json
import re
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import kubernetes_validate
import numpy as np
import pytest
import yaml

from commands import ROOT, wait_until
from harness.cluster import TOKEN, read_metric, start_cluster
from scenes import BOX, COLLINS, PIXELS, encode_image
from shapestream import AccessError, Client
from shapestream_inference.model_repository import BUNDLED_MODELS_DIRECTORY
from shapestream_server.settings import ServerSettings

JPEG = encode_image(PIXELS[COLLINS])
CROP = PIXELS[COLLINS][BOX[1] : BOX[3], BOX[0] : BOX[2]]

requires_nginx = pytest.mark.skipif(not shutil.which("nginx"), reason="requires nginx on the PATH")


def count_open_calls(cluster):
    return [read_metric(port, "shapestream_open_calls") for port in cluster.metrics_ports]


@requires_nginx
@pytest.mark.parametrize("stop_method", ["terminate", "kill"])
def test_stopping_a_replica_behind_nginx_loses_no_result(stop_method):
    box_counts = [index % 4 for index in range(200)]
    # The total is over nginx's default body limit of 1 MiB per stream.
    crop_counts = [index % 3 + 1 for index in range(100)]
    with start_cluster() as cluster, Client(cluster.address, token=TOKEN, timeout=60) as client:
        with pytest.raises(AccessError):
            Client(cluster.address, token="wrong")
        trackers = [client.tracker(fps=30) for _ in range(2)]
        assert [tracker.update(JPEG)[0].id for tracker in trackers] == [0, 0]
        streams = [
            *(client.locate_many([JPEG] * 200, ([BOX] * n for n in box_counts)) for _ in range(2)),
            *(
                client.locate_crop_batches(np.array([CROP] * n) for n in crop_counts)
                for _ in range(2)
            ),
        ]
        first_counts = [len(next(stream)) for stream in streams]
        # The streams of one connection are balanced over both replicas.
        wait_until(lambda: count_open_calls(cluster) == [3, 3])

        getattr(cluster.replicas[0].process, stop_method)()
        face_counts = [
            [first, *map(len, stream)] for first, stream in zip(first_counts, streams, strict=True)
        ]
        assert face_counts == [box_counts, box_counts, crop_counts, crop_counts]
        cluster.replicas[0].process.wait()
        # Only the tracker that reconnected has a new id.
        assert sorted(tracker.update(JPEG)[0].id for tracker in trackers) == [0, 1]


@requires_nginx
def test_rolling_model_upgrade_loses_no_frame(tmp_path):
    old_model, new_model = (
        shutil.copytree(BUNDLED_MODELS_DIRECTORY / "fast", tmp_path / version / "faces")
        for version in ("v1", "v2")
    )
    manifest_path = new_model / "model.json"
    manifest_path.write_text(json.dumps(json.loads(manifest_path.read_text()) | {"terms": "v2"}))
    # Consecutive frames differ, so a lost, repeated or reordered result has the wrong offset.
    offsets = (0, 6, 12)
    frames = [encode_image(np.roll(PIXELS[COLLINS], offset, axis=1)) for offset in offsets]
    is_finished = threading.Event()

    def run_camera(client):
        """Keep three frames in flight. Return the face's horizontal position in each frame."""
        positions = []
        with client.tracker(fps=30, smoothing=0, model="faces") as tracker:
            for index, frame in enumerate(itertools.cycle(frames)):
                tracker.send(frame)
                if index >= 2:
                    (face,) = tracker.receive()
                    positions.append(face.points[:, 0].mean())
                if is_finished.wait(0.01):
                    break
        return np.array(positions)

    with (
        start_cluster(str(old_model)) as cluster,
        Client(cluster.address, token=TOKEN, timeout=60) as client,
        ThreadPoolExecutor() as threads,
    ):
        cameras = [threads.submit(run_camera, client) for _ in range(2)]
        try:
            wait_until(lambda: count_open_calls(cluster) == [1, 1])
            for index in range(2):
                cluster.replace_replica(index, str(new_model))
            wait_until(lambda: sum(count_open_calls(cluster)) == 2)
            wait_until(
                lambda: (
                    sum(read_metric(p, "shapestream_faces_total") for p in cluster.metrics_ports)
                    > 30
                )
            )
        finally:
            is_finished.set()
        for positions in (camera.result() for camera in cameras):
            assert positions - positions[0] == pytest.approx(
                np.resize(offsets, len(positions)), abs=2
            )
        for replica in cluster.replicas:
            with Client(replica.address, token=TOKEN) as replica_client:
                assert replica_client.model_card("faces").terms == "v2"


def test_kubernetes_manifests_match_their_schemas():
    paths = (ROOT / "deploy/kubernetes").glob("*.yaml")
    manifests = [manifest for path in paths for manifest in yaml.safe_load_all(path.read_text())]
    assert len(manifests) == 4
    for manifest in manifests:
        kubernetes_validate.validate(manifest, kubernetes_validate.latest_version(), strict=True)


def test_every_variable_that_deployments_set_is_a_setting():
    setting_names = {f"SHAPESTREAM_{name.upper()}" for name in ServerSettings.model_fields}
    files = [ROOT / "Dockerfile", *(ROOT / "deploy").rglob("*.yaml")]
    variable_names = {
        name for file in files for name in re.findall(r"SHAPESTREAM_\w+", file.read_text())
    }
    assert variable_names - setting_names == {"SHAPESTREAM_PUBLISH"}  # only compose.yaml reads it
