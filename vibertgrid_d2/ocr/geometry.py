"""Page-level geometry of word quads: orientation, skew and neighbors."""

import numpy as np

from vibertgrid_d2.structures import quads_to_boxes

NO_NEIGHBOR = -1
_MAX_PHRASE_GAP = 1.3  # in text heights; a wider gap ends a phrase
_MIN_VERTICAL_OVERLAP = 0.5  # between neighbors, relative to the smaller height
# From -2 to 2 degrees, sorted by magnitude so that a tie selects the smallest correction.
_SKEW_OFFSETS = np.radians(sorted(np.arange(-20, 21) / 10, key=abs))
_MAX_ROW_SPACING = 0.5  # in text heights; larger spacings all have the same cost in the skew search
_CHUNK_SIZE = 128  # bounds the size of the pairwise arrays


def to_clockwise(quads: np.ndarray) -> np.ndarray:
    """Return the [N, 4, 2] quads with clockwise corners. The first corner of each is unchanged.

    Args:
        quads: [N, 4, 2] corners in either winding order.
    """
    first_diagonals = quads[:, 2] - quads[:, 0]
    second_diagonals = quads[:, 3] - quads[:, 1]
    is_counterclockwise = (
        first_diagonals[:, 0] * second_diagonals[:, 1] < first_diagonals[:, 1] * second_diagonals[:, 0]
    )
    return np.where(is_counterclockwise[:, None, None], quads[:, [0, 3, 2, 1]], quads)


def estimate_quarter_rotations(quads: np.ndarray) -> int:
    """Return the number of counterclockwise 90-degree rotations after which most text runs left to right.

    Args:
        quads: [N, 4, 2] corners, clockwise from the top left of the text.
    """
    top_edges = quads[:, 1] - quads[:, 0]
    angles = np.arctan2(top_edges[:, 1], top_edges[:, 0])
    quarter_rotations = np.round(angles / (np.pi / 2)).astype(int) % 4
    text_widths = np.hypot(*top_edges.T)
    return int(np.bincount(quarter_rotations, weights=text_widths, minlength=4).argmax())


def find_right_neighbors(boxes: np.ndarray) -> np.ndarray:
    """Link each box to the next box in its phrase.

    Args:
        boxes: [N, 4] left, top, right and bottom.

    Returns:
        [N] index of the right neighbor, or `NO_NEIGHBOR`. No index occurs twice.
    """
    candidates, costs = _find_neighbor_candidates(boxes)
    # If several boxes have the same candidate, the link with the lowest cost is kept.
    indices_by_cost = np.argsort(costs, kind="stable")[: np.isfinite(costs).sum()]
    _, first_occurrences = np.unique(candidates[indices_by_cost], return_index=True)
    linked_indices = indices_by_cost[first_occurrences]
    neighbors = np.full(len(boxes), NO_NEIGHBOR)
    neighbors[linked_indices] = candidates[linked_indices]
    return neighbors


def _find_neighbor_candidates(boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the [N] index and [N] cost of each box's best right neighbor. The cost is infinite if it has none."""
    left, top, right, bottom = boxes.T
    height = np.maximum(bottom - top, 1)
    candidates = np.full(len(boxes), NO_NEIGHBOR)
    costs = np.full(len(boxes), np.inf)
    for chunk in _split_into_tiles(left, top, height):
        # Indexing with `sources` [S, 1] and `targets` [T] broadcasts to [S, T].
        sources = chunk[:, None]
        is_in_range = (bottom >= top[chunk].min()) & (top <= bottom[chunk].max()) & (left >= left[chunk].min())
        max_gaps = _MAX_PHRASE_GAP * np.maximum(height, height[chunk].max())
        targets = np.flatnonzero(is_in_range & (left - right[chunk].max() <= max_gaps))
        overlaps = np.minimum(bottom[sources], bottom[targets]) - np.maximum(top[sources], top[targets])
        gaps = left[targets] - right[sources]
        is_valid = left[targets] > (left[sources] + right[sources]) / 2
        is_valid &= right[targets] > right[sources]
        is_valid &= overlaps >= _MIN_VERTICAL_OVERLAP * np.minimum(height[sources], height[targets])
        is_valid &= gaps <= _MAX_PHRASE_GAP * np.maximum(height[sources], height[targets])
        vertical_offsets = np.abs(top[sources] + bottom[sources] - top[targets] - bottom[targets])
        pair_costs = np.where(is_valid, gaps + vertical_offsets, np.inf)
        candidates[chunk] = targets[pair_costs.argmin(1)]
        costs[chunk] = pair_costs.min(1)
    return candidates, costs


def _split_into_tiles(left: np.ndarray, top: np.ndarray, height: np.ndarray) -> list[np.ndarray]:
    """Return chunks of the indices of nearby boxes: by row, and from left to right within a long row."""
    if len(left) == 0:
        return []
    indices = np.lexsort((left, top // np.median(height)))
    return np.split(indices, range(_CHUNK_SIZE, len(indices), _CHUNK_SIZE))


def compute_deskewed_boxes(quads: np.ndarray) -> np.ndarray:
    """Return the [N, 4] boxes that the words would have on a page without skew.

    Args:
        quads: [N, 4, 2] corners on an upright page, N > 0.
    """
    angle = _estimate_skew_angle(quads)
    rotation_matrix = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    centers = quads.mean(1) @ rotation_matrix
    top_edges = quads[:, 1] - quads[:, 0]
    left_edges = quads[:, 3] - quads[:, 0]
    sizes = np.stack([np.hypot(*top_edges.T), np.hypot(*left_edges.T)], axis=1)
    is_vertical = np.abs(top_edges[:, 1]) > np.abs(top_edges[:, 0])  # such as a note in the margin
    sizes = np.where(is_vertical[:, None], sizes[:, ::-1], sizes)
    return np.concatenate([centers - sizes / 2, centers + sizes / 2], axis=1)


def _estimate_skew_angle(quads: np.ndarray) -> float:
    """Return the text angle in radians: the median direction, refined so that word centers cluster into rows."""
    centers = quads.mean(1)
    boxes = quads_to_boxes(quads)
    neighbors = find_right_neighbors(boxes)
    has_neighbor = neighbors != NO_NEIGHBOR
    directions = quads[:, 1] - quads[:, 0]
    is_axis_aligned = np.mean(directions[:, 1] != 0) < 0.5
    if is_axis_aligned and has_neighbor.any():  # the edges of axis-aligned boxes carry no angle
        directions = centers[neighbors[has_neighbor]] - centers[has_neighbor]
    candidate_angles = np.median(np.arctan2(directions[:, 1], directions[:, 0])) + _SKEW_OFFSETS

    # [angles, N]
    deskewed_ys = np.outer(np.cos(candidate_angles), centers[:, 1]) - np.outer(np.sin(candidate_angles), centers[:, 0])
    text_height = max(np.median(boxes[:, 3] - boxes[:, 1]), 1)
    spacings = np.diff(np.sort(deskewed_ys, axis=1), axis=1) / text_height
    costs = np.sqrt(np.minimum(spacings, _MAX_ROW_SPACING)).sum(1)
    return float(candidate_angles[costs.round(6).argmin()])
