"""Tests of image decoding and of document detection."""

import base64
import os
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

from tests.ocr.test_pages import encode_image
from vibertgrid_d2.io.files import find_sidecar_file, is_document
from vibertgrid_d2.io.image import read_images
from vibertgrid_d2.utils.errors import InputError

# `create_pattern()`, stored sideways with orientation 6 by pillow-heif. pi-heif has no encoder.
HEIC_FILE = base64.b64decode(
    "AAAAHGZ0eXBoZWljAAAAAG1pZjFoZWljbWlhZgAAAaFtZXRhAAAAAAAAACFoZGxyAAAAAAAAAABwaWN0AAAAAAAAAAAAAAAAAAAAADRpbG9jAAAA"
    "AERAAAIAAQAAAAABxQABAAAAAAAAAFcAAgAAAAACHAABAAAAAAAAACQAAAA4aWluZgAAAAAAAgAAABVpbmZlAgAAAAABAABodmMxAAAAABVpbmZl"
    "AgAAAQACAABFeGlmAAAAAA5waXRtAAAAAAABAAAA4GlwcnAAAADAaXBjbwAAAHhodmNDAQNwAAAAkAAAAAAAHvAA/P34+AAADwNgAAEAGEABDAH/"
    "/wNwAAADAJAAAAMAAAMAHroCQGEAAQArQgEBA3AAAAMAkAAAAwAAAwAeoCCBhZbqSSmubgIaDAgAAAMAyAAAAwAIQGIAAQAHRAHBcrAiQAAAABNj"
    "b2xybmNseAABAA0ABoAAAAAUaXNwZQAAAAAAAABAAAAAYAAAABBwaXhpAAAAAAMICAgAAAAJaXJvdAMAAAAYaXBtYQAAAAAAAAABAAEFgQIDBIUA"
    "AAAaaXJlZgAAAAAAAAAOY2RzYwACAAEAAQAAAINtZGF0AAAAUygBrxOA5shoU+ofumXflGGcjZ9v//70PxXLBAeIVJKtCxuRivtsNnaabFyYMDNi"
    "9Zt9ZXpa4yzBVi16u1yjlrIJVn8qDmHmN/MfKHopa7or7WJcAAAABkV4aWYAAE1NACoAAAAIAAEBEgADAAAAAQAGAAAAAAAA"
)
PILLOW_FORMATS = ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "BMP", "GIF"]


def create_pattern():
    gray = np.full((64, 96), 255, np.uint8)
    gray[:32, :32] = 0
    return gray


def assert_shows_pattern(raster):
    assert raster.size == (96, 64)
    np.testing.assert_array_equal(raster.image[..., 1] > 100, create_pattern() > 100)


@pytest.mark.parametrize("image_format", PILLOW_FORMATS)
def test_format_is_decoded(image_format):
    (raster,) = read_images(encode_image(Image.fromarray(create_pattern()), image_format))
    assert_shows_pattern(raster)
    assert raster.exif_orientation == 1


def test_heic_is_decoded_and_rotated_once():
    (raster,) = read_images(HEIC_FILE)
    assert_shows_pattern(raster)
    assert raster.exif_orientation == 6


@pytest.mark.parametrize("content", [HEIC_FILE, encode_image(Image.fromarray(create_pattern()), "AVIF")], ids=["heic", "avif"])  # fmt: skip
def test_truncated_file_raises_input_error(content):
    for length in range(20, len(content) - 20, 37):
        with pytest.raises(InputError):
            list(read_images(content[:length]))


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
def test_exif_orientation_is_applied_and_reported(image_format):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    (raster,) = read_images(encode_image(Image.fromarray(np.rot90(create_pattern())), image_format, exif=exif))
    assert_shows_pattern(raster)
    assert raster.exif_orientation == 6


@pytest.mark.parametrize(
    ("dtype", "black", "white"),
    [
        (np.int32, 0, 255),
        (np.int32, 0, 65_535),
        (np.int32, 0, 2**31 - 1),
        (np.int32, -30_000, 30_000),
        (np.uint16, 0, 4_095),
        (np.float32, 0, 1),
        (np.float32, 0, 255),
        (np.float32, -1, 1),
        (np.float32, 0, np.nan),
    ],
)
def test_tiff_samples_of_any_range_are_scaled(dtype, black, white):
    samples = np.where(create_pattern(), white, black).astype(dtype)
    (raster,) = read_images(encode_image(Image.fromarray(samples), "TIFF"))
    assert_shows_pattern(raster)
    assert np.ptp(raster.image) > 200


def test_unsigned_32_bit_tiff_is_not_read_as_negative():
    samples = np.where(create_pattern(), -1, 0).astype(np.int32)
    signed_tiff = encode_image(Image.fromarray(samples), "TIFF")
    sample_format_entry = b"\x53\x01\x03\x00\x01\x00\x00\x00"
    (raster,) = read_images(signed_tiff.replace(sample_format_entry + b"\x02", sample_format_entry + b"\x01"))
    assert_shows_pattern(raster)


def test_resolution_follows_exif_rotation():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    (raster,) = read_images(encode_image(Image.new("L", (9, 9)), "JPEG", dpi=(200, 100), exif=exif))
    assert (raster.dpi, raster.pixel_aspect_ratio) == (100, 2)


@pytest.mark.parametrize("name", ["scan", "scan.0001", "scan.dat"])
def test_document_with_unknown_suffix_is_detected_by_content(tmp_path, name):
    images = [encode_image(Image.new("L", (9, 9)), image_format) for image_format in PILLOW_FORMATS]
    for content in [b"%PDF-1.7\n", HEIC_FILE, *images]:
        (tmp_path / name).write_bytes(content)
        assert is_document(tmp_path / name)
    for content in [b"", b"BMW invoices of the year 2020", b"A PDF starts with %PDF-1.7", b"\0\0\0\x18ftypmp42"]:
        (tmp_path / name).write_bytes(content)
        assert not is_document(tmp_path / name)


@pytest.mark.parametrize("name", ["a.txt", "a.JSON", "a.ocr.xml", "a.csv", "a.pdf.drawn-1.png"])
def test_sidecar_file_is_never_a_document(tmp_path, name):
    (tmp_path / name).write_bytes(b"%PDF-1.7\n")
    assert not is_document(tmp_path / name)


@pytest.mark.parametrize("name", ["pipe", "pipe.pdf"])
def test_named_pipe_is_not_opened(tmp_path, name):
    os.mkfifo(tmp_path / name)
    assert not is_document(tmp_path / name)


def test_name_without_file_is_judged_by_suffix():
    assert is_document(Path("missing.HEIC"))
    assert not any(is_document(Path(name)) for name in ["missing", "", "a\0b", "x" * 5000])


def is_decodable(content, scale):
    try:
        next(read_images(content)).load_scaled(scale)
    except InputError:
        return False
    return True


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_blocks": 2}])
def test_jpeg_at_scale_zero_fails_exactly_if_full_decoding_fails(options):
    rng = np.random.default_rng(0)
    content = encode_image(Image.fromarray(rng.integers(256, size=(32, 48, 3), dtype=np.uint8)), "JPEG", **options)
    variants = [content, content + b"trailing \xff\xda data", content[:-200]]
    for offset in rng.integers(len(content), size=150).tolist():
        replacement = b"\xff" * int(rng.integers(2)) + rng.bytes(1)
        variants.append(content[:offset] + replacement + content[offset + len(replacement) :])

    expected_results = [is_decodable(variant, 1) for variant in variants]

    assert expected_results[:3] == [True, True, False]
    assert [is_decodable(variant, 0) for variant in variants] == expected_results


def test_name_with_null_character_has_no_sidecar_file(tmp_path):
    assert find_sidecar_file(tmp_path / "a\0.png", (".csv",)) is None
