import io
import struct
import zlib

import cv2
import numpy as np
import PIL.Image
import PIL.ImageOps
import PIL.PngImagePlugin
import pillow_heif
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shapestream.media.images import read_pixels
from shapestream_core.errors import InvalidInputError
from shapestream_core.image.decoding import decode_downscaled, decode_image, read_image_size
from shapestream_core.image.pixels import to_uint8

pillow_heif.register_heif_opener()


def draw_disk(width, height):
    return cv2.circle(np.zeros((height, width), np.uint8), (35, 70), 30, 255, -1)


def create_exif(orientation):
    (exif := PIL.Image.Exif())[PIL.ExifTags.Base.Orientation] = orientation
    return exif.tobytes()


def encode_disk(width, height, image_format, **options):
    image = PIL.Image.fromarray(draw_disk(width, height))
    image.save(file := io.BytesIO(), image_format, quality=98, **options)
    return file.getvalue()


def encode_noise(width, height, mode="RGB", image_format="JPEG", **options):
    pixels = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    PIL.Image.fromarray(pixels).convert(mode).save(file := io.BytesIO(), image_format, **options)
    return file.getvalue()


def get_centroid(pixels):
    moments = cv2.moments(pixels)
    return complex(moments["m10"], moments["m01"]) / moments["m00"]


@given(st.integers(128, 145), st.integers(128, 145), st.integers(1, 8), st.integers(1, 9))
def test_downscaled_decoding_preserves_coordinates(width, height, orientation, max_factor):
    encoded = encode_disk(width, height, "JPEG", exif=create_exif(orientation))
    image, full = decode_downscaled(encoded, 1, lambda *_: max_factor), decode_image(encoded)
    (region,) = image.regions
    assert (image.height, image.width) == full.shape
    assert region.scale <= max_factor
    assert orientation > 1 or region.scale > max_factor / 2
    centroid = region.origin + get_centroid(region.pixels) * region.scale
    assert abs(centroid - get_centroid(full)) < 0.2


@given(
    st.integers(128, 145),
    st.integers(1, 90),
    st.integers(1, 9),
    st.sampled_from([{}, {"mode": "L"}, {"subsampling": 0}, {"restart_marker_rows": 1}]),
)
def test_partial_decode_equals_the_top_rows_of_a_full_decode(size, rows, max_factor, options):
    encoded = encode_noise(size, size + 3, **options)
    (top,), (full,) = (
        decode_downscaled(encoded, 1, lambda *_: max_factor, min_rows).regions
        for min_rows in (rows, 999)
    )
    assert rows <= len(top.pixels) * top.scale < rows + 16
    np.testing.assert_array_equal(top.pixels, full.pixels[: len(top.pixels)])


def test_reading_below_the_decoded_rows_decodes_the_jpeg_in_full():
    encoded = encode_noise(128, 128)
    image = decode_downscaled(encoded, 1, lambda *_: 1, min_rows=48)
    assert len(image.select_region(np.array([64 + 20j, 20])).pixels) == 48
    lower = image.select_region(np.array([64 + 30j, 20]))
    np.testing.assert_array_equal(lower.pixels, decode_image(encoded))


@pytest.mark.parametrize(
    "options",
    [
        {"progressive": True},
        {"mode": "CMYK"},
        {"image_format": "PNG"},
        {"comment": b"\xff\xc0\x00\x11\x08\x00\x80\x00\x80"},
    ],
    ids=["progressive", "CMYK", "PNG", "comment that resembles a frame header"],
)
def test_image_without_partial_decode_support_is_decoded_in_full(options):
    encoded = encode_noise(128, 128, **options)
    (region,) = decode_downscaled(encoded, 1, lambda *_: 1, min_rows=40).regions
    np.testing.assert_array_equal(region.pixels, decode_image(encoded))


@pytest.mark.parametrize("image_format", ["JPEG", "HEIF", "AVIF"])
def test_image_truncated_below_the_requested_rows_is_rejected(image_format):
    encoded = encode_noise(128, 128, image_format=image_format)
    with pytest.raises(InvalidInputError, match="truncated"):
        decode_downscaled(encoded[:-500], 1, lambda *_: 1, min_rows=40)


@pytest.mark.parametrize("image_format", ["HEIF", "AVIF"])
def test_phone_formats_decode_to_bgr(image_format):
    PIL.Image.new("RGBA", (64, 48), (200, 100, 30, 255)).save(file := io.BytesIO(), image_format)
    pixels = decode_image(file.getvalue(), channels=3)
    np.testing.assert_allclose(pixels, np.full((48, 64, 3), (30, 100, 200)), atol=3)


def assert_all_readers_apply(orientation, path, encoded):
    """Check every reader on an encoded 100 by 120 disk against Pillow's own transposition."""
    reference = PIL.Image.fromarray(draw_disk(100, 120))
    reference.info["exif"] = create_exif(orientation)
    expected = np.asarray(PIL.ImageOps.exif_transpose(reference))
    path.write_bytes(encoded)
    assert read_image_size(path)[::-1] == expected.shape
    with PIL.Image.open(path) as image:
        results = [read_pixels(source, 1) for source in (encoded, path, image)]
    results.append(read_pixels(encoded, 3)[..., 1])
    results.append(decode_downscaled(encoded, 1, lambda *_: 1).regions[0].pixels)
    for pixels in results:
        np.testing.assert_allclose(pixels, expected, atol=20)
        np.testing.assert_allclose(pixels, results[0], atol=2)


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP", "TIFF", "HEIF", "AVIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_all_readers_apply_the_orientation(tmp_path, image_format, orientation):
    encoded = encode_disk(100, 120, image_format, exif=create_exif(orientation))
    assert_all_readers_apply(orientation, tmp_path / "image", encoded)


def test_webp_exif_chunk_may_start_with_the_jpeg_prefix(tmp_path):
    exif = create_exif(6)
    encoded = encode_disk(100, 120, "WEBP", exif=exif)
    body = encoded[8 : encoded.rindex(b"EXIF")] + b"EXIF" + struct.pack("<I", len(exif)) + exif
    assert exif.startswith(b"Exif\0\0")
    assert_all_readers_apply(6, tmp_path / "image", b"RIFF" + struct.pack("<I", len(body)) + body)


def test_png_exif_chunk_may_follow_the_pixels(tmp_path):
    encoded, chunk = encode_disk(100, 120, "PNG"), b"eXIf" + create_exif(6)[6:]
    chunk = (len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4)
    assert_all_readers_apply(6, tmp_path / "image", encoded[:-12] + chunk + encoded[-12:])


def test_png_exif_may_be_a_text_chunk(tmp_path):
    exif, chunks = create_exif(6), PIL.PngImagePlugin.PngInfo()
    chunks.add_text("Raw profile type exif", f"\nexif\n{len(exif)}\n{exif.hex()}\n")
    assert_all_readers_apply(6, tmp_path / "image", encode_disk(100, 120, "PNG", pnginfo=chunks))


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize(
    "metadata",
    [
        {"exif": b"Exif\0\0junk junk"},
        {"exif": b"Exif\0\0II*\0"},
        {"exif": b"Exif\0\0II*\0\xff\xff\0\0"},
        {"xmp": b'<rdf:Description tiff:Orientation="6"/>'},
    ],
    ids=["invalid", "truncated", "invalid offset", "XMP only"],
)
@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
def test_only_valid_exif_rotates_an_image(tmp_path, image_format, metadata):
    assert_all_readers_apply(1, tmp_path / "image", encode_disk(100, 120, image_format, **metadata))


@given(st.integers(0, 65000), st.integers(1, 2))
def test_any_16_bit_range_is_stretched_to_8_bits(minimum, step):
    ramp = np.tile(np.arange(256), (8, 1))
    assert np.abs(to_uint8((minimum + step * ramp).astype(np.uint16)) - ramp).max() <= 1
