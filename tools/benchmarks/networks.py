"""Benchmarks of the networks alone, from encoded pages to scores or gradients."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from statistics import median
from typing import Any

import numpy as np
import torch
from fvcore.nn import FlopCountAnalysis

from benchmarks.baselines import INT8_BASELINE_NAME, get_baseline_name
from benchmarks.context import BenchmarkContext, Row
from benchmarks.timing import measure_latencies, measure_median_latency
from vibertgrid_d2 import Extractor
from vibertgrid_d2.batching.passes import MIN_AUTOMATIC_PASS_SIZE
from vibertgrid_d2.data.page_dicts import build_training_input
from vibertgrid_d2.modeling.meta_arch import ViBERTgrid
from vibertgrid_d2.structures import Page
from vibertgrid_d2.utils.torch_utils import resolve_dtype

_REPEAT_COUNT = 3  # for measurements on a single input
_POSITIVE_LABEL_PROBABILITY = 0.04
# Excludes einsum, which the network uses only for weight folding. That is done once, not for each page.
_COUNTED_OPERATORS = ("conv", "linear", "addmm", "matmul", "bmm")


def benchmark_inference(context: BenchmarkContext) -> Iterator[Row]:
    """Time the forward pass in median ms per page, without warm-up per page, and compare it with matmul throughput.

    Args:
        context: The models and pages.
    """
    torch_models = {name: extractor.model for name, extractor in context.extractors.items()}
    if context.fastest_dtype != torch.float32:
        float32_settings = context.settings | {"VIBERTGRID.PRECISION": "float32"}
        for name, directory in context.model_directories.items():
            torch_models[f"{name} float32"] = Extractor(directory, float32_settings).model
    models = torch_models | {
        "small, ONNX": Extractor(context.exported_directory).model,
        "small, int8 ONNX": Extractor(context.int8_directory).model,
    }
    baseline_names = [*map(get_baseline_name, context.baseline_dtypes), INT8_BASELINE_NAME]

    page_sets = {"sample": context.pages, "dense A4": [context.dense_page] * _REPEAT_COUNT}
    for page_set_name, pages in page_sets.items():
        latencies = measure_latencies([_build_inference_calls(context, models, page) for page in pages], context.device)
        median_latencies = {name: median(values) for name, values in latencies.items()}
        median_page = sorted(pages, key=lambda page: len(page.words))[len(pages) // 2]
        for name, latency_ms in median_latencies.items():
            row: Row = {"pages": page_set_name, "network": name, "ms": latency_ms}
            row |= {f"speedup over {baseline}": median_latencies[baseline] / latency_ms for baseline in baseline_names}
            if name in torch_models:
                row |= _measure_utilization(context, torch_models[name], median_page)
            yield row

    for name, extractor in context.extractors.items():
        if extractor.model.pages_per_batch > 1:
            yield {"pages": "dataset, batched", "network": name, "ms": _measure_batched_latency(context, extractor)}


def _build_inference_calls(
    context: BenchmarkContext, models: dict[str, Any], page: Page
) -> dict[str, Callable[[], Any]]:
    calls: dict[str, Callable[[], Any]] = {INT8_BASELINE_NAME: context.build_int8_baseline_call(page)}
    for dtype in context.baseline_dtypes:
        calls[get_baseline_name(dtype)] = context.build_baseline_call(page, dtype)
    for name, model in models.items():
        calls[name] = partial(model.score_pages, [model.page_encoder(page)])
    return calls


def _measure_utilization(context: BenchmarkContext, model: ViBERTgrid, page: Page) -> Row:
    """Return the page's FLOP count, and the achieved FLOP/s as a fraction of the matmul throughput."""
    gflop_count = _count_gflops(model, page)
    score_page = partial(model.score_pages, [model.page_encoder(page)])
    latency_ms = measure_median_latency([score_page] * _REPEAT_COUNT, context.device)
    throughput = 1000 * gflop_count / latency_ms
    dtype = resolve_dtype(model.precision, context.device)
    matmul_throughput = context.matmul_throughputs.get(dtype, float("nan"))
    return {"GFLOP of median page": gflop_count, "fraction of matmul throughput": throughput / matmul_throughput}


def _measure_batched_latency(context: BenchmarkContext, extractor: Extractor) -> float:
    """Return the milliseconds per page when one call scores `pages_per_call` pages."""
    encoded_pages = []
    for dataset_dict in context.dataset_dicts[: extractor.model.pages_per_call]:
        _, encoded_page = next(extractor.page_reader(dataset_dict["file_name"], dataset_dict["words_file"]))
        encoded_pages.append(encoded_page)
    score_pages = partial(extractor.model.score_pages, encoded_pages)
    return measure_median_latency([score_pages] * _REPEAT_COUNT, context.device) / len(encoded_pages)


class _TracingWrapper(torch.nn.Module):
    """Binds the network to one page, because fvcore traces only tensor arguments and the network takes none."""

    def __init__(self, model: ViBERTgrid, page: Page) -> None:
        super().__init__()
        self.network = model.network
        self._batch = model.collator.collate_for_inference([model.page_encoder(page)], model.device).to(model.device)

    def forward(self) -> torch.Tensor:
        return self.network(self._batch)[0]


def _count_gflops(model: ViBERTgrid, page: Page) -> float:
    analysis = FlopCountAnalysis(_TracingWrapper(model, page), inputs=())
    analysis.unsupported_ops_warnings(False)
    analysis.uncalled_modules_warnings(False)
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        counts_by_operator = analysis.by_operator()
    # fvcore counts multiply-accumulate operations, each of which is two FLOPs.
    mac_count = sum(counts_by_operator[operator] for operator in _COUNTED_OPERATORS)
    return 2 * mac_count / 1e9


def benchmark_training_step(context: BenchmarkContext) -> Iterator[Row]:
    """Time the forward and backward passes at the test image size, in median ms per page.

    Args:
        context: The models and pages.
    """
    baseline_ms = context.measure_baseline_latency(torch.float32)
    rng = np.random.default_rng(0)
    for name, directory in context.model_directories.items():
        extractor = Extractor(directory, context.settings)
        model = extractor.model.train()
        inputs = []
        for page in context.pages:
            is_positive = rng.random((len(page.words), len(model.fields))) < _POSITIVE_LABEL_PROBABILITY
            inputs.append(build_training_input(model.page_encoder(page), is_positive.astype(np.int8)))

        batch_size = extractor.cfg.VIBERTGRID.SOLVER.IMS_PER_PASS or MIN_AUTOMATIC_PASS_SIZE
        batches = [inputs[start : start + batch_size] for start in range(0, len(inputs) - batch_size + 1, batch_size)]
        calls = [partial(_run_forward_backward, model, batch) for batch in batches]
        ms_per_page = measure_median_latency(calls, context.device) / batch_size
        yield {
            "network": name,
            "pages per pass": batch_size,
            "ms": ms_per_page,
            f"time relative to {get_baseline_name(torch.float32)}": ms_per_page / baseline_ms,
        }


def _run_forward_backward(model: ViBERTgrid, batch: list[dict[str, Any]]) -> None:
    losses = model(batch)
    total_loss: Any = sum(losses.values())
    total_loss.backward()
