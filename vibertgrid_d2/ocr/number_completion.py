"""Completion of numbers in a PDF's text layer that are partly an image or a path, as after a pasted correction."""

import re
from collections.abc import Callable

import numpy as np

from vibertgrid_d2.ocr.regions import PixelBox
from vibertgrid_d2.structures import Word

# In heights of the number's box.
_MAX_FRAGMENT_HEIGHT = 1.1
_GAP_RANGE = (-0.3, 0.5)
_VERTICAL_MARGIN = 0.15
_HORIZONTAL_MARGIN = 2  # pixels; more would include parts of the neighboring words
_MAX_FRAGMENT_COUNT = 20  # more are a pattern or a column of icons
_ADDED_TEXT = r"(?:[\d.,-]*|(?i:cr))"  # an icon beside a number is usually read as something else


def complete_numbers(
    words: list[Word],
    word_boxes: np.ndarray,
    fragment_boxes: np.ndarray,
    recognize_boxes: Callable[[list[PixelBox]], list[list[Word]]],
) -> list[Word] | None:
    """Replace each number that touches a fragment by its OCR result, if that only adds to the number.

    Args:
        words: The words of the text layer.
        word_boxes: Their [N, 4] boxes on the upright page.
        fragment_boxes: [M, 4] boxes of the glyph-like components that are not in the text layer.
        recognize_boxes: Returns the OCR words in each box of the upright page.

    Returns:
        The words, or None if no number was completed.
    """
    candidates = []
    for fragment_box in fragment_boxes:
        indices = _find_adjacent_boxes(word_boxes, fragment_box)
        if any(re.search(r"\d", words[index].text) for index in indices):
            candidates.append((indices, _compute_crop_box(word_boxes[indices], fragment_box)))
    if not 0 < len(candidates) <= _MAX_FRAGMENT_COUNT:
        return None

    replaced_indices: set[int] = set()
    added_words = []
    for (indices, _), ocr_words in zip(candidates, recognize_boxes([box for _, box in candidates]), strict=True):
        layer_texts = [words[index].text for index in indices]
        ocr_text = "".join(word.text for word in ocr_words)
        pattern = _ADDED_TEXT.join(["", *map(re.escape, layer_texts), ""])
        if (
            ocr_text != "".join(layer_texts)
            and re.fullmatch(pattern, ocr_text)
            and replaced_indices.isdisjoint(indices)
        ):
            replaced_indices.update(indices)
            added_words += ocr_words
    if not added_words:
        return None
    return [word for index, word in enumerate(words) if index not in replaced_indices] + added_words


def _find_adjacent_boxes(boxes: np.ndarray, fragment_box: np.ndarray) -> list[int]:
    """Return the indices, from left to right, of the [N, 4] `boxes` that `fragment_box` continues on their line."""
    left, top, right, bottom = fragment_box
    heights = np.maximum(boxes[:, 3] - boxes[:, 1], 1)
    gaps = np.maximum(left - boxes[:, 2], boxes[:, 0] - right) / heights
    is_adjacent = (
        (np.abs((top + bottom) - (boxes[:, 1] + boxes[:, 3])) < heights / 2)
        & (bottom - top <= _MAX_FRAGMENT_HEIGHT * heights)
        & (gaps.clip(*_GAP_RANGE) == gaps)
    )
    return sorted(np.flatnonzero(is_adjacent).tolist(), key=lambda index: boxes[index, 0])


def _compute_crop_box(boxes: np.ndarray, fragment_box: np.ndarray) -> PixelBox:
    all_boxes = np.vstack([boxes, fragment_box])
    margins = np.array([_HORIZONTAL_MARGIN, _VERTICAL_MARGIN * (boxes[0, 3] - boxes[0, 1])])
    corners = np.r_[all_boxes[:, :2].min(0) - margins, all_boxes[:, 2:].max(0) + margins]
    return tuple(corners.clip(0).round().astype(int).tolist())
