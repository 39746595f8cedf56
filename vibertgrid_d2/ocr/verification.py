"""Verification of a PDF's text layer against the rendered page, region by region."""

import re
from dataclasses import dataclass
from functools import partial
from itertools import chain

import cv2
import numpy as np

from vibertgrid_d2.io.pdf import PdfRaster
from vibertgrid_d2.io.text_layer import read_visible_text
from vibertgrid_d2.ocr.encoding_check import find_misencoded_words
from vibertgrid_d2.ocr.geometry import estimate_quarter_rotations
from vibertgrid_d2.ocr.glyph_words import build_words
from vibertgrid_d2.ocr.number_completion import complete_numbers
from vibertgrid_d2.ocr.regions import OcrFunction, PixelBox, find_text_regions, recognize_crops
from vibertgrid_d2.structures import UNREAD_TEXT, Word, quads_to_boxes, replace_quads, rotate_points_90, stack_quads

_MIN_LAYER_FRACTION = 0.2  # of the page's glyphs; with less, as with a stamp on a scan, OCR reads the whole page
_VALUE_PATTERN = re.compile(r"\d[.,/-]|[.,/-]\d|\d{3}")  # in OCR text that may be an amount or a date


@dataclass(frozen=True)
class TextLayer:
    """The words of a PDF page."""

    words: list[Word]
    is_exact: bool  # False if some words may have OCR errors


def read_verified_words(raster: PdfRaster, run_ocr: OcrFunction) -> TextLayer | None:
    """Return the visible, correctly encoded words of the text layer, and the remaining print as read by OCR.

    Args:
        raster: The current page of a PDF.
        run_ocr: Returns the words of an image. It is not called if the layer accounts for all print.

    Returns:
        The words in pixel coordinates. None if so little of the layer is usable that OCR should read the whole page.
    """
    glyphs, background = read_visible_text(raster)
    glyph_words = build_words(glyphs)
    watermarks = [item.word for item in glyph_words if item.is_watermark]
    glyph_words = [item for item in glyph_words if not item.is_watermark]
    misencoded_indices = find_misencoded_words(glyph_words, glyphs, raster.image, run_ocr)
    words = [item.word for index, item in enumerate(glyph_words) if index not in misencoded_indices]
    misencoded_words = [glyph_words[index].word for index in sorted(misencoded_indices)]
    if not words:
        return None

    # What remains is the page without the text that is accounted for.
    kept_mask = np.ones(background.shape[:2], np.uint8)
    _fill_quads(kept_mask, words + watermarks, 0)
    _fill_quads(kept_mask, misencoded_words, 1)
    remainder = cv2.copyTo(raster.image, kept_mask, background)
    quads = stack_quads(words)
    quarter_rotations = estimate_quarter_rotations(quads)
    gray = np.ascontiguousarray(np.rot90(cv2.cvtColor(remainder, cv2.COLOR_RGB2GRAY), quarter_rotations))
    misencoded_quads = rotate_points_90(stack_quads(misencoded_words), quarter_rotations, *raster.size)
    line_height = float(np.median(np.linalg.norm(quads[:, 3] - quads[:, 0], axis=1)))
    regions = find_text_regions(gray, quads_to_boxes(misencoded_quads), line_height)
    character_count = sum(len(word.text) for word in words)
    if not regions.is_logo and character_count < _MIN_LAYER_FRACTION * (character_count + regions.glyph_count):
        return None

    recognize_regions = partial(_recognize_regions, quarter_rotations=quarter_rotations, run_ocr=run_ocr)
    upright_boxes = quads_to_boxes(rotate_points_90(quads, quarter_rotations, *raster.size))
    completed_words = complete_numbers(
        words, upright_boxes, regions.fragment_boxes, partial(recognize_regions, raster.image)
    )
    words = completed_words or words
    if not regions.boxes:
        return TextLayer(words, is_exact=not completed_words)

    ocr_words = list(chain.from_iterable(recognize_regions(remainder, regions.boxes)))
    if regions.is_logo and not misencoded_words:
        ocr_words = [word for word in ocr_words if word.text != UNREAD_TEXT]
    ocr_words = _remove_covered_words(ocr_words, words, raster.size)
    has_ocr_values = any(_VALUE_PATTERN.search(word.text) for word in ocr_words)
    return TextLayer(words + ocr_words, is_exact=not (misencoded_words or completed_words or has_ocr_values))


def _fill_quads(mask: np.ndarray, words: list[Word], value: int) -> None:
    for quad in stack_quads(words).round().clip(-(2**15), 2**15).astype(np.int32):
        cv2.fillConvexPoly(mask, quad, value)


def _recognize_regions(
    image: np.ndarray, boxes: list[PixelBox], quarter_rotations: int, run_ocr: OcrFunction
) -> list[list[Word]]:
    """Return the words in each of `boxes`, which refer to the rotated image, in the coordinates of `image`."""
    upright_image = np.rot90(image, quarter_rotations)
    height, width = upright_image.shape[:2]
    crops = [upright_image[top:bottom, left:right] for left, top, right, bottom in boxes]
    words_by_box = []
    for box, crop_words in zip(boxes, recognize_crops(crops, run_ocr), strict=True):
        quads = rotate_points_90(stack_quads(crop_words) + box[:2], -quarter_rotations, width, height)
        words_by_box.append(replace_quads(crop_words, quads))
    return words_by_box


def _remove_covered_words(ocr_words: list[Word], words: list[Word], size: tuple[int, int]) -> list[Word]:
    """Remove the OCR words that repeat the layer, as where text is printed over an image of itself."""
    word_mask = np.zeros(size[::-1], np.uint8)
    _fill_quads(word_mask, words, 1)
    centers = stack_quads(ocr_words).mean(1).clip(0, np.subtract(size, 1)).astype(int)
    return [word for word, (x, y) in zip(ocr_words, centers, strict=True) if not word_mask[y, x]]
