"""Visualization of a text line's word boxes and of the recognizer's attention for each token."""

import numpy as np
from PIL import Image, ImageDraw

from vibertgrid_d2.ocr.word_splitter.splitter import SplitLine
from vibertgrid_d2.visualization.common import get_color, load_font, scale_image

# Sizes are in pixels.
_MAX_LINE_HEIGHT = 72
_MAX_LINE_WIDTH = 6000
_TOKEN_COLUMN_WIDTH = 130
_ROW_HEIGHT = 26
_RIGHT_MARGIN = 26

_MAX_ROW_COUNT = 200
_MAX_TOKEN_LENGTH = 12  # characters
_HEATMAP_COLOR = (220, 30, 30)
_HEATMAP_MAX_ALPHA = 190
_HEATMAP_GAIN = 2.5  # an attention weight of 1 / gain reaches the maximum alpha


def draw_attention(pixels: np.ndarray, line: SplitLine) -> Image.Image:
    """Draw a line with its word boxes, and below it one attention heatmap per token.

    Args:
        pixels: The line image, [H, W, 3] RGB.
        line: The word splitter's result for that image.
    """
    height, width = pixels.shape[:2]
    scale = min(_MAX_LINE_HEIGHT / height, _MAX_LINE_WIDTH / width)
    line_image = scale_image(pixels, scale)
    token_attentions = line.token_attentions[:_MAX_ROW_COUNT]
    heatmaps_top = line_image.height + 2 * _ROW_HEIGHT  # below two rows for the word texts and confidences
    canvas_width = _TOKEN_COLUMN_WIDTH + line_image.width + _RIGHT_MARGIN
    canvas_height = heatmaps_top + _ROW_HEIGHT * len(token_attentions)
    canvas = Image.new("RGB", (canvas_width, canvas_height), "white")
    canvas.paste(line_image, (_TOKEN_COLUMN_WIDTH, 0))
    draw = ImageDraw.Draw(canvas, "RGBA")
    font = load_font()

    box_offset = [_TOKEN_COLUMN_WIDTH, 0, _TOKEN_COLUMN_WIDTH, 0]
    for word_index, (text, box, confidence) in enumerate(line.words):
        color = get_color(word_index)
        canvas_box = (np.multiply(box, scale) + box_offset).tolist()
        draw.rectangle(canvas_box, outline=color, width=2)
        draw.multiline_text((canvas_box[0], line_image.height + 2), f"{text}\n{confidence:.0%}", color, font)

    # Each heatmap is drawn over a low-contrast copy of the line.
    row_image = line_image.resize((line_image.width, _ROW_HEIGHT - 2))
    row_background = Image.eval(row_image, lambda intensity: 128 + intensity // 2)
    for row_index, (token, left, right, weights) in enumerate(token_attentions):
        top = heatmaps_top + row_index * _ROW_HEIGHT
        bottom = top + _ROW_HEIGHT - 3
        canvas.paste(row_background, (_TOKEN_COLUMN_WIDTH, top))
        draw.text((4, top + 2), token.replace(" ", "_")[:_MAX_TOKEN_LENGTH], "black", font)
        edges = _TOKEN_COLUMN_WIDTH + np.linspace(left, right, len(weights) + 1) * scale
        for cell_left, cell_right, weight in zip(edges[:-1], edges[1:], weights, strict=True):
            alpha = round(_HEATMAP_MAX_ALPHA * min(_HEATMAP_GAIN * weight, 1))
            draw.rectangle((cell_left, top, cell_right, bottom), fill=(*_HEATMAP_COLOR, alpha))
    return canvas
