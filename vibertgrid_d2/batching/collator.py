"""Collation of model inputs into packed batches, in a loader's worker or else in the model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from fvcore.common.config import CfgNode

from vibertgrid_d2.batching.packing import PackedArrays
from vibertgrid_d2.batching.targets import collate_targets
from vibertgrid_d2.config.defaults import STRIDES
from vibertgrid_d2.encoding.batch import Buckets, collate_pages
from vibertgrid_d2.encoding.page_encoder import EncodedPage
from vibertgrid_d2.encoding.tokenizer import SPECIAL_TOKEN_COUNT

_BATCH_KEY = "collated"
_SOURCE_KEYS = ("encoded", "labels")


@dataclass(frozen=True)
class _AttachedBatch:
    """A batch that each of its inputs refers to, so that a loader still yields a plain list of dicts."""

    arrays: PackedArrays
    sources: list[Any]  # the objects that were collated

    def matches_inputs(self, inputs: Sequence[dict[str, Any]]) -> bool:
        """Return False if the inputs have been regrouped or replaced since their collation."""
        return list(map(id, self.sources)) == list(map(id, _list_sources(inputs)))


class CollatedPass:
    """The inputs of one training pass and their packed batch, in the form that a loader's worker sends them."""

    def __init__(self, inputs: Sequence[dict[str, Any]], arrays: PackedArrays) -> None:
        """Keep `arrays`, and the `inputs` without their pixels, which would be pickled in addition to the batch's."""
        self._arrays = arrays
        self._inputs = [_replace_image(page_input, page_input["encoded"].image[..., :0]) for page_input in inputs]

    def pin_memory(self) -> Self:
        """Move the batch to page-locked memory. `DataLoader` calls this in a background thread."""
        self._arrays.buffer = self._arrays.buffer.pin_memory()
        return self

    def restore_inputs(self) -> list[dict[str, Any]]:
        """Return the model inputs. They refer to the batch, and their images are views of it."""
        batch, targets = self._arrays.to(torch.device("cpu"))
        inputs = [
            _replace_image(page_input, image[:height, :width])
            for page_input, image, (height, width) in zip(
                self._inputs, batch.images.numpy(), targets.image_sizes, strict=True
            )
        ]
        attached_batch = _AttachedBatch(self._arrays, _list_sources(inputs))
        return [page_input | {_BATCH_KEY: attached_batch} for page_input in inputs]


@dataclass(frozen=True)
class Collator:
    """Converts pages to a `Batch`, and training inputs to a `Batch` and its `Targets`.

    Attributes:
        grid_stride: The stride that the pages were encoded with.
        max_window_length: The maximum number of tokens in a window, with the special tokens.
        gradient_window_count: The maximum number of windows per page that are backpropagated.
        uses_buckets: Whether to pad to a few distinct shapes, as a GPU needs.
    """

    grid_stride: int
    max_window_length: int
    gradient_window_count: int
    uses_buckets: bool

    @classmethod
    def from_config(cls, cfg: CfgNode) -> Self:
        """Return the collator for the model and the device of `cfg`."""
        text_cfg = cfg.VIBERTGRID.TEXT
        return cls(
            grid_stride=STRIDES[cfg.VIBERTGRID.FUSION.STAGE],
            max_window_length=text_cfg.WINDOW + SPECIAL_TOKEN_COUNT,
            gradient_window_count=text_cfg.GRADIENT_WINDOWS,
            uses_buckets=torch.device(cfg.MODEL.DEVICE).type != "cpu",
        )

    def collate_for_inference(self, pages: Sequence[EncodedPage], device: torch.device) -> PackedArrays:
        """Return a packed `Batch`.

        Args:
            pages: Pages of one padded size.
            device: The device that the result will be transferred to.
        """
        batch = collate_pages(pages, self.grid_stride, buckets=self._get_buckets(is_training=False))
        return PackedArrays(batch, pin_memory=device.type == "cuda")

    def collate_for_training(self, inputs: Sequence[dict[str, Any]], device: torch.device) -> PackedArrays:
        """Return a packed pair of `Batch` and `Targets`, which is that of `collate_in_advance` if it still applies.

        Args:
            inputs: The model inputs of one pass.
            device: The device that the result will be transferred to.
        """
        attached_batch = inputs[0].get(_BATCH_KEY)
        if attached_batch and attached_batch.matches_inputs(inputs):
            return attached_batch.arrays
        return self._pack_training_inputs(inputs, pin_memory=device.type == "cuda")

    def collate_in_advance(self, inputs: Sequence[dict[str, Any]]) -> CollatedPass:
        """Collate the training `inputs` of one pass in a loader's worker."""
        return CollatedPass(inputs, self._pack_training_inputs(inputs, pin_memory=False))

    def _pack_training_inputs(self, inputs: Sequence[dict[str, Any]], pin_memory: bool) -> PackedArrays:
        pages = [page_input["encoded"] for page_input in inputs]
        window_indices = [page_input["window_order"][: self.gradient_window_count] for page_input in inputs]
        batch = collate_pages(pages, self.grid_stride, window_indices, self._get_buckets(is_training=True))
        targets = collate_targets(pages, [page_input["labels"] for page_input in inputs])
        return PackedArrays((batch, targets), pin_memory)

    def _get_buckets(self, is_training: bool) -> Buckets | None:
        return Buckets(self.max_window_length, is_training) if self.uses_buckets else None


def _replace_image(page_input: dict[str, Any], image: np.ndarray) -> dict[str, Any]:
    return page_input | {"encoded": replace(page_input["encoded"], image=image)}


def _list_sources(inputs: Sequence[dict[str, Any]]) -> list[Any]:
    return [page_input[key] for page_input in inputs for key in _SOURCE_KEYS]
