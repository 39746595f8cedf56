"""The table of totals and the tax breakdown, which follow the line items."""

from decimal import Decimal

from vibertgrid_d2.data.synth import layout
from vibertgrid_d2.data.synth.content import round_to_cents
from vibertgrid_d2.data.synth.context import InvoiceContext
from vibertgrid_d2.data.synth.layout import LEFT, RIGHT, Block, Span
from vibertgrid_d2.data.synth.style import CaptionedValue
from vibertgrid_d2.data.synth.table import Padding, TableLayout

_MIN_TABLE_GAP = 20


def build_totals_blocks(context: InvoiceContext) -> list[Block]:
    """Build the table of totals and, optionally, a tax breakdown.

    Args:
        context: The invoice being generated.

    Returns:
        The blocks from top to bottom. Some may be empty.
    """
    rng = context.rng
    style = context.style
    entries, total_index = _create_totals_entries(context)
    breakdown = _build_tax_breakdown(context) if rng.bernoulli(0.6 if style.is_form else 0.2) else Block()
    if style.is_form:
        table_width = style.content_width * rng.choice([0.6, 1])
        table = style.build_vertical_table(entries, table_width, [LEFT, RIGHT], total_index)
        return [breakdown, style.build_section(context.locale.sample_term("section_title"), table)]

    table = _build_totals_table(context, entries, total_index)
    if breakdown and breakdown.width + table.width + _MIN_TABLE_GAP < style.content_width:
        return [layout.stack_horizontally([breakdown, table], _MIN_TABLE_GAP, style.content_width)]
    aligned_table = layout.align_block(table, style.sample_alignment(0.92), style.content_width)
    return rng.sample([aligned_table, breakdown], 2)


def _build_totals_table(context: InvoiceContext, entries: list[CaptionedValue], total_index: int) -> Block:
    rng = context.rng
    style = context.style
    if 2 < len(entries) < 6 and rng.bernoulli(0.15):
        width_fraction = 1 if len(entries) > 3 else rng.choice([0.6, 1])
        return style.build_horizontal_table(entries, style.content_width * width_fraction)
    alignments = [style.sample_alignment(0.45), RIGHT]
    table = style.build_vertical_table(entries, style.content_width * 0.55, alignments, total_index)
    if rng.bernoulli(0.12):
        return _build_full_width_table(context, entries)
    return table


def _build_full_width_table(context: InvoiceContext, entries: list[CaptionedValue]) -> Block:
    """Build a table with the captions at the left margin, far from their values at the right margin."""
    style = context.style
    rows = []
    for caption, value in entries:
        caption_cell = layout.create_paragraph([Span(caption)], style.caption_text)
        value_cell = layout.create_paragraph(value, style.body_text)
        rows.append([caption_cell, value_cell])
    table_layout = TableLayout.from_rows(rows, [LEFT, RIGHT], style.cell_padding, style.content_width)
    table_layout = style.add_random_borders(table_layout, "none|rows")
    return layout.stack_vertically(table_layout.build_row(row) for row in rows)


def _create_totals_entries(context: InvoiceContext) -> tuple[list[CaptionedValue], int]:
    """Return the rows of the table of totals, and the index of the total amount's row."""
    rng = context.rng
    text_provider = context.text_provider
    totals = context.content.totals
    includes_zeros = rng.bernoulli(0.5 if context.style.is_form else 0.1)

    charge_entries = _create_charge_entries(context, includes_zeros)
    tax_entries = _create_tax_entries(context)
    subtotal_entries = text_provider.sample_entries(["Subtotal"], 0.92 if tax_entries else 0.4)
    if charge_entries and not subtotal_entries and not totals.discount and not totals.shipping:
        # The goods total equals the subtotal and is its only occurrence in this table, so it gets the label.
        charge_entries[0] = CaptionedValue(charge_entries[0].caption, [text_provider.format_value("Subtotal")])

    if tax_entries and rng.bernoulli(0.12):  # the total precedes the amounts that it includes
        prefix = context.locale.get_term("tax_included")
        included_tax_entries = [CaptionedValue(f"{prefix} {caption}", value) for caption, value in tax_entries]
        leading_entries = charge_entries
        trailing_entries = included_tax_entries + subtotal_entries
    else:
        leading_entries = charge_entries + subtotal_entries + tax_entries
        trailing_entries = []
    trailing_entries += _create_payment_entries(context, includes_zeros)

    total_name = "balance_due" if not trailing_entries and rng.bernoulli(0.2) else "TotalAmount"
    total_entry = text_provider.create_entry(total_name)
    leading_entries = text_provider.sample_entries(["previous_balance"], 0.03) + leading_entries
    return [*leading_entries, total_entry, *trailing_entries], len(leading_entries)


def _create_charge_entries(context: InvoiceContext, includes_zeros: bool) -> list[CaptionedValue]:
    """Return the rows that add up to the subtotal."""
    totals = context.content.totals
    entries = []
    if totals.discount or totals.shipping or includes_zeros:
        entries.append(_create_unlabeled_entry(context, "goods_total", totals.goods_total))
    if totals.discount or includes_zeros:
        entries.append(_create_unlabeled_entry(context, "discount", -totals.discount))
    if totals.shipping or includes_zeros:
        entries.append(_create_unlabeled_entry(context, "shipping", totals.shipping))
    random_caption = context.locale.generate_filler_text(1, 3)
    if context.rng.bernoulli(0.08):
        entries.append(CaptionedValue(random_caption, [context.text_provider.format_amount(Decimal(0))]))
    return entries


def _create_tax_entries(context: InvoiceContext) -> list[CaptionedValue]:
    totals = context.content.totals
    total_tax_entries = []
    if totals.total_tax or context.rng.bernoulli(0.5):
        total_tax_entries.append(context.text_provider.create_entry("TotalTax"))
    if len(totals.tax_by_rate) == 1:
        return total_tax_entries
    per_rate_entries = [
        _create_unlabeled_entry(context, "tax_per_rate", tax, tax_rate=context.locale.format_percentage(rate))
        for rate, tax in totals.tax_by_rate.items()
    ]
    if "{tax_rate}" in context.locale.get_term("TotalTax"):  # a caption with one rate cannot describe their sum
        return per_rate_entries
    return per_rate_entries + total_tax_entries


def _create_payment_entries(context: InvoiceContext, includes_zeros: bool) -> list[CaptionedValue]:
    """Return the rows of the amount paid and the balance due."""
    rng = context.rng
    amount_paid = context.content.totals.amount_paid
    entries = []
    if amount_paid:
        sign = rng.choice([1, -1])
        entries.append(_create_unlabeled_entry(context, "amount_paid", amount_paid * sign))
        entries.append(context.text_provider.create_entry("balance_due"))
    elif includes_zeros or rng.bernoulli(0.12):
        zero_payment_entry = _create_unlabeled_entry(context, "amount_paid", Decimal(0))
        if rng.bernoulli(0.6):
            entries.append(zero_payment_entry)
        entries.append(context.text_provider.create_entry("balance_due"))
    return entries


def _create_unlabeled_entry(
    context: InvoiceContext, caption_key: str, amount: Decimal, **overrides: object
) -> CaptionedValue:
    caption = context.text_provider.format_caption(caption_key, **overrides)
    return CaptionedValue(caption, [context.text_provider.format_amount(amount)])


def _build_tax_breakdown(context: InvoiceContext) -> Block:
    """Build a table with one row for each tax rate."""
    style = context.style
    locale = context.locale
    totals = context.content.totals
    field_count = context.rng.choice([2, 2, 3])
    fields = ["Subtotal", "TotalTax", "TotalAmount"][:field_count]
    captions = [locale.get_term("tax_rate")]
    captions += [context.text_provider.create_entry(field).caption for field in fields]
    rows = [[layout.create_paragraph([Span(caption)], style.caption_text, max_width=70) for caption in captions]]

    # With a single rate, the amounts are the invoice's totals, so they are labeled.
    is_labeled = len(totals.net_amount_by_rate) == 1
    for rate, net_amount in totals.net_amount_by_rate.items():
        tax = totals.tax_by_rate[rate]
        amount_by_field = {"Subtotal": net_amount, "TotalTax": tax, "TotalAmount": round_to_cents(net_amount + tax)}
        spans = [Span(locale.format_percentage(rate))]
        for field in fields:
            spans.append(Span(locale.format_number(amount_by_field[field]), (field,) if is_labeled else ()))
        rows.append([layout.create_paragraph([span], style.body_text) for span in spans])

    padding = Padding(8, style.cell_padding.vertical)
    min_width = style.content_width if style.is_form else 0
    table_layout = TableLayout.from_rows(rows, [RIGHT] * len(captions), padding, min_width)
    table_layout = style.add_random_borders(table_layout, "none|rows|cells")
    return layout.stack_vertically(table_layout.build_row(row) for row in rows)
