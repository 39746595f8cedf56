"""The table of line items."""

from vibertgrid_d2.data.synth import layout
from vibertgrid_d2.data.synth.content import LineItem
from vibertgrid_d2.data.synth.context import InvoiceContext
from vibertgrid_d2.data.synth.layout import CENTER, LEFT, RIGHT, Block, Span, TextStyle
from vibertgrid_d2.data.synth.rng import Rng
from vibertgrid_d2.data.synth.table import Padding, TableLayout

_LEFT_ALIGNED_COLUMNS = ("line_number", "sku", "description")


def build_item_table(context: InvoiceContext) -> tuple[Block, list[Block]]:
    """Build the table as separate rows, so that it can span several pages.

    Args:
        context: The invoice being generated.

    Returns:
        The header row, which each page repeats, and one row for each line item.
    """
    rng = context.rng
    style = context.style
    columns = _sample_columns(rng)
    header_color, header_style = style.sample_table_header_style()
    rows = _build_cells(context, columns, header_style)

    number_alignment = rng.choice([RIGHT, RIGHT, RIGHT, CENTER, LEFT])
    alignments = [LEFT if column in _LEFT_ALIGNED_COLUMNS else number_alignment for column in columns]
    padding = Padding(style.cell_padding.horizontal + rng.uniform(1, 5), style.cell_padding.vertical)
    expanding_column_index = columns.index("description") if rng.bernoulli(0.7) else None
    table_layout = TableLayout.from_rows(rows, alignments, padding, style.content_width, expanding_column_index)
    table_layout = style.add_random_borders(table_layout, "none|none|rows|rows|cells")
    stripe_color = style.tint_color if rng.bernoulli(0.2) else None

    header_row = table_layout.build_row(rows[0], header_color)
    if header_color is None:
        rule = layout.create_horizontal_rule(table_layout.width, table_layout.border_color)
        header_row = layout.stack_vertically([header_row, rule])
    item_rows = [
        table_layout.build_row(cells, stripe_color if row_index % 2 == 1 else None)
        for row_index, cells in enumerate(rows[1:])
    ]
    return header_row, item_rows


def _sample_columns(rng: Rng) -> list[str]:
    """Return the language file keys of the columns, from left to right."""
    has_quantity = rng.bernoulli(0.85)
    columns = rng.sample_subset(["line_number", "sku"], 0.3)
    columns.append("description")
    if has_quantity:
        columns += ["quantity", "unit_price"]
    if rng.bernoulli(0.35):
        columns.append("tax_rate")
    columns.append("line_total")
    if has_quantity and rng.bernoulli(0.2):
        columns.remove("quantity")
        columns.insert(0, "quantity")
    return columns


def _build_cells(context: InvoiceContext, columns: list[str], header_style: TextStyle) -> list[list[Block]]:
    """Return the cells of the header row, followed by those of each line item."""
    rng = context.rng
    style = context.style
    locale = context.locale
    unit = locale.sample_term("units") if rng.bernoulli(0.3) else ""
    has_currency_symbols = rng.bernoulli(0.4)
    has_notes = rng.bernoulli(0.25)
    max_cell_width = style.content_width * (0.62 - 0.06 * len(columns))

    captions = [style.convert_case(locale.get_term(column)) for column in columns]
    rows = [[layout.create_paragraph([Span(caption)], header_style, style.content_width / 7) for caption in captions]]
    for line_number, item in enumerate(context.content.items, start=1):
        text_by_column = _format_item(context, item, line_number, unit, has_currency_symbols)
        cell_by_column = {
            column: layout.create_paragraph([Span(text_by_column[column])], style.body_text, max_cell_width)
            for column in columns
        }
        if has_notes and rng.bernoulli(0.6):
            note_line = context.text_provider.fill_template(locale.get_term("item_notes"))
            note = layout.create_paragraph(note_line, style.small_text, max_cell_width)
            cell_by_column["description"] = layout.stack_vertically([cell_by_column["description"], note])
        rows.append(list(cell_by_column.values()))
    return rows


def _format_item(
    context: InvoiceContext, item: LineItem, line_number: int, unit: str, has_currency_symbols: bool
) -> dict[str, str]:
    """Return the text of every possible column."""
    locale = context.locale
    format_amount = locale.format_currency if has_currency_symbols else locale.format_number
    quantity_decimal_places = 2 if item.quantity % 1 != 0 or unit == "kg" else 0
    return {
        "line_number": str(line_number),
        "sku": context.rng.sample_from_patterns("######|??-####|?###-##"),
        "description": item.description,
        "quantity": f"{locale.format_number(item.quantity, quantity_decimal_places)} {unit}",
        "unit_price": format_amount(item.unit_price),
        "tax_rate": locale.format_percentage(item.tax_rate),
        "line_total": format_amount(item.net_amount),
    }
