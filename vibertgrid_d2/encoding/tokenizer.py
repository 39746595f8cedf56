"""Tokenization of a page's words into fixed-size windows.

Shape legend:
    L: tokens in a window, with the two special tokens
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

import numpy as np
from tokenizers import Tokenizer

from vibertgrid_d2.encoding.grid import NO_WORD
from vibertgrid_d2.structures import Word
from vibertgrid_d2.utils.errors import InputError

SPECIAL_TOKEN_COUNT = 2  # [CLS] and [SEP]
_MAX_WORD_LENGTH = 256  # characters; a longer word is truncated
_MAX_CACHED_WORD_COUNT = 2**14


class Window(NamedTuple):
    """One input sequence of the text encoder."""

    ids: np.ndarray  # [L] token ids
    word_indices: np.ndarray  # [L], NO_WORD for the special tokens


class WordTokenizer:
    """Tokenizes each word separately, so that every token belongs to exactly one word."""

    def __init__(self, tokenizer_json: str, window_size: int) -> None:
        """Load a Hugging Face tokenizer.

        Args:
            tokenizer_json: The contents of tokenizer.json.
            window_size: The maximum number of tokens in a window, without the special tokens.

        Raises:
            InputError: If the file is invalid, or the tokenizer does not add two special tokens.
        """
        self.tokenizer_json = tokenizer_json
        self._window_size = window_size
        try:
            self._tokenizer = Tokenizer.from_str(tokenizer_json)
        except Exception as error:  # the library raises no narrower type
            raise InputError(f"cannot parse the model's tokenizer.json: {error}") from error
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self._tokenizer.encode_special_tokens = True  # a printed "[SEP]" is ordinary text
        self._special_ids = self._tokenizer.encode("").ids
        if len(self._special_ids) != SPECIAL_TOKEN_COUNT:
            raise InputError(
                "the tokenizer of VIBERTGRID.TEXT.NAME must add one special token at each end of its input, "
                f"as BERT's does; expected 2 special tokens, got {len(self._special_ids)}"
            )
        self._placeholder_ids = self._tokenizer.encode(" ?", add_special_tokens=False).ids[:1]
        self._tokenize_cached_text = lru_cache(_MAX_CACHED_WORD_COUNT)(self._tokenize_text)

    def __reduce__(self) -> tuple[type, tuple[str, int]]:
        # Pickling a Tokenizer drops `encode_special_tokens`.
        return WordTokenizer, (self.tokenizer_json, self._window_size)

    def tokenize_words(self, words: Sequence[Word]) -> list[Window]:
        """Tokenize words and split the tokens into non-overlapping windows.

        Args:
            words: The words in reading order.

        Returns:
            At least one window. Every word has at least one token.
        """
        ids_by_word = [self._tokenize_word(word) for word in words]
        ids = np.fromiter(chain.from_iterable(ids_by_word), dtype=np.int64)
        token_counts = np.array([len(word_ids) for word_ids in ids_by_word], dtype=int)
        word_indices = np.repeat(np.arange(len(words)), token_counts)

        start_id, end_id = self._special_ids
        windows = []
        for start in range(0, max(len(ids), 1), self._window_size):
            span = slice(start, start + self._window_size)
            windows.append(Window(np.r_[start_id, ids[span], end_id], np.r_[NO_WORD, word_indices[span], NO_WORD]))
        return windows

    def _tokenize_word(self, word: Word) -> list[int]:
        # A byte-level vocabulary has different tokens for a word that follows a space.
        prefix = "" if word.joined else " "
        return self._tokenize_cached_text(prefix + word.text[:_MAX_WORD_LENGTH])

    def _tokenize_text(self, text: str) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens=False).ids or self._placeholder_ids
