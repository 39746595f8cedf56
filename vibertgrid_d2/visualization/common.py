"""Output paths, colors and the font that all visualizations use."""

import colorsys
import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import font_roboto
import numpy as np
from PIL import Image, ImageFont

from vibertgrid_d2.io.files import VISUALIZATION_INFIX
from vibertgrid_d2.utils.errors import prefix_errors

Color = tuple[int, ...]  # RGB

_HUE_STEP = 0.618  # the golden ratio keeps any number of hues well separated
_SATURATION = 0.9
_BRIGHTNESS = 0.72
_FONT_SIZE = 17


class ImageWriter:
    """Saves one image per page as `NAME.pdf.drawn-1.png`, mirroring the subdirectories of the documents."""

    def __init__(self, output_directory: Path, document_paths: Sequence[Path]) -> None:
        """Create the output directory.

        Args:
            output_directory: Where to save the images.
            document_paths: All documents. Their common parent directory maps to `output_directory`.
        """
        self._output_directory = output_directory
        parent_directories = [os.path.abspath(path.parent) for path in document_paths]  # noqa: PTH100
        self._input_root = Path(os.path.commonpath(parent_directories))
        with prefix_errors(output_directory):
            output_directory.mkdir(parents=True, exist_ok=True)

    def save_page(self, document_path: Path, page_number: int, image: Image.Image) -> None:
        """Save the visualization of one page as a PNG file.

        Args:
            document_path: One of the documents given to the constructor.
            page_number: The page number, starting at 1.
            image: The visualization.
        """
        relative_path = os.path.relpath(document_path, self._input_root)
        output_path = self._output_directory / f"{relative_path}{VISUALIZATION_INFIX}{page_number}.png"
        with prefix_errors(output_path):
            output_path.parent.mkdir(parents=True, exist_ok=True)
            image.save(output_path, compress_level=3)


def get_color(index: int) -> Color:
    """Return an RGB color from an unbounded palette.

    Args:
        index: The index in the palette.
    """
    hue = index * _HUE_STEP % 1
    return tuple(round(255 * channel) for channel in colorsys.hsv_to_rgb(hue, _SATURATION, _BRIGHTNESS))


@cache
def load_font() -> ImageFont.FreeTypeFont:
    """Return Roboto, because Pillow's default font lacks accents and currency signs."""
    return ImageFont.truetype(font_roboto.font_files["Roboto"], _FONT_SIZE)


def scale_image(pixels: np.ndarray, scale: float) -> Image.Image:
    """Convert an array to a resized image of at least one pixel per side.

    Args:
        pixels: [H, W, 3] RGB.
        scale: The factor for both sides.
    """
    height, width = pixels.shape[:2]
    scaled_width = max(round(width * scale), 1)
    scaled_height = max(round(height * scale), 1)
    return Image.fromarray(pixels).resize((scaled_width, scaled_height))
