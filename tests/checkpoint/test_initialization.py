"""Tests of building a model without random initialization."""

import torch
from torch import nn

from vibertgrid_d2.checkpoint.initialization import SkipRandomInitialization


def test_parameters_draw_no_random_numbers():
    initial_state = torch.get_rng_state()

    with SkipRandomInitialization():
        nn.Sequential(nn.Embedding(4, 4), nn.Linear(4, 4), nn.Conv2d(1, 1, 3))
        nn.init.kaiming_normal_(nn.Parameter(torch.empty(4, 4)))

    assert torch.equal(torch.get_rng_state(), initial_state)


def test_other_tensors_are_initialized():
    with SkipRandomInitialization():
        buffer = nn.init.uniform_(torch.zeros(4), 1, 2)

    assert buffer.min() >= 1
