"""Parsers for Tesseract TSV, CSV words files and SROIE text files."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import islice

from vibertgrid_d2.io.formats.common import (
    WordsByPage,
    check_word_count,
    infer_text_angle,
    merge_responses,
)
from vibertgrid_d2.io.page_words import PageWords
from vibertgrid_d2.structures import BACKGROUND, Word
from vibertgrid_d2.utils import limits
from vibertgrid_d2.utils.errors import InputError, prefix_errors
from vibertgrid_d2.utils.file_io import SPREADSHEET_DELIMITERS, iterate_lines, iterate_rows

_SROIE_LINE_PATTERN = re.compile(r"(?P<coordinates>(?:\s*-?\d+(?:\.\d+)?\s*,){8})(?P<text>.*)")
_AMBIGUOUS_NUMBER_PATTERN = re.compile(r"[1-9]\d{0,2},\d{3}")
_BIO_PREFIX_PATTERN = re.compile(r"^[BIES]-")
_XYWH_COLUMNS = (("left", "top", "width", "height"), ("x", "y", "width", "height"), ("x", "y", "w", "h"))
_CORNER_COLUMNS = (
    ("x1", "y1", "x2", "y2", "x3", "y3", "x4", "y4"),
    ("left", "top", "right", "bottom"),
    ("x0", "y0", "x1", "y1"),
    ("x1", "y1", "x2", "y2"),
    ("xmin", "ymin", "xmax", "ymax"),
)
_TESSERACT_PAGE_LEVEL = 1
_TESSERACT_WORD_LEVEL = 5
_TESSERACT_BLANK_CONFIDENCES = ("-1", "95", "95.000000")  # of a row whose text is empty or a space
_MAX_TITLE_ROW_COUNT = 100
_MAX_LINE_LENGTH = 1_000_000
# In a quoted cell, this is the start of another row.
_MERGED_ROW_PATTERN = re.compile(r"\n.*?(?:[,;\t|] ?-?[\d.]{1,20}){3}")


def parse_delimited(text: str) -> WordsByPage:
    """Return the words of a delimited text file by page number.

    Args:
        text: The content of the file, which must not be blank. In a CSV file, rows above the header are skipped.

    Raises:
        InputError: The file has no header, is truncated or exceeds a size limit, or a row is malformed.
    """
    limits.check_limit(max(text.count("\n"), text.count("\r")), limits.LINES_PER_WORDS_FILE, "lines in a words file")
    limits.check_limit(max(map(len, iterate_lines(text))), _MAX_LINE_LENGTH, "characters in a line")
    ends_with_newline = text.endswith(("\n", "\r"))
    _, first_line = next(_iterate_nonblank_lines(text))
    if _SROIE_LINE_PATTERN.fullmatch(first_line):
        return _parse_sroie(_iterate_nonblank_lines(text))
    if first_line.startswith("level\tpage_num"):
        # Tesseract does not escape quotation marks, so a CSV reader would merge the rows that follow one.
        rows = ((line_number, line.split("\t")) for line_number, line in _iterate_nonblank_lines(text))
        return _parse_rows(next(rows)[1], rows, ends_with_newline)
    for delimiter in SPREADSHEET_DELIMITERS:
        numbered_rows = iterate_rows(text, delimiter)
        if header_cells := _skip_to_header(numbered_rows):
            return _parse_rows(header_cells, numbered_rows, ends_with_newline)
    raise InputError(
        "no header row with the columns left, top, width, height and text; "
        "if this is not a words file, rename or move it"
    )


def _iterate_nonblank_lines(text: str) -> Iterator[tuple[int, str]]:
    return ((line_number, line) for line_number, line in enumerate(iterate_lines(text), start=1) if line.strip())


def _skip_to_header(numbered_rows: Iterator[tuple[int, list[str]]]) -> list[str] | None:
    """Consume the rows up to the header, and return its cells, or None if there is no header."""
    with suppress(InputError):  # the wrong delimiter can make a valid file malformed
        for _, cells in islice(numbered_rows, _MAX_TITLE_ROW_COUNT + 1):
            if _find_box_columns(_normalize_header(cells)):
                return cells
    return None


def _parse_sroie(numbered_lines: Iterable[tuple[int, str]]) -> WordsByPage:
    words = []
    for line_number, line in numbered_lines:
        match = _SROIE_LINE_PATTERN.fullmatch(line)
        if not match:
            raise InputError(f"line {line_number}: expected eight coordinates followed by text")
        coordinates = match["coordinates"].removesuffix(",").split(",")
        words.append(Word.from_box(match["text"], coordinates))
        check_word_count(words)
    return {1: PageWords(words)}


def _normalize_header(cells: list[str]) -> list[str]:
    return ["_".join(cell.lower().split()) for cell in cells]


def _find_box_columns(header: list[str]) -> tuple[str, ...]:
    """Return the names of the coordinate columns, or () if `header` lacks them or the `text` column."""
    for columns in _XYWH_COLUMNS + _CORNER_COLUMNS:
        if {*columns, "text"} <= set(header):
            return columns
    return ()


def _parse_rows(
    header_cells: list[str], numbered_rows: Iterable[tuple[int, list[str]]], ends_with_newline: bool
) -> WordsByPage:
    """Parse the `(line_number, cells)` pairs that follow the header."""
    header = _normalize_header(header_cells)
    box_columns = _find_box_columns(header)
    if not box_columns:
        raise InputError("the header lacks one of the columns left, top, width, height and text")
    for column in (*box_columns, "text", "label", "page"):
        if header.count(column) > 1:
            raise InputError(f"duplicate column {column!r}")

    outputs: list[WordsByPage] = [{}]  # several if the outputs of Tesseract for single pages were concatenated
    row: dict[str, str] = {}
    for line_number, cells in numbered_rows:
        if cells == header_cells:
            continue
        with prefix_errors(f"line {line_number}"):
            row = _build_row(header, cells)
            _add_row(outputs, row, box_columns)
    if row:
        _check_last_row(row, header, ends_with_newline)
    words_by_page = merge_responses(outputs)
    if "page_num" not in header:  # only Tesseract's rows are known to be in reading order
        return words_by_page
    return {page_number: infer_text_angle(page_words) for page_number, page_words in words_by_page.items()}


def _build_row(header: list[str], cells: list[str]) -> dict[str, str]:
    if any(cells[len(header) :]):
        raise InputError(
            f"the row has {len(cells)} cells, but the header has {len(header)} columns; "
            "quote text that contains the delimiter"
        )
    row = dict(zip(header, cells, strict=False))
    if _MERGED_ROW_PATTERN.search(row.get("text", "")):
        raise InputError('the text contains other rows; write a quotation mark in a quoted cell as ""')
    return row


def _add_row(outputs: list[WordsByPage], row: dict[str, str], box_columns: tuple[str, ...]) -> None:
    box = _parse_box(row, box_columns)
    page_number = _parse_page_number(row)
    level = _parse_level(row)
    if level == _TESSERACT_PAGE_LEVEL:
        earlier_page = outputs[-1].get(page_number)
        if earlier_page and earlier_page.size:
            outputs.append({})
        earlier_words = outputs[-1].get(page_number, PageWords([])).words  # a spreadsheet may have sorted the rows
        outputs[-1][page_number] = PageWords(earlier_words, size=(box[2], box[3]))
    elif level == _TESSERACT_WORD_LEVEL:
        labels = _parse_labels(row["label"]) if "label" in row else ()
        words = outputs[-1].setdefault(page_number, PageWords([])).words
        words.append(Word.from_box(row.get("text", ""), box, labels))
        check_word_count(words)


def _check_last_row(row: dict[str, str], header: list[str], ends_with_newline: bool) -> None:
    """Raise `InputError` if the last row shows that the file is truncated."""
    if _TESSERACT_PAGE_LEVEL < _parse_level(row) < _TESSERACT_WORD_LEVEL:
        raise InputError("the file is truncated: its last row starts a block, paragraph or line that has no words")
    missing_columns = [column for column in header if column and column not in row]
    is_stripped_blank_row = row.get("conf") in _TESSERACT_BLANK_CONFIDENCES
    if missing_columns and not ends_with_newline and not is_stripped_blank_row:
        raise InputError(f"the file is truncated: its last row ends before the column {missing_columns[0]!r}")


def _parse_level(row: dict[str, str]) -> float:
    is_tesseract_row = "page_num" in row and "level" in row
    return _parse_number(row, "level") if is_tesseract_row else _TESSERACT_WORD_LEVEL


def _parse_box(row: dict[str, str], box_columns: tuple[str, ...]) -> list[float]:
    """Return the coordinates of two or four corners."""
    coordinates = [_parse_number(row, column) for column in box_columns]
    if box_columns in _XYWH_COLUMNS:
        left, top, width, height = coordinates
        return [left, top, left + width, top + height]
    return coordinates


def _parse_number(row: dict[str, str], column: str) -> float:
    if column not in row:
        raise InputError(f"the row ends before the column {column!r}; the file may be truncated")
    cell = row[column]
    if "," in cell and _AMBIGUOUS_NUMBER_PATTERN.fullmatch(cell):
        raise InputError(
            f"{column} is {cell!r}, whose comma may be a thousands or a decimal separator; write it without the comma"
        )
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        raise InputError(f"{column} must be a number, got {cell!r}") from None


def _parse_page_number(row: dict[str, str]) -> int:
    column = "page" if "page" in row else "page_num"
    if column not in row:
        return 1
    page_number = int(_parse_number(row, column))
    if page_number < 1:
        raise InputError(f"{column} must be at least 1, got {page_number}")
    return page_number


@lru_cache(maxsize=256)
def _parse_labels(cell: str) -> tuple[str, ...]:
    """Split `A|B` into labels and strip their BIO prefixes. An empty label means background."""
    labels = [_BIO_PREFIX_PATTERN.sub("", label.strip()) for label in cell.split("|")]
    return tuple(label or BACKGROUND for label in labels)
