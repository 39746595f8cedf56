"""The glyphs of a PDF page's text layer, and which of them the rendered page shows.

A glyph is visible if the page looks different without it. This one test covers every way to hide text: a later shape
or image, the color of the background, a clipping path, transparency, the render mode, and optional content.
"""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from vibertgrid_d2.io.glyph_shapes import find_suspect_glyphs
from vibertgrid_d2.io.pdf import PdfRaster
from vibertgrid_d2.io.pdf_glyphs import GLYPH_DTYPE, get_advance_boxes, read_glyphs
from vibertgrid_d2.io.pdf_objects import (
    TextObjects,
    compute_page_to_pixel_transform,
    deactivate_objects,
    find_text_objects,
    is_text_painted,
)

_MAX_LAYER_COUNT = 8  # the bits of a uint8
_OVERLAP_MARGIN = 0.2  # relative to the shorter side of a text object; kerning overlaps less
_MIN_CONTRAST = 16  # gray levels
_MIN_REMAINING_FOREGROUND_FRACTION = 0.5  # of a glyph that other text is painted over


class VisibleText(NamedTuple):
    """The text that a page shows."""

    glyphs: np.ndarray  # [N] of `GLYPH_DTYPE`
    background: np.ndarray  # [H, W, 3] uint8 RGB rendering of the page without its text objects


def read_all_glyphs(raster: PdfRaster) -> np.ndarray:
    """Return the glyphs inside the page, visible or not, as an [N] array of `GLYPH_DTYPE`.

    Args:
        raster: The current page of a PDF.
    """
    page_to_pixels = compute_page_to_pixel_transform(raster.page, *raster.size)
    text_objects = find_text_objects(raster.page, page_to_pixels)
    layers = [glyphs for glyphs, _ in _iterate_layers(raster, text_objects, page_to_pixels)]
    return np.concatenate([np.zeros(0, GLYPH_DTYPE), *layers])


def read_visible_text(raster: PdfRaster) -> VisibleText:
    """Return the glyphs that the rendered page shows, with `is_suspect` set.

    Args:
        raster: The current page of a PDF.
    """
    page_to_pixels = compute_page_to_pixel_transform(raster.page, *raster.size)
    text_objects = find_text_objects(raster.page, page_to_pixels)
    layers = [np.zeros(0, GLYPH_DTYPE)]
    if not any(map(is_text_painted, text_objects.addresses)):
        return VisibleText(layers[0], raster.image)
    with deactivate_objects(text_objects.addresses):
        background = raster.render()
    page_foreground = _compute_foreground(raster.image, background)
    page_integral = cv2.integral(page_foreground)
    for glyphs, is_only_layer in _iterate_layers(raster, text_objects, page_to_pixels):
        foreground = page_foreground if is_only_layer else _compute_foreground(raster.render(), background)
        integral = page_integral if is_only_layer else cv2.integral(foreground)
        visible_glyphs = glyphs[_is_visible(glyphs, integral, page_integral)]
        if len(visible_glyphs) > 0:
            visible_glyphs["is_suspect"] = find_suspect_glyphs(visible_glyphs, foreground)
            layers.append(visible_glyphs)
    return VisibleText(np.concatenate(layers), background)


def _iterate_layers(
    raster: PdfRaster, text_objects: TextObjects, page_to_pixels: np.ndarray
) -> Iterator[tuple[np.ndarray, bool]]:
    """Yield each layer's glyphs, and whether it is the only layer. Meanwhile, the other layers are inactive.

    Overlapping text objects are read separately: the pixels of one would count for both, and PDFium omits a character
    that repeats an earlier one at the same position, even if the earlier one is hidden.
    """
    addresses = text_objects.addresses
    paint_orders = {address: order for order, address in enumerate(addresses)}
    layer_indices = _assign_layers(text_objects.boxes, raster.size)
    for layer_index in sorted(set(layer_indices)):
        other_objects = [item for item, index in zip(addresses, layer_indices, strict=True) if index != layer_index]
        with deactivate_objects(other_objects):
            glyphs = read_glyphs(raster.page, page_to_pixels, paint_orders)
            glyphs["layer"] = layer_index
            glyphs["index"] += layer_index << 32  # glyphs of different layers are not consecutive
            centers = (glyphs["box"][:, :2] + glyphs["box"][:, 2:]) / 2
            is_on_page = ((centers >= 0) & (centers < raster.size)).all(1)
            yield glyphs[is_on_page], not other_objects


def _assign_layers(boxes: np.ndarray, size: tuple[int, int]) -> list[int]:
    """Return, for each of the text objects' [N, 4] `boxes`, the first layer in which it overlaps no earlier one."""
    boxes = np.nan_to_num(boxes)
    sides = (boxes[:, 2:] - boxes[:, :2]).min(1, keepdims=True)
    boxes += _OVERLAP_MARGIN * sides * [1, 1, -1, -1]
    boxes = np.concatenate([np.floor(boxes[:, :2]), np.ceil(boxes[:, 2:])], axis=1) * (sides > 0)
    layer_bits = np.zeros(size[::-1], np.uint8)
    layer_indices = []
    for left, top, right, bottom in boxes.clip(0, max(size)).astype(int).tolist():
        region = layer_bits[top:bottom, left:right]
        used_bits = int(np.bitwise_or.reduce(region, axis=None))
        lowest_free_bit = ~used_bits & (used_bits + 1)
        layer_index = min(lowest_free_bit.bit_length(), _MAX_LAYER_COUNT) - 1
        region |= 1 << layer_index
        layer_indices.append(layer_index)
    return layer_indices


def _compute_foreground(image: np.ndarray, background: np.ndarray) -> np.ndarray:
    """Return the [H, W] uint8 contrast between two renderings, or zero where it is imperceptible."""
    contrast = cv2.cvtColor(cv2.absdiff(image, background), cv2.COLOR_RGB2GRAY)
    return cv2.threshold(contrast, _MIN_CONTRAST, 0, cv2.THRESH_TOZERO, dst=contrast)[1]


def _is_visible(glyphs: np.ndarray, layer_integral: np.ndarray, page_integral: np.ndarray) -> np.ndarray:
    """Return the [N] mask of the glyphs that are visible in their layer, and that no other layer erases."""
    boxes = glyphs["outline_box"]
    has_outline = (boxes[:, 2:] - boxes[:, :2]).min(1, keepdims=True) > 0
    boxes = np.where(has_outline, boxes, glyphs["box"])
    has_foreground = _has_foreground_in_each_half(boxes, layer_integral)
    # A substitute glyph can be anywhere in its advance width. Between visible neighbors, its center suffices.
    advance_boxes = get_advance_boxes(glyphs)
    has_foreground |= glyphs["is_substituted"] & _has_foreground_in_each_half(advance_boxes, layer_integral)
    insets = np.tile(advance_boxes[:, 2:] - advance_boxes[:, :2], 2) * [0.25, 0.25, -0.25, -0.25]
    is_between_visible = np.r_[False, has_foreground][:-1] & np.r_[has_foreground, False][1:]
    has_central_foreground = _sum_boxes(layer_integral, *(advance_boxes + insets).T) > 0
    has_foreground |= glyphs["is_substituted"] & is_between_visible & has_central_foreground
    layer_sums = _sum_boxes(layer_integral, *boxes.T)
    page_sums = _sum_boxes(page_integral, *boxes.T)
    return has_foreground & glyphs["is_painted"] & (page_sums >= _MIN_REMAINING_FOREGROUND_FRACTION * layer_sums)


def _has_foreground_in_each_half(boxes: np.ndarray, integral: np.ndarray) -> np.ndarray:
    """Return the [N] mask of the boxes that have foreground in their left, right, top and bottom halves."""
    # PDFium snaps glyphs to the pixel grid, which can move a thin one out of its box.
    paddings = np.where(boxes[:, 2:] - boxes[:, :2] < 4, 1, 0)
    left, top = (boxes[:, :2] - paddings).T
    right, bottom = (boxes[:, 2:] + paddings).T
    center_x = (left + right) / 2
    center_y = (top + bottom) / 2
    padding_x, padding_y = 2 * paddings.T
    halves = [
        (left, top, center_x + padding_x, bottom),
        (center_x - padding_x, top, right, bottom),
        (left, top, right, center_y + padding_y),
        (left, center_y - padding_y, right, bottom),
    ]
    return np.min([_sum_boxes(integral, *half) for half in halves], axis=0) > 0


def _sum_boxes(
    integral: np.ndarray, left: np.ndarray, top: np.ndarray, right: np.ndarray, bottom: np.ndarray
) -> np.ndarray:
    """Return the [N] sums of the pixels that the boxes touch, given an integral image."""
    left, right = np.clip([np.floor(left), np.ceil(right)], 0, integral.shape[1] - 1).astype(int)
    top, bottom = np.clip([np.floor(top), np.ceil(bottom)], 0, integral.shape[0] - 1).astype(int)
    return integral[bottom, right] - integral[top, right] - integral[bottom, left] + integral[top, left]
