"""The gRPC interface, through a real server and the bare stubs."""

import io
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import PIL.Image
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

from scenes import BOX, COLLINS, HOPPER, PIXELS, create_boxed_image, encode_image, render_scene
from shapestream_proto.v1 import landmarks_pb2 as pb

JPEG, PNG = encode_image(PIXELS[COLLINS]), encode_image(PIXELS[COLLINS], ".png")
VALID = create_boxed_image(JPEG, BOX)
NAN, INF = float("nan"), float("inf")


def create_raw(pixels, pixel_format=pb.RawPixels.BGR, **changes):
    fields = {"data": pixels.tobytes(), "height": len(pixels), "width": pixels.shape[1]} | changes
    return pb.RawPixels(format=pixel_format, **fields)


def create_huge_png():
    file = io.BytesIO()
    PIL.Image.new("1", (13_000, 10_000)).save(file, "PNG")
    return file.getvalue()


def create_regions(*regions):
    return pb.Picture(regions=pb.Regions(width=512, height=512, regions=regions))


INVALID = {
    "not an image": pb.Picture(encoded=b"<html>Not found</html>"),
    "empty (0 bytes)": pb.Picture(),
    "truncated": pb.Picture(encoded=JPEG[: len(JPEG) // 2]),
    "truncated or corrupt": pb.Picture(encoded=PNG[: len(PNG) // 2]),
    "header is truncated": pb.Picture(encoded=JPEG[:100]),
    "take 786432 bytes, but 3 were sent": pb.Picture(raw=create_raw(PIXELS[COLLINS], data=b"abc")),
    "need a format": pb.Picture(raw=create_raw(PIXELS[COLLINS], pixel_format=0)),
    "empty (0x0": pb.Picture(raw=pb.RawPixels(format=pb.RawPixels.GREY)),
    "130.0 megapixels": pb.Picture(encoded=create_huge_png()),
    "box 1 (9, 9, 9, 50) is empty": create_boxed_image(JPEG, BOX, (9, 9, 9, 50)),
    "(90, 90, 10, 10) is empty": create_boxed_image(JPEG, (90, 90, 10, 10)),
    "nan, 9) is not finite": create_boxed_image(JPEG, (0, 0, NAN, 9)),
    "inf) is not finite": create_boxed_image(JPEG, (0, 0, 9, INF)),
    "is outside the 512x512": create_boxed_image(JPEG, (600, 0, 700, 100)),
    "almost wholly outside": create_boxed_image(JPEG, (0, 0, 1e30, 1e30)),
    "at most 1024 boxes": create_boxed_image(JPEG, *[BOX] * 1025),
    "extends outside": create_regions(pb.Region(encoded=JPEG, x=1)),
    "has a scale of nan": create_regions(pb.Region(encoded=JPEG, scale=NAN)),
}


def get_points(result):
    assert not result.HasField("error"), result.error
    return np.array([face.points for face in result.faces])


def locate(stub, call_options, *pictures):
    return stub.Locate(pb.LocateRequest(pictures=pictures), **call_options).results


@pytest.mark.parametrize("cause", INVALID)
def test_invalid_image_gets_an_error_and_does_not_affect_others(stub, call_options, cause):
    before, bad, after = locate(stub, call_options, VALID, INVALID[cause], VALID)
    assert cause in bad.error.message
    assert bad.error.status in ("INVALID_ARGUMENT", "RESOURCE_EXHAUSTED")
    assert before.faces == after.faces == locate(stub, call_options, VALID)[0].faces
    assert len(before.faces) == 1


def test_batched_result_equals_the_result_of_a_single_request(stub, call_options):
    pictures = [create_boxed_image(JPEG, np.add(BOX, shift)) for shift in range(-20, 20)]
    pictures += [
        pb.Picture(
            encoded=encode_image(
                render_scene((COLLINS, 150 + n, 200), (HOPPER, 450, 300, 80, 9 * n))
            )
        )
        for n in range(8)
    ]
    single_results = [get_points(locate(stub, call_options, picture)[0]) for picture in pictures]
    with ThreadPoolExecutor(4) as pool:
        for batch in pool.map(lambda _: locate(stub, call_options, *pictures), range(4)):
            for result, expected in zip(batch, single_results, strict=True):
                np.testing.assert_allclose(get_points(result), expected, atol=0.01, rtol=0)


def test_rgb_and_bgr_give_the_same_result(stub, call_options):
    bgr, rgb = create_raw(PIXELS[COLLINS]), create_raw(PIXELS[COLLINS][..., ::-1], pb.RawPixels.RGB)
    first, second = locate(stub, call_options, pb.Picture(raw=bgr), pb.Picture(raw=rgb))
    assert first.faces == second.faces
    assert len(first.faces) == 1


@pytest.mark.parametrize("scale", [1, 2])
def test_results_for_regions_are_in_full_image_coordinates(stub, call_options, scale):
    part = PIXELS[COLLINS][20:260, 100:340].reshape(240 // scale, scale, -1, scale, 3)
    region = pb.Region(raw=create_raw(part.mean((1, 3)).astype(np.uint8)), x=100, y=20, scale=scale)
    full, partial = locate(stub, call_options, pb.Picture(encoded=PNG), create_regions(region))
    assert np.abs(get_points(full) - get_points(partial)).mean() < 0.7


@pytest.mark.parametrize("shape", [(1, 1), (1, 5000), (5000, 1), (13, 13), (480, 640)])
def test_image_without_a_face_returns_no_faces(stub, call_options, shape):
    (result,) = locate(
        stub, call_options, pb.Picture(raw=create_raw(np.zeros(shape, np.uint8), pb.RawPixels.GREY))
    )
    result.ClearField("times")
    assert result == pb.Result(height=shape[0], width=shape[1])


def test_unknown_model_ends_a_unary_call_or_a_track_stream(stub, call_options):
    frame = pb.TrackRequest(picture=VALID, settings=pb.TrackSettings(model="../fast"))
    for call in (
        lambda: stub.Locate(pb.LocateRequest(pictures=[VALID], model="../fast"), **call_options),
        lambda: list(stub.Track(iter([frame]), **call_options)),
    ):
        with pytest.raises(grpc.RpcError) as caught:
            call()
        assert caught.value.code() == grpc.StatusCode.NOT_FOUND
        assert "this server has: fast" in caught.value.details()


def test_stream_responds_in_order_and_continues_after_invalid_requests(stub, call_options):
    requests = [
        pb.LocateRequest(pictures=[create_boxed_image(JPEG, *[BOX] * (n % 5))]) for n in range(90)
    ]
    requests[3].model = "missing"
    requests[4].pictures.extend([pb.Picture()] * 256)
    responses = list(stub.LocateStream(iter(requests), **call_options))
    assert [responses[n].error.status for n in (3, 4)] == ["NOT_FOUND", "RESOURCE_EXHAUSTED"]
    assert [len(response.results[0].faces) for response in responses[5:]] == [
        n % 5 for n in range(5, 90)
    ]


def test_recorded_stream_skips_nothing_and_continues_after_invalid_frames(stub, call_options):
    frames = [pb.TrackRequest(picture=pb.Picture(encoded=JPEG), time=n / 30) for n in range(40)]
    frames[5].picture.encoded, frames[9].time, frames[11].time = b"junk", 0, NAN
    responses = list(stub.Track(iter(frames), **call_options))
    assert [(response.index, response.skipped) for response in responses] == [
        (n, 0) for n in range(40)
    ]
    assert [a.index for a in responses if a.result.HasField("error")] == [5, 9, 11]
    assert {face.id for response in responses for face in response.result.faces} == {0}


def test_live_stream_skips_stale_frames_and_reports_them(stub, call_options):
    slow, settings = create_boxed_image(JPEG, *[BOX] * 100), pb.TrackSettings(live=True)
    frames = (pb.TrackRequest(picture=slow, settings=settings) for _ in range(60))
    responses = list(stub.Track(frames, **call_options))
    assert len(responses) < 60
    assert [n for a in responses for n in range(a.index - a.skipped, a.index + 1)] == list(
        range(60)
    )


@pytest.mark.parametrize(
    ("times", "rejected"),
    [
        ([0, 0.1, 1e18, 0.2, 0.3], []),
        ([1e18, 0.1, 0.2], []),
        ([0, 30, 0.1, 0.2, 0.3], [2]),
        ([n * 1e-200 for n in range(6)], []),
    ],
    ids=["far future", "far future first", "near future", "tiny steps"],
)
def test_stream_recovers_from_extreme_timestamps(stub, call_options, times, rejected):
    pictures = (
        pb.Picture(encoded=encode_image(render_scene((COLLINS, 300 + 3 * n, 240))))
        for n in range(9)
    )
    frames = [pb.TrackRequest(picture=next(pictures), time=time) for time in times]
    responses = list(stub.Track(iter(frames), **call_options))
    assert [r.index for r in responses if r.result.HasField("error")] == rejected
    assert all(len(r.result.faces) == 1 for r in responses if r.index not in rejected)


def test_signals_are_sent_unless_omitted(stub, call_options):
    (full,), (reduced,) = (
        stub.Locate(pb.LocateRequest(pictures=[VALID], omit=omit), **call_options).results[0].faces
        for omit in ([], [pb.POSE, pb.OPENNESS, pb.PUPILS, pb.BLENDSHAPES])
    )
    assert set(full.openness) == {"left_eye", "right_eye", "mouth"}
    assert 0 < abs(full.pose.yaw) < 10
    assert reduced.points == full.points
    assert {field.name for field, _ in reduced.ListFields()} == {
        *("points", "box", "confidence", "visibility")
    }


def test_message_that_is_not_protobuf_is_an_invalid_argument(channel, call_options):
    with pytest.raises(grpc.RpcError, match="not a valid LocateRequest") as caught:
        channel.unary_unary("/shapestream.v1.Landmarks/Locate")(b"\xff\xff", **call_options)
    assert caught.value.code() == grpc.StatusCode.INVALID_ARGUMENT


def test_ids_start_at_first_id(stub, call_options):
    frame = pb.TrackRequest(
        picture=pb.Picture(encoded=JPEG), settings=pb.TrackSettings(first_id=41)
    )
    (response,) = stub.Track(iter([frame]), **call_options)
    assert [face.id for face in response.result.faces] == [41]


def test_describe_reports_the_provider_and_the_models(stub, call_options):
    description = stub.Describe(pb.DescribeRequest(), **call_options)
    assert description.provider == "CPUExecutionProvider"
    assert "--device cpu" in description.provider_reason
    assert [(model.name, model.precision) for model in description.models] == [
        ("fast", "int8"),
        ("accurate", "int8"),
    ]
    assert description.limits.message_bytes == 16 << 20
    assert description.models[0].point_names[30] == "nose_tip"
    assert description.models[0].opening_names == ["right_eye", "left_eye", "mouth"]


@pytest.mark.parametrize("metadata", [[], [("authorization", "Bearer wrong")]])
def test_calls_need_the_token(stub, metadata):
    with pytest.raises(grpc.RpcError) as caught:
        stub.Locate(pb.LocateRequest(pictures=[VALID]), metadata=metadata)
    assert caught.value.code() == grpc.StatusCode.UNAUTHENTICATED


@pytest.mark.parametrize("service", ["", "shapestream.v1.Landmarks"])
def test_health_needs_no_token(channel, service):
    response = health_pb2_grpc.HealthStub(channel).Check(
        health_pb2.HealthCheckRequest(service=service)
    )
    assert response.status == response.SERVING


def test_reflection_lists_the_service(channel, call_options):
    request = reflection_pb2.ServerReflectionRequest(list_services="")
    stub = reflection_pb2_grpc.ServerReflectionStub(channel)
    (response,) = stub.ServerReflectionInfo(iter([request]), **call_options)
    assert "shapestream.v1.Landmarks" in [
        entry.name for entry in response.list_services_response.service
    ]


def test_mutated_images_never_cause_an_internal_error(stub, call_options):
    rng, small = np.random.default_rng(0), PIXELS[COLLINS][60:200:2, 160:300:2]
    originals = [
        encode_image(small, suffix) for suffix in (".jpg", ".png", ".webp", ".bmp", ".tiff")
    ]
    requests = []
    for original in originals * 80:
        mutated = np.frombuffer(original, np.uint8).copy()
        mutated[rng.integers(-200, 200, 3)] = rng.integers(0, 256, 3)
        picture = pb.Picture(encoded=mutated.tobytes(), whole_image=True)
        requests.append(pb.LocateRequest(pictures=[picture]))
    statuses = {
        a.results[0].error.status for a in stub.LocateStream(iter(requests), **call_options)
    }
    assert {"", "INVALID_ARGUMENT"} <= statuses <= {"", "INVALID_ARGUMENT", "RESOURCE_EXHAUSTED"}
