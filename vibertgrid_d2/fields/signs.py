"""Signs and credit markers that are separate words, whose meaning depends on their position on the page."""

import re
from collections.abc import Sequence
from itertools import groupby, pairwise

from vibertgrid_d2.fields.amounts import CREDIT_MARKER
from vibertgrid_d2.fields.currencies import CURRENCY_SYMBOLS, has_currency
from vibertgrid_d2.fields.text import JoinedText, has_digit
from vibertgrid_d2.structures import Word
from vibertgrid_d2.utils.unicode import MINUS_SIGN

# Gaps between words, in text heights.
_MAX_CREDIT_MARKER_GAP = 6.0
_MAX_DETACHED_DASH_GAP = 3.0  # a more distant dash is an empty table cell
_MAX_SIGN_GAP = 0.8  # wider than one space of a monospaced font
_MIN_GAP_DIFFERENCE = 0.25  # a dash that is this much closer to the number than to the caption is a sign

_MAX_MARKER_WORDS = 3
# A spreadsheet's accounting format puts these at the left edge of the cell.
_DETACHED_PREFIX = re.compile(rf"[-(] ?[A-Z]{{0,3}}[{CURRENCY_SYMBOLS}]|[{CURRENCY_SYMBOLS}] ?\(|\(|{MINUS_SIGN}")
_DETACHED_SUFFIX = re.compile(rf"\(?{CREDIT_MARKER}\)?|\)|{MINUS_SIGN}")
_PAYMENT_METHOD = "credit"  # in a cell of its own, it may be that or a credit marker
_AMBIGUOUS_SUFFIX = "H"  # Haben, or a tax code; `C` is nearly always a tax code
_CENTS = re.compile(r"\d[.,]\d\d(?![\d.,/%])")


class SignLayout:
    """The words of one page that may be the sign of a neighboring amount.

    A marker is a phrase that is only a sign, a bracket or a credit marker.
    """

    def __init__(self, words: Sequence[Word]) -> None:
        """Find the signs that a gap separates from their amounts.

        Args:
            words: The words of the page, in reading order.
        """
        self._words = words
        self._left_markers: dict[int, list[int]] = {}  # by the first word of the phrase to their right
        self._right_markers: dict[int, list[int]] = {}  # by the last word of the phrase to their left
        self._ambiguous_markers: dict[int, str] = {}  # by the adjacent word
        phrases = [list(indices) for _, indices in groupby(range(len(words)), key=lambda index: words[index].phrase)]
        self._phrases = phrases
        phrases.sort(key=lambda indices: (words[indices[0]].row, words[indices[0]].quad[0]))
        for left_phrase, right_phrase in pairwise(phrases):
            if words[left_phrase[0]].row == words[right_phrase[0]].row:
                self._add_phrase_pair(left_phrase, right_phrase)

    def join_with_markers(self, indices: list[int]) -> JoinedText:
        """Join words of one phrase, and the markers beside the first and the last of them.

        Args:
            indices: At least one word index, ascending.
        """
        left_marker = self._left_markers.get(indices[0], [])
        right_marker = self._right_markers.get(indices[-1], [])
        return JoinedText(self._words, [*left_marker, *indices, *right_marker], [indices[0], *right_marker[:1]])

    def join_marked_phrases(self) -> list[JoinedText]:
        """Return the result of `join_with_markers` for each phrase that has a marker beside it."""
        return [
            self.join_with_markers(phrase)
            for phrase in self._phrases
            if phrase[0] in self._left_markers or phrase[-1] in self._right_markers
        ]

    def is_separator(self, index: int) -> bool:
        """Return whether a word is a dash between a caption and its value, as in `Total - 9.00`.

        Args:
            index: The index of the word.
        """
        if self._words[index].text != "-" or not self._is_inside_phrase(index):
            return False
        previous_word, dash, next_word = self._words[index - 1 : index + 2]
        if dash.joined or next_word.joined or previous_word.text.endswith((":", "=")):
            return False
        follows_amount = _CENTS.search(self._get_neighbor_text(index, -1)) is not None
        right_text = self._get_neighbor_text(index, 1)
        if follows_amount and not has_digit(right_text):  # the parser decides whether it is a trailing sign
            return False
        if not follows_amount and has_currency(previous_word.text):  # EUR - 9,00
            return False
        return compute_gap(previous_word, dash) - compute_gap(dash, next_word) < _MIN_GAP_DIFFERENCE

    def find_ambiguous_sign(self, first_index: int, last_index: int) -> str:
        """Find a word beside an amount that may or may not be its sign.

        Args:
            first_index: The index of the amount's first word.
            last_index: The index of its last word.

        Returns:
            The text of that word, or an empty string.
        """
        first_index = self._skip_currency(first_index, -1)
        last_index = self._skip_currency(last_index, 1)
        if marker := self._ambiguous_markers.get(first_index) or self._ambiguous_markers.get(last_index):
            return marker
        if self._is_dash_between_amounts(first_index - 1) or self._is_dash_between_amounts(last_index + 1):
            return "-"
        next_index = last_index + 1
        if self._is_same_phrase(last_index, next_index) and not self._is_inside_phrase(next_index):
            next_text = self._words[next_index].text
            return next_text if next_text == _AMBIGUOUS_SUFFIX else ""
        return ""

    def has_distant_dash(self, indices: list[int]) -> bool:
        """Return whether an amount starts or ends with a dash that is far enough away to be an empty table cell.

        Args:
            indices: The indices of the amount's words, from left to right.
        """
        words = [self._words[index] for index in indices]
        return len(words) > 1 and (
            (words[0].text == "-" and compute_gap(*words[:2]) > _MAX_SIGN_GAP)
            or (words[-1].text == "-" and compute_gap(*words[-2:]) > _MAX_SIGN_GAP)
        )

    def _skip_currency(self, index: int, direction: int) -> int:
        """Return the index of the next word in `direction` if it is a currency in the same phrase, or else `index`."""
        neighbor = index + direction
        if not self._is_same_phrase(*sorted((index, neighbor))):
            return index
        text = self._words[neighbor].text
        return neighbor if has_currency(text) and not has_digit(text) else index

    def _add_phrase_pair(self, left_phrase: list[int], right_phrase: list[int]) -> None:
        left_text = self._get_marker_text(left_phrase)
        right_text = self._get_marker_text(right_phrase)
        if not left_text and not right_text:
            return
        gap = compute_gap(self._words[left_phrase[-1]], self._words[right_phrase[0]])
        if _DETACHED_PREFIX.fullmatch(left_text):
            self._left_markers[right_phrase[0]] = left_phrase
        if right_text.lower() == _PAYMENT_METHOD and gap < _MAX_CREDIT_MARKER_GAP:
            self._ambiguous_markers[left_phrase[-1]] = right_text
        elif _DETACHED_SUFFIX.fullmatch(right_text) and gap < _MAX_CREDIT_MARKER_GAP:
            self._right_markers[left_phrase[-1]] = right_phrase
        if left_text == "-" and gap < _MAX_DETACHED_DASH_GAP:
            self._ambiguous_markers[right_phrase[0]] = "-"
        if right_text == "-" and gap < _MAX_DETACHED_DASH_GAP:
            self._ambiguous_markers[left_phrase[-1]] = "-"

    def _get_marker_text(self, phrase: list[int]) -> str:
        """Return the text of `phrase`, or an empty string if it cannot be a marker."""
        if len(phrase) > _MAX_MARKER_WORDS:
            return ""
        text = " ".join(self._words[index].text for index in phrase)
        return "" if has_digit(text) else text

    def _is_dash_between_amounts(self, index: int) -> bool:
        """Return whether the word is the dash of `5.00 - 9.00`: a range, or the sign of either amount."""
        if not self._is_inside_phrase(index) or not self.is_separator(index):
            return False
        return all(_CENTS.search(self._get_neighbor_text(index, direction)) for direction in (-1, 1))

    def _get_neighbor_text(self, index: int, direction: int) -> str:
        """Return the text of the next word in `direction`, or of the one beyond it if the next is a currency."""
        neighbor = self._skip_currency(index, direction) + direction
        return self._words[neighbor].text if self._is_same_phrase(*sorted((index, neighbor))) else ""

    def _is_inside_phrase(self, index: int) -> bool:
        return self._is_same_phrase(index - 1, index + 1)

    def _is_same_phrase(self, first_index: int, last_index: int) -> bool:
        if first_index < 0 or last_index >= len(self._words):
            return False
        return self._words[first_index].phrase == self._words[last_index].phrase


def compute_gap(left_word: Word, right_word: Word) -> float:
    """Return the horizontal gap between two words on a line, in units of the larger text height.

    Args:
        left_word: The word that ends first.
        right_word: The word to its right.
    """
    _, left_top, left_edge, left_bottom = left_word.box
    right_edge, right_top, _, right_bottom = right_word.box
    return (right_edge - left_edge) / max(left_bottom - left_top, right_bottom - right_top, 1)
