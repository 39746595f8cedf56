"""The header of the first page: logo, parties, title, identifiers and dates, in a random arrangement."""

from vibertgrid_d2.data.synth import layout, parties
from vibertgrid_d2.data.synth.context import InvoiceContext
from vibertgrid_d2.data.synth.layout import CENTER, LEFT, RIGHT, Block, Span
from vibertgrid_d2.data.synth.parties import PartyRole
from vibertgrid_d2.data.synth.style import CaptionedValue

_COLUMN_GAP = 18
_DISTRACTORS = (
    "order_date",
    "delivery_date",
    "billing_period",
    "reference",
    "contact",
    "payment_terms",
    "currency",
    "vat_id",
    "random_entry",
)


def build_header_blocks(context: InvoiceContext, customer_roles: list[PartyRole], has_footer: bool) -> list[Block]:
    """Build the header.

    Args:
        context: The invoice being generated.
        customer_roles: The result of `parties.sample_customer_roles`.
        has_footer: Whether a footer names the vendor, in which case the header may omit it.

    Returns:
        The blocks from top to bottom. Some may be empty.
    """
    rng = context.rng
    style = context.style
    title, printed_fields = _build_title(context)
    dateline = Block()
    if "InvoiceDate" not in printed_fields and not style.is_form and rng.bernoulli(0.1):
        line = context.text_provider.fill_template(context.locale.get_term("dateline"))
        dateline = layout.create_paragraph(line, style.body_text)
        printed_fields.append("InvoiceDate")
    excluded_fields = printed_fields if rng.bernoulli(0.85) else []
    details = _sample_details(context, excluded_fields)
    if style.is_form:
        return _build_form_header(context, title, details, customer_roles)
    return _build_letter_header(context, title, dateline, details, customer_roles, has_footer)


def _build_title(context: InvoiceContext) -> tuple[Block, list[str]]:
    """Return the title and the fields that it contains."""
    rng = context.rng
    style = context.style
    template = "{title}"
    fields = []
    number_probability = 0.6 if style.is_form else 0.35
    if "InvoiceNumber" not in context.text_provider.missing_fields and rng.bernoulli(number_probability):
        template = context.locale.get_term("title_with_number")
        fields.append("InvoiceNumber")
        if rng.bernoulli(0.45):
            template += " " + context.locale.get_term("title_date_suffix")
            fields.append("InvoiceDate")
    line = context.text_provider.fill_template(template)
    if not fields and rng.bernoulli(0.5):
        line = [Span(span.text.upper()) for span in line]
    font_scale = rng.uniform(1.1, 1.7) if fields else rng.uniform(1.3, 2.8)
    has_title = bool(fields) or rng.bernoulli(0.94)
    if not has_title:
        return Block(), fields
    return layout.create_paragraph(line, style.heading_text.scale_font(font_scale), style.content_width), fields


def _sample_details(context: InvoiceContext, excluded_fields: list[str]) -> list[CaptionedValue]:
    """Return the identifiers, dates and distractors, in a perturbation of their conventional order."""
    rng = context.rng
    sort_keys = {"InvoiceNumber": 0.0, "InvoiceDate": 0.4, "CustomerID": 0.8, "PONumber": 1.2, "DueDate": 1.4}
    distractor_probability = rng.uniform(0.05, 0.4)
    for name in rng.sample_subset(_DISTRACTORS, distractor_probability):
        sort_keys[name] = 1.3
    if rng.bernoulli(0.1):
        sort_keys["balance_due"] = 2.0
    if rng.bernoulli(0.3):  # the due date can then appear only after the totals
        del sort_keys["DueDate"]
    jitter = rng.choice([0.3, 0.8, 2.0])
    names = sorted(sort_keys, key=lambda name: sort_keys[name] + rng.uniform(-jitter, jitter))
    return context.text_provider.create_entries(name for name in names if name not in excluded_fields)


def _build_form_header(
    context: InvoiceContext, title: Block, details: list[CaptionedValue], customer_roles: list[PartyRole]
) -> list[Block]:
    """Build consecutive sections, as accounting software and e-invoice viewers print them."""
    rng = context.rng
    style = context.style
    vendor_role = parties.create_vendor_role(context, "vendor")
    roles = [vendor_role, *customer_roles] if rng.bernoulli(0.75) else [*customer_roles, vendor_role]
    if rng.bernoulli(0.35):
        cells = [parties.build_party_block(context, role, _get_column_width(context)) for role in roles]
        blocks = [
            layout.stack_horizontally(cells[start : start + 2], _COLUMN_GAP, style.content_width)
            for start in range(0, len(cells), 2)
        ]
    else:
        blocks = [parties.build_party_block(context, role, style.content_width) for role in roles]
    details_index = rng.choice([0, 0, 0, len(blocks)])
    blocks.insert(details_index, style.build_entry_list(details, style.content_width))
    return [title, *blocks]


def _build_letter_header(
    context: InvoiceContext,
    title: Block,
    dateline: Block,
    details: list[CaptionedValue],
    customer_roles: list[PartyRole],
    has_footer: bool,
) -> list[Block]:
    """Build a two-column header, in which the title and the details may have full-width rows."""
    rng = context.rng
    style = context.style
    column_width = _get_column_width(context)
    vendor_block = _build_vendor_block(context, column_width, is_optional=has_footer)
    customer_blocks = _build_customer_blocks(context, customer_roles, column_width)
    logo = parties.build_vendor_logo(context) if rng.bernoulli(0.65) else Block()

    arrangements = "one_column|one_column|one_column|horizontal|two_columns" if len(details) > 1 else "one_column"
    arrangement = rng.sample_alternative(arrangements)
    details_cell = style.build_entry_list(details, column_width) if arrangement == "one_column" else Block()
    full_width_rows = [] if details_cell else _build_detail_rows(context, details, arrangement)

    has_title_row = title.width > column_width or rng.bernoulli(0.4)
    title_cell = Block() if has_title_row else title
    if details_cell and not has_title_row and rng.bernoulli(0.5):
        details_cell = layout.stack_vertically([title, details_cell], style.block_gap / 2, style.sample_alignment(0.4))
        title_cell = Block()

    cells_with_sort_keys = [(logo, 0.0), (vendor_block, 0.6), (details_cell, 2.0), (title_cell, 0.9)]
    has_customer_row = len(customer_blocks) > 2 or (len(customer_blocks) == 2 and rng.bernoulli(0.7))
    if not has_customer_row:
        cells_with_sort_keys += [(block, 2.1 + index / 10) for index, block in enumerate(customer_blocks)]
    cells_with_sort_keys.sort(key=lambda cell_and_key: cell_and_key[1] + rng.uniform(-0.9, 0.9))
    rows = _pack_rows(context, [cell for cell, _ in cells_with_sort_keys if cell])
    if has_customer_row:
        rows.append(layout.stack_horizontally(customer_blocks, _COLUMN_GAP, style.content_width * rng.uniform(0.7, 1)))
    rows.append(layout.align_block(dateline, style.sample_alignment(0.7), style.content_width))

    if has_title_row:
        title_alignment = rng.choice([LEFT, LEFT, LEFT, LEFT, CENTER])
        full_width_rows.insert(0, layout.align_block(title, title_alignment, style.content_width))
    insertion_index = rng.choice([len(rows), len(rows), 1])
    return rows[:insertion_index] + full_width_rows + rows[insertion_index:]


def _get_column_width(context: InvoiceContext) -> float:
    return context.style.content_width / 2 - _COLUMN_GAP


def _build_vendor_block(context: InvoiceContext, max_width: float, is_optional: bool) -> Block:
    variants = ["plain", "plain", "plain", "with_heading", "letterhead", "letterhead"]
    if is_optional:
        variants.append("omitted")
    variant = context.rng.choice(variants)
    alignment = context.style.sample_alignment(0.25)
    if variant == "omitted":
        return Block()
    if variant == "letterhead":
        return parties.build_letterhead(context, max_width, alignment)
    if variant == "with_heading":
        return parties.build_party_block(context, parties.create_vendor_role(context, "vendor"), max_width)
    return parties.build_party_block(context, parties.create_vendor_role(context), max_width, alignment)


def _build_customer_blocks(context: InvoiceContext, roles: list[PartyRole], column_width: float) -> list[Block]:
    max_width = column_width if len(roles) < 3 else column_width * 0.62
    blocks = [parties.build_party_block(context, role, max_width) for role in roles]
    if not roles[0].heading_key and context.rng.bernoulli(0.4):
        return_address = parties.build_return_address(context, column_width * 1.15)
        blocks[0] = layout.stack_vertically([return_address, blocks[0]], gap=5)
    if context.rng.bernoulli(0.04):  # a point-of-sale invoice names no customer
        return []
    return blocks


def _build_detail_rows(context: InvoiceContext, details: list[CaptionedValue], arrangement: str) -> list[Block]:
    """Lay out the details as horizontal tables, or as two adjacent vertical tables."""
    style = context.style
    if arrangement == "horizontal" and len(details) < 6:
        entry_groups = [details]
    else:
        split_index = (len(details) + 1) // 2
        entry_groups = [details[:split_index], details[split_index:]]
    entry_groups = [entries for entries in entry_groups if entries]

    if arrangement == "horizontal":
        rows = []
        for entries in entry_groups:
            width_fraction = 1 if len(entries) > 3 else 0.7
            rows.append(style.build_horizontal_table(entries, style.content_width * width_fraction))
        return rows
    tables = [style.build_vertical_table(entries, _get_column_width(context), [LEFT, LEFT]) for entries in entry_groups]
    return [layout.stack_horizontally(tables, _COLUMN_GAP, style.content_width * context.rng.uniform(0.8, 1))]


def _pack_rows(context: InvoiceContext, cells: list[Block]) -> list[Block]:
    """Pack consecutive cells into rows of one or two, in random order within a row."""
    rng = context.rng
    width = context.style.content_width
    rows = []
    while cells:
        can_fit_two = len(cells) > 1 and cells[0].width + cells[1].width + _COLUMN_GAP < width
        cell_count = 2 if can_fit_two and rng.bernoulli(0.8) else 1
        row_cells = rng.sample(cells[:cell_count], cell_count)
        cells = cells[cell_count:]
        if cell_count == 2:
            rows.append(layout.stack_horizontally(row_cells, _COLUMN_GAP, width * rng.choice([1, 1, 0.9])))
        else:
            rows.append(layout.align_block(row_cells[0], rng.choice([LEFT, LEFT, LEFT, 0.85, RIGHT]), width))
    return rows
