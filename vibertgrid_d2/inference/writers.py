"""Output of results as JSON Lines or CSV."""

import csv
import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TextIO

from filelock import FileLock, Timeout
from tqdm import tqdm

from vibertgrid_d2.fields.schema import TEXT
from vibertgrid_d2.io.files import WORKBOOK_SUFFIXES
from vibertgrid_d2.output_schema import ExtractionResult, FieldResult, ReviewResult
from vibertgrid_d2.utils.errors import InputError, escape_unprintable, prefix_errors

if TYPE_CHECKING:  # `extract` imports this module before it starts a worker, so the import must be fast
    from vibertgrid_d2.postprocessing.postprocessor import Postprocessor

JsonWriter = Callable[[Mapping[str, Any]], None]
ResultWriter = Callable[[ExtractionResult], None]

CSV_ENCODING = "utf-8-sig"  # Excel reads a CSV as UTF-8 only if it starts with a byte order mark
_FORMULA_PREFIX_PATTERN = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")
# Text that a spreadsheet converts to a number or a date, and thereby changes.
_AUTO_CONVERTED_PATTERN = re.compile(
    r"0\d+"  # leading zeros: 00123
    r"|\d{12,}"  # long integers, which are rounded
    r"|(?!\d+$)[\d\s.,:/%()-]*\d[\d\s.,:/%()-]*"  # digits with separators: 3/4, 2020-01
    r"|[\d.]+E[+-]?\d+"  # scientific notation: 1E5
    r"|[A-Z]{3}[- ]?\d{1,4}",  # month and year: MAR-20
    re.IGNORECASE,
)


class _FieldColumn(NamedTuple):
    """A CSV column that contains one key of a `FieldResult`."""

    title: str
    field_name: str
    json_key: Literal["text", "value", "text_as_read", "confidence", "accepted"]


def is_csv(output_path: Path | None) -> bool:
    """Return whether the output format is CSV.

    Args:
        output_path: The output file, or None for standard output.
    """
    return output_path is not None and output_path.suffix.lower() == ".csv"


def check_output_path(output_path: Path | None, input_paths: Iterable[Path | None]) -> None:
    """Raise an `InputError` if the output is a workbook or would overwrite an input.

    Args:
        output_path: The output file, or None for standard output.
        input_paths: The files that the command reads. None entries are ignored.
    """
    if output_path is None:
        return
    if output_path.suffix.lower() in WORKBOOK_SUFFIXES:
        raise InputError(f"{output_path}: workbook output is not supported; specify a .csv or .jsonl file")
    if not output_path.is_file():
        return
    for input_path in input_paths:
        if input_path and input_path.exists() and output_path.samefile(input_path):
            raise InputError(f"{output_path} is one of the inputs; specify another output file")


def check_output_absent(output_path: Path | None, suggested_flags: str = "--overwrite") -> None:
    """Raise an `InputError` if the output file exists and is not empty.

    Args:
        output_path: The output file, or None for standard output.
        suggested_flags: The command-line flags that the error message suggests.
    """
    if output_path and output_path.is_file() and output_path.stat().st_size > 0:
        raise InputError(f"{output_path} already exists; specify another output file, or pass {suggested_flags}")


@contextmanager
def lock_output(output_path: Path | None) -> Iterator[None]:
    """Hold an exclusive lock on the output, or raise `InputError` if another command holds it.

    Args:
        output_path: The output file. Standard output, which is None, and devices are not locked.
    """
    if output_path is None or (output_path.exists() and not output_path.is_file()):
        yield
        return
    resolved_path = output_path.resolve()
    lock = FileLock(resolved_path.with_name(f".{resolved_path.name}.lock"))
    with prefix_errors(output_path):
        resolved_path.parent.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise InputError("another command is writing this file; wait for it, or name another output file") from None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def open_result_writer(
    output_path: Path | None, postprocessor: "Postprocessor", append: bool = False
) -> Iterator[ResultWriter]:
    """Open the output for extraction results. Each one is flushed, so an interrupted run keeps those it has written.

    Args:
        output_path: The output file, or None for standard output. The suffix `.csv` selects CSV instead of JSON Lines.
        postprocessor: Defines the CSV columns.
        append: Whether to append to an existing file.

    Yields:
        A function that writes one result.
    """
    if output_path is None or not is_csv(output_path):
        with open_json_writer(output_path, append) as write_json:
            yield write_json
        return
    has_header = append and output_path.is_file() and output_path.stat().st_size > 0
    with _open_output_file(output_path, CSV_ENCODING, append) as file:
        yield create_csv_writer(file, postprocessor, write_header=not has_header)


@contextmanager
def open_json_writer(output_path: Path | None, append: bool = False) -> Iterator[JsonWriter]:
    """Open a JSON Lines output.

    Args:
        output_path: The output file, or None for standard output.
        append: Whether to append to an existing file.

    Yields:
        A function that writes and flushes one JSON object.
    """
    if output_path is None:
        yield partial(_write_json_line, sys.stdout)
        return
    with _open_output_file(output_path, "utf-8", append) as file:
        yield partial(_write_json_line, file)


def write_with_progress[T: Mapping[str, Any]](
    results: Iterable[T], write_result: Callable[[T], None], result_count: int, unit: str
) -> int:
    """Write all results, with a progress bar and a message for each error result on standard error.

    Args:
        results: JSON objects with the key `file`, and with `error` if processing failed.
        write_result: Writes one result.
        result_count: The total for the progress bar.
        unit: The unit for the progress bar, such as "document".

    Returns:
        The number of error results.
    """
    error_count = 0
    for result in tqdm(results, total=result_count, unit=unit, mininterval=1):
        write_result(result)
        if "error" in result:
            error_count += 1
            tqdm.write(escape_unprintable(f"error: {result['file']}: {result['error']}"), file=sys.stderr)
    return error_count


def build_csv_header(postprocessor: "Postprocessor") -> list[str]:
    """Return the column titles of the CSV output.

    Args:
        postprocessor: Its fields, lexicons and confidence threshold define the columns.
    """
    field_titles = [_escape_cell(column.title) for column in _list_field_columns(postprocessor)]
    return ["file", "pages", *field_titles, "error", "model", "word_count", "review"]


def create_csv_writer(file: TextIO, postprocessor: "Postprocessor", write_header: bool) -> ResultWriter:
    """Return a function that writes and flushes one result as a CSV row.

    Args:
        file: The output, opened with `newline=""`.
        postprocessor: Defines the columns.
        write_header: Whether to write the header row first.
    """
    # Quoting every cell keeps a spreadsheet that splits at semicolons from starting a new cell inside a text.
    writer = csv.writer(file, quoting=csv.QUOTE_ALL)
    columns = _list_field_columns(postprocessor)

    def write_cells(cells: list[Any]) -> None:
        with _name_write_errors(file):
            writer.writerow(cells)
            file.flush()

    def write_row(result: ExtractionResult) -> None:
        file_cell = _escape_cell(result["file"] or "")
        if "error" in result:
            write_cells([file_cell, "", *["" for _ in columns], _escape_cell(result["error"]), "", "", ""])
            return
        field_cells = [_format_field_cell(result["fields"].get(column.field_name), column) for column in columns]
        review_cell = "; ".join(map(_format_review_item, result["review"]))
        model_cell = _escape_cell(result["model"])
        write_cells([file_cell, result["pages"], *field_cells, "", model_cell, result["word_count"], review_cell])

    if write_header:
        write_cells(build_csv_header(postprocessor))
    return write_row


def _format_review_item(item: ReviewResult) -> str:
    return f"{item['reason']} ({', '.join(item['fields'])})" if item["fields"] else item["reason"]


@contextmanager
def _open_output_file(output_path: Path, encoding: str, append: bool) -> Iterator[TextIO]:
    with prefix_errors(output_path):
        output_path.parent.mkdir(parents=True, exist_ok=True)
        file = output_path.open("a" if append else "w", encoding=encoding, errors="backslashreplace", newline="")
    try:
        yield file
    except BaseException:
        with suppress(OSError):  # on a full disk, closing repeats the failed write and would replace its error
            file.close()
        raise
    with prefix_errors(output_path):
        file.close()


@contextmanager
def _name_write_errors(file: TextIO) -> Iterator[None]:
    """Add the file name to an error such as a full disk, which has none."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"{file.name}: {error.strerror or error}") from error


def _write_json_line(file: TextIO, result: Mapping[str, Any]) -> None:
    line = json.dumps(result, ensure_ascii=False)
    supports_unicode = (file.encoding or "").lower().startswith("utf")
    if not line.isprintable() or not supports_unicode:
        line = json.dumps(result, ensure_ascii=True)
    with _name_write_errors(file):
        print(line, file=file, flush=True)


def _list_field_columns(postprocessor: "Postprocessor") -> list[_FieldColumn]:
    columns = []
    for name, kind in postprocessor.fields:
        if kind == TEXT:
            columns.append(_FieldColumn(name, name, "text"))
        else:
            columns.append(_FieldColumn(name, name, "value"))
            columns.append(_FieldColumn(f"{name} text", name, "text"))
        if name in postprocessor.lexicons:
            columns.append(_FieldColumn(f"{name} as read", name, "text_as_read"))
        columns.append(_FieldColumn(f"{name} confidence", name, "confidence"))
        if postprocessor.threshold is not None:
            columns.append(_FieldColumn(f"{name} accepted", name, "accepted"))
    return columns


def _format_field_cell(field: FieldResult | None, column: _FieldColumn) -> object:
    if field is None:
        return ""
    value = field.get(column.json_key)
    # A parsed value is not escaped, so that a spreadsheet converts it to a number or a date.
    if isinstance(value, str) and column.json_key != "value":
        return _escape_cell(value)
    return value


def _escape_cell(text: str) -> str:
    """Prefix an apostrophe if a spreadsheet would evaluate `text` as a formula or convert it to a number or a date."""
    if _FORMULA_PREFIX_PATTERN.match(text) or _AUTO_CONVERTED_PATTERN.fullmatch(text):
        return f"'{text}"
    return text
