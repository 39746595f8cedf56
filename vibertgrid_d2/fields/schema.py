"""Specification of the fields that a model extracts."""

from collections.abc import Iterable
from typing import NamedTuple

from vibertgrid_d2.utils.errors import InputError

TEXT = "text"
AMOUNT = "amount"
DATE = "date"


class FieldSpec(NamedTuple):
    """One field to extract.

    Attributes:
        name: The field's key in records and in the output.
        kind: `TEXT`, `AMOUNT` or `DATE`.
    """

    name: str
    kind: str = TEXT

    def __str__(self) -> str:
        """Return the entry that `parse_fields` parses to this field."""
        if self.kind == TEXT and ":" not in self.name:
            return self.name
        return f"{self.name}:{self.kind}"


def parse_fields(entries: Iterable[str]) -> list[FieldSpec]:
    """Parse the value of `VIBERTGRID.FIELDS`.

    Args:
        entries: Strings of the form `name`, `name:amount` or `name:date`.

    Raises:
        InputError: If an entry is malformed or a name is duplicated.
    """
    fields: list[FieldSpec] = []
    for entry in entries:
        field = _parse_field(str(entry))
        if not field.name or field.kind not in (TEXT, AMOUNT, DATE):
            raise InputError(f"VIBERTGRID.FIELDS: invalid entry {entry!r}; expected name, name:amount or name:date")
        if any(field.name == other.name for other in fields):
            raise InputError(f"VIBERTGRID.FIELDS: duplicate field name {field.name!r}")
        fields.append(field)
    return fields


def _parse_field(entry: str) -> FieldSpec:
    if ":" not in entry:
        return FieldSpec(entry.strip())
    name, kind = entry.rsplit(":", 1)
    return FieldSpec(name.strip(), kind.strip())
