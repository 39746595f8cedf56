"""Compare the words and the CPU time of `VIBERTGRID.TEXT_LAYER auto` with those of `always`.

Usage: python tools/benchmarks/text_layer.py DIRECTORY [DIRECTORY ...]
"""

import argparse
import statistics
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vibertgrid_d2.io.pdf import read_pdf
from vibertgrid_d2.io.text_layer import read_all_glyphs
from vibertgrid_d2.ocr.engines import BuiltInOcr
from vibertgrid_d2.ocr.pages import read_page
from vibertgrid_d2.ocr.pipeline import OcrPipeline
from vibertgrid_d2.structures import Word


class PageMeasurement(NamedTuple):
    """The result of reading one page."""

    name: str
    texts: Counter[str]
    cpu_seconds: float
    has_region_ocr: bool
    has_full_ocr: bool


class RecordingOcr:
    """The built-in engine, which also records the images that it reads."""

    def __init__(self) -> None:
        self.images: list[np.ndarray] = []
        self._engine = BuiltInOcr()
        self._engine(np.full((64, 64, 3), 255, np.uint8))  # loads the models

    def __call__(self, image: np.ndarray) -> Sequence[Word]:
        """Record the [H, W, 3] `image`, and return its words."""
        self.images.append(image)
        return self._engine(image)


def find_text_pages(path: Path) -> set[int]:
    """Return the numbers of the pages of the PDF at `path` that have painted text, which excludes scans."""
    rasters = enumerate(read_pdf(path), start=1)
    return {page_number for page_number, raster in rasters if read_all_glyphs(raster)["is_painted"].any()}


def measure_pages(path: Path, page_numbers: set[int], ocr: RecordingOcr, text_layer: str) -> Iterator[PageMeasurement]:
    """Read some pages of a PDF. The time includes rendering, OCR and the reading order.

    Args:
        path: The PDF.
        page_numbers: The pages to read, starting at 1.
        ocr: The engine.
        text_layer: `auto` or `always`.
    """
    start_time = time.process_time()
    for page_number, raster in enumerate(read_pdf(path), start=1):
        if page_number in page_numbers:
            ocr.images.clear()
            page = read_page(raster, None, OcrPipeline(ocr, text_layer=text_layer))
            cpu_seconds = time.process_time() - start_time
            is_full_page = [image is raster.image for image in ocr.images]
            texts = Counter(word.text for word in page.words)
            yield PageMeasurement(f"{path}:{page_number}", texts, cpu_seconds, not all(is_full_page), any(is_full_page))
        start_time = time.process_time()


def main() -> None:
    """Print each page whose words differ, and the totals."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directories", nargs="+", type=Path, help="directories of PDFs")
    directories = parser.parse_args().directories
    ocr = RecordingOcr()
    unverified_pages = []
    verified_pages = []
    for path in sorted(path for directory in directories for path in directory.rglob("*.pdf")):
        if page_numbers := find_text_pages(path):
            unverified_pages += measure_pages(path, page_numbers, ocr, "always")
            verified_pages += measure_pages(path, page_numbers, ocr, "auto")
    if not verified_pages:
        parser.error("no PDF page has a text layer")

    for unverified, verified in zip(unverified_pages, verified_pages, strict=True):
        if verified.texts != unverified.texts:
            removed_texts = list((unverified.texts - verified.texts).elements())
            added_texts = list((verified.texts - unverified.texts).elements())
            print(f"{verified.name}: removed {removed_texts}, added {added_texts}")
    print(f"Text pages: {len(verified_pages)}")
    print(f"Pages with region OCR: {sum(page.has_region_ocr for page in verified_pages)}")
    print(f"Pages with full OCR: {sum(page.has_full_ocr for page in verified_pages)}")
    for setting, pages in [("always", unverified_pages), ("auto", verified_pages)]:
        word_count = sum(page.texts.total() for page in pages)
        milliseconds = [1000 * page.cpu_seconds for page in pages]
        mean = statistics.mean(milliseconds)
        median = statistics.median(milliseconds)
        print(f"{setting}: {word_count:,} words; CPU ms per page: mean {mean:.1f}, median {median:.1f}")


if __name__ == "__main__":
    main()
