"""Tracking through `Client`, on synthetic clips of real faces."""

import cv2
import numpy as np
import pytest

from scenes import COLLINS, HOPPER, PIXELS, encode_image, fits_portrait, render_scene
from shapestream_core.image import decoding


def get_ids(result):
    return [face.id for face in result.faces]


def find_id(result, *head):
    (face,) = (face for face in result.faces if fits_portrait(face, *head))
    return face.id


def test_every_face_in_a_crowd_keeps_its_id(local_client):
    def create_crowd(n):
        return [
            ((COLLINS, HOPPER)[k % 2], 60 + 100 * (k % 6) + n, 80 + 150 * (k // 6), 60)
            for k in range(18)
        ]

    results = list(local_client.track(render_scene(*create_crowd(n)) for n in range(10)))
    assert len(results[0].faces) == 18
    for first, last in zip(create_crowd(0), create_crowd(9), strict=True):
        assert find_id(results[0], *first) == find_id(results[-1], *last)


@pytest.mark.parametrize("speed", [4, 8, 14])
@pytest.mark.parametrize("names", [(COLLINS, HOPPER), (HOPPER, COLLINS), (COLLINS, COLLINS)])
def test_ids_survive_crossing_paths(local_client, speed, names):
    def heads(n):
        return (names[0], 120 + speed * n, 235, 110), (names[1], 520 - speed * n, 245, 110)

    count = 400 // speed
    results = list(local_client.track(render_scene(*heads(n)) for n in range(count)))
    for start, end in zip(heads(0), heads(count - 1), strict=True):
        assert find_id(results[0], *start) == find_id(results[-1], *end)
    assert {face.id for result in results for face in result.faces} == {0, 1}


@pytest.mark.parametrize("fps", [10, 30])
@pytest.mark.parametrize(("seconds", "same_id"), [(1, True), (3, False)])
def test_lost_face_keeps_its_id_until_the_timeout(local_client, fps, seconds, same_id):
    visible, empty = (
        [render_scene((COLLINS, 300, 240))] * (fps // 2),
        [render_scene()] * (seconds * fps),
    )
    results = list(local_client.track(visible + empty + visible, fps))
    assert not any(result.faces for result in results[len(visible) : -len(visible)])
    assert (get_ids(results[0]), get_ids(results[-1])) == ([0], [0 if same_id else 1])


def test_lost_id_is_not_assigned_to_another_person_at_the_same_position(local_client):
    frames = (
        [render_scene((COLLINS, 300, 240))] * 6
        + [render_scene()] * 6
        + [render_scene((HOPPER, 300, 240))] * 9
    )
    assert get_ids(list(local_client.track(frames))[-1]) == [1]


@pytest.mark.parametrize("fps", [10, 30, 60])
@pytest.mark.parametrize("arrival", [1, 2, 5])
def test_new_face_is_detected_within_200_ms(local_client, fps, arrival):
    single, both = (
        render_scene((COLLINS, 150, 240)),
        render_scene((COLLINS, 150, 240), (HOPPER, 470, 240)),
    )
    results = list(local_client.track([single] * arrival + [both] * (fps // 5 + 1), fps))
    assert get_ids(results[-1]) == [0, 1]


def test_loop_faster_than_real_time_still_detects_new_faces(local_client):
    single, both = (
        render_scene((COLLINS, 150, 240)),
        render_scene((COLLINS, 150, 240), (HOPPER, 470, 240)),
    )
    with local_client.tracker() as tracker:
        assert len([tracker.update(frame) for frame in [single] + [both] * 6][-1]) == 2


@pytest.mark.parametrize("max_faces", [None, 1])
@pytest.mark.parametrize(("start", "x", "y"), [(250, 350, 260), (300, 390, 240), (300, 400, 240)])
def test_face_that_jumps_is_detected_in_the_same_frame(client, max_faces, start, x, y):
    heads = [(COLLINS, start, 240)] * 3 + [(COLLINS, x, y)]
    *_, last = client.track(map(render_scene, heads), max_faces=max_faces)
    assert get_ids(last) == [find_id(last, *heads[-1])] == [0]


@pytest.mark.parametrize(
    "after",
    [
        render_scene((COLLINS, 300, 240), size=(640, 400)),
        render_scene((COLLINS, 339, 240))[:, ::-1],
        render_scene((HOPPER, 300, 240)),
    ],
    ids=["another size", "another scene", "another person"],
)
def test_scene_change_ends_all_tracks(local_client, after):
    results = list(local_client.track([render_scene((COLLINS, 300, 240))] * 3 + [after]))
    assert [get_ids(result) for result in results] == [[0], [0], [0], [1]]


@pytest.mark.parametrize(
    "later",
    [
        [render_scene((COLLINS, 300, 100 + 3 * n, 80)) for n in range(7)],
        [render_scene((COLLINS, 300, 200, 80))] * 2,
        [render_scene((COLLINS, 300, 100, 80), (HOPPER, 200, 400, 80))] * 7,
        [render_scene((COLLINS, 339, 100, 80))[:, ::-1]] * 2,
        [render_scene((HOPPER, 300, 100, 80))] * 2,
        [render_scene((COLLINS, 300, 100, 80), size=(640, 900))] * 2,
        [render_scene()] * 2,
    ],
    ids=[
        "moving",
        "a drop",
        "a new face below",
        "a scene change",
        "another person",
        "taller",
        "gone",
    ],
)
def test_partially_decoded_jpeg_gives_the_result_of_the_full_frame(
    client, local_client, later, monkeypatch
):
    jpegs = [encode_image(frame) for frame in [render_scene((COLLINS, 300, 100, 80))] * 3 + later]
    top_regions, decode_top_rows = [], decoding.decode_top_rows
    monkeypatch.setattr(
        decoding,
        "decode_top_rows",
        lambda *arguments: top_regions.append(decode_top_rows(*arguments)) or top_regions[-1],
    )
    full_results = local_client.track(
        [decoding.decode_image(jpeg) for jpeg in jpegs], smallest_face=40
    )
    for result, full_result in zip(
        client.track(jpegs, smallest_face=40), full_results, strict=True
    ):
        assert get_ids(result) == get_ids(full_result)
        for face, expected in zip(result.faces, full_result.faces, strict=True):
            np.testing.assert_allclose(face.points, expected.points, atol=0.01)
    assert client is not local_client or len(next(filter(None, top_regions)).pixels) == 240


def test_brightness_change_is_not_a_scene_change(local_client):
    frame = render_scene((COLLINS, 300, 240))
    assert [get_ids(result) for result in local_client.track([frame, frame // 2, frame])] == [
        [0]
    ] * 3


def test_face_that_changes_direction_while_lost_keeps_its_id(local_client):
    before = [render_scene((COLLINS, 120 + 16 * n, 110, 70)) for n in range(10)]
    after = [render_scene((COLLINS, 200, 350, 70))] * 7
    results = list(local_client.track(before + [render_scene()] * 9 + after, 30))
    assert get_ids(results[9]) == get_ids(results[-1]) == [0]


def test_sudden_side_light_does_not_change_the_id(local_client):
    frame = render_scene((COLLINS, 300, 240))
    relit = frame.copy()
    relit[140:330, 300:390] //= 3
    assert [get_ids(result) for result in local_client.track([frame] * 2 + [relit] * 8, 30)] == [
        [0]
    ] * 10


def create_textured_frame(offset, *heads):
    """Returns `heads` on a random texture that is shifted by `offset` pixels."""
    cells = np.random.default_rng(0).integers(0, 256, (12, 32, 1), np.uint8).repeat(3, axis=2)
    texture = cv2.resize(cells, (1280, 480), interpolation=cv2.INTER_CUBIC)
    frame = render_scene(*heads)
    return np.where(frame == render_scene(), texture[:, offset : offset + 640], frame)


def test_camera_pan_is_not_a_scene_change(client):
    frames = [create_textured_frame(5 * n, (COLLINS, 300, 240)) for n in range(14)]
    assert [get_ids(result) for result in client.track(frames, 30)] == [[0]] * 14


def test_scene_change_between_downscaled_frames_ends_all_tracks(client):
    before = create_textured_frame(0, (COLLINS, 200, 240))
    after = create_textured_frame(600, (COLLINS, 350, 240))
    results = client.track([before] * 4 + [after], 30)
    assert [get_ids(result) for result in results] == [[0]] * 4 + [[1]]


def test_max_faces_keeps_the_largest(client):
    small = (COLLINS, 150, 240, 80)
    frames = [render_scene(small)] + [render_scene(small, (HOPPER, 450, 240, 150))] * 8
    results = list(client.track(frames, max_faces=1))
    assert {len(result.faces) for result in results} == {1}
    assert fits_portrait(results[-1].faces[0], HOPPER, 450, 240, 150)


def test_boxes_disable_the_detector(client):
    frame = render_scene((COLLINS, 150, 240), (HOPPER, 470, 240))
    left, right = (90, 180, 210, 300), (410, 180, 530, 300)
    with client.tracker(fps=2) as tracker:
        results = [tracker.update(frame, boxes=b) for b in ([left], [right, left], [], [right])]
    assert [[face.id for face in faces] for faces in results] == [[0], [1, 0], [], [1]]


def test_smoothing_reduces_jitter_and_can_be_disabled(local_client):
    rng = np.random.default_rng(0)
    static_frame = PIXELS[COLLINS][:260, 100:360, 1]
    frames = [
        (static_frame + rng.normal(0, 3, static_frame.shape)).clip(0, 255).astype(np.uint8)
        for _ in range(40)
    ]
    smoothed, unsmoothed = (
        np.std(
            [r.faces[0].points for r in local_client.track(frames, smoothing=s)][10:], axis=0
        ).mean()
        for s in (1, 0)
    )
    assert smoothed < unsmoothed / 2


def test_color_gray_and_a_reused_buffer_give_the_same_result(local_client):
    frames = [
        render_scene((COLLINS, 200 + 5 * n, 240), (HOPPER, 480, 200, 20 * n + 1)) for n in range(9)
    ]
    buffer, gray_frames = (
        np.empty_like(frames[0]),
        (cv2.cvtColor(f, cv2.COLOR_BGR2GRAY) for f in frames),
    )
    with local_client.tracker(fps=30) as tracker:
        for frame in frames:
            buffer[:] = frame
            tracker.send(buffer)
        sent_ahead = [tracker.receive() for _ in frames]
    assert len(sent_ahead[-1]) == 2
    for color, gray, ahead in zip(
        local_client.track(frames), local_client.track(gray_frames), sent_ahead, strict=True
    ):
        for faces in (gray.faces, ahead):
            np.testing.assert_array_equal(
                [face.points for face in faces], [face.points for face in color.faces]
            )
