"""User-defined backbones, heads and layers train, and run unchanged in the inference copy."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, ROI_HEADS_REGISTRY, SEM_SEG_HEADS_REGISTRY, Backbone
from torch import nn

from tests.modeling.inputs import (
    build_initialized_model,
    compute_optimized_scores,
    compute_unoptimized_scores,
    create_noise_page,
)
from vibertgrid_d2.modeling.backbone import FUSED_FEATURE, FusedFPN, build_vibertgrid_backbone
from vibertgrid_d2.modeling.inference_optimization import optimize_for_inference
from vibertgrid_d2.modeling.packed_layers import PackedLayer
from vibertgrid_d2.modeling.word_head import EMBEDDINGS_FEATURE, WordHead

pytestmark = pytest.mark.devices("cpu", "cuda")

PAGE = create_noise_page()


@ROI_HEADS_REGISTRY.register()
class CustomForwardHead(WordHead):
    """Reads a layer's weight and a pre-activation output, which packing and fusion would change."""

    def forward(self, features, rois):
        pre_activation = self.regions.convs[0](features[FUSED_FEATURE])
        return super().forward(features, rois) + 0.1 * pre_activation.min() + self.fusion.weight[0, 0]


@ROI_HEADS_REGISTRY.register()
class CustomLossHead(WordHead):
    def compute_losses(self, logits, labels):
        return {"loss_custom": logits.square().mean()}


@ROI_HEADS_REGISTRY.register()
class StandaloneHead(nn.Module):
    """Has none of the attributes of `WordHead`, and keeps its layers in a plain list as Detectron2's heads do."""

    def __init__(self, cfg, input_shape):
        super().__init__()
        embedding_size = input_shape[EMBEDDINGS_FEATURE].channels
        self.attention = nn.MultiheadAttention(embedding_size, num_heads=2)
        self.dropout = nn.Dropout(0.5)
        self.classifier = nn.Linear(embedding_size, len(cfg.VIBERTGRID.FIELDS))
        self.output_layers = [self.dropout, self.classifier]

    def forward(self, features, rois):
        embeddings = features[EMBEDDINGS_FEATURE]
        outputs, _ = self.attention(embeddings, embeddings, embeddings)
        for layer in self.output_layers:
            outputs = layer(outputs)
        return outputs

    def compute_scores(self, logits):
        return logits.float().sigmoid()

    def compute_losses(self, logits, labels):
        return {"loss_custom": F.binary_cross_entropy_with_logits(logits.float(), labels.float())}


class CustomForwardFPN(FusedFPN):
    def forward(self, inputs):
        features = super().forward(inputs)[FUSED_FEATURE]
        return {FUSED_FEATURE: features + self.fuse.bias[:, None, None]}


@BACKBONE_REGISTRY.register()
def build_custom_forward_fpn(cfg, input_shape):
    bottom_up = build_vibertgrid_backbone(cfg, input_shape).bottom_up
    return CustomForwardFPN(bottom_up, channels=8, fused_channels=8, init_std=0)


@BACKBONE_REGISTRY.register()
class StandaloneBackbone(Backbone):
    """Registers a batch norm after a convolution but applies it before, so folding would be incorrect."""

    def __init__(self, cfg, input_shape):
        super().__init__()
        self.conv = nn.Conv2d(3, 3, 4, stride=4)
        self.norm = nn.BatchNorm2d(3)

    def forward(self, inputs):
        images, _ = inputs
        return {FUSED_FEATURE: self.conv(self.norm(images))}

    def output_shape(self):
        return {FUSED_FEATURE: ShapeSpec(channels=3, stride=4)}


@SEM_SEG_HEADS_REGISTRY.register()
class StandaloneSegmentationHead(nn.Module):
    def __init__(self, cfg, input_shape):
        super().__init__()
        self.conv = nn.Conv2d(input_shape[FUSED_FEATURE].channels, 1, 1)

    def forward(self, features):
        return self.conv(features[FUSED_FEATURE])

    def compute_losses(self, logits, labels, pixel_word_indices):
        return {"loss_custom_pixel": logits.square().mean()}


class DoublingLinear(nn.Linear):
    def forward(self, features):
        return 2 * super().forward(features)


class DoublingReLU(nn.ReLU):
    def forward(self, features):
        return 2 * super().forward(features)


class DoublingBatchNorm(nn.BatchNorm2d):
    def forward(self, features):
        return 2 * super().forward(features)


def assert_optimization_preserves_scores(model):
    model.collator = replace(model.collator, uses_buckets=True)  # padding words must not reach custom code
    actual = compute_optimized_scores(model, PAGE)
    np.testing.assert_allclose(actual, compute_unoptimized_scores(model, PAGE), atol=1e-5)


@pytest.mark.parametrize(
    ("config_key", "registered_name"),
    [
        ("MODEL.ROI_HEADS.NAME", "CustomForwardHead"),
        ("MODEL.ROI_HEADS.NAME", "CustomLossHead"),
        ("MODEL.ROI_HEADS.NAME", "StandaloneHead"),
        ("MODEL.BACKBONE.NAME", "build_custom_forward_fpn"),
        ("MODEL.BACKBONE.NAME", "StandaloneBackbone"),
        ("MODEL.SEM_SEG_HEAD.NAME", "StandaloneSegmentationHead"),
    ],
)
def test_registered_component_trains_and_gives_unoptimized_scores(build_cfg, config_key, registered_name):
    model = build_initialized_model(build_cfg({config_key: registered_name}))

    assert_optimization_preserves_scores(model)


@pytest.mark.parametrize(("head_name", "is_head_packed"), [("CustomLossHead", True), ("CustomForwardHead", False)])
def test_subclass_is_optimized_unless_it_overrides_inference(build_cfg, head_name, is_head_packed):
    model = build_initialized_model(build_cfg({"MODEL.ROI_HEADS.NAME": head_name}))

    network = optimize_for_inference(model.network, torch.float32)

    assert type(network.roi_heads).__name__ == head_name
    assert isinstance(network.roi_heads.fusion, PackedLayer) == is_head_packed
    assert isinstance(network.backbone.lateral_convs[0], PackedLayer)


def test_custom_head_predicts_in_eval_mode_while_model_is_in_training_mode(build_cfg):
    model = build_initialized_model(build_cfg({"MODEL.ROI_HEADS.NAME": "StandaloneHead"}))
    expected_scores = compute_optimized_scores(model, PAGE)

    model.train()

    np.testing.assert_allclose(compute_optimized_scores(model, PAGE), expected_scores, atol=1e-6)
    assert model.network.roi_heads.dropout.training


def replace_linear_with_subclass(network):
    fusion = network.roi_heads.fusion
    network.roi_heads.fusion = DoublingLinear(fusion.in_features, fusion.out_features)


def replace_relu_with_subclass(network):
    network.roi_heads.regions.convs[1] = DoublingReLU()


def replace_batch_norm_with_subclass(network):
    stem = network.backbone.bottom_up.stem
    stem[1] = DoublingBatchNorm(stem[1].num_features)


def insert_batch_norm_before_relu(network):
    convs = network.roi_heads.regions.convs
    norm = nn.BatchNorm2d(convs[0].out_channels)
    nn.init.ones_(norm.bias)
    convs.insert(1, norm)


def enable_reflection_padding(network):
    network.roi_heads.regions.convs[0].padding_mode = "reflect"


def add_weight_parametrization(network):
    nn.utils.parametrize.register_parametrization(network.roi_heads.fusion, "weight", nn.Tanh())


def replace_linear_with_script_module(network):
    network.roi_heads.fusion = torch.jit.script(network.roi_heads.fusion)


def append_transformer_layer(network):
    fusion = network.roi_heads.fusion
    transformer_layer = nn.TransformerEncoderLayer(fusion.out_features, nhead=2, dim_feedforward=8)
    network.roi_heads.fusion = nn.Sequential(fusion, transformer_layer)


@pytest.mark.parametrize(
    "modify_network",
    [
        replace_linear_with_subclass,
        replace_relu_with_subclass,
        replace_batch_norm_with_subclass,
        insert_batch_norm_before_relu,
        enable_reflection_padding,
        add_weight_parametrization,
        replace_linear_with_script_module,
        append_transformer_layer,
    ],
)
def test_custom_layer_in_builtin_component_is_preserved(build_cfg, modify_network):
    model = build_initialized_model(build_cfg())

    modify_network(model.network)

    assert_optimization_preserves_scores(model.to(model.device).eval())
