"""Tests that a crash or an exceeded limit costs one document, and that `Extractor` works in any kind of process."""

import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pytest

from tests import worker_tasks
from tests.data.labeling.helpers import RECEIPT_TEXT
from tests.processes import find_reader_process
from tests.samples import write_document
from vibertgrid_d2 import Extractor, InputError
from vibertgrid_d2.data.labeling.build import load_dataset
from vibertgrid_d2.utils import limits
from vibertgrid_d2.utils.limits import WorkerLimits
from vibertgrid_d2.utils.worker_pool import iterate_in_worker

PROJECT_DIRECTORY = Path(__file__).parents[2]
MODEL_DIRECTORY = PROJECT_DIRECTORY / "tests/fixtures/format_1/exported"
DOCUMENT_DIRECTORY = PROJECT_DIRECTORY / "tests/fixtures/format_1/documents"

UNGUARDED_SCRIPT = f"""
import multiprocessing, os, resource, sys
resource.setrlimit(resource.RLIMIT_AS, (4_000_000 * 1024,) * 2)
print("started", flush=True)
from vibertgrid_d2 import Extractor
import vibertgrid_d2.inference.onnx_model

def print_word_count(path):
    print(extractor(path).word_count > 0, flush=True)

os.chdir({str(DOCUMENT_DIRECTORY)!r})
extractor = Extractor("../exported")
print_word_count("scan.png")
process = multiprocessing.get_context("fork").Process(target=print_word_count, args=["r2000.png"], daemon=True)
process.start()
process.join()
os.chdir("..")
print_word_count("documents/r2000.png")
"""


def write_pdf_with_many_paths(path):
    """Write a small PDF whose only page has ten million paths, which take gigabytes to parse."""
    repeat_count = 100
    stream = zlib.compress(b"0 0 m 9 9 l S\n" * 100_000)
    objects = [
        b"<< /Type /Catalog /Pages 2 0 R >>",
        b"<< /Type /Pages /Kids [3 0 R] /Count 1 >>",
        b"<< /Type /Page /Parent 2 0 R /MediaBox [0 0 595 842] /Contents [%b] >>" % (b"4 0 R " * repeat_count),
        b"<< /Length %d /Filter /FlateDecode >>\nstream\n%b\nendstream" % (len(stream), stream),
    ]
    body = b"".join(b"%d 0 obj\n%b\nendobj\n" % numbered for numbered in enumerate(objects, start=1))
    path.write_bytes(b"%PDF-1.4\n" + body + b"trailer\n<< /Root 1 0 R >>\n%%EOF\n")


def copy_receipt(directory, name):
    for suffix in (".png", ".csv"):
        shutil.copy(DOCUMENT_DIRECTORY / f"r2000{suffix}", directory / f"{name}{suffix}")


def test_memory_limit_gives_one_error_line_and_the_batch_continues(run, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "WORKER_LIMITS", WorkerLimits(memory_bytes=700_000_000))
    write_pdf_with_many_paths(tmp_path / "a.pdf")
    copy_receipt(tmp_path, "b")

    status, stdout, _ = run("extract", MODEL_DIRECTORY, tmp_path)

    error_result, valid_result = map(json.loads, stdout.splitlines())
    assert status == 1
    assert error_result["error"] == "page 1: reading exceeds the memory limit of 700 MB"
    assert valid_result["fields"]


def test_native_crash_gives_one_error_line_and_the_batch_continues(run, tmp_path):
    pipe_path = tmp_path / "a.png"
    os.mkfifo(pipe_path)
    copy_receipt(tmp_path, "b")

    def crash_reader():
        with pipe_path.open("wb"):
            find_reader_process(pipe_path).send_signal(signal.SIGSEGV)

    threading.Thread(target=crash_reader, daemon=True).start()
    status, stdout, _ = run("extract", MODEL_DIRECTORY, pipe_path, tmp_path / "b.png")

    error_result, valid_result = map(json.loads, stdout.splitlines())
    assert status == 1
    assert error_result["error"] == "page 1: the worker process crashed with signal 11 (Segmentation fault)"
    assert valid_result["fields"]


def test_dataset_reports_a_timeout_and_does_not_cache_it(tmp_path, monkeypatch):
    write_document(tmp_path, "a", RECEIPT_TEXT, {"shop": "Maple"})
    load_dataset([str(tmp_path)])
    write_pdf_with_many_paths(tmp_path / "b.pdf")
    (tmp_path / "b.json").write_text('{"shop": "Maple"}')

    for cpu_timeout in (0.1, 0.2):
        monkeypatch.setattr(limits, "WORKER_LIMITS", WorkerLimits(cpu_timeout=cpu_timeout))
        dataset = load_dataset([str(tmp_path)])

        (fatal_issue,) = (issue for issue in dataset.issues if issue.is_fatal)
        assert f"timeout of {cpu_timeout} seconds" in str(fatal_issue)
        assert [len(document.pages) for document in dataset.documents] == [1, 0]


def test_extractor_works_in_unguarded_script_after_chdir_and_fork_with_limited_address_space():
    # Only the relative entry of `sys.path` leads to the package, unless it is installed.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    process = subprocess.run(
        [sys.executable, "-"],
        input=UNGUARDED_SCRIPT,
        cwd=PROJECT_DIRECTORY,
        env=environment | {"OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=300,
    )

    assert process.stdout.split() == ["started", "True", "True", "True"], process.stderr


def test_extractors_reuse_one_worker_that_does_not_import_torch():
    Extractor(MODEL_DIRECTORY)(DOCUMENT_DIRECTORY / "r2000.png")
    initial_children = set(psutil.Process().children())

    for _ in range(3):
        Extractor(MODEL_DIRECTORY)(DOCUMENT_DIRECTORY / "r2000.png")
    (module_names,) = iterate_in_worker(partial(worker_tasks.yield_call_results, worker_tasks.list_loaded_modules))

    assert set(psutil.Process().children()) <= initial_children
    assert "vibertgrid_d2.inference.page_reader" in module_names
    assert "torch" not in module_names


def test_custom_ocr_engine_runs_in_the_calling_thread_and_may_return_unpicklable_words():
    thread_ids = []

    class LocalText(str):
        pass

    def run_ocr(image):
        thread_ids.append(threading.get_ident())
        return [(LocalText("Total"), (10, 10, 60, 30))]

    extractor = Extractor(MODEL_DIRECTORY, ocr=run_ocr)
    with ThreadPoolExecutor(max_workers=1) as executor:
        expected_thread_id = executor.submit(threading.get_ident).result()
        document = executor.submit(extractor, np.zeros((100, 100), np.uint8)).result()

    assert document.word_count == 1
    assert set(thread_ids) == {expected_thread_id}


def test_oversized_array_is_rejected_before_it_is_copied():
    image = np.broadcast_to(np.uint8(255), (1_000_000, 1_000_000))

    with pytest.raises(InputError, match="pixels on a page"):
        Extractor(MODEL_DIRECTORY)(image)
