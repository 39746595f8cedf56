"""Generation of field candidates from the word scores of one page."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from vibertgrid_d2.fields.mention import Mention
from vibertgrid_d2.fields.schema import TEXT
from vibertgrid_d2.fields.text import JoinedText, has_digit, normalize_text
from vibertgrid_d2.postprocessing.grouping import group_words
from vibertgrid_d2.postprocessing.selection import compute_logits, select_words
from vibertgrid_d2.postprocessing.value_search import ValueSearch, ValueSpan
from vibertgrid_d2.structures import Field, Page, compute_enclosing_box


@dataclass(frozen=True)
class Candidate:
    """One possible prediction for a field.

    Attributes:
        field: The prediction. If `mention` is set, its value is not resolved yet.
        is_parsed: Whether the text has the format of the field's kind.
        logit: The combined logit of its words.
        mention: The amount or date. Resolving its value requires the conventions of the whole document.
    """

    field: Field
    is_parsed: bool
    logit: float
    mention: Mention | None = None


def generate_candidates(page: Page, scores: np.ndarray, kind: str) -> Iterator[Candidate]:
    """Generate the candidates for one field on one page.

    Args:
        page: The page.
        scores: [words] scores for the field, from 0 to 1.
        kind: The field's kind.

    Yields:
        The candidates, unranked.
    """
    selected_indices, rejected_indices = select_words(page.words, scores, kind)
    # Rejected words are grouped separately, so they remain available as alternatives.
    groups = group_words(page.words, selected_indices) + group_words(page.words, rejected_indices)
    value_search = ValueSearch(page, scores, kind)
    for group in groups:
        if kind == TEXT:
            yield from _create_text_candidates(page, group, scores)
        else:
            yield from _create_value_candidates(page, group, scores, kind, value_search.find_values(group))


def _create_text_candidates(page: Page, group: list[int], scores: np.ndarray) -> list[Candidate]:
    """Return one candidate for the words in `group`, or none if they are only punctuation."""
    text = JoinedText(page.words, group).get_substring()
    if not normalize_text(text):
        return []
    field = _create_field(page, text, group, scores, scored_indices=group)
    positive_logits = compute_logits(scores[group]).clip(0)
    return [Candidate(field, is_parsed=True, logit=positive_logits.sum())]


def _create_value_candidates(
    page: Page, group: list[int], scores: np.ndarray, kind: str, spans: list[ValueSpan]
) -> list[Candidate]:
    """Return a candidate for each of the `spans` that overlap `group`, or else one without a value."""
    candidates = []
    for text, word_indices, mention in spans:
        # A currency word is labeled less reliably than digits, and does not indicate which number is the value.
        digit_indices = [index for index in word_indices if has_digit(page.words[index].text)]
        field = _create_field(page, text, word_indices, scores, scored_indices=digit_indices)
        logit = compute_logits(scores[digit_indices]).max()
        candidates.append(Candidate(field, is_parsed=True, logit=logit, mention=mention))
    if candidates:
        return candidates

    text = JoinedText(page.words, group).get_substring()
    if not has_digit(text):
        return []
    field = _create_field(page, text, group, scores, scored_indices=group)
    field = replace(field, value=None, reason=f"the text does not read as any {kind}")
    return [Candidate(field, is_parsed=False, logit=compute_logits(scores[group]).max())]


def _create_field(
    page: Page, text: str, word_indices: list[int], scores: np.ndarray, scored_indices: list[int]
) -> Field:
    """Create a field whose box encloses `word_indices` and whose confidence is the mean score of `scored_indices`."""
    box = page.to_source_box(compute_enclosing_box(page.words[index].box for index in word_indices))
    word_scores = scores[scored_indices]
    adjacent_indices = {index + step for index in word_indices for step in (-1, 1)} - set(word_indices)
    neighbor_scores = scores[[index for index in adjacent_indices if 0 <= index < len(scores)]]
    # `Postprocessor` appends the remaining `ConfidenceFeatures`, which depend on the other candidates.
    logits = compute_logits(np.array([word_scores.min(), neighbor_scores.max(initial=0)]))
    confidence = float(word_scores.mean())
    return Field(text, text, confidence, page.number, box, confidence_features=tuple(logits.tolist()))
