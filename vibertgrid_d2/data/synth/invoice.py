"""Assembly of an invoice: pagination of its blocks, and its ground-truth record."""

from dataclasses import dataclass
from decimal import Decimal

from vibertgrid_d2.data.synth import layout, parties, text_blocks
from vibertgrid_d2.data.synth.context import InvoiceContext
from vibertgrid_d2.data.synth.field_text import FIELDS
from vibertgrid_d2.data.synth.header import build_header_blocks
from vibertgrid_d2.data.synth.item_table import build_item_table
from vibertgrid_d2.data.synth.layout import CENTER, LEFT, RIGHT, Block, PositionedBlock, Span
from vibertgrid_d2.data.synth.totals import build_totals_blocks

# In points.
_PAGE_LABEL_HEIGHT = 16
_CARRIED_FORWARD_HEIGHT = 20
_MIN_RIGHT_MARGIN = 12


@dataclass(frozen=True)
class Invoice:
    """The layout and the ground truth of one invoice."""

    page_size: tuple[float, float]  # width and height in points
    pages: list[Block]
    record: dict[str, object]  # the value of each field; None if the field is not printed


class _Paginator:
    """Appends blocks from top to bottom, and starts a new page when a block does not fit."""

    def __init__(self, context: InvoiceContext, body_height: float) -> None:
        self._context = context
        self.body_height = body_height
        self.pages: list[list[PositionedBlock]] = [[]]
        self._y = 0.0
        fields = context.rng.sample_subset(["InvoiceNumber"], 0.8)
        fields += context.rng.sample_subset(["InvoiceDate", "CustomerID"], 0.4)
        entries = context.text_provider.create_entries(fields)
        self._running_header = context.style.build_entry_list(entries, context.style.content_width / 2)

    def can_fit(self, block: Block, reserved_height: float = 0) -> bool:
        """Return whether `block` fits on the current page with `reserved_height` left below it."""
        return self._y + block.height + reserved_height <= self.body_height

    def add_block(self, block: Block, gap: float | None = None) -> None:
        """Append `block` unless it is empty, followed by `gap`, which is random by default."""
        if not block:
            return
        if not self.can_fit(block):
            self.start_new_page()
        self.pages[-1].append((block, 0, self._y))
        if gap is None:
            gap = self._context.style.block_gap * self._context.rng.uniform(0.6, 1.6)
        self._y += block.height + gap

    def skip_to_fraction(self, fraction: float) -> None:
        """Move the insertion point down to at least `fraction` of the body height."""
        self._y = max(self._y, fraction * self.body_height)

    def start_new_page(self) -> None:
        """Append a page that begins with the running header."""
        self.pages.append([])
        self._y = 0
        self.add_block(self._running_header)


def compose_invoice(context: InvoiceContext) -> Invoice:
    """Lay out an invoice.

    Args:
        context: The invoice's locale, content and style. This advances `context.rng`.
    """
    rng = context.rng
    style = context.style
    footer = parties.build_footer(context) if rng.bernoulli(0.2 if style.is_form else 0.6) else Block()
    page_width, page_height = style.page_size
    body_height = page_height - 2 * style.margin - footer.height - _PAGE_LABEL_HEIGHT
    paginator = _Paginator(context, body_height)
    customer_roles = parties.sample_customer_roles(context)

    for block in build_header_blocks(context, customer_roles, has_footer=bool(footer)):
        paginator.add_block(block)
    paginator.add_block(text_blocks.build_sentence_block(context, "opening_sentences", rng.choice([0, 0, 1, 2])))
    _add_item_table(context, paginator)
    _add_totals(context, paginator)
    _add_closing_blocks(context, paginator)

    pages = _build_pages(context, paginator, footer)
    # A table may overflow the page, so the page is widened to keep every word on it.
    page_width = max(page_width, *(page.width + _MIN_RIGHT_MARGIN for page in pages))
    record = _build_record(context, [parties.create_vendor_role(context), *customer_roles], pages)
    return Invoice((page_width, page_height), pages, record)


def _add_item_table(context: InvoiceContext, paginator: _Paginator) -> None:
    header_row, item_rows = build_item_table(context)
    if not paginator.can_fit(header_row, reserved_height=item_rows[0].height + _CARRIED_FORWARD_HEIGHT):
        paginator.start_new_page()
    paginator.add_block(header_row, gap=0)
    running_total = Decimal(0)
    for item, row in zip(context.content.items, item_rows, strict=True):
        if not paginator.can_fit(row, reserved_height=_CARRIED_FORWARD_HEIGHT):
            paginator.add_block(_build_carried_forward_row(context, running_total, row.width), gap=0)
            paginator.start_new_page()
            paginator.add_block(header_row, gap=0)
        paginator.add_block(row, gap=0)
        running_total += item.net_amount
    spacer = Block(height=1)
    paginator.add_block(spacer, gap=context.rng.uniform(0, context.style.block_gap))


def _build_carried_forward_row(context: InvoiceContext, running_total: Decimal, width: float) -> Block:
    caption = context.locale.get_term("carried_forward")
    line = [Span(f"{caption} "), context.text_provider.format_amount(running_total)]
    return layout.align_block(layout.create_paragraph(line, context.style.bold_text), RIGHT, width)


def _add_totals(context: InvoiceContext, paginator: _Paginator) -> None:
    if context.rng.bernoulli(0.12):
        paginator.skip_to_fraction(0.7)
    if context.rng.bernoulli(0.3 if context.style.is_form else 0.02):
        paginator.start_new_page()
    for block in build_totals_blocks(context):
        paginator.add_block(block)


def _add_closing_blocks(context: InvoiceContext, paginator: _Paginator) -> None:
    rng = context.rng
    blocks = [text_blocks.build_sentence_block(context, "closing_sentences", rng.choice([0, 1, 1, 2, 3]))]
    if rng.bernoulli(0.8 if context.style.is_form else 0.3):
        blocks.append(text_blocks.build_payment_block(context))
    blocks = rng.sample(blocks, len(blocks))
    if rng.bernoulli(0.15):
        blocks.append(text_blocks.build_signature_block(context))
    for block in blocks:
        paginator.add_block(block)
    if rng.bernoulli(0.02):  # a separate page of terms and conditions
        paginator.start_new_page()
        paginator.add_block(text_blocks.build_sentence_block(context, "closing_sentences", 9))


def _build_pages(context: InvoiceContext, paginator: _Paginator, footer: Block) -> list[Block]:
    """Add the margins, the footer, and optionally a tagline and a page label to the body of each page."""
    rng = context.rng
    style = context.style
    page_count = len(paginator.pages)
    has_page_labels = page_count > 1 or rng.bernoulli(0.3)
    page_label_alignment = rng.choice([LEFT, CENTER, RIGHT, RIGHT])
    # Offsets are relative to the top of the body, so negative ones are in the top margin.
    tagline_y = -26
    footer_y = paginator.body_height + 4
    page_label_y = -14 if rng.bernoulli(0.25) else paginator.body_height + footer.height + 8
    tagline_text = context.locale.generate_filler_text(2, 7)
    tagline = Block()
    if rng.bernoulli(0.15):
        tagline = layout.create_paragraph([Span(tagline_text)], style.small_text, style.content_width * 0.4)

    pages = []
    for page_number, body_blocks in enumerate(paginator.pages, start=1):
        page_label = Block()
        if has_page_labels:
            template = context.locale.get_term("page_label")
            line = context.text_provider.fill_template(template, page_number=page_number, page_count=page_count)
            page_label = layout.create_paragraph(line, style.small_text)
        page_label = layout.align_block(page_label, page_label_alignment, style.content_width)
        margin_blocks = [(tagline, 0, tagline_y), (footer, 0, footer_y), (page_label, 0, page_label_y)]
        page_content = layout.merge_blocks([*body_blocks, *margin_blocks])
        pages.append(layout.merge_blocks([(page_content, style.margin, style.margin)]))
    return pages


def _build_record(context: InvoiceContext, roles: list[parties.PartyRole], pages: list[Block]) -> dict[str, object]:
    field_values = dict(context.text_provider.field_values)
    for role in roles:
        for field in role.address_labels:
            field_values[field] = ", ".join(role.party.address_lines)
    printed_fields = {label for page in pages for word in page.words for label in word.span.labels}
    return {field: field_values[field] if field in printed_fields else None for field in FIELDS}
