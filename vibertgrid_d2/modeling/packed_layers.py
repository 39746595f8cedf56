"""Inference-only linear layers and convolutions, with pre-cast weights and a fused activation.

They use oneDNN where it is available, and plain torch otherwise.

Shape legend:
    B: batch size
    I, O: input and output channels
    H, W: feature map height and width
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vibertgrid_d2.modeling import onednn
from vibertgrid_d2.modeling.onednn import Activation, ConvOptions


def pack_layer(layer: nn.Conv2d | nn.Linear, dtype: torch.dtype, activation: Activation = "none") -> "PackedLayer":
    """Return an inference-only equivalent of a layer and its activation.

    Args:
        layer: A linear layer, or a convolution with numeric zero padding. It is not modified.
        dtype: The dtype to compute in.
        activation: The activation function to apply to the layer's output.
    """
    if isinstance(layer, nn.Linear):
        return _PackedLinear(layer.weight, layer.bias, dtype, activation)
    assert not isinstance(layer.padding, str)
    options = ConvOptions(layer.padding, layer.stride, layer.dilation, layer.groups)
    if layer.kernel_size == (1, 1) and layer.stride == (1, 1) and layer.padding == (0, 0) and layer.groups == 1:
        return _PackedPointwiseConv(layer.weight.flatten(1), layer.bias, dtype, activation)
    return _PackedConv(layer.weight, layer.bias, dtype, activation, options)


class PackedLayer(nn.Module):
    """The base class of the layers that `pack_layer` returns."""

    def __init__(self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype, activation: Activation) -> None:
        """Cast the parameters.

        Args:
            weight: [O, I] for a linear layer, or [O, I / groups, kernel height, kernel width].
            bias: [O], or None.
            dtype: The dtype to compute in.
            activation: The activation function.
        """
        super().__init__()
        self.weight = weight.detach().to(dtype)
        self.bias = None if bias is None else bias.detach().to(dtype)
        self.activation = activation
        self.uses_onednn = weight.is_cpu and onednn.is_available(dtype)

    def _apply_activation(self, features: Tensor) -> Tensor:
        if self.activation == "relu":
            return F.relu(features)
        if self.activation == "gelu":
            return F.gelu(features)
        return features


class _PackedLinear(PackedLayer):
    def __init__(self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype, activation: Activation) -> None:
        super().__init__(weight, bias, dtype, activation)
        if self.uses_onednn:
            self.weight = onednn.pack_linear_weight(self.weight)

    def forward(self, features: Tensor) -> Tensor:
        features = features.to(self.weight.dtype)
        if self.uses_onednn and features.numel() > 0:
            return onednn.apply_linear(features, self.weight, self.bias, self.activation)
        return self._apply_activation(F.linear(features, self.weight.to_dense(), self.bias))


class _PackedPointwiseConv(_PackedLinear):
    """A 1x1 convolution as a linear layer, because oneDNN would repack the convolution for each page size."""

    def forward(self, features: Tensor) -> Tensor:
        return super().forward(features.movedim(1, 3)).movedim(3, 1)


class _PackedConv(PackedLayer):
    def __init__(
        self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype, activation: Activation, options: ConvOptions
    ) -> None:
        super().__init__(weight, bias, dtype, activation)
        self._options = options
        self.weight = self.weight.contiguous(memory_format=torch.channels_last)
        if self.uses_onednn:
            self.weight = onednn.pack_conv_weight(self.weight, options)

    def forward(self, features: Tensor) -> Tensor:
        features = features.to(self.weight.dtype)
        if self.uses_onednn and features.numel() > 0:
            return onednn.apply_conv(features, self.weight, self.bias, self._options, self.activation)
        padding, stride, dilation, groups = self._options
        features = F.conv2d(features, self.weight.to_dense(), self.bias, stride, padding, dilation, groups)
        return self._apply_activation(features)
