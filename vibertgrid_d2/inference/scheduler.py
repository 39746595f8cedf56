"""Concurrent extraction for the HTTP service, in which a short document does not wait for long ones."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from threading import Event

import numpy as np

from vibertgrid_d2.encoding.page_encoder import EncodedPage
from vibertgrid_d2.inference.concurrency import get_threads_per_worker, start_extraction_worker
from vibertgrid_d2.inference.extractor import Extractor
from vibertgrid_d2.inference.page_reader import merge_pages
from vibertgrid_d2.structures import Document
from vibertgrid_d2.utils import env

# A running document occupies one slot and one worker process, so the slot counts bound the memory usage.
MIN_GENERAL_SLOT_COUNT = 2
SHORT_SLOT_COUNT = 2
MAX_SHORT_PAGE_COUNT = 5

# Returns the content of a document and that of its words file, if it has one.
UploadReader = Callable[[], Awaitable[tuple[bytes, bytes | None]]]


class _PageCountExceededError(Exception):
    """A document in a short slot has more than `MAX_SHORT_PAGE_COUNT` pages."""


class ExtractionScheduler:
    """Processes several documents at once. One that runs alone uses all cores, and concurrent ones divide them.

    While the general slots are occupied, a document starts in a slot that is reserved for short ones. Only a worker may
    parse it, so its length is not known in advance: if it proves too long, it restarts when a general slot is free.
    """

    def __init__(self, extractor: Extractor) -> None:
        """Create a scheduler for the model and the page reader of `extractor`."""
        general_slot_count = max(extractor.max_worker_count, MIN_GENERAL_SLOT_COUNT)
        self._extractor = extractor
        self._executor = ThreadPoolExecutor(general_slot_count + SHORT_SLOT_COUNT)
        self._general_slots = asyncio.Semaphore(general_slot_count)
        self._short_slots = asyncio.Semaphore(SHORT_SLOT_COUNT)
        self._running_count = 0
        self._concurrent_thread_count = get_threads_per_worker(general_slot_count)
        start_extraction_worker(self._concurrent_thread_count)  # for the first concurrent request

    async def extract(self, read_upload: UploadReader) -> Document:
        """Extract the fields of one document. Cancelling the coroutine stops the worker, even during a page.

        Args:
            read_upload: Called once the document has a slot, so that waiting uploads are not held in memory.

        Raises:
            InputError: The document or its words are invalid, or the worker crashed or exceeded a limit.
        """
        if self._general_slots.locked():
            with suppress(_PageCountExceededError):
                async with self._short_slots:
                    return await self._run_in_thread(read_upload, is_short_slot=True)
        async with self._general_slots:
            return await self._run_in_thread(read_upload, is_short_slot=False)

    async def _run_in_thread(self, read_upload: UploadReader, is_short_slot: bool) -> Document:
        document_bytes, words_bytes = await read_upload()
        extractor = self._extractor
        cancel_event = Event()

        def run_extraction() -> Document:
            pages = extractor.page_reader.decode_pages(
                document_bytes,
                words_bytes,
                extractor.fields,
                self._score_page,
                thread_count=self._get_thread_count(),
                cancel_event=cancel_event,
            )
            with closing(pages):
                return merge_pages(_limit_page_count(pages) if is_short_slot else pages, extractor.model.postprocessor)

        self._running_count += 1
        try:
            return await asyncio.get_running_loop().run_in_executor(self._executor, run_extraction)
        finally:
            cancel_event.set()
            self._running_count -= 1

    def _get_thread_count(self) -> int:
        return self._concurrent_thread_count if self._running_count > 1 else env.get_core_count()

    def _score_page(self, page: EncodedPage) -> np.ndarray:
        return self._extractor.scorer.score_page(page, self._get_thread_count())


def _limit_page_count[T](pages: Iterable[T]) -> Iterator[T]:
    for page_number, page in enumerate(pages, start=1):
        if page_number > MAX_SHORT_PAGE_COUNT:
            raise _PageCountExceededError
        yield page
