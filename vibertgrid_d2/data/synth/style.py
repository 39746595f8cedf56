"""The visual style of an invoice, and the blocks that depend only on that style."""

import colorsys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from reportlab.lib.pagesizes import A4, LETTER
from reportlab.pdfbase import pdfmetrics
from reportlab.pdfbase.ttfonts import TTFont

from vibertgrid_d2.data.synth import layout
from vibertgrid_d2.data.synth.layout import (
    BLACK,
    CENTER,
    LEFT,
    RIGHT,
    WHITE,
    Block,
    Color,
    Line,
    Shape,
    Span,
    TextStyle,
)
from vibertgrid_d2.data.synth.rng import Rng
from vibertgrid_d2.data.synth.table import Padding, TableLayout
from vibertgrid_d2.utils.env import get_font_path

# (regular, bold), repeated to increase the sampling weight. Every PDF reader includes Helvetica, Times and Courier.
_FONT_FAMILIES = (
    *[("Helvetica", "Helvetica-Bold")] * 5,
    *[("Times-Roman", "Times-Bold")] * 2,
    ("Courier", "Courier-Bold"),
    ("DejaVuSans", "DejaVuSans-Bold"),
    ("DejaVuSerif", "DejaVuSerif-Bold"),
    ("DejaVuSansMono", "DejaVuSansMono-Bold"),
    ("STIXGeneral", "STIXGeneralBol"),
)
_MAX_GLYPH_WIDTH = 0.53  # of the letter "n", relative to the sampled font size; wider fonts are scaled down
_DARK_GRAY = (0.4, 0.4, 0.4)
_LIGHT_GRAY = (0.7, 0.7, 0.7)


class CaptionedValue(NamedTuple):
    """A caption and its value, such as "Due Date" and "2020-01-31". Variables of this type are called entries."""

    caption: str
    value: Line


@cache
def _register_font(font_name: str) -> None:
    if font_name not in pdfmetrics.standardFonts:
        pdfmetrics.registerFont(TTFont(font_name, get_font_path(font_name)))


class InvoiceStyle:
    """The page geometry, fonts, colors and spacing of one invoice. Lengths are in points."""

    def __init__(self, rng: Rng, country: str) -> None:
        """Sample a style.

        Args:
            rng: The invoice's random number generator.
            country: ISO 3166 country code, which determines the page size.
        """
        self._rng = rng
        self.page_size = LETTER if country in ("US", "CA", "MX") else A4
        self.margin = rng.uniform(28, 62)
        self.content_width = self.page_size[0] - 2 * self.margin

        hue = rng.random()
        saturation = rng.choice([0, 0.5, 0.9])
        self.accent_color = colorsys.hsv_to_rgb(hue, saturation, rng.uniform(0.2, 0.7))
        self.tint_color = colorsys.hsv_to_rgb(hue, saturation * 0.2, rng.uniform(0.88, 0.98))

        regular_font, bold_font = rng.choice(_FONT_FAMILIES)
        _register_font(regular_font)
        _register_font(bold_font)
        self.body_text = self._sample_body_text_style(regular_font)
        self.bold_text = replace(self.body_text, font_name=bold_font)
        self.small_text = self.body_text.scale_font(rng.uniform(0.7, 0.88))
        self.heading_text = replace(self.bold_text, color=rng.choice([BLACK, self.accent_color]))
        gray_text = replace(self.body_text, color=_DARK_GRAY)
        self.caption_text = rng.choice([self.body_text, self.body_text, self.bold_text, self.heading_text, gray_text])

        self.block_gap = rng.uniform(8, 26)
        self.cell_padding = Padding(horizontal=rng.uniform(2, 5), vertical=rng.uniform(0.5, 4))
        self.caption_suffix = rng.sample_alternative(" :| :|:|" if country == "FR" else ":|:|:|| :")
        case_converters: list[Callable[[str], str]] = [str, str, str, str, str.upper, str.capitalize]
        self._case_converter = rng.choice(case_converters)
        # A form consists of sections with shaded title bars, and has a caption for every value.
        self.is_form = rng.bernoulli(0.14)

    def convert_case(self, caption: str) -> str:
        """Convert a caption to the invoice's letter case.

        Args:
            caption: A caption or heading.
        """
        return self._case_converter(caption)

    def sample_alignment(self, right_probability: float) -> float:
        """Sample `LEFT` or `RIGHT`.

        Args:
            right_probability: Probability of `RIGHT`.
        """
        return RIGHT if self._rng.bernoulli(right_probability) else LEFT

    def sample_table_header_style(self) -> tuple[Color | None, TextStyle]:
        """Sample the fill color and the text style of a table's header row."""
        unfilled = (None, self.heading_text)
        tinted = (self.tint_color, self.bold_text)
        inverted = (self.accent_color, replace(self.bold_text, color=WHITE))
        return self._rng.choice([unfilled, tinted, inverted])

    def add_random_borders(self, table_layout: TableLayout, border_types: str) -> TableLayout:
        """Return a copy of a table layout with a random border type and color.

        Args:
            table_layout: The layout to copy.
            border_types: Values of `TableLayout.borders`, separated by `|`.
        """
        borders = self._rng.sample_alternative(border_types)
        border_color = self._rng.choice([BLACK, _LIGHT_GRAY, self.accent_color])
        return replace(table_layout, borders=borders, border_color=border_color)

    def build_entry_list(self, entries: Sequence[CaptionedValue], max_width: float) -> Block:
        """Lay out entries as a table, as inline text, or with each caption above its value.

        Args:
            entries: The captions and values. If there are none, the block is empty.
            max_width: Approximate maximum width.
        """
        arrangement = "table" if self.is_form else self._rng.sample_alternative("table|table|table|inline|stacked")
        if not entries:
            return Block()
        alignment = self.sample_alignment(0.2)
        if arrangement == "inline":
            blocks = [self.build_inline_entry(entry, self.body_text, max_width) for entry in entries]
            return layout.stack_vertically(blocks, alignment=alignment)
        if arrangement == "stacked":
            blocks = [self._build_stacked_entry(entry, max_width) for entry in entries]
            return layout.stack_vertically(blocks, gap=self.body_text.font_size / 2, alignment=alignment)
        value_alignment = LEFT if self.is_form else self.sample_alignment(0.4)
        return self.build_vertical_table(entries, max_width, [alignment, value_alignment])

    def build_inline_entry(self, entry: CaptionedValue, text_style: TextStyle, max_width: float) -> Block:
        """Lay out a caption and its value as one paragraph.

        Args:
            entry: The caption and value.
            text_style: Style of both.
            max_width: Width at which to wrap.
        """
        caption = Span(f"{self.convert_case(entry.caption)}{self.caption_suffix} ")
        return layout.create_paragraph([caption, *entry.value], text_style, max_width)

    def build_vertical_table(
        self,
        entries: Sequence[CaptionedValue],
        max_width: float,
        alignments: Sequence[float],
        bold_row_index: int | None = None,
    ) -> Block:
        """Lay out entries as a table with a caption column and a value column.

        Args:
            entries: One entry for each row.
            max_width: Approximate maximum width. A form's table always expands to it.
            alignments: Horizontal alignment of the two columns.
            bold_row_index: Index of the row to emphasize, if any.
        """
        rows = []
        for row_index, (caption, value) in enumerate(entries):
            is_bold = row_index == bold_row_index
            caption_style = self.bold_text if is_bold else self.caption_text
            value_style = self.bold_text if is_bold else self.body_text
            suffix = self.caption_suffix if caption else ""
            caption_cell = self._build_caption(caption + suffix, caption_style, max_width * 0.58)
            value_cell = layout.create_paragraph(value, value_style, max_width * 0.55)
            rows.append([caption_cell, value_cell])

        compact_layout = TableLayout.from_rows(rows, alignments, self.cell_padding)
        preferred_width = compact_layout.width + self._rng.uniform(4, 70)
        table_width = max_width if self.is_form else min(preferred_width, max_width)
        table_layout = TableLayout.from_rows(rows, alignments, self.cell_padding, table_width)
        table_layout = self.add_random_borders(table_layout, "none|none|none|none|rows|cells")

        striped_row_indices = range(0, len(rows), 2) if self.is_form else ()
        filled_row_indices = self._rng.choice([(), (), (bold_row_index,), striped_row_indices])
        return layout.stack_vertically(
            table_layout.build_row(row, self.tint_color if row_index in filled_row_indices else None)
            for row_index, row in enumerate(rows)
        )

    def build_horizontal_table(self, entries: Sequence[CaptionedValue], width: float) -> Block:
        """Lay out entries as a table with a header row of captions and a row of values.

        Args:
            entries: One entry for each column.
            width: Width of the table.
        """
        header_color, header_style = self.sample_table_header_style()
        cell_width = width / len(entries) - 2 * self.cell_padding.horizontal
        caption_cells = [self._build_caption(entry.caption, header_style, cell_width) for entry in entries]
        value_cells = [layout.create_paragraph(entry.value, self.body_text, cell_width) for entry in entries]
        alignments = [self._rng.choice([LEFT, LEFT, CENTER, RIGHT])] * len(entries)
        table_layout = TableLayout.from_rows([caption_cells, value_cells], alignments, self.cell_padding, width)
        table_layout = self.add_random_borders(table_layout, "none|rows|cells")
        header_row = table_layout.build_row(caption_cells, header_color)
        return layout.stack_vertically([header_row, table_layout.build_row(value_cells)])

    def build_section(self, title: str, body: Block) -> Block:
        """Add a heading above a block.

        Args:
            title: Text of the heading.
            body: Content of the section.
        """
        suffix = "" if self.is_form else self.caption_suffix
        heading = layout.create_paragraph([Span(self.convert_case(title) + suffix)], self.heading_text)
        if self.is_form:
            heading = layout.add_frame(heading, padding=2, color=self.tint_color, is_filled=True, min_width=body.width)
        return layout.stack_vertically([heading, body], gap=2)

    def build_logo(self, brand: str) -> Block:
        """Build a logo from random shapes.

        Args:
            brand: Unlabeled text to the right of the shapes. It may be empty.
        """
        rng = self._rng
        size = rng.uniform(22, 55)
        min_shape_size = 4
        shape_count = rng.randint(1, 4)
        shapes = []
        for color in rng.choices([self.accent_color, self.tint_color, BLACK], k=shape_count):
            x = rng.uniform(0, size / 2)
            y = rng.uniform(0, size / 2)
            width = rng.uniform(min_shape_size, min_shape_size + size / 2)
            height = rng.uniform(min_shape_size, min_shape_size + size / 2)
            shapes.append(Shape(x, y, width, height, color, is_filled=True, is_rounded=rng.bernoulli(0.5)))
        icon = Block(size + min_shape_size, size + min_shape_size, shapes=shapes)
        brand_style = replace(self.bold_text, color=self.accent_color).scale_font(rng.uniform(1.4, 2.4))
        brand_block = layout.create_paragraph([Span(brand)], brand_style, max_width=170)
        return layout.stack_horizontally([icon, brand_block], min_gap=4)

    def _sample_body_text_style(self, font_name: str) -> TextStyle:
        text_style = TextStyle(
            font_name,
            font_size=self._rng.uniform(7.5, 10.5),
            line_spacing=self._rng.uniform(1.15, 1.5),
            horizontal_scale=self._rng.uniform(0.86, 1.02),
        )
        max_factor = _MAX_GLYPH_WIDTH * text_style.font_size / text_style.measure_width("n")
        return text_style.scale_font(min(1, max_factor))

    def _build_caption(self, caption: str, text_style: TextStyle, max_width: float) -> Block:
        return layout.create_paragraph([Span(self.convert_case(caption))], text_style, max_width)

    def _build_stacked_entry(self, entry: CaptionedValue, max_width: float) -> Block:
        caption_block = self._build_caption(entry.caption, self.caption_text, max_width)
        value_block = layout.create_paragraph(entry.value, self.body_text, max_width)
        return layout.stack_vertically([caption_block, value_block])
