"""Search for the cut positions that separate the words of a line."""

from collections.abc import Sequence

import numpy as np

from vibertgrid_d2.ocr.word_splitter.foreground import ForegroundPixels

# Lengths, in units of the line's mean character width.
_GRID_STEP = 1 / 6
_SEARCH_RADIUS = 15
_NARROW_SIGMA = 0.08  # measures the foreground on a cut
_WIDE_SIGMA = 0.3  # measures the foreground around a cut
_ATTENTION_TOLERANCE = 0.6

_NARROW_DENSITY_WEIGHT = 2.0
_WIDE_DENSITY_WEIGHT = 3.0
_WIDTH_WEIGHT = 1.5
_ORDER_VIOLATION_COST = 1e3
_MAX_GAP_DENSITY = 0.2  # relative to the line's mean density

_UNIFORM_CUT_OFFSETS = np.linspace(-0.2, 0.2, 101)  # in segment widths


def find_cuts(foreground: ForegroundPixels, words: Sequence[str], word_starts: np.ndarray | None = None) -> np.ndarray:
    """Find ordered cuts that cross little foreground, are near `word_starts`, and match the word lengths.

    Args:
        foreground: The line's foreground pixels.
        words: The line's words.
        word_starts: [len(words) - 1] x coordinate at which each word after the first starts, according to attention.
            If None, only the foreground and the word lengths are used.

    Returns:
        [len(words) - 1] deslanted x coordinate of the cut before each word after the first.
    """
    if len(words) < 2:
        return np.zeros(0)
    left, right = foreground.span
    word_lengths = np.array([len(word) + 1 for word in words])  # including one space
    character_width = (right - left) / word_lengths.sum()
    positions = np.arange(left, right, _GRID_STEP * character_width)

    if word_starts is None:
        search_centers = left + character_width * word_lengths.cumsum()[:-1]
    else:
        search_centers = np.sort(word_starts)
    radius = round(_SEARCH_RADIUS / _GRID_STEP)
    center_indices = np.searchsorted(positions, search_centers)
    # [cuts, candidates] indices into `positions`
    candidates = (center_indices[:, None] + np.arange(-radius, radius + 1)).clip(0, len(positions) - 1)

    narrow_density = foreground.compute_density(positions, _NARROW_SIGMA * character_width)
    wide_density = foreground.compute_density(positions, _WIDE_SIGMA * character_width)
    density_costs = _NARROW_DENSITY_WEIGHT * narrow_density + _WIDE_DENSITY_WEIGHT * wide_density
    cut_costs = density_costs[candidates]
    if word_starts is not None:
        start_errors = foreground.find_next_x(positions)[candidates] - word_starts[:, None]
        # The Cauchy loss is heavy-tailed, so the density and width costs override an outlier in `word_starts`.
        cut_costs += np.log1p((start_errors / (_ATTENTION_TOLERANCE * character_width)) ** 2)

    # Only positions with foreground are counted, so that a wide gap does not add to the width of a word.
    occupied_counts = np.cumsum(wide_density > _MAX_GAP_DENSITY)
    character_offsets = occupied_counts * word_lengths.sum() / max(occupied_counts[-1], 1)
    path = _find_min_cost_path(character_offsets[candidates], cut_costs, word_lengths)
    cuts = positions[candidates[np.arange(len(candidates)), path]]
    return np.maximum.accumulate(cuts)


def _find_min_cost_path(character_offsets: np.ndarray, cut_costs: np.ndarray, word_lengths: np.ndarray) -> list[int]:
    """Select one candidate per cut with the Viterbi algorithm, penalizing word widths that differ from their lengths.

    Args:
        character_offsets: [cuts, candidates] distance of each candidate from the start of the line, in characters.
        cut_costs: [cuts, candidates] cost of each candidate.
        word_lengths: [cuts + 1] expected width of each word, in characters.
    """
    # The start and the end of the line are boundaries with one candidate and no cost.
    start_offsets = [np.zeros(1), *character_offsets]
    end_offsets = [*character_offsets, np.array([word_lengths.sum()])]
    end_costs = [*cut_costs, np.zeros(1)]
    path_costs = np.zeros(1)
    backpointers = []
    for starts, ends, costs, length in zip(start_offsets, end_offsets, end_costs, word_lengths, strict=True):
        widths = ends[:, None] - starts
        width_costs = _WIDTH_WEIGHT * (widths - length) ** 2 / length
        order_costs = np.where(widths <= 0, _ORDER_VIOLATION_COST, 0.0)
        transition_costs = path_costs + width_costs + order_costs
        backpointers.append(transition_costs.argmin(1))
        path_costs = transition_costs.min(1) + costs

    path = []
    candidate_index = 0
    for best_predecessors in reversed(backpointers[1:]):
        candidate_index = best_predecessors[candidate_index]
        path.append(candidate_index)
    return path[::-1]


def find_uniform_cuts(foreground: ForegroundPixels, segment_count: int) -> np.ndarray:
    """Find cuts that divide a line into segments of similar width, each at the widest gap nearby.

    Args:
        foreground: The line's foreground pixels.
        segment_count: The number of segments.

    Returns:
        [segment_count - 1] deslanted x coordinates.
    """
    left, right = foreground.span
    segment_width = (right - left) / segment_count
    candidate_positions = left + segment_width * (np.arange(1, segment_count)[:, None] + _UNIFORM_CUT_OFFSETS)
    densities = foreground.compute_density(candidate_positions, sigma=foreground.line_height / 5)
    return candidate_positions[np.arange(segment_count - 1), densities.argmin(1)]
