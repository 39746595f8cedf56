"""Tests of concurrency, page ranges and error isolation in the extraction of many documents."""

import os
import subprocess
import sys
import threading
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from tests.processes import find_reader_process, has_exited
from tests.samples import generate_receipt_lines, write_pdf, write_receipts
from vibertgrid_d2 import Extractor
from vibertgrid_d2.inference.batch_extraction import extract_jobs
from vibertgrid_d2.inference.jobs import Job, find_jobs
from vibertgrid_d2.inference.page_range_queue import PageRangeQueue
from vibertgrid_d2.utils import env

PROJECT_DIRECTORY = Path(__file__).parents[2]
FIXTURE_DIRECTORY = PROJECT_DIRECTORY / "tests/fixtures/format_1"
PDF_PAGE_COUNT = 12
WORKER_SETTINGS = {"DATALOADER.NUM_WORKERS": 4}
TEST_TIMEOUT = 120  # seconds; it only detects a hang


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    """A long PDF, a corrupt PDF, and eight images, of which the fourth is corrupt."""
    directory = write_receipts(tmp_path_factory.mktemp("batch"), range(300, 308))
    (directory / "r303.png").write_bytes(b"corrupt")
    (directory / "b.pdf").write_bytes(b"%PDF-1.4 corrupt")
    write_pdf(directory / "a.pdf", [generate_receipt_lines(seed)[0] for seed in range(PDF_PAGE_COUNT)])
    return find_jobs([directory])


@pytest.fixture(autouse=True)
def set_two_cores(monkeypatch):
    monkeypatch.setattr(env, "get_core_count", lambda: 2)


@pytest.fixture
def exported_extractor(set_two_cores):
    return Extractor(FIXTURE_DIRECTORY / "exported", _thread_count=1)


def summarize_result(result):
    """Omit the confidences, whose rounding depends on the batch size and the thread count."""
    fields = {name: (field["text"], field["page"]) for name, field in result.get("fields", {}).items()}
    return {key: result.get(key) for key in ("file", "pages", "word_count", "error")} | {"fields": fields}


def require_concurrent_scoring(extractor, monkeypatch):
    """Block the first network call of each thread until another thread makes its first. Return the thread counts."""
    score_page = extractor.scorer.score_page
    barrier = threading.Barrier(2, timeout=TEST_TIMEOUT)
    thread_counts = {}

    def wait_and_score_page(page, thread_count):
        if threading.get_ident() not in thread_counts:
            thread_counts[threading.get_ident()] = thread_count
            barrier.wait()
        return score_page(page, thread_count)

    monkeypatch.setattr(extractor.scorer, "score_page", wait_and_score_page)
    return thread_counts


@pytest.mark.parametrize(
    ("model_name", "settings"),
    [
        ("exported", {}),
        ("model", WORKER_SETTINGS),
        ("model", WORKER_SETTINGS | {"VIBERTGRID.INPUT.PAGES_PER_BATCH": 4}),
    ],
)
def test_two_workers_match_one_worker(jobs, monkeypatch, model_name, settings):
    extractor = Extractor(FIXTURE_DIRECTORY / model_name, settings)
    with monkeypatch.context() as patch:
        patch.setattr(extractor, "max_worker_count", 1)
        expected = [summarize_result(result) for result in extract_jobs(extractor, jobs)]
    thread_counts = require_concurrent_scoring(extractor, monkeypatch)

    summaries = [summarize_result(result) for result in extract_jobs(extractor, jobs)]

    assert summaries == expected
    assert [summary["file"] for summary in summaries] == [str(job.document_path) for job in jobs]
    assert [index for index, summary in enumerate(summaries) if summary["error"]] == [1, 5]
    assert list(thread_counts.values()) == [1, 1]


def test_workers_divide_one_long_pdf(exported_extractor, jobs, monkeypatch):
    expected = exported_extractor(jobs[0].document_path).to_json(True)
    require_concurrent_scoring(exported_extractor, monkeypatch)

    (result,) = extract_jobs(exported_extractor, jobs[:1], include_alternatives=True)

    assert result == expected
    assert result["pages"] == PDF_PAGE_COUNT


def test_divided_pdf_reports_words_for_a_page_beyond_its_end(exported_extractor, jobs, tmp_path, monkeypatch):
    words_path = tmp_path / "words.csv"
    words_path.write_text("page,text,x0,y0,x1,y1\n99,Total,1,1,20,10\n")
    require_concurrent_scoring(exported_extractor, monkeypatch)

    (result,) = extract_jobs(exported_extractor, [Job(jobs[0].document_path, words_path)])

    assert result["error"] == f"got words for page 99, but the document ends at page {PDF_PAGE_COUNT}"


@pytest.mark.parametrize("stage", ["network", "decoding"])
def test_error_on_one_page_fails_only_its_document(exported_extractor, jobs, monkeypatch, stage):
    score_page = exported_extractor.scorer.score_page
    *_, (_, failing_page) = exported_extractor.page_reader(jobs[0].document_path)

    def score_page_or_fail(page, thread_count):
        scores = score_page(page, thread_count)
        if page.image.tobytes() != failing_page.image.tobytes():
            return scores
        if stage == "network":
            raise RuntimeError("out of memory")
        return scores * np.nan

    monkeypatch.setattr(exported_extractor.scorer, "score_page", score_page_or_fail)

    first_result, second_result = extract_jobs(exported_extractor, [jobs[0], jobs[2]])

    assert {"network": "RuntimeError('out of memory')", "decoding": "NaN"}[stage] in first_result["error"]
    assert second_result["fields"]


def test_closing_the_results_stops_a_blocked_worker(exported_extractor, jobs, tmp_path):
    pipe_path = tmp_path / "pipe.pdf"
    os.mkfifo(pipe_path)
    blocking_jobs = [jobs[2], Job(pipe_path, None), *jobs]

    with pipe_path.open("r+b", buffering=0), closing(extract_jobs(exported_extractor, blocking_jobs)) as results:
        assert next(results)["fields"]
        worker = find_reader_process(pipe_path)
        results.close()

        assert has_exited(worker.pid)


def test_unexpected_error_in_a_thread_propagates(exported_extractor, jobs, monkeypatch):
    def raise_error(*_):
        raise RuntimeError("broken queue")

    monkeypatch.setattr(PageRangeQueue, "release_range", raise_error)

    with pytest.raises(RuntimeError, match="broken queue"):
        list(extract_jobs(exported_extractor, jobs))


def test_custom_ocr_engine_runs_in_the_calling_thread():
    thread_ids = []

    def run_ocr(image):
        thread_ids.append(threading.get_ident())
        return []

    extractor = Extractor(FIXTURE_DIRECTORY / "exported", ocr=run_ocr)

    list(extract_jobs(extractor, [Job(FIXTURE_DIRECTORY / "documents/scan.png", None)] * 8))

    assert thread_ids == [threading.get_ident()] * 8


def test_extract_command_imports_no_numpy_before_it_starts_a_worker():
    script = "import sys, vibertgrid_d2.cli, vibertgrid_d2.inference.extract_command; print(*sys.modules)"

    module_names = subprocess.check_output([sys.executable, "-c", script], cwd=PROJECT_DIRECTORY, text=True).split()

    assert "vibertgrid_d2.inference.jobs" in module_names
    assert "numpy" not in module_names
