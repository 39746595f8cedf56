"""The field scores of a dataset's own word labels, which `vibertgrid check` reports."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from vibertgrid_d2.data.dataset import Dataset, LabeledDocument
from vibertgrid_d2.data.parallel import map_chunks
from vibertgrid_d2.evaluation.accumulator import score_labels
from vibertgrid_d2.evaluation.metrics import ALL_FIELDS, F1Counts
from vibertgrid_d2.evaluation.report import COMPARISONS
from vibertgrid_d2.postprocessing.postprocessor import Postprocessor
from vibertgrid_d2.utils.env import get_core_count


def compute_label_scores(dataset: Dataset) -> dict[str, float]:
    """Return `exact_f1`, `loose_f1` and `value_f1` of a model that predicts every word label of `dataset` correctly."""
    postprocessor = Postprocessor(dataset.fields, dataset.infer_conventions())
    count_matches = partial(_count_matches, replace(dataset, documents=[], issues=[]), postprocessor)
    total_counts = {comparison: F1Counts() for comparison in COMPARISONS}
    for chunk_counts in map_chunks(count_matches, dataset.documents, get_core_count(), "Decoding labels"):
        for comparison, counts in chunk_counts.items():
            total_counts[comparison].merge(counts)
    return {f"{name}_f1": counts.sum_over_fields().compute_f1(ALL_FIELDS) for name, counts in total_counts.items()}


def _count_matches(
    empty_dataset: Dataset, postprocessor: Postprocessor, documents: Sequence[LabeledDocument]
) -> dict[str, F1Counts]:
    return score_labels(replace(empty_dataset, documents=list(documents)), postprocessor).field_counts
