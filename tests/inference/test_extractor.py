"""Tests of `Extractor`: input types, model loading and errors."""

import json
import random
import shutil
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image

from tests.samples import generate_last_page, generate_receipt, generate_receipt_lines, render_lines, write_pdf
from vibertgrid_d2 import Extractor, InputError
from vibertgrid_d2.io.files import WORDS_SUFFIXES, find_sidecar_file
from vibertgrid_d2.postprocessing.decoder import Decoder

EXIF_UPRIGHT = 1
EXIF_ROTATE_CLOCKWISE = 6


def get_values(document):
    return {name: str(field.value) for name, field in document.fields.items()}


def to_bgr_array(image):
    return np.asarray(image)[..., ::-1]


def create_blank_image():
    return np.full((400, 300), 255, np.uint8)


def create_exif(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return exif


def test_all_source_types_and_word_formats_give_the_same_fields(extractor, receipts):
    path = receipts / "r3.png"
    image, words, record = generate_receipt(3)
    shuffled_words = random.Random(0).sample(words, len(words))
    word_tuples = [(word.text, word.box) for word in words]
    blank_words = [("", (0, 0, 9, 9)), (" ", (0, 0, 9, 9))]
    word_dicts = [{"text": word.text, "box": word.box} for word in words]

    expected = extractor(path)

    assert get_values(expected) == record
    assert expected.file == str(path)
    assert expected.pages == 1
    assert extractor(str(path), shuffled_words).fields == expected.fields
    assert extractor(path.read_bytes(), path.with_suffix(".csv")).fields == expected.fields
    assert extractor(to_bgr_array(image), word_tuples + blank_words).fields == expected.fields
    assert extractor(path, {1: word_dicts}).fields == expected.fields


def test_image_format_and_rotation_do_not_change_the_values(extractor, tmp_path):
    image, _, record = generate_receipt(101)
    gray = np.asarray(image.convert("L"))
    image.rotate(90, expand=True).save(tmp_path / "exif.JPG", exif=create_exif(EXIF_ROTATE_CLOCKWISE), quality=95)
    image.rotate(270, expand=True).save(tmp_path / "rotated-270.webp", lossless=True)
    image.rotate(180).save(tmp_path / "rotated-180.png")
    Image.fromarray(gray.astype(np.uint16) * 257).save(tmp_path / "16-bit.TIF")
    Image.fromarray(np.dstack([np.zeros_like(gray), 255 - gray])).save(tmp_path / "transparent.png")

    assert [get_values(extractor(path)) for path in tmp_path.iterdir()] == [record] * 5


@pytest.mark.parametrize("suffix", ["pdf", "tif"])
def test_fields_are_extracted_from_all_pages(extractor, tmp_path, suffix):
    lines, record = generate_receipt_lines(102)
    first_page_lines = [*lines[:4], "", *lines[5:]]  # without the total
    second_page_image, _, _ = generate_last_page(102)
    path = tmp_path / f"two-pages.{suffix}"
    if suffix == "pdf":
        write_pdf(path, [first_page_lines, second_page_image])
    else:
        first_page_image, _ = render_lines(first_page_lines)
        first_page_image.save(path, save_all=True, append_images=[second_page_image])

    document = extractor(path)

    assert document.pages == 2
    assert document.fields["date"].page == 1
    assert document.fields["total"].page == 2
    assert get_values(document)["date"] == record["date"]
    assert get_values(document)["total"] == record["total"]


def test_custom_ocr_engine_provides_the_words(model_directory):
    image, words, record = generate_receipt(103)
    ocr_output = [(word.text, word.box) for word in words]
    extractor = Extractor(model_directory, ocr=lambda _: ocr_output)

    assert get_values(extractor(to_bgr_array(image))) == record


def test_invalid_words_file_raises_instead_of_falling_back_to_ocr(extractor, receipts, tmp_path):
    shutil.copy(receipts / "r0.png", tmp_path)
    (tmp_path / "r0.ocr.json").write_text("{")

    with pytest.raises(InputError, match="r0.png: .*r0.ocr.json: not valid JSON"):
        extractor(tmp_path / "r0.png")


@pytest.mark.parametrize("stage", ["network", "decoding"])
def test_unexpected_exception_propagates_unchanged(extractor, receipts, monkeypatch, stage):
    owner, method_name = {
        "network": (type(extractor.model), "score_pages"),
        "decoding": (Decoder, "build_document"),
    }[stage]
    original_error = RuntimeError("out of memory")
    monkeypatch.setattr(owner, method_name, Mock(side_effect=original_error))

    with pytest.raises(RuntimeError) as exception_info:
        extractor(receipts / "r0.png")

    assert exception_info.value is original_error


@pytest.mark.parametrize(
    ("file_name", "content", "expected_message"),
    [
        ("model.json", None, "not a model directory"),
        ("model.json", json.dumps({"format_version": 99}), "format version is 99"),
        ("model_final.pth", None, "no such weights file"),
        ("model_final.pth", "corrupt", "damaged"),
        ("config.yaml", "SEED: !!python/object/apply:os.getpid []", "not a valid YAML"),
        ("text_encoder/tokenizer.json", None, "tokenizer.json is missing"),
    ],
)
def test_missing_or_corrupt_model_file_is_reported(model_directory, tmp_path, file_name, content, expected_message):
    copied_directory = shutil.copytree(model_directory, tmp_path / "model")
    (copied_directory / file_name).unlink()
    if content:
        (copied_directory / file_name).write_text(content)

    with pytest.raises(InputError, match=expected_message):
        Extractor(copied_directory)


def test_ocr_engine_in_stored_config_is_ignored(model_directory, tmp_path):
    copied_directory = shutil.copytree(model_directory, tmp_path / "model")
    config_path = copied_directory / "config.yaml"
    config_text = config_path.read_text().replace("VIBERTGRID:\n", "VIBERTGRID:\n  OCR_ENGINE: nowhere:read\n")
    config_path.write_text(config_text)

    assert Extractor(copied_directory).cfg.VIBERTGRID.OCR_ENGINE == ""


def test_loading_executes_no_code_from_the_model_directory(model_directory, tmp_path):
    marker_path = tmp_path / "executed"

    class CreatesFileWhenUnpickled:
        def __reduce__(self):
            return open, (str(marker_path), "w")

    copied_directory = shutil.copytree(model_directory, tmp_path / "model")
    (copied_directory / "text_encoder/custom.py").write_text(f"open({str(marker_path)!r}, 'w')")
    config_path = copied_directory / "text_encoder/config.json"
    config = json.loads(config_path.read_text())
    config["auto_map"] = {"AutoConfig": "custom.Config", "AutoModel": "custom.Model"}
    config["attn_implementation"] = "custom/kernel"
    config_path.write_text(json.dumps(config))
    assert Extractor(copied_directory).fields

    torch.save({"model": CreatesFileWhenUnpickled()}, copied_directory / "model_final.pth")
    with pytest.raises(InputError, match="not a checkpoint of tensors"):
        Extractor(copied_directory)
    assert not marker_path.exists()


def test_boxes_in_xywh_format_are_rejected(extractor):
    words = [("word", (40, 100 + 30 * line_index, 60, 20)) for line_index in range(8)]

    with pytest.raises(InputError, match="left, top, width and height"):
        extractor(create_blank_image(), words)


def test_ocr_engine_error_names_the_engine(model_directory):
    def run_custom_ocr(image):
        raise TimeoutError("no response")

    extractor = Extractor(model_directory, ocr=run_custom_ocr)

    with pytest.raises(InputError, match="run_custom_ocr failed.*no response"):
        extractor(create_blank_image())


@pytest.mark.parametrize(("orientation", "stored_angle"), [(EXIF_UPRIGHT, 0), (EXIF_ROTATE_CLOCKWISE, 90)])
def test_large_jpeg_decoded_at_reduced_size_matches_full_size_input(extractor, tmp_path, orientation, stored_angle):
    scale = 5
    image, words, _ = generate_receipt(100)
    scaled_words = [(word.text, np.multiply(word.box, scale)) for word in words]
    large_image = image.resize((image.width * scale, image.height * scale))
    jpeg_path = tmp_path / "large.jpg"
    large_image.rotate(stored_angle, expand=True).save(jpeg_path, exif=create_exif(orientation), quality=95)

    jpeg_page, jpeg_input = next(extractor.page_reader(jpeg_path, scaled_words))
    array_page, array_input = next(extractor.page_reader(to_bgr_array(large_image), scaled_words))

    assert jpeg_page == array_page
    assert (jpeg_input.quads == array_input.quads).all()
    mean_pixel_difference = np.abs(jpeg_input.image.astype(int) - array_input.image).mean()
    assert 0 < mean_pixel_difference < 6


def test_file_descriptor_paths_are_read_in_the_calling_process(extractor, receipts):
    document_path = receipts / "r0.png"
    words_path = find_sidecar_file(document_path, WORDS_SUFFIXES)
    with document_path.open("rb") as document_file, words_path.open("rb") as words_file:
        document = extractor(f"/dev/fd/{document_file.fileno()}", f"/dev/fd/{words_file.fileno()}")

    assert document.fields == extractor(document_path).fields


def test_replacement_character_in_supplied_words_is_not_unread_text(extractor):
    document = extractor(create_blank_image(), [("\ufffd", (5, 5, 15, 15)), ("Total", (20, 5, 60, 15))])

    assert "no_text" not in [item.reason for item in document.review]
