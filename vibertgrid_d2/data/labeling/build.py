"""Construction of a labeled `Dataset` from dataset names."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from vibertgrid_d2.data.catalog import list_dataset
from vibertgrid_d2.data.dataset import Dataset, LabeledDocument
from vibertgrid_d2.data.dataset_dict import DatasetIssue
from vibertgrid_d2.data.labeling.assignment import assign_labels, select_occurrence
from vibertgrid_d2.data.labeling.captions import CaptionStatistics
from vibertgrid_d2.data.labeling.matcher import Occurrence
from vibertgrid_d2.data.labeling.prepare import PreparedDocument, ValueMatches, load_matches
from vibertgrid_d2.data.labeling.reading import fill_cache, prepare_documents
from vibertgrid_d2.data.labeling.record_values import resolve_record_values
from vibertgrid_d2.fields.conventions import Conventions
from vibertgrid_d2.fields.ground_truth import GroundTruthValue, Record, infer_kind, infer_record_conventions
from vibertgrid_d2.fields.schema import FieldSpec
from vibertgrid_d2.ocr.pipeline import OcrSettings
from vibertgrid_d2.structures import BACKGROUND, IGNORED, NEGATIVE
from vibertgrid_d2.utils.env import get_core_count


def load_dataset(
    names: Sequence[str],
    fields: Sequence[FieldSpec] = (),
    ocr_settings: OcrSettings | None = None,
    core_count: int | None = None,
) -> Dataset:
    """Read and label datasets, and concatenate them.

    Args:
        names: Registered dataset names or directory paths.
        fields: The fields to label. If empty, they are inferred from the labels in the data.
        ocr_settings: The OCR settings. None selects the built-in OCR.
        core_count: The number of cores to use. Defaults to `get_core_count()`.

    Returns:
        The dataset. An unreadable document is reported in `issues` and included without pages.
    """
    core_count = core_count or get_core_count()
    listings = [list_dataset(name) for name in names]
    issues = [issue for listing in listings for issue in listing.issues]
    dataset_dicts = [dataset_dict for listing in listings for dataset_dict in listing.dataset_dicts]
    prepared_documents, unreadable_dataset_dicts = prepare_documents(
        dataset_dicts, ocr_settings or OcrSettings(), issues, core_count
    )

    declared_kinds = {
        name: kind for dataset_dict in dataset_dicts for name, kind in dataset_dict.get("field_kinds", {}).items()
    }
    declared_kinds.update((spec.name, spec.kind) for spec in fields)
    resolve_record_values(prepared_documents, unreadable_dataset_dicts, declared_kinds)
    values_by_label = _collect_label_values(prepared_documents)
    fields = fields or _infer_fields(prepared_documents, values_by_label, declared_kinds)
    records = [document.record for document in prepared_documents]
    record_conventions = infer_record_conventions(records, fields)

    document_matches, caption_statistics = _match_records(prepared_documents, fields, record_conventions, core_count)
    annotated_labels = {label for document in prepared_documents for label in document.annotations}
    labeler = _Labeler(fields, caption_statistics, annotated_labels, issues)
    documents = [
        labeler.label_document(document, matches_by_field)
        for document, matches_by_field in zip(prepared_documents, document_matches, strict=True)
    ]

    field_names = {spec.name for spec in fields}
    for dataset_dict in unreadable_dataset_dicts:
        ground_truth = {name: value for name, value in dataset_dict.get("values", {}).items() if name in field_names}
        documents.append(LabeledDocument(dataset_dict, ground_truth))
    unused_labels = [label for label in values_by_label if label not in field_names]
    return Dataset(" + ".join(names), fields, documents, issues, unused_labels, record_conventions)


def _collect_label_values(documents: Sequence[PreparedDocument]) -> dict[str, list[GroundTruthValue]]:
    """Return the values of every label in the records and annotations, by label."""
    values_by_label: dict[str, list[GroundTruthValue]] = defaultdict(list)
    for document in documents:
        for label, value in document.record.items():
            values_by_label[label].append(value)
        for label in document.dataset_dict.get("region_labels", ()):
            values_by_label.setdefault(label, [])
        for label, annotation in document.annotations.items():
            if label != BACKGROUND:
                values_by_label[label].append(annotation.text or None)
    return values_by_label


def _infer_fields(
    documents: Sequence[PreparedDocument],
    values_by_label: dict[str, list[GroundTruthValue]],
    declared_kinds: dict[str, str],
) -> list[FieldSpec]:
    """Return a field for each label that has a value. `region_labels`, if present, restricts the annotation labels."""
    eligible_labels: set[str] = set()
    for document in documents:
        eligible_labels.update(document.record)
        eligible_labels.update(document.dataset_dict.get("region_labels", document.annotations))
    return [
        FieldSpec(label, declared_kinds.get(label) or infer_kind(values))
        for label, values in values_by_label.items()
        if label in eligible_labels and any(value is not None for value in values)
    ]


def _match_records(
    documents: Sequence[PreparedDocument], fields: Sequence[FieldSpec], record_conventions: Conventions, core_count: int
) -> tuple[list[dict[str, ValueMatches]], dict[str, CaptionStatistics]]:
    """Return each document's matches by field name, and each field's caption statistics over all documents."""
    # An annotation takes precedence over the matches, which then serve only the other documents' caption statistics.
    unannotated_names = {
        name
        for document in documents
        for name, value in document.record.items()
        if value is not None and name not in document.annotations
    }
    fields = [spec for spec in fields if spec.name in unannotated_names]
    matching_calls = [document.build_matching_call(fields, record_conventions) for document in documents]
    fill_cache(matching_calls, core_count, "Locating values")

    document_matches = []
    caption_statistics = {spec.name: CaptionStatistics(spec.name) for spec in fields}
    for matches_by_field, document_captions in map(load_matches, matching_calls):
        document_matches.append(matches_by_field)
        for name, matches in matches_by_field.items():
            if matches.occurrences:
                caption_statistics[name].add_document(document_captions, matches.captions)
    return document_matches, caption_statistics


class _Labeler:
    """Creates the word labels of each document, and appends each labeling failure to `issues`."""

    def __init__(
        self,
        fields: Sequence[FieldSpec],
        caption_statistics: dict[str, CaptionStatistics],
        annotated_labels: set[str],
        issues: list[DatasetIssue],
    ) -> None:
        self._fields = fields
        self._caption_statistics = caption_statistics
        self._annotated_labels = annotated_labels
        self._issues = issues

    def label_document(
        self, prepared_document: PreparedDocument, matches_by_field: dict[str, ValueMatches]
    ) -> LabeledDocument:
        """Label one document. A field remains `IGNORED` unless it is annotated, located or labeled as absent."""
        dataset_dict = prepared_document.dataset_dict
        record = prepared_document.record
        labels = [
            np.full((word_count, len(self._fields)), IGNORED, dtype=np.int8)
            for word_count in prepared_document.word_counts
        ]
        ground_truth: Record = {spec.name: record[spec.name] for spec in self._fields if spec.name in record}
        document = LabeledDocument(
            dataset_dict, ground_truth, prepared_document.pages, labels, prepared_document.digest
        )
        # In an annotated document, one of these labels is absent if it has no annotation.
        exhaustive_labels = (
            dataset_dict.get("region_labels", self._annotated_labels) if prepared_document.is_annotated else ()
        )

        for field_index, spec in enumerate(self._fields):
            if spec.name in prepared_document.annotations:
                self._apply_annotation(document, prepared_document, field_index)
            elif spec.name in matches_by_field:
                self._apply_matches(document, matches_by_field[spec.name], field_index)
            elif spec.name in record or spec.name in exhaustive_labels:
                document.ground_truth[spec.name] = None
                for page_labels in labels:
                    page_labels[:, field_index] = NEGATIVE

        if not record and not prepared_document.is_annotated:
            message = "document has no labels, so it is excluded from training and evaluation"
            self._issues.append(DatasetIssue(document.file, message))
        return document

    def _apply_annotation(
        self, document: LabeledDocument, prepared_document: PreparedDocument, field_index: int
    ) -> None:
        spec = self._fields[field_index]
        annotation = prepared_document.annotations[spec.name]
        if not annotation.word_indices:
            message = f"{spec.name} was not located: the annotated region contains no words"
            self._issues.append(DatasetIssue(document.file, message))
            return
        text, implied_convention = annotation.extract_value(spec.kind)
        assign_labels(document.labels, field_index, Occurrence(annotation.word_indices), occurrences=[])
        document.ground_truth.setdefault(spec.name, text)
        document.convention_counts[implied_convention] += 1

    def _apply_matches(self, document: LabeledDocument, matches: ValueMatches, field_index: int) -> None:
        spec = self._fields[field_index]
        if not matches.occurrences:
            value = str(document.ground_truth[spec.name])
            message = f"{spec.name} {value!r} was not located: {matches.reason}"
            self._issues.append(DatasetIssue(document.file, message))
            return
        statistics = self._caption_statistics[spec.name]
        caption_scores = [statistics.score_caption(caption) for caption in matches.captions]
        selected = select_occurrence(matches.occurrences, caption_scores, spec.kind)
        assign_labels(document.labels, field_index, selected, matches.occurrences)
        document.convention_counts[selected.implied_convention] += 1
