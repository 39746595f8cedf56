"""The loss targets of a batch, padded so that the losses of all its pages can be computed at once.

Shape legend:
    B: pages
    M: the maximum word count of a page
    C: fields
    H, W: the maximum image height and width
    P: the maximum number of pixels in a page's words
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from vibertgrid_d2.encoding.grid import NO_WORD, rasterize_words
from vibertgrid_d2.encoding.page_encoder import EncodedPage
from vibertgrid_d2.structures import IGNORED

PADDING = -2  # a word index or a pixel index that does not belong to the page


class Targets[ArrayT](NamedTuple):
    """The labels of words and pixels, as NumPy arrays or as tensors."""

    labels: ArrayT  # [B, M, C], IGNORED for padding
    word_indices: ArrayT  # [B, M] index of each word in the batch, 0 for padding
    pixel_word_indices: ArrayT  # [B, H, W] index within its page of each pixel's word, NO_WORD or PADDING
    word_pixel_indices: ArrayT  # [B, P] flat indices in [H, W] of the pixels inside words, followed by PADDING
    image_sizes: list[tuple[int, int]]  # the height and width of each page


def collate_targets(pages: Sequence[EncodedPage], labels: Sequence[np.ndarray]) -> Targets[np.ndarray]:
    """Rasterize and pad the labels.

    Args:
        pages: At least one page.
        labels: The [words, C] labels of each page.
    """
    word_counts = [len(page.quads) for page in pages]
    word_indices = np.split(np.arange(sum(word_counts)), np.cumsum(word_counts)[:-1])
    image_sizes = [(page.image.shape[0], page.image.shape[1]) for page in pages]
    index_dtype = np.int16 if max(word_counts) <= np.iinfo(np.int16).max else np.int32
    word_maps = [rasterize_words(page.quads, *size, stride=1) for page, size in zip(pages, image_sizes, strict=True)]
    pixel_word_indices = _stack_padded(word_maps, PADDING, index_dtype)
    word_pixel_indices = [np.flatnonzero(word_map > NO_WORD) for word_map in pixel_word_indices]
    return Targets(
        labels=_stack_padded(labels, IGNORED, np.int8),
        word_indices=_stack_padded(word_indices, 0, np.int64),
        pixel_word_indices=pixel_word_indices,
        word_pixel_indices=_stack_padded(word_pixel_indices, PADDING, np.int32),
        image_sizes=image_sizes,
    )


def _stack_padded(arrays: Sequence[np.ndarray], padding_value: int, dtype: type) -> np.ndarray:
    shape = np.max([array.shape for array in arrays], axis=0).clip(min=1)
    stacked: np.ndarray = np.full((len(arrays), *shape), padding_value, dtype)
    for index, array in enumerate(arrays):
        stacked[index][tuple(map(slice, array.shape))] = array
    return stacked
