"""Extraction from many files on all cores, with per-document error handling."""

import errno
import os
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from threading import Thread
from typing import TYPE_CHECKING

from vibertgrid_d2.inference.concurrency import choose_worker_count, get_threads_per_worker
from vibertgrid_d2.inference.extractor import Extractor
from vibertgrid_d2.inference.jobs import Job
from vibertgrid_d2.inference.page_range_queue import PageRange, PageRangeQueue
from vibertgrid_d2.inference.page_reader import DecodedPage, merge_pages
from vibertgrid_d2.ocr.document_reader import count_pdf_pages
from vibertgrid_d2.output_schema import ErrorResponse, ExtractionResult
from vibertgrid_d2.utils.errors import InputError

if TYPE_CHECKING:
    from vibertgrid_d2.visualization.visualizer import Visualizer

_MAX_PENDING_DOCUMENTS_PER_WORKER = 32


def extract_jobs(
    extractor: Extractor,
    jobs: Sequence[Job],
    visualizer: "Visualizer | None" = None,
    include_alternatives: bool = False,
) -> Generator[ExtractionResult]:
    """Extract the fields of many documents. An exception, crash or timeout in one does not affect the others.

    Each of several threads controls one worker process, and runs the network while that worker waits for the scores.

    Args:
        extractor: Provides the model and the page reader.
        jobs: The documents.
        visualizer: If given, saves an annotated image of each page.
        include_alternatives: Whether each field lists its other candidates.

    Yields:
        The fields or the error of each document, in the order of `jobs`.
    """
    worker_count = _count_workers(extractor, jobs)
    queue = PageRangeQueue[DecodedPage](len(jobs), _MAX_PENDING_DOCUMENTS_PER_WORKER * worker_count)
    process_next_range = partial(_process_next_range, extractor, jobs, queue, worker_count)
    documents = queue.iterate_documents()
    # A single worker is controlled by the calling thread, which a custom OCR engine may require.
    with _repeat_in_threads(process_next_range, worker_count if worker_count > 1 else 0, queue.close):
        for job in jobs:
            if worker_count == 1:
                process_next_range()
            page_ranges = next(documents, None)
            if page_ranges is None:
                break
            yield _build_result(extractor, job.document_path, page_ranges, visualizer, include_alternatives)


def _count_workers(extractor: Extractor, jobs: Sequence[Job]) -> int:
    max_worker_count = 1 if extractor.page_reader.document_reader.has_callbacks else extractor.max_worker_count
    page_count = len(jobs)
    for job in jobs:
        if choose_worker_count(page_count, max_worker_count) == max_worker_count:
            break
        page_count += max(count_pdf_pages(job.document_path, extractor.thread_count) - 1, 0)
    return choose_worker_count(page_count, max_worker_count)


@contextmanager
def _repeat_in_threads(step: Callable[[], bool], thread_count: int, cancel: Callable[[], None]) -> Iterator[None]:
    """Call `step` in each thread until it returns False. `cancel` must cause that, and is also called if it raises."""
    errors: list[BaseException] = []

    def repeat_step() -> None:
        try:
            while step():
                pass
        except BaseException as error:
            errors.append(error)
            cancel()

    # Unlike an executor's threads, these do not block the interpreter's exit if the context is never left.
    threads = [Thread(target=repeat_step, daemon=True) for _ in range(thread_count)]
    try:
        for thread in threads:
            thread.start()
        yield
    finally:
        cancel()
        for thread in filter(Thread.is_alive, threads):
            thread.join()
    if errors:
        raise errors[0]


def _process_next_range(
    extractor: Extractor, jobs: Sequence[Job], queue: PageRangeQueue[DecodedPage], worker_count: int
) -> bool:
    """Return False if the queue is closed."""
    page_range = queue.acquire_range()
    if page_range is None:
        return False
    job = jobs[page_range.document_index]
    thread_count = get_threads_per_worker(worker_count)
    try:
        if worker_count > 1 and page_range.page_count is None:
            queue.set_page_count(page_range, count_pdf_pages(job.document_path, thread_count, queue.cancel_event))
        pages = extractor.page_reader.decode_pages(
            job.document_path,
            job.words_path,
            extractor.fields,
            partial(extractor.scorer.score_page, thread_count=thread_count),
            first_page_number=page_range.first_page_number,
            thread_count=thread_count,
            cancel_event=queue.cancel_event,
        )
        with closing(pages):
            for page in pages:
                page_range.pages.append(page)
                if not queue.claim_next_page(page_range):
                    break
    except Exception as error:
        if queue.cancel_event.is_set():
            return False
        page_range.error = _format_error(error)
    queue.release_range(page_range)
    return True


def _build_result(
    extractor: Extractor,
    document_path: Path,
    page_ranges: Sequence[PageRange[DecodedPage]],
    visualizer: "Visualizer | None",
    include_alternatives: bool,
) -> ExtractionResult:
    for page_range in page_ranges:
        if page_range.error:
            return ErrorResponse(file=str(document_path), error=page_range.error)
    pages = [page for page_range in page_ranges for page in page_range.pages]
    document = merge_pages(pages, extractor.model.postprocessor, str(document_path))
    if visualizer:  # this decodes the file in the calling process, so it runs only after a worker has succeeded
        visualizer.draw_fields(document_path, document, [page.quarter_rotations for page in pages])
    return document.to_json(include_alternatives)


def _format_error(error: Exception) -> str:
    """Return the message for a document's error result. A library's exception is reported with its type."""
    if isinstance(error, OSError):  # `--resume` recognizes the system's message, and retries the document
        default_code = errno.ENOENT if isinstance(error, FileNotFoundError) else errno.EIO
        return f"the file cannot be read: {os.strerror(error.errno or default_code)}"
    return str(error) if isinstance(error, InputError) else repr(error)
