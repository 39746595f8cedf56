"""Completion of a group of selected words to whole amounts or dates."""

import re
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from vibertgrid_d2.fields.amounts import is_negative_amount
from vibertgrid_d2.fields.conventions import FINDERS
from vibertgrid_d2.fields.currencies import has_currency
from vibertgrid_d2.fields.mention import Mention
from vibertgrid_d2.fields.ocr_errors import find_mentions_in_ocr_text
from vibertgrid_d2.fields.schema import AMOUNT
from vibertgrid_d2.fields.signs import SignLayout, compute_gap
from vibertgrid_d2.fields.text import JoinedText, has_digit
from vibertgrid_d2.structures import Page

_CONTEXT_RADIUS = 10  # words on each side of a selected word; it keeps the time linear in a long phrase
_MIN_DIGIT_GROUP_SCORE = 0.05  # an unselected digit group above this score is included in the adjacent amount
_MAX_GROUP_SPACE_GAP = 0.4  # in text heights; wider than a space of a proportional font
_ZERO_PADDED_DIGIT_GROUP = re.compile(r"0\d\d(?!\d)")
_SHORT_INTEGER = re.compile(r"\d{1,3}")
_DIGIT_GROUP = re.compile(r"\d{3}")
_AMOUNT_PUNCTUATION = re.compile(r"[().,]|[(-]\S+")  # an isolated dash is not necessarily a minus sign
_SCALED_AMOUNT = re.compile(
    r"\d (?:thousand|[mb]ill?i[oó]n(?:s|en|es|e|i)?|millones|mill[oó]n|miljoen|mio|mrd|mn|bn|lakhs?|lacs?|crores?)\b"
    r"|(?:₹|Rs\.?|INR) ?\d\d?(?:\.\d+)? ?Cr\b",  # a crore, or a credit
    re.IGNORECASE,
)
_SPLIT_NUMBER = re.compile(r"\D*[\d.,]*(?<![.,]\d)\d(?<![.,]\d\d)[ .,']+(?:\d\d|\d{3}[.,\d]*)\D*")  # 1248 60


class ValueSpan(NamedTuple):
    """An amount or a date on a page.

    Attributes:
        text: The text as printed.
        word_indices: The words that `text` overlaps.
        mention: The possible values.
    """

    text: str
    word_indices: list[int]
    mention: Mention


class ValueSearch:
    """Finds the values of one amount or date field on one page."""

    def __init__(self, page: Page, scores: np.ndarray, kind: str) -> None:
        """Create a search.

        Args:
            page: The page.
            scores: [words] scores for the field, from 0 to 1.
            kind: `AMOUNT` or `DATE`.
        """
        self._page = page
        self._words = page.words
        self._scores = scores
        self._kind = kind

    def find_values(self, group: list[int]) -> list[ValueSpan]:
        """Find the values that overlap a group: in its own words, or else in the phrases around them.

        Args:
            group: The indices of adjacent selected words.
        """
        selected = set(group)
        context = self._get_context_indices(group)
        if self._kind != AMOUNT:
            return self._parse_words(group, selected) or self._parse_words(context, selected)

        context = [index for index in context if index in selected or not self._is_separator(index)]
        fragments = [index for index in context if index in selected or self._is_amount_fragment(index)]
        spans = self._parse_words(fragments, selected) or self._parse_words(context, selected)
        completed_spans = [self._check_scale(self._check_sign(self._complete_amount(span, selected))) for span in spans]
        return _merge_split_numbers(completed_spans)

    @cached_property
    def _sign_layout(self) -> SignLayout:
        return SignLayout(self._words)

    def _get_context_indices(self, indices: Iterable[int]) -> list[int]:
        """Return the words within `_CONTEXT_RADIUS` of `indices`, in the same phrases."""
        context_indices = (
            other
            for index in indices
            for other in range(max(index - _CONTEXT_RADIUS, 0), min(index + _CONTEXT_RADIUS + 1, len(self._words)))
            if self._words[other].phrase == self._words[index].phrase
        )
        return list(dict.fromkeys(context_indices))

    def _parse_words(self, indices: list[int], required: set[int]) -> list[ValueSpan]:
        return self._parse_text(JoinedText(self._words, indices), required)

    def _parse_text(self, joined_text: JoinedText, required: set[int]) -> list[ValueSpan]:
        """Return the values in `joined_text` that overlap one of the `required` words."""
        text = joined_text.text
        mentions = FINDERS[self._kind](text) if self._page.exact_text else find_mentions_in_ocr_text(text, self._kind)
        spans = []
        for mention in mentions:
            word_indices = joined_text.get_word_indices(mention.start, mention.end)
            if not required.isdisjoint(word_indices):
                spans.append(ValueSpan(joined_text.get_substring(mention.start, mention.end), word_indices, mention))
        return spans

    def _complete_amount(self, span: ValueSpan, selected: set[int]) -> ValueSpan:
        """Parse `span` again with its unselected neighbors, and keep that result if it adds a sign or digits."""
        if not span.mention.values_by_convention:
            return span
        context = self._get_context_indices(span.word_indices)
        first_index = span.word_indices[0]
        neighbors = [
            index
            for index in context
            if index in selected
            or not (self._is_separator(index) or (index < first_index and self._is_quantity(index)))
        ]
        digit_indices = {index for index in span.word_indices if has_digit(self._words[index].text)}
        digits = _extract_digits(span.text)
        for other in self._parse_text(self._sign_layout.join_with_markers(neighbors), digit_indices):
            other_digits = _extract_digits(other.text)
            adds_sign = other_digits == digits and is_negative_amount(other.mention)
            adds_digits = digits in other_digits and set(other.word_indices) > digit_indices and other_digits != digits
            if (adds_sign and not is_negative_amount(span.mention)) or (adds_digits and other.mention.values):
                return other
            # In `9.00 - incl. VAT`, a selected dash looks like a sign only without the words after it.
            if other_digits == digits and is_negative_amount(span.mention) and not is_negative_amount(other.mention):
                return _remove_values(span, "ambiguous: the marker beside the amount may or may not make it negative")
        return span

    def _check_sign(self, span: ValueSpan) -> ValueSpan:
        """Remove the values of an amount beside a word that may or may not be its sign."""
        if not any(span.mention.values):
            return span
        if is_negative_amount(span.mention):
            sign = "-" if self._sign_layout.has_distant_dash(span.word_indices) else ""
        else:
            sign = self._sign_layout.find_ambiguous_sign(span.word_indices[0], span.word_indices[-1])
        if not sign:
            return span
        return _remove_values(span, f"ambiguous: the {sign!r} beside the amount may make it negative")

    def _check_scale(self, span: ValueSpan) -> ValueSpan:
        """Remove the values of an amount such as `1.2 million`, which is rounded and not its digits."""
        last_index = span.word_indices[-1]
        phrase = self._words[last_index].phrase
        next_texts = [word.text for word in self._words[last_index + 1 : last_index + 2] if word.phrase == phrase]
        if _SCALED_AMOUNT.search(" ".join([span.text, *next_texts])):
            return _remove_values(span, "a word such as 'million' may multiply the amount")
        return span

    def _is_separator(self, index: int) -> bool:
        return self._sign_layout.is_separator(index)

    def _is_amount_fragment(self, index: int) -> bool:
        """Return whether the unselected word at `index` may be part of an adjacent amount."""
        text = self._words[index].text
        next_word = self._words[min(index + 1, len(self._words) - 1)]
        if next_word.joined:
            return True
        if has_digit(text):
            # The `3` of `3 119,00` may be a quantity, but the `3` of `3 038,14` cannot be.
            is_likely = self._scores[index] > _MIN_DIGIT_GROUP_SCORE
            return is_likely or _ZERO_PADDED_DIGIT_GROUP.match(next_word.text) is not None
        return _AMOUNT_PUNCTUATION.fullmatch(text) is not None

    def _is_quantity(self, index: int) -> bool:
        """Return whether an unselected word before an amount is a number of its own, and not a digit group."""
        word, next_word = self._words[index : index + 2]
        if not _SHORT_INTEGER.fullmatch(word.text):
            return False
        if has_currency(next_word.text):
            return True
        if self._is_amount_fragment(index):
            return False
        # Only a text layer has exact gaps. OCR lines are split into words by character count.
        if self._page.exact_text and compute_gap(word, next_word) < _MAX_GROUP_SPACE_GAP:
            return False
        previous_word = self._words[index - 1]
        previous_text = previous_word.text if index > 0 and previous_word.phrase == word.phrase else ""
        if has_currency(previous_text) and not has_digit(previous_text):  # € 3 119,00
            return False
        is_middle_group = previous_text.isdigit() and _DIGIT_GROUP.fullmatch(word.text)
        is_next_unselected = self._scores[index + 1] <= _MIN_DIGIT_GROUP_SCORE
        return not (is_middle_group or (is_next_unselected and _DIGIT_GROUP.fullmatch(next_word.text)))


def _merge_split_numbers(spans: list[ValueSpan]) -> list[ValueSpan]:
    """Replace two consecutive amounts that look like one number without its separator by a span without values."""
    merged_spans: list[ValueSpan] = []
    for span in spans:
        previous = merged_spans[-1] if merged_spans else None
        # Offsets are not comparable, because each span may come from another context.
        if previous and previous.word_indices[-1] + 1 == span.word_indices[0] and previous.mention.values:
            text = f"{previous.text} {span.text}"
            if _SPLIT_NUMBER.fullmatch(text):
                merged_span = ValueSpan(text, previous.word_indices + span.word_indices, span.mention)
                merged_spans[-1] = _remove_values(merged_span, "the digit groups do not form one amount")
                continue
        merged_spans.append(span)
    return merged_spans


def _remove_values(span: ValueSpan, reason: str) -> ValueSpan:
    return span._replace(mention=Mention(span.mention.start, span.mention.end, {}, reason=reason))


def _extract_digits(text: str) -> str:
    return "".join(filter(str.isdigit, text))
