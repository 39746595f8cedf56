"""Rasterization of words into the grid."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.modeling.reference import compute_cell_mask
from vibertgrid_d2.encoding.grid import NO_WORD, rasterize_words
from vibertgrid_d2.structures import Word, stack_quads

COORDINATES = st.integers(-10, 110)
BOXES = st.tuples(COORDINATES, COORDINATES, COORDINATES, COORDINATES)


def create_quads(*boxes):
    return stack_quads([Word.from_box("w", box) for box in boxes])


def rasterize_quad_coordinates(boxes):
    """Return the quad of each cell's word, which is independent of the word's index."""
    quads = create_quads(*boxes)
    background_quad = np.full((1, 4, 2), -99)
    lookup_table = np.append(quads, background_quad, axis=0)  # NO_WORD indexes the last element
    return lookup_table[rasterize_words(quads, 100, 100, 8)]


@given(
    x=st.floats(20, 80),
    y=st.floats(20, 80),
    half_width=st.floats(9, 40),
    half_height=st.floats(9, 20),
    angle=st.floats(-1, 1),
    stride=st.sampled_from([1, 4, 8]),
)
def test_rotated_box_covers_cells_of_equation_1(x, y, half_width, half_height, angle, stride):
    rotation = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    corners = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * [half_width, half_height]
    center = [x + 0.0137, y + 0.0291]  # the offset prevents an edge from passing exactly through a grid point
    quad = corners @ rotation + center

    grid = rasterize_words(quad[None], 100, 90, stride)

    assert np.array_equal(grid == 0, compute_cell_mask(quad, 100, 90, stride))


def test_word_smaller_than_cell_is_assigned_nearest_cell():
    grid = rasterize_words(create_quads((21, 9, 23, 11), (50, 50, 50, 50)), 64, 64, 8)

    assert np.argwhere(grid != NO_WORD).tolist() == [[1, 3], [6, 6]]


def test_smaller_of_overlapping_words_has_priority():
    grid = rasterize_words(create_quads((0, 0, 30, 30), (7, 7, 9, 9)), 32, 32, 8)

    assert grid[1].tolist() == [0, 1, 0, 0]


@given(boxes=st.lists(BOXES, max_size=12), rng=st.randoms(use_true_random=False))
def test_overlap_resolution_does_not_depend_on_word_order(boxes, rng):
    shuffled_boxes = rng.sample(boxes, len(boxes))

    assert np.array_equal(rasterize_quad_coordinates(boxes), rasterize_quad_coordinates(shuffled_boxes))
