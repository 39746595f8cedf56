"""Inference of one document's date order and decimal mark from its text."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import NamedTuple

from vibertgrid_d2.fields import locales
from vibertgrid_d2.fields.amounts import find_implied_decimal_marks
from vibertgrid_d2.fields.conventions import Conventions
from vibertgrid_d2.fields.dates import DATE_ORDERS, find_dates
from vibertgrid_d2.fields.mention import Mention, Value

_YEAR_LAST_ORDERS = frozenset({"DMY", "MDY"})
_MAX_DATES = 64  # distinct dates that are kept per document
# An order is rejected if it spreads the dates over a long period, and the other order over a short one.
_MAX_PLAUSIBLE_DAYS = 62
_MIN_IMPLAUSIBLE_DAYS = 110
_MIN_DECIMAL_COMMA_COUNT = 2
_DOTTED_DATE = re.compile(r"\d\d?\. ?\d\d?\. ?\d{4}|\d\d\.\d\d\.\d\d")
_YEAR_LAST_DATE = re.compile(r"\d\d?\D{1,3}\d\d?\D{1,3}\d{4}")


class DocumentConventions(NamedTuple):
    """The value formats that remain possible in one document.

    Attributes:
        date_orders: Sets of date orders, most trusted first. Each narrows down the readings that the earlier ones left.
        decimal_mark: One of `DECIMAL_MARKS`, or empty if unknown.
    """

    date_orders: tuple[frozenset[str], ...]
    decimal_mark: str

    def get_possible_values(self, mention: Mention) -> set[Value]:
        """Return the values of `mention` that these conventions allow. More than one means that it is ambiguous."""
        readings = mention.values_by_convention
        if self.decimal_mark in readings:
            return {readings[self.decimal_mark]}
        for orders in self.date_orders:
            readings = {order: value for order, value in readings.items() if order in orders} or readings
        return set(readings.values())


@dataclass
class DocumentEvidence:
    """What the pages of a document show about its conventions. Its size does not depend on the number of pages.

    Attributes:
        counts: The number of mentions that imply each convention.
        cues: The results of `find_locale_cues`.
        dates: The day-first and the month-first value of each date. They are equal if it has only one.
        has_year_last_date: Whether a numeric date ends with a four-digit year.
    """

    counts: Counter[str] = field(default_factory=Counter)
    cues: set[str] = field(default_factory=set)
    dates: set[tuple[date, date]] = field(default_factory=set)
    has_year_last_date: bool = False

    def add_text(self, text: str) -> None:
        """Add the evidence of one page.

        Args:
            text: The normalized text of the page, with a newline after each phrase.
        """
        self.counts.update(find_implied_decimal_marks(text))
        self.cues |= locales.find_locale_cues(text)
        mentions = list(find_dates(text))
        self.counts.update(mention.implied_convention for mention in mentions)
        self._add_dates(filter(None, map(_get_year_last_values, mentions)))
        for mention in mentions:
            if _DOTTED_DATE.fullmatch(text, mention.start, mention.end):
                self.cues.add(locales.DAY_FIRST_HINT)
            if _YEAR_LAST_DATE.fullmatch(text, mention.start, mention.end):
                self.has_year_last_date = True

    def merge(self, other: "DocumentEvidence") -> None:
        """Add the evidence of other pages.

        Args:
            other: The evidence to add. It is not modified.
        """
        self.counts += other.counts
        self.cues |= other.cues
        self._add_dates(other.dates)
        self.has_year_last_date |= other.has_year_last_date

    def infer_conventions(self, fallback: Conventions, configured_date_order: str = "") -> DocumentConventions:
        """Rank the evidence.

        The date order comes from the first of these that decides it: unambiguous dates; countries, currencies and
        languages; `configured_date_order`; the period that the dates span; hints; and `fallback`. The last two do not
        apply to a document whose evidence conflicts.

        Args:
            fallback: The conventions for a document without evidence.
            configured_date_order: The date order that the user set, or empty.
        """
        observed = Conventions.infer_from_counts(self.counts)
        locale_orders = self._infer_locale_orders()
        if not observed.date_order and self.counts["DMY"] and self.counts["MDY"]:
            locale_orders = frozenset()

        ranking = [
            self._get_admissible_orders(locale_orders, configured_date_order or fallback.date_order),
            _exclude_opposite(observed.date_order),
            frozenset() if locale_orders == {"YMD"} else locale_orders,
            frozenset({configured_date_order}),
            _exclude_opposite(self._infer_order_from_period()),
        ]
        if locale_orders:
            ranking += [_exclude_opposite(self._infer_order_from_hints()), frozenset({fallback.date_order})]
        return DocumentConventions(tuple(ranking), observed.decimal_mark or fallback.decimal_mark)

    def _add_dates(self, dates: Iterable[tuple[date, date]]) -> None:
        """Keep the `_MAX_DATES` earliest dates, which do not depend on the order of the pages."""
        self.dates = set(sorted(self.dates.union(dates))[:_MAX_DATES])

    def _infer_locale_orders(self) -> frozenset[str]:
        """Return the orders that all cues allow: every order without cues, and none if they conflict."""
        cues = self.cues - locales.HINTS
        if not cues and locales.US_STATE_HINT in self.cues and self.cues & {locales.US_HINT, locales.DOLLAR_HINT}:
            cues = {"US"}
        if "CA" in cues:  # French receipts from Canada have either order
            cues.discard(locales.DAY_FIRST_LANGUAGE)
        order_sets = set(filter(None, map(locales.get_date_orders, cues)))
        if _YEAR_LAST_ORDERS in order_sets and len(order_sets) > 1:  # a second country does not decide a mixed one
            return frozenset()
        orders = frozenset(DATE_ORDERS).intersection(*order_sets)
        # A US document may name a foreign product, or have bilingual captions.
        if "MDY" not in orders and self._has_us_hint and locales.DOLLAR_HINT in self.cues:
            return frozenset()
        return orders

    @property
    def _has_us_hint(self) -> bool:
        return bool(self.cues & {locales.US_HINT, locales.US_STATE_HINT})

    def _get_admissible_orders(self, locale_orders: frozenset[str], default_order: str) -> frozenset[str]:
        """Decide whether a date such as `18/06/13` starts with its year, which no other date can rule out."""
        has_locale = 0 < len(locale_orders) < len(DATE_ORDERS)
        if not has_locale or locale_orders == _YEAR_LAST_ORDERS:
            return frozenset({"YMD"}) if default_order == "YMD" else _YEAR_LAST_ORDERS
        if "YMD" not in locale_orders:
            return _YEAR_LAST_ORDERS
        if default_order == "YMD":
            return frozenset({"YMD"})
        if self.has_year_last_date:
            return _YEAR_LAST_ORDERS
        # An English invoice from a year-first country may have any order.
        return frozenset({"YMD"} if locales.YEAR_FIRST_LANGUAGE in self.cues else DATE_ORDERS)

    def _infer_order_from_period(self) -> str:
        """Return the only order under which the dates are close to each other, or an empty string."""
        if not 1 < len(self.dates) < _MAX_DATES:
            return ""
        dates_by_order = dict(zip(("DMY", "MDY"), zip(*self.dates, strict=True), strict=True))
        day_counts = {order: (max(dates) - min(dates)).days for order, dates in dates_by_order.items()}
        short_order, long_order = sorted(day_counts, key=day_counts.__getitem__)
        if day_counts[short_order] == 0 and day_counts[long_order] > 0:  # one date in two formats
            return short_order
        if day_counts[short_order] > _MAX_PLAUSIBLE_DAYS or day_counts[long_order] < _MIN_IMPLAUSIBLE_DAYS:
            return ""
        return "" if _is_billing_period(dates_by_order[long_order]) else short_order

    def _infer_order_from_hints(self) -> str:
        """Return the order on which the hints agree, or an empty string."""
        # No country that uses a decimal comma puts the month first.
        decimal_mark = Conventions.infer_from_counts(self.counts, _MIN_DECIMAL_COMMA_COUNT).decimal_mark
        if decimal_mark == ",":
            return "DMY"
        if "CA" in self.cues:
            return ""
        has_dollar = locales.DOLLAR_HINT in self.cues
        if locales.DAY_FIRST_HINT in self.cues:
            return "" if self._has_us_hint or has_dollar else "DMY"
        return "MDY" if self._has_us_hint and has_dollar else ""


def _is_billing_period(dates: Sequence[date]) -> bool:
    """Return whether `dates` are all the first of a month, or whole quarters apart, as 01/01 and 01/07 may be."""
    days = {value.day for value in dates}
    return days == {1} or (len(days) == 1 and len({value.month % 3 for value in dates}) == 1)


def _exclude_opposite(order: str) -> frozenset[str]:
    """Return the orders that evidence for a year-last `order` leaves possible. Empty if `order` is empty."""
    return frozenset({order, "YMD"} if order else ())


def _get_year_last_values(mention: Mention) -> tuple[date, date] | None:
    """Return the day-first and the month-first value. A date with a single value has it under both orders."""
    readings = mention.values_by_convention
    day_first = readings.get("DMY") or readings.get("MDY") or next(iter(readings.values()))
    month_first = readings.get("MDY", day_first)
    if isinstance(day_first, date) and isinstance(month_first, date):
        return day_first, month_first
    return None
