"""Correction of a text field to its spelling in the training records (section 4.3 of the paper)."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from vibertgrid_d2.fields.ocr_errors import CONFUSABLE_LETTER_BY_DIGIT
from vibertgrid_d2.fields.text import has_digit

_MIN_RECORD_COUNT = 2  # a single record may contain a typo
_MIN_EXACT_AGREEMENT = 0.6  # among the records with identical OCR text
_MIN_NORMALIZED_AGREEMENT = 0.9  # among the records with the same lookup key

_CORRECTED_DIGITS = "0158"
_DIGIT_TO_LETTER_TABLE = str.maketrans({digit: CONFUSABLE_LETTER_BY_DIGIT[digit] for digit in _CORRECTED_DIGITS})
_MISREAD_WORD = re.compile(rf"\b(?=\w{{5}})[^\W\d_]+(?:[{_CORRECTED_DIGITS}]{{1,2}}[^\W\d_]+)+\b")  # B00KS, but not 12B
_NUMBER_CHARACTER = r"(?:\d|(?<![^\W\d_])[^\W\d_](?![^\W\d_]))"  # a digit or an isolated letter
# Matches 12, 12B, A1, 12/14, G-5 and 1.2.
_NUMBER = re.compile(rf"{_NUMBER_CHARACTER}(?:(?: ?[-/] ?|(?<=\d)\.(?=\d))?{_NUMBER_CHARACTER})*")
_DASH = re.compile("[\u2010-\u2015\u2212]")
_SIGNIFICANT_SYMBOL = re.compile("[+&#]")
_LAST_COMBINING_ACCENT = "\u036f"


class Lexicon:
    """The ground truth spellings of one text field.

    Corrections are limited to differences that cannot identify another entity: case, accents, punctuation and spaces
    outside numbers, and a digit inside a word. There is no fuzzy matching, because a similar text may be a different
    vendor or house number.
    """

    def __init__(self, counts: Mapping[str, Mapping[str, int]]) -> None:
        """Index the counts by lookup key.

        Args:
            counts: For each OCR text in the training data, the number of records with each ground truth value.
        """
        self.counts = counts
        self._counts_by_key: dict[tuple[str, ...], Counter[str]] = defaultdict(Counter)
        for ocr_text, value_counts in counts.items():
            self._counts_by_key[_compute_lookup_key(ocr_text)].update(value_counts)

    @classmethod
    def from_examples(cls, examples: Iterable[tuple[str, str]]) -> "Lexicon":
        """Build a lexicon from training data.

        Args:
            examples: Pairs of OCR text and ground truth value. If their lookup keys differ, the value replaces the
                OCR text.
        """
        counts: dict[str, Counter[str]] = defaultdict(Counter)
        for ocr_text, value in examples:
            has_same_key = _compute_lookup_key(ocr_text) == _compute_lookup_key(value)
            text = ocr_text if has_same_key else value
            counts[text][value] += 1
        return cls(dict(counts))

    def __contains__(self, text: str) -> bool:
        return _compute_lookup_key(text) in self._counts_by_key

    def find_spelling(self, text: str) -> str | None:
        """Find the ground truth spelling of a text.

        Args:
            text: The OCR text of a predicted field.

        Returns:
            The spelling, or None if too few records agree on one.
        """
        value_counts = self.counts.get(text) or self._counts_by_key.get(_compute_lookup_key(text), {})
        min_agreement = _MIN_EXACT_AGREEMENT if text in self.counts else _MIN_NORMALIZED_AGREEMENT
        min_count = max(min_agreement * sum(value_counts.values()), _MIN_RECORD_COUNT)
        return next((value for value, count in value_counts.items() if count >= min_count), None)


def _compute_lookup_key(text: str) -> tuple[str, ...]:
    """Return the normalized text, followed by each number and each significant symbol.

    The numbers distinguish `1-23` from `12-3` and `1/23`, and the symbols distinguish `C++` from `C`.
    """
    text = _MISREAD_WORD.sub(lambda match: match[0].translate(_DIGIT_TO_LETTER_TABLE), text)
    decomposed_text = unicodedata.normalize("NFKD", text).casefold()
    normalized_text = "".join(filter(_is_significant_character, decomposed_text))
    number_matches = _NUMBER.findall(_DASH.sub("-", text.casefold()))
    numbers = [number.replace(" ", "") for number in number_matches if has_digit(number)]
    return normalized_text, *numbers, *_SIGNIFICANT_SYMBOL.findall(text)


def _is_significant_character(character: str) -> bool:
    if character.isalnum():
        return True
    # A combining mark outside the block of accents may be a vowel or a tone.
    return character > _LAST_COMBINING_ACCENT and unicodedata.category(character).startswith("M")
