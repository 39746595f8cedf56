"""Text line detection with RapidOCR's DBNet model, in overlapping strips on a long page."""

from typing import Any

import cv2
import numpy as np

from vibertgrid_d2.io.glyph_detection import measure_glyph_sizes

# In pixels of the detector's input.
MAX_DETECTOR_SIDE = 2000
_MIN_DETECTOR_SIDE = 640
_MIN_STRIP_WIDTH = 448  # that of an A4 page at _MIN_DETECTOR_SIDE; below it, isolated digits are missed
_TARGET_GLYPH_HEIGHT = 7  # at 5.5, twice as many words are missed on dense invoices
_SIZE_DIVISIBILITY = 32
_STRIP_LENGTH = 1728
_STRIP_CONTEXT = 128  # on each end; with it, a strip stays within MAX_DETECTOR_SIDE
_CONTRAST_WINDOW = 7  # spans the edge of a blurred or enlarged glyph
_MIN_REGION_SIDE = 3

_MAX_BLANK_CONTRAST = 8  # gray levels
_BLANK_MARGIN = 0.85  # in glyph heights; of a blank band, this much is kept on each side
_DEFAULT_GLYPH_HEIGHT = 16  # pixels of an image whose glyphs are too few or too faint to measure

# RapidOCR's defaults.
_MIN_PIXEL_PROBABILITY = 0.3
_MIN_REGION_PROBABILITY = 0.5
_UNCLIP_RATIO = 1.6


def detect_lines(session: Any, image: np.ndarray) -> np.ndarray:
    """Find the text lines, at the lowest resolution that preserves small text.

    Args:
        session: The onnxruntime session of the detection model.
        image: [H, W, 3] uint8 BGR pixels. At most one side exceeds `MAX_DETECTOR_SIDE`.

    Returns:
        [N, 4, 2] float32 corners in the pixels of `image`, clockwise from the top left, and sorted from top to bottom.
    """
    glyph_height = estimate_small_glyph_height(image)
    scale = _compute_detector_scale(image, glyph_height)
    size = np.array(image.shape[1::-1])
    scaled_size = np.maximum((size * scale).round().astype(int), 1)
    interpolation = cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
    scaled_image = cv2.resize(image, scaled_size.tolist(), interpolation=interpolation)

    # The cost is proportional to the area, so the detector gets the page without its blank bands.
    gray = cv2.cvtColor(scaled_image, cv2.COLOR_BGR2GRAY)
    margin = round(_BLANK_MARGIN * scale * (_DEFAULT_GLYPH_HEIGHT if glyph_height == 1 else glyph_height))
    rows = _select_content_rows(gray, margin)
    columns = _select_content_rows(cv2.transpose(gray), margin)
    probabilities = np.zeros(gray.shape, np.float32)
    if len(rows) > 0 and len(columns) > 0:
        content = scaled_image.take(rows, 0).take(columns, 1)
        probabilities[np.ix_(rows, columns)] = _compute_probabilities_in_strips(session, content)

    quads = (_extract_quads(probabilities) * (size / scaled_size)).clip(0, size).astype(np.float32)
    return quads[quads[:, 0, 1].argsort(kind="stable")]


def estimate_small_glyph_height(image: np.ndarray) -> float:
    """Return the lower quartile of the glyph heights in pixels, or 1 if there are too few glyphs.

    Args:
        image: [H, W, 3] uint8 pixels.
    """
    _, glyph_heights = measure_glyph_sizes(image).T
    return float(np.percentile(glyph_heights, 25)) if len(glyph_heights) > 0 else 1.0


def to_model_input(image: np.ndarray) -> np.ndarray:
    """Convert an image to the input of a detection or recognition model.

    Args:
        image: [H, W, 3] uint8 BGR pixels.

    Returns:
        [1, 3, H, W] float32 values from -1 to 1.
    """
    pixels = image.transpose(2, 0, 1)[None].astype(np.float32, order="C")
    pixels *= 2 / 255
    pixels -= 1
    return pixels


def _compute_detector_scale(image: np.ndarray, glyph_height: float) -> float:
    short_side, long_side = sorted(image.shape[:2])
    target_scale = _TARGET_GLYPH_HEIGHT / glyph_height
    # A crop has too few glyphs to measure because it is small, so enlarging it further would only cost time.
    if glyph_height == 1 and short_side * long_side <= _MIN_DETECTOR_SIDE**2:
        target_scale = 1.0
    if long_side > MAX_DETECTOR_SIDE:
        return min(max(target_scale, _MIN_STRIP_WIDTH / short_side), 1)
    return min(max(target_scale, _MIN_DETECTOR_SIDE / long_side), MAX_DETECTOR_SIDE / long_side)


def _select_content_rows(gray: np.ndarray, margin: int) -> np.ndarray:
    """Return the indices of rows within `margin` of a vertical change in brightness, which a vertical rule lacks."""
    row_contrasts = cv2.morphologyEx(gray, cv2.MORPH_GRADIENT, np.ones((_CONTRAST_WINDOW, 1), np.uint8)).max(1)
    has_content = (row_contrasts > _MAX_BLANK_CONTRAST).astype(np.uint8)
    is_selected = cv2.dilate(has_content[:, None], np.ones((2 * margin + 1, 1), np.uint8))
    return np.flatnonzero(is_selected)


def _compute_probabilities_in_strips(session: Any, image: np.ndarray) -> np.ndarray:
    """Return the [H, W] probability that each pixel is text.

    The strips' outputs are joined before lines are extracted. A line that crosses a strip boundary, in any direction,
    is therefore found once and in full.
    """
    height, width = image.shape[:2]
    padding = [(0, -height % _SIZE_DIVISIBILITY), (0, -width % _SIZE_DIVISIBILITY), (0, 0)]
    padded_image = np.pad(image, padding, mode="edge")
    axis = int(width > height)
    length = padded_image.shape[axis]
    strip_length = length if max(height, width) <= MAX_DETECTOR_SIDE else _STRIP_LENGTH
    outputs = []
    for start in range(0, length, strip_length):
        end = min(start + strip_length, length)
        context_start = max(start - _STRIP_CONTEXT, 0)
        context_end = min(end + _STRIP_CONTEXT, length)
        strip = padded_image.take(range(context_start, context_end), axis)
        probabilities = session.run(None, {session.get_inputs()[0].name: to_model_input(strip)})[0][0, 0]
        outputs.append(probabilities.take(range(start - context_start, end - context_start), axis))
    return np.concatenate(outputs, axis)[:height, :width]


def _extract_quads(probabilities: np.ndarray) -> np.ndarray:
    """Return the [N, 4, 2] corners of the lines. DBNet marks the core of a line, which is expanded here."""
    mask = cv2.dilate((probabilities > _MIN_PIXEL_PROBABILITY).view(np.uint8), np.ones((2, 2), np.uint8))
    quads = []
    for contour in cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]:
        center, (width, height), angle = rectangle = cv2.minAreaRect(contour)
        if min(width, height) < _MIN_REGION_SIDE:
            continue
        if _compute_mean_in_quad(probabilities, cv2.boxPoints(rectangle)) >= _MIN_REGION_PROBABILITY:
            expansion = _UNCLIP_RATIO * width * height / (width + height)
            corners = cv2.boxPoints((center, (width + expansion, height + expansion), angle))  # clockwise
            edges = corners[[1, 2, 3, 0]] - corners
            top_edge_index = np.abs(np.arctan2(edges[:, 1], edges[:, 0])).argmin()
            quads.append(np.roll(corners, -top_edge_index, 0))
    return np.reshape(quads, (-1, 4, 2))


def _compute_mean_in_quad(values: np.ndarray, quad: np.ndarray) -> float:
    corners = quad.round().astype(np.int32)
    left, top = corners.min(0).clip(0)
    right, bottom = corners.max(0) + 1
    window = values[top:bottom, left:right]
    mask = cv2.fillConvexPoly(np.zeros(window.shape, np.uint8), corners - (left, top), 1)
    return cv2.mean(window, mask)[0]
