"""The work on each page that runs in a worker process: reading, encoding and decoding."""

import math
import os
import pickle
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from threading import Event
from typing import Any, NamedTuple

import numpy as np

from vibertgrid_d2.encoding.page_encoder import EncodedPage, PageEncoder
from vibertgrid_d2.fields.schema import FieldSpec
from vibertgrid_d2.io.files import WORDS_SUFFIXES, find_sidecar_file
from vibertgrid_d2.io.page_words import PageWords
from vibertgrid_d2.ocr.document_reader import DocumentReader, SuppliedWords
from vibertgrid_d2.postprocessing.decoder import Decoder
from vibertgrid_d2.postprocessing.postprocessor import Postprocessor
from vibertgrid_d2.structures import Document, Page
from vibertgrid_d2.utils import limits
from vibertgrid_d2.utils.errors import InputError, prefix_errors

PathLike = str | os.PathLike[str]
DocumentSource = PathLike | bytes | np.ndarray
WordsSource = PathLike | bytes | Sequence[Any] | Mapping[int, Sequence[Any]]
ScoreFunction = Callable[[EncodedPage], np.ndarray]  # returns [words, fields] scores

_DESCRIPTOR_PATH_PREFIXES = ("/dev/fd/", "/dev/stdin", "/proc/self/")


class DecodedPage(NamedTuple):
    """The field candidates of one page."""

    decoder: Decoder
    quarter_rotations: int


class PageReader:
    """Reads, encodes and decodes pages in a worker process. It is thread-safe.

    Attributes:
        document_reader: Reads the pages.
    """

    def __init__(self, page_encoder: PageEncoder, document_reader: DocumentReader) -> None:
        """Create a reader.

        Args:
            page_encoder: Converts a page to network inputs.
            document_reader: Reads the pages.
        """
        # Loading a tokenizer takes longer than reading a page, so workers cache the encoder by its pickled form.
        self._pickled_encoder = pickle.dumps(page_encoder)
        self.document_reader = document_reader

    def __call__(self, source: DocumentSource, words: WordsSource | None = None) -> Generator[tuple[Page, EncodedPage]]:
        """Read a document one page at a time.

        Args:
            source: The document, as for `Extractor.__call__`.
            words: The document's words, as for `Extractor.__call__`.

        Yields:
            Each page, without its image, and its network inputs.
        """
        return self._map_pages(partial(_encode_page, self._pickled_encoder), source, words)

    def decode_pages(
        self,
        source: DocumentSource,
        words: WordsSource | None,
        fields: Sequence[FieldSpec],
        score_page: ScoreFunction,
        *,
        first_page_number: int = 1,
        thread_count: int | None = None,
        cancel_event: Event | None = None,
    ) -> Generator[DecodedPage]:
        """Yield the candidates of each page of a document, for `merge_pages`.

        The words stay in the worker, so that concurrent calls hardly contend for this process's interpreter lock.

        Args:
            source: The document, as for `Extractor.__call__`.
            words: The document's words, as for `Extractor.__call__`.
            fields: The model's fields.
            score_page: Runs the network. It is called in the calling thread, while the worker waits.
            first_page_number: The page to start at.
            thread_count: As for `iterate_in_worker`.
            cancel_event: As for `iterate_in_worker`.
        """
        return self._map_pages(
            partial(_decode_page, self._pickled_encoder, fields),
            source,
            words,
            callbacks={"score_page": score_page},
            first_page_number=first_page_number,
            thread_count=thread_count,
            cancel_event=cancel_event,
        )

    def _map_pages[T](
        self, convert_page: Callable[..., T], source: DocumentSource, words: WordsSource | None, **options: Any
    ) -> Generator[T]:
        if isinstance(source, str | os.PathLike):
            if words is None:
                words = find_sidecar_file(Path(source), WORDS_SUFFIXES)
            source = _to_transferable_file(Path(source))
        elif isinstance(source, np.ndarray):
            source = np.asarray(source)  # the worker may be unable to import a subclass
            # This is checked before the array is copied to the worker.
            limits.check_limit(math.prod(source.shape[:2]), limits.PIXELS_PER_PAGE, "pixels on a page")
        elif not isinstance(source, bytes):
            raise InputError(f"source must be a path, bytes or an array, got {type(source).__name__}")
        compute_scale = partial(_compute_scale, self._pickled_encoder)
        yield from self.document_reader.map_pages(
            convert_page, source, _to_supplied_words(words), compute_scale, **options
        )


def merge_pages(pages: Iterable[DecodedPage], postprocessor: Postprocessor, file_name: str | None = None) -> Document:
    """Build the prediction for a document.

    Args:
        pages: All of its pages, in order.
        postprocessor: The model's postprocessor.
        file_name: The `file` of the result.
    """
    decoder = Decoder(postprocessor)
    for page in pages:
        decoder.merge(page.decoder)
    return decoder.build_document(file_name)


def _to_transferable_file(path: Path) -> Path | bytes:
    """Return the content if `path` names a file descriptor of this process, which a worker cannot open."""
    if not str(path).startswith(_DESCRIPTOR_PATH_PREFIXES):
        return path
    with prefix_errors("the file cannot be opened"):
        return path.read_bytes()


def _to_supplied_words(words: WordsSource | None) -> SuppliedWords:
    if words is None or isinstance(words, bytes):
        return words
    if isinstance(words, str | os.PathLike):
        return _to_transferable_file(Path(words))
    word_lists = words if isinstance(words, Mapping) else {1: words}
    if not all(isinstance(page_number, int) and page_number >= 1 for page_number in word_lists):
        raise InputError(f"the keys of words must be page numbers starting at 1, got {list(word_lists)}")
    return {page_number: PageWords.from_word_list(word_list) for page_number, word_list in word_lists.items()}


# The functions below run in the worker.


def _decode_page(
    pickled_encoder: bytes, fields: Sequence[FieldSpec], page: Page, score_page: ScoreFunction
) -> DecodedPage:
    scores = score_page(_load_encoder(pickled_encoder)(page))
    # The lexicons and the calibration apply only to a whole document, so they are not transferred.
    decoder = Decoder(Postprocessor(fields)).add_page(page, scores)
    return DecodedPage(decoder.collect_evidence(), page.quarter_rotations)  # the parent would collect it serially


def _encode_page(pickled_encoder: bytes, page: Page) -> tuple[Page, EncodedPage]:
    return replace(page, image=None), _load_encoder(pickled_encoder)(page)


def _compute_scale(pickled_encoder: bytes, page: Page) -> float:
    return _load_encoder(pickled_encoder).compute_scale(page)


@lru_cache(maxsize=4)
def _load_encoder(pickled_encoder: bytes) -> PageEncoder:
    return pickle.loads(pickled_encoder)
