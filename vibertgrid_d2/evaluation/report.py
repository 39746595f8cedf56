"""Evaluation results, and their text, JSON and plot formats. All metrics are from 0 to 100."""

from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from tabulate import tabulate

from vibertgrid_d2.evaluation.confidence import compute_acceptance, compute_confidence_metrics, plot_confidence
from vibertgrid_d2.evaluation.metrics import ALL_FIELDS, F1Counts
from vibertgrid_d2.postprocessing.calibration import CalibrationSample
from vibertgrid_d2.utils.errors import escape_unprintable

COMPARISONS = ("exact", "loose", "value")
_WORD_METRICS = {"precision": F1Counts.compute_precision, "recall": F1Counts.compute_recall, "f1": F1Counts.compute_f1}


class FieldError(NamedTuple):
    """A field that is incorrect by every comparison. The attribute names are JSON keys."""

    file: str
    field: str
    expected: str | None
    found: str | None


@dataclass
class Report:
    """The results of one model on one dataset.

    Attributes:
        document_count: Number of documents, including unreadable ones.
        word_counts: The counts used to compute the word metrics.
        field_counts: The counts used to compute the field metrics, by comparison.
        box_metrics: COCO box AP, if the dataset has regions.
        errors: The incorrect fields.
        calibration_samples: One for each predicted field that has ground truth.
        threshold: The model's confidence threshold, if it has one.
    """

    document_count: int = 0
    word_counts: F1Counts = field(default_factory=F1Counts)
    field_counts: dict[str, F1Counts] = field(default_factory=lambda: {name: F1Counts() for name in COMPARISONS})
    box_metrics: dict[str, float] = field(default_factory=dict)
    errors: list[FieldError] = field(default_factory=list)
    calibration_samples: list[CalibrationSample] = field(default_factory=list)
    threshold: float | None = None

    def compute_metrics(self) -> dict[str, Any]:
        """Return the overall metrics, and under `fields` those of each field that was expected or predicted."""
        metrics: dict[str, Any] = {}
        word_field_names = self.word_counts.get_field_names()
        total_word_counts = self.word_counts.sum_over_fields()
        for metric_name, compute_metric in _WORD_METRICS.items():
            field_values = [compute_metric(self.word_counts, name) for name in word_field_names]
            metrics[f"word_micro_{metric_name}"] = compute_metric(total_word_counts, ALL_FIELDS)
            metrics[f"word_macro_{metric_name}"] = fmean(field_values or [0])
        for comparison, counts in self.field_counts.items():
            metrics[f"{comparison}_f1"] = counts.sum_over_fields().compute_f1(ALL_FIELDS)
        metrics |= self._compute_box_and_confidence_metrics()
        field_names = word_field_names + self.field_counts["exact"].get_field_names()
        metrics["fields"] = {name: self._compute_field_metrics(name) for name in field_names}
        return metrics

    def _compute_field_metrics(self, field_name: str) -> dict[str, float]:
        metrics = {f"word_{name}": compute(self.word_counts, field_name) for name, compute in _WORD_METRICS.items()}
        for comparison, counts in self.field_counts.items():
            metrics[f"{comparison}_f1"] = counts.compute_f1(field_name)
        samples = [sample for sample in self.calibration_samples if sample.field == field_name]
        return metrics | compute_acceptance(samples, self.threshold)

    def _compute_box_and_confidence_metrics(self) -> dict[str, float]:
        return self.box_metrics | compute_confidence_metrics(self.calibration_samples, self.threshold)

    def save_confidence_plot(self, path: Path) -> None:
        """Save the precision-coverage and reliability plots as a PNG at `path`."""
        plot_confidence(self.calibration_samples, self.threshold, path)

    def to_json(self) -> dict[str, Any]:
        """Return the output of `vibertgrid evaluate --json`."""
        return self.compute_metrics() | {
            "documents": self.document_count,
            "mistakes": [error._asdict() for error in self.errors],
        }

    def format_table(self) -> str:
        """Return the metrics as a text table with one row per field."""
        metrics = self.compute_metrics()
        micro_row = {f"word_{name}": metrics[f"word_micro_{name}"] for name in _WORD_METRICS}
        micro_row |= {f"{comparison}_f1": metrics[f"{comparison}_f1"] for comparison in COMPARISONS}
        macro_row = {f"word_{name}": metrics[f"word_macro_{name}"] for name in _WORD_METRICS}
        rows = metrics["fields"] | {"(micro)": micro_row, "(macro)": macro_row}
        table_rows = [{"field": name} | row for name, row in rows.items()]
        summary_metrics = self._compute_box_and_confidence_metrics()
        lines = [tabulate(table_rows, headers="keys", floatfmt=".2f")]
        lines += [f"{name}: {value:.2f}" for name, value in summary_metrics.items()]
        lines.append(f"documents: {self.document_count}")
        return "\n".join(lines)

    def __str__(self) -> str:
        lines = [
            f"{error.file}: {error.field}: expected {error.expected!r}, found {error.found!r}" for error in self.errors
        ]
        return "\n".join([*map(escape_unprintable, lines), self.format_table()])
