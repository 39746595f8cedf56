"""The text before and after the tables: sentences, payment details and the signature."""

from vibertgrid_d2.data.synth import layout
from vibertgrid_d2.data.synth.context import InvoiceContext
from vibertgrid_d2.data.synth.layout import Block, Span
from vibertgrid_d2.data.synth.style import CaptionedValue


def build_sentence_block(context: InvoiceContext, key: str, sentence_count: int) -> Block:
    """Build a block of random sentences, on separate lines or as one paragraph.

    Args:
        context: The invoice being generated.
        key: Key of the sentence templates in the language file.
        sentence_count: Number of templates to sample without replacement. Those with a missing field are skipped.
    """
    rng = context.rng
    style = context.style
    templates = rng.sample(context.locale.list_terms(key), sentence_count)
    lines = [context.text_provider.fill_template(template) for template in templates]
    filler_sentence = context.locale.generate_filler_text(4, 28) + "."
    if rng.bernoulli(0.25):
        lines.append([Span(filler_sentence)])
    if rng.bernoulli(0.5):
        joined_spans = []
        for line in lines:
            joined_spans += [*line, Span(" ")]
        lines = [joined_spans]
    text_style = rng.choice([style.body_text, style.body_text, style.small_text])
    block = layout.stack_vertically(layout.create_paragraph(line, text_style, style.content_width) for line in lines)
    if block and rng.bernoulli(0.6 if style.is_form else 0.1):
        return style.build_section(context.locale.sample_term("section_title"), block)
    return block


def build_payment_block(context: InvoiceContext) -> Block:
    """Build a block of payment terms, bank details and payment references.

    Args:
        context: The invoice being generated.
    """
    style = context.style
    text_provider = context.text_provider
    entry_names = ["payment_terms", "random_entry", "DueDate", "bank", "iban", "bic", "bank_account"]
    entries = text_provider.sample_entries(entry_names, 0.55)
    account_holder_caption = context.locale.get_term("account_holder")
    if context.rng.bernoulli(0.3):
        entries.append(CaptionedValue(account_holder_caption, [text_provider.format_value("VendorName")]))
    entries += text_provider.sample_entries(["InvoiceNumber", "CustomerID", "balance_due"], 0.15)
    width_fraction = 1 if style.is_form else 0.7
    block = style.build_entry_list(entries, style.content_width * width_fraction)
    if block and context.rng.bernoulli(0.5):
        return style.build_section(context.locale.sample_term("section_title"), block)
    return block


def build_signature_block(context: InvoiceContext) -> Block:
    """Build a sign-off with the name of the vendor or of a contact person.

    Args:
        context: The invoice being generated.
    """
    sign_off = Span(context.locale.get_term("sign_off"))
    signer = context.text_provider.format_value(context.rng.sample_alternative("VendorName|contact"))
    blocks = [layout.create_paragraph([span], context.style.body_text) for span in (sign_off, signer)]
    return layout.stack_vertically(blocks, gap=context.rng.uniform(0, 18))
