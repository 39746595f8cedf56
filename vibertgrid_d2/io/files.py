"""Detection of documents, and lookup of their sidecar files."""

import os
import re
import stat
from itertools import product
from pathlib import Path

DOCUMENT_SUFFIXES = (
    ".pdf", ".jpg", ".jpeg", ".png", ".webp", ".tif", ".tiff", ".heic", ".heif", ".avif", ".bmp", ".gif",
)  # fmt: skip
WORKBOOK_SUFFIXES = (".xlsx", ".xls", ".ods")
WORDS_SUFFIXES = (".ocr.json", ".ocr.xml", ".hocr", ".tsv", ".csv", ".txt")
VISUALIZATION_INFIX = ".drawn-"  # marks the files that `--draw` writes, which are not documents

_SIDECAR_SUFFIXES = (".json", ".jsonl", ".xml", *WORDS_SUFFIXES, *WORKBOOK_SUFFIXES)
_SIGNATURE_SEARCH_BYTES = 1024
_DOCUMENT_SIGNATURE_PATTERN = re.compile(
    rb"""
    (\xef\xbb\xbf)?[\s\0]*%PDF-\d
    | \xff\xd8\xff  # JPEG
    | \x89PNG
    | RIFF.{4}WEBP
    | II[*+]\0 | MM\0[*+]  # TIFF and BigTIFF
    | .{4}ftyp(hei[cxms]|hev[cxms]|mif1|msf1|avi[fs])  # HEIC and AVIF, but not MP4
    | BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0{3}  # BMP, with the size of one of its header versions
    | GIF8[79]a
    """,
    re.VERBOSE | re.DOTALL,
)


def is_document(path: Path) -> bool:
    """Return whether a file is an input document: by its suffix or, if that is unknown, by its first bytes.

    Args:
        path: The file. If it does not exist, only its name is used. Only a regular file is opened.
    """
    suffix = path.suffix.lower()
    if VISUALIZATION_INFIX in path.name or suffix in _SIDECAR_SUFFIXES:
        return False
    try:
        if not stat.S_ISREG(path.stat().st_mode):  # opening a named pipe would block
            return False
        return suffix in DOCUMENT_SUFFIXES or _has_document_signature(path)
    except (OSError, ValueError):  # ValueError: the name contains a null character
        return suffix in DOCUMENT_SUFFIXES


def find_sidecar_file(document: Path, suffixes: tuple[str, ...], directory: Path | None = None) -> Path | None:
    """Return the first existing file of the form `NAME.pdf.SUFFIX` or `NAME.SUFFIX`, or None.

    Args:
        document: The document, such as `NAME.pdf`.
        suffixes: Lowercase suffixes in order of priority. Each is also tried in uppercase.
        directory: The directory to search. Defaults to that of `document`.
    """
    directory = directory or document.parent
    for suffix, base_name in product(suffixes, (document.name, document.stem)):
        for name in (base_name + suffix, base_name + suffix.upper()):
            try:
                # Nearly all candidates are absent, and `Path.is_file` takes several times as long as `os.access`.
                if os.access(f"{directory}/{name}", os.F_OK) and (directory / name).is_file():
                    return directory / name
            except ValueError:  # the name contains a null character
                return None
    return None


def _has_document_signature(path: Path) -> bool:
    with path.open("rb") as file:
        return _DOCUMENT_SIGNATURE_PATTERN.match(file.read(_SIGNATURE_SEARCH_BYTES)) is not None
