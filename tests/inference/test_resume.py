"""Tests of `extract --resume`, in one process and under torchrun."""

import csv
import errno
import json
import shutil
import signal
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.samples import write_receipts
from vibertgrid_d2.cli import main
from vibertgrid_d2.inference import batch_extraction, page_reader

# Runs a command that sends SIGKILL to itself when it is about to serialize the document in the first argument.
KILL_AT_DOCUMENT_SCRIPT = """
import os
import signal
import sys
from vibertgrid_d2 import Document
from vibertgrid_d2.cli import main

to_json = Document.to_json

def serialize_or_kill(document, *args, **kwargs):
    if document.file == sys.argv[1]:
        os.kill(os.getpid(), signal.SIGKILL)
    return to_json(document, *args, **kwargs)

Document.to_json = serialize_or_kill
sys.exit(main(sys.argv[2:]))
"""


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory):
    """37 receipts, preceded by an empty file whose name needs quoting in a CSV. It makes the exit status 1."""
    directory = write_receipts(tmp_path_factory.mktemp("documents"), range(500, 537))
    (directory / 'a "corrupt",\r\nü.png').touch()
    return directory


@pytest.fixture(scope="module")
def expected_outputs(tmp_path_factory, exported_directory, input_directory):
    """The output of an uninterrupted run, as bytes, by file suffix."""
    outputs = {}
    for suffix in ("jsonl", "csv"):
        output_path = tmp_path_factory.mktemp("uninterrupted") / f"out.{suffix}"
        assert main(["extract", str(exported_directory), str(input_directory), "-o", str(output_path)]) == 1
        outputs[suffix] = output_path.read_bytes()
    return outputs


@pytest.fixture
def resume_extraction(run, exported_directory):
    def run_with_resume(input_paths, output_path):
        return run("extract", exported_directory, *input_paths, "-o", output_path, "--resume")

    return run_with_resume


@settings(max_examples=16, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from(["jsonl", "csv"]), st.integers(0, 350) | st.integers(-400, -1))
def test_resume_completes_output_truncated_at_any_offset(
    resume_extraction, input_directory, expected_outputs, tmp_path, suffix, offset
):
    output_path = tmp_path / f"out.{suffix}"
    output_path.write_bytes(expected_outputs[suffix][:offset])

    status, _, _ = resume_extraction([input_directory], output_path)

    assert status == 1
    assert output_path.read_bytes() == expected_outputs[suffix]


def test_resume_after_sigkill_writes_each_document_once(
    resume_extraction, exported_directory, input_directory, expected_outputs, tmp_path, monkeypatch
):
    output_path = tmp_path / "out.jsonl"
    fourth_document_path = input_directory / "r502.png"
    arguments = ["extract", exported_directory, input_directory, "-o", output_path, "--resume"]

    process = subprocess.run([sys.executable, "-c", KILL_AT_DOCUMENT_SCRIPT, fourth_document_path, *arguments])

    assert process.returncode == -signal.SIGKILL
    assert output_path.read_bytes().splitlines() == expected_outputs["jsonl"].splitlines()[:3]

    resume_extraction([input_directory], output_path)
    assert output_path.read_bytes() == expected_outputs["jsonl"]

    # Relative paths to the same documents match the absolute paths in the output.
    monkeypatch.chdir(input_directory)
    resume_extraction(["."], output_path)
    assert output_path.read_bytes() == expected_outputs["jsonl"]


@pytest.mark.parametrize("file_name", ["notes.jsonl", "notes.csv"])
def test_resume_rejects_unrelated_file_without_modifying_it(resume_extraction, input_directory, tmp_path, file_name):
    output_path = tmp_path / file_name
    output_path.write_text("my notes")

    _, _, stderr = resume_extraction([input_directory], output_path)

    assert "cannot be resumed" in stderr
    assert output_path.read_text() == "my notes"


def test_torchrun_output_matches_single_process(exported_directory, input_directory, expected_outputs, tmp_path):
    output_path = tmp_path / "out.jsonl"
    output_path.write_bytes(expected_outputs["jsonl"][:600])
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    arguments = ["-m", "vibertgrid_d2", "extract", exported_directory, input_directory, "-o", output_path, "--resume"]

    process = subprocess.run([*torchrun, "--nproc-per-node", "2", *arguments], stdout=subprocess.PIPE, timeout=240)

    assert process.returncode == 1  # one document is corrupt
    assert process.stdout == b""
    assert output_path.read_bytes() == expected_outputs["jsonl"]


def test_resume_rejects_relative_paths_from_another_working_directory(resume_extraction, tmp_path, monkeypatch):
    january_directory = write_receipts(tmp_path / "january", [0])
    february_directory = write_receipts(tmp_path / "february", [0])
    monkeypatch.chdir(january_directory)
    status, _, _ = resume_extraction(["."], "../all.jsonl")
    assert status == 0
    monkeypatch.chdir(february_directory)

    status, _, stderr = resume_extraction(["."], "../all.jsonl")

    assert status == 1
    assert f"relative to {january_directory}" in stderr


@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
def test_resume_preserves_edited_lines(run, resume_extraction, exported_directory, receipts, tmp_path, suffix):
    output_path = tmp_path / f"out.{suffix}"
    document_paths = [receipts / f"r{seed}.png" for seed in range(3)]
    run("extract", exported_directory, *document_paths[:2], "-o", output_path)
    # Change values, insert blank lines, and remove the byte order mark, the last line terminator and the CSV quoting.
    edited_text = output_path.read_text(encoding="utf-8-sig").replace("2021-", "1999-")
    edited_text = edited_text.replace("\n", "\n\n").strip()
    if suffix == "csv":
        edited_text = edited_text.replace('"', "")
    output_path.write_text(edited_text, encoding="utf-8")

    status, _, _ = resume_extraction(document_paths, output_path)

    assert status == 0
    preserved_text, appended_line = output_path.read_text(encoding="utf-8").strip().rsplit("\n", 1)
    assert preserved_text == edited_text
    assert "r2.png" in appended_line


def test_resume_rejects_output_of_model_with_other_fields(resume_extraction, receipts, tmp_path):
    output_path = tmp_path / "out.jsonl"
    output_path.write_text('\n{"file": "a", "fields": {"Vendor": {}}}\n')

    _, _, stderr = resume_extraction([receipts], output_path)

    assert "line 2 does not match" in stderr


@pytest.mark.parametrize("flags", [[], ["--resume"], ["--overwrite"]])
def test_second_command_with_the_same_output_is_refused(
    run, exported_directory, receipts, tmp_path, monkeypatch, flags
):
    output_path = tmp_path / "out.jsonl"
    (tmp_path / "alias.jsonl").symlink_to(output_path)
    arguments = ["extract", str(exported_directory), str(receipts / "r0.png"), *flags, "-o"]
    original_extract_jobs = batch_extraction.extract_jobs
    second_results = []

    def start_second_command(*extract_arguments):
        for name in ("out.jsonl", "alias.jsonl"):
            second_results.append(run(*arguments, tmp_path / name))
        return original_extract_jobs(*extract_arguments)

    monkeypatch.setattr(batch_extraction, "extract_jobs", start_second_command)

    assert main([*arguments, str(output_path)]) == 0

    assert len(second_results) == 2
    for status, _, stderr in second_results:
        assert status == 1
        assert "another command is writing this file" in stderr
    assert len(output_path.read_text().splitlines()) == 1


@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
def test_resume_rejects_another_model_but_not_a_renamed_one(
    run, model_directory, exported_directory, receipts, tmp_path, suffix
):
    output_path = tmp_path / f"out.{suffix}"
    run("extract", exported_directory, receipts / "r0.png", "-o", output_path)
    (tmp_path / f".out.{suffix}.settings").unlink()
    original_output = output_path.read_bytes()

    status, _, stderr = run("extract", model_directory, receipts / "r1.png", "-o", output_path, "--resume")

    assert status == 1
    assert f"is from the model {exported_directory.name}@" in stderr
    assert output_path.read_bytes() == original_output
    renamed_directory = shutil.copytree(exported_directory, tmp_path / "renamed")
    assert run("extract", renamed_directory, receipts / "r1.png", "-o", output_path, "--resume")[0] == 0


@pytest.mark.parametrize(
    ("flags", "expected_message"),
    [
        (["--set", "VIBERTGRID.VALUES.DATE_ORDER", "MDY"], "VIBERTGRID.VALUES.DATE_ORDER was '', and is now 'MDY'"),
        (["--alternatives"], "--alternatives was False, and is now True"),
        (["--ocr-dir", "words"], "--ocr-dir was None, and is now"),
    ],
)
def test_resume_rejects_other_settings(
    run, exported_directory, receipts, tmp_path, monkeypatch, flags, expected_message
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "words").symlink_to(receipts)
    output_path = tmp_path / "out.jsonl"
    output_path.symlink_to("target.jsonl")
    run("extract", exported_directory, receipts / "r0.png", "-o", output_path)
    original_output = output_path.read_bytes()

    status, _, stderr = run("extract", exported_directory, receipts, "-o", output_path, "--resume", *flags)

    assert status == 1
    assert expected_message in stderr
    assert output_path.read_bytes() == original_output


@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
def test_resume_retries_io_errors_but_not_invalid_documents(resume_extraction, tmp_path, suffix):
    output_path = tmp_path / f"out.{suffix}"
    (tmp_path / "empty.png").touch()
    document_paths = [tmp_path / "mount/r0.png", tmp_path / "empty.png"]
    assert resume_extraction(document_paths, output_path)[0] == 1
    write_receipts(tmp_path / "mount", [0])

    _, _, stderr = resume_extraction(document_paths, output_path)

    lines = output_path.read_text(encoding="utf-8-sig").splitlines()
    results = list(csv.DictReader(lines) if suffix == "csv" else map(json.loads, lines))
    assert [(result["file"], result.get("error", "")) for result in results] == [
        (str(tmp_path / "empty.png"), "the file is empty"),
        (str(tmp_path / "mount/r0.png"), ""),
    ]
    assert "contains error results (1)" in stderr


def test_resume_retries_an_os_error_outside_the_reader(resume_extraction, receipts, tmp_path, monkeypatch):
    def raise_stale_handle(*arguments):
        raise OSError(errno.ESTALE, "Stale file handle")

    output_path = tmp_path / "out.jsonl"
    document_paths = [receipts / "r0.png"]
    with monkeypatch.context() as patch:
        patch.setattr(page_reader, "find_sidecar_file", raise_stale_handle)
        assert resume_extraction(document_paths, output_path)[0] == 1

    assert resume_extraction(document_paths, output_path)[0] == 0
    assert "fields" in json.loads(output_path.read_text())
