"""The language of an invoice, and its date and amount formats."""

from datetime import date
from decimal import Decimal
from functools import cache
from pathlib import Path

import babel
import babel.dates
import yaml
from babel.numbers import get_territory_currencies
from faker import Faker

from vibertgrid_d2.data.synth.rng import Rng

_LANGUAGES = "en|en|en|de|de|de|fr|fr|nl|es"
_DECIMAL_POINT_COUNTRIES = ("US", "GB", "IN", "AU", "CA", "CH", "MX")
_CURRENCY_SYMBOLS = {"EUR": "€|€|€|EUR|EUR|Euro", "GBP": "£|£|GBP", "INR": "Rs.|Rs|INR", "CHF": "CHF|Fr."}
_COMMON_DATE_FORMATS = "yyyy-MM-dd|d MMMM yyyy|dd MMM yyyy"
_US_DATE_FORMATS = (
    "MM/dd/yyyy|M/d/yyyy|M/d/yy|MM-dd-yyyy|MMMM d, yyyy|MMMM d, yyyy|MMM d, yyyy|MMM dd yyyy|MMMM d , yyyy"
)
_DATE_FORMATS_BY_LANGUAGE = {
    "en": "dd/MM/yyyy|dd/MM/yyyy|d/M/yy|dd-MM-yyyy|dd-MMM-yyyy|dd-MMM-yy|dd.MM.yyyy|MMMM d, yyyy",
    "de": "dd.MM.yyyy|dd.MM.yyyy|dd.MM.yyyy|dd.MM.yyyy|dd.MM.yyyy|dd.MM.yy|d.M.yyyy|d. MMMM yyyy|dd. MMM yyyy",
    "fr": "dd/MM/yyyy|dd/MM/yyyy|dd/MM/yyyy|dd/MM/yy|dd.MM.yyyy|dd-MM-yyyy|dd MMMM yyyy",
    "nl": "dd-MM-yyyy|dd-MM-yyyy|d-M-yyyy|dd/MM/yyyy|dd-MM-yy|d MMMM yyyy",
    "es": "dd/MM/yyyy|dd/MM/yyyy|dd-MM-yyyy|dd/MM/yy|dd.MM.yyyy|d 'de' MMMM 'de' yyyy",
}


@cache
def _load_language_file(language: str) -> dict[str, str]:
    path = Path(__file__).with_name("languages") / f"{language}.yaml"
    return yaml.safe_load(path.read_bytes())


@cache
def _get_faker(locale_name: str) -> Faker:
    return Faker(locale_name, use_weighting=False)


class Locale:
    """The language, country, currency and formats of one invoice.

    A term is a caption or text template from the language file, `languages/LANGUAGE.yaml`.
    """

    def __init__(self, rng: Rng) -> None:
        """Sample a locale and its formats.

        Args:
            rng: The invoice's random number generator.
        """
        self._rng = rng
        self._language = rng.sample_alternative(_LANGUAGES)
        self._term_cache: dict[str, str] = {}
        self.name = self.get_term("locales")
        self.country = self.name.split("_")[1]
        self.country_name = str(babel.Locale.parse(self.name).territory_name)
        self.faker = _get_faker(self.name)
        self.faker.seed_instance(rng.getrandbits(64))

        self.currency = get_territory_currencies(self.country, date(2020, 1, 1))[0]
        if rng.bernoulli(0.08):
            self.currency = rng.sample_alternative("EUR|USD|GBP")
        currency_symbol = rng.sample_alternative(_CURRENCY_SYMBOLS.get(self.currency, f"$|$|$|{self.currency}"))

        uses_decimal_point = self.country in _DECIMAL_POINT_COUNTRIES and self.name != "fr_CA"
        if rng.bernoulli(0.08):
            uses_decimal_point = not uses_decimal_point
        group_separator = self._sample_group_separator(uses_decimal_point)
        decimal_separator = "." if uses_decimal_point else ","
        self._separator_table = str.maketrans({",": group_separator, ".": decimal_separator})
        self._currency_format = self._sample_currency_format(currency_symbol, uses_decimal_point)
        self._negative_format = rng.sample_alternative("-{}|-{}|-{}|-{}|{}-|({})")

        date_formats = _US_DATE_FORMATS if self.country == "US" else _DATE_FORMATS_BY_LANGUAGE[self._language]
        self._date_format = rng.sample_alternative(f"{date_formats}|{_COMMON_DATE_FORMATS}")
        self._capitalizes_months = rng.bernoulli(0.2)

    def get_term(self, key: str) -> str:
        """Return the invoice's term for `key`, which is sampled on the first call and cached.

        Args:
            key: A key of the language file.
        """
        if key not in self._term_cache:
            self._term_cache[key] = self.sample_term(key)
        return self._term_cache[key]

    def sample_term(self, key: str) -> str:
        """Sample a term, independently of previous calls.

        Args:
            key: A key of the language file.
        """
        return self._rng.choice(self.list_terms(key))

    def list_terms(self, key: str) -> list[str]:
        """Return all alternative terms for `key`.

        Args:
            key: A key of the language file.
        """
        return _load_language_file(self._language)[key].split("|")

    def generate_filler_text(self, min_word_count: int, max_word_count: int) -> str:
        """Generate random words of the language, so that a model learns that unseen words are mostly background.

        Args:
            min_word_count: Minimum number of words.
            max_word_count: Maximum number of words, inclusive.
        """
        word_count = self._rng.randint(min_word_count, max_word_count)
        text = sanitize_text(" ".join(self.faker.words(word_count)))
        return text[:1].upper() + text[1:]

    def format_number(self, value: Decimal, decimal_places: int = 2) -> str:
        """Format a number without a currency symbol.

        Args:
            value: The number.
            decimal_places: Number of digits after the decimal separator.
        """
        digits = f"{abs(value):,.{decimal_places}f}".translate(self._separator_table)
        return self._negative_format.format(digits) if value < 0 else digits

    def format_currency(self, value: Decimal) -> str:
        """Format an amount with the currency symbol.

        Args:
            value: The amount.
        """
        # A trailing minus sign directly follows the digits; the other negative formats enclose the symbol too.
        if value >= 0 or self._negative_format == "{}-":
            return self._currency_format.format(self.format_number(value))
        unsigned_text = self._currency_format.format(self.format_number(abs(value)))
        return self._negative_format.format(unsigned_text)

    def format_percentage(self, percentage: Decimal) -> str:
        """Format a percentage with the percent sign.

        Args:
            percentage: The value in percent, such as 19.
        """
        suffix = "%" if self._language in ("en", "nl") else " %"
        return str(percentage).translate(self._separator_table) + suffix

    def format_date(self, value: date) -> str:
        """Format a date in the invoice's date format.

        Args:
            value: The date.
        """
        text = babel.dates.format_date(value, self._date_format, self.name)
        return text.title().replace(" De ", " de ") if self._capitalizes_months else text

    def _sample_group_separator(self, uses_decimal_point: bool) -> str:
        if self.country == "CH":
            separators = "'|'|"
        elif uses_decimal_point:
            separators = ",|,|,|"
        elif self._language == "fr":
            separators = " | |."
        else:
            separators = ".|.|.|| "
        return self._rng.sample_alternative(separators)

    def _sample_currency_format(self, symbol: str, uses_decimal_point: bool) -> str:
        """Return a format string that adds `symbol` before or after a number."""
        prefix_probability = 0.9 if uses_decimal_point or self._language == "nl" else 0.12
        is_prefix = self._rng.bernoulli(prefix_probability)
        space_probability = 0.3 if is_prefix and uses_decimal_point else 0.85
        has_space = symbol.isalpha() or self._rng.bernoulli(space_probability)
        separator = " " if has_space else ""
        return f"{symbol}{separator}{{}}" if is_prefix else f"{{}}{separator}{symbol}"


def sanitize_text(text: str) -> str:
    """Collapse whitespace and remove characters outside cp1252, which the standard PDF fonts cannot render.

    Args:
        text: Text from Faker.
    """
    encodable_text = text.encode("cp1252", "ignore").decode("cp1252")
    return " ".join(encodable_text.split())
