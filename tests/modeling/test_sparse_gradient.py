"""The convolution with a sparse backward pass matches `F.conv2d`."""

import pytest
import torch
import torch.nn.functional as F

from vibertgrid_d2.modeling.sparse_gradient import apply_conv3x3


@pytest.mark.parametrize("density", [0.0, 0.1, 1.0])
@pytest.mark.parametrize("memory_format", [torch.channels_last, torch.contiguous_format])
def test_output_and_gradients_match_conv2d(density, memory_format):
    torch.manual_seed(0)
    features = torch.randn(2, 3, 7, 5).to(memory_format=memory_format)
    weight = torch.randn(4, 3, 3, 3).to(memory_format=memory_format)
    bias = torch.randn(4)
    inputs = [tensor.double().requires_grad_() for tensor in (features, weight, bias)]
    grad_output = torch.randn(2, 4, 7, 5).double() * (torch.rand(2, 1, 7, 5) < density)

    actual = apply_conv3x3(*inputs)
    expected = F.conv2d(*inputs, padding=1)

    assert type(actual.grad_fn) is not type(expected.grad_fn)
    torch.testing.assert_close(actual, expected)
    actual_gradients = torch.autograd.grad(actual, inputs, grad_output)
    expected_gradients = torch.autograd.grad(expected, inputs, grad_output)
    torch.testing.assert_close(actual_gradients, expected_gradients)


def test_gradients_under_autocast_match_conv2d_within_rounding_error():
    torch.manual_seed(0)
    inputs = [torch.randn(shape, requires_grad=True) for shape in ((2, 8, 7, 5), (4, 8, 3, 3), (4,))]
    grad_output = torch.randn(2, 4, 7, 5) * (torch.rand(2, 1, 7, 5) < 0.3)

    with torch.autocast("cpu", torch.bfloat16):
        bfloat16_output = apply_conv3x3(*inputs)
    float32_output = F.conv2d(*inputs, padding=1)

    assert bfloat16_output.dtype == torch.bfloat16
    actual_gradients = torch.autograd.grad(bfloat16_output, inputs, grad_output)
    expected_gradients = torch.autograd.grad(float32_output, inputs, grad_output)
    for actual, expected in zip(actual_gradients, expected_gradients, strict=True):
        assert (actual - expected).norm() < 0.01 * expected.norm()
