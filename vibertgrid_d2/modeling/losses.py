"""Loss functions, and the sampling of the words and pixels that they are computed on (section 4.2).

Each label is POSITIVE, NEGATIVE or IGNORED. No shape depends on a tensor's values, so the host never waits for a GPU.

Shape legend:
    B: pages
    N: examples per page, which are words or pixels
    C: fields
    K: sampled examples per page
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from vibertgrid_d2.structures import IGNORED, NEGATIVE, POSITIVE


class Sample(NamedTuple):
    """A fixed number of examples of each page."""

    indices: Tensor  # [B, K]
    mask: Tensor  # [B, K], False for the surplus entries of a group with too few examples


def get_positive_mask(labels: Tensor) -> Tensor:
    """Return the [B, N] mask of the examples that are positive for at least one field.

    Args:
        labels: [B, N, C].
    """
    return (labels == POSITIVE).any(-1)


def get_negative_mask(labels: Tensor) -> Tensor:
    """Return the [B, N] mask of the examples that are negative for every field.

    An example that is ignored for a field may be that field's value, so it is not negative.

    Args:
        labels: [B, N, C].
    """
    return (labels == NEGATIVE).all(-1)


def get_mining_masks(labels: Tensor) -> tuple[Tensor, Tensor]:
    """Return the [B, N] masks of the two groups of hard example mining: positive and non-positive examples.

    Args:
        labels: [B, N, C]. An example that is ignored for every field is in neither group.
    """
    positive_mask = get_positive_mask(labels)
    return positive_mask, ~positive_mask & (labels != IGNORED).any(-1)


def select_top_examples(scores: Tensor, group_masks: Sequence[Tensor], sample_counts: Sequence[int]) -> Sample:
    """Select the examples with the highest scores in each group. With losses as scores, this is hard example mining.

    Args:
        scores: [B, N].
        group_masks: A [B, N] mask for each group.
        sample_counts: The maximum number of examples per page from each group.
    """
    indices = []
    masks = []
    for group_mask, sample_count in zip(group_masks, sample_counts, strict=True):
        group_scores = torch.where(group_mask, scores.detach(), -torch.inf)
        group_indices = group_scores.topk(min(sample_count, scores.shape[1]), sorted=False).indices
        indices.append(group_indices)
        masks.append(group_mask.gather(1, group_indices))
    return Sample(torch.cat(indices, dim=1), torch.cat(masks, dim=1))


def sample_random_examples(group_masks: Sequence[Tensor], sample_counts: Sequence[int]) -> Sample:
    """Sample examples from each group without replacement.

    Args:
        group_masks: A [B, N] mask for each group. The groups are disjoint.
        sample_counts: The maximum number of examples per page from each group.
    """
    random_scores = torch.rand_like(group_masks[0], dtype=torch.float32)
    return select_top_examples(random_scores, group_masks, sample_counts)


def compute_field_losses(logits: Tensor, labels: Tensor, field_dim: int = -1) -> Tensor:
    """Return the [B, N] binary cross-entropy, summed over the fields that are not ignored.

    Args:
        logits: [B, N, C].
        labels: [B, N, C].
        field_dim: The dimension of size C, if it is not the last.
    """
    targets = (labels == POSITIVE).to(logits.dtype)
    losses = F.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    return (losses * (labels != IGNORED)).sum(field_dim)


def compute_balanced_mean(losses: Tensor, labels: Tensor, negative_count: int) -> Tensor:
    """Return the [B] average of the positives' mean loss, with equal weight per field, and the hard negatives'.

    With equal weight per word, an address of twenty words would dominate a total of one word.

    Args:
        losses: [B, N].
        labels: [B, N, C].
        negative_count: The maximum number of hard negatives per page.
    """
    is_positive = labels == POSITIVE
    positives_per_field = is_positive.sum(1, keepdim=True).clamp(min=1)
    weights = (is_positive / positives_per_field).amax(2)
    positive_loss = (losses * weights).sum(1) / weights.sum(1).clamp(min=1)
    _, non_positive_mask = get_mining_masks(labels)
    sample = select_top_examples(losses, [non_positive_mask], [negative_count])
    negative_loss = compute_sample_means(losses.gather(1, sample.indices), sample)
    return (positive_loss + negative_loss) / 2


def compute_sample_means(losses: Tensor, sample: Sample) -> Tensor:
    """Return the [B] mean losses. An empty sample gives a zero in the autograd graph, so every rank has every gradient.

    Args:
        losses: [B, K] loss of each entry of `sample`.
        sample: Its mask selects the entries that count.
    """
    return torch.where(sample.mask, losses, 0).sum(1) / sample.mask.sum(1).clamp(min=1)
