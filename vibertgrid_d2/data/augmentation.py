"""Label-preserving augmentation of training pages. Changes to the text are not rendered into the image."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress, groupby
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from vibertgrid_d2.encoding.page_encoder import get_image_scale
from vibertgrid_d2.fields.ocr_errors import CONFUSABLE_LETTER_BY_DIGIT, OCR_CONFUSIONS
from vibertgrid_d2.fields.schema import TEXT, FieldSpec
from vibertgrid_d2.fields.text import JoinedText, normalize_text
from vibertgrid_d2.ocr.line_splitting import split_word
from vibertgrid_d2.postprocessing.grouping import group_words
from vibertgrid_d2.structures import IGNORED, NEGATIVE, POSITIVE, Page, Word, merge_quads, quads_to_boxes, stack_quads

_WHITE = (255, 255, 255)
_CONTEXT_RADIUS = 2.5  # vertical distance from a value, in median word heights, that can contain its caption
# Reversed, so that each digit maps to the first letter that is listed for it.
_OCR_SUBSTITUTIONS = OCR_CONFUSIONS | CONFUSABLE_LETTER_BY_DIGIT | {".": ",", ",": "."}


class Example(NamedTuple):
    """A training example.

    Attributes:
        page: A page with N words.
        labels: [N, F] labels for the F fields.
    """

    page: Page
    labels: np.ndarray

    def replace_words(self, words: Sequence[Word]) -> "Example":
        """Return a copy with other words and the same labels.

        Args:
            words: The N new words.
        """
        return self._replace(page=replace(self.page, words=words))


@dataclass(frozen=True)
class Augmentation:
    """The augmentation pipeline. The attribute names are the lower-cased `VIBERTGRID.AUGMENT` config keys.

    Attributes:
        swapped_values: Probability that a text field's value is replaced with the value from another page.
        borrowed_words: Mean probability that a word is replaced with a similar word from another page.
        misread_words: Mean probability that a word gets a simulated OCR error.
        dropped_rows: Mean probability that a row far from every value is removed.
        skew: Maximum rotation angle in degrees.
    """

    swapped_values: float = 0
    borrowed_words: float = 0
    misread_words: float = 0
    dropped_rows: float = 0
    skew: float = 0

    def __call__(
        self, example: Example, sample_source: Callable[[], Example], fields: Sequence[FieldSpec], rng: Generator
    ) -> Example:
        """Return an augmented example.

        Each mean probability is multiplied by a per-page factor from 0 to 2, so some pages are almost unchanged.

        Args:
            example: The example to augment, with its image. It is not modified.
            sample_source: Returns a random example to copy text from.
            fields: The field of each label column.
            rng: The random number generator.
        """
        mean_probabilities = [self.dropped_rows, self.borrowed_words, self.misread_words]
        factors = rng.uniform(0, 2, len(mean_probabilities))
        drop_probability, borrow_probability, misread_probability = factors * mean_probabilities
        is_text_field = np.array([spec.kind == TEXT for spec in fields])

        if drop_probability > 0:
            example = drop_rows(example, drop_probability, rng)
        should_swap = is_text_field & (rng.random(len(fields)) < self.swapped_values)
        for field_index in np.flatnonzero(should_swap).tolist():
            example = swap_value(example, sample_source(), field_index)
        if borrow_probability > 0:
            example = borrow_words(example, sample_source(), is_text_field, borrow_probability, rng)
        example = misread_words(example, misread_probability, rng)
        if self.skew:
            example = rotate_page(example, rng.uniform(-self.skew, self.skew))
        return example


def _get_value_context_mask(example: Example) -> np.ndarray:
    """Return an [N] mask of the words at about the height of a value or its duplicates, which includes captions."""
    boxes = quads_to_boxes(stack_quads(example.page.words))
    center_ys = boxes[:, 1::2].mean(1)
    radius = _CONTEXT_RADIUS * np.median(boxes[:, 3] - boxes[:, 1])
    is_labeled_field = (example.labels != IGNORED).any(0)
    # In a labeled field, IGNORED marks the duplicate occurrences of the value.
    is_value_word = (example.labels[:, is_labeled_field] != NEGATIVE).any(1)
    value_ys = np.sort(center_ys[is_value_word])
    range_starts = value_ys.searchsorted(center_ys - radius)
    range_ends = value_ys.searchsorted(center_ys + radius, side="right")
    return range_starts < range_ends


def drop_rows(example: Example, probability: float, rng: Generator) -> Example:
    """Remove random rows from the words and the image, except rows near a value. A page is never left empty.

    Args:
        example: The example to augment, with its image.
        probability: The probability of removing each eligible row.
        rng: The random number generator.
    """
    page, labels = example
    word_rows = np.array([word.row for word in page.words])
    is_row_retained = rng.random(word_rows.max() + 1) >= probability
    context_rows = word_rows[_get_value_context_mask(example)]
    keep_mask = is_row_retained[word_rows] | np.isin(word_rows, context_rows)
    if keep_mask.all() or not keep_mask.any():
        return example

    assert page.image is not None
    image = page.image.copy()
    dropped_quads = stack_quads(page.words)[~keep_mask] * get_image_scale(page)
    for quad in dropped_quads.round().astype(np.int32):
        cv2.fillConvexPoly(image, quad, _WHITE)
    words = list(compress(page.words, keep_mask))
    return Example(replace(page, image=image, words=words), labels[keep_mask])


def swap_value(example: Example, source_example: Example, field_index: int) -> Example:
    """Replace the value of one field, line by line, with its value in another example.

    The example is returned unchanged if either value is missing, is repeated or overlaps another field, or if the
    source value has fewer words than the target value has lines.

    Args:
        example: The example to augment.
        source_example: The example that supplies the new value.
        field_index: The label column of the field.
    """
    target_lines = _find_value_lines(example, field_index)
    source_lines = _find_value_lines(source_example, field_index)
    source_indices = [index for line in source_lines for index in line]
    if not target_lines or len(source_indices) < len(target_lines):
        return example
    if len(source_lines) != len(target_lines):
        source_lines = [line.tolist() for line in np.array_split(source_indices, len(target_lines))]

    words = list(example.page.words)
    labels = list(example.labels)
    line_pairs = list(zip(target_lines, source_lines, strict=True))
    # In reverse order, so that a change in word count does not shift the lines that remain to be replaced.
    for target_line, source_line in reversed(line_pairs):
        span = slice(target_line[0], target_line[-1] + 1)
        source_text = JoinedText(source_example.page.words, source_line).get_substring()
        new_words = _replace_text(words[span], source_text)
        words[span] = new_words
        labels[span] = [labels[span.start]] * len(new_words)
    return Example(replace(example.page, words=words), np.array(labels))


def _find_value_lines(example: Example, field_index: int) -> list[list[int]]:
    """Return the word indices of each line of a value, or [] unless it is unique and overlaps no other field."""
    words = example.page.words
    is_positive = example.labels == POSITIVE
    value_indices = np.flatnonzero(is_positive[:, field_index]).tolist()
    overlaps_other_field = is_positive[value_indices].sum() > len(value_indices)
    if len(group_words(words, value_indices)) != 1 or overlaps_other_field:
        return []
    runs = groupby(range(len(words)), key=lambda index: (is_positive[index, field_index], words[index].phrase))
    return [list(indices) for (is_value, _), indices in runs if is_value]


def _replace_text(line_words: Sequence[Word], text: str) -> list[Word]:
    """Split `text` into words that together cover the same quad as `line_words`."""
    first_word = line_words[0]
    line_quad = merge_quads(first_word.quad, line_words[-1].quad)
    new_words = split_word(first_word._replace(text=text, quad=line_quad))
    return [new_words[0]._replace(joined=first_word.joined), *new_words[1:]]


def borrow_words(
    example: Example, source_example: Example, is_text_field: np.ndarray, probability: float, rng: Generator
) -> Example:
    """Replace random words with words from another example that have the same word shape and labels.

    Words that occur in both examples add no variety and are not replaced.

    Args:
        example: The example to augment.
        source_example: The example that supplies the replacements.
        is_text_field: [F] mask of the fields of type `TEXT`.
        probability: The probability of replacing each eligible word.
        rng: The random number generator.
    """
    target_vocabulary = {normalize_text(word.text) for word in example.page.words}
    source_vocabulary = {normalize_text(word.text) for word in source_example.page.words}
    common_vocabulary = target_vocabulary & source_vocabulary

    replacements_by_key = defaultdict(list)
    for index, key in _find_replaceable_words(source_example, is_text_field, common_vocabulary):
        replacements_by_key[key].append(source_example.page.words[index].text)

    words = list(example.page.words)
    for index, key in _find_replaceable_words(example, is_text_field, common_vocabulary):
        replacements = replacements_by_key[key]
        if rng.random() < probability and replacements:
            replacement = replacements[rng.choice(len(replacements))]
            words[index] = words[index]._replace(text=replacement)
    return example.replace_words(words)


def _find_replaceable_words(
    example: Example, is_text_field: np.ndarray, excluded_texts: set[str]
) -> Iterator[tuple[int, Hashable]]:
    """Yield the index and the (word shape, labels) key of each word in a text value or far from every value.

    This excludes amount values, date values and captions.
    """
    is_positive = example.labels == POSITIVE
    is_in_text_value = is_positive.any(1) & ~is_positive[:, ~is_text_field].any(1)
    is_replaceable = is_in_text_value | ~_get_value_context_mask(example)
    for index in np.flatnonzero(is_replaceable).tolist():
        text = example.page.words[index].text
        if normalize_text(text) not in excluded_texts:
            yield index, (_get_word_shape(text), is_positive[index].tobytes())


def _get_word_shape(text: str) -> str:
    """Replace each run of letters with `a` and each digit with `9`."""
    collapsed_text = re.sub(r"[^\W\d_]+", "a", text)
    return re.sub(r"\d", "9", collapsed_text)


def misread_words(example: Example, probability: float, rng: Generator) -> Example:
    """Simulate OCR errors: substitute a confusable character for one character, or delete it if there is none.

    Args:
        example: The example to augment.
        probability: The probability of changing each word. A word is never left empty.
        rng: The random number generator.
    """
    words = list(example.page.words)
    for index in np.flatnonzero(rng.random(len(words)) < probability):
        text = words[index].text
        position = rng.integers(len(text))
        substitute = _OCR_SUBSTITUTIONS.get(text[position], "")
        misread_text = text[:position] + substitute + text[position + 1 :]
        if misread_text:
            words[index] = words[index]._replace(text=misread_text)
    return example.replace_words(words)


def rotate_page(example: Example, degrees: float) -> Example:
    """Rotate the image and the words about the page center, unless a word's center would leave the page.

    Args:
        example: The example to augment, with its image.
        degrees: The counterclockwise rotation angle.
    """
    page = example.page
    assert page.image is not None
    image_height, image_width = page.image.shape[:2]
    image_size = (image_width, image_height)
    image_scale = get_image_scale(page)
    affine_matrix = cv2.getRotationMatrix2D((image_width / 2, image_height / 2), degrees, 1)

    image_quads = stack_quads(page.words) * image_scale
    rotated_quads = image_quads @ affine_matrix[:, :2].T + affine_matrix[:, 2]
    centers = rotated_quads.mean(1)
    if (centers < 0).any() or (centers > image_size).any():
        return example

    page_quads = rotated_quads.clip(0, image_size) / image_scale
    words = [word._replace(quad=tuple(quad.flat)) for word, quad in zip(page.words, page_quads, strict=True)]
    image = cv2.warpAffine(page.image, affine_matrix, image_size, borderValue=_WHITE)
    return example._replace(page=replace(page, image=image, words=words))
