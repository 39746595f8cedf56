"""Matching of ground truth values to their occurrences in a document."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import product
from typing import NamedTuple

from vibertgrid_d2.data.labeling.text_search import MAX_FUZZY_QUERY_LENGTH, TextSearch, WordIndex
from vibertgrid_d2.fields.conventions import FINDERS, Conventions
from vibertgrid_d2.fields.currencies import has_currency
from vibertgrid_d2.fields.evidence import DocumentConventions, DocumentEvidence
from vibertgrid_d2.fields.ground_truth import GroundTruthValue, parse_ground_truth
from vibertgrid_d2.fields.mention import Mention, Value
from vibertgrid_d2.fields.ocr_errors import translate_letters_to_digits
from vibertgrid_d2.fields.schema import AMOUNT, TEXT
from vibertgrid_d2.fields.signs import SignLayout
from vibertgrid_d2.fields.text import JoinedText, has_digit, normalize_text
from vibertgrid_d2.structures import Page
from vibertgrid_d2.utils.unicode import normalize_unicode

_MAX_PLAIN_INTEGER_LENGTH = 5


class Occurrence(NamedTuple):
    """One occurrence of a value in a document.

    Attributes:
        word_indices: The words of the occurrence.
        is_plain_integer: Whether the text is a short integer such as `9`, which is more likely than `9.00` to be a
            quantity.
        implied_convention: The only convention under which the text has the ground truth value, or empty.
    """

    word_indices: list[WordIndex]
    is_plain_integer: bool = False
    implied_convention: str = ""


@dataclass(frozen=True)
class MatchResult:
    """The occurrences of a value in document order, or the reason why there are none."""

    occurrences: list[Occurrence]
    reason: str = ""


class _ParsedSpan(NamedTuple):
    """An amount or a date on a page."""

    page_index: int
    word_indices: list[int]
    text: str
    mention: Mention


class ValueMatcher:
    """Finds ground truth values in one document."""

    def __init__(self, pages: Sequence[Page], record_conventions: Conventions) -> None:
        """Prepare a document's text for searching.

        Args:
            pages: The pages of the document.
            record_conventions: The conventions of the ground truth values.
        """
        self._pages = pages
        self._record_conventions = record_conventions
        self._page_texts = [JoinedText(page.words, range(len(page.words))) for page in pages]
        self._text_search = TextSearch(pages)
        self._span_cache: dict[tuple[str, bool], list[_ParsedSpan]] = {}

    @cached_property
    def _document_conventions(self) -> tuple[DocumentConventions, DocumentConventions]:
        """The conventions with the inferred locale, and those from only the unambiguous values on the pages."""
        evidence = DocumentEvidence()
        for page_text in self._page_texts:
            evidence.add_text(page_text.text)
        fallback = Conventions()
        return evidence.infer_conventions(fallback), DocumentEvidence(evidence.counts).infer_conventions(fallback)

    def match_value(self, ground_truth: GroundTruthValue, kind: str) -> MatchResult:
        """Find all occurrences of a ground truth value.

        Args:
            ground_truth: The value in the record. An amount or a date matches in any format, or literally if it cannot
                be parsed.
            kind: The field's kind.
        """
        if isinstance(ground_truth, str):
            ground_truth = normalize_unicode(ground_truth)
        text = str(ground_truth)
        expected_values = set() if kind == TEXT else parse_ground_truth(ground_truth, kind, self._record_conventions)
        if expected_values:
            occurrences = self._find_parsed_occurrences(ground_truth, kind, expected_values)
        else:
            text_matches = self._text_search.find_matches(text, fuzzy=kind == TEXT)
            occurrences = [Occurrence(word_indices) for word_indices in text_matches]
        if occurrences:
            return MatchResult(occurrences)

        if not any(page.words for page in self._pages):
            return MatchResult([], "the document contains no words")
        if kind != TEXT and not expected_values:
            return MatchResult([], f"cannot parse the value as type {kind}, and found no literal match")
        reason = "no match in the document text"
        if len(normalize_text(text)) > MAX_FUZZY_QUERY_LENGTH:
            reason += f"; a value of more than {MAX_FUZZY_QUERY_LENGTH} letters and digits must match exactly"
        closest_text = self._text_search.find_closest_text(text)
        if closest_text:
            reason += f"; the closest text is {closest_text!r}"
        return MatchResult([], reason)

    def _find_parsed_occurrences(
        self, ground_truth: GroundTruthValue, kind: str, expected_values: set[Value]
    ) -> list[Occurrence]:
        """Match amounts or dates by value. OCR errors are corrected only if the original text has no match."""
        # A record takes precedence over the inferred locale, so the second attempt ignores the locale.
        for correct_ocr_errors, ignore_locale in product((False, True), repeat=2):
            spans = [
                span
                for span in self._get_spans(kind, correct_ocr_errors)
                if _is_literal_match(span, ground_truth)
                or self._has_value(span.mention, expected_values, ignore_locale)
            ]
            if len(expected_values) > 1:
                spans = _filter_ambiguous_matches(spans, ground_truth, expected_values)
            if spans:
                return self._create_occurrences(spans, ground_truth, expected_values)
        return []

    def _has_value(self, mention: Mention, expected_values: set[Value], ignore_locale: bool) -> bool:
        """Return whether `mention` may be an expected value. The conventions are inferred only if they decide that."""
        values = mention.values
        if values.isdisjoint(expected_values):
            return False
        if values <= expected_values:
            return True
        return bool(_get_possible_values(mention, self._document_conventions[ignore_locale]) & expected_values)

    def _get_spans(self, kind: str, correct_ocr_errors: bool) -> list[_ParsedSpan]:
        key = (kind, correct_ocr_errors)
        if key not in self._span_cache:
            self._span_cache[key] = list(self._iterate_spans(kind, correct_ocr_errors))
        return self._span_cache[key]

    def _create_occurrences(
        self, spans: list[_ParsedSpan], ground_truth: GroundTruthValue, expected_values: set[Value]
    ) -> list[Occurrence]:
        """Convert `spans` to occurrences. Of the spans whose digits end in the same word, only the first is kept."""
        occurrences_by_last_word: dict[WordIndex, Occurrence] = {}
        for span in spans:
            words = self._pages[span.page_index].words
            indices = span.word_indices
            if isinstance(ground_truth, str) and ground_truth in span.text and not has_currency(ground_truth):
                # The record has the printed format without the currency, so the currency is not part of the value.
                indices = [index for index in indices if not _is_currency_word(words[index].text)]
            occurrence = Occurrence(
                word_indices=[(span.page_index, index) for index in indices],
                is_plain_integer=span.text.isdigit() and len(span.text) <= _MAX_PLAIN_INTEGER_LENGTH,
                implied_convention=_infer_convention(span.mention, expected_values),
            )
            last_digit_index = max(index for index in indices if has_digit(_correct_ocr_digits(words[index].text)))
            occurrences_by_last_word.setdefault((span.page_index, last_digit_index), occurrence)
        return sorted(occurrences_by_last_word.values())

    def _iterate_spans(self, kind: str, correct_ocr_errors: bool) -> Iterator[_ParsedSpan]:
        """Yield the mentions in each page's text, then in single words: `2 100.00` may be a quantity and a price."""
        for page_index, (page, page_text) in enumerate(zip(self._pages, self._page_texts, strict=True)):
            if correct_ocr_errors and page.exact_text:
                continue
            word_texts = [
                JoinedText(page.words, [index])
                for index, word in enumerate(page.words)
                if has_digit(word.text) and _find_cached_mentions(word.text, kind, correct_ocr_errors)
            ]
            signed_texts = SignLayout(page.words).join_marked_phrases() if kind == AMOUNT else []
            for joined_text in (*signed_texts, page_text, *word_texts):
                find_mentions = _find_mentions if joined_text is page_text else _find_cached_mentions
                for mention in find_mentions(joined_text.text, kind, correct_ocr_errors):
                    word_indices = joined_text.get_word_indices(mention.start, mention.end)
                    # Correction may extend across a line break, and turn a word of only letters into a number.
                    if correct_ocr_errors and not any(
                        has_digit(_correct_ocr_digits(page.words[index].text)) for index in word_indices
                    ):
                        continue
                    original_text = joined_text.get_substring(mention.start, mention.end)
                    yield _ParsedSpan(page_index, word_indices, original_text, mention)


def _find_mentions(text: str, kind: str, correct_ocr_errors: bool) -> list[Mention]:
    if correct_ocr_errors:
        text = " ".join(map(_correct_ocr_digits, text.split(" ")))
    return list(FINDERS[kind](text))


# Short texts, such as `1` and `0.00`, recur within and across documents.
_find_cached_mentions = lru_cache(maxsize=2**13)(_find_mentions)


def _get_possible_values(mention: Mention, conventions: DocumentConventions) -> set[Value]:
    """Return the values that `conventions` allow. They cannot rule out a leading two-digit year."""
    year_first_values = {value for order, value in mention.values_by_convention.items() if order == "YMD"}
    return conventions.get_possible_values(mention) | year_first_values


def _filter_ambiguous_matches(
    spans: list[_ParsedSpan], ground_truth: GroundTruthValue, expected_values: set[Value]
) -> list[_ParsedSpan]:
    """Keep the literal matches of an ambiguous `ground_truth`, or else all `spans` if they agree on one value."""
    literal_spans = [span for span in spans if _is_literal_match(span, ground_truth)]
    if literal_spans:
        return literal_spans
    matched_values = {value for span in spans for value in span.mention.values & expected_values}
    return spans if len(matched_values) == 1 else []


def _infer_convention(mention: Mention, expected_values: set[Value]) -> str:
    """Return the only convention under which `mention` has the only expected value, or an empty string."""
    conventions = [convention for convention, value in mention.values_by_convention.items() if value in expected_values]
    return conventions[0] if len(conventions) == 1 and len(expected_values) == 1 else ""


def _is_literal_match(span: _ParsedSpan, ground_truth: GroundTruthValue) -> bool:
    """Return whether the texts are equal, ignoring case and whitespace."""
    if not isinstance(ground_truth, str):
        return False
    return _compact_text(span.text) == _compact_text(ground_truth)


def _is_currency_word(text: str) -> bool:
    return not has_digit(text) and has_currency(text)


@lru_cache(maxsize=2**13)
def _correct_ocr_digits(text: str) -> str:
    """Convert `1O.5O` to `10.50`. A text with more letters than digits is returned unchanged."""
    digit_count = sum(map(str.isdigit, text))
    letter_count = sum(map(str.isalpha, text))
    return translate_letters_to_digits(text) if digit_count >= letter_count else text


@lru_cache(maxsize=2**10)  # each record value is compared with every span
def _compact_text(text: str) -> str:
    return "".join(text.split()).casefold()
