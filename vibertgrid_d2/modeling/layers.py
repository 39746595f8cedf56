"""Layer construction and weight initialization for the backbone and the heads.

Shape legend:
    B: pages
    C: fields
    F: feature channels
    H, W: feature map height and width
"""

import math
from typing import Literal

import torch
from detectron2.layers import FrozenBatchNorm2d
from detectron2.utils import comm
from fvcore.nn.distributed import differentiable_all_reduce
from torch import Tensor, nn

SMALL_INIT_STD = 0.01  # for the classifiers and the early fusion when VIBERTGRID.INIT_STD is 0


def build_conv_stack(
    in_channels: int, out_channels: int, conv_count: int, conv_class: type[nn.Conv2d] = nn.Conv2d
) -> nn.Sequential:
    """Build a sequence of 3x3 convolutions, each followed by a ReLU.

    Args:
        in_channels: The number of input channels of the first convolution.
        out_channels: The number of output channels of every convolution.
        conv_count: The number of convolutions.
        conv_class: The convolution class.
    """
    layers: list[nn.Module] = []
    for _ in range(conv_count):
        layers.append(conv_class(in_channels, out_channels, 3, padding=1))
        layers.append(nn.ReLU(inplace=True))
        in_channels = out_channels
    return nn.Sequential(*layers)


def initialize_weights(module: nn.Module, std: float, nonlinearity: Literal["relu", "linear"] = "relu") -> None:
    """Initialize convolutions and linear layers with Gaussian weights and zero biases.

    Args:
        module: A layer, or a module that contains layers.
        std: The standard deviation. 0 selects Kaiming initialization, which preserves the variance.
        nonlinearity: The function that follows each layer, for the Kaiming gain.
    """
    for layer in module.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            fan_in = layer.weight[0].numel()
            kaiming_std = nn.init.calculate_gain(nonlinearity) / fan_in**0.5
            nn.init.normal_(layer.weight, std=std or kaiming_std)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)


def initialize_field_classifier(layer: nn.Conv2d | nn.Linear, std: float) -> None:
    """Initialize a layer that outputs one logit per field.

    Args:
        layer: A layer with C outputs.
        std: The standard deviation. With 0, the bias starts at the prior log-odds, log(1 / 2C), which a short
            schedule would be slow to learn.
    """
    initialize_weights(layer, std or SMALL_INIT_STD)
    if not std and layer.bias is not None:
        field_count = len(layer.bias)
        nn.init.constant_(layer.bias, -math.log(2 * field_count))


class SyncBatchNorm(nn.BatchNorm2d):
    """Batch norm over the pixels of all ranks, on any device.

    `nn.SyncBatchNorm` needs CUDA and waits for it three times per layer. Detectron2's `NaiveSyncBatchNorm` gives each
    rank the same weight regardless of its page sizes.
    """

    def forward(self, features: Tensor) -> Tensor:
        """Normalize a feature map.

        Args:
            features: [B, F, H, W]. The result has the same shape and dtype.
        """
        if not self.training:
            return super().forward(features)
        float_features = features.float()
        local_variance, local_mean = torch.var_mean(float_features, (0, 2, 3), correction=0)
        local_mean = local_mean.double()  # E[x^2] - E[x]^2 loses precision in float32
        moments = torch.stack([torch.ones_like(local_mean), local_mean, local_variance + local_mean.square()])
        pixel_count, value_sum, square_sum = differentiable_all_reduce(moments * features[:, 0].numel())
        mean = value_sum / pixel_count
        variance = square_sum / pixel_count - mean.square()
        with torch.no_grad():
            assert self.running_mean is not None and self.running_var is not None and self.momentum is not None
            self.running_mean.lerp_(mean.float(), self.momentum)
            self.running_var.lerp_((variance * pixel_count / (pixel_count - 1)).float(), self.momentum)
        scale = self.weight * (variance + self.eps).rsqrt()
        shift = self.bias - mean * scale
        return (float_features * scale.float()[:, None, None] + shift.float()[:, None, None]).to(features.dtype)


def convert_batch_norms(module: nn.Module, norm: str) -> None:
    """Replace the batch norm layers in a module with the implementation for `norm` and the world size.

    Args:
        module: A module that contains `nn.BatchNorm2d` layers.
        norm: The value of MODEL.RESNETS.NORM.
    """
    if norm == "FrozenBN":
        FrozenBatchNorm2d.convert_frozen_batchnorm(module)
    elif norm != "BN" and comm.get_world_size() > 1:
        for name, layer in list(module.named_modules()):
            if isinstance(layer, nn.BatchNorm2d):
                sync_norm = SyncBatchNorm(layer.num_features, layer.eps, layer.momentum)
                sync_norm.load_state_dict(layer.state_dict())
                module.set_submodule(name, sync_norm)
