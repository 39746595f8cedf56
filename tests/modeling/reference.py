"""A reference implementation of the paper's network: padded windows, a dense grid, concatenations and full-size maps.

It uses the weights of a `Network`, and none of its forward code.
"""

import math
from typing import NamedTuple
from unittest import mock

import numpy as np
import torch
import torch.nn.functional as F
from detectron2.modeling import FPN
from torchvision.ops import roi_align

WINDOW_LENGTH = 512
SIZE_DIVISIBILITY = 32
FUSED_STRIDE = 4
POOLER_RESOLUTION = 7

# Pixel categories.
BACKGROUND = 0
POSITIVE_WORD = 1
NEGATIVE_WORD = 2


class PageLogits(NamedTuple):
    word_binary: torch.Tensor  # [words]
    word_fields: torch.Tensor  # [words, fields]
    pixel_categories: torch.Tensor  # [3, padded height, padded width]
    pixel_fields: torch.Tensor  # [fields, padded height, padded width]


def compute_word_embeddings(network, page):
    transformer = network.text_encoder.transformer
    token_embeddings_by_word = [[] for _ in page.quads]
    for ids, word_indices in page.windows:
        padding_length = WINDOW_LENGTH - len(ids)
        padded_ids = torch.tensor([list(ids) + [transformer.config.pad_token_id] * padding_length])
        mask = torch.tensor([[1] * len(ids) + [0] * padding_length])
        hidden_states = transformer(input_ids=padded_ids, attention_mask=mask).last_hidden_state[0]
        for position, word_index in enumerate(word_indices[1:-1], start=1):
            token_embeddings_by_word[word_index].append(hidden_states[position])
    return torch.stack([torch.stack(embeddings).mean(0) for embeddings in token_embeddings_by_word])


def compute_cell_mask(quad, height, width, stride):
    """Return the mask of the cells (x, y) for which (x * S, y * S) is inside the quadrilateral (equation 1)."""
    y, x = np.mgrid[:height:stride, :width:stride]
    is_inside = np.ones(x.shape, dtype=bool)
    for (start_x, start_y), (end_x, end_y) in zip(quad, np.roll(quad, -1, axis=0), strict=True):
        cross_product = (end_x - start_x) * (y - start_y) - (end_y - start_y) * (x - start_x)
        is_inside &= cross_product > 0
    return torch.from_numpy(is_inside)


def compute_dense_grid(page, embeddings, height, width, stride):
    masks = [compute_cell_mask(quad, height, width, stride) for quad in page.quads]
    return sum(mask * embedding[:, None, None] for mask, embedding in zip(masks, embeddings, strict=True))


def compute_fused_features(network, images, grids):
    backbone = network.backbone
    resnet = backbone.bottom_up
    features = resnet.stem(images)
    stage_features = {}
    for name, blocks in resnet.stages.items():
        features = blocks[0](features)
        if name in resnet.fusion:
            fusion = resnet.fusion[name]
            weight = torch.cat([fusion.visual.weight, fusion.textual.weight[:, :, None, None]], dim=1)
            features = F.conv2d(torch.cat([features, grids], dim=1), weight, fusion.visual.bias)
        features = blocks[1:](features)
        stage_features[name] = features

    # Run Detectron2's implementation of the FPN on these stages.
    with mock.patch.object(resnet, "forward", return_value=stage_features):
        levels = FPN.forward(backbone, None)
    upsampled_levels = [F.interpolate(levels[name], levels["p2"].shape[2:]) for name in ("p2", "p3", "p4", "p5")]
    return backbone.fuse(torch.cat(upsampled_levels, dim=1))


def compute_word_features(head, fused_features, page, embeddings):
    boxes = torch.tensor(np.c_[page.quads.min(1), page.quads.max(1)], dtype=torch.float32)
    roi_features = roi_align(fused_features[None], [boxes], POOLER_RESOLUTION, 1 / FUSED_STRIDE, aligned=True)
    roi_features = head.regions.convs(roi_features)
    roi_features = F.relu(head.regions.fc(roi_features.permute(0, 2, 3, 1).flatten(1)))
    return F.relu(head.fusion(torch.cat([roi_features, embeddings], dim=1)))


def compute_padded_length(lengths):
    return math.ceil(max(lengths) / SIZE_DIVISIBILITY) * SIZE_DIVISIBILITY


def compute_logits(network, pages, stride):
    """Return the `PageLogits` of each page."""
    height = compute_padded_length(page.image.shape[0] for page in pages)
    width = compute_padded_length(page.image.shape[1] for page in pages)
    embeddings = [compute_word_embeddings(network, page) for page in pages]
    images = torch.full((len(pages), height, width, 3), 255.0)
    grids = []
    for index, page in enumerate(pages):
        images[index, : page.image.shape[0], : page.image.shape[1]] = torch.from_numpy(page.image)
        grids.append(compute_dense_grid(page, embeddings[index], height, width, stride))
    images = (images - network.pixel_mean) / network.pixel_std
    fused_features = compute_fused_features(network, images.permute(0, 3, 1, 2), torch.stack(grids))

    word_head = network.roi_heads
    segmentation_head = network.sem_seg_head
    pixel_features = F.interpolate(segmentation_head.convs(fused_features), scale_factor=FUSED_STRIDE, mode="bilinear")
    outputs = []
    for index, page in enumerate(pages):
        word_features = compute_word_features(word_head, fused_features[index], page, embeddings[index])
        logits = PageLogits(
            word_binary=word_head.any_field(word_features)[:, 0],
            word_fields=word_head.which_fields(word_features),
            pixel_categories=segmentation_head.category(pixel_features[index]),
            pixel_fields=segmentation_head.which_fields(pixel_features[index]),
        )
        outputs.append(logits)
    return outputs


def compute_hard_example_loss(logits, labels, sample_counts):
    losses = F.binary_cross_entropy_with_logits(logits, labels, reduction="none").sum(1)
    is_positive = labels.any(1)
    positive_count, negative_count = sample_counts
    positive_losses = losses[is_positive].sort(descending=True).values[:positive_count]
    negative_losses = losses[~is_positive].sort(descending=True).values[:negative_count]
    return torch.cat([positive_losses, negative_losses]).mean()


def compute_page_losses(network, page, labels, logits):
    height, width = page.image.shape[:2]
    categories = torch.full((height, width), BACKGROUND)
    pixel_labels = torch.zeros(height, width, labels.shape[1])
    for quad, word_labels in zip(page.quads, labels, strict=True):
        word_mask = compute_cell_mask(quad, height, width, stride=1)
        categories[word_mask] = POSITIVE_WORD if word_labels.any() else NEGATIVE_WORD
        pixel_labels[word_mask] = word_labels

    is_in_word = categories != BACKGROUND
    field_logits = logits.pixel_fields[:, :height, :width].permute(1, 2, 0)[is_in_word]
    return [
        F.binary_cross_entropy_with_logits(logits.word_binary, labels.amax(1)),
        compute_hard_example_loss(logits.word_fields, labels, network.roi_heads.hard_sample_counts),
        F.cross_entropy(logits.pixel_categories[None, :, :height, :width], categories[None]),
        compute_hard_example_loss(field_logits, pixel_labels[is_in_word], network.sem_seg_head.hard_sample_counts),
    ]


def compute_losses(network, pages, labels_by_page, stride):
    """Return the four losses of equations 2 to 6, for the case that random sampling selects every word and pixel."""
    losses_by_page = [
        compute_page_losses(network, page, torch.from_numpy(labels).float(), logits)
        for page, labels, logits in zip(pages, labels_by_page, compute_logits(network, pages, stride), strict=True)
    ]
    return [torch.stack(losses).mean() for losses in zip(*losses_by_page, strict=True)]
