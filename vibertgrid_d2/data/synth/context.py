"""The state that is sampled for an invoice before its layout."""

from vibertgrid_d2.data.synth.content import InvoiceContent
from vibertgrid_d2.data.synth.field_text import FieldTextProvider
from vibertgrid_d2.data.synth.locale import Locale
from vibertgrid_d2.data.synth.rng import Rng
from vibertgrid_d2.data.synth.style import InvoiceStyle


class InvoiceContext:
    """The locale, content and style of one invoice, shared by the functions that build its blocks."""

    def __init__(self, seed: str) -> None:
        """Sample the locale, content and style.

        Args:
            seed: Seed of `rng`, the only source of randomness for the invoice.
        """
        self.rng = Rng(seed)
        self.locale = Locale(self.rng)
        self.content = InvoiceContent(self.rng, self.locale)
        self.style = InvoiceStyle(self.rng, self.locale.country)
        self.text_provider = FieldTextProvider(self.rng, self.locale, self.content)
