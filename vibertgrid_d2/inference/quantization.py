"""Quantization of an exported model, with a check that it still extracts the same fields."""

import math
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from vibertgrid_d2.checkpoint.model_directory import ModelDirectory
from vibertgrid_d2.encoding.batch import collate_pages
from vibertgrid_d2.encoding.page_encoder import EncodedPage
from vibertgrid_d2.inference.batch_extraction import extract_jobs
from vibertgrid_d2.inference.extractor import Extractor
from vibertgrid_d2.inference.int8_graphs import quantize_network, quantize_text_encoder
from vibertgrid_d2.inference.jobs import Job
from vibertgrid_d2.inference.onnx_model import OnnxModel
from vibertgrid_d2.utils.errors import InputError

_MAX_CHANGED_FRACTION = 0.01
_MAX_CALIBRATION_DOCUMENTS = 32
_MAX_CALIBRATION_PAGES_PER_DOCUMENT = 2

# The text and value of each field, by document path and field name.
_FieldValues = dict[tuple[str, str], tuple[str, str | None]]


class QuantizationReport(NamedTuple):
    """The effect of quantization on the fields of the calibration documents."""

    changed_keys: list[tuple[str, str]]  # the document path and name of each field that differs, appears or disappears
    field_count: int  # that either model extracts
    is_text_only: bool  # whether the CNN stays in float32

    @property
    def is_acceptable(self) -> bool:
        """Whether at most 1% of the fields changed."""
        return len(self.changed_keys) <= _MAX_CHANGED_FRACTION * self.field_count

    @property
    def is_conclusive(self) -> bool:
        """Whether there are enough fields for one of them to be 1%."""
        return _MAX_CHANGED_FRACTION * self.field_count >= 1


def quantize_export(directory: ModelDirectory, jobs: Sequence[Job]) -> QuantizationReport:
    """Replace the graphs of an export with the fastest int8 graphs that change at most 1% of the fields.

    Args:
        directory: A float32 export. It is modified even if an error is raised.
        jobs: The documents to calibrate on, and to compare the results on.

    Raises:
        InputError: A document cannot be read, the model finds no field, or too many fields change.
    """
    expected_values = _extract_values(directory, jobs, "float32")
    if not expected_values:
        raise InputError("--int8: the model finds no field in the documents, so quantization cannot be checked")
    # A document with a field has words, so there is at least one calibration page.
    job_paths = {document_path for document_path, _ in expected_values}
    calibration_jobs = [job for job in jobs if str(job.document_path) in job_paths]
    with tempfile.TemporaryDirectory() as temporary_path:
        source = ModelDirectory(shutil.copytree(directory.path, Path(temporary_path, "float32")))
        for is_text_only in (False, True) if source.text_graph.exists() else (False,):
            write_int8_graphs(source, directory, calibration_jobs, is_text_only)
            values = _extract_values(directory, jobs, "int8")
            keys = list(expected_values | values)
            changed_keys = [key for key in keys if expected_values.get(key) != values.get(key)]
            report = QuantizationReport(changed_keys, len(keys), is_text_only)
            if report.is_acceptable:
                return report
    document_path, field_name = changed_keys[0]
    raise InputError(
        f"--int8 changes {len(changed_keys):,} of {len(keys):,} fields, such as {field_name} in {document_path}, "
        f"which exceeds {_MAX_CHANGED_FRACTION:.0%}; export without --int8"
    )


def write_int8_graphs(
    source: ModelDirectory, destination: ModelDirectory, jobs: Sequence[Job], is_text_only: bool = False
) -> None:
    """Quantize an export's graphs, without checking the result.

    Args:
        source: A float32 export.
        destination: A copy of `source`, whose graphs and checksums are replaced.
        jobs: The documents to calibrate on.
        is_text_only: Whether to keep the CNN in float32, and to give the text encoder more precise weights.
    """
    extractor = Extractor(source.path)
    assert isinstance(extractor.model, OnnxModel)
    pages = _read_calibration_pages(extractor, jobs)
    if is_text_only:
        shutil.copyfile(source.network_graph, destination.network_graph)
    else:
        network_inputs = map(extractor.model.compute_network_inputs, pages)
        quantize_network(source.network_graph, destination.network_graph, network_inputs)
    if source.text_graph.exists():
        text_inputs = _iterate_windows(pages, extractor.model.page_encoder.grid_stride)
        quantize_text_encoder(source.text_graph, destination.text_graph, text_inputs, use_8_bit_weights=is_text_only)
    destination.save_checksums(destination.list_graphs())


def _extract_values(directory: ModelDirectory, jobs: Sequence[Job], description: str) -> _FieldValues:
    values: _FieldValues = {}
    results: Iterator[Any] = extract_jobs(Extractor(directory.path), jobs)
    for result in tqdm(results, description, len(jobs), leave=False, unit="document", delay=2, mininterval=1):
        if "error" in result:
            raise InputError(f"--int8: {result['file']}: {result['error']}")
        values |= {(result["file"], name): (field["text"], field["value"]) for name, field in result["fields"].items()}
    return values


def _read_calibration_pages(extractor: Extractor, jobs: Sequence[Job]) -> list[EncodedPage]:
    """Return the first pages with words of evenly spaced documents."""
    calibration_pages: list[EncodedPage] = []
    for job in jobs[:: math.ceil(len(jobs) / _MAX_CALIBRATION_DOCUMENTS)]:
        with closing(extractor.page_reader(job.document_path, job.words_path)) as pages:
            encoded_pages = (encoded_page for page, encoded_page in pages if page.words)
            calibration_pages += islice(encoded_pages, _MAX_CALIBRATION_PAGES_PER_DOCUMENT)
    return calibration_pages


def _iterate_windows(pages: Sequence[EncodedPage], grid_stride: int) -> Iterator[dict[str, np.ndarray]]:
    """Yield the text encoder graph's inputs for each window, without padding."""
    for page in pages:
        for tokens in collate_pages([page], grid_stride).tokens:
            for ids, mask, boxes in zip(tokens.ids, tokens.mask, tokens.boxes, strict=True):
                yield {"ids": ids[None, mask], "mask": mask[None, mask], "boxes": boxes[None, mask]}
