"""Behavior that exists only on a GPU: TF32 and asynchronous execution."""

import numpy as np
import pytest
import torch

from tests.modeling.inputs import build_initialized_model, compute_unoptimized_scores, create_noise_page
from vibertgrid_d2.modeling.precision import use_precision

pytestmark = pytest.mark.devices("cuda")

TEXTS = ["Total 9.00", "Maple Store\nTotal 9.00 Cash", "", "a b", "Thank you 12.50"]
PAGES = [create_noise_page(text, width) for text in TEXTS for width in (200, 300)]
UNCROPPED = {"VIBERTGRID.INPUT.CROP_TO_TEXT": False}


@pytest.mark.parametrize("family", ["bert", "roberta", "layoutlm"])
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-4), ("bfloat16", 0.05), ("float16", 0.01)])
def test_prediction_does_not_synchronize_and_matches_float32(build_cfg, family, precision, tolerance):
    overrides = UNCROPPED | {"VIBERTGRID.PRECISION": precision}
    model = build_initialized_model(build_cfg(overrides, family))
    encoded_pages = [model.page_encoder(page) for page in PAGES]
    model.score_pages(encoded_pages)  # builds the inference copy

    torch.cuda.set_sync_debug_mode("error")
    try:
        scores = model.predict_score_tensors(encoded_pages)
    finally:
        torch.cuda.set_sync_debug_mode("default")

    for page, page_scores in zip(PAGES, scores, strict=True):
        np.testing.assert_allclose(page_scores.cpu(), compute_unoptimized_scores(model, page), atol=tolerance)


@pytest.mark.usefixtures("enable_tf32")
def test_float32_convolution_is_more_precise_than_tf32():
    features = torch.randn(4, 64, 32, 32, device="cuda").to(memory_format=torch.channels_last)
    weight = torch.randn(64, 64, 3, 3, device="cuda")

    with use_precision(torch.float32, features.device):
        actual = torch.conv2d(features, weight)

    expected = torch.conv2d(features.double(), weight.double())
    assert (actual - expected).norm() < 2e-5 * expected.norm()  # TF32 gives 3e-4
