"""The entry point that converts a file, bytes or an array to `Page` objects."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from vibertgrid_d2.io.image import Raster, from_opencv, read_images
from vibertgrid_d2.io.page_words import PageWords
from vibertgrid_d2.io.pdf import read_pdf
from vibertgrid_d2.ocr.geometry import estimate_quarter_rotations, to_clockwise
from vibertgrid_d2.ocr.line_splitting import split_word
from vibertgrid_d2.ocr.pipeline import OcrPipeline
from vibertgrid_d2.ocr.reading_order import sort_in_reading_order
from vibertgrid_d2.ocr.resampling import resample_to_square_pixels
from vibertgrid_d2.ocr.word_sources import read_words
from vibertgrid_d2.ocr.word_splitter.page_lines import split_lines
from vibertgrid_d2.structures import UNREAD_TEXT, Page, Word, replace_quads, rotate_points_90, stack_quads
from vibertgrid_d2.utils import limits
from vibertgrid_d2.utils.errors import InputError, prefix_errors

Source = Path | bytes | np.ndarray
# Takes a page without its image, and returns the minimum scale at which the image must be decoded.
ScaleFunction = Callable[[Page], float]
_PDF_HEADER_SEARCH_BYTES = 1024  # PDF readers accept a header anywhere within this many bytes


def get_full_scale(page: Page) -> float:
    """Return 1, as a `ScaleFunction` that requests full resolution.

    Args:
        page: Unused.
    """
    return 1.0


def read_pages(
    source: Source,
    words_by_page: Mapping[int, PageWords],
    ocr_pipeline: OcrPipeline,
    compute_scale: ScaleFunction = get_full_scale,
    first_page_number: int = 1,
) -> Iterator[Page]:
    """Yield the pages of a document one at a time, upright and with their words in reading order.

    Args:
        source: The path or content of a PDF or image file, or an array in the format of `cv2.imread`.
        words_by_page: The supplied words by page number. Other pages use their text layer or OCR.
        ocr_pipeline: The OCR engine and the word splitter.
        compute_scale: Returns the minimum scale of each page's image.
        first_page_number: The page to start at.

    Raises:
        InputError: A page cannot be read, or `words_by_page` refers to a page that does not exist.
    """
    page_number = first_page_number - 1
    for page_number, raster in enumerate(read_rasters(source, first_page_number), start=first_page_number):
        with prefix_errors(f"page {page_number}"):
            page = read_page(raster, words_by_page.get(page_number), ocr_pipeline, page_number, compute_scale)
        yield page
    max_page_number = max(words_by_page, default=0)
    if max_page_number > page_number:
        raise InputError(f"got words for page {max_page_number}, but the document ends at page {page_number}")


def read_rasters(source: Source, first_page_number: int = 1) -> Iterator[Raster]:
    """Return an iterator over the pixels of each page. The file format is detected from the content.

    Args:
        source: The path or content of a PDF or image file, or an array in the format of `cv2.imread`.
        first_page_number: The page to start at.

    Raises:
        InputError: `source` is empty or cannot be opened. Decoding errors are raised during iteration.
    """
    if isinstance(source, np.ndarray):
        return islice([from_opencv(source)], first_page_number - 1, None)
    header = _read_header(source)
    if not header:
        raise InputError("the file is empty")
    if b"%PDF-" in header:
        return read_pdf(source, first_page_number)
    return islice(read_images(source), first_page_number - 1, None)


def read_page(
    raster: Raster,
    page_words: PageWords | None,
    ocr_pipeline: OcrPipeline,
    page_number: int = 1,
    compute_scale: ScaleFunction = get_full_scale,
) -> Page:
    """Build one upright page with square pixels, with its image and its words in reading order.

    Args:
        raster: The pixels of the page.
        page_words: The supplied words. If None, the text layer is used if there is one, and OCR otherwise.
        ocr_pipeline: The OCR engine and the word splitter.
        page_number: The page number, starting at 1.
        compute_scale: Returns the minimum scale of the page's image.
    """
    square_raster = resample_to_square_pixels(raster)
    x_scale, y_scale = np.divide(square_raster.size, raster.size).tolist()
    exact_text = False
    if page_words is not None:
        words = [word for word in page_words.scale_to_image(raster) if word.text != UNREAD_TEXT]
        if square_raster is not raster:
            words = replace_quads(words, stack_quads(words) * [x_scale, y_scale])
    else:
        words, exact_text = read_words(square_raster, ocr_pipeline)
    if ocr_pipeline.splitter:
        _check_word_count(words)
        words = split_lines(ocr_pipeline.splitter, square_raster.image, words)
    page = replace(arrange_words(words, square_raster.size, page_number, exact_text), x_scale=x_scale, y_scale=y_scale)
    image = square_raster.load_scaled(compute_scale(page))
    upright_image = np.ascontiguousarray(np.rot90(image, page.quarter_rotations))
    return replace(page, image=upright_image)


def arrange_words(words: Sequence[Word], size: tuple[int, int], page_number: int = 1, exact_text: bool = False) -> Page:
    """Clip words to the page, rotate them upright, sort them in reading order, and split lines into words.

    Args:
        words: Words or lines in pixel coordinates.
        size: The page's width and height before rotation.
        page_number: The page number, starting at 1.
        exact_text: Whether the words are free of OCR errors.

    Returns:
        A page without an image.
    """
    _check_word_count(words)
    unread_line_count = sum(word.text == UNREAD_TEXT for word in words)
    words = [word for word in words if word.text.strip() and word.text != UNREAD_TEXT]
    quads = to_clockwise(stack_quads(words))
    quarter_rotations = estimate_quarter_rotations(quads)
    upright_quads = rotate_points_90(quads.clip(0, size), quarter_rotations, *size)
    width, height = size[::-1] if quarter_rotations % 2 else size
    page_words = []
    for word in sort_in_reading_order(replace_quads(words, upright_quads)):
        page_words += split_word(word)
    return Page(
        page_number, width, height, page_words, quarter_rotations, exact_text, unread_line_count=unread_line_count
    )


def _read_header(source: Path | bytes) -> bytes:
    if isinstance(source, bytes):
        return source[:_PDF_HEADER_SEARCH_BYTES]
    try:
        if source.is_dir():
            os.scandir(source).close()  # raises the cause for a subdirectory that could not be listed
        with source.open("rb") as file:
            return file.read(_PDF_HEADER_SEARCH_BYTES)
    except OSError as error:
        raise InputError(f"the file cannot be opened: {error.strerror}") from error


def _check_word_count(words: Sequence[Word]) -> None:
    word_count = sum(len(word.text.split()) for word in words)
    limits.check_limit(word_count, limits.WORDS_PER_PAGE, "words on a page")
