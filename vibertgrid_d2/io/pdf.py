"""Rendering of PDF pages."""

import io
import re
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import numpy as np
import pypdfium2 as pdfium
import pypdfium2.raw as pdfium_c

from vibertgrid_d2.io.image import Raster
from vibertgrid_d2.io.pdf_annotations import load_flattened_page
from vibertgrid_d2.io.pdf_objects import render_page
from vibertgrid_d2.utils import limits
from vibertgrid_d2.utils.errors import InputError

DPI = 150
_PIXELS_PER_POINT = DPI / 72
# PDFium caches every decoded image until the file is closed, so the file is reopened for each chunk.
_PAGES_PER_CHUNK = 10
_STANDARD_PAGE_SIZES = ((595, 842), (612, 792), (612, 1008))  # A4, Letter and Legal, in points
_USER_UNIT_PATTERN = re.compile(rb"/UserUnit\s+(\d*\.?\d+)(\s+0\s+R)?")


class PdfRaster(Raster):
    """A rendered PDF page. `page` and `render` are valid only until the next page is read."""

    def __init__(self, page: pdfium.PdfPage, scale: float) -> None:
        """Render a page.

        Args:
            page: The open page.
            scale: Pixels per unit of the page.
        """
        self.page = page
        self._scale = scale
        super().__init__(self.render(), dpi=DPI, pixels_per_point=scale)

    def render(self) -> np.ndarray:
        """Return [H, W, 3] uint8 RGB pixels of the objects that are currently active."""
        return render_page(self.page, self._scale)


def read_pdf(source: Path | bytes, first_page_number: int = 1) -> Iterator[Raster]:
    """Yield the pages of a PDF, rendered at `DPI`. The page and pixel limits are checked before the first page.

    Args:
        source: The path or content of the file.
        first_page_number: The page to start at. Earlier pages are not loaded.

    Raises:
        InputError: The PDF is password-protected or corrupt, or exceeds a size limit.
    """
    try:
        with closing(pdfium.PdfDocument(source)) as pdf:
            scales = _compute_page_scales(pdf)
        page_count = len(scales)
        for start in range(first_page_number - 1, page_count, _PAGES_PER_CHUNK):
            end = min(start + _PAGES_PER_CHUNK, page_count)
            yield from _render_pages(source, range(start, end), scales)
    except pdfium.PdfiumError as error:
        if error.err_code in (pdfium_c.FPDF_ERR_PASSWORD, pdfium_c.FPDF_ERR_SECURITY):
            raise InputError("the PDF is password-protected") from error
        raise InputError("the PDF is corrupt or truncated") from error


def _compute_page_scales(pdf: pdfium.PdfDocument) -> list[float]:
    """Return each page's pixels per unit, and check the page and pixel limits."""
    limits.check_limit(len(pdf), limits.PAGES_PER_DOCUMENT, "pages")
    scales = []
    units_by_size: dict[tuple[float, float], float] = {}
    for page_index in range(len(pdf)):
        width, height = pdf.get_page_size(page_index)
        # Reading the unit copies the page with its resources, which all pages may share, so it is read once per size.
        if (width, height) not in units_by_size:
            is_standard_size = np.isclose(_STANDARD_PAGE_SIZES, sorted([width, height]), atol=2).all(1).any()
            units_by_size[width, height] = 1 if is_standard_size else _read_user_unit(pdf, page_index)
        scale = _PIXELS_PER_POINT * units_by_size[width, height]
        limits.check_limit(width * height * scale**2, limits.PIXELS_PER_PAGE, f"pixels on page {page_index + 1}")
        scales.append(scale)
    return scales


def _read_user_unit(pdf: pdfium.PdfDocument, page_index: int) -> float:
    """Return a page's /UserUnit in points. PDFium has no accessor, but saves dictionaries as plain text."""
    buffer = io.BytesIO()
    with closing(pdfium.PdfDocument.new()) as copy:
        if not pdfium_c.FPDF_ImportPages(copy, pdf, str(page_index + 1).encode(), 0):
            return 1.0
        copy.save(buffer)
    content = buffer.getvalue()
    match = _USER_UNIT_PATTERN.search(content)
    if match and match[2]:  # an indirect reference
        match = re.search(rb"\n%b 0 obj\s+(\d*\.?\d+)" % match[1], content)
    return (float(match[1]) if match else 0) or 1.0


def _render_pages(source: Path | bytes, page_indices: range, scales: list[float]) -> Iterator[Raster]:
    with closing(pdfium.PdfDocument(source)) as pdf:
        pdf.init_forms()
        for page_index in page_indices:
            with closing(load_flattened_page(pdf, page_index)) as page:
                with closing(page.get_textpage()) as text_page:
                    character_count = text_page.count_chars()
                limits.check_limit(character_count, limits.CHARACTERS_PER_PAGE, f"characters on page {page_index + 1}")
                yield PdfRaster(page, scales[page_index])
