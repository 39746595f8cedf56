"""Comparison of predictions with ground truth. Training, `evaluate` and `check` all use it, and it needs no torch."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from vibertgrid_d2.data.dataset import Dataset, LabeledDocument
from vibertgrid_d2.evaluation.box_ap import compute_box_ap
from vibertgrid_d2.evaluation.metrics import F1Counts, matches_exactly, matches_in_value, matches_loosely
from vibertgrid_d2.evaluation.report import COMPARISONS, FieldError, Report
from vibertgrid_d2.postprocessing.calibration import CalibrationSample, ConfidenceFeatures
from vibertgrid_d2.postprocessing.decoder import Decoder
from vibertgrid_d2.postprocessing.postprocessor import Postprocessor
from vibertgrid_d2.structures import Document, Page
from vibertgrid_d2.utils.errors import InputError


@dataclass
class PageResults:
    """What is kept of the evaluated pages. It is picklable, so that ranks can exchange it."""

    word_counts: F1Counts = field(default_factory=F1Counts)
    decoders: dict[tuple[int, int], Decoder] = field(default_factory=dict)  # by document index and page index

    def merge(self, other: "PageResults") -> None:
        """Add the pages of `other`."""
        self.word_counts.merge(other.word_counts)
        self.decoders |= other.decoders


class ResultAccumulator:
    """Collects predictions page by page, in any order, and scores whole documents."""

    def __init__(self, dataset: Dataset) -> None:
        """Start with no predictions for `dataset`."""
        self.dataset = dataset
        self.results = PageResults()
        self._page_indices = dataset.get_page_indices()

    def add_page(self, image_id: int, page: Page, scores: np.ndarray, decoder: Decoder) -> None:
        """Record the prediction for one page.

        Args:
            image_id: The page's index in `dataset.get_page_indices()`.
            page: The page.
            scores: [words, fields] word scores.
            decoder: A decoder to which only this page has been added.
        """
        model_fields = list(decoder.postprocessor.fields)
        if model_fields != list(self.dataset.fields):
            raise InputError(
                f"{self.dataset.name} was loaded with other fields than the model's; "
                f"set VIBERTGRID.FIELDS to {[str(spec) for spec in model_fields]}"
            )
        document_index, page_index = self._page_indices[image_id]
        labels = self.dataset.documents[document_index].labels[page_index]
        field_names = [spec.name for spec in self.dataset.fields]
        self.results.word_counts.add_words(field_names, page.words, labels, scores)
        self.results.decoders[document_index, page_index] = decoder

    def build_report(self, postprocessor: Postprocessor) -> Report:
        """Merge the pages of each document, and compare its fields with the ground truth.

        Args:
            postprocessor: Provides the conventions, lexicons and calibration.

        Returns:
            The report. The fields of an unreadable document count as missed.
        """
        report = Report(len(self.dataset.documents), self.results.word_counts, threshold=postprocessor.threshold)
        predictions = []
        for document_index, document in enumerate(self.dataset.documents):
            decoder = Decoder(postprocessor)
            for page_index in range(len(document.pages)):
                if (document_index, page_index) not in self.results.decoders:
                    raise InputError(f"the test loader omitted page {page_index + 1} of {document.file}")
                decoder.merge(self.results.decoders[document_index, page_index])
            prediction = decoder.build_document(document.file)
            self._compare_fields(report, document, prediction)
            predictions.append(prediction)
        report.box_metrics = compute_box_ap(self.dataset, predictions)
        return report

    def _compare_fields(self, report: Report, document: LabeledDocument, prediction: Document) -> None:
        for name, kind in self.dataset.fields:
            if name not in document.ground_truth:
                continue
            expected = document.ground_truth[name]
            predicted = prediction.fields.get(name)
            matches = dict.fromkeys(COMPARISONS, False)
            if expected is not None and predicted:
                matches["exact"] = matches_exactly(expected, predicted)
                matches["loose"] = matches_loosely(expected, predicted)
                matches["value"] = matches_in_value(expected, predicted, kind, self.dataset.record_conventions)
            for comparison, is_match in matches.items():
                report.field_counts[comparison].add(name, is_match, predicted is not None, expected is not None)
            is_correct = any(matches.values())
            if predicted:
                features = ConfidenceFeatures._make(predicted.confidence_features)
                report.calibration_samples.append(CalibrationSample(name, features, predicted.confidence, is_correct))
            if not is_correct and (expected is not None or predicted):
                expected_text = None if expected is None else str(expected)
                predicted_text = predicted.text if predicted else None
                report.errors.append(FieldError(document.file, name, expected_text, predicted_text))


def score_pages(
    dataset: Dataset, scored_pages: Iterable[tuple[Page, np.ndarray]], postprocessor: Postprocessor
) -> Report:
    """Decode word scores, and evaluate the result.

    Args:
        dataset: The ground truth.
        scored_pages: Each page of `dataset` in order, with its [words, fields] scores.
        postprocessor: Provides the fields, conventions, lexicons and calibration.
    """
    accumulator = ResultAccumulator(dataset)
    for image_id, (page, scores) in enumerate(scored_pages):
        decoder = Decoder(postprocessor)
        decoder.add_page(page, scores)
        accumulator.add_page(image_id, page, scores, decoder)
    return accumulator.build_report(postprocessor)


def score_labels(dataset: Dataset, postprocessor: Postprocessor | None = None) -> Report:
    """Evaluate the word labels of a dataset as if they were predictions, which bounds the score of any model.

    Args:
        dataset: The labeled documents.
        postprocessor: Defaults to one with the conventions that `dataset` implies.
    """
    scored_pages = (scored_page for document in dataset.documents for scored_page in document.iterate_scored_pages())
    postprocessor = postprocessor or Postprocessor(dataset.fields, dataset.infer_conventions())
    return score_pages(dataset, scored_pages, postprocessor)
