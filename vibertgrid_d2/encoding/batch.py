"""Collation of encoded pages into one network input.

Word indices run through the whole batch, and the index N means "no word". With `Buckets`, B, N, K and L include
padding, which follows the real pages, words, windows and tokens.

Shape legend:
    B: pages
    N: words in the batch
    H, W: padded image height and width
    S: grid stride
    K: token windows
    L: tokens per window, with special tokens and padding
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import batched
from typing import NamedTuple

import numpy as np

from vibertgrid_d2.encoding.grid import NO_WORD
from vibertgrid_d2.encoding.page_encoder import EncodedPage
from vibertgrid_d2.encoding.tokenizer import Window
from vibertgrid_d2.structures import quads_to_boxes

SIZE_DIVISIBILITY = 32
LAYOUT_RANGE = 1000  # LayoutLM's coordinates are integers from 0 to this value
_PADDING_COLOR = 255  # white
_MAX_WINDOWS_PER_BATCH = 16
_MIN_LENGTH_RATIO = 0.75  # of a window to the longest window in its token batch
_MAX_WINDOWS_PER_BUCKET = 64
_MIN_WORD_BUCKET = 128
_MIN_TOKEN_BUCKET = 128
_TRAINING_SIZE_DIVISIBILITY = 64


class TokenBatch[ArrayT](NamedTuple):
    """The windows of one text encoder call. `ids`, `mask` and `boxes` are also the ONNX input names."""

    ids: ArrayT  # [K, L] token ids
    mask: ArrayT  # [K, L], False for padding
    word_indices: ArrayT  # [K, L] word index of each token
    boxes: ArrayT  # [K, L, 4] in layout coordinates
    requires_grad: bool
    needs_mask: bool  # False only if there is no padding


class Batch[ArrayT](NamedTuple):
    """The network's input, as NumPy arrays or as tensors."""

    images: ArrayT  # [B, H, W, 3] RGB uint8
    grids: ArrayT  # [B, H / S, W / S] word index of each cell
    rois: ArrayT  # [N, 5] page index and box of each word
    tokens: list[TokenBatch[ArrayT]]
    word_counts: list[int]  # per page, without padding


class Buckets(NamedTuple):
    """Selects padding to a few distinct shapes, so that a GPU can reuse its cuDNN plans.

    Attributes:
        max_window_length: The limit on L, because the text encoder has a limited number of positions.
        is_training: Training pads H and W further, but not B, because blank pages would enter the batch norm
            statistics. Inference pads B, but not H and W, because a page's scores depend on them.
    """

    max_window_length: int
    is_training: bool


def round_up_to_bucket(count: int, minimum: int = 1) -> int:
    """Return the smallest of 1, 2, 3, 4, 6, 8, 12, 16, 24, ... that is at least `count` and `minimum`."""
    count = max(count, minimum)
    step = 1 << max((count - 1).bit_length() - 2, 0)
    return count + -count % step


def group_pages_by_size(pages: Sequence[EncodedPage], max_batch_size: int) -> Iterator[tuple[int, ...]]:
    """Group pages by padded size, so that a page's scores do not depend on the other pages in its batch.

    Args:
        pages: The pages to group.
        max_batch_size: The maximum number of pages in a group.

    Yields:
        The indices in `pages` of each group.
    """
    indices_by_size = defaultdict(list)
    for index, page in enumerate(pages):
        indices_by_size[_compute_padded_size([page])].append(index)
    for indices in indices_by_size.values():
        yield from batched(indices, max_batch_size)


def collate_pages(
    pages: Sequence[EncodedPage],
    grid_stride: int,
    gradient_window_indices: Sequence[Sequence[int]] | None = None,
    buckets: Buckets | None = None,
) -> Batch[np.ndarray]:
    """Pad pages to a common size and stack them.

    Args:
        pages: At least one page.
        grid_stride: The stride S that the pages were encoded with.
        gradient_window_indices: For each page, the indices of the windows that require gradients. By default all do.
        buckets: The padding for a GPU. None pads as little as possible.
    """
    word_counts = [len(page.quads) for page in pages]
    page_count, height, width, total_word_count = _compute_batch_shape(pages, buckets)
    images = np.full((page_count, height, width, 3), _PADDING_COLOR, dtype=np.uint8)
    grids = np.full((page_count, height // grid_stride, width // grid_stride), total_word_count, dtype=np.int64)
    rois = np.zeros((total_word_count, 5), dtype=np.float32)
    windows_by_requires_grad: dict[bool, list[Window]] = {False: [], True: []}

    word_offset = 0
    for page_index, page in enumerate(pages):
        image_height, image_width = page.image.shape[:2]
        images[page_index, :image_height, :image_width] = page.image
        row_count, column_count = page.grid.shape
        grids[page_index, :row_count, :column_count] = _to_batch_indices(page.grid, word_offset, total_word_count)
        page_rois = rois[word_offset : word_offset + len(page.quads)]
        page_rois[:, 0] = page_index
        page_rois[:, 1:] = quads_to_boxes(page.quads)
        for window_index, window in enumerate(page.windows):
            requires_grad = gradient_window_indices is None or window_index in gradient_window_indices[page_index]
            word_indices = _to_batch_indices(window.word_indices, word_offset, total_word_count)
            windows_by_requires_grad[requires_grad].append(Window(window.ids, word_indices))
        word_offset += len(page.quads)

    layout_boxes = _compute_layout_boxes(pages, total_word_count)
    token_batches = [
        _stack_windows(group, layout_boxes, requires_grad, buckets)
        for requires_grad, windows in windows_by_requires_grad.items()
        # On a GPU, another encoder call costs more than the padding of short windows.
        for group in (batched(windows, _MAX_WINDOWS_PER_BUCKET) if buckets else _group_windows_by_length(windows))
    ]
    return Batch(images, grids, rois, token_batches, word_counts)


def _compute_batch_shape(pages: Sequence[EncodedPage], buckets: Buckets | None) -> tuple[int, int, int, int]:
    """Return B, H, W and N."""
    word_count = sum(len(page.quads) for page in pages)
    if buckets is None:
        return len(pages), *_compute_padded_size(pages), word_count
    word_count = round_up_to_bucket(word_count, _MIN_WORD_BUCKET)
    if buckets.is_training:
        return len(pages), *_compute_padded_size(pages, _TRAINING_SIZE_DIVISIBILITY), word_count
    return round_up_to_bucket(len(pages)), *_compute_padded_size(pages), word_count


def _compute_padded_size(pages: Sequence[EncodedPage], divisibility: int = SIZE_DIVISIBILITY) -> tuple[int, int]:
    """Return the maximum height and width, rounded up to multiples of `divisibility`."""
    height = max(page.image.shape[0] for page in pages)
    width = max(page.image.shape[1] for page in pages)
    return height + -height % divisibility, width + -width % divisibility


def _to_batch_indices(word_indices: np.ndarray, word_offset: int, total_word_count: int) -> np.ndarray:
    return np.where(word_indices == NO_WORD, total_word_count, word_indices + word_offset)


def _compute_layout_boxes(pages: Sequence[EncodedPage], total_word_count: int) -> np.ndarray:
    """Return the [N + 1, 4] text boxes in layout coordinates. The last box, for "no word", is zero."""
    boxes = []
    for page in pages:
        height, width = page.image.shape[:2]
        normalized_boxes = page.text_boxes / (width, height, width, height)
        boxes.append((normalized_boxes * LAYOUT_RANGE).clip(0, LAYOUT_RANGE))
    boxes.append(np.zeros((total_word_count + 1 - sum(map(len, boxes)), 4)))
    return np.concatenate(boxes).astype(np.int64)


def _group_windows_by_length(windows: list[Window]) -> Iterator[list[Window]]:
    """Group windows of similar length, so that a short window is not padded to the length of a full one."""
    remaining = sorted(windows, key=lambda window: len(window.ids), reverse=True)
    while remaining:
        min_length = _MIN_LENGTH_RATIO * len(remaining[0].ids)
        group = [window for window in remaining[:_MAX_WINDOWS_PER_BATCH] if len(window.ids) >= min_length]
        yield group
        remaining = remaining[len(group) :]


def _stack_windows(
    windows: Sequence[Window], layout_boxes: np.ndarray, requires_grad: bool, buckets: Buckets | None
) -> TokenBatch[np.ndarray]:
    lengths = np.array([len(window.ids) for window in windows])
    window_count = len(windows)
    padded_length = int(lengths.max())
    if buckets:
        window_count = round_up_to_bucket(window_count)
        padded_length = min(round_up_to_bucket(padded_length, _MIN_TOKEN_BUCKET), buckets.max_window_length)
    mask = np.zeros((window_count, padded_length), dtype=bool)
    mask[: len(windows)] = np.arange(padded_length) < lengths[:, None]
    ids = np.zeros(mask.shape, dtype=np.int64)
    ids[mask] = np.concatenate([window.ids for window in windows])
    no_word_index = len(layout_boxes) - 1
    word_indices = np.full(mask.shape, no_word_index)
    word_indices[mask] = np.concatenate([window.word_indices for window in windows])
    boxes = layout_boxes[word_indices]
    boxes[np.arange(len(windows)), lengths - 1] = LAYOUT_RANGE  # LayoutLM's box for [SEP]
    mask[len(windows) :, 0] = True  # attention over no token would be NaN
    return TokenBatch(ids, mask, word_indices, boxes, requires_grad, needs_mask=bool(buckets) or not mask.all())
