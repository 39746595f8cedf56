"""Value comparisons, and word-level and field-level precision, recall and F1."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from vibertgrid_d2.fields.conventions import Conventions
from vibertgrid_d2.fields.ground_truth import GroundTruthValue, parse_ground_truth
from vibertgrid_d2.fields.schema import TEXT
from vibertgrid_d2.postprocessing.selection import SCORE_THRESHOLD
from vibertgrid_d2.structures import IGNORED, POSITIVE, Field, Word

_AMOUNT_PATTERN = re.compile(r"\D{0,5}\d[\d.,]*[.,]\d{1,2}\D{0,5}")
_IGNORED_AMOUNT_CHARACTERS = re.compile(r"[^\w.,-]|_")
_IGNORED_TEXT_CHARACTERS = re.compile(r"[\W_]")
ALL_FIELDS = ""  # the field name of counts that are summed over all fields


def matches_exactly(ground_truth: GroundTruthValue, prediction: Field) -> bool:
    """Return whether the predicted text equals the ground truth.

    Args:
        ground_truth: The expected value.
        prediction: The extracted field.
    """
    return ground_truth == prediction.text


def matches_loosely(ground_truth: GroundTruthValue, prediction: Field) -> bool:
    """Compare only the letters and digits, case-insensitively. For an amount, also compare the sign and separators.

    Args:
        ground_truth: The expected value.
        prediction: The extracted field.
    """
    expected_text = str(ground_truth)
    is_amount = _AMOUNT_PATTERN.fullmatch(expected_text) is not None
    ignored_characters = _IGNORED_AMOUNT_CHARACTERS if is_amount else _IGNORED_TEXT_CHARACTERS
    normalized_expected = ignored_characters.sub("", expected_text.casefold())
    normalized_predicted = ignored_characters.sub("", prediction.text.casefold())
    return normalized_expected == normalized_predicted


def matches_in_value(ground_truth: GroundTruthValue, prediction: Field, kind: str, conventions: Conventions) -> bool:
    """Compare amounts and dates by parsed value. Compare text and unparsable ground truth with `matches_loosely`.

    Args:
        ground_truth: The expected value.
        prediction: The extracted field.
        kind: The field type: `TEXT`, `AMOUNT` or `DATE`.
        conventions: The date order and decimal mark of the ground truth.
    """
    if kind != TEXT:
        expected_values = parse_ground_truth(ground_truth, kind, conventions)
        if expected_values:
            return prediction.value in expected_values
    return matches_loosely(ground_truth, prediction)


@dataclass
class F1Counts:
    """The counts used to compute precision, recall and F1, by field name.

    Attributes:
        true_positives: Number of true positives.
        predicted: Number of predicted positives.
        expected: Number of ground-truth positives.
    """

    true_positives: Counter[str] = field(default_factory=Counter)
    predicted: Counter[str] = field(default_factory=Counter)
    expected: Counter[str] = field(default_factory=Counter)

    def add(self, field_name: str, true_positive_count: int, predicted_count: int, expected_count: int) -> None:
        """Add to the counts of one field.

        Args:
            field_name: The name of the field.
            true_positive_count: Number of correct predictions.
            predicted_count: Number of predicted positives.
            expected_count: Number of ground-truth positives.
        """
        self.true_positives[field_name] += int(true_positive_count)
        self.predicted[field_name] += int(predicted_count)
        self.expected[field_name] += int(expected_count)

    def add_words(
        self, field_names: Sequence[str], words: Sequence[Word], labels: np.ndarray, scores: np.ndarray
    ) -> None:
        """Add the word-level counts of one page. Joined words count as one, and `IGNORED` labels are excluded.

        Args:
            field_names: The names of the C fields.
            words: The N words of the page.
            labels: [N, C] word labels.
            scores: [N, C] predicted word scores, from 0 to 1.
        """
        start_indices = [index for index, word in enumerate(words) if not word.joined]
        if not start_indices:
            return
        expected_mask = np.logical_or.reduceat(labels == POSITIVE, start_indices)
        predicted_mask = np.logical_or.reduceat((scores >= SCORE_THRESHOLD) & (labels != IGNORED), start_indices)
        for field_name, is_expected, is_predicted in zip(field_names, expected_mask.T, predicted_mask.T, strict=True):
            self.add(field_name, (is_expected & is_predicted).sum(), is_predicted.sum(), is_expected.sum())

    def merge(self, other: "F1Counts") -> None:
        """Add the counts of `other`."""
        self.true_positives.update(other.true_positives)
        self.predicted.update(other.predicted)
        self.expected.update(other.expected)

    def compute_precision(self, field_name: str) -> float:
        """Compute the precision of one field, from 0 to 100.

        Args:
            field_name: The name of the field.
        """
        return _compute_percentage(self.true_positives[field_name], self.predicted[field_name])

    def compute_recall(self, field_name: str) -> float:
        """Compute the recall of one field, from 0 to 100.

        Args:
            field_name: The name of the field.
        """
        return _compute_percentage(self.true_positives[field_name], self.expected[field_name])

    def compute_f1(self, field_name: str) -> float:
        """Compute the F1 score of one field, from 0 to 100.

        Args:
            field_name: The name of the field.
        """
        denominator = self.predicted[field_name] + self.expected[field_name]
        return _compute_percentage(2 * self.true_positives[field_name], denominator)

    def sum_over_fields(self) -> "F1Counts":
        """Sum the counts of all fields under the field name `""`, for micro averages."""
        totals = F1Counts()
        totals.add(ALL_FIELDS, self.true_positives.total(), self.predicted.total(), self.expected.total())
        return totals

    def get_field_names(self) -> list[str]:
        """Return the fields that were predicted or expected at least once. Macro averages include only these."""
        return list(self.predicted + self.expected)


def _compute_percentage(numerator: int, denominator: int) -> float:
    return 100 * numerator / denominator if denominator else 0.0
