"""The ResNets that the backbone is built from: any of timm's, or a compact one for a CPU."""

from collections.abc import Sequence
from typing import NamedTuple

from detectron2.config import CfgNode
from torch import nn
from torchvision.models.resnet import BasicBlock

from vibertgrid_d2.config.defaults import COMPACT_RESNET_NAME, STRIDES
from vibertgrid_d2.utils.errors import InputError

IMAGE_CHANNELS = 3


class ResNetParts(NamedTuple):
    """A ResNet without its classifier."""

    stem: nn.Sequential  # its output has the stride of C2
    stages: Sequence[nn.Sequential]  # C2 to C5
    channels: Sequence[int]  # of each stage's output


def build_resnet(cfg: CfgNode) -> ResNetParts:
    """Build the ResNet that VIBERTGRID.CNN describes. Pretrained weights are loaded only if MODEL.WEIGHTS is empty.

    Args:
        cfg: The model's config.
    """
    cnn_cfg = cfg.VIBERTGRID.CNN
    if cnn_cfg.NAME == COMPACT_RESNET_NAME:
        return _build_compact_resnet(cnn_cfg.CHANNELS, cnn_cfg.BLOCKS)
    return _build_timm_resnet(cnn_cfg.NAME, pretrained=cnn_cfg.PRETRAINED and not cfg.MODEL.WEIGHTS)


def _build_compact_resnet(channels: Sequence[int], block_counts: Sequence[int]) -> ResNetParts:
    # One convolution over non-overlapping patches, so that no feature map has a finer stride than C2.
    patch_size = STRIDES["C2"]
    stem = nn.Sequential(
        nn.Conv2d(IMAGE_CHANNELS, channels[0], patch_size, patch_size, bias=False),
        nn.BatchNorm2d(channels[0]),
        nn.ReLU(inplace=True),
    )
    stages = []
    for index, (width, block_count) in enumerate(zip(channels, block_counts, strict=True)):
        first_block = _build_downsampling_block(channels[index - 1], width) if index else BasicBlock(width, width)
        stages.append(nn.Sequential(first_block, *(BasicBlock(width, width) for _ in range(block_count - 1))))
    return ResNetParts(stem, stages, channels)


def _build_downsampling_block(in_channels: int, out_channels: int) -> nn.Module:
    # A 2x2 kernel, because a strided 1x1 shortcut would discard three of every four grid cells.
    shortcut = nn.Sequential(nn.Conv2d(in_channels, out_channels, 2, 2, bias=False), nn.BatchNorm2d(out_channels))
    return BasicBlock(in_channels, out_channels, stride=2, downsample=shortcut)


def _build_timm_resnet(name: str, pretrained: bool) -> ResNetParts:
    import timm  # the compact ResNet saves this import

    name = name.removeprefix("timm/")
    architecture = name.partition(".")[0]
    if architecture not in timm.list_models(module="resnet"):
        raise InputError(f"VIBERTGRID.CNN.NAME is {name!r}, which is not a ResNet in timm, or {COMPACT_RESNET_NAME!r}")
    try:
        # timm's default initializes the last norm of each block to zero, so the block would get no gradient.
        resnet = timm.create_model(name, pretrained=pretrained, num_classes=0, zero_init_last=False)
    except (OSError, RuntimeError) as error:
        reason = str(error).splitlines()[0]
        raise InputError(
            f"the pretrained weights of {name} cannot be loaded; set VIBERTGRID.CNN.NAME to another model: {reason}"
        ) from error
    return ResNetParts(
        stem=nn.Sequential(resnet.conv1, resnet.bn1, resnet.act1, resnet.maxpool),
        stages=(resnet.layer1, resnet.layer2, resnet.layer3, resnet.layer4),
        channels=[stage_info["num_chs"] for stage_info in resnet.feature_info[1:]],
    )
