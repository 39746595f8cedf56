"""Loss functions and example sampling."""

import torch

from vibertgrid_d2.modeling.losses import (
    compute_balanced_mean,
    compute_field_losses,
    get_mining_masks,
    get_negative_mask,
    get_positive_mask,
    sample_random_examples,
    select_top_examples,
)


def list_sampled_indices(sample):
    return [sorted(indices[mask].tolist()) for indices, mask in zip(*sample, strict=True)]


def test_hard_example_mining_selects_highest_losses_of_each_group_and_page():
    labels = torch.tensor([[1, 0], [0, 1], [1, 1], [0, 0], [0, 0], [0, 0], [-1, -1]])
    logits = torch.tensor([[9.0, -9], [-9, -3], [1, 1], [-9, -9], [4, -9], [-9, 0], [9, 9]])
    labels = torch.stack([labels, labels.flip(0)])

    losses = compute_field_losses(torch.stack([logits, logits.flip(0)]), labels)

    masks = get_mining_masks(labels)
    assert list_sampled_indices(select_top_examples(losses, masks, (2, 2))) == [[1, 2, 4, 5], [1, 2, 4, 5]]
    assert list_sampled_indices(select_top_examples(losses, masks, (50, 50))) == [[*range(6)], [*range(1, 7)]]


def test_random_sampling_respects_counts_and_varies_between_pages():
    torch.manual_seed(0)
    positive_mask = (torch.arange(100) < 5).expand(2, -1)

    sample = sample_random_examples((positive_mask, ~positive_mask), (8, 8))

    first_indices, second_indices = list_sampled_indices(sample)
    assert first_indices[:5] == [0, 1, 2, 3, 4]
    assert len(set(first_indices)) == len(first_indices) == 5 + 8
    assert first_indices != second_indices


def test_ignored_label_has_no_gradient_and_is_neither_positive_nor_negative():
    labels = torch.tensor([[-1, 0]])
    logits = torch.zeros(1, 2, requires_grad=True)

    compute_field_losses(logits, labels).sum().backward()

    assert logits.grad.tolist() == [[0, 0.5]]
    assert not get_positive_mask(labels)
    assert not get_negative_mask(labels)


def test_balanced_mean_weights_long_and_short_fields_equally():
    labels = torch.tensor([[1, 0]] * 4 + [[0, 1]] + [[0, 0]] * 3 + [[-1, -1]])
    losses = torch.arange(9.0, requires_grad=True)

    compute_balanced_mean(losses[None], labels[None], negative_count=2).backward()

    assert (losses.grad * 16).tolist() == [1, 1, 1, 1, 4, 0, 4, 4, 0]


def test_balanced_mean_of_no_examples_is_zero():
    assert compute_balanced_mean(torch.zeros(1, 0), torch.zeros(1, 0, 2), negative_count=2) == 0
