"""Rendering of a page with highlighted fields and a legend next to it."""

import textwrap
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from vibertgrid_d2.structures import Box
from vibertgrid_d2.visualization.common import Color, get_color, load_font, scale_image

# Sizes are in pixels.
_PAGE_LONG_SIDE = 1400
_MIN_PAGE_SHORT_SIDE = 400  # takes priority, so that a long receipt stays legible
_LEGEND_WIDTH = 520
_LEGEND_BADGE_OFFSET = 50  # from the right edge of the page
_LEGEND_TEXT_OFFSET = 84
_LINE_HEIGHT = 24
_LINE_SPACING = 8
_BADGE_WIDTH = 25
_BADGE_HEIGHT = 20
_BADGE_PITCH = 22  # the minimum vertical distance between the centers of two badges
_BOX_PADDING = 2
_CONNECTOR_BEND_OFFSET = 20  # from the right edge of the page

_MAX_LINE_LENGTH = 42  # characters
_MAX_LINE_COUNT = 8  # per description
_EXTRA_LINES_PER_ENTRY = 1.5  # the field name and the gap below the entry

_BACKGROUND_COLOR = (244, 244, 244)
_INACTIVE_COLOR = (150, 150, 150)  # for a field without a box on this page
_WORD_OUTLINE_COLOR = (70, 120, 200, 170)
_HIGHLIGHT_ALPHA = 45
_CONNECTOR_ALPHA = 110


class FieldOverlay(NamedTuple):
    """The legend entry and the boxes of one field on one page."""

    name: str
    description: str
    highlighted_boxes: Sequence[Box] = ()
    outlined_boxes: Sequence[Box] = ()


def render_page(pixels: np.ndarray, overlays: Sequence[FieldOverlay], word_boxes: Sequence[Box] = ()) -> Image.Image:
    """Render a page with a numbered legend of its fields.

    Args:
        pixels: The upright page, [H, W, 3] RGB. All boxes are in its coordinates.
        overlays: One overlay per field. Its position determines its number and color.
        word_boxes: Boxes to outline in a neutral color.
    """
    short_side, long_side = sorted(pixels.shape[:2])
    scale = max(_PAGE_LONG_SIDE / long_side, min(_MIN_PAGE_SHORT_SIDE / short_side, 1))
    page_image = scale_image(pixels, scale)
    descriptions = [_wrap_description(overlay.description) for overlay in overlays]
    entry_heights = [(len(lines) + _EXTRA_LINES_PER_ENTRY) * _LINE_HEIGHT for lines in descriptions]
    legend_height = round(sum(entry_heights)) + _LINE_HEIGHT
    canvas_size = (page_image.width + _LEGEND_WIDTH, max(page_image.height, legend_height))
    canvas = Image.new("RGB", canvas_size, _BACKGROUND_COLOR)
    canvas.paste(page_image)
    draw = ImageDraw.Draw(canvas, "RGBA")

    for box in word_boxes:
        draw.rectangle([coordinate * scale for coordinate in box], outline=_WORD_OUTLINE_COLOR)
    badge_centers: list[float] = []
    entry_top = _LINE_HEIGHT / 2
    for index, overlay in enumerate(overlays):
        field_number = index + 1
        color = get_color(field_number)
        _draw_boxes(draw, overlay, scale, color)
        if overlay.highlighted_boxes:
            # The badge is in the margin, where it covers no text.
            _, top, right, bottom = np.multiply(overlay.highlighted_boxes[0], scale)
            badge_center = _find_free_position((top + bottom) / 2, badge_centers)
            badge_centers.append(badge_center)
            _draw_connector(draw, (right, bottom + _BOX_PADDING), (page_image.width, badge_center), color)
            _draw_badge(draw, page_image.width + 2, badge_center - _BADGE_HEIGHT / 2, field_number, color)
        entry_color = color if overlay.highlighted_boxes else _INACTIVE_COLOR
        _draw_badge(draw, page_image.width + _LEGEND_BADGE_OFFSET, entry_top, field_number, entry_color)
        text_left = page_image.width + _LEGEND_TEXT_OFFSET
        _draw_legend_text(draw, text_left, entry_top, overlay.name, descriptions[index], entry_color)
        entry_top += entry_heights[index]
    return canvas


def _wrap_description(description: str) -> list[str]:
    lines = []
    for paragraph in description.splitlines():
        lines += textwrap.wrap(paragraph, _MAX_LINE_LENGTH)
    return lines[:_MAX_LINE_COUNT]


def _find_free_position(preferred_center: float, occupied_centers: Sequence[float]) -> float:
    """Move a badge's vertical center down until the badge overlaps no other."""
    center = preferred_center
    while any(abs(center - occupied_center) < _BADGE_PITCH for occupied_center in occupied_centers):
        center += _BADGE_PITCH
    return center


def _draw_boxes(draw: ImageDraw.ImageDraw, overlay: FieldOverlay, scale: float, color: Color) -> None:
    for box in overlay.outlined_boxes:
        draw.rectangle([coordinate * scale for coordinate in box], outline=color)
    padding = [-_BOX_PADDING, -_BOX_PADDING, _BOX_PADDING, _BOX_PADDING]
    for box in overlay.highlighted_boxes:
        padded_box = np.multiply(box, scale) + padding
        draw.rectangle(padded_box.tolist(), fill=(*color, _HIGHLIGHT_ALPHA), outline=color, width=2)


def _draw_connector(
    draw: ImageDraw.ImageDraw, start: tuple[float, float], end: tuple[float, float], color: Color
) -> None:
    """Draw a line that runs horizontally from `start`, and bends toward `end` shortly before it."""
    bend = (end[0] - _CONNECTOR_BEND_OFFSET, start[1])
    draw.line([start, bend, end], fill=(*color, _CONNECTOR_ALPHA))


def _draw_badge(draw: ImageDraw.ImageDraw, left: float, top: float, field_number: int, color: Color) -> None:
    draw.rounded_rectangle((left, top, left + _BADGE_WIDTH, top + _BADGE_HEIGHT), radius=4, fill=color)
    center = (left + (_BADGE_WIDTH + 1) / 2, top + _BADGE_HEIGHT / 2)
    draw.text(center, str(field_number), "white", load_font(), anchor="mm")


def _draw_legend_text(
    draw: ImageDraw.ImageDraw, left: float, top: float, name: str, description_lines: Sequence[str], color: Color
) -> None:
    font = load_font()
    draw.text((left, top), name, color, font)
    draw.multiline_text((left, top + _LINE_HEIGHT), "\n".join(description_lines), "black", font, spacing=_LINE_SPACING)
