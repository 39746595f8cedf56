"""Rasterization of word quadrilaterals into a grid of word indices.

Shape legend:
    N: words
    H, W: image height and width
    S: grid stride
"""

import math

import numpy as np

NO_WORD = -1
_WORDS_PER_CHUNK = 256  # bounds the memory use when many boxes overlap


def rasterize_words(quads: np.ndarray, height: int, width: int, stride: int) -> np.ndarray:
    """Assign each grid cell to the word that covers it.

    As in equation 1, cell (x, y) belongs to the word that contains the point (x * S, y * S). A word that contains no
    such point is assigned the nearest cell. Where words overlap, the smallest has priority, then the topmost, then
    the leftmost.

    Args:
        quads: [N, 4, 2] corners in pixels.
        height: The image height H.
        width: The image width W.
        stride: The cell size S in pixels.

    Returns:
        [ceil(H / S), ceil(W / S)] word indices, with NO_WORD for the background.
    """
    row_count = math.ceil(height / stride)
    column_count = math.ceil(width / stride)
    quads = quads / stride
    centers = quads.mean(1)
    # The last key is the primary one. The corners break ties, so that the input order has no effect.
    sort_keys = (*quads.reshape(-1, 8).T, centers[:, 0], centers[:, 1], _compute_areas(quads).round(6))
    word_by_priority = np.lexsort(sort_keys)[::-1]  # lowest priority first

    cell_priorities = np.full(row_count * column_count, NO_WORD, dtype=np.int32)
    for start in range(0, len(quads), _WORDS_PER_CHUNK):
        chunk = word_by_priority[start : start + _WORDS_PER_CHUNK]
        quad_indices, cell_indices = _find_covered_cells(quads[chunk], row_count, column_count)
        np.maximum.at(cell_priorities, cell_indices, (start + quad_indices).astype(np.int32))

        subcell_quad_indices = np.flatnonzero(np.bincount(quad_indices, minlength=len(chunk)) == 0)
        nearest_cells = centers[chunk[subcell_quad_indices]].round().astype(int)
        x, y = nearest_cells.clip(0, [column_count - 1, row_count - 1]).T
        np.maximum.at(cell_priorities, y * column_count + x, (start + subcell_quad_indices).astype(np.int32))

    lookup_table = np.append(word_by_priority, NO_WORD).astype(np.int32)  # NO_WORD indexes the last element
    return lookup_table[cell_priorities].reshape(row_count, column_count)


def _compute_areas(quads: np.ndarray) -> np.ndarray:
    diagonal = quads[:, 2] - quads[:, 0]
    antidiagonal = quads[:, 3] - quads[:, 1]
    return np.abs(diagonal[:, 0] * antidiagonal[:, 1] - diagonal[:, 1] * antidiagonal[:, 0]) / 2


def _find_covered_cells(quads: np.ndarray, row_count: int, column_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the quad index and the flat cell index of each covered cell, by scanline fill."""
    top = _round_up_and_clip(quads[..., 1].min(1), row_count)
    bottom = _round_up_and_clip(quads[..., 1].max(1), row_count)
    quad_indices, y = _expand_ranges(top, bottom)

    edge_starts = quads[quad_indices]
    edge_ends = np.roll(quads, -1, axis=1)[quad_indices]
    intersects = (edge_starts[..., 1] <= y[:, None]) != (edge_ends[..., 1] <= y[:, None])
    edge_heights = np.where(intersects, edge_ends[..., 1] - edge_starts[..., 1], 1)
    edge_fractions = (y[:, None] - edge_starts[..., 1]) / edge_heights
    x = edge_starts[..., 0] + edge_fractions * (edge_ends[..., 0] - edge_starts[..., 0])

    left = _round_up_and_clip(np.where(intersects, x, column_count).min(1), column_count)
    right = _round_up_and_clip(np.where(intersects, x, 0).max(1), column_count)
    scanline_indices, cell_indices = _expand_ranges(y * column_count + left, y * column_count + right)
    return quad_indices[scanline_indices], cell_indices


def _round_up_and_clip(coordinates: np.ndarray, maximum: int) -> np.ndarray:
    return np.ceil(coordinates).clip(0, maximum).astype(int)


def _expand_ranges(starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the range index and the value of every integer in the ranges [start, end)."""
    lengths = np.maximum(ends - starts, 0)
    range_indices = np.repeat(np.arange(len(starts)), lengths)
    output_offsets = lengths.cumsum() - lengths
    values = np.arange(lengths.sum()) + np.repeat(starts - output_offsets, lengths)
    return range_indices, values
