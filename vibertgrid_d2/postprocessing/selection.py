"""Selection of a field's words from their scores."""

from collections.abc import Sequence
from itertools import compress, groupby, pairwise

import numpy as np

from vibertgrid_d2.fields.schema import TEXT
from vibertgrid_d2.fields.text import has_digit
from vibertgrid_d2.structures import Word

SCORE_THRESHOLD = 0.5

_SCORE_EPSILON = 1e-7
# Penalties, in logits, for a text value that starts or ends inside a phrase.
_BOUNDARY_PENALTY = 2.0
_NUMBER_BOUNDARY_PENALTY = 1.0  # next to a number, as in `Invoice 4711`
_CAPTION_SUFFIXES = (":", "#")


def select_words(words: Sequence[Word], scores: np.ndarray, kind: str) -> tuple[list[int], list[int]]:
    """Select the words of one field.

    Amounts and dates use `SCORE_THRESHOLD` alone. Names and addresses usually span entire phrases, so for a text field
    a penalty on boundaries inside a phrase gives a word with an uncertain score the label of its neighbors.

    Args:
        words: The words of the page, in reading order.
        scores: [words] scores for the field, from 0 to 1.
        kind: The field's kind.

    Returns:
        The selected word indices, and the rejected ones: words that reach the threshold in a phrase from which no word
        is selected.
    """
    positive_indices = np.flatnonzero(scores >= SCORE_THRESHOLD).tolist()
    if kind != TEXT or not positive_indices:
        return positive_indices, []

    logits = compute_logits(scores)
    selected_indices: list[int] = []
    rejected_indices: list[int] = []
    for _, group in groupby(positive_indices, key=lambda index: words[index].phrase):
        phrase_positive_indices = list(group)
        first_index = phrase_positive_indices[0]
        phrase_range = get_phrase_range(words, first_index)
        penalties = [_get_boundary_penalty(words[left], words[right]) for left, right in pairwise(phrase_range)]
        is_selected = _run_viterbi(logits[phrase_range].tolist(), penalties)
        is_identifier = len(phrase_positive_indices) == 1 and has_digit(words[first_index].text)
        if not any(is_selected):
            rejected_indices.extend(phrase_positive_indices)
        elif is_identifier:  # not extended to its neighbors
            selected_indices.append(first_index)
        else:
            selected_indices.extend(compress(phrase_range, is_selected))
    return selected_indices, rejected_indices


def compute_logits(scores: np.ndarray) -> np.ndarray:
    """Convert probabilities to finite logits.

    Args:
        scores: Probabilities of any shape.

    Returns:
        float64 logits of the same shape.
    """
    scores = np.minimum(np.maximum(scores, _SCORE_EPSILON, dtype=float), 1 - _SCORE_EPSILON)
    return np.log(scores / (1 - scores))


def get_phrase_range(words: Sequence[Word], index: int) -> range:
    """Return the indices of the phrase that contains `words[index]`."""
    phrase = words[index].phrase
    start = index
    while start > 0 and words[start - 1].phrase == phrase:
        start -= 1
    end = index + 1
    while end < len(words) and words[end].phrase == phrase:
        end += 1
    return range(start, end)


def _get_boundary_penalty(left_word: Word, right_word: Word) -> float:
    is_next_to_caption = left_word.text.endswith(_CAPTION_SUFFIXES) or right_word.text.endswith(_CAPTION_SUFFIXES)
    if right_word.joined or is_next_to_caption:
        return 0.0
    if has_digit(left_word.text) or has_digit(right_word.text):
        return _NUMBER_BOUNDARY_PENALTY
    return _BOUNDARY_PENALTY


def _run_viterbi(logits: list[float], penalties: list[float]) -> list[bool]:
    """Return the selection mask that maximizes the sum of selected `logits` minus the `penalties` at its boundaries."""
    # With two states, only the margin of the selected state over the unselected state is needed for each word.
    score_margins = [logits[0]]
    for logit, penalty in zip(logits[1:], penalties, strict=True):
        clipped_margin = min(max(score_margins[-1], -penalty), penalty)
        score_margins.append(logit + clipped_margin)

    reversed_mask = [score_margins[-1] >= 0]
    for margin, penalty in zip(reversed(score_margins[:-1]), reversed(penalties), strict=True):
        transition_margin = penalty if reversed_mask[-1] else -penalty
        reversed_mask.append(margin + transition_margin >= 0)
    return reversed_mask[::-1]
