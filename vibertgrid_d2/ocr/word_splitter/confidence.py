"""Word confidence from the two failure indicators in Zítka's paper: diffuse and non-monotonic attention."""

from collections.abc import Sequence

import numpy as np

from vibertgrid_d2.ocr.word_splitter.attention_heads import Head, compute_peak_positions, estimate_token_starts

_WINDOW_RADIUS = 1.5  # in patch columns


def compute_word_confidences(attention: np.ndarray, heads: Sequence[Head], word_indices: np.ndarray) -> np.ndarray:
    """Return the [words] confidence of each word in [0, 1], which is the minimum over its tokens.

    Args:
        attention: [layers, heads, tokens, columns] attention weights.
        heads: The heads that locate the tokens.
        word_indices: [tokens] index of each token's word, in ascending order.
    """
    token_starts = estimate_token_starts(attention, heads)
    token_confidences = _compute_concentration(attention, heads, token_starts) * _compute_monotonicity(token_starts)
    if len(token_confidences) > 1:
        # Some heads attend to the previous token's position, which is undefined for the first token.
        token_confidences[0] = token_confidences[1]
    first_token_indices = np.flatnonzero(np.diff(word_indices, prepend=-1))
    return np.minimum.reduceat(token_confidences, first_token_indices)


def _compute_concentration(attention: np.ndarray, heads: Sequence[Head], token_starts: np.ndarray) -> np.ndarray:
    """Return the [tokens] attention mass near `token_starts`, discounted by the deviation of the heads' peaks."""
    column_centers = np.arange(attention.shape[-1]) + 0.5
    masses = []
    deviations = []
    for head in heads:
        head_attention = attention[head.layer, head.number]
        distances = np.abs(column_centers - token_starts[:, None] - head.offset)
        window = (_WINDOW_RADIUS + 0.5 - distances).clip(0, 1)
        masses.append((head_attention * window).sum(1))
        deviations.append(np.abs(compute_peak_positions(head_attention) - head.offset - token_starts))
    return np.mean(masses, axis=0) * np.exp(-np.mean(deviations, axis=0))


def _compute_monotonicity(token_starts: np.ndarray) -> np.ndarray:
    """Return [tokens] scores: 1 for a token between its neighbors, decaying with each column of backward movement."""
    backward_distances = (-np.diff(token_starts)).clip(0)
    from_previous = np.r_[0, backward_distances]
    to_next = np.r_[backward_distances, 0]
    return np.exp(-np.maximum(from_previous, to_next))
