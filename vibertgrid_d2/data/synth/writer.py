"""Output of generated invoices as a dataset directory."""

import csv
import io
import json
import multiprocessing
import os
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pypdfium2 as pdfium
from PIL import Image

from vibertgrid_d2.data.synth.context import InvoiceContext
from vibertgrid_d2.data.synth.invoice import Invoice, compose_invoice
from vibertgrid_d2.data.synth.render import POINTS_PER_INCH, extract_words, render_pdf
from vibertgrid_d2.data.synth.rng import Rng
from vibertgrid_d2.data.synth.scan import ScanSimulator
from vibertgrid_d2.io.pdf import DPI
from vibertgrid_d2.structures import BACKGROUND, Word
from vibertgrid_d2.utils.errors import InputError, prefix_errors
from vibertgrid_d2.utils.file_io import list_files, open_atomically, write_text

_SCAN_PROBABILITY = 0.4
_MIN_INVOICES_PER_PROCESS = 40  # fewer do not amortize the startup time of a process
_DOCUMENT_SUFFIXES = (".pdf", ".jpg", ".tif")
_WORD_COLUMNS = ("page", "x1", "y1", "x2", "y2", "x3", "y3", "x4", "y4", "text", "label")


class _RenderedDocument(NamedTuple):
    suffix: str
    content: bytes
    words_by_page: list[list[Word]]


def write_invoices(output_directory: Path, count: int, seed: int) -> Iterator[Path]:
    """Generate a dataset of invoices. Each invoice depends only on `seed` and its index.

    Args:
        output_directory: The output directory, which is created if necessary.
        count: Number of invoices.
        seed: Seed of the dataset.

    Yields:
        The path of each document after it is written, in index order.

    Raises:
        InputError: If the directory contains a file that belongs to none of these invoices.
    """
    _prepare_output_directory(output_directory, count, seed)
    write_by_index = partial(write_invoice, output_directory, seed)
    process_count = min(os.cpu_count() or 1, count // _MIN_INVOICES_PER_PROCESS)
    if process_count < 2:
        yield from map(write_by_index, range(count))
        return
    pool = ProcessPoolExecutor(process_count, multiprocessing.get_context("spawn"))
    try:
        yield from pool.map(write_by_index, range(count), chunksize=8)
    finally:
        pool.shutdown(cancel_futures=True)


def write_invoice(output_directory: Path, seed: int, index: int) -> Path:
    """Write one document, its labeled words as `NAME.csv`, and its record as `NAME.json`.

    Args:
        output_directory: The dataset directory.
        seed: Seed of the dataset.
        index: Index of the invoice in the dataset.

    Returns:
        The path of the document.
    """
    context = InvoiceContext(f"{seed}/{index}")
    invoice = compose_invoice(context)
    if context.rng.bernoulli(_SCAN_PROBABILITY):
        document = _render_scanned_document(invoice, context.rng)
    else:
        document = _render_digital_document(invoice, context.rng)

    path = output_directory / (_format_stem(seed, index) + document.suffix)
    for suffix in _DOCUMENT_SUFFIXES:  # another package version may have written this invoice in a different format
        path.with_suffix(suffix).unlink(missing_ok=True)
    write_text(path.with_suffix(".csv"), _format_words_csv(document.words_by_page))
    record_json = json.dumps(invoice.record, ensure_ascii=False, indent=1, default=float)
    write_text(path.with_suffix(".json"), record_json + "\n")
    with open_atomically(path) as file:  # last, so that an interrupted run leaves no document without its labels
        file.write(document.content)
    return path


def _prepare_output_directory(output_directory: Path, count: int, seed: int) -> None:
    """Create the directory, and check that this run overwrites every invoice in it."""
    expected_stems = {_format_stem(seed, index) for index in range(count)}
    with prefix_errors(output_directory):
        output_directory.mkdir(parents=True, exist_ok=True)
        for path in list_files(output_directory):
            if path.stem not in expected_stems:
                raise InputError(
                    f"the output directory contains {path.name}, which is not an output for count={count} and "
                    f"seed={seed}; specify an empty directory"
                )


def _format_stem(seed: int, index: int) -> str:
    return f"invoice-{seed}-{index:05}"


def _render_digital_document(invoice: Invoice, rng: Rng) -> _RenderedDocument:
    ascent = rng.uniform(0.75, 1.05)
    descent = rng.uniform(0.2, 0.3)
    words_by_page = [extract_words(page, DPI / POINTS_PER_INCH, ascent, descent) for page in invoice.pages]
    return _RenderedDocument(".pdf", render_pdf(invoice), words_by_page)


def _render_scanned_document(invoice: Invoice, rng: Rng) -> _RenderedDocument:
    simulator = ScanSimulator(rng)
    images = []
    words_by_page = []
    with closing(pdfium.PdfDocument(render_pdf(invoice))) as pdf:
        for pdf_page, page in zip(pdf, invoice.pages, strict=True):
            bitmap = pdf_page.render(scale=simulator.scale, rev_byteorder=True)
            words = extract_words(page, simulator.scale, simulator.box_ascent, simulator.box_descent)
            scanned_image, scanned_words = simulator.scan_page(bitmap.to_numpy(), words)
            images.append(Image.fromarray(scanned_image))
            words_by_page.append(scanned_words)
    buffer = io.BytesIO()
    quality = simulator.jpeg_quality
    if len(images) == 1:
        images[0].save(buffer, "JPEG", quality=quality)
        return _RenderedDocument(".jpg", buffer.getvalue(), words_by_page)
    images[0].save(buffer, "TIFF", save_all=True, append_images=images[1:], compression="jpeg", quality=quality)
    return _RenderedDocument(".tif", buffer.getvalue(), words_by_page)


def _format_words_csv(words_by_page: list[list[Word]]) -> str:
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerow(_WORD_COLUMNS)
    for page_number, words in enumerate(words_by_page, start=1):
        for word in words:
            coordinates = [round(coordinate, 1) for coordinate in word.quad]
            label = "|".join(word.labels) or BACKGROUND
            writer.writerow([page_number, *coordinates, word.text, label])
    return buffer.getvalue()
