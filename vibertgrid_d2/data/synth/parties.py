"""The blocks that contain the names and addresses of the vendor and the customer."""

from dataclasses import dataclass

from vibertgrid_d2.data.synth import layout
from vibertgrid_d2.data.synth.content import Party
from vibertgrid_d2.data.synth.context import InvoiceContext
from vibertgrid_d2.data.synth.layout import CENTER, LEFT, Block, Line, Span
from vibertgrid_d2.data.synth.style import CaptionedValue

_ADDRESS_LABELS_BY_HEADING = {
    "bill_to": ("BillingAddress",),
    "bill_and_ship_to": ("BillingAddress", "ShippingAddress"),
}
_FOOTER_COLUMN_GAP = 8


@dataclass(frozen=True)
class PartyRole:
    """A party with the heading and the labels of its role on the invoice."""

    party: Party
    heading_key: str  # a key of the language file; empty for no heading
    name_labels: tuple[str, ...]
    address_labels: tuple[str, ...]

    @property
    def name_line(self) -> Line:
        """The labeled name."""
        return [Span(self.party.name, self.name_labels)]

    @property
    def address_lines(self) -> list[Line]:
        """The labeled lines of the address."""
        return [[Span(line, self.address_labels)] for line in self.party.address_lines]

    def join_address(self, separator: str) -> Line:
        """Join the address into one line.

        Args:
            separator: Text between the address lines.
        """
        return [Span(separator.join(self.party.address_lines), self.address_labels)]

    def join_name_and_address(self, separator: str) -> Line:
        """Join the name and the address into one line.

        Args:
            separator: Text after the name and between the address lines.
        """
        return [*self.name_line, Span(separator), *self.join_address(separator)]


def create_vendor_role(context: InvoiceContext, heading_key: str = "") -> PartyRole:
    """Create the vendor's role.

    Args:
        context: The invoice being generated.
        heading_key: Key of the heading in the language file; empty for no heading.
    """
    return PartyRole(context.content.vendor, heading_key, ("VendorName",), ("VendorAddress",))


def sample_customer_roles(context: InvoiceContext) -> list[PartyRole]:
    """Sample the customer's roles. One address may have several labels, or each label its own address.

    Args:
        context: The invoice being generated.

    Returns:
        The role with the `CustomerAddress` label, followed by any separate billing and shipping roles.
    """
    rng = context.rng
    customer = context.content.customer
    alternate_recipient = context.content.alternate_recipient
    if context.style.is_form:
        main_heading_key = rng.sample_alternative("customer|customer|bill_to")
    else:
        main_heading_key = rng.sample_alternative("||||customer|bill_to|bill_to|bill_and_ship_to")
    heading_labels = _ADDRESS_LABELS_BY_HEADING.get(main_heading_key, ())
    roles = [PartyRole(customer, main_heading_key, ("CustomerName",), ("CustomerAddress", *heading_labels))]

    optional_roles = (
        ("bill_to", "BillingAddress", 0.08),
        ("ship_to", "ShippingAddress", 0.45 if heading_labels else 0.15),
    )
    for heading_key, address_label, probability in optional_roles:
        if address_label not in heading_labels and rng.bernoulli(probability):
            party = rng.choice([customer, alternate_recipient, Party(customer.name, alternate_recipient.address_lines)])
            name_labels = ("CustomerName",) if party.name == customer.name else ()
            roles.append(PartyRole(party, heading_key, name_labels, (address_label,)))
    return roles


def build_party_block(context: InvoiceContext, role: PartyRole, max_width: float, alignment: float = LEFT) -> Block:
    """Build a block with a party's heading, name, address and contact details.

    Args:
        context: The invoice being generated.
        role: The party and its labels.
        max_width: Approximate maximum width.
        alignment: Horizontal alignment of the lines, unless they are laid out as a table.
    """
    rng = context.rng
    style = context.style
    if role.party is context.content.vendor:
        detail_names = ["phone", "email", "website", "vat_id", "registration_number", "random_entry"]
        details = context.text_provider.sample_entries(detail_names, 0.4)
    else:
        details = context.text_provider.sample_entries(["vat_id", "phone", "random_entry"], 0.12)

    if style.is_form or (role.heading_key and rng.bernoulli(0.08)):
        block = _build_party_table(context, role, details, max_width)
    else:
        block = _build_party_lines(context, role, details, max_width, alignment)
    if role.heading_key:
        block = style.build_section(context.locale.get_term(role.heading_key), block)
    if not style.is_form and rng.bernoulli(0.12):
        is_filled = rng.bernoulli(0.5)
        frame_color = style.tint_color if is_filled else style.accent_color
        block = layout.add_frame(block, padding=5, color=frame_color, is_filled=is_filled)
    return block


def _build_party_table(
    context: InvoiceContext, role: PartyRole, details: list[CaptionedValue], max_width: float
) -> Block:
    entries = context.text_provider.sample_entries(["party_number"], 0.4)
    entries.append(CaptionedValue(context.locale.get_term("party_name"), role.name_line))
    entries += context.text_provider.sample_entries(["contact"], 0.3)
    for line_index, line in enumerate(role.address_lines):
        caption = context.locale.get_term("party_address") if line_index == 0 else ""
        entries.append(CaptionedValue(caption, line))
    return context.style.build_vertical_table(entries + details, max_width, [LEFT, LEFT])


def _build_party_lines(
    context: InvoiceContext, role: PartyRole, details: list[CaptionedValue], max_width: float, alignment: float
) -> Block:
    rng = context.rng
    style = context.style
    address_lines = [role.join_address(", ")] if rng.bernoulli(0.12) else role.address_lines
    name_style = rng.choice([style.body_text, style.bold_text])
    blocks = [layout.create_paragraph(role.name_line, name_style, max_width, alignment)]
    contact = context.text_provider.format_value("contact")
    if role.party is not context.content.vendor and rng.bernoulli(0.12):
        blocks.append(layout.create_paragraph([contact], style.body_text, max_width))
    blocks += [layout.create_paragraph(line, style.body_text, max_width, alignment) for line in address_lines]
    if rng.bernoulli(0.4):
        blocks.append(Block(height=6))  # spacer
    blocks += [style.build_inline_entry(entry, style.body_text, max_width) for entry in details]
    return layout.stack_vertically(blocks, alignment=alignment)


def build_return_address(context: InvoiceContext, max_width: float) -> Block:
    """Build the small line with the vendor's address that a window envelope shows above the customer's address.

    Args:
        context: The invoice being generated.
        max_width: Width at which to wrap.
    """
    separator = context.rng.sample_alternative(" · | - |, | • ")
    line = create_vendor_role(context).join_name_and_address(separator)
    return layout.create_paragraph(line, context.style.small_text.scale_font(0.9), max_width)


def build_letterhead(context: InvoiceContext, max_width: float, alignment: float) -> Block:
    """Build a block with the vendor's name in a large font, and optionally its address and contact details.

    Args:
        context: The invoice being generated.
        max_width: Width at which to wrap.
        alignment: Horizontal alignment of the lines.
    """
    rng = context.rng
    style = context.style
    role = create_vendor_role(context)
    name_style = style.heading_text.scale_font(rng.uniform(1.2, 2.1))
    joined_address = role.join_address(rng.sample_alternative(", | - | · "))
    address_lines = rng.choice([[], role.address_lines, [joined_address]])
    details = context.text_provider.sample_entries(["phone", "email", "vat_id"], 0.3)
    blocks = [layout.create_paragraph(role.name_line, name_style, max_width, alignment)]
    blocks += [layout.create_paragraph(line, style.body_text, max_width, alignment) for line in address_lines]
    blocks += [style.build_inline_entry(entry, style.body_text, max_width) for entry in details]
    return layout.stack_vertically(blocks, alignment=alignment)


def build_vendor_logo(context: InvoiceContext) -> Block:
    """Build a logo. It may contain the first word of the vendor's name, which is incomplete and thus unlabeled.

    Args:
        context: The invoice being generated.
    """
    name_words = context.content.vendor.name.split()
    has_brand = len(name_words) > 1 and context.rng.bernoulli(0.35)
    return context.style.build_logo(name_words[0].strip(",") if has_brand else "")


def build_footer(context: InvoiceContext) -> Block:
    """Build the page footer, with the vendor's name, address, and contact, bank and registration details.

    Args:
        context: The invoice being generated.
    """
    rng = context.rng
    name_groups = [
        rng.sample_subset(["phone", "email", "website"], 0.7),
        rng.sample_subset(["bank", "iban", "bic"], 0.7),
        rng.sample_subset(["contact", "vat_id", "registration_number"], 0.6),
    ]
    entry_groups = []
    for names in name_groups:
        if names and rng.bernoulli(0.65):
            entry_groups.append(context.text_provider.create_entries(names))
    if rng.bernoulli(0.5):
        footer = _build_footer_columns(context, entry_groups)
    else:
        footer = _build_footer_lines(context, entry_groups)
    if rng.bernoulli(0.6):
        rule = layout.create_horizontal_rule(context.style.content_width, context.style.accent_color)
        footer = layout.stack_vertically([rule, footer], gap=4)
    return footer


def _build_footer_columns(context: InvoiceContext, entry_groups: list[list[CaptionedValue]]) -> Block:
    style = context.style
    role = create_vendor_role(context)
    column_width = style.content_width / (len(entry_groups) + 1) - _FOOTER_COLUMN_GAP
    vendor_lines = [role.name_line, *role.address_lines]
    vendor_blocks = [layout.create_paragraph(line, style.small_text, column_width) for line in vendor_lines]
    columns = [layout.stack_vertically(vendor_blocks)]
    for entries in entry_groups:
        entry_blocks = [style.build_inline_entry(entry, style.small_text, column_width) for entry in entries]
        columns.append(layout.stack_vertically(entry_blocks))
    return layout.stack_horizontally(columns, _FOOTER_COLUMN_GAP, style.content_width)


def _build_footer_lines(context: InvoiceContext, entry_groups: list[list[CaptionedValue]]) -> Block:
    style = context.style
    separator = context.rng.sample_alternative(" - | · |, | • ")
    lines = [create_vendor_role(context).join_name_and_address(separator)]
    for entries in entry_groups:
        entry_texts = [f"{entry.caption}{style.caption_suffix} {entry.value[0].text}" for entry in entries]
        lines.append([Span(separator.join(entry_texts))])
    alignment = context.rng.choice([LEFT, CENTER, CENTER])
    blocks = [layout.create_paragraph(line, style.small_text, style.content_width, alignment) for line in lines]
    return layout.stack_vertically(blocks, alignment=alignment, min_width=style.content_width)
