"""Benchmark of `vibertgrid extract`, in a subprocess and including its startup time."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import cycle, islice
from pathlib import Path
from statistics import fmean, median
from typing import Any

import torch

from benchmarks.baselines import INT8_BASELINE_NAME, get_baseline_name
from benchmarks.context import BenchmarkContext, Row
from benchmarks.subprocesses import run_command
from benchmarks.timing import measure_latencies
from vibertgrid_d2.ocr.pages import read_pages

_FIRST_RESULT_RUN_COUNT = 5


def benchmark_extract_command(context: BenchmarkContext) -> Iterator[Row]:
    """Time `vibertgrid extract` with the small model, from process start to exit; ms per page includes startup.

    Args:
        context: The models and documents.
    """
    image_directory = _create_bulk_directory(context)
    torch_arguments: list[Any] = [context.model_directories["small"]]
    for key, value in context.settings.items():
        torch_arguments += ["--set", key, value]
    models = {"training directory": torch_arguments, "ONNX": [context.exported_directory]}
    models["ONNX int8"] = [context.int8_directory]

    yield {"input": "--help", "model": "", "seconds": _measure_median_seconds("--help")}
    pdf_paths = list(islice(cycle(context.pdf_paths), context.bulk_size))
    pdf_directory = _link_documents(pdf_paths, context.temporary_directory / "bulk-pdfs")
    single_documents = {
        "one text PDF": pdf_directory / f"0{pdf_paths[0].suffix}",
        "one image with a words file": image_directory / f"0{Path(context.dataset_dicts[0]['file_name']).suffix}",
    }
    for input_name, path in single_documents.items():
        for model_name, model_arguments in models.items():
            seconds = _measure_median_seconds("extract", *model_arguments, path)
            yield {"input": input_name, "model": model_name, "seconds": seconds}

    pdf_baselines = _measure_pdf_baselines(context, pdf_paths)
    for model_name in ("ONNX", "ONNX int8"):
        row = _time_extraction(context, models[model_name], pdf_directory, pdf_baselines)
        yield {"input": "text PDFs", "model": model_name, **row}

    image_baselines = {get_baseline_name(torch.float32): context.measure_baseline_latency(torch.float32)}
    long_pdf = context.write_dense_pdf(max(context.bulk_size // 5, 1))
    for model_name, model_arguments in models.items():
        row = _time_extraction(context, model_arguments, image_directory, image_baselines)
        yield {"input": "images with words files", "model": model_name, **row}
        yield {
            "input": "long dense PDF",
            "model": model_name,
            **_time_extraction(context, model_arguments, long_pdf, {}),
        }


def _measure_median_seconds(*arguments: Any) -> float:
    """Time a short command. A warm-up run fills the page cache and the bytecode cache."""
    _, *results = (run_command(*arguments, sample_memory=False) for _ in range(1 + _FIRST_RESULT_RUN_COUNT))
    return median(result.elapsed_seconds for result in results)


def _time_extraction(
    context: BenchmarkContext,
    model_arguments: Sequence[Any],
    input_path: Path,
    baseline_ms_per_page: dict[str, float],
) -> Row:
    output_path = context.temporary_directory / "out.jsonl"
    result = run_command("extract", *model_arguments, input_path, "-o", output_path, "--overwrite")
    page_count = sum(json.loads(line)["pages"] for line in output_path.read_bytes().splitlines())
    ms_per_page = 1000 * result.elapsed_seconds / page_count
    return {
        "seconds": result.elapsed_seconds,
        "pages": page_count,
        "ms per page": ms_per_page,
        "busy cores": result.cpu_seconds / result.elapsed_seconds,
        "peak GB": max(result.memory_samples, default=0),
        **{f"speedup over {name}": baseline_ms / ms_per_page for name, baseline_ms in baseline_ms_per_page.items()},
    }


def _measure_pdf_baselines(context: BenchmarkContext, paths: Sequence[Path]) -> dict[str, float]:
    """Return the mean ms of LayoutLM's forward pass on all pages of `paths`. A repeated file is timed once."""
    calls_by_page = []
    page_weights = []
    for path, occurrence_count in Counter(paths).items():
        for page in read_pages(path, {}, context.extractors["small"].model.ocr_pipeline):
            calls_by_page.append(
                {
                    get_baseline_name(torch.float32): context.build_baseline_call(page, torch.float32),
                    INT8_BASELINE_NAME: context.build_int8_baseline_call(page),
                }
            )
            page_weights.append(occurrence_count)
    latencies = measure_latencies(calls_by_page, context.device)
    return {name: fmean(page_latencies, page_weights) for name, page_latencies in latencies.items()}


def _link_documents(paths: Sequence[Path], directory: Path) -> Path:
    """Create `directory` with a numbered symbolic link to each of `paths`, so that no words file is next to them."""
    directory.mkdir()
    for index, path in enumerate(paths):
        (directory / f"{index}{path.suffix}").symlink_to(path.resolve())
    return directory


def _create_bulk_directory(context: BenchmarkContext) -> Path:
    """Create `context.bulk_size` numbered symbolic links to documents, each with a link to its words file."""
    directory = context.temporary_directory / "bulk"
    directory.mkdir()
    for index, dataset_dict in enumerate(islice(cycle(context.dataset_dicts), context.bulk_size)):
        document_path = Path(dataset_dict["file_name"]).resolve()
        words_path = Path(dataset_dict["words_file"]).resolve()
        words_suffix = "".join(words_path.suffixes[-2:])  # up to two, as in `.ocr.json`
        (directory / f"{index}{document_path.suffix}").symlink_to(document_path)
        (directory / f"{index}{words_suffix}").symlink_to(words_path)
    return directory
