"""A small layout engine for blocks of labeled words and shapes.

Coordinates are in points from the top left. An alignment is the fraction of the free width that is left of a block.
"""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from reportlab.pdfbase.pdfmetrics import stringWidth

Color = tuple[float, float, float]  # RGB in [0, 1]
BLACK = (0.0, 0.0, 0.0)
WHITE = (1.0, 1.0, 1.0)

LEFT = 0.0
CENTER = 0.5
RIGHT = 1.0


class Span(NamedTuple):
    """A string and the fields that it belongs to."""

    text: str
    labels: tuple[str, ...] = ()


Line = Sequence[Span]


@dataclass(frozen=True)
class TextStyle:
    """The font, color and spacing of text."""

    font_name: str
    font_size: float
    color: Color = BLACK
    line_spacing: float = 1.25  # relative to `font_size`
    horizontal_scale: float = 1.0

    def measure_width(self, text: str) -> float:
        """Return the rendered width in points.

        Args:
            text: A string without line breaks.
        """
        return stringWidth(text, self.font_name, self.font_size) * self.horizontal_scale

    def scale_font(self, factor: float) -> "TextStyle":
        """Return a copy with a different font size.

        Args:
            factor: Multiplier of `font_size`.
        """
        return replace(self, font_size=self.font_size * factor)


class PositionedWord(NamedTuple):
    """A word with its position in a block."""

    x: float
    y: float  # of the baseline
    width: float
    span: Span
    text_style: TextStyle


class Shape(NamedTuple):
    """A rectangle with its position in a block."""

    x: float
    y: float
    width: float
    height: float
    color: Color
    is_filled: bool = False
    is_rounded: bool = False


@dataclass(frozen=True)
class Block:
    """A rectangular region of words and shapes. A block without height is empty, and evaluates to False."""

    width: float = 0
    height: float = 0
    words: Sequence[PositionedWord] = ()
    shapes: Sequence[Shape] = ()

    def __bool__(self) -> bool:
        return self.height > 0


PositionedBlock = tuple[Block, float, float]  # a block, and the x and y of its top left corner


def merge_blocks(positioned_blocks: Iterable[PositionedBlock], min_width: float = 0) -> Block:
    """Merge blocks into one block that extends to their right and bottom edges.

    Args:
        positioned_blocks: The blocks with their offsets, in drawing order.
        min_width: Minimum width of the result.
    """
    words: list[PositionedWord] = []
    shapes: list[Shape] = []
    width = min_width
    height = 0.0
    for block, x, y in positioned_blocks:
        words += [PositionedWord(word.x + x, word.y + y, *word[2:]) for word in block.words]
        shapes += [Shape(shape.x + x, shape.y + y, *shape[2:]) for shape in block.shapes]
        width = max(width, x + block.width)
        height = max(height, y + block.height)
    return Block(width, height, words, shapes)


def stack_vertically(blocks: Iterable[Block], gap: float = 0, alignment: float = LEFT, min_width: float = 0) -> Block:
    """Stack blocks from top to bottom.

    Args:
        blocks: The blocks. Empty ones are skipped.
        gap: Vertical distance between adjacent blocks.
        alignment: Horizontal alignment of each block.
        min_width: Minimum width of the result.
    """
    nonempty_blocks = [block for block in blocks if block]
    width = max([min_width, *(block.width for block in nonempty_blocks)])
    positioned_blocks = []
    y = 0.0
    for block in nonempty_blocks:
        positioned_blocks.append((block, alignment * (width - block.width), y))
        y += block.height + gap
    return merge_blocks(positioned_blocks, width)


def stack_horizontally(blocks: Sequence[Block], min_gap: float, target_width: float = 0) -> Block:
    """Stack blocks from left to right, with their top edges aligned.

    Args:
        blocks: The blocks.
        min_gap: Minimum horizontal distance between adjacent blocks.
        target_width: The gaps grow until the result has this width.
    """
    free_width = target_width - sum(block.width for block in blocks)
    gap_count = max(len(blocks) - 1, 1)
    gap = max(min_gap, free_width / gap_count)
    positioned_blocks = []
    x = 0.0
    for block in blocks:
        positioned_blocks.append((block, x, 0.0))
        x += block.width + gap
    return merge_blocks(positioned_blocks)


def align_block(block: Block, alignment: float, width: float) -> Block:
    """Align a block horizontally within a wider block.

    Args:
        block: The content. If it is empty, so is the result.
        alignment: Horizontal alignment of the content.
        width: Minimum width of the result.
    """
    return stack_vertically([block], alignment=alignment, min_width=width)


def add_frame(block: Block, padding: float, color: Color, is_filled: bool, min_width: float = 0) -> Block:
    """Return a block with a rectangle behind its content.

    Args:
        block: The content.
        padding: Distance between the content and the rectangle's edges.
        color: Color of the rectangle.
        is_filled: Whether the rectangle is filled instead of outlined.
        min_width: Minimum width of the rectangle.
    """
    width = max(min_width, block.width + 2 * padding)
    height = block.height + 2 * padding
    frame = Block(width, height, shapes=[Shape(0, 0, width, height, color, is_filled)])
    return merge_blocks([(frame, 0, 0), (block, padding, padding)])


def create_horizontal_rule(width: float, color: Color) -> Block:
    """Create a thin horizontal line.

    Args:
        width: Length of the line.
        color: Color of the line.
    """
    return Block(width, 1, shapes=[Shape(0, 0, width, 0.6, color, is_filled=True)])


def create_paragraph(line: Line, text_style: TextStyle, max_width: float = math.inf, alignment: float = LEFT) -> Block:
    """Lay out text with word wrapping.

    Args:
        line: The spans of the text.
        text_style: Style of all words.
        max_width: Width at which to wrap. Rows break only at whitespace, so a long word may exceed it.
        alignment: Horizontal alignment of each row.
    """
    rows: list[list[PositionedWord]] = [[]]
    space_width = text_style.measure_width(" ")
    x = 0.0
    for span, follows_space in _split_words(line):
        word_width = text_style.measure_width(span.text)
        if rows[-1] and follows_space:
            x += space_width
            if x + word_width > max_width:
                rows.append([])
                x = 0
        rows[-1].append(PositionedWord(x, text_style.font_size, word_width, span, text_style))
        x += word_width
    row_height = text_style.font_size * text_style.line_spacing
    row_blocks = [Block(row[-1].x + row[-1].width, row_height, row) for row in rows if row]
    return stack_vertically(row_blocks, alignment=alignment)


def _split_words(line: Line) -> list[tuple[Span, bool]]:
    """Return each word, and whether a space precedes it.

    Punctuation after a value, and an opening parenthesis before it, belong to the value's word, as on a real page.
    """
    words: list[tuple[Span, bool]] = []
    follows_space = False
    for span in line:
        for token in re.findall(r"\s+|\S+", span.text):
            if token.isspace():
                follows_space = True
                continue
            word = Span(token, span.labels)
            if words and not follows_space:
                previous_word, _ = words[-1]
                if not span.labels or previous_word.text == "(":
                    _, follows_space = words.pop()
                    word = Span(previous_word.text + token, previous_word.labels or span.labels)
            words.append((word, follows_space))
            follows_space = False
    return words
