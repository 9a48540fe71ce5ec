"""Tracking from regions must give the results of tracking from full frames."""

import numpy as np
import pytest

from scenes import COLLINS, HOPPER, encode_image, render_scene
from shapestream import Client, UnavailableError
from shapestream_cli.local_server import start_local_server
from shapestream_proto.v1 import landmarks_pb2 as pb

HD = (1280, 720)
SCENARIOS = {
    "swaying": [[(COLLINS, 600 + 60 * np.sin(n / 5), 300, 170)] for n in range(30)],
    "jumping": [[(COLLINS, 300 + 90 * (n // 6), 300, 150)] for n in range(24)],
    "leaving": [[(HOPPER, 1100 + 14 * n, 300, 150)] * (n < 9) for n in range(16)],
    "growing": [[(HOPPER, 640, 360, 100 * 1.06**n)] for n in range(22)],
    "swapping": [[((COLLINS, HOPPER)[n // 8], 640, 360, 150)] for n in range(16)],
}


def track_faces(client, frames, is_pipelined, **options):
    return [
        result.faces for result in client.track(frames if is_pipelined else iter(frames), **options)
    ]


@pytest.mark.parametrize("is_pipelined", [False, True])
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_regions_give_the_same_faces_and_ids(remote_client, scenario, is_pipelined):
    frames = [render_scene(*heads, size=HD) for heads in SCENARIOS[scenario]]
    from_regions, from_full_frames = (
        track_faces(remote_client, frames, is_pipelined, regions=r) for r in (None, False)
    )
    assert [[f.id for f in faces] for faces in from_regions] == [
        [f.id for f in faces] for faces in from_full_frames
    ]
    distances = [
        np.linalg.norm(face.points - expected.points, axis=1).mean() / heads[0][3]
        for faces, expected_faces, heads in zip(
            from_regions, from_full_frames, SCENARIOS[scenario], strict=True
        )
        for face, expected in zip(faces, expected_faces, strict=True)
    ]
    assert np.median(distances) < 0.005
    assert max(distances) < 0.04  # just after a jump, neither has converged


@pytest.mark.parametrize("width", [66, 150])
def test_new_face_is_detected_within_a_fifth_of_a_second(remote_client, width):
    frames = [
        render_scene((COLLINS, 300, 300), *[(HOPPER, 900, 300, width)] * (n > 7), size=HD)
        for n in range(16)
    ]
    assert [len(faces) for faces in track_faces(remote_client, frames, is_pipelined=True)][14:] == [
        2,
        2,
    ]


def test_regions_save_bandwidth_and_tolerate_a_reused_buffer(remote_client):
    buffer, positions = render_scene(size=HD), [500 + 4 * n for n in range(40)] + [900] * 5
    with remote_client.tracker(fps=30) as tracker:
        for x in positions:
            buffer[:] = render_scene((COLLINS, x, 300, 150), size=HD)
            tracker.send(buffer)
        buffer[:] = 0
        measured_positions = [tracker.receive()[0].points[:, 0].mean() for _ in positions]
    np.testing.assert_allclose(measured_positions, positions, atol=8)
    assert tracker.bytes_sent < len(positions) * buffer[..., 0].size / 80


def test_server_without_tracks_requests_the_full_frame(stub, call_options):
    settings, no_regions = (
        pb.TrackSettings(resends_whole_pictures=True),
        {"width": 640, "height": 480},
    )
    requests = [
        pb.TrackRequest(time=1, settings=settings, picture={"regions": no_regions}),
        pb.TrackRequest(time=2, picture={"regions": no_regions}),
        pb.TrackRequest(
            time=1, picture={"encoded": encode_image(render_scene((COLLINS, 300, 200)))}
        ),
        pb.TrackRequest(time=2, picture={"regions": no_regions}),
    ]
    results = [response.result for response in stub.Track(iter(requests), **call_options)]
    assert [result.wants_whole_picture for result in results] == [True, True, False, True]
    assert len(results[2].faces) == 1


def test_size_changes_and_boxes_lose_no_frame(remote_client):
    small, large = (render_scene((COLLINS, 300, 200), size=size) for size in ((640, 480), HD))
    box = [(240, 140, 360, 260)]
    with remote_client.tracker(fps=30) as tracker:
        for frame, boxes in (
            [(small, None)] * 3 + [(large, None)] * 3 + [(large, box), (large, None)]
        ):
            tracker.send(frame, boxes=boxes)
        assert [[face.id for face in tracker.receive()] for _ in range(8)] == [[0]] * 3 + [[1]] * 5


def test_lost_server_raises_after_the_completed_frames():
    positions = [200 + 6 * n for n in range(60)]
    frames, measured_positions = [render_scene((COLLINS, x, 200)) for x in positions], []
    with (
        start_local_server("--model", "fast") as server,
        Client(server.address, token=server.token, reconnect_seconds=0.1) as client,
        pytest.raises(UnavailableError),
    ):
        for result in client.track(frames):
            server.process.kill()
            measured_positions.append(result.faces[0].points[:, 0].mean())
    assert 10 < len(measured_positions) < 60
    np.testing.assert_allclose(np.diff(measured_positions), 6, atol=2)


def test_frame_with_more_faces_than_the_region_limit_is_sent_in_full(proxy):
    proxy.limits = {"boxes_per_picture": 2}
    crowded = render_scene((COLLINS, 150, 240), (HOPPER, 470, 240))
    frames = [crowded] * 3 + [render_scene((COLLINS, 150, 240))] * 3
    with Client(proxy.address) as client:
        assert [len(faces) for faces in track_faces(client, frames, False)] == [2] * 3 + [1] * 3
    contents = [request.picture.WhichOneof("content") for request in proxy.requests["Track"]]
    assert contents[:4] == ["encoded"] * 4
    assert contents[4] == "regions"
