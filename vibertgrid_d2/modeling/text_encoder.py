"""Word embeddings from a Hugging Face encoder (section 3.1.1).

Shape legend:
    N: words in the batch
    K: token windows
    L: tokens per window
    D: hidden size, which is the word embedding size
"""

import inspect
from collections.abc import Sequence
from typing import Any, Self

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn
from transformers import AutoConfig, AutoModel

from vibertgrid_d2.encoding.batch import TokenBatch
from vibertgrid_d2.encoding.tokenizer import SPECIAL_TOKEN_COUNT
from vibertgrid_d2.modeling.line_embedding import LineEmbedding
from vibertgrid_d2.utils.errors import InputError
from vibertgrid_d2.utils.torch_utils import resolve_dtype, wrap_load_errors

# These read the values of a [K, L] attention mask, which would synchronize with a GPU, but use a 4-D mask as it is.
_MODEL_TYPES_WITH_4D_MASK = ("bert", "roberta", "xlm-roberta")


class TextEncoder(nn.Module):
    """Runs a transformer on token windows, and averages the token embeddings of each word."""

    def __init__(self, transformer: Any, *, frozen: bool = False, use_line_embedding: bool = False) -> None:
        """Wrap a transformer.

        Args:
            transformer: A Hugging Face encoder. Its pooler is removed.
            frozen: Whether to disable its gradients and its dropout.
            use_line_embedding: Whether to add a `LineEmbedding` to the token embeddings.
        """
        super().__init__()
        if hasattr(transformer, "pooler"):
            transformer.pooler = nn.Identity()  # DDP does not allow parameters without a gradient
        self.transformer = transformer
        self.lines = LineEmbedding(transformer.get_input_embeddings().embedding_dim) if use_line_embedding else None
        self.requires_grad_(not frozen)
        self.frozen = frozen
        self.config: Any = transformer.config
        self.hidden_size: int = self.config.hidden_size
        self._accepts_boxes = "bbox" in inspect.signature(transformer.forward).parameters
        self.train()  # `from_pretrained` returns a model in eval mode

    def train(self, mode: bool = True) -> Self:
        """Set the training mode. A frozen transformer stays in eval mode.

        Args:
            mode: True for training mode, False for eval mode.
        """
        super().train(mode)
        self.transformer.train(mode and not self.frozen)
        return self

    def forward(self, token_batches: Sequence[TokenBatch[Tensor]], word_count: int) -> Tensor:
        """Return the [N, D] mean token embedding of each word. A word may span several windows.

        Args:
            token_batches: All windows of the batch, and at least one.
            word_count: The number of words N. A padding word has no token, and its embedding is zero.
        """
        device = token_batches[0].ids.device
        # The extra row accumulates special tokens and padding, whose word index is N.
        embedding_sums = torch.zeros(word_count + 1, self.hidden_size, device=device)
        token_counts = torch.zeros(word_count + 1, device=device)
        for batch in token_batches:
            with torch.set_grad_enabled(torch.is_grad_enabled() and batch.requires_grad):
                token_embeddings = self.encode_tokens(batch.ids, self._build_attention_mask(batch), batch.boxes)
            word_indices = batch.word_indices.flatten()
            embedding_sums = embedding_sums.index_add(0, word_indices, token_embeddings.flatten(0, 1).float())
            token_counts.index_add_(0, word_indices, token_counts.new_ones(len(word_indices)))
        return embedding_sums[:-1] / token_counts[:-1, None].clamp(min=1)

    def _build_attention_mask(self, batch: TokenBatch[Tensor]) -> Tensor | None:
        if not batch.needs_mask:
            return None  # attention then uses its fastest kernel
        if self.config.model_type not in _MODEL_TYPES_WITH_4D_MASK:
            return batch.mask
        return torch.where(batch.mask, 0.0, -torch.inf)[:, None, None]

    def encode_tokens(self, ids: Tensor, mask: Tensor | None, boxes: Tensor) -> Tensor:
        """Return the transformer's [K, L, D] last hidden state.

        Args:
            ids: [K, L] token ids.
            mask: [K, L], False for padding, or a [K, 1, 1, L] attention bias. None if there is no padding.
            boxes: [K, L, 4] in layout coordinates.
        """
        inputs = {"bbox": boxes} if self._accepts_boxes else {}
        if self.lines is None:
            inputs["input_ids"] = ids
        else:
            inputs["inputs_embeds"] = self.transformer.get_input_embeddings()(ids) + self.lines(boxes)
        return self.transformer(attention_mask=mask, **inputs)[0]


def build_text_encoder(cfg: CfgNode, source: str) -> TextEncoder:
    """Build the text encoder. Pretrained weights are loaded only if MODEL.WEIGHTS is empty.

    Args:
        cfg: The model's config.
        source: A Hugging Face model name or a local directory.

    Raises:
        InputError: If `source` cannot be loaded, or VIBERTGRID.TEXT exceeds its layer or position count.
    """
    text_cfg = cfg.VIBERTGRID.TEXT
    with wrap_load_errors(f"the text encoder {source}"):
        transformer_config = _load_transformer_config(text_cfg, source)
        options = {"dtype": torch.float32, "trust_remote_code": False}
        if cfg.MODEL.DEVICE == "cpu" and resolve_dtype(cfg.VIBERTGRID.PRECISION, torch.device("cpu")) == torch.bfloat16:
            options["attn_implementation"] = "eager"  # twice as fast as the fused kernel in this case
        if text_cfg.PRETRAINED and not cfg.MODEL.WEIGHTS:
            transformer = AutoModel.from_pretrained(source, config=transformer_config, **options)
        else:
            transformer = AutoModel.from_config(transformer_config, **options)
    _check_window_size(transformer, text_cfg.WINDOW)
    return TextEncoder(transformer, frozen=text_cfg.FROZEN, use_line_embedding=text_cfg.LINES)


def _check_window_size(transformer: Any, window_size: int) -> None:
    position_count = transformer.config.max_position_embeddings
    position_table = getattr(getattr(transformer, "embeddings", None), "position_embeddings", None)
    padding_index = getattr(position_table, "padding_idx", None)
    if padding_index is not None:  # RoBERTa and its variants count positions from after the padding index
        position_count -= padding_index + 1
    if window_size + SPECIAL_TOKEN_COUNT > position_count:
        raise InputError(
            f"VIBERTGRID.TEXT.WINDOW ({window_size}) + {SPECIAL_TOKEN_COUNT} exceeds the {position_count} usable "
            "positions in the text encoder's max_position_embeddings"
        )


def _load_transformer_config(text_cfg: CfgNode, source: str) -> Any:
    """Load the Hugging Face config of `source`, and apply the VIBERTGRID.TEXT settings to it."""
    config = AutoConfig.from_pretrained(source, trust_remote_code=False)
    config._attn_implementation = None  # config.json could name a kernel to download
    if not 0 <= text_cfg.LAYERS <= config.num_hidden_layers:
        raise InputError(
            f"VIBERTGRID.TEXT.LAYERS ({text_cfg.LAYERS}) must be between 0 and "
            f"the text encoder's num_hidden_layers ({config.num_hidden_layers})"
        )
    if text_cfg.LAYERS:
        config.num_hidden_layers = text_cfg.LAYERS
    if not text_cfg.DROPOUT:
        config.update({name: 0.0 for name, value in config.to_dict().items() if "dropout" in name and value})
    return config
