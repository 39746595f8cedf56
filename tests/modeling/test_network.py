"""Training and inference of the complete network, with its ablations and edge-case pages."""

from dataclasses import replace
from itertools import batched

import numpy as np
import pytest
import torch
from detectron2.modeling import build_model
from transformers import BertConfig

from tests.modeling.inputs import (
    build_labeled_input,
    collate_tensors,
    create_blank_page,
    create_receipt_page,
    run_backward,
)
from tests.samples import create_page, lay_out_words
from vibertgrid_d2.config.loading import apply_settings, find_config, get_default_config, read_config
from vibertgrid_d2.modeling.network import Network
from vibertgrid_d2.solver.optimizer import build_optimizer
from vibertgrid_d2.structures import Word

pytestmark = pytest.mark.devices("cpu", "cuda")

ABLATIONS = {
    "baseline": {},
    "resnet18d": {"VIBERTGRID.CNN.NAME": "resnet18d.ra2_in1k", "VIBERTGRID.INIT_STD": 0.01},
    "compact": {"VIBERTGRID.CNN.NAME": "compact", "VIBERTGRID.CNN.CHANNELS": [8, 12, 16, 20]},
    "resnet50": {"VIBERTGRID.CNN.NAME": "timm/resnet50.a1_in1k"},
    "adamw only": {"VIBERTGRID.SOLVER.OPTIMIZER": "AdamW", "SOLVER.BASE_LR": 2e-5},
    "sgd only": {"VIBERTGRID.SOLVER.TEXT_OPTIMIZER": "SGD", "VIBERTGRID.SOLVER.TEXT_LR": 0.016},
    "frozen encoder": {"VIBERTGRID.TEXT.FROZEN": True},
    "no image": {"VIBERTGRID.CNN.USE_IMAGE": False},
    "no text": {"VIBERTGRID.TEXT.ENABLED": False},
    "no cnn": {"VIBERTGRID.CNN.ENABLED": False},
    "fusion at C2": {"VIBERTGRID.FUSION.STAGE": "C2"},
    "fusion at C4": {"VIBERTGRID.FUSION.STAGE": "C4"},
    "early fusion only": {"VIBERTGRID.FUSION.LATE": False},
    "late fusion only": {"VIBERTGRID.FUSION.EARLY": False},
    "line embedding": {"VIBERTGRID.TEXT.LINES": True},
    "frozen encoder with line embedding": {"VIBERTGRID.TEXT.FROZEN": True, "VIBERTGRID.TEXT.LINES": True},
    "one encoder layer": {"VIBERTGRID.TEXT.LAYERS": 1},
    "no segmentation": {"MODEL.SEM_SEG_HEAD.LOSS_WEIGHT": 0},
    "frozen stem": {"MODEL.BACKBONE.FREEZE_AT": 2, "MODEL.RESNETS.NORM": "FrozenBN"},
    "bfloat16": {"VIBERTGRID.PRECISION": "bfloat16"},
}


def find_parameters_without_gradient(model):
    """Return the names of the trainable parameters whose gradient is missing or zero."""
    names = []
    for name, parameter in model.named_parameters():
        # The key bias shifts all attention scores equally, so its gradient is always zero.
        if not parameter.requires_grad or "key.bias" in name:
            continue
        if parameter.grad is None or not parameter.grad.any():
            names.append(name)
    return names


def compute_word_embeddings(model, page):
    return model.network.text_encoder(collate_tensors(model, page).tokens, len(page.words))


def build_untrained_predictor(cfg):
    model = build_model(cfg).eval()
    model.guard.has_weights = True
    return model


def create_dense_page(texts):
    lines = [" ".join(line_texts) for line_texts in batched(texts, 80)]
    return create_page("\n".join(lines), (1800, 1900))


@pytest.mark.parametrize("ablation", ABLATIONS)
def test_ablation_trains_every_parameter_and_predicts(build_cfg, ablation):
    torch.manual_seed(0)
    cfg = build_cfg(ABLATIONS[ablation])
    model = build_model(cfg)

    run_backward(model, [build_labeled_input(model, create_receipt_page(seed)) for seed in (0, 1)])
    if ablation == "no image":  # the input of the layers before the fusion is zero, so some gradients are zero
        assert all(parameter.grad is not None for parameter in model.parameters())
    else:
        assert find_parameters_without_gradient(model) == []

    optimizer = build_optimizer(cfg, model)
    optimized_parameters = {parameter for group in optimizer.param_groups for parameter in group["params"]}
    assert optimized_parameters == {parameter for parameter in model.parameters() if parameter.requires_grad}
    optimizer.step()

    page = create_receipt_page()
    (output,) = model.eval()([{"page": page}])
    assert output["word_scores"].shape == (len(page.words), 3)
    assert np.isfinite(output["word_scores"]).all()


@pytest.mark.parametrize("enabled", [True, False])
@pytest.mark.parametrize(
    ("config_key", "modified_text", "modified_pixel_value"),
    [("VIBERTGRID.CNN.USE_IMAGE", "Total 9.00", 30), ("VIBERTGRID.TEXT.ENABLED", "Other 1.11", 255)],
)
def test_modality_affects_scores_only_when_enabled(build_cfg, config_key, modified_text, modified_pixel_value, enabled):
    page = create_page("Total 9.00")
    modified_page = create_page(modified_text)
    modified_page.image[:] = modified_pixel_value
    model = build_untrained_predictor(build_cfg({config_key: enabled}))

    scores, modified_scores = model.score_pages([model.page_encoder(page), model.page_encoder(modified_page)])

    scores_differ = not np.allclose(scores, modified_scores, rtol=0, atol=2e-7)  # CUDA sums in any order
    assert scores_differ == enabled


@pytest.mark.parametrize("family", ["roberta", "layoutlm"])
def test_every_parameter_has_gradient_with_other_encoder_families(build_cfg, family):
    model = build_model(build_cfg(family=family))

    run_backward(model, [build_labeled_input(model, create_receipt_page())])

    assert find_parameters_without_gradient(model) == []


def test_layoutlm_embeddings_depend_on_boxes(build_cfg):
    model = build_model(build_cfg({"VIBERTGRID.INPUT.CROP_TO_TEXT": False}, "layoutlm")).eval()

    left_embeddings = compute_word_embeddings(model, create_page(lay_out_words("Total 9.00", left=10)))
    right_embeddings = compute_word_embeddings(model, create_page(lay_out_words("Total 9.00", left=600)))

    assert not torch.allclose(left_embeddings, right_embeddings)


@pytest.mark.parametrize(
    ("config_name", "field_count", "sample_count_divisor"), [("sroie.yaml", 4, 2), ("invoice.yaml", 14, 1)]
)
def test_paper_config_has_published_settings_and_size(config_name, field_count, sample_count_divisor, tmp_path):
    cfg = apply_settings(get_default_config(), read_config(find_config(config_name)))
    vibertgrid_cfg = cfg.VIBERTGRID
    assert cfg.SOLVER.IMS_PER_BATCH == 16
    assert cfg.SOLVER.BASE_LR == 0.016
    assert cfg.SOLVER.WEIGHT_DECAY == 5e-4
    assert cfg.SOLVER.MOMENTUM == 0.9
    assert cfg.INPUT.MIN_SIZE_TRAIN == (320, 416, 512, 608, 704)
    assert vibertgrid_cfg.SOLVER.TEXT_LR == 2e-5
    assert vibertgrid_cfg.SOLVER.TEXT_WEIGHT_DECAY == 0.01
    assert vibertgrid_cfg.SOLVER.EPOCHS == 33
    assert vibertgrid_cfg.CNN.NAME.startswith("resnet18d")
    assert len(vibertgrid_cfg.FIELDS) == field_count
    sample_counts = [count * sample_count_divisor for counts in vibertgrid_cfg.SAMPLING.values() for count in counts]
    assert sample_counts == [64, 64, 32, 32, 256, 512, 256, 512, 512]

    BertConfig().save_pretrained(tmp_path)  # the defaults are those of BERT-base
    vibertgrid_cfg.TEXT.NAME = str(tmp_path)
    vibertgrid_cfg.TEXT.PRETRAINED = False
    vibertgrid_cfg.CNN.PRETRAINED = False
    with torch.device("meta"):
        network = Network(cfg)
    assert sum(parameter.numel() for parameter in network.parameters()) == pytest.approx(142e6, rel=0.02)


@pytest.mark.parametrize("page_types", [["blank"], ["blank", "receipt"], ["no positives"]])
def test_pages_without_words_or_positives_give_finite_losses_and_gradients(build_cfg, page_types):
    model = build_model(build_cfg())
    inputs_by_type = {
        "blank": build_labeled_input(model, create_blank_page()),
        "receipt": build_labeled_input(model, create_receipt_page()),
        "no positives": build_labeled_input(model, create_receipt_page(), has_positives=False),
    }

    losses = run_backward(model, [inputs_by_type[page_type] for page_type in page_types])

    assert len(losses) == 4
    assert all(loss.isfinite() for loss in losses.values())
    assert all(parameter.grad is not None for parameter in model.parameters())
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_edge_case_words_have_distinct_finite_embeddings(build_cfg, family):
    model = build_model(build_cfg(family=family)).eval()
    texts = ["0000000000000000", "그", "İNŞAAT", "[SEP]", "x" * 2000, "\u0301", "end"]
    page = create_page([Word.from_box(text, (10, 30 * row, 90, 30 * row + 20)) for row, text in enumerate(texts)])

    embeddings = compute_word_embeddings(model, page)

    assert embeddings.shape == (len(texts), 32)
    assert embeddings.isfinite().all()
    assert len(embeddings.unique(dim=0)) == len(texts)


@pytest.mark.parametrize("token_count", [510, 511, 1020, 6000])
def test_every_word_of_long_page_is_classified(build_cfg, token_count):
    model = build_untrained_predictor(build_cfg())
    # The last word has four tokens, which may cross a window boundary.
    leading_texts = ["a"] * (token_count - 4)
    page = model.page_encoder(create_dense_page([*leading_texts, "9.00"]))
    modified_page = model.page_encoder(create_dense_page([*leading_texts, "9.01"]))
    assert sum(len(window.ids) - 2 for window in page.windows) == token_count

    scores, modified_scores = model.score_pages([page, modified_page])

    assert scores.shape == (len(leading_texts) + 1, 3)
    assert np.isfinite(scores).all()
    assert not np.array_equal(scores[-1], modified_scores[-1])


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_gradient_windows_limits_windows_that_require_grad(build_cfg, precision):
    overrides = {"VIBERTGRID.TEXT.WINDOW": 8, "VIBERTGRID.TEXT.GRADIENT_WINDOWS": 2, "VIBERTGRID.PRECISION": precision}
    model = build_model(build_cfg(overrides))
    requires_grad_by_window = []

    def record_requires_grad(_module, _inputs, output):
        hidden_states = output[0]
        requires_grad_by_window.extend([hidden_states.requires_grad] * len(hidden_states))

    model.network.text_encoder.transformer.register_forward_hook(record_requires_grad)
    page_input = build_labeled_input(model, create_receipt_page())
    model.collator = replace(model.collator, uses_buckets=False)
    window_count = len(page_input["encoded"].windows)
    assert window_count > 2

    run_backward(model, [page_input])

    assert len(requires_grad_by_window) == window_count
    assert requires_grad_by_window.count(True) == 2
    assert find_parameters_without_gradient(model) == []


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_line_embedding_starts_at_zero_encodes_line_breaks_and_ignores_padding(build_cfg, family):
    model = build_model(build_cfg({"VIBERTGRID.TEXT.LINES": True}, family)).eval()
    one_line_page = create_page("Maple Ltd Quay Street")
    two_line_page = create_page("Maple Ltd\nQuay Street")
    torch.testing.assert_close(
        compute_word_embeddings(model, one_line_page), compute_word_embeddings(model, two_line_page)
    )

    torch.nn.init.normal_(model.network.text_encoder.lines.project.weight, std=0.01)
    two_line_embeddings = compute_word_embeddings(model, two_line_page)
    assert not torch.allclose(compute_word_embeddings(model, one_line_page), two_line_embeddings, atol=1e-3)

    longer_page = create_page("Maple Ltd\nQuay Street 1")
    batch = collate_tensors(model, two_line_page, longer_page)
    assert not batch.tokens[0].mask.all()
    batch_embeddings = model.network.text_encoder(batch.tokens, sum(batch.word_counts))
    torch.testing.assert_close(batch_embeddings[: len(two_line_page.words)], two_line_embeddings)
