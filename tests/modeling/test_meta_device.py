"""The paper's network runs on the `meta` device, where reading a tensor's value raises, so no GPU would stall."""

import numpy as np
import pytest
import torch
from transformers import BertConfig

from tests.modeling.inputs import (
    OperatorRecorder,
    build_labeled_input,
    create_blank_page,
    create_noise_page,
    run_backward,
)
from tests.samples import write_encoder
from vibertgrid_d2.config.loading import apply_settings, find_config, get_default_config, read_config
from vibertgrid_d2.modeling.meta_arch import ViBERTgrid

TEXTS = ["Total 9.00", "Maple Store\nTotal 9.00 Cash", "\n".join(["0123456789 " * 5] * 14)]
PAGES = [*(create_noise_page(text, 620, 877) for text in TEXTS), create_blank_page()]


def build_meta_model(cfg):
    with torch.device("meta"):
        model = ViBERTgrid(cfg)
    model.guard.has_weights = True
    return model


@pytest.fixture(scope="module")
def paper_model(tmp_path_factory):
    encoder_directory = write_encoder(tmp_path_factory.mktemp("encoder"), "bert")
    BertConfig().save_pretrained(encoder_directory)  # the defaults are those of BERT-base
    settings = read_config(find_config("invoice.yaml")) | {
        "MODEL.DEVICE": "meta",
        "VIBERTGRID.TEXT.NAME": str(encoder_directory),
        "VIBERTGRID.TEXT.PRETRAINED": False,
        "VIBERTGRID.CNN.PRETRAINED": False,
    }
    model = build_meta_model(apply_settings(get_default_config(), settings))
    assert sum(parameter.numel() for parameter in model.parameters()) == pytest.approx(142e6, rel=0.02)
    return model


def test_paper_size_forward_and_backward_pass_read_no_tensor_value(paper_model):
    inputs = [build_labeled_input(paper_model, page) for page in PAGES]
    assert [len(page_input["encoded"].windows) for page_input in inputs] == [1, 1, 2, 1]

    with OperatorRecorder() as recorder:
        losses = run_backward(paper_model.train(), inputs)

    assert recorder.transfer_names == ["_to_copy"]
    assert [loss.shape for loss in losses.values()] == [()] * 4
    assert all(parameter.grad.is_meta for parameter in paper_model.parameters())
    with pytest.raises(RuntimeError, match="meta"):
        losses["loss_word_any"].item()


def test_paper_size_prediction_batch_reads_no_tensor_value(paper_model):
    pages = [paper_model.page_encoder(page) for page in PAGES[:3]]

    with OperatorRecorder() as recorder:
        scores = paper_model.eval().predict_score_tensors(pages)

    assert len(recorder.transfer_names) == 1
    assert paper_model._inference_cache.get_network(paper_model.network, torch.float32).allows_padding_words()
    assert all(page_scores.is_meta for page_scores in scores)
    np.testing.assert_equal([page_scores.shape for page_scores in scores], [(len(page.quads), 14) for page in pages])


@pytest.mark.parametrize("family", ["roberta", "layoutlm"])
def test_other_encoders_and_small_config_options_read_no_tensor_value(build_cfg, family):
    overrides = {
        "MODEL.DEVICE": "meta",
        "VIBERTGRID.BALANCE_FIELDS": True,
        "VIBERTGRID.TEXT.LINES": True,
        "VIBERTGRID.TEXT.PRETRAINED": False,
        "VIBERTGRID.TEXT.GRADIENT_WINDOWS": 1,
    }
    model = build_meta_model(build_cfg(overrides, family))

    run_backward(model, [build_labeled_input(model, page) for page in PAGES])

    assert all(parameter.grad.is_meta for parameter in model.parameters())
