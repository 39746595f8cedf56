"""Benchmarks of dataset preparation and training, in a subprocess and against another version of the project."""

import re
import tempfile
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from statistics import fmean, median
from typing import Any

from benchmarks.context import CONFIG_FILES, RANDOM_WEIGHT_SETTINGS, BenchmarkContext, Row
from benchmarks.subprocesses import run_command
from vibertgrid_d2.data.catalog import list_dataset
from vibertgrid_d2.utils.env import get_core_count

_PREPARATION_RUN_COUNT = 3
_PAGES_PER_STEP = 2
_STEP_COUNTS = {"paper": 8, "small": 60}


def benchmark_preparation(context: BenchmarkContext) -> Iterator[Row]:
    """Time `vibertgrid check`, which reads, labels and decodes a dataset, with an empty cache and including startup.

    Args:
        context: The datasets and the reference checkout.
    """
    for dataset_name in dict.fromkeys([str(context.generated_directory), context.dataset_name]):
        document_count = len(list_dataset(dataset_name).dataset_dicts)
        variants: dict[str, tuple[Path | None, int]] = {}
        if context.reference_checkout:
            variants["reference"] = (context.reference_checkout, get_core_count())
        variants |= {f"cores: {core_count}": (None, core_count) for core_count in (1, get_core_count())}
        runs = [
            {name: _time_check_command(dataset_name, *variant) for name, variant in variants.items()}
            for _ in range(_PREPARATION_RUN_COUNT)
        ]
        rates = {name: document_count / median(run[name] for run in runs) for name in variants}
        for name, rate in rates.items():
            row = {"dataset": Path(dataset_name).name, "documents": document_count, "version": name, "per second": rate}
            yield row | {f"speedup over {next(iter(rates))}": rate / next(iter(rates.values()))}


def _time_check_command(dataset_name: str, checkout: Path | None, core_count: int) -> float:
    with tempfile.TemporaryDirectory() as cache_directory:
        variables = {"VIBERTGRID_CACHE": cache_directory, "OMP_NUM_THREADS": str(core_count)}
        result = run_command("check", dataset_name, sample_memory=False, checkout=checkout, variables=variables)
    return result.elapsed_seconds


def benchmark_training(context: BenchmarkContext) -> Iterator[Row]:
    """Time the first steps of `vibertgrid train` with random weights, including data loading and the optimizer.

    Args:
        context: The dataset, the config overrides and the reference checkout.
    """
    for model_name in CONFIG_FILES:
        rows = {}
        if context.reference_checkout:
            rows["reference"] = _time_training(context, model_name, context.reference_checkout)
        rows["current"] = _time_training(context, model_name, None)
        for version, row in rows.items():
            speedup = row["pages per second"] / next(iter(rows.values()))["pages per second"]
            yield {"network": model_name, "version": version, **row, "speedup": speedup}


def _time_training(context: BenchmarkContext, model_name: str, checkout: Path | None) -> Row:
    """Run the version's own config, which may describe another network."""
    config_directory = (checkout or Path(__file__).parents[2]) / "configs"
    with tempfile.TemporaryDirectory() as output_directory:
        settings: dict[str, Any] = {
            **RANDOM_WEIGHT_SETTINGS,
            "DATASETS.TRAIN": context.dataset_name,
            "DATASETS.TEST": "()",
            "OUTPUT_DIR": output_directory,
            "VIBERTGRID.FIELDS": "[]",
            "SOLVER.MAX_ITER": _STEP_COUNTS[model_name],
            "SOLVER.IMS_PER_BATCH": _PAGES_PER_STEP,
            **context.settings,
        }
        arguments = ["--config-file", config_directory / CONFIG_FILES[model_name], *chain(*settings.items())]
        result = run_command("train", *arguments, checkout=checkout)
    # The log reports means. metrics.json reports medians, which would hide a data loader stall.
    step_seconds = _average_logged_values(result.log, "time")
    return {
        "pages per second": _PAGES_PER_STEP / step_seconds,
        "data loading, % of step": 100 * _average_logged_values(result.log, "data_time") / step_seconds,
        "peak GB": max(result.memory_samples),
    }


def _average_logged_values(log: str, key: str) -> float:
    return fmean(float(value) for value in re.findall(rf" {key}: ([\d.]+)", log))
