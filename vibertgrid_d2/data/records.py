"""Readers of ground-truth records: one JSON file for each document, or one CSV file for many documents."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

from vibertgrid_d2.fields.ground_truth import GroundTruthValue, Record, is_placeholder
from vibertgrid_d2.io.files import DOCUMENT_SUFFIXES
from vibertgrid_d2.utils.errors import InputError
from vibertgrid_d2.utils.file_io import SPREADSHEET_DELIMITERS, iterate_rows, parse_json, read_text
from vibertgrid_d2.utils.unicode import normalize_unicode

_Rows = list[tuple[int, list[str]]]  # the line number and the cells of each row

# pandas converts a column of integer identifiers to floats if it has a missing value.
_FLOAT_IDENTIFIER_PATTERN = re.compile(r"\d{4,}\.0")
# A binary floating-point representation error, such as 4.1100000000000003 for 4.11.
_FLOAT_ERROR_PATTERN = re.compile(r"-?\d+\.\d*(0{8}|9{8})\d{1,3}")
# A spreadsheet's scientific notation, such as 1.23456E+03.
_SCIENTIFIC_NOTATION_PATTERN = re.compile(r"-?\d[.,]\d+[Ee][+-]\d\d")


class _NameColumn(NamedTuple):
    """A column that contains document names, in the table that one delimiter produces."""

    rows: _Rows
    column_index: int
    names: list[tuple[int, str]]  # the line number and the text of each cell that matches a document
    error: InputError | None  # the parse error that follows `rows`

    @property
    def sort_key(self) -> tuple[int, int]:
        """The weighted name count, then the width of the last row. A name with its extension counts twice."""
        weight = sum(2 if name.lower().endswith(DOCUMENT_SUFFIXES) else 1 for _, name in self.names)
        _, last_cells = self.rows[-1]
        return weight, len(last_cells)


def read_record(path: Path) -> Record:
    """Read the record of one document.

    Args:
        path: A JSON file with an object of field names and values.

    Raises:
        InputError: If the file is not a JSON object, or none of its members is a field value.
    """
    content = parse_json(read_text(path), exact_numbers=True)
    if not isinstance(content, dict):
        raise InputError("a record must be a JSON object of field names and values")
    record = clean_record(content)
    if content and not record:
        raise InputError('the record contains no string or number; use a flat object, such as {"TotalAmount": 9.5}')
    return record


def clean_record(content: dict[str, Any]) -> Record:
    """Normalize the names and values of a record.

    Args:
        content: Raw values by field name. Lists, dicts and booleans, such as line items, are not field values and
            are omitted.
    """
    return {
        name.strip(): _normalize_value(value)
        for name, value in content.items()
        if not isinstance(value, list | dict | bool)
    }


def _normalize_value(value: Any) -> GroundTruthValue:
    text = "" if value is None else normalize_unicode(str(value)).strip()
    if _FLOAT_IDENTIFIER_PATTERN.fullmatch(text):
        text = text.removesuffix(".0")
    elif _FLOAT_ERROR_PATTERN.fullmatch(text):
        text = str(round(float(text), 8))
    elif _SCIENTIFIC_NOTATION_PATTERN.fullmatch(text):
        return Decimal(format(Decimal(text.replace(",", ".")), "f"))
    if isinstance(value, int | float | Decimal):
        number = Decimal(text)
        return number if number.is_finite() else None  # pandas writes a missing value as NaN
    return None if is_placeholder(text) else text


def read_record_table(path: Path, is_document_name: Callable[[str], bool]) -> list[tuple[int, str, Record]] | None:
    """Read a table with one record in each row. The delimiter, the header and the name column are detected.

    Args:
        path: A CSV or TSV file, or a text file, which may be a table or prose.
        is_document_name: Returns whether the text of a cell matches a document of the dataset.

    Returns:
        The line number, the document name and the record of each row, or None if no column contains document names.

    Raises:
        InputError: If the table is malformed or its name column is ambiguous.
    """
    name_column = _find_name_column(read_text(path), is_document_name)
    if name_column is None or (path.suffix.lower() == ".txt" and _is_prose(name_column)):
        return None
    if name_column.error:
        raise name_column.error
    rows = name_column.rows
    name_index = name_column.column_index
    header_index = _find_header_index(rows, name_index, is_document_name)
    _, header = rows[header_index]
    for name, count in Counter(header).items():
        if name and count > 1:
            raise InputError(f"the header has a duplicate column {name!r}")

    field_names = _remove_cell(header, name_index)
    records = []
    for line_number, cells in rows[header_index + 1 :]:
        if any(cells[len(header) :]):
            raise InputError(
                f"line {line_number} has more cells than the header; quote the values that contain the delimiter"
            )
        if cells == header:
            continue
        values = _remove_cell(cells, name_index)
        content = {name: value for name, value in zip(field_names, values, strict=False) if name}
        records.append((line_number, _get_cell(cells, name_index), clean_record(content)))
    return records


def _find_name_column(text: str, is_document_name: Callable[[str], bool]) -> _NameColumn | None:
    """Find the delimiter and the column that match the most documents."""
    candidates = []
    for delimiter in SPREADSHEET_DELIMITERS:
        rows, error = _parse_rows(text, delimiter)
        names_by_column: dict[int, list[tuple[int, str]]] = defaultdict(list)
        for line_number, cells in rows:
            for column_index, cell in enumerate(cells):
                if len(cells) > 1 and is_document_name(cell):
                    names_by_column[column_index].append((line_number, cell))
        candidates += [_NameColumn(rows, index, names, error) for index, names in names_by_column.items()]
    if not candidates:
        return None

    best = max(candidates, key=lambda candidate: candidate.sort_key)
    for candidate in candidates:
        if candidate.rows is best.rows and candidate.names != best.names and candidate.sort_key == best.sort_key:
            raise InputError("two columns match the document names; write the file names with their extensions")
    return best


def _parse_rows(text: str, delimiter: str) -> tuple[_Rows, InputError | None]:
    """Return the rows up to the first error, and that error, which matters only if `delimiter` is the right one."""
    rows = []
    try:
        for row in iterate_rows(text, delimiter):
            rows.append(row)
    except InputError as error:
        return rows, error
    return rows, None


def _is_prose(name_column: _NameColumn) -> bool:
    """Return whether a text file merely mentions documents: in a table, most rows have several cells."""
    rows = name_column.rows
    first_name_line_number, _ = name_column.names[0]
    first_line_number, _ = rows[0]
    table_row_count = sum(len(cells) > 1 for _, cells in rows)
    return first_name_line_number == first_line_number or table_row_count <= len(rows) / 2


def _find_header_index(rows: _Rows, name_index: int, is_document_name: Callable[[str], bool]) -> int:
    """Select the header among the rows that precede the first record."""
    first_record_index = next(
        index for index, (_, cells) in enumerate(rows) if is_document_name(_get_cell(cells, name_index))
    )
    if first_record_index == 0:
        raise InputError("the first row must be a header with the field names")

    def get_sort_key(row_index: int) -> tuple[int, int]:
        # A title row has fewer non-empty cells than the header. The name column may have no heading.
        _, cells = rows[row_index]
        headings = [cell for cell in _remove_cell(cells, name_index) if cell]
        return len(headings), len(cells)

    return max(range(first_record_index), key=get_sort_key)


def _get_cell(cells: list[str], column_index: int) -> str:
    return cells[column_index] if column_index < len(cells) else ""


def _remove_cell(cells: list[str], column_index: int) -> list[str]:
    return cells[:column_index] + cells[column_index + 1 :]
