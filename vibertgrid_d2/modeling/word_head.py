"""The word-level field type classification head (section 3.2).

Shape legend:
    B: pages
    N: words
    M: the maximum word count of a page
    C: fields
    D: word embedding size
    F: feature channels
    H, W: padded image height and width
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from detectron2.layers import ROIAlign, ShapeSpec
from detectron2.modeling import ROI_HEADS_REGISTRY
from torch import Tensor, nn

from vibertgrid_d2.modeling.backbone import FUSED_FEATURE
from vibertgrid_d2.modeling.layers import (
    SMALL_INIT_STD,
    build_conv_stack,
    initialize_field_classifier,
    initialize_weights,
)
from vibertgrid_d2.modeling.losses import (
    compute_balanced_mean,
    compute_field_losses,
    compute_sample_means,
    get_mining_masks,
    get_negative_mask,
    get_positive_mask,
    sample_random_examples,
    select_top_examples,
)
from vibertgrid_d2.modeling.pooling import get_cpu_pooler
from vibertgrid_d2.modeling.precision import disable_autocast

EMBEDDINGS_FEATURE = "embeddings"
# These bound the memory use on very dense pages. Each chunk's backward pass allocates a gradient of the whole map.
_ROIS_PER_CPU_CHUNK = 512
_ROIS_PER_GPU_CHUNK = 8192


class RoiFeatureExtractor(nn.Module):
    """Computes each word's feature x_i with ROIAlign on P_fuse, convolutions and a fully connected layer."""

    def __init__(
        self,
        input_shape: ShapeSpec,
        *,
        resolution: int,
        sampling_ratio: int,
        conv_count: int,
        conv_channels: int,
        output_size: int,
    ) -> None:
        """Create the pooler and the layers.

        Args:
            input_shape: The channels and stride of P_fuse.
            resolution: The output height and width of ROIAlign.
            sampling_ratio: The samples per bin and axis of ROIAlign; 0 adapts it to the bin size.
            conv_count: The number of 3x3 convolutions.
            conv_channels: The number of output channels of each convolution.
            output_size: The size of x_i.
        """
        super().__init__()
        self.pooler = ROIAlign(resolution, 1 / input_shape.stride, sampling_ratio, aligned=True)
        self.convs = build_conv_stack(input_shape.channels, conv_channels, conv_count)
        fc_channels = conv_channels if conv_count else input_shape.channels
        self.fc = nn.Linear(fc_channels * resolution**2, output_size)

    def forward(self, features: Tensor, rois: Tensor) -> Tensor:
        """Return the [N, output_size] word features.

        Args:
            features: The [B, F, H / 4, W / 4] map P_fuse.
            rois: [N, 5] page index and box of each word.
        """
        pooler = self.pooler
        if features.is_cpu and features.requires_grad:  # `optimize_for_inference` does the same for inference
            pooler = get_cpu_pooler(pooler)
            features = features.float()  # the gradient of a cell is a sum over the words that overlap it
        if isinstance(pooler, ROIAlign):
            # ROIAlign casts the boxes to the dtype of the features, and bfloat16 would shift them by several pixels.
            features = features.to(torch.float32, memory_format=torch.contiguous_format)
        chunk_size = _ROIS_PER_CPU_CHUNK if features.is_cpu else _ROIS_PER_GPU_CHUNK
        # An exported graph cannot loop over a variable number of chunks.
        chunks = [rois] if torch.compiler.is_exporting() else rois.split(chunk_size)
        return torch.cat([self._extract_roi_features(pooler, features, chunk) for chunk in chunks])

    def _extract_roi_features(self, pooler: nn.Module, features: Tensor, rois: Tensor) -> Tensor:
        with disable_autocast(features.device):
            roi_features = pooler(features, rois)
        roi_features = self.convs(roi_features.contiguous(memory_format=torch.channels_last))
        return F.relu(self.fc(roi_features.permute(0, 2, 3, 1).flatten(1)))


@ROI_HEADS_REGISTRY.register()
class WordHead(nn.Module):
    """Fuses each word's ROI feature with its embedding, and applies two classifiers.

    The binary classifier `any_field` predicts whether a word belongs to any field. The field classifier
    `which_fields` has one logit per field.
    """

    @configurable
    def __init__(
        self,
        *,
        roi_feature_extractor: RoiFeatureExtractor | None,
        embedding_size: int,
        hidden_size: int,
        num_fields: int,
        sample_counts: Sequence[int],
        hard_sample_counts: Sequence[int],
        balance_fields: bool,
        init_std: float,
    ) -> None:
        """Create the late fusion layer and the classifiers.

        Args:
            roi_feature_extractor: None for a model without a backbone.
            embedding_size: The word embedding size D, or 0 for no late fusion.
            hidden_size: The output size of the fusion layer.
            num_fields: The number of fields C.
            sample_counts: Random words per page for L1: positive, negative.
            hard_sample_counts: Hard words per page for L2: positive, non-positive.
            balance_fields: Whether L2 uses every positive word, with equal weight per field.
            init_std: See `initialize_weights`.
        """
        super().__init__()
        self.regions = roi_feature_extractor
        self.embedding_size = embedding_size
        roi_feature_size = 0 if roi_feature_extractor is None else roi_feature_extractor.fc.out_features
        self.fusion = nn.Linear(roi_feature_size + embedding_size, hidden_size)
        initialize_weights(self, init_std)
        self.any_field = nn.Linear(hidden_size, 1)
        self.which_fields = nn.Linear(hidden_size, num_fields)
        initialize_weights(self.any_field, init_std or SMALL_INIT_STD)
        initialize_field_classifier(self.which_fields, init_std)
        self.sample_counts = sample_counts
        self.hard_sample_counts = hard_sample_counts
        self.balance_fields = balance_fields

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        """Build the constructor's arguments.

        Args:
            cfg: The model's config.
            input_shape: The shapes of the input features by name.
        """
        box_head_cfg = cfg.MODEL.ROI_BOX_HEAD
        vibertgrid_cfg = cfg.VIBERTGRID
        roi_feature_extractor = None
        if FUSED_FEATURE in input_shape:
            roi_feature_extractor = RoiFeatureExtractor(
                input_shape[FUSED_FEATURE],
                resolution=box_head_cfg.POOLER_RESOLUTION,
                sampling_ratio=box_head_cfg.POOLER_SAMPLING_RATIO,
                conv_count=box_head_cfg.NUM_CONV,
                conv_channels=box_head_cfg.CONV_DIM,
                output_size=box_head_cfg.FC_DIM,
            )
        return {
            "roi_feature_extractor": roi_feature_extractor,
            "embedding_size": input_shape[EMBEDDINGS_FEATURE].channels if EMBEDDINGS_FEATURE in input_shape else 0,
            "hidden_size": box_head_cfg.FC_DIM,
            "num_fields": len(vibertgrid_cfg.FIELDS),
            "sample_counts": vibertgrid_cfg.SAMPLING.WORDS,
            "hard_sample_counts": vibertgrid_cfg.SAMPLING.HARD_WORDS,
            "balance_fields": vibertgrid_cfg.BALANCE_FIELDS,
            "init_std": vibertgrid_cfg.INIT_STD,
        }

    def forward(self, features: dict[str, Tensor], rois: Tensor) -> Tensor:
        """Return [N, 1 + C] float32 logits: the binary classifier's, then the field classifier's.

        Args:
            features: The [B, F, H / 4, W / 4] map P_fuse and the [N, D] word embeddings.
            rois: [N, 5] page index and box of each word.
        """
        fusion_inputs = []
        if self.regions is not None:
            fusion_inputs.append(self.regions(features[FUSED_FEATURE], rois))
        if self.embedding_size:
            fusion_inputs.append(features[EMBEDDINGS_FEATURE])
        word_features = F.relu(self.fusion(torch.cat(fusion_inputs, dim=1)))
        with disable_autocast(word_features.device):  # similar logits would be equal in bfloat16
            binary_logits = self.any_field(word_features.float())
            field_logits = self.which_fields(word_features.float())
            return torch.cat([binary_logits, field_logits], dim=1)

    @staticmethod
    def compute_scores(logits: Tensor) -> Tensor:
        """Return [N, C] scores. A score exceeds 0.5 exactly when the outputs of both classifiers do.

        Args:
            logits: [N, 1 + C].
        """
        return torch.minimum(logits[:, :1], logits[:, 1:]).sigmoid()

    def compute_losses(self, logits: Tensor, labels: Tensor) -> dict[str, Tensor]:
        """Return L1 and L2 of one page.

        Args:
            logits: [N, 1 + C].
            labels: [N, C].
        """
        return {name: losses[0] for name, losses in self.compute_batch_losses(logits[None], labels[None]).items()}

    def compute_batch_losses(self, logits: Tensor, labels: Tensor) -> dict[str, Tensor]:
        """Return the [B] values of L1 and L2. The network calls this unless `compute_losses` is overridden.

        Args:
            logits: [B, M, 1 + C].
            labels: [B, M, C], IGNORED for padding.
        """
        positive_mask = get_positive_mask(labels)
        binary_losses = F.binary_cross_entropy_with_logits(logits[..., 0], positive_mask.float(), reduction="none")
        sample = sample_random_examples((positive_mask, get_negative_mask(labels)), self.sample_counts)
        binary_loss = compute_sample_means(binary_losses.gather(1, sample.indices), sample)

        field_losses = compute_field_losses(logits[..., 1:], labels)
        if self.balance_fields:
            _, hard_negative_count = self.hard_sample_counts
            field_loss = compute_balanced_mean(field_losses, labels, hard_negative_count)
        else:
            sample = select_top_examples(field_losses, get_mining_masks(labels), self.hard_sample_counts)
            field_loss = compute_sample_means(field_losses.gather(1, sample.indices), sample)
        return {"loss_word_any": binary_loss, "loss_word_field": field_loss}
