"""Cropping and resizing of a page."""

import numpy as np
import pytest

from tests.samples import create_page, lay_out_words
from vibertgrid_d2.encoding.page_encoder import PageEncoder

ENCODER = PageEncoder(tokenizer=None, grid_stride=8, crop_to_text=False, min_size=352, max_size=640)


def test_cropping_keeps_boxes_aligned_with_image():
    page = create_page(lay_out_words("Total 9.00", left=700, top=800))
    page.image[800:816, 700:750] = 0  # fills the box of the first word
    encoder = PageEncoder(tokenizer=None, grid_stride=8, crop_to_text=True, min_size=200, max_size=400)

    encoded_page = encoder(page)

    assert min(encoded_page.image.shape[:2]) == 200
    foreground_points = np.argwhere(encoded_page.image[..., 0] < 128)[:, ::-1]
    top_left, _, bottom_right, _ = encoded_page.quads[0]
    np.testing.assert_allclose(foreground_points.min(0), top_left, atol=1)
    np.testing.assert_allclose(foreground_points.max(0) + 1, bottom_right, atol=1)


@pytest.mark.parametrize(
    ("page_size", "expected_size"),
    [
        ((1240, 1754), (352, 498)),
        ((600, 2400), (160, 640)),
        ((600, 2406), (160, 643)),
        ((600, 6000), (352, 3520)),
        ((6000, 600), (3520, 352)),
        ((600, 12_000), (260, 5199)),
        ((100, 20_000), (51, 10_240)),
    ],
)
def test_only_long_page_exceeds_max_size(page_size, expected_size):
    encoded_page = ENCODER(create_page("Total 9.00", page_size))
    assert encoded_page.image.shape[1::-1] == expected_size


def test_narrow_text_on_ordinary_page_keeps_max_size():
    encoder = PageEncoder(tokenizer=None, grid_stride=8, crop_to_text=True, min_size=352, max_size=640)
    encoded_page = encoder(create_page("Total\n" * 70, (1240, 1754)))
    assert encoded_page.image.shape[0] == 640
