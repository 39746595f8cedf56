"""The cached per-document steps of labeling: page reading, annotation lookup and record matching."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from threading import Event
from typing import Any

import numpy as np

from vibertgrid_d2.data.cache import (
    CachedCall,
    StoredPage,
    compute_digest,
    compute_storage_scale,
    hash_source_files,
    store_page,
)
from vibertgrid_d2.data.dataset_dict import DatasetDict, Region
from vibertgrid_d2.data.labeling.captions import find_captions
from vibertgrid_d2.data.labeling.matcher import Occurrence, ValueMatcher
from vibertgrid_d2.data.labeling.text_search import WordIndex
from vibertgrid_d2.data.regions import find_words_in_regions
from vibertgrid_d2.fields.conventions import FINDERS, Conventions
from vibertgrid_d2.fields.ground_truth import GroundTruthValue, Record
from vibertgrid_d2.fields.schema import TEXT, FieldSpec
from vibertgrid_d2.fields.text import has_digit
from vibertgrid_d2.ocr.document_reader import DocumentReader
from vibertgrid_d2.postprocessing.decoder import Decoder
from vibertgrid_d2.postprocessing.postprocessor import Postprocessor
from vibertgrid_d2.structures import BACKGROUND, Page
from vibertgrid_d2.utils.errors import InputError
from vibertgrid_d2.utils.file_io import get_cache_directory, hash_file

# The package files that the cached pages depend on.
READING_SOURCE_PATTERNS = (
    "output_schema.py",
    "structures.py",
    "utils/**/*.py",
    "io/**/*.py",
    "ocr/**/*.py",
    "ocr/**/*.json",
    "data/cache.py",
    "data/labeling/prepare.py",
)
# The additional files that the cached annotations and matches depend on. These results are stored in the directory of
# the cached pages, so READING_SOURCE_PATTERNS invalidates them too.
LABELING_SOURCE_PATTERNS = (
    "fields/**/*.py",
    "postprocessing/**/*.py",
    "data/labeling/**/*.py",
    "data/dataset_dict.py",
    "data/regions.py",
)


@dataclass(frozen=True)
class AnnotatedValue:
    """The words that are annotated with one label, and their decoded text. Both are empty for an empty region."""

    word_indices: list[WordIndex]
    text: str

    def extract_value(self, kind: str) -> tuple[str, str]:
        """Extract the text that the decoder would output for this annotation.

        Args:
            kind: The field's kind.

        Returns:
            The text, and the convention that it implies or an empty string.
        """
        if kind == TEXT:
            return self.text, ""
        mention = next(FINDERS[kind](self.text), None)
        if mention is None:
            return self.text, ""
        return self.text[mention.start : mention.end], mention.implied_convention


@dataclass(frozen=True)
class ValueMatches:
    """The occurrences of a record's value with the caption of each, or the reason why there are none."""

    occurrences: list[Occurrence]
    captions: list[str]
    reason: str


class PreparedDocument:
    """A document whose pages are in the cache.

    Attributes:
        dataset_dict: The dataset dict.
        digest: The SHA-256 digest of the document file.
        word_counts: The number of words on each page.
        pages: The cached pages.
        annotation_call: Finds the annotated words. None if there are no regions and no labeled words.
        annotations: The annotated words by label, from regions and from labels in the words file. Empty until
            `load_annotations` is called.
    """

    def __init__(
        self,
        dataset_dict: DatasetDict,
        document_reader: DocumentReader,
        thread_count: int | None = None,
        cancel_event: Event | None = None,
    ) -> None:
        """Read the document into the cache, unless it is there.

        Args:
            dataset_dict: The dataset dict.
            document_reader: Reads the pages. Its OCR settings are part of the cache key.
            thread_count: As for `iterate_in_worker`.
            cancel_event: As for `iterate_in_worker`.

        Raises:
            InputError: If the document or its labels cannot be read. The error is not cached.
        """
        if "error" in dataset_dict:
            raise InputError(dataset_dict["error"])
        self.dataset_dict = dataset_dict
        path = Path(dataset_dict["file_name"])
        words_file = Path(dataset_dict["words_file"]) if dataset_dict.get("words_file") else None
        self.digest = hash_file(path)

        source_digest = hash_source_files(*READING_SOURCE_PATTERNS)
        splitter = document_reader.ocr_pipeline.splitter
        head_config = splitter.head_config if splitter else None
        cache_key = compute_digest(source_digest, self.digest, words_file, document_reader.ocr_settings, head_config)
        self._cache_directory = get_cache_directory() / cache_key[:2] / cache_key

        def store_pages() -> list[tuple[int, bool]]:
            store_in_cache = partial(store_page, self._cache_directory, path)
            compute_scale = partial(compute_storage_scale, path)
            return list(
                document_reader.map_pages(
                    store_in_cache,
                    path,
                    words_file,
                    compute_scale,
                    thread_count=thread_count,
                    cancel_event=cancel_event,
                )
            )

        page_summaries = CachedCall(self._cache_directory / "pages.json", store_pages).load_result()
        self.word_counts: list[int] = [word_count for word_count, _ in page_summaries]
        self.pages = [
            StoredPage.from_page_number(self._cache_directory, path, page_number)
            for page_number in range(1, len(self.word_counts) + 1)
        ]
        self.annotations: dict[str, AnnotatedValue] = {}
        self.annotation_call: CachedCall | None = None
        regions = dataset_dict.get("regions", [])
        if regions or any(has_labels for _, has_labels in page_summaries):
            region_page_size = dataset_dict.get("region_page_size", [])
            self.annotation_call = self._build_call("annotations", _compute_annotations, regions, region_page_size)

    @property
    def record(self) -> Record:
        """The ground truth values by field name."""
        return self.dataset_dict.get("values", {})

    @property
    def is_annotated(self) -> bool:
        """Whether the document has labeled words or a list of regions, even an empty one."""
        return bool(self.annotations) or "regions" in self.dataset_dict

    def load_annotations(self) -> None:
        """Set `annotations` to the result of `annotation_call`.

        Raises:
            InputError: If a region does not fit the document.
        """
        stored_annotations = self.annotation_call.load_result() if self.annotation_call else {}
        self.annotations = {
            label: AnnotatedValue(_to_word_indices(index_pairs), text)
            for label, (index_pairs, text) in stored_annotations.items()
        }

    def build_matching_call(self, fields: Sequence[FieldSpec], record_conventions: Conventions) -> CachedCall | None:
        """Build the call that finds the record's values in the document.

        Args:
            fields: The fields to match. Those without a value in the record are skipped.
            record_conventions: The conventions of the record.

        Returns:
            The argument of `load_matches`. None if there is no value to find.
        """
        expected_values = [(spec, self.record[spec.name]) for spec in fields if self.record.get(spec.name) is not None]
        if not expected_values:
            return None
        return self._build_call("values", _compute_matches, expected_values, record_conventions)

    def _build_call(self, step_name: str, compute: Callable[..., Any], *arguments: Any) -> CachedCall:
        """Return the call `compute(self.pages, *arguments)`."""
        cache_key = compute_digest(hash_source_files(*LABELING_SOURCE_PATTERNS), arguments)
        path = self._cache_directory / f"{step_name}-{cache_key}.json"
        return CachedCall(path, partial(compute, self.pages, *arguments))


def load_matches(matching_call: CachedCall | None) -> tuple[dict[str, ValueMatches], list[str]]:
    """Find a record's values in its document, or load the result from the cache.

    Args:
        matching_call: The result of `PreparedDocument.build_matching_call`.

    Returns:
        The matches by field name, and every caption in the document that precedes a number or a matched value.
    """
    if matching_call is None:
        return {}, []
    stored_matches, document_captions = matching_call.load_result()
    matches_by_field = {}
    for name, (stored_occurrences, captions, reason) in stored_matches.items():
        occurrences = [
            Occurrence(_to_word_indices(index_pairs), is_plain_integer, implied_convention)
            for index_pairs, is_plain_integer, implied_convention in stored_occurrences
        ]
        matches_by_field[name] = ValueMatches(occurrences, captions, reason)
    return matches_by_field, document_captions


def _compute_annotations(
    stored_pages: Sequence[StoredPage], regions: list[Region], region_page_size: list[float]
) -> dict[str, tuple[list[WordIndex], str]]:
    """Return the attributes of an `AnnotatedValue` for each label."""
    pages = [page.load() for page in stored_pages]
    for region in regions:
        if not 1 <= region["page"] <= len(pages):
            raise InputError(f"a region is on page {region['page']}, but the page count is {len(pages)}")

    word_indices_by_label: dict[str, set[WordIndex]] = defaultdict(set)
    for page_index, page in enumerate(pages):
        for label, indices in find_words_in_regions(page, regions, region_page_size).items():
            word_indices_by_label[label].update((page_index, index) for index in indices)
        for index, word in enumerate(page.words):
            for label in word.labels:
                word_indices_by_label[label].add((page_index, index))

    annotations: dict[str, tuple[list[WordIndex], str]] = {}
    for label, word_indices in word_indices_by_label.items():
        if label == BACKGROUND:
            annotations[label] = ([], "")
        else:
            annotations[label] = (sorted(word_indices), _decode_annotated_text(pages, word_indices))
    return annotations


def _compute_matches(
    stored_pages: Sequence[StoredPage],
    expected_values: list[tuple[FieldSpec, GroundTruthValue]],
    record_conventions: Conventions,
) -> tuple[dict[str, tuple[list[Occurrence], list[str], str]], list[str]]:
    """Return the result of `load_matches`, with each `ValueMatches` as a tuple."""
    pages = [page.load() for page in stored_pages]
    captions_by_page = [find_captions(page.words) for page in pages]
    document_captions = {
        caption
        for page, captions in zip(pages, captions_by_page, strict=True)
        for word, caption in zip(page.words, captions, strict=True)
        if has_digit(word.text)
    }

    matcher = ValueMatcher(pages, record_conventions)
    matches_by_field = {}
    for spec, ground_truth in expected_values:
        result = matcher.match_value(ground_truth, spec.kind)
        first_word_indices = [occurrence.word_indices[0] for occurrence in result.occurrences]
        value_captions = [captions_by_page[page_index][index] for page_index, index in first_word_indices]
        document_captions.update(value_captions)
        matches_by_field[spec.name] = (result.occurrences, value_captions, result.reason)
    return matches_by_field, sorted(document_captions)


def _decode_annotated_text(pages: Sequence[Page], word_indices: set[WordIndex]) -> str:
    """Return the text of the largest group of annotated words, or an empty string if there is none."""
    spec = FieldSpec("annotation")
    decoder = Decoder(Postprocessor([spec]))
    for page_index, page in enumerate(pages):
        scores = np.zeros((len(page.words), 1))
        scores[[index for word_page_index, index in word_indices if word_page_index == page_index]] = 1
        decoder.add_page(page, scores)
    field = decoder.build_document().fields.get(spec.name)
    return "" if field is None else field.text


def _to_word_indices(index_pairs: list[list[int]]) -> list[WordIndex]:
    """Convert the pairs that JSON stores as lists to tuples."""
    return [(page_index, word_index) for page_index, word_index in index_pairs]
