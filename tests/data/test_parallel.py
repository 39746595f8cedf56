"""Tests of dataset preparation on several cores."""

import json
import threading
from pathlib import Path

import pytest

from tests.data.labeling.helpers import RECEIPT_TEXT, get_words_with_label
from tests.samples import write_document
from vibertgrid_d2.data.labeling import prepare
from vibertgrid_d2.data.labeling.build import load_dataset
from vibertgrid_d2.data.parallel import map_in_threads
from vibertgrid_d2.evaluation import label_scores
from vibertgrid_d2.evaluation.accumulator import score_labels
from vibertgrid_d2.ocr.document_reader import DocumentReader
from vibertgrid_d2.structures import POSITIVE

DOCUMENT_COUNT = 36  # enough for two workers in each step
TIMEOUT = 30  # seconds


def write_dataset(directory):
    """Write receipts with a labeled shop and a total in the record, of which two are unreadable."""
    for index in range(DOCUMENT_COUNT):
        text = f"Shop{index}\nTotal {index}.50\nCash {index + index % 2}.50"
        record = {"total": "99.99" if index % 5 == 0 else f"{index}.50"}
        write_document(directory, f"r{index:02}", text, record, {f"Shop{index}": "shop"})
    (directory / "r03.png").write_bytes(b"not an image")
    region = {"label": "shop", "value": [{"page": 2, "boundingBoxes": [[0, 0, 1, 0, 1, 1, 0, 1]]}]}
    (directory / "r01.png.labels.json").write_text(json.dumps({"labels": [region]}))


def describe_documents(dataset):
    return [(item.file, item.ground_truth, [labels.tolist() for labels in item.labels]) for item in dataset.documents]


def test_result_does_not_depend_on_core_count(tmp_path, monkeypatch):
    write_dataset(tmp_path / "data")
    monkeypatch.setenv("VIBERTGRID_CACHE", str(tmp_path / "serial"))
    serial_dataset = load_dataset([str(tmp_path / "data")], core_count=1)
    expected_metrics = score_labels(serial_dataset).compute_metrics()
    monkeypatch.setenv("VIBERTGRID_CACHE", str(tmp_path / "parallel"))
    monkeypatch.setattr(label_scores, "get_core_count", lambda: 2)
    for name in ("ValueMatcher", "Decoder"):  # only the workers have them now
        monkeypatch.delattr(prepare, name)

    dataset = load_dataset([str(tmp_path / "data")], core_count=2)
    scores = label_scores.compute_label_scores(dataset)

    assert describe_documents(dataset) == describe_documents(serial_dataset)
    assert dataset.issues == serial_dataset.issues
    assert [Path(issue.file).name for issue in dataset.issues if issue.is_fatal] == ["r01.png", "r03.png"]
    assert scores == {name: expected_metrics[name] for name in ("exact_f1", "loose_f1", "value_f1")}
    assert 80 < scores["value_f1"] < 100


@pytest.mark.parametrize(("document_count", "expected_thread_count"), [(1, 4), (2, 2), (3, 1), (5, 1)])
def test_workers_divide_the_cores(tmp_path, monkeypatch, document_count, expected_thread_count):
    for index in range(document_count):
        write_document(tmp_path / "data", f"r{index}", f"Shop{index}")
    monkeypatch.setenv("VIBERTGRID_CACHE", str(tmp_path / "cache"))
    thread_counts = []

    def record_thread_count(*arguments, thread_count, cancel_event):
        thread_counts.append(thread_count)
        return []

    monkeypatch.setattr(DocumentReader, "map_pages", record_thread_count)
    load_dataset([str(tmp_path / "data")], core_count=4)

    assert thread_counts == [expected_thread_count] * document_count


def test_values_are_not_searched_if_every_document_has_their_annotation(tmp_path, monkeypatch):
    write_document(tmp_path, "a", RECEIPT_TEXT, {"shop": "Maple"}, {"Maple": "shop"})
    monkeypatch.delattr(prepare, "ValueMatcher")
    assert get_words_with_label(load_dataset([str(tmp_path)]), POSITIVE) == {"shop": ["Maple"]}


def test_exception_cancels_running_calls():
    barrier = threading.Barrier(2, timeout=TIMEOUT)
    cancellations = []

    def process_item(index, cancel_event):
        barrier.wait()
        if index == 0:
            raise KeyboardInterrupt
        cancellations.append(cancel_event.wait(TIMEOUT))

    with pytest.raises(KeyboardInterrupt):
        map_in_threads(process_item, [0, 1], 2, "Testing")

    assert cancellations == [True]
