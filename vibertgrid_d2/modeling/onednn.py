"""The private oneDNN operators that `torch.compile` uses on a CPU. Call `is_available` before any other function.

Shape legend:
    B: batch size
    I, O: input and output channels
    H, W: feature map height and width
"""

from typing import Literal, NamedTuple

import torch
from torch import Tensor

Activation = Literal["none", "relu", "gelu"]

_REQUIRED_OPERATORS = (
    "_convolution_pointwise",
    "_is_mkldnn_bf16_supported",
    "_linear_pointwise",
    "_reorder_convolution_weight",
    "_reorder_linear_weight",
)
_BATCH_SIZE_HINT = 256  # the approximate number of input rows that a linear weight is packed for


class ConvOptions(NamedTuple):
    """The options of a 2D convolution, in the argument order of the oneDNN operators."""

    padding: tuple[int, ...]
    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    groups: int


def is_available(dtype: torch.dtype) -> bool:
    """Return whether this torch version has the operators, and this CPU can run them.

    Args:
        dtype: The dtype of the weights and inputs.
    """
    if not torch.backends.mkldnn.is_available() or not torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        return False
    if not all(hasattr(torch.ops.mkldnn, name) for name in _REQUIRED_OPERATORS):
        return False
    if dtype == torch.bfloat16:
        return torch.ops.mkldnn._is_mkldnn_bf16_supported()
    return dtype == torch.float32


def pack_linear_weight(weight: Tensor) -> Tensor:
    """Reorder a weight into oneDNN's blocked layout.

    Args:
        weight: [O, I].
    """
    return torch.ops.mkldnn._reorder_linear_weight(weight, _BATCH_SIZE_HINT)


def pack_conv_weight(weight: Tensor, options: ConvOptions) -> Tensor:
    """Reorder a bfloat16 weight into oneDNN's blocked layout, and return any other weight unchanged.

    Args:
        weight: [O, I / groups, kernel height, kernel width].
        options: The convolution's options.
    """
    if weight.dtype != torch.bfloat16:  # with packed float32 weights, some convolutions are 15 times slower
        return weight
    return torch.ops.mkldnn._reorder_convolution_weight(weight, *options)


def apply_linear(features: Tensor, weight: Tensor, bias: Tensor | None, activation: Activation) -> Tensor:
    """Return the [..., O] output of a linear layer with a fused activation.

    Args:
        features: [..., I], not empty.
        weight: The result of `pack_linear_weight`.
        bias: [O], or None.
        activation: The activation function.
    """
    return torch.ops.mkldnn._linear_pointwise(features, weight, bias, activation, [], _get_algorithm(activation))


def apply_conv(
    features: Tensor, weight: Tensor, bias: Tensor | None, options: ConvOptions, activation: Activation
) -> Tensor:
    """Return the output of a convolution with a fused activation.

    Args:
        features: [B, I, H, W], not empty.
        weight: The result of `pack_conv_weight`.
        bias: [O], or None.
        options: The convolution's options.
        activation: The activation function.
    """
    algorithm = _get_algorithm(activation)
    return torch.ops.mkldnn._convolution_pointwise(features, weight, bias, *options, activation, [], algorithm)


def _get_algorithm(activation: Activation) -> str:
    return "none" if activation == "gelu" else ""  # "none" selects the exact GELU, not the tanh approximation
