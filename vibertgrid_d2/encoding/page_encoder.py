"""Cropping, resizing, tokenization and rasterization of one page.

Shape legend:
    N: words
    H, W: height and width of the resized image
    S: grid stride
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import cv2
import numpy as np

from vibertgrid_d2.config.defaults import STRIDES
from vibertgrid_d2.encoding.grid import rasterize_words
from vibertgrid_d2.encoding.tokenizer import Window, WordTokenizer
from vibertgrid_d2.structures import Page, Word, quads_to_boxes, stack_quads

if TYPE_CHECKING:  # a worker imports this module, and needs no config library
    from fvcore.common.config import CfgNode

# Both are multiples of the median word height.
_CROP_MARGIN = 1.5
_MIN_CROP_SIZE = 16  # limits the magnification of a page with few words

# A page is long, and may exceed `max_size`, if both of these ratios of the longer to the shorter side are exceeded.
_MAX_ORDINARY_PAGE_ELONGATION = 2
_MAX_ORDINARY_CROP_ELONGATION = 4  # the maximum among SROIE's training receipts is 3.8
# These bound the network's memory on a long page.
_MAX_LONG_PAGE_AREA = 6  # in multiples of min_size * max_size
_MAX_LONG_PAGE_LENGTH = 16  # in multiples of max_size


@dataclass(frozen=True)
class EncodedPage:
    """One page as arrays. Coordinates are pixels of `image`."""

    image: np.ndarray  # [H, W, 3] RGB uint8
    quads: np.ndarray  # [N, 4, 2]
    windows: list[Window]
    grid: np.ndarray  # [H / S, W / S] word indices
    text_boxes: np.ndarray  # [N, 4] boxes for the text encoder


@dataclass(frozen=True)
class PageEncoder:
    """Converts a `Page` to an `EncodedPage`.

    Attributes:
        tokenizer: None for a model without a text encoder.
        grid_stride: The grid stride S in pixels.
        crop_to_text: Whether to crop the margins around the words before resizing.
        min_size: The target length of the shorter side.
        max_size: The maximum length of the longer side, except on a long page such as a receipt.
        use_phrase_boxes: Whether the text encoder receives the box of each word's phrase instead of the word's box.
    """

    tokenizer: WordTokenizer | None
    grid_stride: int
    crop_to_text: bool
    min_size: int
    max_size: int
    use_phrase_boxes: bool = False

    def __call__(self, page: Page) -> EncodedPage:
        """Encode a page.

        Args:
            page: A page with an image.
        """
        assert page.image is not None
        quads = stack_quads(page.words)
        crop_corners, scale = self._compute_crop_and_scale(page, quads)
        crop_origin = crop_corners[0]
        crop_size = crop_corners[1] - crop_origin
        width, height = np.maximum((crop_size * scale).round().astype(int), 1).tolist()

        (left, top), (right, bottom) = (crop_corners * get_image_scale(page)).round().astype(int)
        image = page.image[top : max(bottom, top + 1), left : max(right, left + 1)]
        image = cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR)

        quads = (quads - crop_origin) * [width, height] / crop_size
        text_boxes = quads_to_boxes(quads)
        if self.use_phrase_boxes:
            text_boxes = _compute_phrase_boxes(text_boxes, page.words)
        windows = self.tokenizer.tokenize_words(page.words) if self.tokenizer else []
        grid = rasterize_words(quads, height, width, self.grid_stride)
        return EncodedPage(image, quads, windows, grid, text_boxes)

    def compute_scale(self, page: Page) -> float:
        """Return the factor by which a page is resized for the network.

        Args:
            page: The page. Its image is not needed.
        """
        _, scale = self._compute_crop_and_scale(page, stack_quads(page.words))
        return scale

    def _compute_crop_and_scale(self, page: Page, quads: np.ndarray) -> tuple[np.ndarray, float]:
        """Return the [2, 2] top-left and bottom-right corners of the crop, and its resize factor."""
        if self.crop_to_text and page.words:
            crop_corners = _compute_text_crop(quads_to_boxes(quads), page.width, page.height)
        else:
            crop_corners = np.array([[0, 0], [page.width, page.height]])
        crop_size = crop_corners[1] - crop_corners[0]
        max_length: float = self.max_size
        if max(page.width, page.height) > _MAX_ORDINARY_PAGE_ELONGATION * min(page.width, page.height):
            max_length = self._compute_max_length(crop_size.max() / crop_size.min())
        return crop_corners, min(self.min_size / crop_size.min(), max_length / crop_size.max())

    def _compute_max_length(self, elongation: float) -> float:
        """Return the limit on the longer side of a crop that is `elongation` times as long as it is wide."""
        # Quadratic growth widens the shorter side back toward `min_size`, without a jump at the threshold.
        length = self.max_size * (elongation / _MAX_ORDINARY_CROP_ELONGATION) ** 2
        length_at_max_area = math.sqrt(_MAX_LONG_PAGE_AREA * self.min_size * self.max_size * elongation)
        return max(self.max_size, min(length, length_at_max_area, _MAX_LONG_PAGE_LENGTH * self.max_size))


def create_page_encoder(cfg: "CfgNode", tokenizer_json: str | None) -> PageEncoder:
    """Create the page encoder for the test-time input size.

    Args:
        cfg: The model's config.
        tokenizer_json: The contents of tokenizer.json, or None for a model without a text encoder.
    """
    vibertgrid_cfg = cfg.VIBERTGRID
    return PageEncoder(
        tokenizer=None if tokenizer_json is None else WordTokenizer(tokenizer_json, vibertgrid_cfg.TEXT.WINDOW),
        grid_stride=STRIDES[vibertgrid_cfg.FUSION.STAGE],
        crop_to_text=vibertgrid_cfg.INPUT.CROP_TO_TEXT,
        min_size=vibertgrid_cfg.INPUT.MIN_SIZE_TEST,
        max_size=vibertgrid_cfg.INPUT.MAX_SIZE_TEST,
        use_phrase_boxes=vibertgrid_cfg.TEXT.LINES,
    )


def get_image_scale(page: Page) -> np.ndarray:
    """Return the (x, y) factors from page coordinates to image pixels.

    Args:
        page: A page with an image, which may have been decoded at a reduced size.
    """
    assert page.image is not None
    image_height, image_width = page.image.shape[:2]
    return np.divide([image_width, image_height], [page.width, page.height])


def _compute_phrase_boxes(word_boxes: np.ndarray, words: Sequence[Word]) -> np.ndarray:
    """Return the [N, 4] bounding box of each word's phrase."""
    phrase_starts = np.flatnonzero(np.diff([word.phrase for word in words], prepend=-1))
    phrase_lengths = np.diff(phrase_starts, append=len(words))
    top_left = np.minimum.reduceat(word_boxes[:, :2], phrase_starts)
    bottom_right = np.maximum.reduceat(word_boxes[:, 2:], phrase_starts)
    return np.c_[top_left, bottom_right].repeat(phrase_lengths, axis=0)


def _compute_text_crop(word_boxes: np.ndarray, width: int, height: int) -> np.ndarray:
    """Return the [2, 2] corners of the words' bounding box with a margin, clipped to the page."""
    word_height = max(np.median(word_boxes[:, 3] - word_boxes[:, 1]), 1)
    top_left = word_boxes[:, :2].min(0)
    bottom_right = word_boxes[:, 2:].max(0)
    margin_for_min_size = (_MIN_CROP_SIZE * word_height - (bottom_right - top_left)) / 2
    margin = np.maximum(_CROP_MARGIN * word_height, margin_for_min_size)
    corners = np.array([np.floor(top_left - margin), np.ceil(bottom_right + margin)])
    return corners.clip(0, [width, height]).astype(int)
