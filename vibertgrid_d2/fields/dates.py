"""Parsing of dates in text that has passed through `normalize_unicode`, with month names from the Unicode CLDR."""

import re
from collections.abc import Iterator
from datetime import date
from functools import cache

from babel.dates import get_month_names

from vibertgrid_d2.fields.mention import Mention, Value
from vibertgrid_d2.fields.text import normalize_text

DATE_ORDERS = ("DMY", "MDY", "YMD")

# Where two languages use one name for different months, the later one wins.
_LOCALES = "ca cs da el fi hu id ms nb pl ro ru sv tr uk en en_GB de de_AT fr nl es it pt"
_EXTRA_MONTH_NUMBERS = {"mrz": 3, "maerz": 3, "fev": 2, "setiembre": 9}
_PIVOT_YEAR = 1969  # two-digit years map to the 100 years that start here, as in POSIX
_VALID_YEARS = range(1900, 2200)
_MIN_DATE_LENGTH = 6  # as in 1/2/18

_START = r"(?<!\d)"
_END = r"(?:(?!\d|\.\d|,\d\d(?![\d.:/-])|:\d\d(?![\d:]))|(?=\d\d:\d\d))"  # a time may follow without a space
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|er|ste|de|e|ᵉʳ|ˢᵗ|ⁿᵈ|ʳᵈ|ᵗʰ|\.?[º°ªo](?![^\W\d]))?"
_MONTH = r"(?<![^\W\d])(?P<month>[^\W\d_]{3,12})\.?"
_YEAR = r"(?P<year>\d{4}|['’]?\d\d)"
_SEPARATOR = r"[\s,./-]{0,3}"
_NUMERIC_DATE = re.compile(
    rf"{_START}(?<!\d[./])(?P<first>\d{{4}}|\d\d?) ?(?P<separator>[./\u2212-]) ?(?P<second>\d\d?)"
    rf" ?(?P=separator) ?(?P<third>\d{{4}}|\d\d?){_END}"
)
_EAST_ASIAN_DATE = re.compile(
    rf"(?:(?P<era>令和|平成) ?(?P<era_year>\d\d?|元)|{_START}(?P<year>\d{{4}})) ?[年년]"
    r" ?(?P<month>\d\d?) ?[月월] ?(?P<day>\d\d?)(?!\d)(?: ?[日일号])?"
)
_YEAR_BEFORE_ERA = {"令和": 2018, "平成": 1988}
# Distinguishes a date from a bank sort code (09-15-28) or a version number (1.13.20).
_DATE_INDICATOR = re.compile(r"\d{4}|/|\d\d\.\d\d\.\d\d")
_UNPUNCTUATED_DATE = re.compile(
    r"\W*(?:(?P<first>\d{4}|\d\d?)[ \xa0](?P<second>\d\d?)[ \xa0](?P<third>\d{4}|\d\d)|(?P<digits>\d{8}|\d{6}))\W*"
)
_MONTH_NAME_DATES = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"{_START}{_DAY}{_SEPARATOR}(?:(?:de|of)\s)?{_MONTH}{_SEPARATOR}(?:del?\s)?{_YEAR}{_END}",
        rf"{_MONTH}{_SEPARATOR}{_DAY}(?!\d){_SEPARATOR}{_YEAR}{_END}",
        rf"{_START}(?P<year>\d{{4}}){_SEPARATOR}{_MONTH}{_SEPARATOR}{_DAY}{_END}",
    )
]


def find_dates(text: str) -> Iterator[Mention]:
    """Find the dates in a text.

    Args:
        text: The normalized text to search. A date without punctuation, such as `20180613`, must be its only content.

    Returns:
        Each valid date from left to right, with its value under each valid date order.
    """
    if len(text) < _MIN_DATE_LENGTH:  # as most single words are
        return iter(())
    mentions = []
    for match in _NUMERIC_DATE.finditer(text):
        mention = _parse_numeric_date(match.span(), *match.group("first", "second", "third"))
        if not _DATE_INDICATOR.search(match[0]):
            mention = mention._replace(implied_convention="")
        mentions.append(mention)

    for match in _EAST_ASIAN_DATE.finditer(text):
        if value := _parse_east_asian_date(match):
            mentions.append(Mention(*match.span(), {"named": value}))

    covered_offsets = {offset for mention in mentions for offset in range(mention.start, mention.end)}
    for pattern in _MONTH_NAME_DATES:
        for match in pattern.finditer(text):
            value = _parse_month_name_date(match)
            if value and covered_offsets.isdisjoint(range(*match.span())):
                covered_offsets.update(range(*match.span()))
                mentions.append(Mention(*match.span(), {"named": value}))

    if not mentions:
        mentions = _parse_unpunctuated_date(text)

    valid_mentions = [mention for mention in mentions if mention.values_by_convention]
    return iter(sorted(valid_mentions, key=lambda mention: mention.start))


def _parse_numeric_date(span: tuple[int, int], first: str, second: str, third: str) -> Mention:
    """Parse three numeric components under each date order."""
    dates_by_order = {
        "DMY": _create_date(year=third, month=second, day=first),
        "MDY": _create_date(year=third, month=first, day=second),
        "YMD": _create_date(year=first, month=second, day=third),
    }
    values_by_convention: dict[str, Value] = {order: value for order, value in dates_by_order.items() if value}
    year_last_orders = [order for order in values_by_convention if order != "YMD"]
    implied_convention = year_last_orders[0] if len(year_last_orders) == 1 else ""
    return Mention(*span, values_by_convention, implied_convention)


def _parse_month_name_date(match: re.Match[str]) -> date | None:
    month_number = _load_month_numbers().get(normalize_text(match["month"]))
    if month_number is None:
        return None
    return _create_date(year=match["year"].lstrip("'’"), month=month_number, day=match["day"])


def _parse_east_asian_date(match: re.Match[str]) -> date | None:
    year = match["year"]
    if match["era"]:
        year = str(_YEAR_BEFORE_ERA[match["era"]] + int(match["era_year"].replace("元", "1")))
    return _create_date(year=year, month=match["month"], day=match["day"])


def _parse_unpunctuated_date(text: str) -> list[Mention]:
    """Parse all of `text` as `13 06 2018` or `20180613`. The result has at most one element."""
    match = _UNPUNCTUATED_DATE.fullmatch(text)
    if match is None:
        return []
    if match["digits"]:
        return [_parse_compact_date(match.span("digits"), match["digits"])]
    return [_parse_numeric_date(match.span(), *match.group("first", "second", "third"))]


def _parse_compact_date(span: tuple[int, int], digits: str) -> Mention:
    """Parse `20180613` or `130618`. Other numbers have the same form, so the mention implies no convention."""
    values_by_convention = _parse_numeric_date(span, digits[:2], digits[2:4], digits[4:]).values_by_convention
    year_first_date = _create_date(year=digits[:-4], month=digits[-4:-2], day=digits[-2:])
    if year_first_date:
        convention = "compact" if len(digits) == 8 else "YMD"
        values_by_convention[convention] = year_first_date
    return Mention(*span, values_by_convention)


def _create_date(year: str, month: str | int, day: str) -> date | None:
    """Return the date with these components, or None if they are invalid."""
    if len(year) < 2 or len(day) > 2:
        return None
    full_year = int(year)
    if len(year) != 4:
        full_year = _PIVOT_YEAR + (full_year - _PIVOT_YEAR) % 100
    if full_year not in _VALID_YEARS:
        return None
    try:
        return date(full_year, int(month), int(day))
    except ValueError:
        return None


@cache
def _load_month_numbers() -> dict[str, int]:
    """Return the month number for each normalized month name."""
    month_numbers = {
        normalize_text(name): number
        for locale in _LOCALES.split()
        for width in ("wide", "abbreviated")
        for number, name in get_month_names(width, locale=locale).items()
    }
    return month_numbers | _EXTRA_MONTH_NUMBERS
