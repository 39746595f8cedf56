"""Resumption of a batch extraction from its partial output file."""

import csv
import errno
import io
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from vibertgrid_d2.inference.jobs import Job
from vibertgrid_d2.inference.writers import CSV_ENCODING, build_csv_header, create_csv_writer, is_csv
from vibertgrid_d2.postprocessing.postprocessor import Postprocessor
from vibertgrid_d2.utils.errors import InputError, prefix_errors
from vibertgrid_d2.utils.file_io import open_atomically

_JSON_RESULT_PREFIX = '{"file": '
_CSV_ERROR_AND_MODEL_COLUMNS = slice(-4, -2)  # counted from the end, because a field may be named `error` or `model`
_TRANSIENT_ERROR_SUFFIXES = (*map(os.strerror, errno.errorcode), "of wall-clock time", "out of memory")


class _Line(NamedTuple):
    """A logical line of the output file. A CSV row with a line break in a cell spans several physical lines."""

    number: int  # of its last physical line
    text: str
    raw_bytes: bytes  # including the line terminator
    end_offset: int  # in bytes, excluding the line terminator
    is_terminated: bool


class _Record(NamedTuple):
    """A complete result in the output file, or the CSV header."""

    line: _Line
    file_name: str | None = None  # None for the CSV header
    error: str = ""
    model_id: str = ""


def prepare_resume(output_path: Path, jobs: Sequence[Job], postprocessor: Postprocessor) -> tuple[list[Job], int]:
    """Find the jobs that have no result in the output file.

    A truncated last line is removed from the file, and so are the I/O errors of the documents that are tried again.

    Args:
        output_path: The output file of the interrupted run. It need not exist.
        jobs: All jobs.
        postprocessor: Defines the model, fields and CSV columns that the file must have.

    Returns:
        The remaining jobs, and the number of error results in the file.

    Raises:
        InputError: The file has other content, or was written from another working directory. It is not modified.
    """
    if not output_path.is_file():
        return list(jobs), 0
    read_records = _read_csv_records if is_csv(output_path) else _read_json_records
    job_paths = {_normalize_path(str(job.document_path)) for job in jobs}
    completed_paths = set()
    retried_line_numbers = set()
    error_count = 0
    end_offset = 0
    with prefix_errors(output_path):
        _check_working_directory(output_path)
        for record in read_records(output_path, postprocessor):
            end_offset = record.line.end_offset
            if record.file_name is None:
                continue
            path = _normalize_path(record.file_name)
            # The error of an unreadable directory names the directory, which is no job once it can be listed.
            is_input = path in job_paths or os.path.isdir(path)  # noqa: PTH112
            if is_input and _is_transient_error(record.error):
                retried_line_numbers.add(record.line.number)
                continue
            completed_paths.add(path)
            if record.error:
                error_count += 1
            else:
                _check_model(record, postprocessor.model_id)
        _truncate_output(output_path, end_offset)
        if retried_line_numbers:
            _remove_lines(output_path, retried_line_numbers)
    remaining_jobs = [job for job in jobs if _normalize_path(str(job.document_path)) not in completed_paths]
    return remaining_jobs, error_count


def save_working_directory(output_path: Path, jobs: Sequence[Job], is_resumed: bool) -> None:
    """Store the working directory in a hidden file next to the output, if any document path is relative.

    In another working directory, the relative paths in the output would refer to other documents.

    Args:
        output_path: The output file.
        jobs: The jobs of this run.
        is_resumed: Whether the output keeps earlier results, which may need an already stored directory.
    """
    if not output_path.is_file() or output_path.is_symlink():
        return
    origin_path = _get_origin_path(output_path)
    with prefix_errors(origin_path):
        if not all(job.document_path.is_absolute() for job in jobs):
            with open_atomically(origin_path) as file:
                file.write(bytes(Path.cwd()))
        elif not is_resumed:
            origin_path.unlink(missing_ok=True)


def _get_origin_path(output_path: Path) -> Path:
    """Return the path of the file that stores the working directory."""
    return output_path.with_name(f".{output_path.name}.origin")


def _check_working_directory(output_path: Path) -> None:
    origin_path = _get_origin_path(output_path)
    if not origin_path.is_file():
        return
    original_directory = Path(os.fsdecode(origin_path.read_bytes()))
    if original_directory != Path.cwd():
        raise InputError(
            f"its document paths are relative to {original_directory}; "
            f"resume from that directory, or delete {origin_path} if the directory has moved"
        )


def _is_transient_error(message: str) -> bool:
    """Return whether the error came from the operating system or an OCR engine, rather than the document's content."""
    return message.endswith(_TRANSIENT_ERROR_SUFFIXES) or "the OCR engine " in message


def _check_model(record: _Record, model_id: str) -> None:
    """Compare only the checksums, because the model directory may have been renamed."""
    if record.model_id.rpartition("@")[2] != model_id.rpartition("@")[2]:
        raise InputError(
            f"line {record.line.number} is from the model {record.model_id or 'of release 0.1.0'}, not {model_id}, "
            "so the file cannot be resumed; use the same model, or another output file"
        )


def _remove_lines(output_path: Path, line_numbers: set[int]) -> None:
    """Rewrite the output without the logical lines that end at `line_numbers`."""
    with output_path.open("rb") as source, open_atomically(output_path.resolve(), durable=True) as destination:
        os.fchmod(destination.fileno(), output_path.stat().st_mode)
        for line in _read_lines(source, has_quoted_cells=is_csv(output_path)):
            if line.number not in line_numbers:
                destination.write(line.raw_bytes)


def _truncate_output(output_path: Path, end_offset: int) -> None:
    with output_path.open("r+b") as file:
        file.seek(end_offset)
        if end_offset:  # an editor may have removed the last line terminator
            file.write(b"\r\n" if is_csv(output_path) else b"\n")
        file.truncate()


def _normalize_path(file_name: str) -> bytes:
    """Return a key that is equal for the relative, absolute and CSV-escaped forms of a path."""
    absolute_path = os.path.abspath(file_name.removeprefix("'"))  # noqa: PTH100
    return absolute_path.encode(errors="backslashreplace")


def _read_lines(file: io.BufferedReader, has_quoted_cells: bool) -> Iterator[_Line]:
    """Yield the logical lines that are not blank."""
    line = b""
    for line_number, physical_line in enumerate(file, start=1):
        line += physical_line
        has_line_break = line.endswith(b"\n")
        is_inside_cell = has_quoted_cells and line.count(b'"') % 2 == 1
        if is_inside_cell and has_line_break and file.peek(1):
            continue
        content = line.rstrip(b"\r\n")
        if content.strip():
            start_offset = file.tell() - len(line)
            yield _Line(
                number=line_number,
                text=content.decode("utf-8-sig", "replace"),
                raw_bytes=line,
                end_offset=start_offset + len(content),
                is_terminated=has_line_break and not is_inside_cell,
            )
        line = b""


def _read_json_records(output_path: Path, postprocessor: Postprocessor) -> Iterator[_Record]:
    field_names = {spec.name for spec in postprocessor.fields}
    with output_path.open("rb") as file:
        for line in _read_lines(file, has_quoted_cells=False):
            try:
                result = json.loads(line.text)
                matches_model = "error" in result or result["fields"].keys() <= field_names
                file_name = str(result["file"])
            except (ValueError, KeyError, TypeError, AttributeError):
                if _is_truncated_json_result(line):
                    return
                raise _build_format_error(line.number) from None
            if not matches_model:
                raise _build_format_error(line.number)
            yield _Record(line, file_name, str(result.get("error", "")), str(result.get("model", "")))


def _is_truncated_json_result(line: _Line) -> bool:
    line_prefix = line.text[: len(_JSON_RESULT_PREFIX)]
    return not line.is_terminated and _JSON_RESULT_PREFIX.startswith(line_prefix)


def _read_csv_records(output_path: Path, postprocessor: Postprocessor) -> Iterator[_Record]:
    header = build_csv_header(postprocessor)
    encoded_header = _encode_csv_header(postprocessor)
    with output_path.open("rb") as file:
        file_prefix = file.read(len(encoded_header) + 1)
        if encoded_header.startswith(file_prefix):  # the file ends inside or directly after the header
            return
        file.seek(0)
        for row_index, line in enumerate(_read_lines(file, has_quoted_cells=True)):
            cells = next(csv.reader([line.text]))
            if row_index == 0:
                if cells != header:
                    raise _build_format_error(line.number)
                yield _Record(line)
            elif _is_truncated_csv_row(line, len(cells), len(header)):
                return
            elif len(cells) != len(header):
                raise _build_format_error(line.number)
            else:
                yield _Record(line, cells[0], *cells[_CSV_ERROR_AND_MODEL_COLUMNS])


def _encode_csv_header(postprocessor: Postprocessor) -> bytes:
    buffer = io.StringIO()
    create_csv_writer(buffer, postprocessor, write_header=True)
    return buffer.getvalue().encode(CSV_ENCODING)


def _is_truncated_csv_row(line: _Line, cell_count: int, column_count: int) -> bool:
    if line.is_terminated:
        return False
    ends_inside_cell = line.text.count('"') % 2 == 1
    # The writer quotes empty cells too. An unquoted row, as an editor may save it, can validly end with a comma.
    ends_before_cell = line.text.startswith('"') and line.text.endswith(",")
    return cell_count != column_count or ends_inside_cell or ends_before_cell


def _build_format_error(line_number: int) -> InputError:
    return InputError(
        f"line {line_number} does not match the output format of `extract` for this model and its settings, "
        "so the file cannot be resumed"
    )
