"""Parsing of the ground truth values in dataset records."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from datetime import date, timedelta
from decimal import Decimal

from vibertgrid_d2.fields.conventions import FINDERS, Conventions, count_conventions
from vibertgrid_d2.fields.mention import Value
from vibertgrid_d2.fields.schema import AMOUNT, DATE, TEXT, FieldSpec

GroundTruthValue = str | Decimal | None  # a JSON number is a Decimal; None means that the document has no such field
Record = dict[str, GroundTruthValue]  # an omitted field is unlabeled

_OPTIONAL_TIME = re.compile(r"[T\s,]*(\d\d?:\d\d[\d:.]*\s?([AP]M|Z|[+-]\d\d:?\d\d)?)?", re.IGNORECASE)
_DECIMAL_FRACTION = re.compile(r"[.,]\d\d?(?!\d)")
_DIVISION_ERROR = "#DIV/0!"  # the only spreadsheet error value that contains a digit
_KIND_MAJORITY_FRACTION = 0.7

# How databases, spreadsheets, pandas and people write a missing value.
_PLACEHOLDER_PATTERN = re.compile(
    r"[-\u2010-\u2015\u2212]*|#?n/a|n\. ?a\.|\\N|(?-i:NULL|null|NaN|NaT)|[<(\[](null|na|none|blank|empty)[>)\]]"
    r"|not (applicable|available)",
    re.IGNORECASE,
)
_AMBIGUOUS_PLACEHOLDERS = frozenset({"na", "nan", "nil", "none", "null"})  # these are also names and words

_DATE_SERIAL_PATTERN = re.compile(r"([2-7]\d{4})([.,]\d+)?")  # 1954 to 2119; the fraction is the time of day
_DATE_SERIAL_EPOCH = date(1899, 12, 30)


def is_placeholder(text: str) -> bool:
    """Return whether the stripped `text` is empty or can only mean that a value is absent, as `n/a` does."""
    return _PLACEHOLDER_PATTERN.fullmatch(text) is not None


def is_ambiguous_placeholder(ground_truth: GroundTruthValue) -> bool:
    """Return whether `ground_truth` may be either a text or a placeholder, as `NA` and `None` may."""
    return isinstance(ground_truth, str) and ground_truth.lower() in _AMBIGUOUS_PLACEHOLDERS


def parse_date_serial(ground_truth: GroundTruthValue) -> date | None:
    """Return the date that a spreadsheet stores as the day count `ground_truth`, or None if it is no such number."""
    match = _DATE_SERIAL_PATTERN.fullmatch(str(ground_truth))
    return _DATE_SERIAL_EPOCH + timedelta(days=int(match[1])) if match else None


def parse_ground_truth(ground_truth: GroundTruthValue, kind: str, conventions: Conventions) -> set[Value]:
    """Parse a record's amount or date.

    Args:
        ground_truth: The value in the record.
        kind: `AMOUNT` or `DATE`.
        conventions: The conventions of the records.

    Returns:
        The possible values: several if `ground_truth` is ambiguous, and none if it cannot be parsed.
    """
    if isinstance(ground_truth, Decimal) and kind == AMOUNT:
        return {ground_truth}
    if ground_truth == _DIVISION_ERROR:
        return set()
    mentions = list(FINDERS[kind](str(ground_truth)))
    if len(mentions) != 1:
        return set()
    return conventions.get_possible_values(mentions[0])


def infer_record_conventions(
    records: Iterable[Mapping[str, GroundTruthValue]], fields: Sequence[FieldSpec]
) -> Conventions:
    """Infer the conventions of the records, which may differ from those of the documents.

    Args:
        records: The ground truth values of each document, by field name.
        fields: The fields to inspect. Text fields are skipped.
    """
    counts: Counter[str] = Counter()
    for record in records:
        for name, kind in fields:
            ground_truth = record.get(name)
            if kind != TEXT and isinstance(ground_truth, str):
                counts += count_conventions([ground_truth], [kind])
    return Conventions.infer_from_counts(counts)


def infer_kind(values: Sequence[GroundTruthValue]) -> str:
    """Infer the kind of a field.

    Args:
        values: The field's ground truth values.

    Returns:
        `DATE` or `AMOUNT` if most values parse as that kind, otherwise `TEXT`. A field that has only integers is an
        identifier, so its kind is `TEXT`.
    """
    texts = [str(value) for value in values if value is not None]
    count_threshold = _KIND_MAJORITY_FRACTION * len(texts)
    dates = [text for text in texts if not text.isdigit() and _is_single_value(text, DATE)]
    if len(dates) > count_threshold:
        return DATE
    amounts = [text for text in texts if _is_single_value(text, AMOUNT)]
    if len(amounts) > count_threshold and any(_DECIMAL_FRACTION.search(text) for text in amounts):
        return AMOUNT
    return TEXT


def _is_single_value(text: str, kind: str) -> bool:
    """Return whether `text` is one value of `kind`, optionally followed by a time."""
    mention = next(FINDERS[kind](text), None)
    if mention is None or mention.start != 0:
        return False
    return _OPTIONAL_TIME.fullmatch(text[mention.end :]) is not None
