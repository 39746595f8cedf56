"""Splitting of text lines into words by character count."""

import re
from itertools import accumulate

from vibertgrid_d2.structures import Quad, Word
from vibertgrid_d2.utils.unicode import DIGIT_GROUP_SPACE, normalize_unicode

_WORD_PATTERN = re.compile(
    r"""\S+?(?:
        (?=\s) | $
        | (?<=[^\d\s]:)(?=[^\s:/]) | (?<=^[:\#]) | (?<=\s[:\#])  # DATE:|25/12/18, but not a time or a URL
        | (?<=[^\W\d_]{2}\.)(?=\d) | (?<=\bN[ro])(?=\d) | (?<=[Nn][°º]|[^\W\d_]\#)(?=\w)  # No.|4711
        | (?<=[^\W\d_])(?=\(\d)                          # Ltd|(4711)
    )""",
    re.VERBOSE,
)
_NARROW_CHARACTERS = frozenset(" .,:;'!|()[]-/iIjl")
_NARROW_CHARACTER_WIDTH = 0.7  # between a proportional font (about 0.5) and a receipt printer's monospaced font (1)


def split_word(word: Word) -> list[Word]:
    """Normalize a text, and split it at whitespace and between a caption and a value without a space between them.

    Args:
        word: A word or a whole line.

    Returns:
        The words, each with a slice of the quad in proportion to its character widths. Empty if the text is blank.
    """
    text = normalize_unicode(word.text).strip()
    # A typographic space between digit groups does not end a word.
    spans = [match.span() for match in _WORD_PATTERN.finditer(text.replace(DIGIT_GROUP_SPACE, "'"))]
    if not spans:
        return []
    if len(spans) == 1:
        return [word._replace(text=text)]
    character_widths = [_NARROW_CHARACTER_WIDTH if character in _NARROW_CHARACTERS else 1.0 for character in text]
    offsets = [0.0, *accumulate(character_widths)]
    total_width = offsets[-1]
    return [
        word._replace(
            text=text[start:end],
            quad=slice_quad(word.quad, offsets[start] / total_width, offsets[end] / total_width),
            joined=start > 0 and not text[start - 1].isspace(),
        )
        for start, end in spans
    ]


def slice_quad(quad: Quad, start: float, end: float) -> Quad:
    """Return a full-height slice of a quad along its text direction.

    Args:
        quad: The quad of a text line.
        start: The left edge of the slice, as a fraction of the line's width.
        end: The right edge of the slice, as a fraction of the line's width.
    """
    # Complex numbers serve as 2D vectors.
    top_left, top_right, bottom_right, bottom_left = map(complex, quad[0::2], quad[1::2])
    top_edge = top_right - top_left
    bottom_edge = bottom_right - bottom_left
    corners = (
        top_left + top_edge * start,
        top_left + top_edge * end,
        bottom_left + bottom_edge * end,
        bottom_left + bottom_edge * start,
    )
    return tuple(coordinate for corner in corners for coordinate in (corner.real, corner.imag))
