"""Tests for numbers in a PDF that are partly an image or a path."""

import pytest
from font_roboto import font_files
from PIL import Image, ImageDraw, ImageFont
from reportlab.lib.utils import ImageReader

from tests.ocr.test_text_layer import draw_pdf, read_page
from tests.samples import get_texts
from vibertgrid_d2.ocr.engines import BuiltInOcr


def draw_total(canvas, text="248.60"):
    canvas.setFont("Helvetica", 12)
    canvas.drawString(20, 100, "Total due")
    canvas.drawString(150, 100, text)


def draw_image_digit(canvas):
    draw_total(canvas)
    image = Image.new("RGB", (56, 120), "white")
    ImageDraw.Draw(image).text((0, 100), "7", "black", ImageFont.truetype(font_files["Roboto"], 96), anchor="ls")
    canvas.drawImage(ImageReader(image), 143, 97.5, 7, 15)


def draw_path_minus(canvas):
    draw_total(canvas)
    canvas.rect(144.5, 103, 4.5, 1, stroke=0, fill=1)


def draw_dashed_leader(canvas):
    draw_total(canvas)
    for left in range(81, 146, 7):
        canvas.rect(left, 103, 4.5, 1, stroke=0, fill=1)


@pytest.mark.parametrize(("draw", "expected_text"), [(draw_image_digit, "7248.60"), (draw_path_minus, "-248.60")])
def test_number_includes_the_part_that_is_not_text(draw, expected_text):
    page = read_page(draw_pdf(draw), BuiltInOcr())

    assert get_texts(page) == ["Total", "due", expected_text]
    assert not page.exact_text


def test_dashed_leader_is_not_a_minus_sign():
    assert get_texts(read_page(draw_pdf(draw_dashed_leader))) == ["Total", "due", "248.60"]


@pytest.mark.parametrize("ocr_text", ["7248.80", "C248.60", "248.60"])
def test_text_layer_is_kept_unless_ocr_only_extends_the_number(ocr_text):
    page = read_page(draw_pdf(draw_image_digit), lambda image: [(ocr_text, (12, 12, 100, 40))])

    assert get_texts(page) == ["Total", "due", "248.60"]
    assert page.exact_text
