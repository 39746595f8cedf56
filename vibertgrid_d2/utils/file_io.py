"""File utilities: atomic writes, directory listing, and the parsing of text, JSON and CSV."""

import csv
import hashlib
import json
import os
import re
import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from decimal import Decimal, InvalidOperation
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import platformdirs

from vibertgrid_d2.utils import limits
from vibertgrid_d2.utils.errors import InputError, prefix_errors

SPREADSHEET_DELIMITERS = ",;\t|"

_LINE_PATTERN = re.compile(r"(?!\Z)([^\r\n]*)(?:\r\n?|\n|\Z)")
_END_MARKER = "\ud800"  # a lone surrogate, which decoded text cannot contain


@contextmanager
def open_atomically(path: Path, durable: bool = False) -> Iterator[BinaryIO]:
    """Open a temporary file that is renamed to `path` on success, so that a crash leaves the previous file intact.

    Args:
        path: The destination. Missing parent directories are created.
        durable: Whether to call `fsync` before the rename, so that the guarantee also covers a power failure.

    Yields:
        The temporary file, open for binary writing.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial_path = _generate_partial_path(path)
    try:
        with partial_path.open("wb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial_path.replace(path)
    except OSError as error:
        error.filename = error.filename or str(path)  # a failed write, as on a full disk, names no file
        raise
    finally:
        partial_path.unlink(missing_ok=True)


@contextmanager
def create_directory_atomically(path: Path) -> Iterator[Path]:
    """Create a temporary directory that is renamed to `path` on success.

    Args:
        path: The destination.

    Yields:
        The temporary directory.

    Raises:
        FileExistsError: If `path` exists and is not an empty directory.
    """
    path = path.resolve()
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise FileExistsError("the path already exists; specify a new or empty directory")
    partial_path = _generate_partial_path(path)
    partial_path.mkdir(parents=True)
    try:
        yield partial_path
        partial_path.replace(path)
    finally:
        shutil.rmtree(partial_path, ignore_errors=True)


def _generate_partial_path(path: Path) -> Path:
    return path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")


def find_partial_files(directory: Path) -> list[Path]:
    """Find the temporary files of `open_atomically` that a killed process did not remove.

    Args:
        directory: The directory to search, without its subdirectories.
    """
    return [path for path in directory.glob(".*.partial") if path.is_file()]


def write_text(path: Path, text: str, durable: bool = False) -> None:
    """Write a UTF-8 text file atomically.

    Args:
        path: The destination.
        text: The file content.
        durable: See `open_atomically`.
    """
    with open_atomically(path, durable) as file:
        file.write(text.encode("utf-8"))


def get_cache_directory() -> Path:
    """Return `$VIBERTGRID_CACHE` or the user's cache directory, and create it if necessary."""
    directory = Path(os.environ.get("VIBERTGRID_CACHE") or platformdirs.user_cache_dir("vibertgrid_d2"))
    with prefix_errors(f"the cache directory {directory} ($VIBERTGRID_CACHE)"):
        # Only the owner has access, because the cache contains the text of the user's documents.
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    return directory


def hash_file(path: Path) -> str:
    """Return the hexadecimal SHA-256 digest of the file at `path`."""
    with prefix_errors(path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def list_files(directory: Path, on_error: Callable[[Path, OSError], None] | None = None) -> list[Path]:
    """List the files under a directory recursively, in sorted order.

    Hidden files and directories, such as macOS's `._NAME.jpg`, are not user data and are skipped.

    Args:
        directory: The root directory. Symbolic links in it are followed, except to directories already visited.
        on_error: Receives each subdirectory that cannot be listed, and the error. If None, the error is raised.

    Raises:
        OSError: If `directory` itself cannot be listed.
    """

    def handle_error(error: OSError) -> None:
        path = Path(error.filename or directory)
        if on_error is None or path == directory:
            raise error
        on_error(path, error)

    paths = []
    visited_directories = set()
    for parent, subdirectory_names, file_names in os.walk(directory, followlinks=True, onerror=handle_error):
        visited_directories.add(os.path.realpath(parent))
        subdirectory_names[:] = [
            name
            for name in subdirectory_names
            if not name.startswith(".") and os.path.realpath(Path(parent, name)) not in visited_directories
        ]
        paths += [Path(parent, name) for name in file_names if not name.startswith(".")]
    return sorted(paths)


def read_text(path: Path) -> str:
    """Read a text file and detect its encoding.

    Args:
        path: The file to read.

    Raises:
        InputError: If the file size exceeds `limits.BYTES_PER_TEXT_FILE`.
    """
    limits.check_limit(path.stat().st_size, limits.BYTES_PER_TEXT_FILE, "bytes in a text file")
    return decode_text(path.read_bytes())


def decode_text(content: bytes) -> str:
    """Decode text by its byte order mark if it has one, and otherwise try UTF-8 and Windows-1252 first.

    Args:
        content: The encoded text.
    """
    with suppress(UnicodeDecodeError):  # the byte order marks of UTF-16 and UTF-32 are not valid UTF-8
        return content.decode("utf-8-sig")
    from bs4.dammit import UnicodeDammit  # the import takes 65 ms

    return UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""


def parse_json(text: str, exact_numbers: bool = False, convert_key: Callable[[str], str] | None = None) -> Any:
    """Parse a JSON document.

    Args:
        text: The JSON text.
        exact_numbers: Whether to parse non-integer numbers as `Decimal` instead of `float`.
        convert_key: If given, it is applied to every key of every object.

    Raises:
        InputError: If `text` is invalid or exceeds `limits.VALUES_PER_JSON_FILE`, or an object has a duplicate key with
            different values.
    """
    # Every nested value follows one of these characters.
    limits.check_limit(sum(map(text.count, ",[{")), limits.VALUES_PER_JSON_FILE, "values in a JSON file")
    number_type = Decimal if exact_numbers else float
    try:
        return json.loads(text, parse_float=number_type, object_pairs_hook=partial(_build_json_object, convert_key))
    except InputError:
        raise
    except InvalidOperation as error:
        raise InputError("not valid JSON: the exponent of a number is out of range") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"not valid JSON: {error}") from error


def _build_json_object(convert_key: Callable[[str], str] | None, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = {convert_key(key): value for key, value in pairs} if convert_key else dict(pairs)
    if len(members) < len(pairs):
        last_values = dict(pairs)
        for key, value in pairs:
            if last_values[key] != value:
                raise InputError(f"duplicate JSON key {key!r} with different values")
    return members


def iterate_lines(text: str) -> Iterator[str]:
    """Yield the lines of `text` without their LF, CRLF or CR, and without copying the whole text."""
    return (match[1] for match in _LINE_PATTERN.finditer(text))


def iterate_rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Parse a table lazily.

    Args:
        text: The content of a CSV or TSV file.
        delimiter: One of `SPREADSHEET_DELIMITERS`.

    Yields:
        The line number and the stripped cells of each non-blank row.

    Raises:
        InputError: If a row is malformed, or the text ends inside a quoted cell.
    """
    # The reader accepts an unclosed quote, and then appends all remaining lines, and so the marker, to that cell.
    lines = chain((line + "\n" for line in iterate_lines(text)), [_END_MARKER])
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    start_line_number = 1
    try:
        for raw_cells in reader:
            if raw_cells == [_END_MARKER]:
                return
            if raw_cells and raw_cells[-1].endswith(_END_MARKER):
                raise InputError(f"line {start_line_number}: a quote is not closed, or the file is truncated")
            cells = [cell.strip() for cell in raw_cells]
            if any(cells):
                yield reader.line_num, cells
            start_line_number = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"line {start_line_number}: {error}") from error
