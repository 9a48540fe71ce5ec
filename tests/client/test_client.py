import asyncio
import inspect
import io
import itertools
import shutil
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import PIL.Image
import pytest

from scenes import (
    BOX,
    COLLINS,
    HOPPER,
    PIXELS,
    compute_anchor_error,
    encode_image,
    fits_portrait,
    render_scene,
)
from shapestream import (
    AsyncClient,
    AsyncTracker,
    Client,
    InvalidInputError,
    Tracker,
    UnknownModelError,
)
from shapestream_core.model.manifest import ModelManifest
from shapestream_inference.model_repository import BUNDLED_MODELS_DIRECTORY

BGR = PIXELS[COLLINS]
GRAY = cv2.cvtColor(BGR, cv2.COLOR_BGR2GRAY)
RGB = PIL.Image.fromarray(BGR[..., ::-1])


def save_image(image, image_format, **options):
    file = io.BytesIO()
    image.save(file, image_format, **options)
    return file.getvalue()


def save_with_exif_rotation(image_format):
    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    return save_image(
        RGB.transpose(PIL.Image.Transpose.ROTATE_90), image_format, exif=exif, quality=95
    )


ENCODED = {
    "jpeg": encode_image(BGR),
    "webp": save_image(RGB, "WEBP", quality=95),
    "alpha": save_image(RGB.convert("RGBA"), "PNG"),
    "gray and alpha": save_image(RGB.convert("LA"), "PNG"),
    "palette": save_image(RGB.quantize(), "PNG"),
    "cmyk": save_image(RGB.convert("CMYK"), "JPEG", quality=95),
    "cmyk tiff": save_image(RGB.convert("CMYK"), "TIFF"),
    "gif": save_image(RGB.convert("L"), "GIF"),
    **{
        f"exif {image_format}": save_with_exif_rotation(image_format)
        for image_format in ("JPEG", "PNG", "WEBP")
    },
    **{f"{n} bits": encode_image(GRAY.astype(np.uint16) << n - 8, ".png") for n in (10, 12, 16)},
}
IMAGES = {
    **ENCODED,
    **{f"pil {name}": PIL.Image.open(io.BytesIO(content)) for name, content in ENCODED.items()},
    "gray": GRAY,
    "one channel": GRAY[..., None],
    "bgra": cv2.cvtColor(BGR, cv2.COLOR_BGR2BGRA),
    "uint16": BGR.astype(np.uint16) << 4,
    "10-bit color": encode_image(BGR.astype(np.uint16) << 2, ".png"),
    "big-endian": (GRAY.astype(np.uint16) << 4).astype(">u2"),
    "not contiguous": np.asfortranarray(BGR[::-1])[::-1],
    "bytearray": bytearray(encode_image(BGR)),
}


@pytest.mark.parametrize("name", PIXELS)
def test_locate_returns_the_portraits_landmarks(client, name):
    (face,) = client.locate(PIXELS[name])
    assert (face.points.shape, face.points.dtype, face.id) == ((68, 2), np.float32, None)
    assert compute_anchor_error(face, name) < 0.06
    assert face.confidence > 0.9
    assert face.box == pytest.approx((*face.points.min(axis=0), *face.points.max(axis=0)))


def test_both_transports_return_the_same_points(local_client, remote_client):
    np.testing.assert_array_equal(
        local_client.locate(BGR)[0].points, remote_client.locate(BGR)[0].points
    )


@pytest.mark.parametrize("image_type", IMAGES)
def test_every_image_type_matches_the_bgr_array(remote_client, image_type):
    (face,), (expected,) = remote_client.locate(IMAGES[image_type]), remote_client.locate(BGR)
    assert np.linalg.norm(face.points - expected.points, axis=1).mean() < 0.5


def test_path_may_contain_any_characters(client, tmp_path):
    (path := tmp_path / "Ünï 照片.JPG").write_bytes(encode_image(BGR))
    assert all(fits_portrait(client.locate(name)[0], COLLINS) for name in (path, str(path)))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((BGR / 255,), "float64 values; pass uint8"),
        ((BGR.transpose(2, 0, 1),), r"shape \(3, 512, 512\)"),
        ((BGR[:0],), "empty"),
        ((PIL.Image.fromarray(GRAY.astype(np.int32) - 99),), "outside 0 to 65535"),
        ((b"",), "empty"),
        ((b"%PDF-1.7",), "not an image; expected one of JPEG"),
        ((None,), "not an image: NoneType"),
        (("nowhere.jpg",), "nowhere.jpg: No such file"),
        ((BGR, BOX), "list of"),
        ((BGR, [(0, 0, 0, 0)]), "is empty"),
    ],
)
def test_invalid_input_error_names_its_cause(client, arguments, cause):
    with pytest.raises(InvalidInputError, match=cause):
        client.locate(*arguments)
    assert len(client.locate(BGR)) == 1


def test_unknown_model_error_lists_the_models(client):
    with pytest.raises(UnknownModelError, match=r"'best'.*fast"):
        client.locate(BGR, model="best")


@pytest.mark.parametrize("degrees", range(0, 360, 45))
@pytest.mark.parametrize("width", [36, 150, 420])
def test_faces_are_detected_at_every_roll_and_scale(local_client, degrees, width):
    head = (HOPPER, 320, 240, width, degrees)
    (face,) = local_client.locate(render_scene(head))
    assert fits_portrait(face, *head)


def test_detection_options_select_the_largest_face(client):
    image = render_scene((COLLINS, 100, 100, 40), (HOPPER, 400, 260, 200))
    large, small = client.locate(image)
    assert fits_portrait(large, HOPPER, 400, 260, 200)
    assert fits_portrait(small, COLLINS, 100, 100, 40)
    for setting in ({"max_faces": 1}, {"smallest_face": 150}):
        (face,) = client.locate(image, **setting)
        assert fits_portrait(face, HOPPER, 400, 260, 200)


def test_points_are_insensitive_to_box_jitter(local_client):
    boxes = [np.add(BOX, shift) for shift in (15, -15, (-18, -18, 18, 18), (10, 10, -10, -10))]
    points = np.array([face.points for face in local_client.locate(BGR, boxes)])
    assert np.linalg.norm(points - points.mean(axis=0), axis=-1).mean() < 0.5


def test_each_box_gets_a_result_in_order_even_without_a_face(client):
    background, face = client.locate(BGR, [(10, 200, 110, 300), BOX])
    assert background.confidence < 0.2
    assert fits_portrait(face, COLLINS)
    assert client.locate(BGR, []) == []


@pytest.mark.parametrize("degrees", [90, 180, 270])
def test_box_may_contain_a_rotated_face(local_client, degrees):
    head = (COLLINS, 320, 240, 120, degrees)
    assert fits_portrait(local_client.locate(render_scene(head), [(260, 180, 380, 300)])[0], *head)


def test_whole_image_uses_the_crop_as_the_box(client):
    (face,) = client.locate(BGR[BOX[1] : BOX[3], BOX[0] : BOX[2]], whole_image=True)
    assert compute_anchor_error(face, COLLINS, np.array([[1, 0, -BOX[0]], [0, 1, -BOX[1]]])) < 0.06


def test_image_over_the_message_limit_is_sent_as_jpeg(remote_client):
    large = cv2.resize(BGR, None, fx=9, fy=9)
    assert (
        compute_anchor_error(
            remote_client.locate(large)[0], COLLINS, np.array([[9, 0, 4], [0, 9, 4]])
        )
        < 0.06
    )


@pytest.mark.parametrize("invalid", [b"junk", "nowhere.jpg"])
def test_invalid_image_in_locate_many_does_not_affect_the_others(client, invalid):
    images, errors = [BGR, render_scene(), invalid, BGR], []
    results = client.locate_many(images, on_error=errors.append)
    assert ([len(faces) for faces in results], len(errors)) == ([1, 0, 0, 1], 1)
    results = client.locate_many(images)
    assert (len(next(results)), len(next(results))) == (1, 0)
    with pytest.raises(InvalidInputError):
        next(results)


def test_locate_many_yields_pending_results_before_a_source_error(client):
    def read_images():
        yield BGR
        raise OSError("disk read failed")

    results = client.locate_many(read_images())
    assert len(next(results)) == 1
    with pytest.raises(OSError, match="disk"):
        next(results)


@pytest.mark.parametrize(
    "image", [BGR, GRAY, RGB, encode_image(BGR), cv2.VideoCapture(), None], ids=type
)
def test_single_image_is_rejected_as_a_collection(local_client, image):
    for call in (local_client.locate_many, local_client.track):
        with pytest.raises(InvalidInputError, match="use locate"):
            next(call(image))


@pytest.mark.parametrize("image", [BGR, GRAY])
def test_stacked_array_is_a_collection_of_images(local_client, image):
    assert [len(faces) for faces in local_client.locate_many(np.stack([image] * 2))] == [1, 1]
    assert [len(result.faces) for result in local_client.track(np.stack([image] * 2))] == [1, 1]


def test_locate_many_rejects_a_mismatched_box_count(local_client):
    for boxes, cause in (
        (iter([[BOX]]), "ends after 1"),
        ([[BOX]], "ends after 1"),
        ([[BOX]] * 3, "3 lists for 2 images"),
    ):
        with pytest.raises(InvalidInputError, match=cause):
            list(local_client.locate_many([BGR, BGR], boxes))
    assert len(list(local_client.locate_many([BGR, BGR], itertools.repeat([BOX])))) == 2


def test_threads_share_one_client(client):
    with ThreadPoolExecutor(4) as pool:
        names = [COLLINS, HOPPER] * 8
        assert all(
            pool.map(lambda name: fits_portrait(client.locate(PIXELS[name])[0], name), names)
        )


@pytest.mark.parametrize("is_remote", [False, True])
def test_async_client_has_the_same_calls(server, clip, is_remote):
    async def read_frames():
        for _ in range(3):
            await asyncio.sleep(0)
            yield BGR

    async def use_client():
        async with AsyncClient(server.address if is_remote else None, token=server.token) as client:
            assert (await client.describe()).models[0].name == "fast"
            assert (await client.model_card("fast")).scheme.point_count == 68
            results = await asyncio.gather(client.locate(BGR, [BOX]), client.locate(PIXELS[HOPPER]))
            assert all(
                fits_portrait(faces[0], name) for faces, name in zip(results, PIXELS, strict=True)
            )
            assert [len(faces) async for faces in client.locate_many(read_frames())] == [1, 1, 1]
            assert [result.index async for result in client.track(clip)] == list(range(30))
            async with client.tracker(fps=30) as tracker:
                assert [face.id for face in await tracker.update(BGR)] == [0]
            assert [result.time async for result in client.track(read_frames(), 2)] == [0, 0.5, 1]
            with pytest.raises(InvalidInputError):
                await client.locate(b"junk")

    asyncio.run(use_client())


def test_downscaled_jpeg_decode_matches_the_full_resolution(client):
    image = render_scene((HOPPER, 1300, 900, 800), size=(2401, 1803))
    for options in ({"boxes": [(900, 500, 1700, 1300)]}, {"smallest_face": 400}):
        (downscaled,), (full_size,) = (
            client.locate(i, **options) for i in (encode_image(image), image)
        )
        assert np.linalg.norm(downscaled.points - full_size.points, axis=1).mean() < 0.01 * 800


def test_narrow_16_bit_range_is_unaffected_by_distant_outliers(client):
    thermal = 29000 + GRAY.astype(np.uint16)
    thermal[-60:] = 60000
    (plain,) = client.locate(GRAY, [BOX])
    for image in (thermal, encode_image(thermal, ".png")):
        (face,) = client.locate(image, [BOX])
        assert np.linalg.norm(face.points - plain.points, axis=1).mean() < 0.5


def test_accurate_model_is_less_sensitive_to_the_box(client):
    boxes, deviations = np.add(BOX, np.random.default_rng(0).uniform(-12, 12, (12, 4))), []
    for model in ("fast", "accurate"):
        faces = client.locate(BGR, boxes, model=model)
        assert all(fits_portrait(face, COLLINS) and face.confidence > 0.9 for face in faces)
        deviations.append(np.std([face.points for face in faces], axis=0).mean())
    assert deviations[1] < deviations[0]


def test_rotated_views_are_averaged_only_for_boxes_with_a_face(local_client, tmp_path):
    directory = shutil.copytree(BUNDLED_MODELS_DIRECTORY / "fast", tmp_path / "rotated-views")
    manifest = ModelManifest.load(directory)
    b = manifest.b.model_copy(update={"turned_views": [-7, 7]})
    manifest.model_copy(update={"b": b}).save(directory)
    image = render_scene((COLLINS, 150, 240), (HOPPER, 470, 240))
    boxes = [(90, 180, 210, 300), (280, 10, 360, 90), (410, 180, 530, 300)]
    plain, averaged = (local_client.locate(image, boxes, model=m) for m in (None, str(directory)))
    shifts = [
        np.linalg.norm(averaged_face.points - plain_face.points, axis=1).mean()
        for averaged_face, plain_face in zip(averaged, plain, strict=True)
    ]
    assert 0.1 < shifts[0] < 1.5 and shifts[1] == 0 and 0.1 < shifts[2] < 1.5
    (alone,) = local_client.locate(image, boxes[2:], model=str(directory))
    np.testing.assert_allclose(alone.points, averaged[2].points, atol=0.01)


def test_async_client_has_the_signatures_of_the_blocking_one():
    pairs = [(Client, AsyncClient), (Tracker, AsyncTracker)]
    for blocking_class, async_class in pairs:
        names = {name for name in vars(blocking_class) if not name.startswith("_")}
        for name in names - {"close", "transport", "bytes_sent"} | {"__init__"}:
            blocking, asynchronous = (
                [(p.name, p.kind, p.default) for p in inspect.signature(method).parameters.values()]
                for method in (getattr(blocking_class, name), getattr(async_class, name))
            )
            assert blocking == asynchronous, name


def test_blocking_client_works_inside_a_running_event_loop(client):
    async def count_faces():
        return [len(faces) for faces in client.locate_many([BGR] * 2)]

    assert asyncio.run(count_faces()) == [1, 1]


def test_closed_client_raises(server):
    with Client(server.address, token=server.token) as client:
        pass
    with pytest.raises(InvalidInputError, match="closed"):
        client.locate(BGR)
