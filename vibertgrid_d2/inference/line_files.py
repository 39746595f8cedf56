"""Word splitting for many line image files, with per-file error handling."""

import io
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np

from vibertgrid_d2.inference.jobs import find_jobs
from vibertgrid_d2.inference.writers import (
    check_output_absent,
    check_output_path,
    is_csv,
    open_json_writer,
    write_with_progress,
)
from vibertgrid_d2.ocr.document_reader import read_line_image
from vibertgrid_d2.ocr.word_splitter.splitter import LINE_BATCH_SIZE, WordSplitter
from vibertgrid_d2.utils import limits
from vibertgrid_d2.utils.errors import InputError, prefix_errors
from vibertgrid_d2.utils.file_io import parse_json, read_text
from vibertgrid_d2.visualization.attention import draw_attention
from vibertgrid_d2.visualization.common import ImageWriter


def run_word_splitting(
    input_paths: Sequence[Path],
    *,
    recognizer: str,
    device: str,
    transcripts_path: Path | None,
    output_path: Path | None,
    visualization_directory: Path | None,
    overwrite: bool,
) -> int:
    """Split line images into words and write one result each. This implements `vibertgrid split-words`.

    Args:
        input_paths: Line images, and directories to search recursively.
        recognizer: The recognizer, as for `WordSplitter`.
        device: The torch device, or an empty string to select one automatically.
        transcripts_path: A file in the format of `read_transcripts`, or None to recognize the text of all images.
        output_path: A JSON Lines file, or None for standard output.
        visualization_directory: Where to save an attention image for each line, or None to save none.
        overwrite: Whether to replace an existing output file.

    Returns:
        The number of error results.
    """
    if is_csv(output_path):
        raise InputError(f"{output_path}: split-words writes JSON Lines, not CSV")
    if not overwrite:
        check_output_absent(output_path)
    image_paths = [job.document_path for job in find_jobs(input_paths)]
    check_output_path(output_path, [*image_paths, transcripts_path])

    transcripts: dict[Path, str] = {}
    if transcripts_path:
        transcripts = read_transcripts(transcripts_path, image_paths)
        untranscribed_paths = [path for path in image_paths if path not in transcripts]
        if untranscribed_paths:
            print(
                "Running text recognition on images without a transcript: "
                f"{len(untranscribed_paths)}, such as {untranscribed_paths[0]}",
                file=sys.stderr,
            )

    splitter = WordSplitter(recognizer, device)
    results = split_files(splitter, image_paths, transcripts, visualization_directory)
    with open_json_writer(output_path) as write_result:
        return write_with_progress(results, write_result, len(image_paths), "line")


def read_transcripts(transcripts_path: Path, image_paths: Sequence[Path]) -> dict[Path, str]:
    """Read transcripts and match them to images.

    Args:
        transcripts_path: A JSON Lines file with the keys `file` and `text`. `file` is a path relative to the
            transcripts file or to the working directory, an absolute path, or a base name.
        image_paths: The line images.

    Returns:
        The transcript of each image that has one.

    Raises:
        InputError: A line is invalid, a `file` matches several images, or no `file` matches any image.
    """
    with prefix_errors(transcripts_path):
        texts_by_name = _parse_transcripts(read_text(transcripts_path))
        paths_by_name: dict[str, Path] = {}
        for image_path in image_paths:
            name = _find_matching_name(image_path, transcripts_path.parent, texts_by_name)
            if name is None:
                continue
            first_path = paths_by_name.setdefault(name, image_path)
            if first_path != image_path:
                raise InputError(f"{name} matches both {first_path} and {image_path}; include its directory")
        if not paths_by_name:
            raise InputError('no "file" value matches an input image')
    return {image_path: texts_by_name[name] for name, image_path in paths_by_name.items()}


def _parse_transcripts(content: str) -> dict[str, str]:
    """Return the transcripts by normalized file name."""
    texts_by_name: dict[str, str] = {}
    for line_number, line in enumerate(io.StringIO(content, newline=None), start=1):
        if not line.strip():
            continue
        with prefix_errors(f"line {line_number}"):
            name, text = _parse_transcript_line(line)
            normalized_name = os.path.normpath(name.replace("\\", "/"))
            first_text = texts_by_name.setdefault(normalized_name, text)
            if first_text != text:
                raise InputError(f"{name} already has a different transcript")
    return texts_by_name


def _parse_transcript_line(line: str) -> tuple[str, str]:
    entry = parse_json(line)
    if not isinstance(entry, dict) or not all(isinstance(entry.get(key), str) for key in ("file", "text")):
        raise InputError('a transcript is a JSON object with two strings: {"file": "...", "text": "..."}')
    limits.check_limit(len(entry["text"].split()), limits.WORDS_PER_PAGE, "words in a line")
    return entry["file"], entry["text"]


def _find_matching_name(image_path: Path, transcripts_directory: Path, texts_by_name: Mapping[str, str]) -> str | None:
    candidate_names = (
        os.path.relpath(image_path, transcripts_directory),
        os.path.normpath(image_path),
        str(image_path.resolve()),
        image_path.name,
    )
    return next((name for name in candidate_names if name in texts_by_name), None)


def split_files(
    splitter: WordSplitter,
    image_paths: Sequence[Path],
    transcripts: Mapping[Path, str],
    visualization_directory: Path | None = None,
) -> Iterator[dict[str, Any]]:
    """Split line images into words. An unreadable file does not affect the others.

    Args:
        splitter: The word splitter.
        image_paths: The line images.
        transcripts: The text of each image for which it is known.
        visualization_directory: Where to save an attention image for each line, or None to save none.

    Yields:
        A JSON object with `file` and either `words` or `error`, in the order of `image_paths`.
    """
    image_writer = ImageWriter(visualization_directory, image_paths) if visualization_directory else None
    for batch_paths in batched(image_paths, LINE_BATCH_SIZE):
        images: dict[Path, np.ndarray] = {}
        results: dict[Path, dict[str, Any]] = {}
        for path in batch_paths:
            try:
                images[path] = read_line_image(path)
            except InputError as error:
                results[path] = {"file": str(path), "error": str(error)}
        lines = splitter.split(list(images.values()), [transcripts.get(path) for path in images])
        for (path, image), line in zip(images.items(), lines, strict=True):
            results[path] = {"file": str(path), "words": line.to_json()}
            if image_writer:
                image_writer.save_page(path, page_number=1, image=draw_attention(image, line))
        yield from (results[path] for path in batch_paths)
