"""Tests of page reading from images and PDFs."""

import io

import numpy as np
import pypdfium2 as pdfium
import pytest
from PIL import ExifTags, Image

from tests.samples import generate_receipt, generate_receipt_lines, get_texts, render_lines, write_pdf
from vibertgrid_d2.io.page_words import PageWords
from vibertgrid_d2.ocr.engines import BuiltInOcr, load_engine
from vibertgrid_d2.ocr.pages import read_pages, read_rasters
from vibertgrid_d2.ocr.pipeline import OcrPipeline
from vibertgrid_d2.utils import limits
from vibertgrid_d2.utils.errors import InputError

RECEIPT_LINES = generate_receipt_lines(0)[0]
RECEIPT_TEXTS = " ".join(RECEIPT_LINES).split()
PAGE_SIZE_IN_POINTS = (201.6, 172.8)
EXIF_ROTATE_90_CLOCKWISE = 6
INVISIBLE_RENDER_MODE = 3


def fail_if_called(image):
    raise AssertionError("OCR must not run on this page")


def get_stub_words(image):
    return [("from-ocr", (1, 1, 90, 20))]


FAILING_PIPELINE = OcrPipeline(fail_if_called)
STUB_PIPELINE = OcrPipeline(get_stub_words)


@pytest.fixture(scope="module")
def builtin_ocr():
    return BuiltInOcr()


def encode_image(image, image_format, **options):
    buffer = io.BytesIO()
    image.save(buffer, image_format, **options)
    return buffer.getvalue()


def render_receipt(seed):
    image, _, _ = generate_receipt(seed)
    return image


def assert_boxes_cover_foreground(page, tolerance=2):
    """Assert that every word box contains foreground, and that none is more than `tolerance` pixels outside them."""
    uncovered_mask = page.image.min(2) < 128
    for word in page.words:
        left, top, right, bottom = np.round(word.box).astype(int)
        assert uncovered_mask[top:bottom, left:right].any()
        rows = slice(max(top - tolerance, 0), bottom + tolerance)
        columns = slice(max(left - tolerance, 0), right + tolerance)
        uncovered_mask[rows, columns] = False
    assert uncovered_mask.sum() == 0


def test_all_image_formats_and_modes_decode_to_same_rgb_pixels():
    gray = np.asarray(render_receipt(0).convert("L"))
    gray_16_bit = gray.astype(np.uint16) * 257
    black = np.zeros_like(gray)
    transparent_rgba = np.dstack([black, black, black, 255 - gray])
    rotated_image = Image.fromarray(np.rot90(gray))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = EXIF_ROTATE_90_CLOCKWISE
    sources = [
        encode_image(Image.fromarray(gray), "PNG"),
        encode_image(Image.fromarray(gray), "WEBP", lossless=True),
        encode_image(Image.fromarray(gray_16_bit), "PNG"),
        encode_image(Image.fromarray(gray_16_bit), "TIFF"),
        encode_image(Image.fromarray(transparent_rgba), "PNG"),
        encode_image(Image.fromarray(gray).convert("CMYK"), "TIFF"),
        encode_image(rotated_image, "JPEG", exif=exif, quality=100),
        encode_image(rotated_image, "TIFF", exif=exif),
        gray,
        np.dstack([gray_16_bit] * 3),
    ]
    for source in sources:
        (raster,) = read_rasters(source)
        np.testing.assert_allclose(raster.image, np.dstack([gray] * 3), atol=2)


def test_supplied_words_are_matched_to_tiff_pages_by_number():
    tiff = encode_image(render_receipt(0), "TIFF", save_all=True, append_images=[render_receipt(1)])
    words_by_page = {2: PageWords.from_word_list([("supplied", (5, 5, 50, 20))])}
    pages = read_pages(tiff, words_by_page, STUB_PIPELINE)
    assert [(page.number, get_texts(page)) for page in pages] == [(1, ["from-ocr"]), (2, ["supplied"])]
    with pytest.raises(InputError, match="words for page 3, but the document ends at page 2"):
        list(read_pages(tiff, {3: PageWords([])}, STUB_PIPELINE))


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("is_cropped", [False, True])
def test_text_layer_aligns_with_pixels_of_rotated_or_cropped_page(tmp_path, degrees, is_cropped):
    pdf = pdfium.PdfDocument(write_pdf(tmp_path / "original.pdf", [RECEIPT_LINES]))
    pdf[0].set_rotation(degrees)
    if is_cropped:
        pdf[0].set_cropbox(8, 35, 150, 170)
    pdf.save(tmp_path / "modified.pdf")
    (page,) = read_pages(tmp_path / "modified.pdf", {}, FAILING_PIPELINE)
    expected_texts = RECEIPT_TEXTS[:-2] if is_cropped else RECEIPT_TEXTS
    assert get_texts(page) == expected_texts
    assert page.exact_text
    assert page.quarter_rotations == degrees // 90
    assert_boxes_cover_foreground(page)


def test_text_layer_or_ocr_is_selected_per_pdf_page(tmp_path):
    scan = render_receipt(0)

    def draw_stamped_scan(canvas):
        canvas.drawInlineImage(scan, 0, 0, *PAGE_SIZE_IN_POINTS)
        canvas.drawString(140, 5, "Scanned")

    def draw_searchable_scan(canvas):
        canvas.drawInlineImage(render_lines(["Hidden"])[0], 0, 0, *PAGE_SIZE_IN_POINTS)
        canvas.drawString(14.4, 151, "Hidden", mode=INVISIBLE_RENDER_MODE)

    # The reader reopens the file after 10 pages.
    extra_page_count = 9
    extra_pages = [["more"]] * extra_page_count
    path = write_pdf(tmp_path / "a.pdf", [RECEIPT_LINES, scan, draw_stamped_scan, draw_searchable_scan, *extra_pages])
    results = [(get_texts(page), page.exact_text) for page in read_pages(path, {}, STUB_PIPELINE)]
    assert results[:4] == [(RECEIPT_TEXTS, True), *[(["from-ocr"], False)] * 3]
    assert results[4:] == [(["more"], True)] * extra_page_count


def test_text_layer_includes_form_field_values(tmp_path):
    def draw_form(canvas):
        canvas.drawString(14, 150, "Total")
        canvas.acroForm.textfield(name="total", x=60, y=145, width=80, height=18, value="9.00", borderWidth=0)

    (page,) = read_pages(write_pdf(tmp_path / "a.pdf", [draw_form]), {}, FAILING_PIPELINE)
    assert get_texts(page) == ["Total", "9.00"]


@pytest.mark.parametrize("quarter_rotations", [0, 1, 2, 3])
def test_builtin_ocr_recognizes_page_in_any_orientation(builtin_ocr, quarter_rotations):
    image, expected_words, _ = generate_receipt(0)
    png = encode_image(Image.fromarray(np.rot90(image, quarter_rotations)), "PNG")
    (page,) = read_pages(png, {}, OcrPipeline(builtin_ocr))
    assert get_texts(page) == RECEIPT_TEXTS
    assert page.quarter_rotations == -quarter_rotations % 4
    np.testing.assert_allclose([word.box for word in page.words], [word.box for word in expected_words], atol=12)


@pytest.mark.parametrize("shape", [(300, 200), (1, 1), (3, 3000)])
def test_builtin_ocr_returns_no_words_for_blank_page(builtin_ocr, shape):
    assert builtin_ocr(np.full((*shape, 3), 255, np.uint8)) == []


def test_load_engine_instantiates_class_by_name():
    assert isinstance(load_engine("vibertgrid_d2.ocr.engines:BuiltInOcr"), BuiltInOcr)


def test_load_engine_rejects_unknown_module():
    with pytest.raises(InputError, match="'missing_module:read' cannot be loaded"):
        load_engine("missing_module:read")


def test_invalid_source_error_includes_cause(tmp_path):
    pdf = write_pdf(tmp_path / "a.pdf", [RECEIPT_LINES]).read_bytes()
    jpeg = encode_image(render_receipt(0), "JPEG")
    cases = [
        (b"", "is empty"),
        (b"some text", "not a readable"),
        (pdf[:300], "corrupt or truncated"),
        (jpeg[: len(jpeg) // 2], "image is corrupt"),
        (write_pdf(tmp_path / "encrypted.pdf", [RECEIPT_LINES], encrypt="secret"), "password-protected"),
        (tmp_path / "missing.png", "No such file"),
        (np.zeros((5, 5, 3)), "uint8"),
    ]
    for source, expected_message in cases:
        with pytest.raises(InputError, match=expected_message):
            for raster in read_rasters(source):
                raster.load_scaled(1)


def test_pixel_limit_is_checked_before_first_page(tmp_path):
    sources = [
        write_pdf(tmp_path / "a.pdf", [RECEIPT_LINES, lambda canvas: canvas.setPageSize((14_000, 14_000))]),
        encode_image(Image.new("1", (12_500, 12_500)), "PNG"),
        encode_image(Image.new("1", (14_000, 14_000)), "PNG"),  # also exceeds Pillow's limit
    ]
    for source in sources:
        with pytest.raises(InputError, match="limit of 150,000,000"):
            next(read_rasters(source))


def test_page_limit_is_checked_before_first_page(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "PAGES_PER_DOCUMENT", 2)
    frame = Image.new("L", (9, 9))
    sources = [
        encode_image(frame, "TIFF", save_all=True, append_images=[frame.copy(), frame.copy()]),
        write_pdf(tmp_path / "a.pdf", [RECEIPT_LINES] * 3),
    ]
    for source in sources:
        with pytest.raises(InputError, match="3 pages exceeds the limit of 2"):
            next(read_rasters(source))


@pytest.mark.parametrize("units_per_pixel", [1, 72 / 150], ids=["pixels", "points"])
def test_unit_of_pdf_boxes_is_detected_without_page_size(tmp_path, units_per_pixel):
    path = write_pdf(tmp_path / "a.pdf", [RECEIPT_LINES])
    (expected_page,) = read_pages(path, {}, FAILING_PIPELINE)
    scaled_words = [(word.text, np.multiply(word.box, units_per_pixel)) for word in expected_page.words]
    (page,) = read_pages(path, {1: PageWords.from_word_list(scaled_words)}, FAILING_PIPELINE)
    np.testing.assert_allclose([word.box for word in page.words], [word.box for word in expected_page.words])
