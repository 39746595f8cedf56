"""Alignment of boxes from tools that ignore an image's EXIF orientation.

Such boxes refer to the stored pixels, while a raster has the displayed pixels. Coordinates here are fractions of the
width and the height.
"""

import cv2
import numpy as np

from vibertgrid_d2.io.image import Raster
from vibertgrid_d2.structures import quads_to_boxes

# By EXIF orientation: whether to swap the axes, and then whether to mirror x and y.
_TRANSFORMS = {
    2: (False, True, False),
    3: (False, True, True),
    4: (False, False, True),
    5: (True, False, False),
    6: (True, True, False),
    7: (True, True, True),
    8: (True, False, True),
}
_ANALYSIS_SIZE = 1000  # pixels on the shorter side
_BORDER_FRACTION = 0.15  # of a box's shorter side
_MIN_BORDER_WIDTH = 2  # pixels
_DENSITY_SMOOTHING = 0.02  # keeps a few specks in an empty box from scoring like text
_MIN_SCORE_MARGIN = 0.05


def has_exif_transform(raster: Raster) -> bool:
    """Return whether the stored pixels of `raster` differ from its displayed pixels."""
    return raster.exif_orientation in _TRANSFORMS


def get_stored_size(raster: Raster) -> tuple[int, int]:
    """Return the width and height of `raster` before its EXIF orientation was applied."""
    width, height = raster.size
    is_transposed = has_exif_transform(raster) and _TRANSFORMS[raster.exif_orientation][0]
    return (height, width) if is_transposed else (width, height)


def to_displayed_points(points: np.ndarray, raster: Raster) -> np.ndarray:
    """Map points on the stored image to the displayed image.

    Args:
        points: [..., 2] x and y.
        raster: An image for which `has_exif_transform` is true.
    """
    is_transposed, *is_mirrored = _TRANSFORMS[raster.exif_orientation]
    if is_transposed:
        points = points[..., ::-1]
    return np.where(is_mirrored, 1 - points, points)


def select_by_foreground(raster: Raster, default_quads: np.ndarray, alternative_quads: np.ndarray) -> np.ndarray:
    """Return `alternative_quads` if they clearly fit the printed text better, and otherwise `default_quads`.

    Args:
        raster: The image.
        default_quads: [N, 4, 2] corners on the displayed image, N > 0.
        alternative_quads: Another interpretation of the same N boxes.
    """
    image = raster.load_scaled(min(1, _ANALYSIS_SIZE / min(raster.size)))
    mask = cv2.adaptiveThreshold(image[..., 1], 1, cv2.ADAPTIVE_THRESH_MEAN_C, cv2.THRESH_BINARY_INV, 31, 25)
    integral_image = cv2.integral(mask)
    margin = _score_alignment(integral_image, alternative_quads) - _score_alignment(integral_image, default_quads)
    return alternative_quads if margin > _MIN_SCORE_MARGIN else default_quads


def _score_alignment(integral_image: np.ndarray, quads: np.ndarray) -> float:
    """Return the mean contrast, from -1 to 1, between the foreground density in a box and that just outside it.

    On a dense page a misaligned box also contains foreground, but its border cuts through the text.
    """
    height, width = np.subtract(integral_image.shape, 1)
    boxes = quads_to_boxes(quads.clip(0, 1) * [width, height])
    shorter_sides = (boxes[:, 2:] - boxes[:, :2]).min(1, keepdims=True)
    border_widths = np.maximum(_BORDER_FRACTION * shorter_sides, _MIN_BORDER_WIDTH)
    inner_foreground, inner_areas = _sum_boxes(integral_image, boxes)
    outer_foreground, outer_areas = _sum_boxes(integral_image, boxes + border_widths * [-1, -1, 1, 1])
    inner_densities = inner_foreground / np.maximum(inner_areas, 1)
    border_densities = (outer_foreground - inner_foreground) / np.maximum(outer_areas - inner_areas, 1)
    contrasts = (inner_densities - border_densities) / (inner_densities + border_densities + _DENSITY_SMOOTHING)
    return float(contrasts.mean())


def _sum_boxes(integral_image: np.ndarray, boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the [N] foreground pixel counts and the [N] areas of the [N, 4] `boxes`, which are in pixels."""
    height, width = np.subtract(integral_image.shape, 1)
    left, top, right, bottom = boxes.round().clip(0, [width, height, width, height]).astype(int).T
    sums = integral_image[bottom, right] - integral_image[top, right]
    sums -= integral_image[bottom, left] - integral_image[top, left]
    return sums, (right - left) * (bottom - top)


def to_displayed_quads(quads: np.ndarray, raster: Raster) -> np.ndarray:
    """Map word quads on the stored image to the displayed image, with their corners in the direction of the text.

    An axis-aligned box has no direction. Its text is upright in whichever of the two images has the words in reading
    order: usually the displayed one, but a camera that points down records an arbitrary orientation.

    Args:
        quads: [N, 4, 2] corners, in the order of the words file.
        raster: An image for which `has_exif_transform` is true.
    """
    displayed_quads = to_displayed_points(quads, raster)
    has_direction = not np.array_equal(quads, _to_upright_quads(quads))
    if has_direction or _count_forward_steps(quads) > _count_forward_steps(displayed_quads):
        return displayed_quads
    return _to_upright_quads(displayed_quads)


def _to_upright_quads(quads: np.ndarray) -> np.ndarray:
    return quads_to_boxes(quads)[:, [[0, 1], [2, 1], [2, 3], [0, 3]]]


def _count_forward_steps(quads: np.ndarray) -> int:
    """Count the words that are to the right of their predecessor in its row, or in a lower row."""
    x_steps, y_steps = np.diff(quads.mean(1), axis=0).T
    heights = np.ptp(quads[1:, :, 1], axis=1)
    is_same_row = np.abs(y_steps) < heights / 2
    return int(np.where(is_same_row, x_steps > 0, y_steps > 0).sum())
