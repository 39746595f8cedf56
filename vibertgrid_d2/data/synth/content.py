"""The data of an invoice: parties, line items, totals, dates and identifiers."""

from dataclasses import dataclass, replace
from datetime import date, timedelta
from decimal import ROUND_HALF_UP, Decimal

from vibertgrid_d2.data.synth.locale import Locale, sanitize_text
from vibertgrid_d2.data.synth.rng import Rng

_TAX_RATES_BY_COUNTRY = {
    "DE": "19|19|7",
    "AT": "20|10",
    "CH": "7.7|8.1",
    "FR": "20|20|10|5.5",
    "NL": "21|21|9",
    "US": "6|7.25|8.5",
}
_DEFAULT_TAX_RATES = "21|20|18|16|10|5"
_REDUCED_TAX_RATE = Decimal(4)

# YEAR and YY are replaced by the year of the invoice date.
_IDENTIFIER_PATTERNS = (
    "####|#####|######|#######|########|#########|##########|###|YY####|YEAR####|YEAR-###|YEAR-####|YEAR/####|###/YEAR|"
    "??-####|??-######|?######|??########|?YY-###|??YEAR#####|???-YEAR-####|??/YEAR/####|???YY/#####|?##-##|####-####|"
    "##.###.###|###-#######-##|???_##########|?#############|##.###.###.#-YY|######/##/?|????-??-#####"
)
_IDENTIFIER_PREFIXES_BY_FIELD = {
    "InvoiceNumber": "INV|INV-|RE|RE-|R|F|FA|FAC-|RG|IN",
    "PONumber": "PO|PO-|B|BC|ORD-|OD",
    "CustomerID": "C|K|KD-|CUS",
}


def round_to_cents(amount: Decimal) -> Decimal:
    """Round half up to two decimal places.

    Args:
        amount: The amount to round.
    """
    return amount.quantize(Decimal("0.01"), ROUND_HALF_UP) + 0  # adding 0 normalizes -0.00 to 0.00


@dataclass(frozen=True)
class Party:
    """A vendor or a customer."""

    name: str
    address_lines: list[str]


@dataclass(frozen=True)
class LineItem:
    """One row of the item table."""

    description: str
    quantity: Decimal
    unit_price: Decimal
    tax_rate: Decimal  # in percent

    @property
    def net_amount(self) -> Decimal:
        """The line total before tax."""
        return round_to_cents(self.quantity * self.unit_price)


@dataclass(frozen=True)
class Totals:
    """The invoice-level amounts."""

    goods_total: Decimal
    discount: Decimal
    shipping: Decimal
    net_amount_by_rate: dict[Decimal, Decimal]
    amount_paid: Decimal

    @property
    def tax_by_rate(self) -> dict[Decimal, Decimal]:
        """The tax amount for each tax rate."""
        return {rate: round_to_cents(net_amount * rate / 100) for rate, net_amount in self.net_amount_by_rate.items()}

    @property
    def subtotal(self) -> Decimal:
        """The amount before tax, after the discount and shipping."""
        return self.goods_total - self.discount + self.shipping

    @property
    def total_tax(self) -> Decimal:
        """The tax amount over all tax rates."""
        return sum(self.tax_by_rate.values(), Decimal("0.00"))

    @property
    def total_amount(self) -> Decimal:
        """The amount including tax, before payments are deducted."""
        return self.subtotal + self.total_tax


class InvoiceContent:
    """The unformatted data of one invoice."""

    def __init__(self, rng: Rng, locale: Locale) -> None:
        """Sample the data.

        Args:
            rng: The invoice's random number generator.
            locale: Determines the names, addresses, products and tax rates.
        """
        self._rng = rng
        self._locale = locale
        self.is_credit_note = rng.bernoulli(0.04)
        self.vendor = self._generate_party(is_company=rng.bernoulli(0.93))
        self.customer = self._generate_party(is_company=rng.bernoulli(0.6))
        # The customer's separate billing or shipping address.
        self.alternate_recipient = self._generate_party(is_company=rng.bernoulli(0.6))
        self.items = self._generate_items()
        self.totals = self._generate_totals()
        self.dates = self._generate_dates()
        self.identifiers = {field: self.generate_identifier(field) for field in _IDENTIFIER_PREFIXES_BY_FIELD}

    def generate_identifier(self, field: str | None = None) -> str:
        """Generate an identifier, such as `INV-2019-042`.

        Args:
            field: `InvoiceNumber`, `PONumber` or `CustomerID`; None for an identifier that belongs to no field.
        """
        rng = self._rng
        if field and rng.bernoulli(0.25):
            suffix = rng.sample_from_patterns("####|######|YEAR-###|YY#####|#########")
            identifier = rng.sample_alternative(_IDENTIFIER_PREFIXES_BY_FIELD[field]) + suffix
        elif field == "CustomerID":
            identifier = rng.sample_from_patterns("#####|######|########|??-####")
        else:
            identifier = rng.sample_from_patterns(_IDENTIFIER_PATTERNS)
        year = str(self.dates["InvoiceDate"].year)
        return identifier.replace("YEAR", year).replace("YY", year[2:])

    def _generate_party(self, is_company: bool) -> Party:
        rng = self._rng
        faker = self._locale.faker
        name = faker.company() if is_company else faker.name()
        # Faker derives company names from surnames, but many real ones contain a brand or an industry.
        if is_company and rng.bernoulli(0.45):
            name = self._generate_company_name()
        address_lines = [line.strip() for line in faker.address().splitlines() if line.strip()]
        if rng.bernoulli(0.08):
            address_lines[-1] = self._locale.country + rng.sample_alternative("-| ") + address_lines[-1]
        if rng.bernoulli(0.25):
            address_lines.append(self._locale.country_name)
        if rng.bernoulli(0.15):
            name = name.upper()
        if rng.bernoulli(0.08):
            address_lines = [line.upper() for line in address_lines]
        return Party(sanitize_text(name), [sanitize_text(line) for line in address_lines])

    def _generate_company_name(self) -> str:
        rng = self._rng
        faker = self._locale.faker
        product_word = self._locale.sample_term("products").split()[0]
        industry = rng.choice([product_word, self._locale.generate_filler_text(1, 2)]).title()
        brands = [faker.last_name(), faker.city(), rng.sample_from_patterns("??|???"), self._generate_pseudoword()]
        brand = rng.choice(brands)
        name = rng.choice(
            [f"{brand} {industry}", f"{industry} {brand}", brand, f"{brand}-{industry}", f"{brand}{industry}"]
        )
        return f"{name} {faker.company_suffix()}" if rng.bernoulli(0.8) else name

    def _generate_pseudoword(self) -> str:
        syllables = [self._rng.choice("bcdfgklmnprstvz") + self._rng.choice("aeiou") for _ in range(3)]
        return "".join(syllables).title() + self._rng.sample_alternative("|x|tec|net|on|s")

    def _generate_items(self) -> list[LineItem]:
        rng = self._rng
        tax_rates = self._sample_tax_rates()
        item_count = rng.randint(12, 34) if rng.bernoulli(0.05) else rng.choice([1, 1, 1, 2, 2, 2, 3, 3, 4, 5, 7])
        max_price = rng.choice([10, 30, 100, 300, 1000, 4000])
        has_integer_prices = rng.bernoulli(0.3)
        items = []
        for _ in range(item_count):
            description = self._generate_description()
            price_in_cents = rng.randint(1, max_price) * 100 if has_integer_prices else rng.randint(20, max_price * 100)
            unit_price = round_to_cents(Decimal(price_in_cents) / 100)
            quantity = Decimal(rng.sample_alternative("1|1|1|1|1|2|2|3|4|5|10|12|25|1.5|7.5"))
            if self.is_credit_note:
                quantity = -quantity
            items.append(LineItem(description, quantity, unit_price, rng.choice(tax_rates)))
        return items

    def _sample_tax_rates(self) -> list[Decimal]:
        country_rates = _TAX_RATES_BY_COUNTRY.get(self._locale.country, _DEFAULT_TAX_RATES)
        main_rate = Decimal(self._rng.sample_alternative(country_rates))
        if self._rng.bernoulli(0.12):
            return [Decimal(0)]
        if self._rng.bernoulli(0.15):
            return [main_rate, _REDUCED_TAX_RATE]
        return [main_rate]

    def _generate_description(self) -> str:
        rng = self._rng
        description = self._locale.sample_term("products")
        variant = self._locale.sample_term("product_variants")
        if rng.bernoulli(0.5):
            description += f" {variant}"
        filler_text = self._locale.generate_filler_text(1, 4)
        if rng.bernoulli(0.3):
            description += f" {filler_text}"
        model_number = rng.sample_from_patterns("?###|??-##|####")
        if rng.bernoulli(0.2):
            description += f" {model_number}"
        return description

    def _generate_totals(self) -> Totals:
        rng = self._rng
        goods_total = sum((item.net_amount for item in self.items), Decimal(0))
        tax_rates = {item.tax_rate for item in self.items}
        allows_adjustments = not self.is_credit_note and len(tax_rates) == 1

        discount = Decimal("0.00")
        discount_percentage = rng.choice([2, 5, 10])
        if allows_adjustments and rng.bernoulli(0.15):
            discount = round_to_cents(goods_total * discount_percentage / 100)
        shipping = Decimal("0.00")
        shipping_in_cents = rng.randint(300, 4000)
        if allows_adjustments and rng.bernoulli(0.2):
            shipping = round_to_cents(Decimal(shipping_in_cents) / 100)

        net_amount_by_rate = {self.items[0].tax_rate: shipping - discount}
        for item in self.items:
            net_amount_by_rate[item.tax_rate] = net_amount_by_rate.get(item.tax_rate, 0) + item.net_amount
        totals = Totals(goods_total, discount, shipping, net_amount_by_rate, amount_paid=Decimal("0.00"))
        if self.is_credit_note:
            return totals
        paid_fraction = Decimal(rng.sample_alternative("0|0|0|0|0|0|0|0|0|1|1|0.3|0.5"))
        return replace(totals, amount_paid=round_to_cents(totals.total_amount * paid_fraction))

    def _generate_dates(self) -> dict[str, date]:
        rng = self._rng
        invoice_date = date(2009, 1, 1) + timedelta(days=rng.randrange(7000))
        days_until_due = rng.choice([0, 7, 10, 14, 14, 21, 30, 30, 30, 45, 60])
        days_since_order = rng.choice([0, rng.randint(1, 40), rng.randint(1, 9)])
        days_since_delivery = rng.choice([0, rng.randint(1, 9)])
        return {
            "InvoiceDate": invoice_date,
            "DueDate": invoice_date + timedelta(days=days_until_due),
            "order_date": invoice_date - timedelta(days=days_since_order),
            "delivery_date": invoice_date - timedelta(days=days_since_delivery),
            "other_date": invoice_date + timedelta(days=rng.randint(-9, 40)),
        }
