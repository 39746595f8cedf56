"""Padding to buckets, packing, and the losses of a whole batch."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch
from detectron2.modeling import build_model

from tests.modeling.inputs import (
    build_initialized_model,
    build_labeled_input,
    create_blank_page,
    create_noise_page,
    create_receipt_page,
)
from vibertgrid_d2.batching.packing import PackedArrays
from vibertgrid_d2.encoding.batch import Buckets, collate_pages, round_up_to_bucket
from vibertgrid_d2.structures import IGNORED

pytestmark = pytest.mark.devices("cpu", "cuda")

DETERMINISTIC_SETTINGS = {
    "VIBERTGRID.SAMPLING.PIXELS": [10**6] * 3,
    "VIBERTGRID.SAMPLING.HARD_WORDS": [2, 3],
    "VIBERTGRID.SAMPLING.HARD_PIXELS": [50, 70],
    "VIBERTGRID.TEXT.DROPOUT": False,
}


def build_inputs(model):
    """Return inputs of different sizes and word counts, with ignored labels."""
    pages = [create_receipt_page(), create_blank_page(), create_noise_page()]
    inputs = [build_labeled_input(model, page) for page in pages]
    inputs[0]["labels"][4] = IGNORED
    inputs[0]["labels"][5, 1] = IGNORED
    return inputs


def compute_losses_and_gradients(model, inputs):
    losses = model(inputs)
    return [*losses.values(), *torch.autograd.grad(sum(losses.values()), list(model.parameters()))]


def assert_norms_close(actual_tensors, expected_tensors):
    for actual, expected in zip(actual_tensors, expected_tensors, strict=True):
        assert (actual - expected).norm() <= 1e-3 * expected.norm() + 1e-4


def test_buckets_grow_by_at_most_one_half():
    assert sorted({round_up_to_bucket(count) for count in range(50)}) == [1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64]
    assert all(count <= round_up_to_bucket(count) <= 1.5 * count for count in range(1, 2000))


def test_batches_with_different_contents_have_equal_shapes(build_cfg):
    model = build_model(build_cfg({"VIBERTGRID.INPUT.CROP_TO_TEXT": False}))
    short_page, long_page = (model.page_encoder(create_noise_page(text)) for text in ("a", "Total 9.00\nCash 10.00"))
    buckets = Buckets(max_window_length=100, is_training=False)

    first_batch = collate_pages([short_page] * 5, 8, buckets=buckets)
    second_batch = collate_pages([long_page] * 6, 8, buckets=buckets)

    assert PackedArrays(first_batch).specs == PackedArrays(second_batch).specs
    assert first_batch.tokens[0].ids.shape == (6, 100)


def test_packed_arrays_are_views_of_one_buffer(device):
    arrays = [np.arange(5, dtype=np.int8), np.zeros((0, 5), np.float32), np.arange(6.0).reshape(2, 3).T, np.eye(2) > 0]

    tensors, constants = PackedArrays((arrays, [7, "text"])).to(torch.device(device))

    assert constants == [7, "text"]
    assert len({tensor.untyped_storage().data_ptr() for tensor in tensors}) == 1
    for tensor, array in zip(tensors, arrays, strict=True):
        np.testing.assert_array_equal(tensor.cpu().numpy(), array, strict=True)


def test_attached_batch_is_used_unless_inputs_change(build_cfg):
    model = build_model(build_cfg())
    original_inputs = build_inputs(model)
    inputs = pickle.loads(pickle.dumps(model.collator.collate_in_advance(original_inputs))).restore_inputs()
    attached_arrays = inputs[0]["collated"].arrays
    relabeled_inputs = [inputs[0] | {"labels": inputs[0]["labels"] * 0}, *inputs[1:]]

    for restored, original in zip(inputs, original_inputs, strict=True):
        np.testing.assert_array_equal(restored["encoded"].image, original["encoded"].image, strict=True)
    assert model.collator.collate_for_training(inputs, model.device) is attached_arrays
    for changed_inputs in (inputs[:2], inputs[::-1], relabeled_inputs):
        assert model.collator.collate_for_training(changed_inputs, model.device) is not attached_arrays


@pytest.mark.parametrize("family", ["bert", "roberta", "layoutlm"])
def test_bucket_padding_does_not_change_scores(build_cfg, family):
    overrides = {"VIBERTGRID.INPUT.PAGES_PER_BATCH": 8, "VIBERTGRID.INPUT.CROP_TO_TEXT": False}
    model = build_initialized_model(build_cfg(overrides | {"VIBERTGRID.TEXT.LINES": True}, family))
    texts = ["Total 9.00", "", "Maple Store\nTotal 9.00 Cash", "Maple Store\nTotal 9.00", "a b"]
    pages = [model.page_encoder(create_noise_page(text)) for text in texts]
    model.collator = replace(model.collator, uses_buckets=False)
    expected_scores = [model.score_pages([page])[0] for page in pages]

    model.collator = replace(model.collator, uses_buckets=True)

    for actual, expected in zip(model.score_pages(pages), expected_scores, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-4, strict=True)


def test_bucket_padding_does_not_change_losses_or_gradients(build_cfg):
    # A size of 128 x 192 needs no further padding, which would change the features.
    overrides = {"VIBERTGRID.INPUT.MIN_SIZE_TEST": 128, "VIBERTGRID.INPUT.CROP_TO_TEXT": False}
    model = build_initialized_model(build_cfg(DETERMINISTIC_SETTINGS | overrides | {"VIBERTGRID.TEXT.WINDOW": 4}))
    inputs = [build_labeled_input(model, create_noise_page(text)) for text in ("Maple Store\nTotal 9.00", "")]
    model.train().collator = replace(model.collator, uses_buckets=False)
    expected = compute_losses_and_gradients(model, inputs)

    model.collator = replace(model.collator, uses_buckets=True)

    assert_norms_close(compute_losses_and_gradients(model, inputs), expected)


@pytest.mark.parametrize("balance_fields", [False, True])
def test_overridden_compute_losses_gets_unpadded_pages_and_matches_batch_losses(build_cfg, balance_fields):
    settings = DETERMINISTIC_SETTINGS | {"VIBERTGRID.BALANCE_FIELDS": balance_fields}
    model = build_initialized_model(build_cfg(settings)).train()
    model.collator = replace(model.collator, uses_buckets=True)
    inputs = build_inputs(model)
    expected = compute_losses_and_gradients(model, inputs)
    recorded_shapes = []
    for head in (model.network.roi_heads, model.network.sem_seg_head):

        def record_shapes(logits, *targets, compute_losses=head.compute_losses):
            recorded_shapes.append([target.shape for target in targets])
            return compute_losses(logits, *targets)

        head.compute_losses = record_shapes

    assert_norms_close(compute_losses_and_gradients(model, inputs), expected)
    assert recorded_shapes[:3] == [[page["labels"].shape] for page in inputs]
    assert recorded_shapes[3:] == [[page["labels"].shape, (page["height"], page["width"])] for page in inputs]
