"""Reading of documents in worker processes, for extraction, the HTTP service and datasets."""

from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from threading import Event, RLock
from types import SimpleNamespace
from typing import Any, cast

import numpy as np
import pypdfium2

from vibertgrid_d2.io.formats import read_words_file
from vibertgrid_d2.io.page_words import PageWords
from vibertgrid_d2.ocr.engines import OcrEngine, get_engine_name
from vibertgrid_d2.ocr.pages import ScaleFunction, Source, get_full_scale, read_pages, read_rasters
from vibertgrid_d2.ocr.pipeline import OcrPipeline, OcrSettings
from vibertgrid_d2.ocr.word_splitter.splitter import SplitLine, WordSplitter
from vibertgrid_d2.structures import Word
from vibertgrid_d2.utils import limits
from vibertgrid_d2.utils.errors import InputError
from vibertgrid_d2.utils.worker_pool import Callbacks, iterate_in_worker
from vibertgrid_d2.utils.worker_process import WorkerError

# The path or content of a words file, the words by page number, or None for no supplied words.
SuppliedWords = Path | bytes | Mapping[int, PageWords] | None

_PAGE_COUNT_TIMEOUTS = {"cpu_timeout": 5, "wall_timeout": 30}  # seconds; short, as reading then repeats a failure


class DocumentReader:
    """Reads documents in worker processes, within `limits.WORKER_LIMITS` for each page. It is thread-safe.

    Decoding, words files and the built-in OCR run in the worker. A custom OCR engine and the word splitter run in the
    calling process, one call at a time, because they may be unpicklable, have state or use a GPU.

    Attributes:
        ocr_settings: The OCR settings.
        ocr_pipeline: The pipeline in the calling process.
    """

    def __init__(self, ocr_settings: OcrSettings, ocr_pipeline: OcrPipeline, ocr: OcrEngine | None = None) -> None:
        """Create a reader.

        Args:
            ocr_settings: The OCR settings.
            ocr_pipeline: The result of `ocr_settings.load`.
            ocr: An OCR engine that replaces the pipeline's.
        """
        self.ocr_settings = ocr_settings
        self.ocr_pipeline = replace(ocr_pipeline, ocr=ocr) if ocr else ocr_pipeline
        self._callback_lock = RLock()
        self._callbacks: dict[str, Callable[..., Any]] = {}
        self._worker_settings = ocr_settings
        if ocr or ocr_settings.ocr or ocr_settings.recognizer:
            self._worker_settings = OcrSettings(text_layer=ocr_settings.text_layer)  # so it loads no model
            self._callbacks["run_ocr"] = self._run_ocr
        if ocr_pipeline.splitter:
            self._callbacks["split_lines"] = self._split_lines

    @property
    def has_callbacks(self) -> bool:
        """Whether a custom OCR engine or the word splitter runs in the calling process."""
        return bool(self._callbacks)

    def map_pages[T](
        self,
        convert_page: Callable[..., T],
        source: Source,
        words: SuppliedWords,
        compute_scale: ScaleFunction = get_full_scale,
        *,
        callbacks: Callbacks | None = None,
        first_page_number: int = 1,
        thread_count: int | None = None,
        cancel_event: Event | None = None,
    ) -> Generator[T]:
        """Read a document one page at a time, and yield the result of `convert_page` for each.

        Args:
            convert_page: A picklable function that runs in the worker, so that the full image need not be transferred.
            source: The document, as for `read_pages`.
            words: The document's supplied words.
            compute_scale: As for `read_pages`, and picklable.
            callbacks: Keyword arguments for `convert_page`, which run in the calling thread as for `iterate_in_worker`.
            first_page_number: The page to start at.
            thread_count: As for `iterate_in_worker`.
            cancel_event: As for `iterate_in_worker`.

        Raises:
            InputError: The document or its words are invalid, or the worker crashed or exceeded a limit.
        """
        engine_name = get_engine_name(self.ocr_pipeline.ocr)
        task = partial(
            _map_pages,
            convert_page,
            source,
            words,
            compute_scale,
            first_page_number,
            self._worker_settings,
            engine_name,
        )
        callbacks = {**self._callbacks, **(callbacks or {})}
        worker_limits = limits.WORKER_LIMITS
        if self._worker_settings.ocr_device != "cpu":  # CUDA's libraries stay resident
            worker_limits = worker_limits._replace(memory_bytes=2 * worker_limits.memory_bytes)
        results = iterate_in_worker(
            task, callbacks, thread_count=thread_count, cancel_event=cancel_event, worker_limits=worker_limits
        )
        page_number = first_page_number
        try:
            with closing(results):
                for result in results:
                    yield result
                    page_number += 1
        except WorkerError as error:
            raise WorkerError(f"page {page_number}: {error}") from error

    def _run_ocr(self, image: np.ndarray) -> list[Word]:
        with self._callback_lock:
            # The engine's own types, such as tensors, may not be importable in the worker.
            return PageWords.from_word_list(self.ocr_pipeline.ocr(image)).words

    def _split_lines(self, images: Sequence[np.ndarray], transcripts: Sequence[str | None]) -> list[SplitLine]:
        assert self.ocr_pipeline.splitter is not None
        with self._callback_lock:
            return self.ocr_pipeline.splitter.split(images, transcripts)


def count_pdf_pages(path: Path, thread_count: int | None = None, cancel_event: Event | None = None) -> int:
    """Count the pages of a PDF in a worker process.

    Args:
        path: Any path.
        thread_count: As for `iterate_in_worker`.
        cancel_event: As for `iterate_in_worker`.

    Returns:
        The page count, or 0 if `path` is not a regular `.pdf` file within the page limit that a worker can open.
    """
    worker_limits = limits.WORKER_LIMITS._replace(**_PAGE_COUNT_TIMEOUTS)
    with suppress(WorkerError, OSError):
        if path.suffix.lower() == ".pdf" and path.is_file():
            (page_count,) = iterate_in_worker(
                partial(_count_pages, path),
                thread_count=thread_count,
                cancel_event=cancel_event,
                worker_limits=worker_limits,
            )
            return page_count if page_count <= limits.PAGES_PER_DOCUMENT else 0
    return 0


def read_line_image(path: Path) -> np.ndarray:
    """Decode an image of one text line in a worker process.

    Args:
        path: The image file.

    Returns:
        [H, W, 3] uint8 RGB pixels.

    Raises:
        InputError: The file is unreadable or has several pages, or the worker crashed or exceeded a limit.
    """
    (image,) = iterate_in_worker(partial(_decode_line_image, path))
    return image


# The functions below run in the worker.


def _map_pages[T](
    convert_page: Callable[..., T],
    source: Source,
    words: SuppliedWords,
    compute_scale: ScaleFunction,
    first_page_number: int,
    ocr_settings: OcrSettings,
    engine_name: str,
    run_ocr: Callable[[np.ndarray], list[Word]] | None = None,
    split_lines: Callable[..., list[SplitLine]] | None = None,
    **callbacks: Callable[..., Any],
) -> Generator[T]:
    ocr_pipeline = _load_pipeline(ocr_settings)
    if run_ocr:
        ocr_pipeline = replace(ocr_pipeline, ocr=_EngineProxy(engine_name, run_ocr))
    if split_lines:
        ocr_pipeline = replace(ocr_pipeline, splitter=cast(WordSplitter, SimpleNamespace(split=split_lines)))
    words_by_page = words if isinstance(words, Mapping) else read_words_file(words)
    pages = read_pages(source, words_by_page, ocr_pipeline, compute_scale, first_page_number)
    yield from map(partial(convert_page, **callbacks), pages)


def _count_pages(path: Path) -> Generator[int]:
    page_count = 0
    with suppress(pypdfium2.PdfiumError), closing(pypdfium2.PdfDocument(path)) as pdf:
        page_count = len(pdf)
    yield page_count


@lru_cache(maxsize=2)
def _load_pipeline(ocr_settings: OcrSettings) -> OcrPipeline:
    return ocr_settings.load()


class _EngineProxy:
    """Calls an OCR engine in the parent process, and has its name for error messages."""

    def __init__(self, engine_name: str, run_ocr: Callable[[np.ndarray], list[Word]]) -> None:
        self.__name__ = engine_name
        self._run_ocr = run_ocr

    def __call__(self, image: np.ndarray) -> list[Word]:
        return self._run_ocr(image)


def _decode_line_image(path: Path) -> Generator[np.ndarray]:
    rasters = read_rasters(path)
    image = next(rasters).image
    if next(rasters, None):
        raise InputError("expected an image of one text line, but the file has several pages")
    yield image
