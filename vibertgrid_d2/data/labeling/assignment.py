"""Assignment of int8 word labels from the occurrences of a value."""

from collections.abc import Sequence

import numpy as np

from vibertgrid_d2.data.labeling.matcher import Occurrence
from vibertgrid_d2.fields.schema import AMOUNT
from vibertgrid_d2.structures import IGNORED, NEGATIVE, POSITIVE


def select_occurrence(occurrences: Sequence[Occurrence], caption_scores: Sequence[float], kind: str) -> Occurrence:
    """Select the occurrence to label positive.

    Plain integers rank last, and the caption score is the next criterion. A tie resolves to the last occurrence of an
    amount, because a total follows its addends, and to the first occurrence of any other kind.

    Args:
        occurrences: At least one occurrence, in document order.
        caption_scores: The score of each occurrence's caption.
        kind: The field's kind.
    """
    sort_keys = []
    for index, (occurrence, caption_score) in enumerate(zip(occurrences, caption_scores, strict=True)):
        tiebreaker = index if kind == AMOUNT else -index
        sort_keys.append((not occurrence.is_plain_integer, round(caption_score, 2), tiebreaker))
    best_index = sort_keys.index(max(sort_keys))
    return occurrences[best_index]


def assign_labels(
    labels: Sequence[np.ndarray], field_index: int, selected: Occurrence, occurrences: Sequence[Occurrence]
) -> None:
    """Write the labels of one field in place. Words outside all occurrences are labeled `NEGATIVE`.

    Args:
        labels: A [words, fields] array for each page.
        field_index: The column to write.
        selected: The occurrence to label `POSITIVE`.
        occurrences: The occurrences of the same value. Their words are labeled `IGNORED`, unless in `selected`.
    """
    for page_labels in labels:
        page_labels[:, field_index] = NEGATIVE
    for occurrence in occurrences:
        for page_index, word_index in occurrence.word_indices:
            labels[page_index][word_index, field_index] = IGNORED
    for page_index, word_index in selected.word_indices:
        labels[page_index][word_index, field_index] = POSITIVE
