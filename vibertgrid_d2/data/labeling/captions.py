"""Disambiguation of a value's occurrences by the caption that precedes each of them.

A total of 9.00 may also be an item's price and the cash paid. Across a dataset, the caption of the total precedes the
ground truth value in almost every document that contains it, and the caption of a duplicate only occasionally.
"""

import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache

from rapidfuzz import fuzz

from vibertgrid_d2.fields.currencies import has_currency
from vibertgrid_d2.fields.text import normalize_text
from vibertgrid_d2.structures import Word

_MAX_CAPTION_WORDS = 4
_PRIOR_WEIGHT = 2  # in documents
_NAME_WORD_PRIOR = 0.9  # for a word that is part of the field name
_OTHER_WORD_PRIOR = 0.1
_MIN_NAME_SIMILARITY = 85  # percent; Totaal and Totale match Total
_NAME_WORD = re.compile(r"[A-Z]?[^\W\dA-Z_]+|[A-Z]+(?![a-z])")  # splits CamelCase and snake_case


def find_captions(words: Sequence[Word]) -> list[str]:
    """Find the caption of each word: the last alphabetic words to its left, or if there are none, above it.

    Args:
        words: The words of one page.

    Returns:
        One normalized, possibly empty caption per word.
    """
    indices_by_row: dict[int, list[int]] = defaultdict(list)
    for index, word in enumerate(words):
        indices_by_row[word.row].append(index)

    captions = [""] * len(words)
    row_above = _CaptionRow([])
    for _, row_indices in sorted(indices_by_row.items()):
        words_to_left: list[Word] = []
        caption_to_left = ""
        for index in sorted(row_indices, key=lambda index: words[index].quad[0]):
            word = words[index]
            captions[index] = caption_to_left or row_above.find_caption(word)
            if _is_caption_word(word.text):
                if words_to_left and words_to_left[-1].phrase != word.phrase:
                    words_to_left.clear()
                words_to_left.append(word)
                caption_to_left = _format_caption(words_to_left)
        row_above = _CaptionRow([words[index] for index in row_indices if _is_caption_word(words[index].text)])
    return captions


@lru_cache(maxsize=2**14)
def _is_caption_word(text: str) -> bool:
    return normalize_text(text).isalpha() and not has_currency(text)


class _CaptionRow:
    """The caption words of one row, indexed by their horizontal position."""

    def __init__(self, words: list[Word]) -> None:
        self._words = sorted(words, key=lambda word: word.quad[0])
        self._words_by_phrase: dict[int, list[Word]] = defaultdict(list)
        for word in words:
            self._words_by_phrase[word.phrase].append(word)

    def find_caption(self, word: Word) -> str:
        """Return the caption formed by the phrases that overlap `word` horizontally."""
        stop = bisect_left(self._words, word.quad[2], key=lambda other: other.quad[0])
        nearest_words = self._words[max(stop - _MAX_CAPTION_WORDS, 0) : stop]
        phrases = sorted({other.phrase for other in nearest_words if word.quad[0] < other.quad[2]})
        return _format_caption(
            [other for phrase in phrases for other in self._words_by_phrase[phrase][-_MAX_CAPTION_WORDS:]]
        )


def _format_caption(words: list[Word]) -> str:
    return " ".join([normalize_text(word.text) for word in words[-_MAX_CAPTION_WORDS:]])


class CaptionStatistics:
    """Estimates for one field the probability that a caption precedes the ground truth value."""

    def __init__(self, field_name: str) -> None:
        """Create empty statistics.

        Args:
            field_name: The name of the field. Caption words that are similar to its words have a higher prior.
        """
        self._name_words = {normalize_text(word) for word in _NAME_WORD.findall(field_name)}
        self._document_counts: Counter[str] = Counter()
        self._match_counts: Counter[str] = Counter()

    def add_document(self, captions: Iterable[str], value_captions: Iterable[str]) -> None:
        """Count the captions of one document.

        Args:
            captions: All captions in the document.
            value_captions: The captions that precede an occurrence of the ground truth value.
        """
        self._document_counts.update(_extract_features(captions))
        self._match_counts.update(_extract_features(value_captions))

    def score_caption(self, caption: str) -> float:
        """Estimate the probability that a caption precedes the value.

        A rare caption backs off to the estimates for its words, and a rare word to its similarity to the field name.

        Args:
            caption: A result of `find_captions`.

        Returns:
            The probability, or 0 for an empty caption.
        """
        word_probabilities = [self._estimate_probability(word, self._get_word_prior(word)) for word in caption.split()]
        if not word_probabilities:
            return 0.0
        mean_probability = sum(word_probabilities) / len(word_probabilities)
        prior = (max(word_probabilities) + mean_probability) / 2
        return self._estimate_probability(_get_caption_feature(caption), prior)

    def _get_word_prior(self, word: str) -> float:
        is_in_name = any(fuzz.ratio(word, name_word) >= _MIN_NAME_SIMILARITY for name_word in self._name_words)
        return _NAME_WORD_PRIOR if is_in_name else _OTHER_WORD_PRIOR

    def _estimate_probability(self, feature: str, prior: float) -> float:
        return (self._match_counts[feature] + _PRIOR_WEIGHT * prior) / (self._document_counts[feature] + _PRIOR_WEIGHT)


def _extract_features(captions: Iterable[str]) -> set[str]:
    """Return one feature for each entire caption, and one for each of their words."""
    features = set()
    for caption in captions:
        features.add(_get_caption_feature(caption))
        features.update(caption.split())
    return features


def _get_caption_feature(caption: str) -> str:
    """Add a prefix that distinguishes a one-word caption from the feature of its word."""
    return f"={caption}"
