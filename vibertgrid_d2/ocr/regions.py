"""Detection of printed text without a model, and OCR of several small regions in one call."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from vibertgrid_d2.structures import Word, replace_quads, stack_quads

OcrFunction = Callable[[np.ndarray], list[Word]]
PixelBox = tuple[int, int, int, int]  # left, top, right, bottom

_WINDOW_SIZE = 31  # pixels; the local mean over it is the background
_MIN_DARK_CONTRAST = 30  # gray levels
_MIN_LIGHT_CONTRAST = 60  # higher, because the paper beside dark print is lighter than the mean too
_GLYPH_HEIGHT_RANGE = (6, 120)  # pixels
_MAX_GLYPH_ASPECT_RATIO = 12  # at a low resolution, a word is one component
_GLYPH_FILL_RANGE = (0.15, 0.9)  # of the box, by the outer contour; excludes rules, frames and bars
_MIN_VERTICES_PER_GLYPH = 12  # of a contour; a piece of a table grid has few
_MAX_DASH_HEIGHT = 4  # pixels
_MAX_DASH_WIDTH = 20
_MIN_LINE_GLYPH_COUNT = 3
_MIN_ARTWORK_HEIGHT = 1.5  # in line heights
_MIN_WORDMARK_GLYPH_COUNT = 7  # a shorter line in artwork is an emblem, and is not read
_MIN_TEXT_GLYPH_COUNT = 40  # with this many glyphs the print is more than a logo, and single glyphs count too
_MOSAIC_SPACING = 12  # pixels
_MIN_MOSAIC_WIDTH = 640  # OCR engines enlarge a smaller image, which only costs time


class TextRegions(NamedTuple):
    """The parts of an image that appear to be text."""

    boxes: list[PixelBox]  # disjoint
    glyph_count: int  # an estimate
    fragment_boxes: np.ndarray  # [N, 4], of every line and isolated dash, even if it is too short for `boxes`

    @property
    def is_logo(self) -> bool:
        """Whether there are too few glyphs for running text."""
        return self.glyph_count < _MIN_TEXT_GLYPH_COUNT


def find_text_regions(gray: np.ndarray, known_boxes: np.ndarray, line_height: float) -> TextRegions:
    """Find horizontal rows of glyph-like components, dark on light or light on dark.

    Args:
        gray: [H, W] uint8 pixels.
        known_boxes: [N, 4] boxes that are known to be text, and are always included.
        line_height: The height in pixels of a line of the page's body text.
    """
    mean = cv2.blur(gray, (_WINDOW_SIZE, _WINDOW_SIZE))
    dark_contours = _find_contours(cv2.subtract(mean, gray), _MIN_DARK_CONTRAST)
    light_contours = _find_contours(cv2.subtract(gray, mean), _MIN_LIGHT_CONTRAST)
    lines = np.concatenate(
        [_group_into_lines(_select_glyphs(contours)) for contours in (dark_contours, light_contours)]
    )
    boxes = lines[:, :4]
    glyph_counts = lines[:, 4]
    glyph_count = int(glyph_counts[glyph_counts >= _MIN_LINE_GLYPH_COUNT].sum())
    if glyph_count < _MIN_TEXT_GLYPH_COUNT:
        boxes = boxes[_is_in_text_cluster(boxes, glyph_counts, line_height)]
    boxes = _add_margins(np.concatenate([boxes, known_boxes])).clip(0, gray.shape[::-1] * 2)
    fragment_boxes = np.concatenate([lines[:, :4], _select_isolated_dashes(dark_contours)])
    return TextRegions(_merge_until_disjoint(boxes), glyph_count, fragment_boxes)


def _add_margins(boxes: np.ndarray) -> np.ndarray:
    """Enlarge [N, 4] line boxes to include punctuation, signs, and glyphs such as `l` that look like bars."""
    heights = boxes[:, 3:] - boxes[:, 1:2]
    return (boxes + heights * [-1.2, -0.4, 1.2, 0.4]).astype(int)


def _is_in_text_cluster(boxes: np.ndarray, glyph_counts: np.ndarray, line_height: float) -> np.ndarray:
    """Return the [N] mask of the lines whose cluster of adjacent lines is worth reading."""
    labels = _label_overlapping_boxes(_add_margins(boxes))
    is_large = boxes[:, 3] - boxes[:, 1] > _MIN_ARTWORK_HEIGHT * line_height
    min_glyph_counts = np.where(np.isin(labels, labels[is_large]), _MIN_WORDMARK_GLYPH_COUNT, _MIN_LINE_GLYPH_COUNT)
    return np.isin(labels, labels[glyph_counts >= min_glyph_counts])


def _find_contours(contrast: np.ndarray, min_contrast: int) -> Sequence[np.ndarray]:
    """Return the contours of the pixels above `min_contrast`. `contrast` is overwritten."""
    _, mask = cv2.threshold(contrast, min_contrast, 1, cv2.THRESH_BINARY, dst=contrast)
    return cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]


def _select_isolated_dashes(contours: Sequence[np.ndarray]) -> np.ndarray:
    """Return the [N, 4] boxes of the components that look like a minus sign, and are not part of a dashed line."""
    rectangles = np.array([cv2.boundingRect(contour) for contour in contours], int).reshape(-1, 4)
    widths, heights = rectangles[:, 2:].T
    rectangles = rectangles[(heights <= _MAX_DASH_HEIGHT) & (widths > heights) & (widths <= _MAX_DASH_WIDTH)]
    boxes = np.c_[rectangles[:, :2], rectangles[:, :2] + rectangles[:, 2:]]
    labels = _label_overlapping_boxes(boxes + np.array([-1, 0, 1, 0]) * _MAX_DASH_WIDTH // 2)
    return boxes[np.bincount(labels)[labels] == 1]


def _select_glyphs(contours: Sequence[np.ndarray]) -> np.ndarray:
    """Return the [N, 5] box and estimated glyph count of each glyph-like component."""
    min_height, max_height = _GLYPH_HEIGHT_RANGE
    min_fill, max_fill = _GLYPH_FILL_RANGE
    components = []
    for contour in contours:
        left, top, width, height = cv2.boundingRect(contour)
        if min_height <= height <= max_height and 2 < width < _MAX_GLYPH_ASPECT_RATIO * height:
            area = -cv2.contourArea(contour, oriented=True)  # negative for a hole
            if min_fill < area / ((width - 1) * (height - 1)) < max_fill:
                glyph_count = max(min(width // height, len(contour) // max(height, _MIN_VERTICES_PER_GLYPH)), 1)
                components.append((left, top, left + width, top + height, glyph_count))
    return np.array(components, int).reshape(-1, 5)


def _group_into_lines(components: np.ndarray) -> np.ndarray:
    """Return the [M, 5] box and glyph count of each row of adjacent [N, 5] `components`."""
    boxes = components[:, :4]
    heights = boxes[:, 3:] - boxes[:, 1:2]
    labels = _label_overlapping_boxes((boxes + heights * [-0.6, 0.3, 0.6, -0.3]).astype(int))
    return np.c_[_enclose_by_label(boxes, labels), np.bincount(labels, weights=components[:, 4]).astype(int)]


def _label_overlapping_boxes(boxes: np.ndarray) -> np.ndarray:
    """Return the [N] index of each box's connected group, numbered from 0."""
    if len(boxes) == 0:
        return np.zeros(0, int)
    boxes = (boxes - np.tile(boxes[:, :2].min(0), 2)) // 2  # half the resolution is enough
    mask = np.zeros(boxes[:, :1:-1].max(0) + 1, np.uint8)
    for left, top, right, bottom in boxes.tolist():
        mask[top : bottom + 1, left : right + 1] = 1
    _, label_image = cv2.connectedComponents(mask)
    return label_image[boxes[:, 1], boxes[:, 0]] - 1


def _enclose_by_label(boxes: np.ndarray, labels: np.ndarray) -> np.ndarray:
    _, first_indices = np.unique(labels, return_index=True)
    enclosing_boxes = boxes[first_indices]
    np.minimum.at(enclosing_boxes[:, :2], labels, boxes[:, :2])
    np.maximum.at(enclosing_boxes[:, 2:], labels, boxes[:, 2:])
    return enclosing_boxes


def _merge_until_disjoint(boxes: np.ndarray) -> list[PixelBox]:
    while True:
        merged_boxes = _enclose_by_label(boxes, _label_overlapping_boxes(boxes))
        if len(merged_boxes) == len(boxes):
            return list(map(tuple, merged_boxes.tolist()))
        boxes = merged_boxes


def recognize_crops(crops: list[np.ndarray], run_ocr: OcrFunction) -> list[list[Word]]:
    """Stack crops into one image and run OCR on it, so that the cost depends on their area and not on the page's.

    Args:
        crops: At least one [h, w, 3] uint8 RGB image.
        run_ocr: Returns the words of an image.

    Returns:
        The words of each crop, in its coordinates.
    """
    tops = np.cumsum([_MOSAIC_SPACING] + [len(crop) + _MOSAIC_SPACING for crop in crops])
    width = max(_MIN_MOSAIC_WIDTH, *(crop.shape[1] + 2 * _MOSAIC_SPACING for crop in crops))
    mosaic = np.full((tops[-1], width, 3), 255, np.uint8)
    for crop, top in zip(crops, tops, strict=False):
        mosaic[top : top + len(crop), _MOSAIC_SPACING : _MOSAIC_SPACING + crop.shape[1]] = crop
    words = run_ocr(mosaic)
    quads = stack_quads(words)
    crop_indices = np.searchsorted(tops[1:-1] - _MOSAIC_SPACING / 2, quads[..., 1].mean(1))
    quads[..., 0] -= _MOSAIC_SPACING
    quads[..., 1] -= tops[crop_indices, None]
    words_by_crop: list[list[Word]] = [[] for _ in crops]
    for word, crop_index in zip(replace_quads(words, quads), crop_indices.tolist(), strict=True):
        words_by_crop[crop_index].append(word)
    return words_by_crop
