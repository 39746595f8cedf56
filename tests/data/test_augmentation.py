"""Tests of the training augmentations."""

from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
from detectron2.utils.events import EventStorage
from hypothesis import given
from hypothesis import strategies as st

from tests.samples import FIELDS, arrange_page, create_page, generate_receipt, get_texts, lay_out_words
from vibertgrid_d2 import InputError
from vibertgrid_d2.config.validation import check_config
from vibertgrid_d2.data.augmentation import (
    Augmentation,
    Example,
    borrow_words,
    drop_rows,
    misread_words,
    rotate_page,
    swap_value,
)
from vibertgrid_d2.data.build import build_train_loader
from vibertgrid_d2.fields.schema import parse_fields
from vibertgrid_d2.structures import IGNORED, NEGATIVE, POSITIVE, quads_to_boxes, stack_quads

PAGE_SIZE = (400, 300)
STRONG_AUGMENTATION = {
    "swapped_values": 0.8,
    "borrowed_words": 0.5,
    "misread_words": 0.3,
    "dropped_rows": 0.5,
    "skew": 5.0,
}


def create_example(text, *field_values):
    """Create an example with one field for each of `field_values`, which lists that field's positive words."""
    page = create_page(text, PAGE_SIZE)
    labels = [[word_text in value.split() for value in field_values] for word_text in get_texts(page)]
    return Example(page, np.array(labels, dtype=np.int8))


def create_receipt_example(seed):
    image, words, _ = generate_receipt(seed)
    page = arrange_page(np.asarray(image), words)
    labels = np.full((len(words), len(FIELDS)), NEGATIVE, np.int8)
    labels[0:2, 0] = POSITIVE  # shop
    labels[3, 1] = POSITIVE  # date
    labels[9, 2] = POSITIVE  # total
    return Example(page, labels)


def get_positive_texts(example):
    """Return the texts of the first field's positive words."""
    labels = example.labels[:, 0]
    return [text for text, label in zip(get_texts(example.page), labels, strict=True) if label == POSITIVE]


def create_rng(seed=0):
    return np.random.default_rng(seed)


def test_swap_value_fits_new_value_to_lines_of_old_value():
    example = create_example("To: 4 Quay Street\nLeith\nTotal 9.00", "4 Quay Street Leith")
    source_example = create_example("Mill Lane\nUpper Ryde", "Mill Lane Upper Ryde")

    result = swap_value(example, source_example, field_index=0)

    assert get_texts(result.page) == ["To:", "Mill", "Lane", "Upper", "Ryde", "Total", "9.00"]
    assert get_positive_texts(result) == ["Mill", "Lane", "Upper", "Ryde"]
    assert [word.row for word in result.page.words] == [0, 0, 0, 1, 1, 2, 2]
    old_words = example.page.words
    new_words = result.page.words
    assert new_words[1].box[2] < new_words[2].box[0]
    assert new_words[1].box[0] == old_words[1].box[0]
    assert new_words[2].box[2] == old_words[3].box[2]


def test_swap_value_splits_single_line_value_across_two_lines():
    example = create_example("Quay\nLeith", "Quay Leith")
    source_example = create_example("9 Mill Lane", "9 Mill Lane")

    result = swap_value(example, source_example, field_index=0)

    assert [(word.text, word.row) for word in result.page.words] == [("9", 0), ("Mill", 0), ("Lane", 1)]


@pytest.mark.parametrize(
    ("target_arguments", "source_arguments"),
    [
        pytest.param(("Quay\nLeith", "Quay Leith", ""), ("Ryde", "Ryde", ""), id="source_too_short"),
        pytest.param(("Quay\n\n\n\n\nQuay", "Quay", ""), ("Mill Lane", "Mill Lane", ""), id="target_repeated"),
        pytest.param(("Quay", "", ""), ("Ryde", "Ryde", ""), id="target_missing"),
        pytest.param(("Maple House", "Maple House", "Maple"), ("Ryde", "Ryde", ""), id="target_overlaps_field"),
        pytest.param(("Ryde", "Ryde", ""), ("Maple House", "Maple House", "Maple"), id="source_overlaps_field"),
    ],
)
def test_swap_value_skips_ineligible_values(target_arguments, source_arguments):
    result = swap_value(create_example(*target_arguments), create_example(*source_arguments), field_index=0)

    original_text = target_arguments[0]
    assert get_texts(result.page) == original_text.split()


def test_borrow_words_matches_shape_and_labels_and_preserves_captions_and_amounts():
    example = create_example("Maple Ltd\n\nBread NO 4711\n\nSum 1,200\nPayable 1,200", "Maple Ltd", "1,200")
    source_example = create_example("Harbor Ltd\n\nCheese No 1234\n\nTotal 3,450\nChange 1,000", "Harbor Ltd", "3,450")
    is_text_field = np.array([True, False])

    result = borrow_words(example, source_example, is_text_field, probability=1, rng=create_rng())

    assert " ".join(get_texts(result.page)) == "Harbor Ltd Cheese NO 1234 Sum 1,200 Payable 1,200"


def test_misread_words_changes_one_character_and_never_empties_a_word():
    result = misread_words(create_example("S 0 , x xx", ""), probability=1, rng=create_rng())

    assert get_texts(result.page) == ["5", "O", ".", "x", "x"]


def test_drop_rows_preserves_rows_near_values_and_erases_others_from_image():
    page, labels = create_example("a\nb\nc\nd\ne\nf\ng\nh\ni", "c", "")
    labels[7, 0] = IGNORED  # a duplicate occurrence of the first field's value
    labels[:, 1] = IGNORED  # an unlabeled field
    black_image = np.zeros((150, 200, 3), np.uint8)
    example = Example(replace(page, image=black_image), labels)

    result = drop_rows(example, probability=1, rng=create_rng())

    assert get_texts(result.page) == list("bcdghi")
    assert result.labels[:, 0].tolist() == [NEGATIVE, POSITIVE, NEGATIVE, NEGATIVE, IGNORED, NEGATIVE]
    assert result.page.image[9, 7, 0] == 255  # inside the dropped word "a"
    assert result.page.image[21, 7, 0] == 0  # inside the retained word "b"
    assert not example.page.image.any()


def test_drop_rows_never_removes_all_rows():
    result = drop_rows(create_example("a\nb", ""), probability=1, rng=create_rng())

    assert get_texts(result.page) == ["a", "b"]


def test_drop_rows_preserves_caption_two_rows_above_value():
    left_column = lay_out_words("Due by\n01/02/21 net")
    right_column = lay_out_words("Maple Ltd", left=200, top=22)  # its row is between the caption and the value
    page = create_page(left_column + right_column, PAGE_SIZE)
    labels = np.array([[text == "01/02/21"] for text in get_texts(page)], dtype=np.int8)
    assert len({word.row for word in page.words}) == 3

    result = drop_rows(Example(page, labels), probability=1, rng=create_rng())

    assert "Due" in get_texts(result.page)


@given(degrees=st.floats(-10, 10), downscale_factor=st.sampled_from([1, 2]))
def test_rotate_page_aligns_words_with_image_and_preserves_reading_order(degrees, downscale_factor):
    white_image = np.full((400, 600, 3), 255, np.uint8)
    page = arrange_page(white_image, lay_out_words("a b\nTotal", left=400, top=100))
    left, top, right, bottom = map(int, page.words[2].box)
    page.image[top:bottom, left:right] = 0
    downscaled_page = replace(page, image=page.image[::downscale_factor, ::downscale_factor])

    rotated_page = rotate_page(Example(downscaled_page, np.zeros((3, 1))), degrees).page

    foreground_points = np.argwhere(rotated_page.image[..., 0] < 128)[:, ::-1] * downscale_factor
    top_left = foreground_points.min(0)
    bottom_right = foreground_points.max(0) + downscale_factor
    np.testing.assert_allclose([*top_left, *bottom_right], rotated_page.words[2].box, atol=3)
    for rotated_word, word in zip(rotated_page.words, page.words, strict=True):
        assert rotated_word._replace(quad=word.quad) == word


def test_rotate_page_skips_rotation_that_moves_word_outside_page():
    example = create_example("a", "a")

    assert rotate_page(example, degrees=10) is example
    assert rotate_page(example, degrees=1).page.words != example.page.words


@given(seed=st.integers(0, 10_000))
def test_augmentation_preserves_values_and_does_not_modify_input(seed):
    example = create_receipt_example(seed)
    source_example = create_receipt_example(seed + 1)
    fields = parse_fields(FIELDS)

    page, labels = Augmentation(**STRONG_AUGMENTATION)(example, lambda: source_example, fields, create_rng(seed))
    identity_result = Augmentation()(example, lambda: source_example, fields, create_rng())

    assert labels.sum(0).tolist() == [2, 1, 1]
    assert len(labels) == len(page.words)
    assert all(get_texts(page))
    boxes = quads_to_boxes(stack_quads(page.words))
    assert (boxes >= 0).all()
    assert (boxes <= [page.width, page.height, page.width, page.height]).all()
    original_page = create_receipt_example(seed).page
    for unchanged_page in (example.page, identity_result.page):
        assert unchanged_page == original_page
        np.testing.assert_array_equal(unchanged_page.image, original_page.image)


def test_training_batches_are_augmented_deterministically_by_iteration(build_cfg, receipts):
    def load_token_ids(overrides, start_iteration=0, skipped_batch_count=0):
        loader = build_train_loader(build_cfg(overrides | {"DATASETS.TRAIN": str(receipts)}))
        with EventStorage(start_iteration):
            batch = next(islice(loader, skipped_batch_count, None))
        return [inputs["encoded"].windows[0].ids.tolist() for inputs in batch]

    overrides = {f"VIBERTGRID.AUGMENT.{key.upper()}": value for key, value in STRONG_AUGMENTATION.items()}

    resumed_ids = load_token_ids(overrides, start_iteration=2)
    uninterrupted_ids = load_token_ids(overrides, skipped_batch_count=2)
    unaugmented_ids = load_token_ids({}, start_iteration=2)

    assert resumed_ids == uninterrupted_ids
    assert uninterrupted_ids != unaugmented_ids


@pytest.mark.parametrize(("key", "value"), [("SKEW", 45), ("DROPPED_ROWS", 15), ("MISREAD_WORDS", -0.1)])
def test_check_config_rejects_out_of_range_augmentation_setting(build_cfg, key, value):
    with pytest.raises(InputError, match=f"{key} is .* from 0 to"):
        check_config(build_cfg({f"VIBERTGRID.AUGMENT.{key}": value}))
