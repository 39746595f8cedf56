"""Spatial grouping of a field's selected words into candidates."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby

from vibertgrid_d2.fields.text import normalize_text
from vibertgrid_d2.structures import Box, Word, compute_enclosing_box

_MAX_SKIPPED_WORDS = 2  # unselected words between two selected words of one segment
_MAX_COMPARED_SEGMENTS = 8  # a new segment is compared with this many of a group's last segments
_MAX_OPEN_GROUPS = 32  # side by side; it keeps the time linear in a long row
_REPEAT_PREFIX_LENGTH = 16  # a segment that repeats this many leading characters of a value starts a new candidate
# Gaps inside one value, in text heights. The vertical gap allows one unrelated line between two lines of the value.
_MAX_HORIZONTAL_GAP = 3.0
_MAX_VERTICAL_GAP = 2.5


@dataclass
class _Segment:
    """Consecutive words of one phrase."""

    word_indices: list[int]
    row: int
    block: int
    box: Box
    text_height: float

    def is_adjacent(self, previous: "_Segment") -> bool:
        """Return whether this segment is close enough to `previous` to belong to the same value."""
        is_line_wrap = self.block == previous.block and self.word_indices[0] == previous.word_indices[-1] + 1
        if is_line_wrap:
            return True
        text_height = max(self.text_height, previous.text_height)
        horizontal_gap = max(self.box[0] - previous.box[2], previous.box[0] - self.box[2])
        if self.row == previous.row:
            return horizontal_gap < _MAX_HORIZONTAL_GAP * text_height
        vertical_gap = max(self.box[1] - previous.box[3], previous.box[1] - self.box[3])
        return horizontal_gap < text_height and vertical_gap < _MAX_VERTICAL_GAP * text_height


@dataclass
class _Group:
    """The segments of one value in any order, and the last `_MAX_COMPARED_SEGMENTS` of them by position."""

    segments: list[_Segment]
    last_segments: list[_Segment]


def group_words(words: Sequence[Word], selected_indices: Sequence[int]) -> list[list[int]]:
    """Group selected words by proximity.

    Args:
        words: All words of the page, in reading order.
        selected_indices: The ascending indices of the words to group.

    Returns:
        The word indices of each group, by row and then from left to right.
    """
    closed_groups: list[_Group] = []
    open_groups: list[_Group] = []
    for segment in sorted(_build_segments(words, selected_indices), key=_get_position):
        adjacent_groups = [_Group([segment], [segment])]
        unmerged_groups = []
        for group in open_groups:
            if any(map(segment.is_adjacent, reversed(group.last_segments))):
                adjacent_groups.append(group)
            elif _is_out_of_range(group.last_segments[-1], segment):
                closed_groups.append(group)
            else:
                unmerged_groups.append(group)
        open_groups = [*unmerged_groups, _merge_groups(adjacent_groups)]
        if len(open_groups) > _MAX_OPEN_GROUPS:
            closed_groups.append(open_groups.pop(0))
    return [
        indices
        for group in closed_groups + open_groups
        for indices in _split_repeats(words, sorted(group.segments, key=_get_position))
    ]


def _merge_groups(groups: list[_Group]) -> _Group:
    """Merge `groups` into the largest of them, so that a growing group is not copied."""
    *smaller_groups, largest_group = sorted(groups, key=lambda group: len(group.segments))
    for group in smaller_groups:
        largest_group.segments += group.segments
        largest_group.last_segments += group.last_segments
    largest_group.last_segments = sorted(largest_group.last_segments, key=_get_position)[-_MAX_COMPARED_SEGMENTS:]
    return largest_group


def _build_segments(words: Sequence[Word], selected_indices: Sequence[int]) -> list[_Segment]:
    segments = []
    for _, phrase_indices in groupby(selected_indices, key=lambda index: words[index].phrase):
        for word_indices in _fill_gaps(list(phrase_indices)):
            first_word = words[word_indices[0]]
            boxes = [words[index].box for index in word_indices]
            text_height = max(bottom - top for _, top, _, bottom in boxes)
            box = compute_enclosing_box(boxes)
            segments.append(_Segment(word_indices, first_word.row, first_word.block, box, text_height))
    return segments


def _fill_gaps(indices: list[int]) -> list[list[int]]:
    """Split `indices` into consecutive runs. Short gaps are filled, because a value is contiguous within a line."""
    runs = [[indices[0]]]
    for index in indices[1:]:
        gap_start = runs[-1][-1] + 1
        if index - gap_start <= _MAX_SKIPPED_WORDS:
            runs[-1].extend(range(gap_start, index + 1))
        else:
            runs.append([index])
    return runs


def _split_repeats(words: Sequence[Word], segments: list[_Segment]) -> list[list[int]]:
    """Split a group where its text repeats, so that a value printed twice on adjacent lines gives two candidates."""
    texts = ["".join(normalize_text(words[index].text) for index in segment.word_indices) for segment in segments]
    group_text = "".join(texts)
    start_offsets = accumulate(map(len, texts[:-1]), initial=0)
    groups: list[list[int]] = [[]]
    for segment, offset in zip(segments, start_offsets, strict=True):
        prefix = group_text[: min(offset, _REPEAT_PREFIX_LENGTH)]
        if prefix and group_text.startswith(prefix, offset):
            groups.append([])
        groups[-1] += segment.word_indices
    return groups


def _get_position(segment: _Segment) -> tuple[int, float]:
    return segment.row, segment.box[0]


def _is_out_of_range(last_segment: _Segment, segment: _Segment) -> bool:
    """Return whether `segment` is so far below `last_segment` that no later segment can extend its group."""
    vertical_gap = segment.box[1] - last_segment.box[3]
    return vertical_gap > 2 * _MAX_VERTICAL_GAP * max(last_segment.text_height, segment.text_height)
