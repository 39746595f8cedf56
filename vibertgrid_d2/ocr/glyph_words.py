"""Grouping of a PDF's glyphs into words, by their positions, sizes and angles."""

import re
import statistics
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np

from vibertgrid_d2.io.pdf_glyphs import EXPLICIT_SPACE, GUESSED_SPACE, NO_SPACE, decode_code_points
from vibertgrid_d2.ocr.geometry import NO_NEIGHBOR, find_right_neighbors
from vibertgrid_d2.structures import Word

# Distances along and across the baseline, in ems.
_MAX_ROUNDING_GAP = 0.01
_MAX_TIGHT_GAP = 0.04
_MAX_KERNING_GAP = 0.13  # about half of a space
_MAX_UNSPACED_GAP = 0.5  # where PDFium sees no space, as with the character spacing operator
_MAX_OVERLAP = 0.3
_MAX_LETTER_SPACING = 0.65
_MAX_BASELINE_SHIFT = 0.12
_MAX_SUPERSCRIPT_GAP = 0.35

_MIN_LETTER_SPACED_COUNT = 4  # fewer single glyphs in a row can be words
_MAX_SUPERSCRIPT_SCALE = 0.85
_MAX_SKEW_DEGREES = 15  # beyond it, text is diagonal
_MIN_OVERPRINTED_FRACTION = 0.6
_MAX_OVERPRINT_SCALE = 1.5
# Digits without a fractional part, optionally grouped, and optionally followed by the decimal mark.
_WHOLE_AMOUNT_PATTERN = re.compile(r"\D*(?:\d+|\d{1,3}(?:[.,'’]\d{2,3})*(?P<separator>[.,'’])\d{3})(?P<mark>[.,]?)")
_CENTS_PATTERN = re.compile(r"\d\d(?![\d.,)])\D*")


class GlyphWord(NamedTuple):
    """A word, and the glyphs that it consists of."""

    word: Word
    glyph_indices: list[int]
    is_watermark: bool


@dataclass(slots=True)
class _Run:
    """Adjacent glyphs, in coordinates in which their baseline is horizontal."""

    glyph_indices: list[int]
    text: str
    left: float
    top: float
    right: float
    bottom: float
    baseline: float
    size: float
    font: int
    space_before: int
    start_index: int  # in PDFium's text
    end_index: int
    space_after: int
    is_string: bool  # several glyphs of one text object, as opposed to glyphs that are positioned one by one

    def extend(self, other: "_Run", separator: str = "") -> None:
        self.glyph_indices += other.glyph_indices
        is_right_to_left = _is_right_to_left(self.text[0]) and _is_right_to_left(other.text[0])
        self.text = other.text + self.text if is_right_to_left else self.text + separator + other.text
        self.top = min(self.top, other.top)
        self.right = max(self.right, other.right)
        self.bottom = max(self.bottom, other.bottom)
        self.end_index = other.end_index
        self.space_after = other.space_after
        if other.size > self.size:
            self.size = other.size
            self.baseline = other.baseline


def build_words(glyphs: np.ndarray) -> list[GlyphWord]:
    """Group glyphs into words. Of words that are printed on top of each other, the last one is kept.

    Args:
        glyphs: [N] array of `GLYPH_DTYPE`.

    Returns:
        The words in pixel coordinates. Diagonal words are watermarks, unless the page has no other text.
    """
    degrees = np.round(np.degrees(glyphs["angle"])).astype(int) % 360
    is_diagonal = np.abs((degrees + 45) % 90 - 45) > _MAX_SKEW_DEGREES
    words = []
    for direction in np.unique(degrees):
        indices = np.flatnonzero(degrees == direction)
        is_watermark = bool(is_diagonal[indices[0]] and not is_diagonal.all())
        angle = glyphs["angle"][indices[0]]
        rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]).round(12)
        runs = _split_into_runs(glyphs[indices], indices, rotation)
        if np.ptp(glyphs["layer"][indices]) > 0:
            runs = _remove_overprinted_runs(runs, glyphs)
        runs = _join_runs(_link_into_lines(runs))
        boxes = np.array([(run.left, run.top, run.right, run.bottom) for run in runs])
        quads = boxes[:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(-1, 4, 2) @ rotation.T
        for run, quad in zip(runs, quads.reshape(-1, 8).tolist(), strict=True):
            words.append(GlyphWord(Word(run.text, tuple(quad)), run.glyph_indices, is_watermark))
    return words


def _is_right_to_left(character: str) -> bool:
    return unicodedata.bidirectional(character) in ("R", "AL")


def _compute_upright_boxes(glyphs: np.ndarray, rotation: np.ndarray) -> np.ndarray:
    """Return the [N, 4] boxes of the glyphs after the [2, 2] `rotation` that makes them upright."""
    centers = (glyphs["box"][:, :2] + glyphs["box"][:, 2:]) / 2 @ rotation
    half_sizes = (glyphs["box"][:, 2:] - glyphs["box"][:, :2]) / 2
    if np.abs(rotation).min() < 1e-3:
        half_sizes = half_sizes @ np.abs(rotation)
    else:  # the box encloses a rotated rectangle that starts at the origin
        half_widths = np.abs(centers[:, 0] - glyphs["origin"] @ rotation[:, 0])
        half_heights = half_sizes.sum(1) / np.abs(rotation[0]).sum() - half_widths
        half_sizes = np.stack([half_widths, np.abs(half_heights)], axis=1)
    return np.concatenate([centers - half_sizes, centers + half_sizes], axis=1)


def _split_into_runs(glyphs: np.ndarray, glyph_indices: np.ndarray, rotation: np.ndarray) -> list[_Run]:
    """Split glyphs of one direction wherever PDFium's order does not certainly continue a word."""
    boxes = _compute_upright_boxes(glyphs, rotation)
    baselines = glyphs["origin"] @ rotation[:, 1]
    previous = glyphs[:-1]
    current = glyphs[1:]
    sizes = np.maximum(previous["size"], current["size"])
    gaps = (boxes[1:, 0] - boxes[:-1, 2]) / sizes
    backward_gaps = (boxes[:-1, 0] - boxes[1:, 2]) / sizes  # for right-to-left scripts
    is_same_style = np.abs(np.diff(baselines)) < _MAX_BASELINE_SHIFT * sizes
    is_same_style &= np.minimum(previous["size"], current["size"]) > _MAX_SUPERSCRIPT_SCALE * sizes
    is_same_object = previous["paint_order"] == current["paint_order"]
    is_continued = (np.diff(glyphs["index"]) == 1) & (current["space_before"] == NO_SPACE)
    # PDFium's order is reliable only within a text object.
    is_adjacent = is_same_style & (gaps < _MAX_TIGHT_GAP) & (gaps > -_MAX_OVERLAP)
    is_continued &= np.where(is_same_object, np.maximum(gaps, backward_gaps) < _MAX_UNSPACED_GAP, is_adjacent)
    starts = np.flatnonzero(np.r_[True, ~is_continued])
    ends = np.r_[starts[1:], len(glyphs)]
    attributes = zip(
        *np.minimum.reduceat(boxes[:, :2], starts).T.tolist(),
        *np.maximum.reduceat(boxes[:, 2:], starts).T.tolist(),
        baselines[starts].tolist(),
        *(glyphs[name][starts].tolist() for name in ("size", "font", "space_before", "index")),
        (glyphs["index"][ends - 1] + 1).tolist(),
        glyphs["space_after"][ends - 1].tolist(),
        ((ends - starts > 1) & (glyphs["paint_order"][starts] == glyphs["paint_order"][ends - 1])).tolist(),
        strict=True,
    )
    code_points = glyphs["code_point"].tolist()
    indices = glyph_indices.tolist()
    return [
        _Run(indices[start:end], decode_code_points(code_points[start:end]), *run_attributes)
        for start, end, run_attributes in zip(starts.tolist(), ends.tolist(), attributes, strict=True)
    ]


def _remove_overprinted_runs(runs: list[_Run], glyphs: np.ndarray) -> list[_Run]:
    """Remove the runs that later text of a similar size covers, such as the first copy of a simulated bold."""
    first_indices = [run.glyph_indices[0] for run in runs]
    outline_boxes = glyphs["outline_box"][[index for run in runs for index in run.glyph_indices]]
    outline_boxes = outline_boxes.clip(
        0, 2 * glyphs["box"].reshape(-1, 2, 2).mean(1).max()
    )  # the centers are on the page
    starts = np.cumsum([0] + [len(run.glyph_indices) for run in runs[:-1]])
    boxes = np.c_[
        np.minimum.reduceat(outline_boxes[:, :2], starts), np.maximum.reduceat(outline_boxes[:, 2:], starts) + 1
    ]
    boxes = boxes.astype(int)
    painted_sizes = np.zeros(boxes[:, :1:-1].max(0), np.float32)
    kept_runs = []
    for run_index in np.argsort(-glyphs["paint_order"][first_indices], kind="stable").tolist():
        run = runs[run_index]
        left, top, right, bottom = boxes[run_index].tolist()
        region = painted_sizes[top:bottom, left:right]
        is_covered = (region > run.size / _MAX_OVERPRINT_SCALE) & (region < run.size * _MAX_OVERPRINT_SCALE)
        if np.count_nonzero(is_covered) <= _MIN_OVERPRINTED_FRACTION * region.size:
            region[:] = run.size
            kept_runs.append(run)
    return kept_runs


def _link_into_lines(runs: list[_Run]) -> list[list[_Run]]:
    boxes = np.array([(run.left, run.baseline - 0.8 * run.size, run.right, run.baseline) for run in runs])
    neighbors = find_right_neighbors(boxes).tolist()
    lines = []
    for index in sorted(set(range(len(runs))) - set(neighbors)):
        line = [runs[index]]
        while (index := neighbors[index]) != NO_NEIGHBOR:
            line.append(runs[index])
        lines.append(line)
    return lines


def _compute_gap(run: _Run, next_run: _Run) -> float:
    return (next_run.left - run.right) / max(run.size, next_run.size)


def _has_explicit_space(run: _Run, next_run: _Run) -> bool:
    return run.space_after == next_run.space_before == EXPLICIT_SPACE


def _get_style(run: _Run) -> tuple[int, int]:
    return run.font, round(run.size)


def _find_single_glyph_sequences(line: list[_Run]) -> Iterator[list[tuple[_Run, _Run]]]:
    """Yield each maximal sequence of adjacent pairs of runs that may be letter-spaced."""

    def is_candidate(pair: tuple[_Run, _Run]) -> bool:
        run, next_run = pair
        is_single = len(run.glyph_indices) == len(next_run.glyph_indices) == 1
        return is_single and not _has_explicit_space(run, next_run) and _get_style(run) == _get_style(next_run)

    for is_sequence, pairs in groupby(pairwise(line), is_candidate):
        if is_sequence:
            yield list(pairs)


def _estimate_letter_spacings(lines: list[list[_Run]]) -> dict[int, float]:
    """Return the letter spacing in ems that follows a run, by the run's first glyph index."""
    spacings = {}
    spacings_by_style = defaultdict(list)
    short_sequences = []
    for line in lines:
        for pairs in _find_single_glyph_sequences(line):
            gaps = sorted(_compute_gap(*pair) for pair in pairs)
            spacing = gaps[len(gaps) // 3]  # the larger gaps are between words
            if len(pairs) + 1 < _MIN_LETTER_SPACED_COUNT:
                short_sequences.append(pairs)
            elif 0 < spacing < _MAX_LETTER_SPACING:
                spacings.update({run.glyph_indices[0]: spacing for run, _ in pairs})
                spacings_by_style[_get_style(pairs[0][0])].append(spacing)
    style_spacings = {style: statistics.median(values) for style, values in spacings_by_style.items()}
    for pairs in short_sequences:
        spacings.update({run.glyph_indices[0]: style_spacings.get(_get_style(run), 0.0) for run, _ in pairs})
    return spacings


def _join_runs(lines: list[list[_Run]]) -> list[_Run]:
    """Merge the runs of each line into words."""
    letter_spacings = _estimate_letter_spacings(lines)
    words: list[_Run] = []
    for line in lines:
        is_joined = [_is_same_word(*pair, letter_spacings.get(pair[0].glyph_indices[0], 0)) for pair in pairwise(line)]
        line_words = [line[0]]
        for run, continues_word in zip(line[1:], is_joined, strict=True):
            if continues_word:
                line_words[-1].extend(run)
            else:
                line_words.append(run)
        words.append(line_words[0])
        for word in line_words[1:]:
            decimal_mark = _infer_decimal_mark(words[-1], word)
            if decimal_mark is None:
                words.append(word)
            else:
                words[-1].extend(word, decimal_mark)
    return words


def _is_superscript(run: _Run, base_run: _Run) -> bool:
    is_raised = base_run.baseline - run.baseline > _MAX_BASELINE_SHIFT * base_run.size
    return is_raised and run.size < _MAX_SUPERSCRIPT_SCALE * base_run.size


def _is_same_word(run: _Run, next_run: _Run, letter_spacing: float) -> bool:
    if _has_explicit_space(run, next_run):
        return False
    # A raised digit is cents or a footnote marker, and must not extend the number beside it.
    is_raised = _is_superscript(next_run, run) or _is_superscript(run, next_run)
    if is_raised and run.text.rstrip(".,")[-1:].isdigit() and next_run.text[0].isdigit():
        return False
    is_consecutive = run.end_index == next_run.start_index
    gap = _compute_gap(run, next_run)
    is_separate_string = next_run.is_string and NO_SPACE not in (run.space_after, next_run.space_before)
    if is_separate_string and (is_consecutive or abs(gap) > _MAX_ROUNDING_GAP):
        return False  # text that overflows into the next table cell
    if letter_spacing:
        max_gap = letter_spacing + _MAX_KERNING_GAP
    elif is_consecutive:
        # An italic glyph's box includes its overhang, which narrows the gap but does not affect PDFium's guess.
        max_gap = _MAX_TIGHT_GAP if run.space_after == GUESSED_SPACE else _MAX_UNSPACED_GAP
    elif any(len(item.text) == 1 and item.text.isalnum() for item in (run, next_run)):
        has_space = EXPLICIT_SPACE in (run.space_after, next_run.space_before)
        max_gap = _MAX_TIGHT_GAP if has_space else _MAX_KERNING_GAP
    elif run.space_after != GUESSED_SPACE and len(run.text) > 1 and run.text[-1].isalpha():
        return False  # what follows it is hidden, as where a table cell clips its text
    else:
        max_gap = _MAX_TIGHT_GAP
    return -_MAX_OVERLAP < gap < max_gap


def _infer_decimal_mark(word: _Run, next_word: _Run) -> str | None:
    """Return the text to insert between a whole amount and its superscript cents. None if the words are not these."""
    if not _is_superscript(next_word, word) or _compute_gap(word, next_word) > _MAX_SUPERSCRIPT_GAP:
        return None
    match = _WHOLE_AMOUNT_PATTERN.fullmatch(word.text)
    if match is None or not _CENTS_PATTERN.fullmatch(next_word.text):
        return None
    if match["mark"]:
        return ""
    return "," if match["separator"] == "." else "."
