"""Metrics and plots of confidence quality: coverage at a target precision, and calibration error."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from vibertgrid_d2.postprocessing.calibration import TARGET_PRECISION, CalibrationSample, compute_precision_curve
from vibertgrid_d2.utils.errors import prefix_errors
from vibertgrid_d2.utils.file_io import open_atomically

_BIN_COUNT = 10


def compute_confidence_metrics(samples: Sequence[CalibrationSample], threshold: float | None) -> dict[str, float]:
    """Compute the coverage at the target precision and the expected calibration error.

    Args:
        samples: One sample for each predicted field.
        threshold: The confidence threshold that was selected on held-out data, if there is one.

    Returns:
        `accepted_at_99`, `calibration_error` and the metrics of `compute_acceptance`, from 0 to 100. Empty if there
        are no samples.
    """
    if not samples:
        return {}
    _, coverages, precisions = _compute_coverage_curve(samples)
    mean_confidences, accuracies, bin_sizes = _compute_reliability_bins(samples)
    max_coverage = coverages[precisions >= TARGET_PRECISION].max(initial=0)
    calibration_error = np.average(np.abs(mean_confidences - accuracies), weights=bin_sizes)
    metrics = {"accepted_at_99": 100 * float(max_coverage), "calibration_error": 100 * float(calibration_error)}
    return metrics | compute_acceptance(samples, threshold)


def compute_acceptance(samples: Sequence[CalibrationSample], threshold: float | None) -> dict[str, float]:
    """Compute the coverage and the precision at a confidence threshold.

    Args:
        samples: One sample for each predicted field.
        threshold: The minimum confidence of an accepted field.

    Returns:
        `accepted`, and `accepted_precision` if any field is accepted, from 0 to 100. Empty if there is no threshold
        or there are no samples.
    """
    if threshold is None or not samples:
        return {}
    accepted = [sample for sample in samples if sample.confidence_features.has_value and sample.confidence >= threshold]
    metrics = {"accepted": 100 * len(accepted) / len(samples)}
    if accepted:
        correct_count = sum(sample.is_correct for sample in accepted)
        metrics["accepted_precision"] = 100 * correct_count / len(accepted)
    return metrics


def plot_confidence(samples: Sequence[CalibrationSample], threshold: float | None, path: Path) -> None:
    """Save the precision-coverage curve and the reliability diagram as one image.

    Args:
        samples: One sample for each predicted field.
        threshold: The confidence threshold to mark on the curve, if there is one.
        path: The output PNG file.
    """
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 4), layout="constrained")
    coverage_axes, reliability_axes = figure.subplots(1, 2)
    coverage_axes.axhline(100 * TARGET_PRECISION, color="gray", linestyle=":", label=f"{TARGET_PRECISION:.0%}")
    reliability_axes.plot([0, 100], [0, 100], color="gray", linestyle=":")
    if samples:
        thresholds, coverages, precisions = _compute_coverage_curve(samples)
        coverage_axes.plot(100 * coverages, 100 * precisions)
        if threshold is not None:
            coverage = coverages[thresholds >= threshold].max(initial=0)
            coverage_axes.axvline(100 * coverage, color="tab:orange", label=f"confidence threshold {threshold:.4f}")
        mean_confidences, accuracies, _ = _compute_reliability_bins(samples)
        reliability_axes.plot(100 * mean_confidences, 100 * accuracies, marker="o")
    coverage_axes.set(xlabel="Coverage (%)", ylabel="Precision (%)", xlim=(0, 100))
    coverage_axes.legend(loc="lower left")
    reliability_axes.set(xlabel="Mean confidence per decile (%)", ylabel="Accuracy (%)")
    with prefix_errors(path), open_atomically(path) as file:
        figure.savefig(file, format="png")


def _compute_coverage_curve(samples: Sequence[CalibrationSample]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the thresholds with their coverages and precisions. A field without a value is never accepted."""
    samples_with_value = [sample for sample in samples if sample.confidence_features.has_value]
    confidences, is_correct = _stack_samples(samples_with_value)
    thresholds, coverages, precisions = compute_precision_curve(confidences, is_correct)
    return thresholds, coverages * len(samples_with_value) / len(samples), precisions


def _compute_reliability_bins(samples: Sequence[CalibrationSample]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the mean confidence, the accuracy and the size of each equal-frequency confidence bin."""
    confidences, is_correct = _stack_samples(samples)
    bins = np.array_split(np.argsort(confidences), min(_BIN_COUNT, len(samples)))
    mean_confidences = np.array([confidences[indices].mean() for indices in bins])
    accuracies = np.array([is_correct[indices].mean() for indices in bins])
    bin_sizes = np.array([len(indices) for indices in bins])
    return mean_confidences, accuracies, bin_sizes


def _stack_samples(samples: Sequence[CalibrationSample]) -> tuple[np.ndarray, np.ndarray]:
    confidences = np.array([sample.confidence for sample in samples])
    is_correct = np.array([sample.is_correct for sample in samples])
    return confidences, is_correct
