"""The inference copy gives the same scores as the network, and is rebuilt when the network changes."""

import copy
import runpy
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.optim.optimizer import _global_optimizer_post_hooks

from tests.modeling.inputs import (
    build_initialized_model,
    build_labeled_input,
    compute_optimized_scores,
    compute_unoptimized_scores,
    create_noise_page,
    run_backward,
)
from vibertgrid_d2.modeling import inference_optimization, onednn
from vibertgrid_d2.modeling.inference_optimization import InferenceModelCache, optimize_for_inference
from vibertgrid_d2.modeling.packed_layers import PackedLayer
from vibertgrid_d2.modeling.pooling import GatheringROIAlign

pytestmark = pytest.mark.devices("cpu", "cuda")

PAGE = create_noise_page()


@pytest.fixture
def model(build_cfg):
    return build_initialized_model(build_cfg())


@pytest.mark.parametrize(
    ("family", "overrides"),
    [
        ("bert", {}),
        ("layoutlm", {"VIBERTGRID.TEXT.LINES": True}),
        ("roberta", {"VIBERTGRID.CNN.NAME": "resnet18d"}),
        ("bert", {"VIBERTGRID.CNN.NAME": "compact"}),
        ("layoutlm", {"MODEL.RESNETS.NORM": "FrozenBN"}),
        ("bert", {"VIBERTGRID.CNN.NAME": "seresnext26d_32x4d"}),
        ("bert", {"VIBERTGRID.CNN.ENABLED": False}),
        ("bert", {"VIBERTGRID.TEXT.ENABLED": False}),
    ],
)
def test_optimized_scores_match_unoptimized_scores(build_cfg, family, overrides):
    model = build_initialized_model(build_cfg(overrides, family))

    scores = compute_optimized_scores(model, PAGE)

    np.testing.assert_allclose(scores, compute_unoptimized_scores(model, PAGE), atol=1e-4)
    assert compute_optimized_scores(model, create_noise_page("")).shape == (0, 3)


@pytest.mark.devices("cpu")
def test_all_builtin_layers_except_classifiers_are_optimized(model):
    network = optimize_for_inference(model.network, torch.float32)

    optimizable_classes = (torch.nn.Conv2d, torch.nn.Linear, torch.nn.BatchNorm2d)
    names = [name for name, module in network.named_modules() if isinstance(module, optimizable_classes)]
    assert names == ["roi_heads.any_field", "roi_heads.which_fields"]
    assert all(isinstance(conv, PackedLayer) for conv in network.backbone.lateral_convs)
    assert all(isinstance(conv, PackedLayer) for conv in network.backbone.output_convs)
    assert isinstance(network.roi_heads.regions.pooler, GatheringROIAlign)
    assert network.roi_heads.regions.convs[0].activation == "relu"
    assert network.text_encoder.transformer.encoder.layer[0].intermediate.dense.activation == "gelu"


def test_optimization_shares_tensors_and_has_no_side_effects(model):
    model.train()
    expected_modules = list(model.network.modules())
    expected_state = copy.deepcopy(model.network.state_dict())
    expected_rng_state = torch.get_rng_state()

    network = optimize_for_inference(model.network, torch.float32)

    assert set(network.parameters()) <= set(model.network.parameters())
    assert list(model.network.modules()) == expected_modules
    assert set(model.network.backbone.lateral_convs) <= set(expected_modules)
    assert all(module.training for module in expected_modules)
    torch.testing.assert_close(model.network.state_dict(), expected_state, atol=0, rtol=0)
    assert torch.equal(torch.get_rng_state(), expected_rng_state)


def test_plain_torch_is_used_without_onednn_operators(model, monkeypatch):
    monkeypatch.setattr(torch.ops, "mkldnn", SimpleNamespace())

    scores = compute_optimized_scores(model, PAGE)

    assert not onednn.is_available(torch.float32)
    assert not onednn.is_available(torch.bfloat16)
    np.testing.assert_allclose(scores, compute_unoptimized_scores(model, PAGE), atol=1e-4)


def test_page_scores_do_not_depend_on_batch(build_cfg):
    overrides = {"VIBERTGRID.INPUT.PAGES_PER_BATCH": 3, "VIBERTGRID.INPUT.CROP_TO_TEXT": False}
    model = build_initialized_model(build_cfg(overrides))
    texts = ["Total 9.00", "", "Maple Store\nTotal 9.00 Cash", "Maple Store\nTotal 9.00", "a b"]
    pages = [create_noise_page(text, width) for text in texts for width in (200, 290, 300)]

    batch_scores = model.score_pages([model.page_encoder(page) for page in pages])

    for page, scores in zip(pages, batch_scores, strict=True):
        np.testing.assert_allclose(scores, compute_unoptimized_scores(model, page), atol=1e-4)


def step_fused_adamw(model):
    torch.optim.AdamW(model.parameters(), lr=0.01, fused=True).step()


def step_fused_sgd_on_one_parameter(model):
    """Leave no gradient before or after the step, and run no backward pass."""
    bias = model.network.roi_heads.fusion.bias
    model.zero_grad()
    bias.grad = torch.ones_like(bias)
    torch.optim.SGD([bias], lr=0.1, fused=True).step()
    model.zero_grad()


def load_scaled_weights(model):
    state = {name: value * 1.1 if value.is_floating_point() else value for name, value in model.state_dict().items()}
    model.load_state_dict(state)


def modify_weight_in_place(model):
    with torch.no_grad():
        model.network.roi_heads.fusion.weight.mul_(2)


def replace_parameter(model):
    fusion = model.network.roi_heads.fusion
    fusion.bias = torch.nn.Parameter(fusion.bias + 1)


def replace_head(model):
    model.network.roi_heads = copy.deepcopy(model.network.roi_heads)
    modify_weight_in_place(model)


def modify_weight_data_and_call_eval(model):
    model.network.roi_heads.fusion.weight.data.mul_(2)
    model.eval()


def update_batch_norm_statistics(model):
    model.train()
    model([build_labeled_input(model, create_noise_page("Other", 100, 100))])
    model.eval()


def register_forward_hook(model):
    model.network.roi_heads.fusion.register_forward_hook(lambda _module, _inputs, output: 2 * output)


@pytest.mark.parametrize(
    "modify_model",
    [
        step_fused_adamw,
        step_fused_sgd_on_one_parameter,
        load_scaled_weights,
        modify_weight_in_place,
        replace_parameter,
        replace_head,
        modify_weight_data_and_call_eval,
        update_batch_norm_statistics,
        register_forward_hook,
    ],
)
def test_cache_is_invalidated_by_model_change(model, modify_model):
    previous_scores = compute_optimized_scores(model, PAGE)

    modify_model(model)

    scores = compute_optimized_scores(model, PAGE)
    assert np.abs(scores - previous_scores).max() > 1e-4
    np.testing.assert_allclose(scores, compute_unoptimized_scores(model, PAGE), atol=2e-5)


def test_optimizer_step_invalidates_only_cache_of_updated_model(model):
    other_model = copy.deepcopy(model)
    cache = InferenceModelCache()
    other_cache = InferenceModelCache()
    network = cache.get_network(model.network, torch.float32)
    other_network = other_cache.get_network(other_model.network, torch.float32)

    for _ in range(2):
        step_fused_adamw(model)
        previous_network = network
        network = cache.get_network(model.network, torch.float32)
        assert network is not previous_network

    assert cache.get_network(model.network, torch.float32) is network
    assert other_cache.get_network(other_model.network, torch.float32) is other_network


def test_optimizer_hook_is_removed_when_last_cache_is_cleared(model, monkeypatch):
    # Session-scoped models may be subscribed to the existing listener.
    listener = inference_optimization._OptimizerStepListener()
    monkeypatch.setattr(inference_optimization, "_optimizer_step_listener", listener)
    initial_hook_count = len(_global_optimizer_post_hooks)
    first_cache = InferenceModelCache()
    second_cache = InferenceModelCache()
    first_cache.get_network(model.network, torch.float32)
    second_cache.get_network(model.network, torch.float32)

    first_cache.clear()
    assert len(_global_optimizer_post_hooks) == initial_hook_count + 1

    second_cache.clear()
    assert len(_global_optimizer_post_hooks) == initial_hook_count


def test_import_registers_no_optimizer_hook():
    expected_hooks = dict(_global_optimizer_post_hooks)

    runpy.run_path(inference_optimization.__file__)  # executes the module again, as a first import does

    assert _global_optimizer_post_hooks == expected_hooks


def test_model_can_be_copied_and_trained_after_inference(model):
    expected_scores = compute_optimized_scores(model, PAGE)

    np.testing.assert_allclose(compute_optimized_scores(copy.deepcopy(model), PAGE), expected_scores, atol=1e-6)

    model.train()
    model.zero_grad()
    run_backward(model, [build_labeled_input(model, PAGE)])
    assert all(parameter.grad is not None for parameter in model.parameters())
