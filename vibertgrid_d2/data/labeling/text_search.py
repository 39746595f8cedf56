"""Exact and fuzzy text search across the words, lines and pages of a document."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate, groupby, product
from typing import Any

from rapidfuzz import fuzz
from rapidfuzz.distance import Levenshtein

from vibertgrid_d2.fields.text import normalize_text
from vibertgrid_d2.structures import Page, Word

WordIndex = tuple[int, int]  # the page index, and the word's index on that page

# Limits on the normalized length of a query, which keep the time linear in the size of the input.
MAX_FUZZY_QUERY_LENGTH = 500
_MAX_SPLIT_QUERY_LENGTH = 200
_MAX_OVERLAPPING_QUERY_LENGTH = 64  # the exact matches of a longer query do not overlap

_CHARACTERS_PER_EDIT = 6  # a fuzzy match may have one edit per this many query characters
_BOUNDARY_SEARCH_RADIUS = 4  # words around each end of an approximate alignment
# A split match consists of a prefix and a suffix of the query, with other text between them.
_MIN_DISTANCE_FOR_SPLIT = 4  # a contiguous match with fewer edits is not split
_SPLIT_PENALTY = 2  # in edits
_MIN_SPLIT_LENGTH = 8  # characters; a shorter prefix or suffix gives false positives
_SUFFIX_SEARCH_WORDS = 150  # after the prefix, which allows for a page footer and a page header

_WORD_SORT_KEYS: tuple[Callable[[Word], Any], ...] = (
    lambda word: 0,  # the sort is stable, so this keeps the reading order
    lambda word: word.block,
    lambda word: (word.row, word.quad[0]),
)
_DECIMAL_SUFFIX = re.compile(r"\d[.,]\d\d?\W*$")
_TOKEN = re.compile(r"\d+|[^\W\d_]+")  # a run of digits or a run of letters


class _WordSequence:
    """The normalized, concatenated text of a document's words in one order.

    Words without letters or digits are omitted. A position is an index into the remaining words, and a span is a range
    of positions.
    """

    def __init__(self, pages: Sequence[Page], sort_key: Callable[[Word], Any]) -> None:
        self.word_indices: list[WordIndex] = []
        texts = []
        for page_index, page in enumerate(pages):
            for index, word in sorted(enumerate(page.words), key=lambda item: sort_key(item[1])):
                text = normalize_text(word.text)
                if text:
                    self.word_indices.append((page_index, index))
                    texts.append(text)
        self._offsets = [0, *accumulate(map(len, texts))]
        self._text = "".join(texts)

    def get_text(self, span: range) -> str:
        return self._text[self._offsets[span.start] : self._offsets[span.stop]]

    def get_word_indices(self, span: range) -> list[WordIndex]:
        return self.word_indices[span.start : span.stop]

    def find_exact_spans(self, query: str) -> Iterator[range]:
        """Yield the span of each occurrence of `query`, which may start or end inside a word."""
        step = 1 if len(query) <= _MAX_OVERLAPPING_QUERY_LENGTH else len(query)
        offset = self._text.find(query)
        while offset >= 0:
            yield self._get_enclosing_span(offset, offset + len(query))
            offset = self._text.find(query, offset + step)

    def find_closest_span(self, query: str, search_span: range | None = None) -> tuple[int, range]:
        """Return the lowest edit distance of `query` to a span inside `search_span`, and that span."""
        if search_span is None:
            search_span = range(len(self.word_indices))
        alignment = fuzz.partial_ratio_alignment(query, self.get_text(search_span)) if search_span else None
        if alignment is None or alignment.dest_end == alignment.dest_start:
            return len(query), range(0)

        offset = self._offsets[search_span.start]
        aligned_span = self._get_enclosing_span(offset + alignment.dest_start, offset + alignment.dest_end)
        starts = _get_nearby_positions(aligned_span.start, search_span)
        stops = _get_nearby_positions(aligned_span.stop, search_span)
        spans = [range(start, stop) for start, stop in product(starts, stops) if start < stop]
        distances = {span: Levenshtein.distance(query, self.get_text(span)) for span in spans}
        closest_span = min(spans, key=lambda span: (distances[span], len(span), span.start))
        return distances[closest_span], closest_span

    def _get_enclosing_span(self, start_offset: int, end_offset: int) -> range:
        return range(bisect_right(self._offsets, start_offset) - 1, bisect_left(self._offsets, end_offset))


class TextSearch:
    """Searches one document for texts, ignoring case, accents, punctuation and spacing."""

    def __init__(self, pages: Sequence[Page]) -> None:
        """Create a search whose index is built on first use.

        Args:
            pages: The pages of the document.
        """
        self._pages = pages

    @cached_property
    def _sequences(self) -> list[_WordSequence]:
        return [_WordSequence(self._pages, sort_key) for sort_key in _WORD_SORT_KEYS]

    def find_matches(self, text: str, fuzzy: bool = True) -> list[list[WordIndex]]:
        """Find the matches of the best available type: entire words, then tokens inside words, then fuzzy.

        Args:
            text: The text to find.
            fuzzy: Whether to allow a match with a small edit distance, up to `MAX_FUZZY_QUERY_LENGTH` characters.

        Returns:
            The words of each match, in document order.
        """
        query = normalize_text(text)
        if not query:
            return []
        matches = self._find_exact_matches(query)
        if not matches and fuzzy and len(query) <= MAX_FUZZY_QUERY_LENGTH:
            matches = self._find_fuzzy_matches(text, query)

        # Several word orders can match the same words.
        unique_matches: dict[frozenset[WordIndex], list[WordIndex]] = {}
        for word_indices in matches:
            if not self._is_false_match(word_indices, text):
                unique_matches.setdefault(frozenset(word_indices), word_indices)
        return sorted(self._add_punctuation(word_indices, text) for word_indices in unique_matches.values())

    def find_closest_text(self, text: str) -> str:
        """Find the most similar text in the document, for use in a diagnostic message.

        Args:
            text: The text to find.

        Returns:
            The closest words, or an empty string if the edit distance exceeds half the normalized length of `text`.
        """
        query = normalize_text(text)
        if len(query) > MAX_FUZZY_QUERY_LENGTH:
            return ""
        sequence = self._sequences[0]
        distance, span = sequence.find_closest_span(query)
        if 2 * distance > len(query):
            return ""
        return self._join_words(sequence.get_word_indices(span))

    def _get_word(self, word_index: WordIndex) -> Word:
        page_index, index = word_index
        return self._pages[page_index].words[index]

    def _get_phrase_id(self, word_index: WordIndex) -> tuple[int, int]:
        """Return the word's page index and its phrase on that page."""
        return word_index[0], self._get_word(word_index).phrase

    def _join_words(self, word_indices: list[WordIndex]) -> str:
        return " ".join(self._get_word(word_index).text for word_index in word_indices)

    def _find_exact_matches(self, query: str) -> list[list[WordIndex]]:
        """Return the matches of entire words, or if there are none, the matches of tokens inside words."""
        word_matches = []
        substring_matches = []
        for sequence in self._sequences:
            for span in dict.fromkeys(sequence.find_exact_spans(query)):
                if sequence.get_text(span) == query:
                    word_matches.append(sequence.get_word_indices(span))
                else:
                    substring_matches.append(sequence.get_word_indices(span))
        if word_matches:
            return word_matches
        return [word_indices for word_indices in substring_matches if self._matches_token_boundary(word_indices, query)]

    def _matches_token_boundary(self, word_indices: list[WordIndex], query: str) -> bool:
        """Return whether `query` starts and ends at token boundaries, as `4711` does in `INV4711/A` but not `94711`."""
        tokens = [normalize_text(token) for token in _TOKEN.findall(self._join_words(word_indices))]
        boundaries = {0, *accumulate(map(len, tokens))}
        text = "".join(tokens)
        return any(text.startswith(query, start) and start + len(query) in boundaries for start in boundaries)

    def _is_false_match(self, word_indices: list[WordIndex], text: str) -> bool:
        """Return whether an integer such as `1234` matched the price `12.34`, or `12` and `34` in two table cells."""
        if not text.isdigit():
            return False
        words = [self._get_word(word_index) for word_index in word_indices]
        is_price = _DECIMAL_SUFFIX.search(words[-1].text) is not None
        phrase_count = len({word.phrase for word in words})
        return is_price or phrase_count > 1

    def _find_fuzzy_matches(self, text: str, query: str) -> list[list[WordIndex]]:
        """Return the valid match with the lowest edit distance. The result has at most one element."""
        max_distance = len(query) // _CHARACTERS_PER_EDIT
        candidates = []
        for sequence in self._sequences:
            distance, span = sequence.find_closest_span(query)
            candidates.append((distance, sequence.get_word_indices(span)))
            if distance >= _MIN_DISTANCE_FOR_SPLIT and len(query) <= _MAX_SPLIT_QUERY_LENGTH:
                candidates.extend(self._iterate_split_matches(sequence, text, query))
        for distance, word_indices in sorted(candidates, key=lambda candidate: candidate[0]):
            if word_indices and distance <= max_distance and self._has_consistent_digits(word_indices, query):
                return [word_indices]
        return []

    def _iterate_split_matches(
        self, sequence: _WordSequence, text: str, query: str
    ) -> Iterator[tuple[int, list[WordIndex]]]:
        """Split `query` at each word boundary of `text`, and yield the distance and the words of the best match."""
        for split_offset in dict.fromkeys(accumulate(len(normalize_text(word)) for word in text.split())):
            if not _MIN_SPLIT_LENGTH <= split_offset <= len(query) - _MIN_SPLIT_LENGTH:
                continue
            prefix_distance, prefix_span = sequence.find_closest_span(query[:split_offset])
            search_stop = min(prefix_span.stop + _SUFFIX_SEARCH_WORDS, len(sequence.word_indices))
            search_span = range(prefix_span.stop, search_stop)
            suffix_distance, suffix_span = sequence.find_closest_span(query[split_offset:], search_span)
            if prefix_span and suffix_span and self._is_phrase_start(sequence, suffix_span.start):
                word_indices = sequence.get_word_indices(prefix_span) + sequence.get_word_indices(suffix_span)
                yield prefix_distance + suffix_distance + _SPLIT_PENALTY, word_indices

    def _is_phrase_start(self, sequence: _WordSequence, position: int) -> bool:
        previous_phrase_id = self._get_phrase_id(sequence.word_indices[position - 1])
        return self._get_phrase_id(sequence.word_indices[position]) != previous_phrase_id

    def _has_consistent_digits(self, word_indices: list[WordIndex], query: str) -> bool:
        """Return False if a digit differs in a PDF text layer, where it cannot be an OCR error."""
        if not all(self._pages[page_index].exact_text for page_index, _ in word_indices):
            return True
        matched_text = "".join(normalize_text(self._get_word(word_index).text) for word_index in word_indices)
        query_digits = list(filter(str.isdigit, query))
        is_identifier = len(query_digits) >= sum(map(str.isalpha, query))
        if is_identifier:
            return matched_text == query
        return list(filter(str.isdigit, matched_text)) == query_digits

    def _add_punctuation(self, word_indices: list[WordIndex], text: str) -> list[WordIndex]:
        """Add the words that normalization omits, such as `&` and `)`. Leading and trailing ones must be in `text`."""
        extended_indices: list[WordIndex] = []
        for (page_index, phrase), group in groupby(word_indices, key=self._get_phrase_id):
            words = self._pages[page_index].words
            indices = [index for _, index in group]
            is_first_phrase = not extended_indices
            is_last_phrase = (page_index, indices[-1]) == word_indices[-1]

            start = min(indices)
            while _is_punctuation_in_phrase(words, start - 1, phrase):
                if is_first_phrase and not text.startswith(words[start - 1].text):
                    break
                start -= 1
            stop = max(indices) + 1
            while _is_punctuation_in_phrase(words, stop, phrase):
                if is_last_phrase and not text.endswith(words[stop].text):
                    break
                stop += 1
            extended_indices += [(page_index, index) for index in range(start, stop)]
        return extended_indices


def _get_nearby_positions(position: int, span: range) -> range:
    """Return the positions within `_BOUNDARY_SEARCH_RADIUS` of `position`, from `span.start` through `span.stop`."""
    first_position = max(position - _BOUNDARY_SEARCH_RADIUS, span.start)
    last_position = min(position + _BOUNDARY_SEARCH_RADIUS, span.stop)
    return range(first_position, last_position + 1)


def _is_punctuation_in_phrase(words: Sequence[Word], index: int, phrase: int) -> bool:
    return 0 <= index < len(words) and words[index].phrase == phrase and not normalize_text(words[index].text)
