"""Conversion of form fields and annotations to page content, which puts their text in the text layer."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any

import pypdfium2 as pdfium
import pypdfium2.raw as pdfium_c

_TEXT_SUBTYPES = (pdfium_c.FPDF_ANNOT_FREETEXT, pdfium_c.FPDF_ANNOT_STAMP, pdfium_c.FPDF_ANNOT_WIDGET)
_HIDDEN_FLAGS = pdfium_c.FPDF_ANNOT_FLAG_HIDDEN | pdfium_c.FPDF_ANNOT_FLAG_NOVIEW


def load_flattened_page(pdf: pdfium.PdfDocument, page_index: int) -> pdfium.PdfPage:
    """Open a page, with its annotations merged into its content if any of them can have text.

    Args:
        pdf: The document, which is modified in memory.
        page_index: The 0-based index of the page.
    """
    page = pdf[page_index]
    has_text = False
    has_optional_content = False
    for annotation in _iterate_annotations(page):
        subtype = pdfium_c.FPDFAnnot_GetSubtype(annotation)
        if pdfium_c.FPDFAnnot_GetFlags(annotation) & _HIDDEN_FLAGS or subtype == pdfium_c.FPDF_ANNOT_POPUP:
            pdfium_c.FPDFAnnot_SetFlags(annotation, _HIDDEN_FLAGS)  # flattening respects only the Hidden flag
        elif pdfium_c.FPDFAnnot_HasKey(annotation, b"OC"):
            has_optional_content = True
        elif subtype in _TEXT_SUBTYPES:
            has_text = True
    # Flattening would show optional content that is off. Without it, the annotations are rendered and read by OCR.
    if not has_text or has_optional_content:
        return page
    with closing(page):
        _flatten_page(page)
    return pdf[page_index]


def _iterate_annotations(page: pdfium.PdfPage) -> Iterator[Any]:
    for index in range(pdfium_c.FPDFPage_GetAnnotCount(page)):
        annotation = pdfium_c.FPDFPage_GetAnnot(page, index)
        if annotation:
            yield annotation
            pdfium_c.FPDFPage_CloseAnnot(annotation)


def _flatten_page(page: pdfium.PdfPage) -> None:
    # Flattening ignores inherited page boxes, and substitutes US Letter.
    page_box = page.get_bbox()
    page.set_mediabox(*page_box)
    page.set_cropbox(*page_box)
    # Rendering generates the missing appearance streams, which flattening needs.
    page.render(scale=1 / max(page.get_size())).close()
    pdfium_c.FPDFPage_Flatten(page, pdfium_c.FLAT_NORMALDISPLAY)
