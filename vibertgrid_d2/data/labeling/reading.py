"""Reading all documents of a dataset."""

from collections.abc import Sequence
from contextlib import suppress
from threading import Event

from vibertgrid_d2.data.cache import CachedCall
from vibertgrid_d2.data.dataset_dict import DatasetDict, DatasetIssue
from vibertgrid_d2.data.labeling.prepare import PreparedDocument
from vibertgrid_d2.data.parallel import map_chunks, map_in_threads
from vibertgrid_d2.ocr.document_reader import DocumentReader
from vibertgrid_d2.ocr.pipeline import OcrSettings
from vibertgrid_d2.utils.errors import InputError


def prepare_documents(
    dataset_dicts: list[DatasetDict], ocr_settings: OcrSettings, issues: list[DatasetIssue], core_count: int
) -> tuple[list[PreparedDocument], list[DatasetDict]]:
    """Read documents and their annotations into the cache, in worker processes.

    Args:
        dataset_dicts: The documents.
        ocr_settings: The OCR settings.
        issues: Each read error, crash or timeout is appended to this list.
        core_count: The number of cores to use.

    Returns:
        The readable documents, and the unreadable dataset dicts.
    """
    results = _read_documents(dataset_dicts, DocumentReader(ocr_settings, ocr_settings.load()), core_count)
    annotation_calls = [result.annotation_call for result in results if isinstance(result, PreparedDocument)]
    fill_cache(annotation_calls, core_count, "Reading annotations")

    documents = []
    unreadable_dataset_dicts = []
    for dataset_dict, result in zip(dataset_dicts, results, strict=True):
        try:
            if isinstance(result, InputError):
                raise result
            result.load_annotations()
            documents.append(result)
        except InputError as error:
            unreadable_dataset_dicts.append(dataset_dict)
            issues.append(DatasetIssue(dataset_dict["file_name"], str(error), is_fatal=True))
    return documents, unreadable_dataset_dicts


def fill_cache(calls: Sequence[CachedCall | None], core_count: int, description: str) -> None:
    """Run the calls whose results are not cached yet, in parallel.

    Args:
        calls: The call of each document, or None if it has none.
        core_count: The number of cores to use.
        description: The label of the progress bar.
    """
    map_chunks(_run_calls, [call for call in calls if call and not call.path.exists()], core_count, description)


def _run_calls(calls: Sequence[CachedCall]) -> None:
    for call in calls:
        with suppress(InputError):  # it is not cached, so loading the result raises it again
            call.load_result()


def _read_documents(
    dataset_dicts: list[DatasetDict], document_reader: DocumentReader, core_count: int
) -> list[PreparedDocument | InputError]:
    # A custom OCR engine or the word splitter runs in this process, one call at a time and on all cores.
    worker_count = 1 if document_reader.has_callbacks else min(core_count, len(dataset_dicts))

    def read_document(dataset_dict: DatasetDict, cancel_event: Event) -> PreparedDocument | InputError:
        try:
            return PreparedDocument(dataset_dict, document_reader, core_count // worker_count, cancel_event)
        except InputError as error:
            return InputError(str(error))  # without the traceback, whose frames may hold images

    return map_in_threads(read_document, dataset_dicts, worker_count, "Reading")
