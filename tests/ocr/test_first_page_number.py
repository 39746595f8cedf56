"""Tests of reading a document from a later page."""

from unittest.mock import Mock

from PIL import Image

from tests.samples import get_texts, write_pdf
from vibertgrid_d2.io import pdf
from vibertgrid_d2.ocr.pages import read_pages
from vibertgrid_d2.ocr.pipeline import OcrPipeline

PIPELINE = OcrPipeline(lambda _: [])


def test_earlier_pdf_pages_are_not_loaded(tmp_path, monkeypatch):
    path = write_pdf(tmp_path / "a.pdf", [[f"Page {number}"] for number in (1, 2, 3)])
    load_page = Mock(wraps=pdf.load_flattened_page)
    monkeypatch.setattr(pdf, "load_flattened_page", load_page)

    (page,) = read_pages(path, {}, PIPELINE, first_page_number=3)

    assert (page.number, get_texts(page)) == (3, ["Page", "3"])
    assert load_page.call_count == 1


def test_earlier_tiff_pages_are_skipped(tmp_path):
    Image.new("L", (40, 40)).save(tmp_path / "a.tif", save_all=True, append_images=[Image.new("L", (60, 60))])

    (page,) = read_pages(tmp_path / "a.tif", {}, PIPELINE, first_page_number=2)

    assert (page.number, page.width) == (2, 60)
