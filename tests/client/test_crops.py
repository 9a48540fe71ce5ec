import cv2
import numpy as np
import pytest

from scenes import BOX, COLLINS, PIXELS
from shapestream import InvalidInputError, LimitError, UnknownModelError
from shapestream_proto.v1 import landmarks_pb2 as pb

X0, Y0 = BOX[:2]
# The face moves left by one pixel per crop, which identifies each crop in the results.
CROPS = np.stack([PIXELS[COLLINS][Y0 : Y0 + 96, X0 + n - 5 : X0 + n + 91] for n in range(10)])
GRAY_CROPS = np.stack([cv2.cvtColor(crop, cv2.COLOR_BGR2GRAY) for crop in CROPS])


def assert_in_order(points):
    x = points[..., 0].mean(axis=1)
    np.testing.assert_allclose(x[0] - x, np.arange(len(x)), atol=0.6)


def test_batch_matches_locate_on_each_crop(client):
    batch = client.locate_crops(CROPS)
    assert (batch.points.shape, batch.points.dtype) == ((10, 68, 2), np.float32)
    assert (len(batch), batch.confidence.shape, batch.visibility.shape) == (10, (10,), (10, 68))
    assert batch.opening_names == ["right_eye", "left_eye", "mouth"]
    assert_in_order(batch.points)
    (expected,), face = client.locate(CROPS[-1], whole_image=True), batch[-1]
    np.testing.assert_allclose(face.points, expected.points, atol=0.5)
    assert face.box == pytest.approx(expected.box, abs=0.5)
    assert face.pose == pytest.approx(expected.pose, abs=1)
    assert face.openness == pytest.approx(expected.openness, abs=0.02)
    assert face.blendshapes == pytest.approx(expected.blendshapes, abs=0.05)


def test_batch_can_be_iterated_and_filtered(client):
    batch = client.locate_crops(CROPS)
    assert [face.confidence for face in batch] == batch.confidence.tolist()
    np.testing.assert_array_equal(batch[np.arange(10) > 6].pose, batch.pose[7:])
    assert not batch.points.flags.writeable
    assert batch[0].points.flags.writeable
    with pytest.raises(IndexError):
        batch[10]


@pytest.mark.parametrize(
    "crops",
    [CROPS, list(CROPS), GRAY_CROPS[..., None], np.asfortranarray(CROPS)],
    ids=["bgr", "list", "one channel", "not contiguous"],
)
def test_crop_layouts_give_the_same_points(client, crops):
    expected = client.locate_crops(GRAY_CROPS).points
    np.testing.assert_allclose(client.locate_crops(crops).points, expected, atol=0.3)


@pytest.mark.parametrize("crops", [[], CROPS[:0], GRAY_CROPS[:0]], ids=["list", "bgr", "gray"])
def test_no_crops_give_an_empty_batch(client, crops):
    batch = client.locate_crops(crops, omit="pose")
    assert (batch.points.shape, batch.openness.shape, batch.pose) == ((0, 68, 2), (0, 3), None)
    assert list(batch) == []


@pytest.mark.parametrize(
    ("limits", "counts"),
    [
        ({}, [10]),
        ({"crops_per_message": 4}, [4, 4, 2]),
        ({"message_bytes": (1 << 15) + 3 * 96 * 96}, [3, 3, 3, 1]),
    ],
)
def test_crops_are_sent_as_gray_and_split_to_fit_the_limits(connect, proxy, limits, counts):
    proxy.limits = limits
    assert_in_order(connect(proxy.address).locate_crops(CROPS).points)
    messages = proxy.requests["LocateCrops"]
    assert [message.count for message in messages] == counts
    assert {message.format for message in messages} == {pb.RawPixels.GREY}


def test_crop_larger_than_a_message_is_rejected(remote_client):
    with pytest.raises(LimitError, match="one 5000x5000 crop has 25000000 bytes"):
        remote_client.locate_crops(np.zeros((1, 5000, 5000), np.uint8))


def test_in_process_batch_may_exceed_one_request(local_client):
    points = local_client.locate_crops(np.tile(GRAY_CROPS, (26, 1, 1))).points
    assert len(points) == 260
    assert_in_order(points[250:])


@pytest.mark.parametrize("is_remote", [False, True])
def test_batches_arrive_in_order_from_a_reused_buffer(connect, server, is_remote):
    def fill_buffer():
        buffer = np.empty_like(GRAY_CROPS)
        for start, stop in ((0, 3), (3, 3), (3, 4), (4, 10)):
            buffer[: stop - start] = GRAY_CROPS[start:stop]
            yield buffer[: stop - start]
        buffer[:] = 0

    client = connect(server.address if is_remote else None, token=server.token)
    batches = list(client.locate_crop_batches(fill_buffer()))
    assert [len(batch) for batch in batches] == [3, 0, 1, 6]
    assert_in_order(np.concatenate([batch.points for batch in batches]))


@pytest.mark.parametrize(
    ("crops", "message"),
    [
        (CROPS[0], r"shape \(96, 96, 3\).*crop\[None\]"),
        (GRAY_CROPS[0], r"shape \(96, 96\)"),
        (CROPS.transpose(0, 3, 1, 2), r"shape \(10, 3, 96, 96\)"),
        (CROPS[:, :0], r"shape \(10, 0, 96, 3\)"),
        (CROPS / 255, "float64 values; pass uint8"),
        ([CROPS[0], CROPS[1, 1:]], "the same size"),
        ("crops.npy", r"shape \(\)"),
    ],
)
def test_invalid_crops_raise_after_the_earlier_batches(client, crops, message):
    batches = client.locate_crop_batches([CROPS[:1], crops])
    assert len(next(batches)) == 1
    with pytest.raises(InvalidInputError, match=message):
        next(batches)


def test_unknown_model_is_rejected(client):
    with pytest.raises(UnknownModelError, match="'best'"):
        client.locate_crops(CROPS, model="best")
