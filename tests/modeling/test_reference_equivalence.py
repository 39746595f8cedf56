"""The network and the reference implementation of the paper have equal outputs, losses and gradients."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from detectron2.modeling import build_model

from tests.modeling import reference
from tests.modeling.inputs import build_labeled_input, collate_tensors
from tests.samples import arrange_page, generate_receipt_lines, lay_out_words, rotate_words
from vibertgrid_d2.modeling.precision import use_precision

pytestmark = pytest.mark.devices("cpu", "cuda")

UNLIMITED_SAMPLE_COUNT = 10**6


def create_skewed_page(seed, width, height):
    lines, _ = generate_receipt_lines(seed)
    words = lay_out_words("\n".join(lines[: 4 + seed]), pitch=11, leading=30)
    image = np.random.default_rng(seed).integers(0, 256, (height, width, 3), dtype=np.uint8)
    return arrange_page(image, rotate_words(words, 2.3, upright_boxes=False))


@pytest.mark.parametrize(("stage", "family"), [("C2", "roberta"), ("C3", "bert"), ("C4", "bert")])
def test_logits_losses_and_gradients_match_reference(build_cfg, stage, family):
    overrides = {
        "VIBERTGRID.FUSION.STAGE": stage,
        "VIBERTGRID.TEXT.WINDOW": 16,
        "VIBERTGRID.INPUT.CROP_TO_TEXT": False,
        "VIBERTGRID.INPUT.MIN_SIZE_TEST": 330,
        "VIBERTGRID.SAMPLING.WORDS": [UNLIMITED_SAMPLE_COUNT] * 2,
        "VIBERTGRID.SAMPLING.PIXELS": [UNLIMITED_SAMPLE_COUNT] * 3,
        "VIBERTGRID.SAMPLING.HARD_WORDS": [2, 3],
        "VIBERTGRID.SAMPLING.HARD_PIXELS": [300, 400],
    }
    torch.manual_seed(0)
    model = build_model(build_cfg(overrides, family))
    network = model.network
    model.collator = replace(model.collator, uses_buckets=False)  # the reference pads images to multiples of 32
    stride = model.page_encoder.grid_stride
    network.text_encoder.eval()  # disables dropout
    for name, parameter in network.named_parameters():
        if name.endswith("bias") or "classifier" in name or "which_fields" in name:
            torch.nn.init.normal_(parameter, std=0.2)
    reference_network = copy.deepcopy(network).cpu()
    source_pages = [create_skewed_page(0, 300, 290), create_skewed_page(1, 290, 340)]
    inputs = [build_labeled_input(model, page) for page in source_pages]
    pages = [page_input["encoded"] for page_input in inputs]
    labels = [page_input["labels"] for page_input in inputs]
    assert len(pages[0].windows) > 1

    reference_logits = reference.compute_logits(reference_network, pages, stride)
    expected_logits = torch.cat([torch.column_stack([page.word_binary, page.word_fields]) for page in reference_logits])
    with use_precision(torch.float32, model.device):
        actual_logits, _ = network(collate_tensors(model, *source_pages))
    torch.testing.assert_close(actual_logits.cpu(), expected_logits, atol=1e-4, rtol=1e-4)

    actual_losses = list(model(inputs).values())
    expected_losses = reference.compute_losses(reference_network, pages, labels, stride)
    torch.testing.assert_close(actual_losses, expected_losses, atol=1e-4, rtol=1e-4, check_device=False)

    names, parameters = zip(*network.named_parameters(), strict=True)
    actual_gradients = torch.autograd.grad(sum(actual_losses), parameters)
    expected_gradients = torch.autograd.grad(sum(expected_losses), list(reference_network.parameters()))
    for name, actual, expected in zip(names, actual_gradients, expected_gradients, strict=True):
        # Rounding can change the sign of a ReLU input near zero, so norms are compared instead of elements.
        assert (actual.cpu() - expected).norm() <= 1e-2 * expected.norm() + 1e-5, name
