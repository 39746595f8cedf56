"""A loaded dataset, with a label for every word and field."""

import random
from collections import Counter
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from vibertgrid_d2.data.cache import StoredPage
from vibertgrid_d2.data.dataset_dict import DatasetDict, DatasetIssue
from vibertgrid_d2.fields.conventions import Conventions
from vibertgrid_d2.fields.ground_truth import Record
from vibertgrid_d2.fields.schema import FieldSpec
from vibertgrid_d2.fields.text import normalize_text
from vibertgrid_d2.structures import IGNORED, POSITIVE, Page
from vibertgrid_d2.utils.errors import InputError

_MIN_CONVENTION_COUNT = 3  # labeled values
_MIN_CONVENTION_AGREEMENT = 0.98  # high, so that a few month-first vendors leave the date order undetermined


@dataclass
class LabeledDocument:
    """A document with its ground truth and its word labels.

    Attributes:
        dataset_dict: The dataset dict that describes the document.
        ground_truth: The values of the dataset's fields, from the record or from the labeled words.
        pages: The cached pages. Empty if the document cannot be read.
        labels: For each page, [word_count, field_count] labels.
        digest: The SHA-256 digest of the file. Empty if the document cannot be read.
        convention_counts: How many labeled values imply each date order and decimal mark.
    """

    dataset_dict: DatasetDict
    ground_truth: Record
    pages: list[StoredPage] = field(default_factory=list)
    labels: list[np.ndarray] = field(default_factory=list)
    digest: str = ""
    convention_counts: Counter[str] = field(default_factory=Counter)

    @property
    def file(self) -> str:
        """The path of the document."""
        return self.dataset_dict["file_name"]

    def get_normalized_value(self, field_name: str) -> str:
        """Return the ground truth of a field as normalized text, or "" if there is none.

        Args:
            field_name: The name of the field.
        """
        return normalize_text(str(self.ground_truth.get(field_name) or ""))

    def get_label_scores(self) -> list[np.ndarray]:
        """Return the [word_count, field_count] scores of a perfect model for each page: 1 if positive, else 0."""
        return [(page_labels == POSITIVE).astype(float) for page_labels in self.labels]

    def iterate_scored_pages(self) -> Iterator[tuple[Page, np.ndarray]]:
        """Load each page without its image, and yield it with its item of `get_label_scores`."""
        for stored_page, scores in zip(self.pages, self.get_label_scores(), strict=True):
            yield stored_page.load(), scores

    def is_located(self, field_index: int) -> bool:
        """Return whether any word has a positive label for a field.

        Args:
            field_index: The label column of the field.
        """
        return any((page_labels[:, field_index] == POSITIVE).any() for page_labels in self.labels)


@dataclass(frozen=True)
class Dataset:
    """Labeled documents with a common list of fields.

    Attributes:
        name: The name that is used in messages and metric keys.
        fields: The field of each label column.
        documents: All documents, including those that cannot be read.
        issues: The issues that were detected during loading.
        unused_labels: The label names that occur in the data but not in `fields`.
        record_conventions: The date order and decimal mark of the records.
    """

    name: str
    fields: Sequence[FieldSpec]
    documents: list[LabeledDocument]
    issues: list[DatasetIssue]
    unused_labels: list[str]
    record_conventions: Conventions

    def get_page_indices(self) -> list[tuple[int, int]]:
        """Return the (document index, page index) of every page."""
        return [
            (document_index, page_index)
            for document_index, document in enumerate(self.documents)
            for page_index in range(len(document.pages))
        ]

    def get_labeled_page_indices(self) -> list[tuple[int, int]]:
        """Return the (document index, page index) of every page that has a label other than `IGNORED`."""
        return [
            (document_index, page_index)
            for document_index, page_index in self.get_page_indices()
            if (self.documents[document_index].labels[page_index] != IGNORED).any()
        ]

    def infer_conventions(self, prior_conventions: Sequence[str] = ()) -> Conventions:
        """Infer the date order and decimal mark on which the labeled values agree.

        Args:
            prior_conventions: Conventions from earlier training data. Each is kept unless the labels contradict it.
        """
        counts = Counter(dict.fromkeys(prior_conventions, _MIN_CONVENTION_COUNT))
        for document in self.documents:
            counts.update(document.convention_counts)
        return Conventions.infer_from_counts(counts, _MIN_CONVENTION_COUNT, _MIN_CONVENTION_AGREEMENT)

    def require_labels(self) -> "Dataset":
        """Check that the dataset can be evaluated, and return it.

        Raises:
            InputError: If no document has ground truth for any field.
        """
        if not any(document.ground_truth for document in self.documents):
            field_names = ", ".join(spec.name for spec in self.fields)
            raise InputError(f"{self.name}: no document has a label for any of the model's fields: {field_names}")
        return self

    def select_unseen(self, reference: "Dataset", field_name: str) -> "Dataset":
        """Select the documents that have a value for a field which does not occur in another dataset.

        Args:
            reference: The dataset whose values are excluded, usually the training dataset.
            field_name: The field to compare. Only letters and digits are compared.

        Raises:
            InputError: If `reference` has no value for the field, or no document is selected.
        """
        seen_values = {document.get_normalized_value(field_name) for document in reference.documents} - {""}
        if not seen_values:
            raise InputError(f"{reference.name}: no document has a {field_name}")
        unseen_documents = []
        for document in self.documents:
            value = document.get_normalized_value(field_name)
            if value and value not in seen_values:
                unseen_documents.append(document)
        if not unseen_documents:
            raise InputError(f"{self.name}: no document has a {field_name} that is absent from {reference.name}")
        return replace(self, documents=unseen_documents)

    def get_unlocated_fields(self) -> list[str]:
        """Return the names of the fields that have no positive label in any document."""
        return [
            spec.name
            for field_index, spec in enumerate(self.fields)
            if not any(document.is_located(field_index) for document in self.documents)
        ]

    def get_digests(self) -> set[str]:
        """Return the SHA-256 digests of the readable documents."""
        return {document.digest for document in self.documents if document.digest}

    def split(self, fraction: float, seed: int, trained_digests: Set[str] = frozenset()) -> tuple["Dataset", "Dataset"]:
        """Split the dataset into a training split and a holdout split.

        Sampling depends only on the file name and `seed`, so it is stable when documents are added or moved. A
        document is never held out if an identical file is in the training split or in `trained`.

        Args:
            fraction: The probability of holding out each document.
            seed: The random seed.
            trained_digests: The digests of the files that the model has already been trained on.

        Returns:
            The training split and the holdout split.
        """
        sample_mask = [_is_sampled(document, fraction, seed) for document in self.documents]
        seen_digests = set(trained_digests)
        for document, is_sampled in zip(self.documents, sample_mask, strict=True):
            if not is_sampled:
                seen_digests.add(document.digest)
        seen_digests.discard("")  # unreadable documents are not copies of each other

        training_documents = []
        holdout_documents = []
        for document, is_sampled in zip(self.documents, sample_mask, strict=True):
            if is_sampled and document.digest not in seen_digests:
                holdout_documents.append(document)
            else:
                training_documents.append(document)
        return replace(self, documents=training_documents), replace(self, name="holdout", documents=holdout_documents)


def _is_sampled(document: LabeledDocument, fraction: float, seed: int) -> bool:
    rng = random.Random(f"{seed}/{Path(document.file).name!a}")
    return rng.random() < fraction
