"""Table layout: column widths, cell alignment and borders."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from vibertgrid_d2.data.synth.layout import BLACK, Block, Color, Shape, merge_blocks


class Padding(NamedTuple):
    """The distance in points between a cell's content and its edges."""

    horizontal: float
    vertical: float


@dataclass(frozen=True)
class TableLayout:
    """The geometry and borders that all rows of a table have in common."""

    column_widths: Sequence[float]
    alignments: Sequence[float]
    padding: Padding
    borders: str = "none"  # "none", "rows" or "cells"
    border_color: Color = BLACK

    @classmethod
    def from_rows(
        cls,
        rows: Sequence[Sequence[Block]],
        alignments: Sequence[float],
        padding: Padding,
        min_width: float = 0,
        expanding_column_index: int | None = None,
    ) -> "TableLayout":
        """Create a borderless layout in which each column is at least as wide as its widest cell.

        Args:
            rows: The cells of each row.
            alignments: Horizontal alignment of each column.
            padding: Padding of each cell.
            min_width: Minimum width of the table.
            expanding_column_index: The column that expands to reach `min_width`. If None, all expand equally.
        """
        column_widths = [
            max(cell.width for cell in column) + 2 * padding.horizontal for column in zip(*rows, strict=True)
        ]
        free_width = max(min_width - sum(column_widths), 0)
        if expanding_column_index is None:
            column_fraction = 1 / len(column_widths)
            column_widths = [width + free_width * column_fraction for width in column_widths]
        else:
            column_widths[expanding_column_index] += free_width
        return cls(column_widths, alignments, padding)

    @property
    def width(self) -> float:
        """The width of the table."""
        return sum(self.column_widths)

    def build_row(self, cells: Sequence[Block], fill_color: Color | None = None) -> Block:
        """Lay out one row with its background and borders.

        Args:
            cells: One block for each column.
            fill_color: Background color, or None for no background.
        """
        height = max(cell.height for cell in cells) + 2 * self.padding.vertical
        shapes = []
        if fill_color:
            shapes.append(Shape(0, 0, self.width, height, fill_color, is_filled=True))
        if self.borders == "rows":
            shapes.append(Shape(0, height, self.width, 0.4, self.border_color, is_filled=True))
        positioned_cells = []
        column_x = 0.0
        for cell, column_width, alignment in zip(cells, self.column_widths, self.alignments, strict=True):
            free_width = column_width - 2 * self.padding.horizontal - cell.width
            cell_x = column_x + self.padding.horizontal + alignment * free_width
            positioned_cells.append((cell, cell_x, self.padding.vertical))
            if self.borders == "cells":
                shapes.append(Shape(column_x, 0, column_width, height, self.border_color))
            column_x += column_width
        background = Block(self.width, height, shapes=shapes)
        return merge_blocks([(background, 0, 0), *positioned_cells])
