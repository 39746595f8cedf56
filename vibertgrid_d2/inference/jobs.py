"""Expansion of input paths to documents and their words files."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from vibertgrid_d2.io.files import (
    DOCUMENT_SUFFIXES,
    VISUALIZATION_INFIX,
    WORDS_SUFFIXES,
    find_sidecar_file,
    is_document,
)
from vibertgrid_d2.utils.errors import InputError, prefix_errors
from vibertgrid_d2.utils.file_io import list_files

# Words files, records and results. A `.txt` file is one of these only if it has the name of a document.
_DATA_SUFFIXES = (".ocr.xml", ".hocr", ".json", ".jsonl", ".csv", ".tsv")


class Job(NamedTuple):
    """One document to process, or a directory that cannot be listed, for which reading fails."""

    document_path: Path
    words_path: Path | None  # in --ocr-dir; if None, a words file next to the document is used

    def list_input_paths(self) -> list[Path]:
        """Return every file that may be read for this job."""
        sidecar_path = _find_words_file(self.document_path, self.document_path.parent)
        return [path for path in (self.document_path, self.words_path, sidecar_path) if path]


def find_jobs(input_paths: Sequence[Path], ocr_directory: Path | None = None) -> list[Job]:
    """Create one job per document, without duplicates, and count the other files on standard error.

    Args:
        input_paths: Documents, and directories to search recursively.
        ocr_directory: A directory of words files. It is flat, or mirrors the subdirectories of an input directory.

    Raises:
        InputError: An input directory contains no document, or `ocr_directory` has no matching words file or
            has one that matches two documents equally well.
    """
    if ocr_directory and not ocr_directory.is_dir():
        raise InputError(f"--ocr-dir {ocr_directory}: no such directory")
    roots_by_document: dict[Path, Path] = {}
    for input_path in input_paths:
        with prefix_errors(input_path):
            is_directory = input_path.is_dir()
        for document_path in _list_documents(input_path) if is_directory else [input_path]:
            roots_by_document.setdefault(document_path, input_path if is_directory else input_path.parent)
    words_paths = _match_words_files(roots_by_document, ocr_directory) if ocr_directory else {}
    if ocr_directory and not words_paths:
        suffixes = ", ".join(WORDS_SUFFIXES)
        raise InputError(f"--ocr-dir {ocr_directory}: no words file ({suffixes}) matches the name of a document")
    return [Job(document_path, words_paths.get(document_path)) for document_path in roots_by_document]


def _list_documents(directory: Path) -> list[Path]:
    """Return the documents and the unreadable subdirectories, each of which then gets its own error result."""
    unreadable_paths: list[Path] = []
    with prefix_errors(directory):
        paths = list_files(directory, on_error=lambda path, _: unreadable_paths.append(path))
    document_paths = [path for path in paths if is_document(path)]
    if not document_paths and not unreadable_paths:
        raise InputError(f"{directory}: the directory contains no document ({', '.join(DOCUMENT_SUFFIXES)})")
    if other_paths := _find_other_files(paths, document_paths):
        print(
            f"Skipping files that are not documents: {len(other_paths):,}, such as {str(other_paths[0])!r}",
            file=sys.stderr,
        )
    return sorted(document_paths + unreadable_paths)


def _find_other_files(paths: list[Path], document_paths: list[Path]) -> list[Path]:
    """Return the files that are not documents, words files, records, results or visualizations."""
    document_names = {name for path in document_paths for name in (path.name, path.stem)}
    return [
        path
        for path in sorted(set(paths) - set(document_paths))
        if not path.name.lower().endswith(_DATA_SUFFIXES)
        and not (path.suffix.lower() == ".txt" and path.stem in document_names)
        and VISUALIZATION_INFIX not in path.name
    ]


def _match_words_files(roots_by_document: dict[Path, Path], ocr_directory: Path) -> dict[Path, Path]:
    """Return the words file of each document that has one. A file belongs to the document that it matches best.

    Args:
        roots_by_document: For each document, the input directory that contains it.
        ocr_directory: The directory of the words files.
    """
    if not roots_by_document:
        return {}
    common_root = os.path.commonpath([_get_absolute_path(root) for root in set(roots_by_document.values())])
    matches_by_words_path: dict[Path, list[tuple[int, Path]]] = {}
    for document_path, root in roots_by_document.items():
        subdirectories = (
            _get_absolute_path(document_path.parent).relative_to(common_root),
            document_path.parent.relative_to(root),
            Path(),
        )
        for rank, subdirectory in enumerate(subdirectories):
            if words_path := _find_words_file(document_path, ocr_directory / subdirectory):
                matches_by_words_path.setdefault(words_path, []).append((rank, document_path))
                break

    words_paths = {}
    for words_path, matches in matches_by_words_path.items():
        best_rank, owner_path = min(matches)
        for rank, document_path in matches:
            if os.path.realpath(document_path) == os.path.realpath(owner_path):
                words_paths[document_path] = words_path
            elif rank == best_rank:
                raise InputError(
                    f"--ocr-dir: {words_path} matches both {owner_path} and {document_path}; "
                    "give it the document's subdirectory and full name"
                )
    return words_paths


def _get_absolute_path(path: Path) -> Path:
    """Unlike `Path.resolve`, keep symbolic links, so that a document stays under its input directory."""
    return Path(os.path.normpath(path.absolute()))


def _find_words_file(document_path: Path, directory: Path) -> Path | None:
    try:
        return find_sidecar_file(document_path, WORDS_SUFFIXES, directory)
    except OSError:  # this must not abort the other documents
        return None
