"""A 3x3 convolution whose backward pass skips the cells with a zero output gradient.

Shape legend:
    B: pages
    I, O: input and output channels
    H, W: feature map height and width
    M: cells with a nonzero output gradient
"""

from itertools import product
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def apply_conv3x3(features: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Compute `F.conv2d` with a padding of 1. The sparse backward pass is used only on a CPU, where it is faster.

    Args:
        features: [B, I, H, W].
        weight: [O, I, 3, 3].
        bias: [O].

    Returns:
        [B, O, H, W].
    """
    if not (features.is_cpu and features.requires_grad):
        return F.conv2d(features, weight, bias, padding=1)
    dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else features.dtype
    return _SparseGradientConvFunction.apply(features.to(dtype), weight.to(dtype), bias.to(dtype))


class SparseGradientConv(nn.Conv2d):
    """`apply_conv3x3` as a layer. It requires a 3x3 kernel, a padding of 1 and a bias."""

    def forward(self, features: Tensor) -> Tensor:
        """Return the [B, O, H, W] output.

        Args:
            features: [B, I, H, W].
        """
        assert self.bias is not None
        return apply_conv3x3(features, self.weight, self.bias)


class _SparseGradientConvFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(features, weight)
        return F.conv2d(features, weight, bias, padding=1)

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        features, weight = ctx.saved_tensors
        padded_features = F.pad(features.movedim(1, 3), (0, 0, 1, 1, 1, 1)).contiguous()  # [B, H + 2, W + 2, I]
        _, padded_height, padded_width, _ = padded_features.shape

        grad_output = grad_output.movedim(1, 3)
        page_indices, y, x = grad_output.abs().sum(3).nonzero(as_tuple=True)
        nonzero_grads = grad_output[page_indices, y, x]  # [M, O]
        top_left_indices = (page_indices * padded_height + y) * padded_width + x  # of each receptive field

        grad_features = torch.zeros_like(padded_features)
        grad_weight = torch.empty_like(weight)
        for kernel_y, kernel_x in product(range(3), repeat=2):
            cell_indices = top_left_indices + kernel_y * padded_width + kernel_x
            cell_features = padded_features.flatten(0, 2).index_select(0, cell_indices)  # [M, I]
            grad_weight[..., kernel_y, kernel_x] = nonzero_grads.T @ cell_features
            cell_grads = nonzero_grads @ weight[..., kernel_y, kernel_x].contiguous()  # [M, I]
            grad_features.flatten(0, 2).index_add_(0, cell_indices, cell_grads)
        return grad_features[:, 1:-1, 1:-1].movedim(3, 1), grad_weight, nonzero_grads.sum(0)
