"""Text normalization, and concatenation of words with a mapping from character offsets to word indices."""

import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from functools import lru_cache

from vibertgrid_d2.structures import Word
from vibertgrid_d2.utils.unicode import DIGIT_GROUP_SPACE


@lru_cache(maxsize=2**14)
def normalize_text(text: str) -> str:
    """Return the letters and digits of `text`, case-folded and without accents."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", text).casefold()))


def has_digit(text: str) -> bool:
    """Return whether `text` contains a digit."""
    return any(map(str.isdigit, text))


class JoinedText:
    """The text of some words of a page, with their printed spacing.

    Attributes:
        text: The concatenated words. A newline separates words that are not adjacent in one phrase.
    """

    def __init__(self, words: Sequence[Word], indices: Sequence[int], spaced_indices: Iterable[int] = ()) -> None:
        """Concatenate the selected words.

        Args:
            words: All words of the page, in reading order.
            indices: The indices of the words to concatenate, in output order.
            spaced_indices: The words that a space precedes even if they start a phrase.
        """
        self._word_indices = indices
        self._start_offsets: list[int] = []
        self._end_offsets: list[int] = []
        segments = []
        offset = 0
        previous_index = None
        spaced_indices = set(spaced_indices)
        for index in indices:
            separator = _get_separator(words, previous_index, index)
            if separator and index in spaced_indices:
                separator = " "
            offset += len(separator)
            self._start_offsets.append(offset)
            offset += len(words[index].text)
            self._end_offsets.append(offset)
            segments.append(separator + words[index].text)
            previous_index = index
        self.text = "".join(segments)

    def get_word_indices(self, start: int, end: int) -> list[int]:
        """Return the page's indices of the words that overlap `text[start:end]`."""
        first_position = bisect_right(self._end_offsets, start)
        end_position = bisect_left(self._start_offsets, end)
        return list(self._word_indices[first_position:end_position])

    def get_substring(self, start: int = 0, end: int | None = None) -> str:
        """Return `text[start:end]` with a plain space for each newline and `DIGIT_GROUP_SPACE`."""
        return self.text[start:end].replace("\n", " ").replace(DIGIT_GROUP_SPACE, " ")


def _get_separator(words: Sequence[Word], previous_index: int | None, index: int) -> str:
    if previous_index is None:
        return ""
    if previous_index != index - 1 or words[previous_index].phrase != words[index].phrase:
        return "\n"
    return "" if words[index].joined else " "
