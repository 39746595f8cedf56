"""Tests of pages with non-square pixels."""

import numpy as np
import pytest
from PIL import Image

from tests.ocr.test_pages import FAILING_PIPELINE, STUB_PIPELINE, encode_image
from tests.samples import RECEIPT_SIZE, get_texts, render_lines
from vibertgrid_d2.io.page_words import PageWords
from vibertgrid_d2.ocr.engines import BuiltInOcr
from vibertgrid_d2.ocr.pages import read_pages
from vibertgrid_d2.ocr.pipeline import OcrPipeline
from vibertgrid_d2.ocr.resampling import crop_around_quad
from vibertgrid_d2.structures import Word, quads_to_boxes, replace_quads, rotate_points_90, stack_quads

FAX_DPI = (204, 98)
LINES = ["Maple Books", "Date 21/08/2021", "Bread 21.94", "Total 1248.60"]


def create_fax(quarter_rotations=0, image_format="TIFF"):
    """Return the file of a receipt with half its vertical resolution, its size, and its words in its pixels."""
    image, words = render_lines(LINES)
    image = Image.fromarray(np.rot90(image, quarter_rotations))
    size = (image.width, round(image.height * 98 / 204))
    quads = rotate_points_90(stack_quads(words), quarter_rotations, *RECEIPT_SIZE) * np.divide(size, image.size)
    return encode_image(image.resize(size), image_format, dpi=FAX_DPI), size, replace_quads(words, quads)


@pytest.mark.parametrize("quarter_rotations", [0, 1])
def test_fax_is_recognized_with_boxes_in_source_pixels(quarter_rotations):
    fax, size, words = create_fax(quarter_rotations)

    (page,) = read_pages(fax, {}, OcrPipeline(BuiltInOcr()))

    assert get_texts(page) == " ".join(LINES).split()
    np.testing.assert_allclose((page.width, page.height), RECEIPT_SIZE, atol=1)
    assert page.image.shape[:2] == (page.height, page.width)
    assert page.to_source_box((0, 0, page.width, page.height)) == (0, 0, *size)
    source_boxes = [page.to_source_box(word.box) for word in page.words]
    np.testing.assert_allclose(source_boxes, quads_to_boxes(stack_quads(words)), atol=12)


@pytest.mark.parametrize("image_format", ["TIFF", "PNG", "JPEG", "BMP"])
def test_supplied_words_are_in_source_pixels(image_format):
    fax, _, words = create_fax(image_format=image_format)

    (page,) = read_pages(fax, {1: PageWords(words)}, FAILING_PIPELINE)

    assert page.is_resampled
    source_boxes = [page.to_source_box(word.box) for word in page.words]
    np.testing.assert_allclose(source_boxes, [word.box for word in words], atol=1e-5)


@pytest.mark.parametrize("dpi", [(204, 196), (0, 0), (300, 0), (72, 1), (1, 60_000), (300, 72), FAX_DPI])
def test_implausible_or_nearly_square_resolution_is_ignored(dpi):
    image, _ = render_lines(LINES)

    (page,) = read_pages(encode_image(image, "TIFF", dpi=dpi), {}, STUB_PIPELINE)

    assert (page.width, page.height) == RECEIPT_SIZE
    assert not page.is_resampled


@pytest.mark.parametrize(("top", "expected_height"), [(35_000, 28), (-100, 1), (50_000, 1)])
def test_warp_input_is_cropped_from_very_long_image(top, expected_height):
    quads = stack_quads([Word.from_box("", (2, top, 8, top + 20))])
    window, _ = crop_around_quad(np.zeros((40_000, 9, 3), np.uint8), quads[0])
    assert window.shape == (expected_height, 9, 3)
