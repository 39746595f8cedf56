"""`SyncBatchNorm` equals batch norm over the pixels of all ranks. A mock sums the moments of two of them."""

import pytest
import torch
from torch import nn

from vibertgrid_d2.modeling import layers


@pytest.mark.devices("cpu", "cuda")
def test_ranks_with_different_page_sizes_match_one_batch_norm(device, monkeypatch):
    torch.manual_seed(0)
    features = (100 + torch.randn(1, 3, 4, 10, device=device)).requires_grad_()
    local_features, remote_features = features.split([3, 7], dim=3)
    expected_norm = nn.BatchNorm2d(3).to(device)
    norm = layers.SyncBatchNorm(3).to(device)
    remote_moments = []
    monkeypatch.setattr(layers, "differentiable_all_reduce", lambda moments: remote_moments.append(moments) or moments)
    layers.SyncBatchNorm(3).to(device)(remote_features)
    monkeypatch.setattr(layers, "differentiable_all_reduce", lambda moments: moments + remote_moments[0])

    actual = norm(local_features)
    expected = expected_norm(features)[..., :3]

    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)
    gradients = [torch.autograd.grad(output.square().sum(), features)[0] for output in (actual, expected)]
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=0)
    torch.testing.assert_close(norm.running_var, expected_norm.running_var)
    torch.testing.assert_close(norm.eval()(features), expected_norm.eval()(features))


def test_forward_and_backward_pass_read_no_tensor_value(monkeypatch):
    monkeypatch.setattr(layers, "differentiable_all_reduce", lambda moments: 2 * moments)
    norm = layers.SyncBatchNorm(3, device="meta")

    output = norm(torch.empty(2, 3, 4, 5, dtype=torch.bfloat16, device="meta", requires_grad=True))
    output.sum().backward()

    assert output.dtype == torch.bfloat16
    assert norm.weight.grad.is_meta
