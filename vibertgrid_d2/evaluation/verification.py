"""TEST.EXPECTED_RESULTS."""

from collections.abc import Mapping
from typing import Any

from fvcore.common.config import CfgNode

from vibertgrid_d2.utils.errors import InputError


def check_expected_results(cfg: CfgNode) -> None:
    """Raise `InputError` if TEST.EXPECTED_RESULTS in `cfg` is malformed, or if nothing will be evaluated."""
    for entry in cfg.TEST.EXPECTED_RESULTS:
        has_four_items = isinstance(entry, tuple | list) and len(entry) == 4
        if not has_four_items or not all(isinstance(number, int | float) for number in entry[2:]):
            raise InputError(
                f"TEST.EXPECTED_RESULTS: expected [dataset, metric, value, tolerance] as each entry, got {entry!r}"
            )
        if not cfg.DATASETS.TEST and not cfg.VIBERTGRID.HOLDOUT.FRACTION:
            raise InputError("TEST.EXPECTED_RESULTS is set, but DATASETS.TEST is empty and nothing is held out")


def verify_results(cfg: CfgNode, results: Mapping[str, Any]) -> None:
    """Raise `InputError` unless each metric in TEST.EXPECTED_RESULTS is within its tolerance.

    Args:
        cfg: A full config. An entry's first item is a dataset name or, as in Detectron2, a task in the results of the
            only test dataset.
        results: The result of `Trainer.train`, `Trainer.evaluate` or `Trainer.test`.
    """
    groups = dict(results)
    if len(cfg.DATASETS.TEST) == 1:
        (dataset_name,) = cfg.DATASETS.TEST
        dataset_results = results.get(dataset_name, results)  # `Trainer.test` omits the name of a single dataset
        groups = {dataset_name: dataset_results, **dataset_results, **results}
    for group_name, metric_name, expected, tolerance in cfg.TEST.EXPECTED_RESULTS:
        metrics = groups.get(group_name)
        if not isinstance(metrics, Mapping):
            group_names = [name for name, group in groups.items() if isinstance(group, Mapping)]
            raise InputError(f"TEST.EXPECTED_RESULTS: there are no results for {group_name!r}, only for {group_names}")
        actual = metrics.get(metric_name)
        if not isinstance(actual, int | float):
            metric_names = [name for name, value in metrics.items() if isinstance(value, int | float)]
            raise InputError(f"TEST.EXPECTED_RESULTS: {group_name} has no result {metric_name!r}, only {metric_names}")
        if not abs(actual - expected) <= tolerance:  # also true for NaN
            raise InputError(
                f"TEST.EXPECTED_RESULTS: {metric_name} of {group_name} is {actual:.2f}, "
                f"expected {expected} with tolerance {tolerance}"
            )
