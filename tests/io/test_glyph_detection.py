"""Tests of the detection of print."""

import cv2
import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

from vibertgrid_d2.io.glyph_detection import has_glyphs
from vibertgrid_d2.utils.env import get_font_path


def create_scan(text="", font_size=20, foreground=0, paper=240, noise=0, speck_count=0):
    rng = np.random.default_rng(0)
    image = Image.new("L", (1000, 1200), paper)
    draw = ImageDraw.Draw(image)
    draw.text((40, 300), text, foreground, ImageFont.truetype(get_font_path("DejaVuSans"), font_size))
    for x, y, size in rng.integers(0, [1000, 1200, 6], (speck_count, 3)).tolist():
        draw.ellipse((x, y, x + size, y + size), fill=30)
    gray = np.asarray(image) + rng.normal(0, noise, (1200, 1000))
    return np.dstack([gray.clip(0, 255).astype(np.uint8)] * 3)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"foreground": 220, "noise": 2},
        {"foreground": 255, "paper": 0},
        {"font_size": 8},
        {"font_size": 300},
        {"noise": 20, "speck_count": 300},
    ],
    ids=["normal", "faint", "inverted", "small", "large", "noisy"],
)
@pytest.mark.parametrize("quarter_rotations", [0, 1])
def test_one_line_of_text_is_print(options, quarter_rotations):
    assert has_glyphs(np.rot90(create_scan("Total due 9.00 EUR", **options), quarter_rotations))


@pytest.mark.parametrize(
    "options", [{}, {"paper": 0}, {"noise": 3}, {"noise": 20}, {"speck_count": 500}, {"noise": 8, "speck_count": 500}]
)
def test_noise_and_specks_are_not_print(options):
    assert not has_glyphs(create_scan(**options))


def test_scanner_artifacts_are_not_print():
    image = create_scan(noise=4)
    image[:, :25] = 20  # the scanner's lid
    image[:, 500:502] = 120  # a streak
    image[400:403] = 200  # a crease
    for y in (300, 600, 900):
        cv2.circle(image, (70, y), 18, (10, 10, 10), cv2.FILLED)  # a punched hole
    shaded_image = (image * np.linspace(0.6, 1, 1000)[:, None]).astype(np.uint8)
    _, jpeg = cv2.imencode(".jpg", shaded_image, [cv2.IMWRITE_JPEG_QUALITY, 40])
    assert not has_glyphs(cv2.imdecode(jpeg, cv2.IMREAD_COLOR))


@pytest.mark.parametrize("shape", [(1, 1), (3, 3000), (5, 5)])
def test_tiny_image_has_no_print(shape):
    assert not has_glyphs(np.zeros((*shape, 3), np.uint8))
