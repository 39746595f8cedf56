"""The parse result for an amount or a date in a text."""

from datetime import date
from decimal import Decimal
from typing import NamedTuple

Value = Decimal | date


class Mention(NamedTuple):
    """A span of text that contains an amount or a date, with all of its possible values.

    Attributes:
        start: The offset of the first character.
        end: The offset after the last character.
        values_by_convention: The value under each decimal mark or date order for which the text is valid. A date
            format that needs no date order has the key "named" or "compact".
        implied_convention: The convention that the text is evidence of, or empty.
        reason: Why there are no values, or empty.
    """

    start: int
    end: int
    values_by_convention: dict[str, Value]
    implied_convention: str = ""
    reason: str = ""

    @property
    def values(self) -> set[Value]:
        """The distinct values under all conventions."""
        return set(self.values_by_convention.values())
