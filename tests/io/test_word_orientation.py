"""Tests of words files for rotated text and for images with an EXIF orientation."""

import base64

import numpy as np
import pytest
from PIL import Image

from tests.io.words_files import (
    WORDS,
    XYWH_HEADER,
    build_document_ai_json,
    format_alto,
    format_csv,
    format_hocr_page,
    format_hocr_spans,
    format_page_xml,
    get_corners,
    write_and_read,
)
from tests.samples import RECEIPT_SIZE, generate_receipt
from vibertgrid_d2.io.image import Raster, read_images
from vibertgrid_d2.ocr.pages import arrange_words
from vibertgrid_d2.structures import quads_to_boxes, rotate_points_90, stack_quads

IMAGE, RECEIPT_WORDS, _ = generate_receipt(1)
QUARTER_ROTATIONS_BY_ORIENTATION = {3: 2, 6: 1, 8: 3}  # counterclockwise, from the displayed to the stored image


def save_jpeg(path, quarter_rotations, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(np.rot90(np.asarray(IMAGE), quarter_rotations)).save(path, exif=exif)
    return next(read_images(path))


def format_rotated_words(quarter_rotations, with_page_size):
    boxes = quads_to_boxes(rotate_points_90(stack_quads(RECEIPT_WORDS), quarter_rotations, *RECEIPT_SIZE))
    rows = [(5, 1, *box[:2], *(box[2:] - box[:2]), word.text) for box, word in zip(boxes, RECEIPT_WORDS, strict=True)]
    if with_page_size:
        rows.insert(0, (1, 1, 0, 0, *(RECEIPT_SIZE[::-1] if quarter_rotations % 2 else RECEIPT_SIZE), ""))
        return format_csv(["level", "page_num", *XYWH_HEADER], rows, "\t")
    return format_csv(XYWH_HEADER, [row[2:] for row in rows])


def assert_upright_receipt(page_words, raster):
    page = arrange_words(page_words.scale_to_image(raster), raster.size)
    expected_page = arrange_words(RECEIPT_WORDS, RECEIPT_SIZE)
    assert [word.text for word in page.words] == [word.text for word in expected_page.words]
    np.testing.assert_allclose(stack_quads(page.words), stack_quads(expected_page.words), atol=1e-6)


@pytest.mark.parametrize("with_page_size", [True, False])
@pytest.mark.parametrize("engine_applies_exif", [True, False])
@pytest.mark.parametrize("orientation", QUARTER_ROTATIONS_BY_ORIENTATION)
def test_boxes_align_whether_or_not_the_engine_applies_exif(tmp_path, orientation, engine_applies_exif, with_page_size):
    quarter_rotations = QUARTER_ROTATIONS_BY_ORIENTATION[orientation]
    raster = save_jpeg(tmp_path / "a.jpg", quarter_rotations, orientation)
    content = format_rotated_words(0 if engine_applies_exif else quarter_rotations, with_page_size)
    assert_upright_receipt(write_and_read(tmp_path, content)[1], raster)


@pytest.mark.parametrize("orientation", QUARTER_ROTATIONS_BY_ORIENTATION)
def test_upright_stored_image_with_wrong_exif_orientation_is_read_upright(tmp_path, orientation):
    raster = save_jpeg(tmp_path / "a.jpg", 0, orientation)
    assert_upright_receipt(write_and_read(tmp_path, format_rotated_words(0, with_page_size=True))[1], raster)


@pytest.mark.parametrize("quarter_rotations", range(4))
def test_tesseract_tsv_of_a_rotated_scan_is_read_upright(tmp_path, quarter_rotations):
    raster = save_jpeg(tmp_path / "a.jpg", quarter_rotations, orientation=1)
    content = format_rotated_words(quarter_rotations, with_page_size=True)
    assert_upright_receipt(write_and_read(tmp_path, content)[1], raster)


@pytest.mark.parametrize("degrees", [0, 90, 180, 270, -90])
def test_text_angle_sets_the_page_rotation(tmp_path, degrees):
    line = f"<span class='ocr_line' title='bbox 0 0 9 9; textangle {degrees}'>{format_hocr_spans('ocrx_word')}</span>"
    alto = format_alto("pixel", "", scale=1).replace("<String", f"<TextBlock ROTATION='{degrees}'><String", 1)
    contents = [
        format_hocr_page(line),
        alto.replace("</Page>", "</TextBlock></Page>"),
        format_page_xml("Word", f"orientation='{degrees}'"),
    ]
    for content in contents:
        words = write_and_read(tmp_path, content)[1].words
        assert arrange_words(words, (400, 800)).quarter_rotations == -degrees // 90 % 4


@pytest.mark.parametrize(("points", "expected_rotations"), [("0,0 9,1", 0), ("0,9 1,0", 3), ("0,0 1,9", 1)])
def test_page_xml_baseline_sets_the_page_rotation(tmp_path, points, expected_rotations):
    content = format_page_xml("Word").replace("<TextLine>", f"<TextLine><Baseline points='{points}'/>")
    words = write_and_read(tmp_path, content)[1].words
    assert arrange_words(words, (200, 400)).quarter_rotations == expected_rotations


def test_document_ai_boxes_are_mapped_to_the_original_image(tmp_path):
    content = build_document_ai_json()
    counterclockwise_rotation = np.array([[0, 1, 0], [-1, 0, 1200]], "<f8")  # from 1200x600 to 600x1200 pixels
    data = base64.b64encode(counterclockwise_rotation.tobytes()).decode()
    content["pages"][0]["transforms"] = [{"rows": 2, "cols": 3, "type": 6, "data": data}]
    words = write_and_read(tmp_path, content)[1].scale_to_image(Raster(np.zeros((200, 400, 3), np.uint8)))
    expected_quads = rotate_points_90(np.array([get_corners(box) for _, box in WORDS]), -1, 200, 400)
    np.testing.assert_allclose(stack_quads(words), expected_quads, atol=1e-6)
