"""Tests of page orientation, reading order and line splitting by character count."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.samples import create_page, get_texts, lay_out_words, rotate_words
from vibertgrid_d2.fields.text import JoinedText
from vibertgrid_d2.ocr.reading_order import sort_in_reading_order
from vibertgrid_d2.structures import Word, replace_quads, rotate_points_90, stack_quads
from vibertgrid_d2.utils.errors import InputError

INVOICE_LAYOUT = """\
Bill to:                     Ship to:
Harbour Books Ltd            Maple Depot East
12 Quay Street               Unit 4 Mill Lane
Leeds LS1 4AB                75001 Paris

Invoice number               A-1001
Invoice date                 13/06/2018

Red chair           2        40.00                   80.00
Blue table          1        95.00                   95.00
Total due                                           175.00"""
EXPECTED_INVOICE_TEXT = (
    "Bill to: Harbour Books Ltd 12 Quay Street Leeds LS1 4AB Ship to: Maple Depot East Unit 4 Mill Lane 75001 Paris "
    "Invoice number A-1001 Invoice date 13/06/2018 Red chair 2 40.00 80.00 Blue table 1 95.00 95.00 Total due 175.00"
)
BOX_STRATEGY = st.tuples(*[st.integers(-20, 120)] * 4)
WORD_STRATEGY = st.builds(Word.from_box, st.text("ab1: ", max_size=6), BOX_STRATEGY)


@pytest.mark.parametrize("is_axis_aligned", [False, True])
@pytest.mark.parametrize("skew_degrees", [0, 3, -3, 6])
def test_addresses_are_ordered_by_column_and_tables_by_row(skew_degrees, is_axis_aligned):
    words = rotate_words(lay_out_words(INVOICE_LAYOUT), skew_degrees, is_axis_aligned)
    assert " ".join(get_texts(create_page(words))) == EXPECTED_INVOICE_TEXT


@given(words=st.lists(WORD_STRATEGY, max_size=25), rng=st.randoms(use_true_random=False))
def test_page_keeps_all_text_in_bounds_regardless_of_input_order(words, rng):
    page = create_page(words, (100, 100))
    shuffled_words = rng.sample(words, len(words))
    assert page == create_page(shuffled_words, (100, 100))

    expected_characters = "".join(word.text for word in words).replace(" ", "")
    assert sorted("".join(get_texts(page))) == sorted(expected_characters)

    quads = stack_quads(page.words)
    assert (quads >= -1e-9).all()
    assert (quads <= 100 + 1e-9).all()


def test_boxes_are_clipped_and_swapped_corners_are_normalized():
    words = [
        Word.from_box("clipped", [-5, 10, 30, 20]),
        Word.from_box("swapped", [50, 40, 10, 20]),
        Word.from_box("empty", [10, 10, 10, 10]),
    ]
    boxes = {word.text: word.box for word in create_page(words, (100, 100)).words}
    assert boxes == {"clipped": (0, 10, 30, 20), "swapped": (10, 20, 50, 40), "empty": (10, 10, 10, 10)}


@pytest.mark.parametrize("quarter_rotations", [1, 2, 3])
def test_page_is_rotated_upright_and_boxes_map_back_to_source(quarter_rotations):
    words = lay_out_words(INVOICE_LAYOUT)
    rotated_words = replace_quads(words, rotate_points_90(stack_quads(words), quarter_rotations, 900, 400))
    rotated_size = (400, 900) if quarter_rotations % 2 else (900, 400)
    page = create_page(rotated_words, rotated_size)
    assert page.words == create_page(words, (900, 400)).words
    assert page.to_source_box(page.words[0].box) == rotated_words[0].box


@pytest.mark.parametrize(
    ("line", "expected_texts"),
    [
        ("DATE:25/12/18 13:58", ["DATE:", "25/12/18", "13:58"]),
        ("TOTAL:RM9.00", ["TOTAL:", "RM9.00"]),
        ("Inv No.4711 Order#88", ["Inv", "No.", "4711", "Order#", "88"]),
        ("Date :1.2.2020", ["Date", ":", "1.2.2020"]),
        ("Shop Ltd(4711-X) https://example.com", ["Shop", "Ltd", "(4711-X)", "https://example.com"]),
    ],
)
def test_line_splits_at_spaces_and_captions_and_rejoins_unchanged(line, expected_texts):
    page = create_page([Word.from_box(line, (100, 10, 500, 30))])
    assert get_texts(page) == expected_texts
    assert JoinedText(page.words, range(len(expected_texts))).text == line
    x_edges = [edge for word in page.words for edge in word.box[0::2]]
    assert x_edges == sorted(x_edges)
    assert x_edges[0] == 100
    assert x_edges[-1] == 500


def test_page_above_word_limit_is_rejected():
    with pytest.raises(InputError, match="limit of 20,000"):
        create_page([Word.from_box("a " * 20_001, (0, 0, 900, 10))])


@pytest.mark.parametrize("pitch", [12, 40], ids=["one-phrase", "separate-phrases"])
def test_long_rows_keep_their_order_across_chunks(pitch):
    words = [
        Word.from_box(f"{row}{column:04}", (column * pitch, row * 14, column * pitch + 10, row * 14 + 10))
        for row in range(2)
        for column in range(1000)
    ]
    ordered_words = sort_in_reading_order(words[::-1])
    assert [word.text for word in ordered_words] == [word.text for word in words]
    assert [word.block for word in ordered_words[:1000]] == [word.block for word in ordered_words[1000:]]
