"""The auxiliary semantic segmentation head, used only in training (section 3.3).

Shape legend:
    B: pages
    N: words on a page
    M: the maximum word count of a page
    C: fields
    F: feature channels
    H, W: padded image height and width
    P: the maximum number of pixels in a page's words
    K: sampled pixels per page
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import SEM_SEG_HEADS_REGISTRY
from torch import Tensor, nn

from vibertgrid_d2.batching.targets import PADDING
from vibertgrid_d2.encoding.grid import NO_WORD
from vibertgrid_d2.modeling.backbone import FUSED_FEATURE
from vibertgrid_d2.modeling.layers import (
    SMALL_INIT_STD,
    build_conv_stack,
    initialize_field_classifier,
    initialize_weights,
)
from vibertgrid_d2.modeling.losses import (
    Sample,
    compute_field_losses,
    compute_sample_means,
    get_mining_masks,
    get_negative_mask,
    get_positive_mask,
    sample_random_examples,
    select_top_examples,
)
from vibertgrid_d2.modeling.sparse_gradient import SparseGradientConv
from vibertgrid_d2.structures import IGNORED

# Pixel categories.
_BACKGROUND = 0
_POSITIVE_WORD = 1
_NEGATIVE_WORD = 2
_CATEGORIES = (_BACKGROUND, _POSITIVE_WORD, _NEGATIVE_WORD)

_CONV_COUNT = 2


class _WordPixels(NamedTuple):
    pixel_indices: Tensor  # [B, P], flat
    word_indices: Tensor  # [B, P], within each page
    image_width: int


@SEM_SEG_HEADS_REGISTRY.register()
class FieldSegmentationHead(nn.Module):
    """Classifies pixels by category and by field.

    The 1x1 classifiers commute with upsampling, so they run at the resolution of P_fuse, and logits are interpolated
    only at the pixels that a loss needs.
    """

    @configurable
    def __init__(
        self,
        *,
        input_shape: ShapeSpec,
        channels: int,
        num_fields: int,
        sample_counts: Sequence[int],
        hard_sample_counts: Sequence[int],
        loss_weight: float,
        init_std: float,
    ) -> None:
        """Create the convolutions and the two classifiers.

        Args:
            input_shape: The channels and stride of P_fuse.
            channels: The number of channels of the 3x3 convolutions.
            num_fields: The number of fields C.
            sample_counts: Random pixels per page for L_AUX-1: background, in positive words, in negative words.
            hard_sample_counts: Hard pixels per page for L_AUX-2: in positive words, in the other words.
            loss_weight: The factor of both losses.
            init_std: See `initialize_weights`.
        """
        super().__init__()
        self.stride = input_shape.stride
        self.convs = build_conv_stack(input_shape.channels, channels, _CONV_COUNT, SparseGradientConv)
        self.category = nn.Conv2d(channels, len(_CATEGORIES), 1)
        self.which_fields = nn.Conv2d(channels, num_fields, 1)
        initialize_weights(self.convs, init_std)
        initialize_weights(self.category, init_std or SMALL_INIT_STD)
        initialize_field_classifier(self.which_fields, init_std)
        self.sample_counts = sample_counts
        self.hard_sample_counts = hard_sample_counts
        self.loss_weight = loss_weight

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        """Build the constructor's arguments.

        Args:
            cfg: The model's config.
            input_shape: The shapes of the input features by name.
        """
        return {
            "input_shape": input_shape[FUSED_FEATURE],
            "channels": cfg.MODEL.SEM_SEG_HEAD.CONVS_DIM,
            "num_fields": len(cfg.VIBERTGRID.FIELDS),
            "sample_counts": cfg.VIBERTGRID.SAMPLING.PIXELS,
            "hard_sample_counts": cfg.VIBERTGRID.SAMPLING.HARD_PIXELS,
            "loss_weight": cfg.MODEL.SEM_SEG_HEAD.LOSS_WEIGHT,
            "init_std": cfg.VIBERTGRID.INIT_STD,
        }

    def forward(self, features: dict[str, Tensor]) -> Tensor:
        """Return [B, 3 + C, H / 4, W / 4] float32 logits: the categories, then the fields.

        Args:
            features: Contains the [B, F, H / 4, W / 4] map P_fuse.
        """
        weight = torch.cat([self.category.weight, self.which_fields.weight])
        bias = torch.cat([self.category.bias, self.which_fields.bias])  # type: ignore[list-item]
        return F.conv2d(self.convs(features[FUSED_FEATURE]), weight, bias).float()

    def compute_losses(self, logits: Tensor, labels: Tensor, pixel_word_indices: Tensor) -> dict[str, Tensor]:
        """Return L_AUX-1 and L_AUX-2 of one page.

        Args:
            logits: [3 + C, H / 4, W / 4].
            labels: [N, C].
            pixel_word_indices: [height, width] word index of each pixel, without the batch's padding.
        """
        word_pixel_indices = (pixel_word_indices.flatten() != NO_WORD).nonzero().T
        losses = self.compute_batch_losses(logits[None], labels[None], pixel_word_indices[None], word_pixel_indices)
        return {name: page_losses[0] for name, page_losses in losses.items()}

    def compute_batch_losses(
        self, logits: Tensor, labels: Tensor, pixel_word_indices: Tensor, word_pixel_indices: Tensor
    ) -> dict[str, Tensor]:
        """Return the [B] values of L_AUX-1 and L_AUX-2. The network calls this unless `compute_losses` is overridden.

        Args:
            logits: [B, 3 + C, H / 4, W / 4].
            labels: [B, M, C].
            pixel_word_indices: [B, height, width] word index of each pixel, NO_WORD or PADDING.
            word_pixel_indices: [B, P] flat indices of the pixels inside words, followed by PADDING.
        """
        category_logits = logits[:, : len(_CATEGORIES)]
        field_logits = logits[:, len(_CATEGORIES) :]
        image_width = pixel_word_indices.shape[2]
        pixel_word_indices = pixel_word_indices.flatten(1)
        pixel_indices = word_pixel_indices.clamp(min=0).long()
        # The padding pixels belong to an additional word that is ignored.
        word_indices = pixel_word_indices.gather(1, pixel_indices).long()
        word_indices = word_indices.masked_fill(word_pixel_indices == PADDING, labels.shape[1])
        labels = F.pad(labels, (0, 0, 0, 1), value=IGNORED)
        word_pixels = _WordPixels(pixel_indices, word_indices, image_width)

        category_loss = self._compute_category_loss(category_logits, labels, word_pixels, pixel_word_indices == NO_WORD)
        field_loss = self._compute_field_loss(field_logits, labels, word_pixels)
        return {
            "loss_pixel_category": self.loss_weight * category_loss,
            "loss_pixel_field": self.loss_weight * field_loss,
        }

    def _compute_category_loss(
        self, logits: Tensor, labels: Tensor, word_pixels: _WordPixels, background_mask: Tensor
    ) -> Tensor:
        """Return L_AUX-1, the cross-entropy of random pixels of each category."""
        word_masks = (get_positive_mask(labels), get_negative_mask(labels))
        pixel_masks = [mask.gather(1, word_pixels.word_indices) for mask in word_masks]
        background_sample = sample_random_examples([background_mask], self.sample_counts[:1])
        word_sample = sample_random_examples(pixel_masks, self.sample_counts[1:])
        sample = Sample(
            torch.cat([background_sample.indices, word_pixels.pixel_indices.gather(1, word_sample.indices)], dim=1),
            torch.cat([background_sample.mask, word_sample.mask], dim=1),
        )
        word_categories = torch.where(pixel_masks[0].gather(1, word_sample.indices), _POSITIVE_WORD, _NEGATIVE_WORD)
        categories = torch.cat([torch.full_like(background_sample.indices, _BACKGROUND), word_categories], dim=1)
        pixel_logits = self._sample_logits(logits, sample.indices, word_pixels.image_width)
        losses = -pixel_logits.log_softmax(1).gather(1, categories[:, None])[:, 0]
        return compute_sample_means(losses, sample)

    def _compute_field_loss(self, logits: Tensor, labels: Tensor, word_pixels: _WordPixels) -> Tensor:
        """Return L_AUX-2, the binary cross-entropy of the hardest pixels inside words."""
        pixel_indices, word_indices, image_width = word_pixels
        pixel_losses = self._compute_pixel_losses(logits.detach(), labels, word_pixels)
        pixel_masks = [mask.gather(1, word_indices) for mask in get_mining_masks(labels)]
        sample = select_top_examples(pixel_losses, pixel_masks, self.hard_sample_counts)
        # Computed again with gradients, so that the backward pass only covers the sample.
        hard_pixels = _WordPixels(
            pixel_indices.gather(1, sample.indices), word_indices.gather(1, sample.indices), image_width
        )
        return compute_sample_means(self._compute_pixel_losses(logits, labels, hard_pixels), sample)

    def _compute_pixel_losses(self, logits: Tensor, labels: Tensor, word_pixels: _WordPixels) -> Tensor:
        """Return the [B, P] field losses."""
        # Pixels are the innermost dimension in memory, because a sum over a short innermost dimension is slow.
        pixel_logits = self._sample_logits(logits, word_pixels.pixel_indices, word_pixels.image_width)
        pixel_labels = labels.mT.gather(2, word_pixels.word_indices[:, None].expand_as(pixel_logits))
        return compute_field_losses(pixel_logits, pixel_labels, field_dim=1)

    def _sample_logits(self, logits: Tensor, pixel_indices: Tensor, image_width: int) -> Tensor:
        """Return the [B, channels, K] values of the bilinearly upsampled `logits` at [B, K] flat pixel indices."""
        map_height, map_width = logits.shape[2:]
        rows = pixel_indices // image_width
        columns = pixel_indices - rows * image_width
        x = (columns + 0.5) * (2 / (map_width * self.stride)) - 1
        y = (rows + 0.5) * (2 / (map_height * self.stride)) - 1
        points = torch.stack([x, y], dim=2)[:, None]
        return F.grid_sample(logits, points, padding_mode="border", align_corners=False)[:, :, 0]
