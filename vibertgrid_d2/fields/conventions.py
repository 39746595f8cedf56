"""Disambiguation of values such as `03/04/2020` or `1,234` by date order and decimal mark."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol

from vibertgrid_d2.fields.amounts import DECIMAL_MARKS, find_amounts
from vibertgrid_d2.fields.dates import DATE_ORDERS, find_dates
from vibertgrid_d2.fields.mention import Mention, Value
from vibertgrid_d2.fields.schema import AMOUNT, DATE

FINDERS = {AMOUNT: find_amounts, DATE: find_dates}
_MIN_AGREEMENT = 0.9  # below 1 because times and version numbers also parse as amounts


class ValueFilter(Protocol):
    """Conventions that narrow down the values of a mention."""

    def get_possible_values(self, mention: Mention) -> set[Value]:
        """Return the allowed values of `mention`."""


class Conventions(NamedTuple):
    """The value formats of a dataset or a config.

    Attributes:
        date_order: One of `DATE_ORDERS`, or empty if unknown.
        decimal_mark: One of `DECIMAL_MARKS`, or empty if unknown.
    """

    date_order: str = ""
    decimal_mark: str = ""

    @classmethod
    def infer_from_counts(
        cls, counts: Counter[str], min_count: int = 1, min_agreement: float = _MIN_AGREEMENT
    ) -> "Conventions":
        """Select the majority date order and decimal mark.

        Args:
            counts: The number of mentions that imply each convention.
            min_count: The minimum count of a selected convention.
            min_agreement: Its minimum fraction of all date order counts, or of all decimal mark counts.

        Returns:
            The conventions. One that misses either minimum is unknown.
        """

        def select_majority(options: Sequence[str]) -> str:
            most_frequent = max(options, key=lambda option: counts[option])
            total_count = sum(counts[option] for option in options)
            required_count = max(min_count, min_agreement * total_count)
            return most_frequent if counts[most_frequent] >= required_count else ""

        return cls(select_majority(DATE_ORDERS), select_majority(DECIMAL_MARKS))

    def with_fallback(self, fallback: "Conventions") -> "Conventions":
        """Return a copy in which each unknown convention is taken from `fallback`."""
        return Conventions(self.date_order or fallback.date_order, self.decimal_mark or fallback.decimal_mark)

    def get_possible_values(self, mention: Mention) -> set[Value]:
        """Return the values of `mention` that these conventions allow. More than one means that it is ambiguous."""
        values_by_convention = mention.values_by_convention
        for convention in (self.date_order, self.decimal_mark):
            if convention in values_by_convention:
                return {values_by_convention[convention]}
        # A leading two-digit year requires date_order "YMD", unless no other order gives a valid date.
        non_ymd_values = {value for convention, value in values_by_convention.items() if convention != "YMD"}
        return non_ymd_values or mention.values


def count_conventions(texts: Iterable[str], kinds: Iterable[str] = tuple(FINDERS)) -> Counter[str]:
    """Count the mentions that imply each convention.

    Args:
        texts: The texts to search.
        kinds: The field kinds to search for.

    Returns:
        The counts by convention. Mentions that imply none are counted under the empty string.
    """
    counts: Counter[str] = Counter()
    for text in texts:
        for kind in kinds:
            counts.update(mention.implied_convention for mention in FINDERS[kind](text))
    return counts


def resolve_value(mention: Mention, conventions: ValueFilter) -> tuple[Value | None, str | None]:
    """Resolve a mention to a single value.

    Args:
        mention: An amount or a date.
        conventions: The conventions of its document.

    Returns:
        `(value, None)`, or `(None, reason)` if the mention is misread or ambiguous. The reason is part of the output
        format.
    """
    if not mention.values_by_convention:
        return None, mention.reason
    values = conventions.get_possible_values(mention)
    if len(values) == 1:
        return values.pop(), None
    is_amount = set(mention.values_by_convention) <= set(DECIMAL_MARKS)
    config_key = "DECIMAL_MARK" if is_amount else "DATE_ORDER"
    alternatives = " or ".join(sorted(map(str, values)))
    return None, f"ambiguous: {alternatives}; set VIBERTGRID.VALUES.{config_key}"
