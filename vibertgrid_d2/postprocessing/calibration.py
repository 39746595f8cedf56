"""Confidence calibration: logistic regression from decoder features to the probability that a field is correct."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

TARGET_PRECISION = 0.99
MIN_CALIBRATION_SAMPLES = 50

_L2_PENALTY = 1.0
_FOLD_COUNT = 10
_ITERATION_COUNT = 500
_MAX_LOGIT = 8  # larger magnitudes carry no additional information
# The scale of an input determines how strongly the L2 penalty constrains its weight.
_LOGIT_DIVISOR = 2
_IN_LEXICON_INPUT = 2.0
_BIAS_INPUT = 3.0


class ConfidenceFeatures(NamedTuple):
    """The features of a field's best candidate, in the order of the stored `Calibration.weights`.

    Attributes:
        min_word_logit: The lowest logit of the candidate's words.
        max_neighbor_logit: The highest logit of the adjacent words, which may be a missing part of the value.
        runner_up_logit: The logit of the best candidate that has a different value.
        has_value: Whether the candidate's value is not None.
        in_lexicon: Whether the field's lexicon contains the candidate's text.
    """

    min_word_logit: float
    max_neighbor_logit: float
    runner_up_logit: float
    has_value: bool
    in_lexicon: bool = False


class CalibrationSample(NamedTuple):
    """One predicted field, with the result of its comparison to the ground truth."""

    field: str
    confidence_features: ConfidenceFeatures
    confidence: float
    is_correct: bool


class Calibration(NamedTuple):
    """A fitted confidence model. The attribute names are the JSON keys of `calibration.json`.

    Attributes:
        fields: The names of the fields that have their own bias.
        weights: The weights of the `ConfidenceFeatures`, then the common bias, then the bias of each of `fields`.
        threshold: The lowest confidence at which held-out predictions reached `TARGET_PRECISION`, if any.
    """

    fields: list[str]
    weights: list[float]
    threshold: float | None = None

    @classmethod
    def fit(cls, samples: Sequence[CalibrationSample]) -> "Calibration":
        """Fit the weights, and select the threshold on cross-validated confidences.

        Args:
            samples: Predictions on held-out documents.
        """
        fields = sorted({sample.field for sample in samples})
        inputs = np.array([_build_inputs(fields, sample.field, sample.confidence_features) for sample in samples])
        is_correct = np.array([sample.is_correct for sample in samples])
        confidences = _predict_out_of_fold(inputs, is_correct)
        # A field without a value is never accepted, so it does not affect the threshold.
        has_value = np.array([sample.confidence_features.has_value for sample in samples], dtype=bool)
        threshold = find_lowest_threshold(confidences[has_value], is_correct[has_value])
        return cls(fields, _fit_weights(inputs, is_correct).tolist(), threshold)

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> "Calibration":
        """Create a calibration from its stored form.

        Args:
            content: The parsed content of `calibration.json`.

        Raises:
            ValueError: If the weight count or the threshold is invalid.
        """
        calibration = cls(**content)
        field_count = len(calibration.fields)
        weight_count = len(calibration.weights)
        expected_count = len(ConfidenceFeatures._fields) + 1 + field_count
        if weight_count != expected_count:
            raise ValueError(f"expected {expected_count} weights for {field_count} field(s), got {weight_count}")
        if calibration.threshold is not None and not 0 <= calibration.threshold <= 1:
            raise ValueError(f"threshold must be from 0 to 1, got {calibration.threshold}")
        return calibration

    def predict_confidence(self, field: str, features: ConfidenceFeatures) -> float:
        """Predict the probability that a field's best candidate is correct.

        Args:
            field: The field name.
            features: The features of the candidate.
        """
        inputs = np.array(_build_inputs(self.fields, field, features))
        return float(_apply_sigmoid(np.array(self.weights) @ inputs))


def compute_precision_curve(
    confidences: np.ndarray, is_correct: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Compute coverage and precision with each distinct confidence as the threshold.

    Args:
        confidences: [N] confidences of the predictions.
        is_correct: [N] booleans.

    Returns:
        Three [T] arrays: the thresholds in descending order, the fraction of predictions that each accepts, and the
        precision of those predictions.
    """
    negated_thresholds, threshold_indices, counts = np.unique(-confidences, return_inverse=True, return_counts=True)
    accepted_counts = counts.cumsum()
    correct_counts = np.bincount(threshold_indices, is_correct).cumsum()
    return -negated_thresholds, accepted_counts / len(is_correct), correct_counts / accepted_counts


def find_lowest_threshold(confidences: np.ndarray, is_correct: np.ndarray) -> float | None:
    """Find the lowest confidence threshold that reaches `TARGET_PRECISION`.

    The precision is computed with one additional incorrect prediction, so that a small sample cannot reach the target.

    Args:
        confidences: [N] confidences of the predictions.
        is_correct: [N] booleans.

    Returns:
        The threshold, or None if none reaches the target.
    """
    thresholds, coverages, precisions = compute_precision_curve(confidences, is_correct)
    coverage_per_sample = 1 / max(len(is_correct), 1)
    conservative_precisions = precisions * coverages / (coverages + coverage_per_sample)
    valid_thresholds = thresholds[conservative_precisions >= TARGET_PRECISION]
    return float(valid_thresholds[-1]) if len(valid_thresholds) else None


def _build_inputs(fields: list[str], field: str, features: ConfidenceFeatures) -> list[float]:
    """Return the regression inputs in the order of `Calibration.weights`."""
    logits = [features.min_word_logit, features.max_neighbor_logit, features.runner_up_logit]
    scaled_logits = np.clip(logits, -_MAX_LOGIT, _MAX_LOGIT) / _LOGIT_DIVISOR
    lexicon_input = _IN_LEXICON_INPUT if features.in_lexicon else 0.0
    one_hot_field = [float(name == field) for name in fields]
    return [*scaled_logits, float(features.has_value), lexicon_input, _BIAS_INPUT, *one_hot_field]


def _predict_out_of_fold(inputs: np.ndarray, is_correct: np.ndarray) -> np.ndarray:
    """Return [N] confidences for [N, D] `inputs`, each from weights that were fitted on the other folds."""
    fold_indices = np.arange(len(inputs)) % _FOLD_COUNT
    confidences = np.zeros(len(inputs))
    for fold_index in range(_FOLD_COUNT):
        is_in_fold = fold_indices == fold_index
        weights = _fit_weights(inputs[~is_in_fold], is_correct[~is_in_fold])
        confidences[is_in_fold] = _apply_sigmoid(inputs[is_in_fold] @ weights)
    return confidences


def _fit_weights(inputs: np.ndarray, is_correct: np.ndarray) -> np.ndarray:
    """Return the [D] weights of an L2-regularized logistic regression on [N, D] `inputs`."""
    # Smoothed targets, as in Platt scaling.
    correct_count = is_correct.sum()
    incorrect_count = (~is_correct).sum()
    targets = np.where(is_correct, (correct_count + 1) / (correct_count + 2), 1 / (incorrect_count + 2))

    # With the prior weights, the confidence is the lowest word score.
    prior_weights = np.zeros(inputs.shape[1])
    prior_weights[0] = _LOGIT_DIVISOR

    # Each iteration minimizes a quadratic upper bound on the loss, so the loss never increases.
    hessian_bound = inputs.T @ inputs / 4 + _L2_PENALTY * np.eye(len(prior_weights))
    inverse_hessian_bound = np.linalg.inv(hessian_bound)
    weights = prior_weights
    for _ in range(_ITERATION_COUNT):
        residuals = _apply_sigmoid(inputs @ weights) - targets
        gradient = inputs.T @ residuals + _L2_PENALTY * (weights - prior_weights)
        weights = weights - inverse_hessian_bound @ gradient
    return weights


def _apply_sigmoid(logits: np.ndarray) -> np.ndarray:
    return (1 + np.tanh(logits / 2)) / 2
