"""Tests that the words of a PDF are those that its rendered page shows."""

import io
import random
import re
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pypdfium2 as pdfium
import pytest
import reportlab
from font_roboto import font_files
from PIL import Image, ImageDraw, ImageFont
from reportlab.lib.utils import ImageReader
from reportlab.pdfbase import pdfmetrics
from reportlab.pdfbase.ttfonts import TTFont
from reportlab.pdfgen.canvas import Canvas

from tests.samples import get_texts
from vibertgrid_d2.io import pdf
from vibertgrid_d2.ocr.engines import BuiltInOcr
from vibertgrid_d2.ocr.pages import read_pages
from vibertgrid_d2.ocr.pipeline import OcrPipeline
from vibertgrid_d2.structures import UNREAD_TEXT
from vibertgrid_d2.utils.errors import InputError

PAGE_SIZE = (300, 160)
VERA_PATH = str(Path(reportlab.__file__).parent / "fonts" / "Vera.ttf")
pdfmetrics.registerFont(TTFont("Vera", VERA_PATH))
pdfmetrics.registerFont(TTFont("Roboto", font_files["Roboto"]))
FONT_NAMES = ["Helvetica", "Helvetica-Bold", "Times-Roman", "Times-Italic", "Courier", "Vera", "Roboto"]
VOCABULARY = ["Invoice", "Total", "of", "Müller", "Supplies", "Ltd", "1,248.60", "-73.05", "13/06/2019", "(net)", "A-7"]
CAPTION = "BT /F 12 Tf 20 100 Td (Total due) Tj ET "
OLD_TOTAL = "BT /F 12 Tf 120 100 Td (999.00) Tj ET "
NEW_TOTAL = "BT /F 12 Tf 120 100 Td (119.00) Tj ET "
COVER = "q 1 g 115 95 80 18 re f Q "
EXPECTED_TEXTS = ["Total", "due", "119.00"]


def fail_if_called(image):
    raise AssertionError("OCR must not run on this page")


@pytest.fixture(scope="module")
def builtin_ocr():
    return BuiltInOcr()


def read_page(source, ocr=fail_if_called, text_layer="auto"):
    (page,) = read_pages(source, {}, OcrPipeline(ocr, text_layer=text_layer))
    return page


def format_stream(content, entries=""):
    return f"<< {entries} /Length {len(content)} >>\nstream\n{content}\nendstream"


def build_pdf(content, page="/MediaBox [0 0 300 160]", pages="", catalog="", objects=()):
    """Return a one-page PDF with Helvetica as /F. `objects` are numbered from 8."""
    resources = "/Font << /F 5 0 R >> /Properties << /Off 6 0 R >> /ExtGState << /Clear << /ca 0 >> >>"
    bodies = [
        f"<< /Type /Catalog /Pages 2 0 R /OCProperties << /OCGs [6 0 R] /D << /OFF [6 0 R] >> >> {catalog} >>",
        f"<< /Type /Pages /Kids [3 0 R] /Count 1 {pages} >>",
        f"<< /Type /Page /Parent 2 0 R /Contents 4 0 R /Resources << {resources} /XObject << /X 7 0 R >> >> {page} >>",
        format_stream(content),
        "<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica /Encoding /WinAnsiEncoding >>",
        "<< /Type /OCG /Name (Draft) >>",
        format_stream(OLD_TOTAL, "/Subtype /Form /BBox [0 0 300 160] /Resources << /Font << /F 5 0 R >> >>"),
        *objects,
    ]
    text = "".join(f"{number} 0 obj\n{body}\nendobj\n" for number, body in enumerate(bodies, start=1))
    return f"%PDF-1.7\n{text}trailer << /Root 1 0 R >>\n%%EOF".encode("latin-1")


def draw_pdf(draw, size=PAGE_SIZE):
    buffer = io.BytesIO()
    canvas = Canvas(buffer, pagesize=size, pageCompression=0)
    canvas.setFont("Helvetica", 12)
    draw(canvas)
    canvas.save()
    return buffer.getvalue()


def draw_text_image(canvas, text, x, y, colors=("black", "white")):
    """Draw an image of 12-point text."""
    font = ImageFont.truetype(VERA_PATH, 36)
    image = Image.new("RGB", (round(font.getlength(text)) + 24, 60), colors[1])
    ImageDraw.Draw(image).text((12, 8), text, colors[0], font)
    canvas.drawImage(ImageReader(image), x - 4, y - 6, image.width / 3, image.height / 3)


def draw_spaced_glyphs(canvas, text, x, y, font_name, font_size, spacing):
    """Position each glyph separately, and draw no spaces."""
    for character in text:
        if character != " ":
            canvas.drawString(x, y, character)
        x += pdfmetrics.stringWidth(character, font_name, font_size) + spacing


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(OLD_TOTAL + COVER + NEW_TOTAL, id="covered-by-shape"),
        pytest.param("/X Do " + COVER + NEW_TOTAL, id="covered-form-xobject"),
        pytest.param(OLD_TOTAL + "q 80 0 0 18 115 95 cm BI /W 1 /H 1 /BPC 8 /CS /G ID \xff EI Q " + NEW_TOTAL, id="covered-by-image"),
        pytest.param(f"q 1 g {OLD_TOTAL} Q {NEW_TOTAL}", id="white-below"),
        pytest.param(f"{NEW_TOTAL} 1 0 0 1 0 -30 cm 1 g {OLD_TOTAL}", id="white-elsewhere"),
        pytest.param(f"{NEW_TOTAL} 0 0 10 10 re W n {OLD_TOTAL}", id="clipped"),
        pytest.param(f"{NEW_TOTAL} /OC /Off BDC {OLD_TOTAL} EMC", id="optional-content"),
        pytest.param(f"{NEW_TOTAL} /Clear gs {OLD_TOTAL}", id="transparent"),
        pytest.param(f"{NEW_TOTAL} 3 Tr {OLD_TOTAL}", id="invisible-render-mode"),
        pytest.param(OLD_TOTAL + NEW_TOTAL, id="overprinted"),
        pytest.param(f"{NEW_TOTAL} 1 0 0 1 0 -30 cm {OLD_TOTAL} 1 g {OLD_TOTAL}", id="erased-by-white-text"),
        pytest.param("BT /F 12 Tf 120 100 Td (179.00) Tj ET q 1 g 126.7 95 6.6 18 re f Q BT /F 12 Tf 126.67 100 Td (1) Tj ET", id="corrected-digit"),
        pytest.param(f"115 95 80 18 re f 1 g {NEW_TOTAL}", id="white-on-black"),
        pytest.param(f"{NEW_TOTAL} 1 0 0 1 0.3 0.3 cm {CAPTION} {NEW_TOTAL}", id="drawn-twice"),
        pytest.param(f"{NEW_TOTAL} {CAPTION} {NEW_TOTAL}", id="drawn-twice-without-offset"),
    ],
)  # fmt: skip
def test_only_visible_words_are_read(content):
    page = read_page(build_pdf(CAPTION + content))
    assert get_texts(page) == EXPECTED_TEXTS
    assert page.exact_text


def test_text_layer_setting_overrides_verification():
    source = build_pdf(f"{CAPTION} 1 g {OLD_TOTAL}")
    assert get_texts(read_page(source)) == ["Total", "due"]
    assert get_texts(read_page(source, text_layer="always")) == ["Total", "due", "999.00"]
    assert get_texts(read_page(source, lambda image: [("ocr", (1, 1, 90, 20))], "never")) == ["ocr"]


def test_tiled_diagonal_watermark_is_dropped():
    tiles = [f"BT /F 14 Tf .77 .64 -.64 .77 {x} {y} Tm (DUPLICATE) Tj ET" for x in range(-40, 300, 50) for y in (-20, 70, 140)]  # fmt: skip
    assert get_texts(read_page(build_pdf(f"q .8 g {' '.join(tiles)} Q {CAPTION} {NEW_TOTAL}"))) == EXPECTED_TEXTS


@pytest.mark.parametrize(
    ("base", "superscript", "expected_texts"),
    [
        ("1248", "60", ["1248.60"]),
        ("$1,248", "60", ["$1,248.60"]),
        ("1.248", "60", ["1.248,60"]),
        ("1'248", "60", ["1'248.60"]),
        ("1248,", "60", ["1248,60"]),
        ("119.00", "1", ["119.00", "1"]),
        ("119.00", "12", ["119.00", "12"]),
        ("1248", "1", ["1248", "1"]),
        ("40m", "2", ["40m2"]),
    ],
)
def test_superscript_is_cents_only_after_whole_amount(base, superscript, expected_texts):
    def draw(canvas):
        canvas.drawString(20, 100, base)
        canvas.setFont("Helvetica", 7)
        canvas.drawString(20 + pdfmetrics.stringWidth(base, "Helvetica", 12), 104, superscript)

    assert get_texts(read_page(draw_pdf(draw))) == expected_texts


def test_columns_of_single_digits_are_not_letter_spacing():
    source = draw_pdf(lambda canvas: draw_spaced_glyphs(canvas, "12345", 20, 100, "Helvetica", 12, 10))
    assert get_texts(read_page(source)) == list("12345")


@pytest.mark.parametrize(
    ("mapping", "wrong_word_count"),
    [
        pytest.param({code: code + 1 for code in range(0x21, 0x7E)}, 2, id="all-characters"),
        pytest.param({0x30 + digit: 0x30 + (digit + 3) % 10 for digit in range(10)}, 1, id="digits"),
        pytest.param({ord("8"): ord("3")}, 1, id="one-digit"),
        pytest.param({ord("8"): ord("6")}, 1, id="one-digit-of-equal-size"),
        pytest.param({code: 0xE000 + code for code in range(0x21, 0x7E)}, 2, id="private-use"),
        pytest.param({code: 0x4E00 + code for code in range(0x21, 0x7E)}, 2, id="other-script"),
    ],
)
def test_font_with_wrong_unicode_mapping_is_read_by_ocr(builtin_ocr, mapping, wrong_word_count):
    def draw(canvas):
        canvas.drawString(20, 130, "Harbour Books and Stationery")
        canvas.setFont("Vera", 12)
        canvas.drawString(20, 100, "Total")
        canvas.drawString(20, 70, "1,348.60")

    def remap_entry(match):
        code = int(match[1], 16)
        return b"<%02X> <%04X>" % (code, mapping.get(code, int(match[2], 16)))

    source = re.sub(rb"<([0-9A-F]{2})> <([0-9A-F]{4})>", remap_entry, draw_pdf(draw))
    expected_texts = ["Harbour", "Books", "and", "Stationery", "Total", "1,348.60"]
    assert len(set(expected_texts) - set(get_texts(read_page(source, text_layer="always")))) == wrong_word_count
    page = read_page(source, builtin_ocr)
    assert get_texts(page) == expected_texts
    assert not page.exact_text


def test_font_without_unicode_mapping_is_read_by_ocr(builtin_ocr):
    def draw(canvas):
        canvas.setFont("Vera", 12)
        canvas.drawString(20, 100, "Prüfgebühr für Öl")

    source = draw_pdf(draw).replace(b"/ToUnicode", b"/NoUnicode")
    assert "Prüfgebühr" not in get_texts(read_page(source, text_layer="always"))
    assert get_texts(read_page(source, builtin_ocr)) == ["Prüfgebühr", "für", "Öl"]


def test_scanner_layer_is_replaced_by_ocr(builtin_ocr):
    def draw(canvas):
        draw_text_image(canvas, "Total 1248.60", 20, 100)
        canvas.drawString(20, 100, "Total 1243.80", mode=3)

    source = draw_pdf(draw)
    assert get_texts(read_page(source, builtin_ocr)) == ["Total", "1248.60"]
    unverified_page = read_page(source, text_layer="always")
    assert get_texts(unverified_page) == ["Total", "1243.80"]
    assert not unverified_page.exact_text


@pytest.mark.parametrize(("colors", "degrees"), [(("black", "white"), 0), (("white", "navy"), 90)])
def test_text_in_images_is_merged_with_text_layer(builtin_ocr, colors, degrees):
    def draw(canvas):
        draw_text_image(canvas, "Alder Office Supplies", 20, 130, colors)
        canvas.drawString(20, 60, "Total 999.00")
        draw_text_image(canvas, "248.60", 53, 60)

    document = pdfium.PdfDocument(draw_pdf(draw))
    document[0].set_rotation(degrees)
    buffer = io.BytesIO()
    document.save(buffer)
    page = read_page(buffer.getvalue(), builtin_ocr)
    assert get_texts(page) == ["Alder", "Office", "Supplies", "Total", "248.60"]
    np.testing.assert_allclose(page.words[0].box[:2], (42, 38), atol=12)


def test_text_painted_as_shapes_is_read(builtin_ocr):
    def draw(canvas):
        canvas.drawString(20, 100, "Total due")
        # Text that only clips has no paint of its own, so the page shows shapes, as with outlines.
        canvas.drawString(120, 100, "119.00", mode=7)
        canvas.rect(110, 90, 90, 30, fill=1)

    assert get_texts(read_page(draw_pdf(draw), builtin_ocr)) == EXPECTED_TEXTS


def test_rules_and_emblems_need_no_ocr():
    def draw(canvas):
        canvas.grid([15, 110, 200, 290], [20, 40, 60, 95, 115])
        canvas.circle(260, 138, 15, fill=1)
        canvas.drawString(20, 100, "Total due 119.00")

    assert get_texts(read_page(draw_pdf(draw))) == EXPECTED_TEXTS


def test_recurring_logo_is_recognized_once_and_is_not_unread_text():
    def draw(canvas):
        for _ in range(2):
            draw_text_image(canvas, "Alder", 20, 130)
            canvas.drawString(20, 100, "Total due 119.00")
            canvas.showPage()

    images = []

    def record_image(image):
        images.append(image)
        return [(UNREAD_TEXT, (20, 20, 90, 40))]

    pages = list(read_pages(draw_pdf(draw), {}, OcrPipeline(record_image)))
    assert [(get_texts(page), page.unread_line_count) for page in pages] == [(EXPECTED_TEXTS, 0)] * 2
    assert len(images) == 1


@pytest.mark.parametrize("appearance", ["/AP << /N 8 0 R >>", ""], ids=["with-appearance", "without-appearance"])
def test_free_text_annotation_is_read_unless_hidden(appearance):
    annotation = f"/Subtype /FreeText /Contents (119.00) /DA (/F 12 Tf) {appearance}"
    annotations = f"<< {annotation} /Rect [120 96 200 112] >> << {annotation} /Rect [120 46 200 62] /F 32 >>"
    stream = format_stream("BT /F 12 Tf 0 4 Td (119.00) Tj ET", "/BBox [0 0 80 16] /Resources << /Font << /F 5 0 R >> >>")  # fmt: skip
    source = build_pdf(CAPTION, f"/MediaBox [0 0 300 160] /Annots [{annotations}]", objects=[stream])
    assert get_texts(read_page(source)) == EXPECTED_TEXTS


def test_flattening_keeps_inherited_media_box():
    stream = format_stream("0 0 m 40 0 l S", "/BBox [0 0 40 16]")
    signature = "<< /Subtype /Widget /FT /Sig /T (Signature) /Rect [20 20 60 36] /AP << /N 8 0 R >> /F 4 >>"
    source = build_pdf(
        f"1 0 0 1 0 720 cm {CAPTION} {NEW_TOTAL}",
        page="/Annots [9 0 R]",
        pages="/MediaBox [0 0 288 864]",
        catalog="/AcroForm << /Fields [9 0 R] >>",
        objects=[stream, signature],
    )
    page = read_page(source)
    assert get_texts(page) == EXPECTED_TEXTS
    np.testing.assert_allclose((page.width, page.height), (600, 1800), atol=1)


@pytest.mark.parametrize("user_unit", ["10", "8 0 R"])
def test_user_unit_scales_page(user_unit):
    content = f".1 0 0 .1 0 0 cm {CAPTION} {NEW_TOTAL}"
    page = read_page(build_pdf(content, f"/MediaBox [0 0 30 16] /UserUnit {user_unit}", objects=["10.0"]))
    assert get_texts(page) == EXPECTED_TEXTS
    np.testing.assert_allclose((page.width, page.height), (625, 334), atol=1)


def test_user_unit_is_read_once_per_page_size(monkeypatch):
    read_user_unit = Mock(wraps=pdf._read_user_unit)
    monkeypatch.setattr(pdf, "_read_user_unit", read_user_unit)
    source = draw_pdf(lambda canvas: [canvas.showPage() for _ in range(5)])

    assert len(list(pdf.read_pdf(source))) >= 5
    assert read_user_unit.call_count == 1


def test_corrupt_content_stream_gives_no_words():
    source = build_pdf("\0" * 80).replace(b"<<  /Length 80", b"<< /Filter /FlateDecode /Length 80")
    assert read_page(source, lambda image: []).words == []


def test_character_limit_is_checked_before_rendering(monkeypatch):
    monkeypatch.setattr(pdf, "render_page", None)
    lines = [f"1 0 0 1 0 {y} Tm ({'0123456789' * 1000}) Tj" for y in range(21)]
    with pytest.raises(InputError, match="characters on page 1 exceeds the limit of 200,000"):
        read_page(build_pdf(f"BT /F 1 Tf {' '.join(lines)} ET"))


@pytest.mark.parametrize("seed", range(40))
def test_random_pdf_gives_back_its_words(seed):
    rng = random.Random(seed)
    lines = [" ".join(rng.sample(VOCABULARY, 3)) for _ in range(4)]
    offset_x = rng.uniform(-200, 200)
    offset_y = rng.uniform(-200, 200)

    def draw(canvas):
        canvas.translate(offset_x + 220, offset_y + 220)
        canvas.rotate(rng.choice([0, 90, 180, 270]) + rng.choice([0, 0, rng.uniform(-3, 3)]))
        for line_index, line in enumerate(lines):
            font_name = rng.choice(FONT_NAMES)
            font_size = rng.uniform(7, 13)
            spacing = rng.choice([0, rng.uniform(0, 0.35)]) * font_size
            canvas.setFont(font_name, font_size)
            if rng.random() < 0.5:
                canvas.drawString(-180, 40 - 26 * line_index, line, charSpace=spacing)
            else:
                draw_spaced_glyphs(canvas, line, -180, 40 - 26 * line_index, font_name, font_size, spacing)

    document = pdfium.PdfDocument(draw_pdf(draw))
    document[0].set_mediabox(offset_x, offset_y, offset_x + 440, offset_y + 440)
    document[0].set_cropbox(
        offset_x + rng.uniform(0, 20), offset_y + rng.uniform(0, 20), offset_x + 430, offset_y + 435
    )
    document[0].set_rotation(rng.choice([0, 90, 180, 270]))
    buffer = io.BytesIO()
    document.save(buffer)
    page = read_page(buffer.getvalue(), lambda image: [])
    assert get_texts(page) == " ".join(lines).split()
    for word in page.words:
        left, top, right, bottom = np.round(word.box).astype(int)
        assert page.image[top:bottom, left:right].min() < 200
