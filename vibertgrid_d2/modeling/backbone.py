"""The multi-modal backbone: a ResNet with early fusion of the BERTgrid, an FPN, and P_fuse (section 3.1.2).

Shape legend:
    B: pages
    N: words in the batch
    D: word embedding size
    F: feature channels
    H, W: padded image height and width
    S: grid stride
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode
from detectron2.layers import FrozenBatchNorm2d, ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, FPN, Backbone
from torch import Tensor, nn

from vibertgrid_d2.config.defaults import STRIDES
from vibertgrid_d2.modeling.layers import SMALL_INIT_STD, convert_batch_norms, initialize_weights
from vibertgrid_d2.modeling.precision import disable_autocast
from vibertgrid_d2.modeling.resnet import IMAGE_CHANNELS, ResNetParts, build_resnet
from vibertgrid_d2.modeling.sparse_gradient import apply_conv3x3

FUSED_FEATURE = "p_fuse"


class Grid(NamedTuple):
    """The BERTgrid as a lookup table and indices. The dense [B, D, H / S, W / S] tensor is never materialized."""

    embeddings: Tensor  # [N, D]
    word_indices: Tensor  # [B, H / S, W / S], N for a cell without a word


class EarlyFusion(nn.Module):
    """The 1x1 convolution over [features, BERTgrid], as a convolution of the features plus a projection per word."""

    def __init__(self, channels: int, embedding_size: int, init_std: float) -> None:
        """Create the two halves of the convolution.

        Args:
            channels: The number F of input and output feature channels.
            embedding_size: The word embedding size D.
            init_std: The standard deviation of the weights. With 0, the visual half starts as the identity.
        """
        super().__init__()
        self.visual = nn.Conv2d(channels, channels, 1)
        self.textual = nn.Linear(embedding_size, channels, bias=False)
        initialize_weights(self, init_std or SMALL_INIT_STD)
        if not init_std:
            nn.init.dirac_(self.visual.weight)

    def forward(self, features: Tensor, grid: Grid) -> Tensor:
        """Fuse the grid into a feature map.

        Args:
            features: [B, F, H / S, W / S]. The result has the same shape.
            grid: The BERTgrid.
        """
        # In float32, because the gradient of a word is a sum over its cells.
        word_features = self.textual(grid.embeddings).float()
        word_features = F.pad(word_features, (0, 0, 0, 1))  # a row of zeros for the index N
        features = self.visual(features)
        grid_features = F.embedding(grid.word_indices, word_features).to(features.dtype)
        return features + grid_features.permute(0, 3, 1, 2)


class FusedResNet(Backbone):
    """A ResNet that fuses the BERTgrid after the first block of one stage."""

    def __init__(self, resnet: ResNetParts, fusion_stage: str, embedding_size: int, init_std: float) -> None:
        """Wrap the stem and the stages of a ResNet.

        Args:
            resnet: The result of `build_resnet`.
            fusion_stage: "C2", "C3" or "C4".
            embedding_size: The word embedding size D, or 0 for no early fusion.
            init_std: See `EarlyFusion`.
        """
        super().__init__()
        self.stem = resnet.stem
        self.stages = nn.ModuleDict(dict(zip(STRIDES, resnet.stages, strict=True)))
        self._out_features = list(STRIDES)
        self._out_feature_strides = STRIDES
        self._out_feature_channels = dict(zip(STRIDES, resnet.channels, strict=True))
        self.fusion = nn.ModuleDict()
        if embedding_size:
            self.fusion[fusion_stage] = EarlyFusion(self._out_feature_channels[fusion_stage], embedding_size, init_std)

    def forward(self, inputs: tuple[Tensor, Grid]) -> dict[str, Tensor]:
        """Return the feature maps "C2" to "C5".

        Args:
            inputs: The normalized [B, 3, H, W] images, and the BERTgrid.
        """
        images, grid = inputs
        features = self.stem(images)
        outputs = {}
        for name, stage in self.stages.items():
            for block_index, block in enumerate(stage.children()):
                features = block(features)
                if block_index == 0 and name in self.fusion:
                    features = self.fusion[name](features, grid)
            outputs[name] = features
        return outputs

    def freeze_stages(self, freeze_at: int) -> None:
        """Freeze the parameters and batch norm statistics of the first stages.

        Args:
            freeze_at: As MODEL.BACKBONE.FREEZE_AT: 1 freezes the stem, 2 also C2, and so on.
        """
        for stage in [self.stem, *self.stages.values()][:freeze_at]:
            stage.requires_grad_(False)
            FrozenBatchNorm2d.convert_frozen_batchnorm(stage)


class FusedFPN(FPN):
    """Detectron2's FPN, followed by P_fuse.

    P_fuse is a 1x1 convolution over the four upsampled and concatenated levels. It commutes with upsampling, so each
    level's slice of its weight is folded into that level's 3x3 output convolution, and the results are summed.
    """

    def __init__(self, bottom_up: FusedResNet, channels: int, fused_channels: int, init_std: float) -> None:
        """Create the FPN and the P_fuse convolution.

        Args:
            bottom_up: The ResNet.
            channels: The number of channels of each FPN level.
            fused_channels: The number of channels of P_fuse.
            init_std: See `initialize_weights`.
        """
        super().__init__(bottom_up, list(STRIDES), channels)
        self.fuse = nn.Conv2d(len(STRIDES) * channels, fused_channels, 1)
        for conv in (*self.lateral_convs, *self.output_convs, self.fuse):
            initialize_weights(conv, init_std, nonlinearity="linear")

    def iterate_folded_weights(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield the weight and bias of each output convolution with P_fuse folded in, from the coarsest level."""
        fuse_weights = self.fuse.weight.flatten(1).chunk(len(STRIDES), dim=1)
        for level, (fuse_weight, conv) in enumerate(zip(reversed(fuse_weights), self.output_convs, strict=True)):
            with disable_autocast(fuse_weight.device):
                weight = torch.einsum("fc,cikl->fikl", fuse_weight, conv.weight)
                bias = (fuse_weight * conv.bias).sum(1)
                if level == 0:  # the levels are summed, so only one of them adds this bias
                    bias = bias + self.fuse.bias
            yield weight, bias

    def forward(self, inputs: tuple[Tensor, Grid]) -> dict[str, Tensor]:
        """Return the [B, F, H / 4, W / 4] map P_fuse under the key FUSED_FEATURE.

        Args:
            inputs: The normalized [B, 3, H, W] images, and the BERTgrid.
        """
        stage_features = self.bottom_up(inputs)
        if self.fuse is None:  # in the inference copy, the output convolutions are already folded
            output_convs = self.output_convs
        else:
            output_convs = [
                partial(apply_conv3x3, weight=weight, bias=bias) for weight, bias in self.iterate_folded_weights()
            ]
        top_down_features = None
        fused_features = None
        for name, lateral_conv, output_conv in zip(reversed(STRIDES), self.lateral_convs, output_convs, strict=True):
            top_down_features = _add_upsampled(lateral_conv(stage_features[name]), top_down_features)
            fused_features = _add_upsampled(output_conv(top_down_features), fused_features)
        assert fused_features is not None
        return {FUSED_FEATURE: fused_features}

    def output_shape(self) -> dict[str, ShapeSpec]:
        """Return the channels and stride of P_fuse."""
        return {FUSED_FEATURE: ShapeSpec(channels=self.fuse.out_channels, stride=STRIDES["C2"])}


def _add_upsampled(features: Tensor, coarse_features: Tensor | None) -> Tensor:
    """Add `coarse_features`, upsampled by 2 with nearest-neighbor interpolation, to `features`."""
    if coarse_features is None:
        return features
    # A broadcast is very slow in ONNX Runtime, and so is its gradient, a strided sum, in bfloat16.
    if coarse_features.requires_grad or torch.compiler.is_exporting():
        with disable_autocast(coarse_features.device):
            return features + F.interpolate(coarse_features, scale_factor=2)
    # Broadcasting over 2x2 blocks avoids allocating the upsampled map.
    blocks = features.unflatten(3, (-1, 2)).unflatten(2, (-1, 2))
    blocks = blocks + coarse_features[:, :, :, None, :, None]
    return blocks.flatten(4, 5).flatten(2, 3)


@BACKBONE_REGISTRY.register()
def build_vibertgrid_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> FusedFPN:
    """Build the ResNet, the early fusion and the FPN.

    Args:
        cfg: The model's config.
        input_shape: Its `channels` are 3 + D with early fusion, and 3 without.
    """
    vibertgrid_cfg = cfg.VIBERTGRID
    embedding_size = input_shape.channels - IMAGE_CHANNELS
    bottom_up = FusedResNet(build_resnet(cfg), vibertgrid_cfg.FUSION.STAGE, embedding_size, vibertgrid_cfg.INIT_STD)
    convert_batch_norms(bottom_up, cfg.MODEL.RESNETS.NORM)
    bottom_up.freeze_stages(cfg.MODEL.BACKBONE.FREEZE_AT)
    return FusedFPN(bottom_up, cfg.MODEL.FPN.OUT_CHANNELS, vibertgrid_cfg.CNN.FUSE_CHANNELS, vibertgrid_cfg.INIT_STD)
