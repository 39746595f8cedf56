"""Detection of text lines that the recognizer could not read.

A recognizer omits the glyphs of a script that it was not trained on, and reports high confidence for the rest. The
number of recognized characters is therefore compared with the number of glyphs in the image.
"""

import cv2
import numpy as np

_LINE_HEIGHT = 48  # pixels; line images are resized to it
_MIN_LINE_ELONGATION = 2
_MIN_GLYPH_COUNT = 5  # logos and smudges have fewer
_MAX_READ_FRACTION = 0.6  # above a half, because thin and touching glyphs are undercounted
_MIN_GLYPH_HEIGHT = 0.25  # of the line height
_MAX_GLYPH_FILL = 0.8  # of the bounding box; the bars of a barcode exceed it
_MAX_STROKE_ASPECT_RATIO = 0.4  # width / height of a component that may be only part of a glyph
_MIN_SHAPE_VARIATION = 0.27  # a separator such as `*****` repeats one shape
_SHAPE_SIZE = (8, 8)


def is_line_unread(line_image: np.ndarray, text: str) -> bool:
    """Return whether a line shows glyphs, most of which are missing from its recognized text.

    Args:
        line_image: [H, W, 3] uint8 pixels of one horizontal line.
        text: What was recognized in it.
    """
    height, width = line_image.shape[:2]
    if width < _MIN_LINE_ELONGATION * height:
        return False
    glyph_masks = _find_glyph_masks(line_image)
    glyph_count = _estimate_glyph_count(glyph_masks)
    character_count = len("".join(text.split()))
    if glyph_count < _MIN_GLYPH_COUNT or character_count >= _MAX_READ_FRACTION * glyph_count:
        return False
    return _compute_shape_variation(glyph_masks) >= _MIN_SHAPE_VARIATION


def _find_glyph_masks(line_image: np.ndarray) -> list[np.ndarray]:
    """Return the [h, w] boolean mask of each glyph-like connected component on the center line."""
    scale = _LINE_HEIGHT / line_image.shape[0]
    gray = cv2.resize(line_image[..., 1], None, fx=scale, fy=scale)
    _, foreground = cv2.threshold(gray, 0, 1, cv2.THRESH_BINARY_INV | cv2.THRESH_OTSU)
    if foreground[[0, -1]].mean() > 0.5:  # light text on a dark background
        foreground = 1 - foreground
    _, labels, component_stats, _ = cv2.connectedComponentsWithStats(foreground)
    masks = []
    for label, (left, top, width, height, area) in enumerate(component_stats[1:].tolist(), start=1):
        is_centered = top <= _LINE_HEIGHT / 2 <= top + height
        has_glyph_height = _MIN_GLYPH_HEIGHT * _LINE_HEIGHT <= height < _LINE_HEIGHT
        if is_centered and has_glyph_height and area <= _MAX_GLYPH_FILL * width * height:
            masks.append(labels[top : top + height, left : left + width] == label)
    return masks


def _estimate_glyph_count(glyph_masks: list[np.ndarray]) -> float:
    """Count components, of which faded print has two per glyph, or their widths, if the script is cursive."""
    aspect_ratios = np.array([mask.shape[1] / mask.shape[0] for mask in glyph_masks])
    component_count = np.where(aspect_ratios <= _MAX_STROKE_ASPECT_RATIO, 0.5, 1).sum()
    return float(max(component_count, aspect_ratios.sum()))


def _compute_shape_variation(glyph_masks: list[np.ndarray]) -> float:
    """Return the standard deviation of the pixels across glyphs, from 0 for identical shapes to 0.5."""
    shapes = [cv2.resize(mask.astype(np.float32), _SHAPE_SIZE, interpolation=cv2.INTER_AREA) for mask in glyph_masks]
    return float(np.std(shapes, axis=0).mean())
