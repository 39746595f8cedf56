"""Application of the word splitter to the lines of a page."""

from collections.abc import Sequence

import cv2
import numpy as np

from vibertgrid_d2.ocr.geometry import to_clockwise
from vibertgrid_d2.ocr.line_splitting import slice_quad
from vibertgrid_d2.ocr.resampling import crop_around_quad
from vibertgrid_d2.ocr.word_splitter.splitter import WordSplitter
from vibertgrid_d2.structures import UNREAD_TEXT, Word, stack_quads

_MAX_CROP_SIDE = 30_000  # slightly below the size limit of `cv2.warpPerspective`


def split_lines(
    splitter: WordSplitter, image: np.ndarray, lines: Sequence[Word], transcribe: bool = False
) -> list[Word]:
    """Replace each multi-word line with its words.

    Args:
        splitter: The word splitter.
        image: [H, W, 3] uint8 RGB pixels of the page.
        lines: Lines or single words in the coordinates of `image`.
        transcribe: Replace the text of every line with the recognizer's transcription.

    Returns:
        The words in the coordinates of `image`, not in reading order.
    """
    words = []
    lines_to_split = []
    for line in lines:
        if line.text != UNREAD_TEXT and (transcribe or len(line.text.split()) > 1):
            lines_to_split.append(line)
        else:
            words.append(line)

    quads = to_clockwise(stack_quads(lines_to_split))
    crops = [_rectify_quad(image, quad) for quad in quads]
    transcripts = [None if transcribe else line.text for line in lines_to_split]
    results = splitter.split(crops, transcripts)
    for line, quad, crop, result in zip(lines_to_split, quads, crops, results, strict=True):
        if not result.words:  # a line with too little contrast for the recognizer keeps its text
            words.append(line)
        crop_width = crop.shape[1]
        for text, (left, _, right, _), _ in result.words:
            # Words keep the line's height, because the reading order uses it to find rows.
            word_quad = slice_quad(tuple(quad.ravel()), left / crop_width, right / crop_width)
            words.append(Word(text, word_quad, line.labels))
    return words


def _rectify_quad(image: np.ndarray, quad: np.ndarray) -> np.ndarray:
    """Warp the region of `image` inside the [4, 2] `quad` to an upright rectangle."""
    top_and_left_edges = quad[[1, 3]] - quad[0]
    max_side = min(sum(image.shape), _MAX_CROP_SIDE)
    side_lengths = np.hypot(*top_and_left_edges.T).clip(1, max_side)
    width, height = side_lengths.round().astype(int).tolist()
    crop_corners = np.array([[0, 0], [width, 0], [width, height], [0, height]], dtype=np.float32)
    window, window_quad = crop_around_quad(image, quad)
    crop_to_window = cv2.getPerspectiveTransform(crop_corners, window_quad)
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpPerspective(window, crop_to_window, (width, height), flags=flags, borderMode=cv2.BORDER_REPLICATE)
