"""The complete network of figure 2, from input tensors to scores and losses.

Shape legend:
    B: pages
    N: words in the batch
    C: fields
    D: word embedding size
    H, W: padded image height and width
    S: grid stride
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from detectron2.layers import ROIAlign, ShapeSpec
from detectron2.modeling import build_backbone, build_roi_heads, build_sem_seg_head
from torch import Tensor, nn

from vibertgrid_d2.batching.targets import Targets
from vibertgrid_d2.encoding.batch import Batch
from vibertgrid_d2.modeling.backbone import FusedFPN, Grid
from vibertgrid_d2.modeling.module_tree import is_customized
from vibertgrid_d2.modeling.packed_layers import PackedLayer
from vibertgrid_d2.modeling.pooling import GatheringROIAlign
from vibertgrid_d2.modeling.precision import disable_autocast
from vibertgrid_d2.modeling.resnet import IMAGE_CHANNELS
from vibertgrid_d2.modeling.segmentation_head import FieldSegmentationHead
from vibertgrid_d2.modeling.text_encoder import TextEncoder, build_text_encoder
from vibertgrid_d2.modeling.word_head import EMBEDDINGS_FEATURE, RoiFeatureExtractor, WordHead

_PER_WORD_LAYER_CLASSES = (nn.Sequential, nn.Conv2d, nn.Linear, nn.ReLU, nn.Identity, PackedLayer)
_PER_WORD_CLASSES = (WordHead, RoiFeatureExtractor, ROIAlign, GatheringROIAlign, *_PER_WORD_LAYER_CLASSES)


class Network(nn.Module):
    """The text encoder, the backbone, the word head and the auxiliary segmentation head.

    The last three are built from Detectron2's registries with the arguments `(cfg, input_shape)`. A custom component
    may subclass the built-in one, or be any `nn.Module` with the methods below.

    Backbone (BACKBONE_REGISTRY, MODEL.BACKBONE.NAME), which Detectron2 requires to be a `Backbone`.
    `input_shape.channels` is 3 + D with early fusion, and 3 without.

    - `forward((images, grid))` takes normalized [B, 3, H, W] images and a `Grid`, and returns feature maps by name.
      The built-in heads read the map "p_fuse".
    - `output_shape()` returns a `ShapeSpec` with the channels and stride of each map.

    ROI head (ROI_HEADS_REGISTRY, MODEL.ROI_HEADS.NAME). `input_shape` is the backbone's `output_shape()`, plus
    "embeddings" with late fusion or without a backbone.

    - `forward(features, rois)` takes the feature maps, the [N, D] word embeddings under "embeddings", and the [N, 5]
      page index and box of each word. It returns a tensor of logits with one row per word. N may be 0.
    - `compute_scores(logits)` returns [N, C] float32 scores from 0 to 1.
    - `compute_losses(logits, labels)` takes the logits and [words, C] labels of one page, and returns scalar losses
      by name.

    Segmentation head (SEM_SEG_HEADS_REGISTRY, MODEL.SEM_SEG_HEAD.NAME), for training only. `input_shape` is the same
    as for the ROI head.

    - `forward(features)` returns a tensor of logits whose first dimension is B.
    - `compute_losses(logits, labels, pixel_word_indices)` takes the logits, the [words, C] labels and the unpadded
      map of word indices (NO_WORD for the background) of one page, and returns scalar losses by name.

    A custom backbone or ROI head receives no padding words, and a custom `compute_losses` is called once per page.
    At inference, a custom component runs unchanged; `optimize_for_inference` only optimizes the built-in code.
    """

    pixel_mean: Tensor
    pixel_std: Tensor
    blank_pixel: Tensor | None

    @configurable
    def __init__(
        self,
        *,
        text_encoder: TextEncoder | None,
        backbone: FusedFPN | None,
        roi_heads: WordHead,
        sem_seg_head: FieldSegmentationHead | None,
        pixel_mean: Sequence[float],
        pixel_std: Sequence[float],
        use_image: bool,
    ) -> None:
        """Assemble the network. An ablated component is None, so that every parameter receives a gradient.

        Args:
            text_encoder: Computes the word embeddings.
            backbone: Computes the feature maps.
            roi_heads: Classifies the words.
            sem_seg_head: Computes the auxiliary losses.
            pixel_mean: The RGB mean for image normalization.
            pixel_std: The RGB standard deviation for image normalization.
            use_image: If False, the normalized image is replaced with zeros.
        """
        super().__init__()
        self.text_encoder = text_encoder
        self.backbone = backbone
        self.roi_heads = roi_heads
        self.sem_seg_head = sem_seg_head
        self.register_buffer("pixel_mean", torch.tensor(pixel_mean), persistent=False)
        self.register_buffer("pixel_std", torch.tensor(pixel_std), persistent=False)
        # Persistent, so that a checkpoint trained without the image does not load into a model that uses it.
        self.register_buffer("blank_pixel", None if use_image else torch.zeros(IMAGE_CHANNELS))
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    @classmethod
    def from_config(cls, cfg: CfgNode, text_encoder_source: str = "") -> dict[str, Any]:
        """Build the constructor's arguments.

        Args:
            cfg: The model's config.
            text_encoder_source: The directory of a stored encoder config. The default is VIBERTGRID.TEXT.NAME.
        """
        vibertgrid_cfg = cfg.VIBERTGRID
        text_encoder = None
        if vibertgrid_cfg.TEXT.ENABLED:
            text_encoder = build_text_encoder(cfg, text_encoder_source or vibertgrid_cfg.TEXT.NAME)

        backbone = None
        feature_shapes = {}
        if vibertgrid_cfg.CNN.ENABLED:
            input_channels = IMAGE_CHANNELS
            if text_encoder is not None and vibertgrid_cfg.FUSION.EARLY:
                input_channels += text_encoder.hidden_size
            backbone = build_backbone(cfg, ShapeSpec(channels=input_channels))
            feature_shapes.update(backbone.output_shape())
        if text_encoder is not None and (vibertgrid_cfg.FUSION.LATE or backbone is None):
            feature_shapes[EMBEDDINGS_FEATURE] = ShapeSpec(channels=text_encoder.hidden_size)

        has_sem_seg_head = backbone is not None and cfg.MODEL.SEM_SEG_HEAD.LOSS_WEIGHT > 0
        return {
            "text_encoder": text_encoder,
            "backbone": backbone,
            "roi_heads": build_roi_heads(cfg, feature_shapes),
            "sem_seg_head": build_sem_seg_head(cfg, feature_shapes) if has_sem_seg_head else None,
            "pixel_mean": cfg.MODEL.PIXEL_MEAN,
            "pixel_std": cfg.MODEL.PIXEL_STD,
            "use_image": vibertgrid_cfg.CNN.USE_IMAGE,
        }

    @property
    def device(self) -> torch.device:
        """The device of the network's tensors."""
        return self.pixel_mean.device

    def allows_padding_words(self) -> bool:
        """Return whether words are known not to interact, as they would in a custom attention or batch norm layer."""
        if self.backbone is not None and any(map(is_customized, (self.backbone, *self.backbone.children()))):
            return False
        return all(
            isinstance(module, _PER_WORD_CLASSES) and not is_customized(module) for module in self.roi_heads.modules()
        )

    def forward(self, batch: Batch[Tensor]) -> tuple[Tensor, dict[str, Tensor]]:
        """Run the text encoder, the backbone and the ROI head.

        Args:
            batch: The collated pages.

        Returns:
            The word logits, [N, 1 + C] for `WordHead`, and the ROI head's input features by name.
        """
        rois = batch.rois
        grids = batch.grids
        embeddings = rois.new_empty(0)
        if self.text_encoder is not None:
            embeddings = self.text_encoder(batch.tokens, len(rois))
        word_count = sum(batch.word_counts)
        if word_count < len(rois) and not self.allows_padding_words():
            rois = rois[:word_count]
            grids = grids.clamp(max=word_count)
            embeddings = embeddings[:word_count]
        return self.classify_words(batch.images, grids, rois, embeddings)

    def classify_words(
        self, images: Tensor, grids: Tensor, rois: Tensor, embeddings: Tensor
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Run the backbone and the ROI head on precomputed word embeddings.

        Args:
            images: [B, H, W, 3] RGB uint8.
            grids: [B, H / S, W / S] word index of each cell.
            rois: [N, 5] page index and box of each word.
            embeddings: [N, D].

        Returns:
            The same as `forward`.
        """
        features = {EMBEDDINGS_FEATURE: embeddings}
        if self.backbone is not None:
            # By image row, because a broadcast over only three channels is slow, most of all in ONNX Runtime.
            width = images.shape[2]
            rows = (images.flatten(2) - self.pixel_mean.repeat(width)) / self.pixel_std.repeat(width)
            images = rows.view_as(images)
            if self.blank_pixel is not None:
                images = self.blank_pixel.expand_as(images).contiguous()
            features |= self.backbone((images.permute(0, 3, 1, 2), Grid(embeddings, grids)))
        return self.roi_heads(features, rois), features

    def predict_scores(self, batch: Batch[Tensor]) -> Tensor:
        """Return the [N, C] scores. The rows of any padding words are last.

        Args:
            batch: The collated pages.
        """
        word_logits, _ = self(batch)
        return self.roi_heads.compute_scores(word_logits)

    def compute_losses(self, batch: Batch[Tensor], targets: Targets[Tensor]) -> dict[str, Tensor]:
        """Return the losses by name.

        Each loss is a mean over pages, so it does not depend on how a batch is split among passes and devices.

        Args:
            batch: The collated pages.
            targets: Their labels.
        """
        word_logits, features = self(batch)
        pixel_logits = None if self.sem_seg_head is None else self.sem_seg_head(features)
        with disable_autocast(self.device):
            losses = self._compute_word_losses(word_logits, targets, batch.word_counts)
            if pixel_logits is not None:
                losses |= self._compute_pixel_losses(pixel_logits, targets, batch.word_counts)
            return {name: page_losses.mean() for name, page_losses in losses.items()}

    def _compute_word_losses(
        self, logits: Tensor, targets: Targets[Tensor], word_counts: list[int]
    ) -> dict[str, Tensor]:
        head = self.roi_heads
        if _inherits_losses(head, WordHead):
            padded_logits = F.pad(logits, (0, 0, 0, 1))  # a batch without words needs a row to index
            page_logits = padded_logits.index_select(0, targets.word_indices.flatten())
            return head.compute_batch_losses(page_logits.unflatten(0, targets.word_indices.shape), targets.labels)
        logits_by_page = logits[: sum(word_counts)].split(word_counts)
        return _stack_losses(
            head.compute_losses(page_logits, labels[: len(page_logits)])
            for page_logits, labels in zip(logits_by_page, targets.labels, strict=True)
        )

    def _compute_pixel_losses(
        self, logits: Tensor, targets: Targets[Tensor], word_counts: list[int]
    ) -> dict[str, Tensor]:
        head = self.sem_seg_head
        assert head is not None
        if _inherits_losses(head, FieldSegmentationHead):
            return head.compute_batch_losses(
                logits, targets.labels, targets.pixel_word_indices, targets.word_pixel_indices
            )
        pages = zip(logits, targets.labels, word_counts, targets.pixel_word_indices, targets.image_sizes, strict=True)
        return _stack_losses(
            head.compute_losses(page_logits, labels[:word_count], word_indices[:height, :width].int())
            for page_logits, labels, word_count, word_indices, (height, width) in pages
        )


def _inherits_losses(head: Any, builtin_class: Any) -> bool:
    return getattr(head.compute_losses, "__func__", None) is builtin_class.compute_losses


def _stack_losses(losses_by_page: Iterable[dict[str, Tensor]]) -> dict[str, Tensor]:
    losses_by_name = defaultdict(list)
    for page_losses in losses_by_page:
        for name, loss in page_losses.items():
            losses_by_name[name].append(loss)
    return {name: torch.stack(losses) for name, losses in losses_by_name.items()}
