"""Evaluation of a trained or exported model on a dataset."""

from collections.abc import Generator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from itertools import batched
from typing import Any

import numpy as np

from vibertgrid_d2.checkpoint.model_directory import ModelDirectory
from vibertgrid_d2.checkpoint.model_source import resolve_weights_directory
from vibertgrid_d2.data.dataset import Dataset
from vibertgrid_d2.data.dataset_dict import DatasetIssue
from vibertgrid_d2.data.labeling.build import load_dataset
from vibertgrid_d2.data.page_dicts import build_test_input, get_page_dicts
from vibertgrid_d2.evaluation.accumulator import score_pages
from vibertgrid_d2.evaluation.report import Report
from vibertgrid_d2.fields.schema import TEXT, FieldSpec, parse_fields
from vibertgrid_d2.inference.concurrency import get_threads_per_worker
from vibertgrid_d2.inference.extractor import Extractor
from vibertgrid_d2.inference.model import Model
from vibertgrid_d2.ocr.pipeline import get_ocr_settings
from vibertgrid_d2.structures import Page
from vibertgrid_d2.utils import env
from vibertgrid_d2.utils.errors import InputError

_MAX_PENDING_PAGES_PER_THREAD = 64


def evaluate_model(
    model: str, dataset_name: str, settings: Mapping[str, Any], holdout: bool = False, unseen: Sequence[str] = ()
) -> tuple[Report, list[DatasetIssue]]:
    """Evaluate a model.

    Args:
        model: A model directory.
        dataset_name: A registered name or a path.
        settings: Config overrides by dotted key.
        holdout: Whether to evaluate only the documents that the model's training held out.
        unseen: A text field followed by the training datasets. If given, only documents whose value of that field is
            absent from the training data are evaluated.

    Returns:
        The report, and the issues of the files that could not be read.
    """
    directory = ModelDirectory.resolve(model)
    cfg = directory.load_config(settings)
    holdout_cfg = cfg.VIBERTGRID.HOLDOUT
    fields = parse_fields(cfg.VIBERTGRID.FIELDS)
    if "TEST.EXPECTED_RESULTS" in settings:
        raise InputError("TEST.EXPECTED_RESULTS applies only to `vibertgrid train`, with or without --eval-only")
    if holdout and not holdout_cfg.FRACTION:
        raise InputError(f"--holdout: {model} was trained with nothing held out")
    if unseen:
        _check_unseen_argument(unseen, fields)

    ocr_settings = get_ocr_settings(cfg)
    training_digests = resolve_weights_directory(directory, settings).load_training_digests()
    dataset = load_dataset([dataset_name], fields, ocr_settings)
    if holdout:
        _, dataset = dataset.split(holdout_cfg.FRACTION, holdout_cfg.SEED, training_digests)
        if not dataset.documents:
            raise InputError(f"{dataset_name}: none of its documents was held out from {model}")
    if unseen:
        field_name, *training_names = unseen
        training_dataset = load_dataset(training_names, fields, ocr_settings)
        training_dataset, _ = training_dataset.split(holdout_cfg.FRACTION, holdout_cfg.SEED, training_digests)
        dataset = dataset.select_unseen(training_dataset, field_name)
    dataset.require_labels()

    extractor = Extractor(directory.path, settings, _thread_count=1)
    model_runs_batches = extractor.model.pages_per_call > 1
    pages = _predict_batches(extractor.model, dataset) if model_runs_batches else _predict_pages(extractor, dataset)
    with closing(pages):
        report = score_pages(dataset, pages, extractor.model.postprocessor)
    return report, [issue for issue in dataset.issues if issue.is_fatal]


def _check_unseen_argument(unseen: Sequence[str], fields: Sequence[FieldSpec]) -> None:
    field_name, *training_names = unseen
    text_field_names = [spec.name for spec in fields if spec.kind == TEXT]
    if field_name not in text_field_names:
        raise InputError(f"--unseen: {field_name} is not one of the text fields: {', '.join(text_field_names)}")
    if not training_names:
        raise InputError("--unseen takes a field, followed by the datasets that the model was trained on")


def _predict_pages(extractor: Extractor, dataset: Dataset) -> Generator[tuple[Page, np.ndarray]]:
    """Yield each page with its [words, fields] scores. Each thread loads and scores one page at a time."""
    concurrency = env.get_core_count() if extractor.is_exported else extractor.max_worker_count
    thread_count = get_threads_per_worker(concurrency)

    def predict_page(page_dict: dict[str, Any]) -> tuple[Page, np.ndarray]:
        page_input = build_test_input(page_dict, extractor.model.page_encoder)
        return page_input["page"], extractor.scorer.score_page(page_input["encoded"], thread_count)

    with ThreadPoolExecutor(concurrency) as executor:
        for page_dicts in batched(get_page_dicts(dataset), _MAX_PENDING_PAGES_PER_THREAD * concurrency):
            yield from executor.map(predict_page, page_dicts)


def _predict_batches(model: Model, dataset: Dataset) -> Generator[tuple[Page, np.ndarray]]:
    """Yield each page with its [words, fields] scores. Threads load a batch, as image decoding releases the GIL."""
    load_input = partial(build_test_input, encoder=model.page_encoder)
    with ThreadPoolExecutor() as executor:
        for page_dicts in batched(get_page_dicts(dataset), model.pages_per_call):
            inputs = list(executor.map(load_input, page_dicts))
            page_scores = model.score_pages([page_input["encoded"] for page_input in inputs])
            for page_input, scores in zip(inputs, page_scores, strict=True):
                yield page_input["page"], scores
