"""Resampling of a page with non-square pixels, such as a fax, and of the lines on a page."""

import math

import cv2
import numpy as np

from vibertgrid_d2.io.glyph_detection import measure_glyph_sizes
from vibertgrid_d2.io.image import Raster
from vibertgrid_d2.utils import limits

# Bounds on the longer side of a pixel divided by its shorter side.
_MIN_PIXEL_ELONGATION = 1.1  # a fine fax, at 204x196 dpi, reads well as it is
_MAX_PIXEL_ELONGATION = 4.2  # 408x98 dpi; a larger value is invalid metadata
_MAX_GLYPH_ELONGATION = 2.2  # the same ratio for the median glyph of a page

# In pixels.
_MAX_WARP_INPUT_SIDE = 32_766  # OpenCV's limit
_INTERPOLATION_MARGIN = 4


def resample_to_square_pixels(raster: Raster) -> Raster:
    """Upsample the axis of a page that has the lower resolution.

    Args:
        raster: The page in the pixels of its file.

    Returns:
        `raster` itself if its pixels are nearly square, or if its resolution metadata is implausible.
    """
    aspect_ratio = raster.pixel_aspect_ratio
    if not _MIN_PIXEL_ELONGATION <= _compute_elongation(aspect_ratio) <= _MAX_PIXEL_ELONGATION:
        return raster
    # An editor may resample a fax and keep its resolution tags. Resampling it again would distort the glyphs.
    glyph_widths, glyph_heights = measure_glyph_sizes(raster.image).T
    if len(glyph_widths) > 0:
        glyph_aspect_ratio = float(np.median(glyph_widths / glyph_heights))
        max_elongation = max(_compute_elongation(glyph_aspect_ratio), _MAX_GLYPH_ELONGATION)
        if _compute_elongation(glyph_aspect_ratio * aspect_ratio) > max_elongation:
            return raster

    size = np.multiply(raster.size, [max(aspect_ratio, 1), max(1 / aspect_ratio, 1)])
    size *= min(math.sqrt(limits.PIXELS_PER_PAGE / size.prod()), 1)
    width, height = np.maximum(size.round().astype(int), 1).tolist()
    return Raster(cv2.resize(raster.image, (width, height), interpolation=cv2.INTER_LINEAR))


def crop_around_quad(image: np.ndarray, quad: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Crop the input of a perspective warp, if the whole image exceeds OpenCV's size limit.

    Args:
        image: [H, W, 3] pixels.
        quad: [4, 2] corners of the region to warp.

    Returns:
        A view of at least one pixel, and the [4, 2] float32 corners in its coordinates.
    """
    height, width = image.shape[:2]
    if max(height, width) <= _MAX_WARP_INPUT_SIDE:
        return image, quad.astype(np.float32)
    left, top = (quad.min(0) - _INTERPOLATION_MARGIN).clip(0, [width - 1, height - 1]).astype(int)
    right, bottom = (quad.max(0) + _INTERPOLATION_MARGIN).clip(1, [width, height]).astype(int)
    return image[top:bottom, left:right], (quad - [left, top]).astype(np.float32)


def _compute_elongation(aspect_ratio: float) -> float:
    return max(aspect_ratio, 1 / aspect_ratio)
