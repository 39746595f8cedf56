"""Reading order: row by row, except that side-by-side paragraphs are read one after the other."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from vibertgrid_d2.ocr.geometry import NO_NEIGHBOR, compute_deskewed_boxes, find_right_neighbors
from vibertgrid_d2.structures import Word, stack_quads

# Vertical distances between phrase centers, in text heights.
_MAX_ROW_OFFSET = 0.55
_MAX_BLOCK_LINE_SPACING = 2.2


@dataclass(eq=False)
class _Phrase:
    """Adjacent words on one line, in deskewed coordinates."""

    words: list[Word]
    left: float
    right: float
    center_y: float
    height: float
    row_index: int = 0
    block_index: int = 0

    @property
    def anchors(self) -> tuple[float, float, float]:
        """The x coordinates by which phrases can be aligned: left, center and right."""
        return self.left, (self.left + self.right) / 2, self.right

    @property
    def is_caption(self) -> bool:
        return self.words[-1].text.endswith(":")

    @property
    def is_numeric(self) -> bool:
        text = "".join(word.text for word in self.words)
        digit_count = sum(map(str.isdigit, text))
        letter_count = sum(map(str.isalpha, text))
        return ":" not in text[1:] and digit_count >= letter_count


class _TailIndex:
    """The last phrases of the open blocks, sorted by each anchor so that a search does not visit all of them."""

    def __init__(self, tails: list[_Phrase]) -> None:
        self.tails = dict(enumerate(tails))
        anchors_by_kind = zip(*(tail.anchors for tail in tails), strict=True)
        self._entries_by_kind = [sorted(zip(anchors, self.tails, strict=True)) for anchors in anchors_by_kind]

    def pop_aligned(self, phrase: _Phrase) -> _Phrase | None:
        """Remove and return the most recent tail that is aligned with `phrase`, if any."""
        keys: set[int] = set()
        for anchor, entries in zip(phrase.anchors, self._entries_by_kind, strict=False):
            start = bisect_left(entries, (anchor - phrase.height,))
            end = bisect_left(entries, (anchor + phrase.height,))
            keys.update(key for _, key in entries[start:end])
        for key in sorted(keys, reverse=True):
            if key in self.tails and _is_aligned(phrase, self.tails[key]):
                return self.tails.pop(key)
        return None


def sort_in_reading_order(words: Sequence[Word]) -> list[Word]:
    """Return the words in reading order, with their `phrase`, `row` and `block` indices set.

    Args:
        words: The words of an upright page. Their order does not affect the result.
    """
    if not words:
        return []
    phrases = _group_into_phrases(sorted(words))
    rows = _group_into_rows(phrases)
    blocks = _group_into_blocks(rows)
    paragraphs = _split_into_paragraphs(rows, blocks)
    ordered_phrases = []
    for row in rows:
        for phrase in row:
            ordered_phrases += paragraphs.get(phrase, [])
    return [
        Word(word.text, word.quad, word.labels, phrase_index, phrase.row_index, phrase.block_index)
        for phrase_index, phrase in enumerate(ordered_phrases)
        for word in phrase.words
    ]


def _group_into_phrases(words: list[Word]) -> list[_Phrase]:
    boxes = compute_deskewed_boxes(stack_quads(words))
    neighbors = find_right_neighbors(boxes).tolist()
    lefts, _, rights, _ = boxes.T.tolist()
    center_ys = ((boxes[:, 1] + boxes[:, 3]) / 2).tolist()
    heights = np.maximum(boxes[:, 3] - boxes[:, 1], 1).tolist()
    start_indices = sorted(set(range(len(words))) - set(neighbors))
    phrases = []
    for start_index in start_indices:
        indices = [start_index]
        while neighbors[indices[-1]] != NO_NEIGHBOR:
            indices.append(neighbors[indices[-1]])
        phrase = _Phrase(
            words=[words[index] for index in indices],
            left=lefts[start_index],
            right=rights[indices[-1]],
            center_y=sum(center_ys[index] for index in indices) / len(indices),
            height=sum(heights[index] for index in indices) / len(indices),
        )
        phrases.append(phrase)
    return phrases


def _group_into_rows(phrases: list[_Phrase]) -> list[list[_Phrase]]:
    """Return rows from top to bottom, each sorted from left to right, and set each phrase's `row_index`."""
    rows: list[list[_Phrase]] = []
    for phrase in sorted(phrases, key=lambda phrase: phrase.center_y):
        if not rows or _is_below_row(phrase, rows[-1]):
            rows.append([])
        phrase.row_index = len(rows) - 1
        rows[-1].append(phrase)
    return [sorted(row, key=lambda phrase: phrase.left) for row in rows]


def _is_below_row(phrase: _Phrase, row: list[_Phrase]) -> bool:
    top_phrase = row[0]
    return phrase.center_y - top_phrase.center_y > _MAX_ROW_OFFSET * min(phrase.height, top_phrase.height)


def _group_into_blocks(rows: list[list[_Phrase]]) -> list[list[_Phrase]]:
    """Group aligned phrases of nearby rows, and set each phrase's `block_index`."""
    blocks: list[list[_Phrase]] = []
    tails: list[_Phrase] = []  # the last phrase of each block that can still be extended
    for row in rows:
        row_y = min(phrase.center_y for phrase in row)
        tails = [tail for tail in tails if row_y - tail.center_y < _MAX_BLOCK_LINE_SPACING * tail.height]
        tail_index = _TailIndex(tails)
        for phrase in row:
            aligned_tail = tail_index.pop_aligned(phrase)
            if aligned_tail is None:
                phrase.block_index = len(blocks)
                blocks.append([])
            else:
                phrase.block_index = aligned_tail.block_index
            blocks[phrase.block_index].append(phrase)
        tails = [*tail_index.tails.values(), *row]
    return blocks


def _is_aligned(phrase: _Phrase, phrase_above: _Phrase) -> bool:
    """Return whether two phrases are left-aligned, right-aligned or centered, within one text height."""
    left_offset = phrase.left - phrase_above.left
    right_offset = phrase.right - phrase_above.right
    center_offset = (left_offset + right_offset) / 2
    tolerance = min(phrase.height, phrase_above.height)
    return min(abs(left_offset), abs(right_offset), abs(center_offset)) < tolerance


def _split_into_paragraphs(rows: list[list[_Phrase]], blocks: list[list[_Phrase]]) -> dict[_Phrase, list[_Phrase]]:
    """Split blocks wherever column order would separate a caption or a table cell from the value to its right.

    Returns:
        The phrases of each paragraph, keyed by its first phrase.
    """
    is_numeric_block = [sum(phrase.is_numeric for phrase in block) > len(block) / 2 for block in blocks]
    captions = set()
    values = set()
    for row in rows:
        for left_phrase, right_phrase in pairwise(row):
            is_caption_and_value = left_phrase.is_caption and not right_phrase.is_caption
            if is_caption_and_value or is_numeric_block[right_phrase.block_index]:
                captions.add(left_phrase)
                values.add(right_phrase)

    paragraphs: dict[_Phrase, list[_Phrase]] = {}
    for block, is_numeric in zip(blocks, is_numeric_block, strict=True):
        paragraph: list[_Phrase] = []
        for phrase in block:
            is_paired = phrase in captions or phrase in values
            if not paragraph or is_numeric or is_paired or paragraph[-1] in captions:
                paragraph = []
                paragraphs[phrase] = paragraph
            paragraph.append(phrase)
    return paragraphs
