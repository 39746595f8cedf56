"""Parsing of monetary amounts in text that has passed through `normalize_unicode`."""

import re
from collections.abc import Iterator
from decimal import Decimal
from functools import cache, lru_cache
from typing import NamedTuple

from vibertgrid_d2.fields.currencies import CURRENCY_SYMBOLS, build_any_currency_pattern, build_currency_pattern
from vibertgrid_d2.fields.mention import Mention, Value
from vibertgrid_d2.utils.unicode import DIGIT_GROUP_SPACE, MINUS_SIGN, normalize_spaces

DECIMAL_MARKS = (".", ",")
# A word counts only at the end of a phrase: `9.00 Credit Card` is a payment.
CREDIT_MARKER = (
    r"(?i:c\.?r(?![^\W\d]|\.? ?card)\.?"
    r"|(?:(?:in |a )?cr[eé]dit(?:o|eur| balance)?|avoir|haben|guthaben|gutschrift|tegoed|haber|abono|avere"
    r"|a (?:su |seu |suo |vostro )?favore?|in your favou?r|zu ihren gunsten|en votre faveur|in uw voordeel)"
    r"(?=[.)>]?(?:\n|\Z)))"
)

_MAX_NUMBER_LENGTH = 40
_MAX_PREFIX_LENGTH = 20
_GROUP_MARKS = "'’‘´`′ʼ\u066c\u060c\u2e41"  # never decimal marks
_SUPERSCRIPT_DIGITS = "⁰¹²³⁴⁵⁶⁷⁸⁹"
_SUPERSCRIPT_TABLE = str.maketrans(_SUPERSCRIPT_DIGITS, "0123456789")
_ZERO_CENTS = (",-", ".-")
_MINUS = f"[-{MINUS_SIGN}⁻₋]"
_IDEOGRAPH = "[\u3041-\u9fff]"  # these scripts have no spaces between words

# Digits on both sides of such a character are one token. If it is not a whole amount, no part of it is an amount.
_CONNECTOR = r"[^\s\dxX×*@=%+()\[\]<>|#]"
# OCR often inserts a space next to a separator, as in `9. 00` or `1, 234.56`.
_SPACED_CENTS = r"(?: ?[.,] ?\d\d(?![\d.,]))"
_CENTS = (
    rf"(?P<cents>(?:[\u066b·]\d+|[{CURRENCY_SYMBOLS}]\d\d|[.,]?[{_SUPERSCRIPT_DIGITS}]{{2}})"
    r"|(?:EUR|Fr?\.?)\d\d| ?(?:€|EUR|[Ee]uros?|Fr\.?) \d\d(?=\n|\Z))"
)
_NUMBER = re.compile(
    rf"(?=[\d.,])(?<!\d)(?<!\d{_CONNECTOR})(?P<digits>"
    rf"[1-9]\d{{0,2}}(?:(?:{DIGIT_GROUP_SPACE}\d{{2,3}})+|(?: \d{{3}})+)(?!\d)(?:[.,]\d+|{_SPACED_CENTS})?"  # 3 038,14
    rf"|\d+(?:[.,{_GROUP_MARKS}]\d+|[.,] \d{{3}}(?=[.,]\d))*{_SPACED_CENTS}?"  # 1.234,56
    r"|(?<![^\W\d])(?<![.,/])[.,]\d\d"  # .50
    rf"){_CENTS}?(?!{_CONNECTOR}?\d| ?%)"
)
_NUMBER_PATTERN_BY_DECIMAL_MARK = {
    decimal_mark: re.compile(
        rf"(?P<integer>\d*|[1-9]\d?(?:{DIGIT_GROUP_SPACE}\d\d)+"
        rf"|[1-9]\d{{0,2}}(?P<separator>[{thousands_separator}{_GROUP_MARKS} {DIGIT_GROUP_SPACE}])"
        r"(?:\d\d(?P=separator))*\d{3}(?:(?P=separator)\d{3})*)"
        rf"(?:[{decimal_mark}](?P<fraction>\d+))?"
    )
    for decimal_mark, thousands_separator in ((".", ","), (",", "."))
}


class _AffixPatterns(NamedTuple):
    """The text before and after a number. A prefix pattern matches at the end of the searched range."""

    opening_bracket: re.Pattern[str]
    closing_bracket: re.Pattern[str]
    negative_prefix: re.Pattern[str]
    negative_suffix: re.Pattern[str]
    prefix: re.Pattern[str]
    suffix: re.Pattern[str]


def find_amounts(text: str) -> Iterator[Mention]:
    """Find the amounts in a text.

    Args:
        text: The normalized text to search.

    Yields:
        Each amount from left to right, with its value under each valid decimal mark. The span includes the sign and
        the currency.
    """
    text = normalize_spaces(text)  # so that the output of a number formatter parses as it is
    previous_end = 0
    for match, values_by_convention, implied_convention in _iterate_numbers(text):
        if text.startswith(_ZERO_CENTS, match.end()):  # `1.248,-` is an integer under either decimal mark
            integers = {mark: value for mark, value in values_by_convention.items() if value.as_tuple().exponent == 0}
            values_by_convention = integers or values_by_convention
        min_start = max(previous_end, match.start() - _MAX_PREFIX_LENGTH)
        min_start = max(min_start, text.rfind("\n", min_start, match.start()) + 1)  # a prefix is in the same phrase
        start, end, is_negative = _match_affixes(text, match.start(), match.end(), min_start)
        previous_end = end
        values: dict[str, Value] = {
            decimal_mark: value.copy_negate() if is_negative and value else value
            for decimal_mark, value in values_by_convention.items()
        }
        yield Mention(start, end, values, implied_convention)


def find_implied_decimal_marks(text: str) -> Iterator[str]:
    """Yield the `implied_convention` of each amount in `text`, without the search for its sign and currency."""
    return (implied_convention for _, _, implied_convention in _iterate_numbers(normalize_spaces(text)))


def is_negative_amount(mention: Mention) -> bool:
    """Return whether `mention` is an amount below zero."""
    return any(isinstance(value, Decimal) and value < 0 for value in mention.values)


def _iterate_numbers(text: str) -> Iterator[tuple[re.Match[str], dict[str, Decimal], str]]:
    """Yield each valid number with the result of `_parse_number`."""
    for match in _NUMBER.finditer(text):
        if len(match[0]) <= _MAX_NUMBER_LENGTH:
            values_by_convention, implied_convention = _parse_number(match["digits"], match["cents"])
            if values_by_convention:
                yield match, values_by_convention, implied_convention


@lru_cache(maxsize=2**12)
def _parse_number(digits: str, cents: str | None) -> tuple[dict[str, Decimal], str]:
    """Return the value under each valid decimal mark, and the decimal mark that the number implies."""
    number = re.sub(r" ?([.,]) ?", r"\1", digits)
    cent_digits = re.sub(r"\D", "", (cents or "").translate(_SUPERSCRIPT_TABLE))
    values_by_convention = {}
    implied_convention = ""
    for decimal_mark, pattern in _NUMBER_PATTERN_BY_DECIMAL_MARK.items():
        match = pattern.fullmatch(number)
        if match is None:
            continue
        fraction_digits = match["fraction"] or ""
        if fraction_digits and cents and len(fraction_digits) != 2:  # 1.234€50 has a group separator
            continue
        if fraction_digits and cents and cents[-1].isdecimal():  # in 12.50¹⁰, the superscript is a footnote
            continue
        integer_digits = re.sub(r"\D", "", match["integer"]) or "0"
        values_by_convention[decimal_mark] = Decimal(f"{integer_digits}.{fraction_digits or cent_digits}")
        if len(fraction_digits) == 2:
            implied_convention = decimal_mark
    return values_by_convention, implied_convention


def _match_affixes(text: str, start: int, end: int, min_start: int) -> tuple[int, int, bool]:
    """Extend the span of a number over its currency and sign, and return the new span and whether it is negative."""
    patterns = _compile_affix_patterns()
    negative_prefix = patterns.negative_prefix.search(text, min_start, start)
    negative_suffix = patterns.negative_suffix.match(text, end)
    opening_bracket = patterns.opening_bracket.search(text, min_start, start)
    closing_bracket = patterns.closing_bracket.match(text, end)
    if prefix := negative_prefix or patterns.prefix.search(text, min_start, start):
        start = prefix.start()
    if suffix := negative_suffix or patterns.suffix.match(text, end):
        end = suffix.end()

    # A bracket may also be outside a sign or `,-`.
    opening_bracket = opening_bracket or patterns.opening_bracket.search(text, min_start, start)
    closing_bracket = closing_bracket or patterns.closing_bracket.match(text, end)
    if opening_bracket and closing_bracket:
        return opening_bracket.start(), closing_bracket.end(), True
    return start, end, bool(negative_prefix or negative_suffix)


@cache
def _compile_affix_patterns() -> _AffixPatterns:
    currency = build_currency_pattern()
    any_currency = build_any_currency_pattern()
    # A hyphen after a word, a run of dashes, and the `:-` of `Total:- 9.00` are not signs.
    leading_sign = (
        rf"(?:(?:(?<![\w-])|(?<={_IDEOGRAPH}))(?!(?<=:)- ){_MINUS}|[▲△]|\(-\)|\./\.|(?<!\w)(?:CR|Cr|[Mm]inus)\.?)"
    )
    currency_and_sign = rf"(?:{currency} ?{_MINUS} ?|{any_currency}(?: {_MINUS}|{_MINUS} ?))"
    zero_cents = "(?:[.,]-{1,2})"  # 12,-
    # After a space, a dash is a sign only if nothing but a currency or a tax code follows in its phrase.
    phrase_end = rf"(?: (?:{currency}|[A-Z*]))?[)>]?(?:\n|\Z)"
    trailing_sign = rf"(?:{_MINUS}(?![\w-])|{_MINUS}(?={currency}|[A-Z]\b)| {_MINUS}(?={phrase_end})| ?\(-\))"
    credit_marker = rf" ?(?:{CREDIT_MARKER}|\({CREDIT_MARKER}\))"
    trailing_currency = rf"(?: ?{currency}(?!\d))"
    return _AffixPatterns(
        opening_bracket=re.compile(rf"[(<] ?(?:{any_currency} ?)?\Z"),
        closing_bracket=re.compile(rf"(?: ?{any_currency})? ?[)>]"),
        negative_prefix=re.compile(rf"(?:{leading_sign} ?(?:{any_currency} ?)?|{currency_and_sign})\Z"),
        negative_suffix=re.compile(
            rf"{zero_cents}?+(?: ?{any_currency})?(?:{trailing_sign}|{credit_marker}){trailing_currency}?"
        ),
        prefix=re.compile(rf"{currency} ?\Z"),
        suffix=re.compile(rf"{zero_cents}?{trailing_currency}?"),
    )
