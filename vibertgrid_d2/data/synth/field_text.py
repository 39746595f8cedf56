"""Formatting of an invoice's content as labeled text spans."""

from collections.abc import Iterable
from datetime import timedelta
from decimal import Decimal
from string import Formatter

from vibertgrid_d2.data.synth.content import InvoiceContent, round_to_cents
from vibertgrid_d2.data.synth.layout import Line, Span
from vibertgrid_d2.data.synth.locale import Locale, sanitize_text
from vibertgrid_d2.data.synth.rng import Rng
from vibertgrid_d2.data.synth.style import CaptionedValue

FIELDS = (
    "VendorName",
    "VendorAddress",
    "CustomerName",
    "CustomerAddress",
    "CustomerID",
    "BillingAddress",
    "ShippingAddress",
    "InvoiceNumber",
    "PONumber",
    "InvoiceDate",
    "DueDate",
    "Subtotal",
    "TotalTax",
    "TotalAmount",
)
_PRESENCE_PROBABILITY_BY_FIELD = {"InvoiceNumber": 0.98, "DueDate": 0.6, "PONumber": 0.45, "CustomerID": 0.5}
_VAT_ID_PATTERNS = "#########| ### ### ###|#########B##|###########"
_REGISTRATION_NUMBER_PATTERNS = "########|###/###/#####|### ### ### #####|#####|#############"


class FieldTextProvider:
    """Formats values by the names that the language files use for them.

    A name is either a field or a distractor: an unlabeled value that a model could confuse with a field.

    Attributes:
        missing_fields: The fields that this invoice does not have.
        field_values: The record value of each field, except for the addresses.
    """

    def __init__(self, rng: Rng, locale: Locale, content: InvoiceContent) -> None:
        """Sample which fields are missing, and whether amounts have a currency symbol.

        Args:
            rng: The invoice's random number generator.
            locale: Provides the captions and formats.
            content: Provides the values.
        """
        self._rng = rng
        self._locale = locale
        self._content = content
        self.missing_fields = {
            field for field, probability in _PRESENCE_PROBABILITY_BY_FIELD.items() if not rng.bernoulli(probability)
        }
        self._has_currency_symbols = rng.bernoulli(0.65)
        self.field_values: dict[str, object] = {
            "VendorName": content.vendor.name,
            "CustomerName": content.customer.name,
            **content.identifiers,
            "InvoiceDate": content.dates["InvoiceDate"].isoformat(),
            "DueDate": content.dates["DueDate"].isoformat(),
            "Subtotal": content.totals.subtotal,
            "TotalTax": content.totals.total_tax,
            "TotalAmount": content.totals.total_amount,
        }

    def create_entry(self, name: str) -> CaptionedValue:
        """Create a value with its caption.

        Args:
            name: A field or distractor; or `random_entry`, for a caption that is in no language file.
        """
        if name == "random_entry":
            value_name = self._rng.sample_alternative("reference|reference|other_date|other_amount|filler|code")
            return CaptionedValue(self._locale.generate_filler_text(1, 2), [self.format_value(value_name)])
        caption = name.upper() if name in ("iban", "bic") else self.format_caption(name)
        return CaptionedValue(caption, [self.format_value(name)])

    def create_entries(self, names: Iterable[str]) -> list[CaptionedValue]:
        """Create captioned values, skipping the missing fields.

        Args:
            names: Names as for `create_entry`.
        """
        return [self.create_entry(name) for name in names if name not in self.missing_fields]

    def sample_entries(self, names: Iterable[str], probability: float) -> list[CaptionedValue]:
        """Create captioned values for a random subset of `names`, skipping the missing fields.

        Args:
            names: Names as for `create_entry`.
            probability: Probability of including each name.
        """
        return self.create_entries(self._rng.sample_subset(names, probability))

    def format_caption(self, key: str, **overrides: object) -> str:
        """Return a caption with its placeholders replaced.

        Args:
            key: A key of the language file.
            **overrides: As for `fill_template`.
        """
        spans = self.fill_template(self._locale.get_term(key), **overrides)
        return "".join(span.text for span in spans)

    def fill_template(self, template: str, **overrides: object) -> Line:
        """Replace each placeholder of a template with its formatted value.

        Args:
            template: Text with `{name}` placeholders.
            **overrides: Unlabeled values by placeholder name, which take precedence over the invoice's values.

        Returns:
            The spans of the text, or an empty list if a placeholder names a missing field.
        """
        spans = []
        for literal_text, name, _, _ in Formatter().parse(template):
            if name in self.missing_fields:
                return []
            spans.append(Span(literal_text))
            if name in overrides:
                spans.append(Span(str(overrides[name])))
            elif name:
                spans.append(self.format_value(name))
        return spans

    def format_amount(self, amount: Decimal, field: str | None = None) -> Span:
        """Format an amount, with or without a currency symbol.

        Args:
            amount: The amount.
            field: The label of the span, or None for background.
        """
        has_symbol = self._has_currency_symbols or (field == "TotalAmount" and self._rng.bernoulli(0.4))
        text = self._locale.format_currency(amount) if has_symbol else self._locale.format_number(amount)
        return Span(text, (field,) if field else ())

    def format_value(self, name: str) -> Span:
        """Format a value as a span, which is labeled if the value is a field.

        Args:
            name: A field or distractor.
        """
        value = self.field_values.get(name)
        if isinstance(value, Decimal):
            return self.format_amount(value, name)
        if name == "balance_due":
            totals = self._content.totals
            # Without a payment, the balance due is an occurrence of the total amount.
            field = None if totals.amount_paid else "TotalAmount"
            return self.format_amount(totals.total_amount - totals.amount_paid, field)
        if name in self._content.dates:
            text = self._locale.format_date(self._content.dates[name])
        else:
            text = str(value or self._generate_distractor(name))
        return Span(text, (name,) if name in FIELDS else ())

    def _generate_distractor(self, name: str) -> str:
        rng = self._rng
        locale = self._locale
        content = self._content
        faker = locale.faker
        vendor_word = content.vendor.name.split()[0].lower()
        domain = "".join(filter(str.isalnum, vendor_word)) + "." + faker.tld()
        generators = {
            "title": lambda: locale.get_term("credit_note_title" if content.is_credit_note else "title"),
            "billing_period": self._format_billing_period,
            "tax_rate": lambda: locale.format_percentage(content.items[0].tax_rate),
            "currency": lambda: locale.currency,
            "payment_terms": lambda: locale.get_term("payment_terms_values"),
            "other_amount": lambda: locale.format_currency(Decimal(rng.randint(100, 6000)) / 100),
            "cash_discount": lambda: locale.format_currency(round_to_cents(content.totals.total_amount * 2 / 100)),
            "previous_balance": lambda: locale.format_currency(Decimal(rng.randint(1000, 900000)) / 100),
            "reference": content.generate_identifier,
            "party_number": content.generate_identifier,
            "filler": lambda: locale.generate_filler_text(1, 4),
            "code": lambda: rng.sample_from_patterns("###|?#|??"),
            "city": lambda: sanitize_text(faker.city()),
            "contact": lambda: sanitize_text(faker.name()),
            "bank": self._generate_bank_name,
            "phone": faker.phone_number,
            "email": lambda: f"{rng.sample_alternative('info|billing|office|sales|service')}@{domain}",
            "website": lambda: f"www.{domain}",
            "vat_id": lambda: locale.country + rng.sample_from_patterns(_VAT_ID_PATTERNS),
            "registration_number": lambda: rng.sample_from_patterns(_REGISTRATION_NUMBER_PATTERNS),
            "bank_account": lambda: rng.sample_from_patterns("########|##-##-##|### ### ##|##########"),
            "iban": lambda: locale.country + rng.sample_from_patterns("## #### #### #### #### ##|##????##########"),
            "bic": lambda: rng.sample_from_patterns("????") + locale.country + rng.sample_from_patterns("??|#?XXX"),
        }
        return generators[name]()

    def _format_billing_period(self) -> str:
        invoice_date = self._content.dates["InvoiceDate"]
        start_date = self._locale.format_date(invoice_date - timedelta(days=30))
        end_date = self._locale.format_date(invoice_date - timedelta(days=1))
        return f"{start_date} - {end_date}"

    def _generate_bank_name(self) -> str:
        city = self._locale.faker.city()
        suffix = self._rng.sample_alternative("Bank|Bank AG|Banque|Banco|Credit Union")
        return sanitize_text(f"{city} {suffix}")
