"""Types and helpers of the words file parsers."""

from collections.abc import Iterable, Sized
from dataclasses import replace
from typing import Any

import numpy as np

from vibertgrid_d2.io.page_words import PageWords
from vibertgrid_d2.structures import Word, rotate_points_90, stack_quads
from vibertgrid_d2.utils import limits
from vibertgrid_d2.utils.errors import InputError

JsonObject = dict[str, Any]  # its keys are in lowercase and have no underscores
WordsByPage = dict[int, PageWords]

_MIN_WORD_COUNT_FOR_ANGLE = 8
_MIN_MAJORITY_FRACTION = 0.6


def check_word_count(words: Sized) -> None:
    """Raise `InputError` if `words`, which are those of one page so far, exceed `limits.WORDS_PER_PAGE`."""
    limits.check_limit(len(words), limits.WORDS_PER_PAGE, "words on a page")


def collect_pages(numbered_pages: Iterable[tuple[int, PageWords]]) -> WordsByPage:
    """Convert `numbered_pages` to a dict, and raise `InputError` if a page number occurs twice."""
    words_by_page: WordsByPage = {}
    for page_number, page_words in numbered_pages:
        if page_number in words_by_page:
            raise InputError(f"page {page_number} occurs twice; a words file must describe one document")
        words_by_page[page_number] = page_words
    return words_by_page


def merge_responses(responses: list[WordsByPage]) -> WordsByPage:
    """Combine the results of several requests for one document.

    Args:
        responses: The pages of each result. If each has only page 1, the pages were sent one at a time, in this order.

    Raises:
        InputError: The page numbers overlap in any other way.
    """
    if all(response.keys() <= {1} for response in responses):
        return {number: response.get(1, PageWords([])) for number, response in enumerate(responses, start=1)}
    return collect_pages(page for response in responses for page in response.items())


def set_text_angle(word: Word, degrees: float) -> Word:
    """Reorder the corners of a word, so that the first is the top left of its text.

    Args:
        word: A word whose first corner is the top left of its box.
        degrees: The counterclockwise angle of the text. It is rounded to a multiple of 90.
    """
    start = 2 * (-round(degrees / 90) % 4)
    return word._replace(quad=word.quad[start:] + word.quad[:start])


def infer_text_angle(page_words: PageWords) -> PageWords:
    """Set the direction of sideways or upside-down text, which Tesseract reads but reports only in hOCR.

    Args:
        page_words: Words in reading order. They are changed only if their order and their shapes agree on a rotation.
    """
    words = [word for word in page_words.words if word.text.strip()]
    if len(words) < _MIN_WORD_COUNT_FOR_ANGLE or any(word.quad[:2] != word.box[:2] for word in words):
        return page_words
    quads = stack_quads(words)
    for degrees in (90, 180, 270):
        if _is_in_reading_order(rotate_points_90(quads, -degrees // 90, width=0, height=0)):
            return replace(page_words, words=[set_text_angle(word, degrees) for word in page_words.words])
    return page_words


def _is_in_reading_order(quads: np.ndarray) -> bool:
    """Return whether the [N, 4, 2] words are wide, and run left to right in rows that run top to bottom."""
    widths, heights = np.ptp(quads, axis=1).T
    x_steps, y_steps = np.diff(quads.mean(1), axis=0).T
    is_same_row = np.abs(y_steps) < heights[1:] / 2
    majorities = (widths > heights, x_steps[is_same_row] > 0, y_steps[~is_same_row] > 0)
    return all(votes.sum() > _MIN_MAJORITY_FRACTION * len(votes) for votes in majorities)
