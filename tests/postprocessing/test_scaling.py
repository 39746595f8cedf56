"""Tests that the work on a long line grows linearly. They count function calls, which do not depend on the machine."""

import cProfile
import pstats

import numpy as np
import pytest

from vibertgrid_d2.data.labeling.captions import find_captions
from vibertgrid_d2.data.labeling.matcher import ValueMatcher
from vibertgrid_d2.fields.conventions import Conventions
from vibertgrid_d2.fields.schema import parse_fields
from vibertgrid_d2.postprocessing.decoder import Decoder
from vibertgrid_d2.postprocessing.postprocessor import Postprocessor
from vibertgrid_d2.structures import Page, Word


def create_long_page(texts, word_count, phrase_length):
    """Return a page with one row for each of `texts`, which is repeated `word_count` times."""
    words = []
    for row, text in enumerate(texts):
        for column in range(word_count):
            word = Word.from_box(text, (column * 50, row * 20, column * 50 + 40, row * 20 + 16))
            words.append(word._replace(row=row, phrase=row * word_count + column // phrase_length))
    return Page(1, word_count * 50, 100, words)


def decode_page(page, step):
    scores = np.zeros((len(page.words), 3))
    scores[::step] = 0.9
    Decoder(Postprocessor(parse_fields(["a", "b:amount", "c:date"]))).add_page(page, scores).build_document()


def match_long_value(page):
    value = " ".join(word.text for word in page.words[: len(page.words) // 4])
    for text in (value, value + " missing"):
        ValueMatcher([page], Conventions()).match_value(text, "text")


def count_calls(function, page):
    with cProfile.Profile() as profile:
        function(page)
    return pstats.Stats(profile).total_calls


@pytest.mark.parametrize("phrase_length", [1, 10**6])
@pytest.mark.parametrize(
    ("function", "texts"),
    [
        (lambda page: decode_page(page, 1), ["9.00"]),
        (lambda page: decode_page(page, 4), ["9.00"]),
        (lambda page: decode_page(page, 4), ["1May2020"]),
        (lambda page: find_captions(page.words), ["Total", "9.00"]),
        (match_long_value, ["maple"]),
    ],
)
def test_call_count_is_linear_in_line_length(function, texts, phrase_length):
    function(create_long_page(texts, 10, phrase_length))  # fills the caches
    short_count, long_count = (
        count_calls(function, create_long_page(texts, word_count, phrase_length)) for word_count in (420, 840)
    )
    assert long_count < 2.5 * short_count
