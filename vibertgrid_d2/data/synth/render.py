"""Conversion of an invoice's layout to a PDF and to word boxes."""

import io

from reportlab.pdfgen.canvas import Canvas

from vibertgrid_d2.data.synth.invoice import Invoice
from vibertgrid_d2.data.synth.layout import Block
from vibertgrid_d2.structures import Word

POINTS_PER_INCH = 72


def render_pdf(invoice: Invoice) -> bytes:
    """Render an invoice as a PDF without timestamps, so that the bytes are reproducible.

    Args:
        invoice: The invoice to render.
    """
    buffer = io.BytesIO()
    _, page_height = invoice.page_size
    canvas = Canvas(buffer, invoice.page_size, invariant=True)
    for page in invoice.pages:
        _draw_shapes(canvas, page, page_height)
        _draw_words(canvas, page, page_height)
        canvas.showPage()
    canvas.save()
    return buffer.getvalue()


def _draw_shapes(canvas: Canvas, page: Block, page_height: float) -> None:
    canvas.setLineWidth(0.5)
    for shape in page.shapes:
        canvas.setFillColorRGB(*shape.color)
        canvas.setStrokeColorRGB(*shape.color)
        bottom = page_height - shape.y - shape.height  # the y axis of a PDF points up
        radius = min(shape.width, shape.height) / 2 if shape.is_rounded else 0
        canvas.roundRect(
            shape.x, bottom, shape.width, shape.height, radius, stroke=not shape.is_filled, fill=shape.is_filled
        )


def _draw_words(canvas: Canvas, page: Block, page_height: float) -> None:
    text_object = canvas.beginText()
    current_style = None
    for word in page.words:
        if word.text_style is not current_style:
            current_style = word.text_style
            text_object.setFont(current_style.font_name, current_style.font_size)
            text_object.setFillColorRGB(*current_style.color)
            text_object.setHorizScale(100 * current_style.horizontal_scale)
        text_object.setTextOrigin(word.x, page_height - word.y)
        text_object.textOut(word.span.text)
    canvas.drawText(text_object)


def extract_words(page: Block, scale: float, ascent: float, descent: float) -> list[Word]:
    """Return the labeled words of a page, with boxes in pixels.

    Args:
        page: One of `Invoice.pages`.
        scale: Pixels per point.
        ascent: Extent of each box above the baseline, relative to the font size.
        descent: Extent of each box below the baseline, relative to the font size.
    """
    words = []
    for x, y, width, span, text_style in page.words:
        box = (x, y - ascent * text_style.font_size, x + width, y + descent * text_style.font_size)
        words.append(Word.from_box(span.text, [coordinate * scale for coordinate in box], span.labels))
    return words
