"""Tests of the word splitter's components that run without a recognizer: cuts, head selection and confidence."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.recognizer import FOREGROUND_LEVEL, render_stroke_line
from vibertgrid_d2.ocr.word_splitter.attention_heads import (
    AttentionHeadConfig,
    Head,
    estimate_token_starts,
    select_heads,
)
from vibertgrid_d2.ocr.word_splitter.confidence import compute_word_confidences
from vibertgrid_d2.ocr.word_splitter.cuts import find_cuts
from vibertgrid_d2.ocr.word_splitter.foreground import ForegroundPixels

COLUMN_COUNT = 24


def find_word_spans(image, words, word_starts=None):
    """Return the left and right edge of each word's box."""
    foreground = ForegroundPixels.from_image(image)
    boxes = foreground.compute_word_boxes(find_cuts(foreground, words, word_starts))
    return [(left, right) for left, _, right, _ in boxes]


def create_attention_map(peak_positions, peak_width=0.6):
    """Return [tokens, COLUMN_COUNT] attention weights with one Gaussian peak per token."""
    distances = np.arange(COLUMN_COUNT) + 0.5 - np.array(peak_positions)[:, None]
    weights = np.exp(-((distances / peak_width) ** 2))
    return weights / weights.sum(1, keepdims=True)


@given(
    word_lengths=st.lists(st.integers(2, 9), min_size=1, max_size=8),
    slant=st.sampled_from([-0.3, 0, 0.8]),
    start_error=st.integers(-12, 12),
)
def test_approximate_starts_yield_exact_boxes_at_any_slant(word_lengths, slant, start_error):
    image, expected_spans = render_stroke_line(word_lengths, gap=14, slant=slant)
    words = ["x" * length for length in word_lengths]
    word_starts = np.array([left + start_error for left, _ in expected_spans[1:]])
    assert find_word_spans(image, words, word_starts) == expected_spans


@pytest.mark.parametrize("stroke_group_index", [1, 2])
def test_word_start_selects_between_equal_gaps(stroke_group_index):
    image, stroke_group_spans = render_stroke_line([3, 2, 3], gap=14)
    expected_left, _ = stroke_group_spans[stroke_group_index]
    _, (second_word_left, _) = find_word_spans(image, ["abcd", "efgh"], np.array([expected_left]))
    assert second_word_left == expected_left


def test_boxes_ignore_adjacent_lines_and_inverted_colors():
    image, expected_spans = render_stroke_line([4, 4])
    image[:3, 5:100] = FOREGROUND_LEVEL
    image[-3:] = FOREGROUND_LEVEL
    assert find_word_spans(image, ["abcd", "efgh"]) == expected_spans
    assert find_word_spans(255 - image, ["abcd", "efgh"]) == expected_spans


def test_select_heads_finds_informative_heads_and_their_offsets():
    rng = np.random.default_rng(0)
    word_count = 60
    word_starts = rng.uniform(3, 20, word_count)
    attention = np.empty((4, 8, word_count, COLUMN_COUNT))
    for layer, number in np.ndindex(attention.shape[:2]):
        attention[layer, number] = create_attention_map(rng.uniform(0, COLUMN_COUNT, word_count))
    attention[1:3] = create_attention_map(word_starts + 1)
    heads = select_heads(attention, word_starts)
    assert {head.layer for head in heads} == {1, 2}
    np.testing.assert_allclose(estimate_token_starts(attention, heads), word_starts, atol=0.4)


def test_diffuse_or_non_monotonic_attention_lowers_confidence():
    def compute_second_word_confidence(attention):
        return compute_word_confidences(attention[None, None], [Head(0, 0, 0.0)], np.arange(3))[1]

    assert compute_second_word_confidence(create_attention_map([3, 9, 15])) > 0.9
    assert compute_second_word_confidence(create_attention_map([3, 9, 15], peak_width=6)) < 0.4
    assert compute_second_word_confidence(create_attention_map([9, 3, 15])) < 0.1


@pytest.mark.parametrize("name", ["handwritten", "printed"])
def test_builtin_heads_file_has_matching_checkpoint_and_heads(name):
    head_config = AttentionHeadConfig.load(name)
    assert head_config.name.endswith(name)
    assert head_config.heads
