"""Fast measurements of printed text from connected components, which need no OCR."""

import cv2
import numpy as np

_WINDOW_SIZE = 31  # pixels over which the background level is averaged
_MIN_GLYPH_HEIGHT = 4
_MIN_GLYPH_AREA = 10

_MAX_SHORT_SIDE = 1700  # a larger page is downscaled; this is US Letter at 200 dpi
_RELATIVE_SCALES = (0.25, 1.0)  # the first is cheap, and finds large blurred text
# The contrast of print against its background, in gray levels, is a multiple of the noise within these bounds.
_MIN_CONTRAST = 7
_MAX_CONTRAST = 40
_CONTRAST_PER_MEDIAN_DEVIATION = 6  # 4 standard deviations of Gaussian noise
_MAX_ELONGATION = 15  # of a word whose glyphs touch; rules and scanner streaks exceed it
_MAX_SPECK_ELONGATION = 2
_MIN_SPECK_FILL = 0.65  # of its bounding box
_MAX_GLYPH_GAP = 1.5  # in glyph heights
_MAX_HEIGHT_RATIO = 2  # between adjacent glyphs

_MEASUREMENT_CONTRAST = 25
_MIN_MEASURED_GLYPH_COUNT = 20


def has_glyphs(image: np.ndarray) -> bool:
    """Return whether a page has three or more glyphs in a horizontal or vertical line.

    The glyphs may be darker or lighter than the background. Noise, specks, rules and shadows are not print.

    Args:
        image: [H, W, 3] uint8 RGB pixels.
    """
    gray = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    base_scale = min(_MAX_SHORT_SIDE / min(gray.shape), 1)
    for relative_scale in _RELATIVE_SCALES:
        scale = base_scale * relative_scale
        if min(gray.shape) * scale < _MIN_GLYPH_HEIGHT:
            continue
        scaled_gray = cv2.resize(gray, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        if any(map(_has_glyph_sequence, _compute_foreground_masks(scaled_gray))):
            return True
    return False


def measure_glyph_sizes(image: np.ndarray) -> np.ndarray:
    """Measure the dark connected components that may be glyphs.

    Args:
        image: [H, W, 3] uint8 RGB or BGR pixels.

    Returns:
        [N, 2] widths and heights in pixels. Empty if there are too few for statistics.
    """
    mask = cv2.adaptiveThreshold(
        image[..., 1], 1, cv2.ADAPTIVE_THRESH_MEAN_C, cv2.THRESH_BINARY_INV, _WINDOW_SIZE, _MEASUREMENT_CONTRAST
    )
    _, _, component_stats, _ = cv2.connectedComponentsWithStats(mask)
    _, _, widths, heights, areas = component_stats[1:].T  # component 0 is the background
    is_glyph = (heights >= _MIN_GLYPH_HEIGHT) & (areas >= _MIN_GLYPH_AREA) & (widths < 6 * heights)
    sizes = np.c_[widths, heights][is_glyph]
    return sizes if len(sizes) >= _MIN_MEASURED_GLYPH_COUNT else sizes[:0]


def _compute_foreground_masks(gray: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the [H, W] masks of the pixels that are darker, and lighter, than their surroundings beyond the noise."""
    smoothed = cv2.GaussianBlur(gray, (3, 3), 0)
    background = cv2.blur(gray, (_WINDOW_SIZE, _WINDOW_SIZE))
    deviations = cv2.subtract(smoothed, background, dtype=cv2.CV_16S)
    median_deviation = np.median(np.abs(deviations[::3, ::3])) + 0.5  # the deviations are rounded to integers
    contrast = np.clip(_CONTRAST_PER_MEDIAN_DEVIATION * median_deviation, _MIN_CONTRAST, _MAX_CONTRAST)
    return deviations < -int(contrast), deviations > int(contrast)


def _has_glyph_sequence(mask: np.ndarray) -> bool:
    """Return whether three glyph-like components of the [H, W] boolean `mask` are adjacent in a row or a column."""
    _, labels, component_stats, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    lefts, tops, widths, heights, areas = component_stats.T
    long_sides = np.maximum(widths, heights)
    short_sides = np.minimum(widths, heights)
    is_speck = (long_sides < _MAX_SPECK_ELONGATION * short_sides) & (areas > _MIN_SPECK_FILL * widths * heights)
    is_glyph = (areas >= _MIN_GLYPH_AREA) & (long_sides <= _MAX_ELONGATION * short_sides) & ~is_speck
    is_glyph[0] = False  # the background
    if _has_glyph_row(labels, is_glyph, lefts + widths, tops, heights):
        return True
    return _has_glyph_row(labels.T, is_glyph, tops + heights, lefts, widths)


def _has_glyph_row(
    labels: np.ndarray, is_glyph: np.ndarray, rights: np.ndarray, tops: np.ndarray, heights: np.ndarray
) -> bool:
    """Return whether a glyph has neighbors of similar height on both sides. `labels` is [H, W]; the others are [N]."""
    is_glyph = is_glyph & (heights >= _MIN_GLYPH_HEIGHT)
    with_left_neighbor = set()
    with_right_neighbor = set()
    for label in np.flatnonzero(is_glyph):
        height = heights[label]
        search_end = rights[label] + int(_MAX_GLYPH_GAP * height)
        following_labels = labels[tops[label] + height // 2, rights[label] : search_end]
        following_glyphs = following_labels[is_glyph[following_labels]]
        if following_glyphs.size == 0:
            continue
        neighbor = following_glyphs[0]
        if 1 / _MAX_HEIGHT_RATIO <= heights[neighbor] / height <= _MAX_HEIGHT_RATIO:
            if label in with_left_neighbor or neighbor in with_right_neighbor:
                return True
            with_right_neighbor.add(label)
            with_left_neighbor.add(neighbor)
    return False
