"""Tokenization of words into windows, and batching of the windows."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.samples import create_page
from vibertgrid_d2.encoding.batch import collate_pages
from vibertgrid_d2.encoding.grid import NO_WORD
from vibertgrid_d2.encoding.page_encoder import PageEncoder
from vibertgrid_d2.encoding.tokenizer import WordTokenizer
from vibertgrid_d2.structures import Word

SPECIAL_TOKEN_COUNT = 2


def load_tokenizer(encoder_directory, window_size=510):
    return WordTokenizer((encoder_directory / "tokenizer.json").read_text(encoding="utf-8"), window_size)


def create_words(*texts):
    return [Word.from_box(text, (0, 0, 1, 1)) for text in texts]


@pytest.mark.parametrize("family", ["bert", "roberta"])
@given(texts=st.lists(st.text(max_size=12), max_size=30), window_size=st.integers(1, 20))
def test_windows_contain_every_word_once_in_order(encoders, family, texts, window_size):
    windows = load_tokenizer(encoders[family], window_size).tokenize_words(create_words(*texts))

    word_indices = np.concatenate([window.word_indices[1:-1] for window in windows])
    assert list(dict.fromkeys(word_indices)) == list(range(len(texts)))
    assert (np.diff(word_indices) >= 0).all()
    full_length = window_size + SPECIAL_TOKEN_COUNT
    assert all(len(window.ids) == full_length for window in windows[:-1])
    assert len(windows[-1].ids) <= full_length
    assert all(window.word_indices[0] == NO_WORD for window in windows)
    assert all(window.word_indices[-1] == NO_WORD for window in windows)


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_printed_special_token_is_tokenized_as_text_after_pickling(encoders, family):
    tokenizer = pickle.loads(pickle.dumps(load_tokenizer(encoders[family])))

    (window,) = tokenizer.tokenize_words(create_words("[SEP]"))

    separator_id = window.ids[-1]
    assert separator_id not in window.ids[:-1]


def test_word_without_tokens_does_not_shift_other_words(encoders):
    tokenizer = load_tokenizer(encoders["bert"])

    (expected,) = tokenizer.tokenize_words(create_words("total", "a", "cash"))
    (actual,) = tokenizer.tokenize_words(create_words("total", "\u200b", "cash"))

    assert actual.word_indices.tolist() == expected.word_indices.tolist()
    assert actual.ids[[1, 3]].tolist() == expected.ids[[1, 3]].tolist()


def test_short_window_is_not_padded_to_full_length(encoders):
    tokenizer = load_tokenizer(encoders["bert"], window_size=20)
    encoder = PageEncoder(tokenizer, grid_stride=8, crop_to_text=False, min_size=100, max_size=200)
    page = create_page(" ".join(["a"] * 43))

    batch = collate_pages([encoder(page)], grid_stride=8)

    assert [token_batch.ids.shape for token_batch in batch.tokens] == [(2, 22), (1, 5)]
