"""End-to-end benchmarks of the Python API, from a file or an image to fields."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from statistics import median
from typing import Any

import cv2
import numpy as np
import torch
from detectron2.engine import DefaultPredictor
from rapidocr import RapidOCR

from benchmarks.context import BenchmarkContext, Row
from benchmarks.timing import measure_latencies, measure_median_latency
from vibertgrid_d2.fields.text import normalize_text
from vibertgrid_d2.structures import Page

_MAX_OCR_PAGES = 9  # in `benchmark_single_calls`
_BASELINE_PIPELINE = "RapidOCR defaults, LayoutLM float32"
_EXTRACTOR_PIPELINE = "Extractor, small"


def benchmark_single_calls(context: BenchmarkContext) -> Iterator[Row]:
    """Time `Extractor` and `DefaultPredictor`, in median ms per call.

    Args:
        context: The models and documents.
    """
    dense_pdf_path = context.write_dense_pdf(page_count=1)
    dense_scan_path = context.temporary_directory / "dense.png"
    cv2.imwrite(str(dense_scan_path), context.dense_page.image)
    file_pairs = [(dataset_dict["file_name"], dataset_dict["words_file"]) for dataset_dict in context.sampled_dicts]
    images = [_get_bgr_image(page) for page in context.pages[:_MAX_OCR_PAGES]]
    for model_name, extractor in context.extractors.items():
        predictor = DefaultPredictor(extractor.cfg)
        cases: dict[str, list[Callable[[], Any]]] = {
            "Extractor, sample with words files": [partial(extractor, *file_pair) for file_pair in file_pairs],
            "Extractor, sample as scans": [partial(extractor, image) for image in images],
            "DefaultPredictor, sample as scans": [partial(predictor, image) for image in images],
            "Extractor, dense A4 PDF": [partial(extractor, dense_pdf_path)] * 3,
            "Extractor, dense A4 scan": [partial(extractor, dense_scan_path)],
        }
        for case_name, calls in cases.items():
            yield {"network": model_name, "call": case_name, "ms": measure_median_latency(calls, context.device)}


def benchmark_ocr_pipeline(context: BenchmarkContext) -> Iterator[Row]:
    """Time OCR plus the network, in median ms per page, and count the ground-truth values in the OCR text.

    The values of the dense page are its distinct words.

    Args:
        context: The models and documents.
    """
    sample_values = [dataset_dict.get("values", {}).values() for dataset_dict in context.sampled_dicts]
    yield from _compare_ocr_pipelines(context, "sample", context.pages, sample_values)
    dense_values = {word.text for word in context.dense_page.words}
    yield from _compare_ocr_pipelines(context, "dense A4", [context.dense_page], [dense_values])


def _compare_ocr_pipelines(
    context: BenchmarkContext, input_name: str, pages: Sequence[Page], values_by_page: Sequence[Iterable[Any]]
) -> Iterator[Row]:
    extractor = context.extractors["small"]
    baseline_ocr = RapidOCR(params={"Global.log_level": "error"})
    images = [_get_bgr_image(page) for page in pages]
    baseline_texts = [""] * len(images)

    def run_baseline(page_index: int, run_layoutlm: Callable[[], None]) -> None:
        ocr_lines = baseline_ocr(images[page_index]).txts or ()
        baseline_texts[page_index] = "".join(ocr_lines)
        run_layoutlm()

    calls_by_page: list[dict[str, Callable[[], Any]]] = [
        {
            _BASELINE_PIPELINE: partial(run_baseline, page_index, context.build_baseline_call(page, torch.float32)),
            _EXTRACTOR_PIPELINE: partial(extractor, images[page_index]),
        }
        for page_index, page in enumerate(pages)
    ]
    latencies = measure_latencies(calls_by_page, context.device)

    extractor_texts = []
    for image in images:
        page, _ = next(extractor.page_reader(image))
        extractor_texts.append("".join(word.text for word in page.words))

    baseline_ms = median(latencies[_BASELINE_PIPELINE])
    for pipeline_name, texts in ((_BASELINE_PIPELINE, baseline_texts), (_EXTRACTOR_PIPELINE, extractor_texts)):
        latency_ms = median(latencies[pipeline_name])
        recognized_count, value_count = _count_recognized_values(values_by_page, texts)
        yield {
            "input": input_name,
            "pipeline": pipeline_name,
            "ms": latency_ms,
            "speedup": baseline_ms / latency_ms,
            "values": f"{recognized_count}/{value_count}",
        }


def _count_recognized_values(values_by_page: Sequence[Iterable[Any]], texts: Sequence[str]) -> tuple[int, int]:
    """Count the ground-truth values whose letters and digits occur in their document's text, and all values."""
    recognized_count = 0
    value_count = 0
    for page_values, text in zip(values_by_page, texts, strict=True):
        values = [value for value in page_values if value is not None]
        normalized_text = normalize_text(text)
        recognized_count += sum(normalize_text(str(value)) in normalized_text for value in values)
        value_count += len(values)
    return recognized_count, value_count


def _get_bgr_image(page: Page) -> np.ndarray:
    assert page.image is not None
    return np.ascontiguousarray(page.image[..., ::-1])
