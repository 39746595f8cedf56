"""Tests of how input directories and `--ocr-dir` are expanded to jobs and datasets."""

import errno
import os
from pathlib import Path

import pytest

from tests.data.labeling.helpers import RECEIPT_TEXT, format_issues, load_single_dataset
from tests.samples import write_document
from vibertgrid_d2.inference.jobs import Job, find_jobs
from vibertgrid_d2.ocr.pages import read_rasters
from vibertgrid_d2.utils.errors import InputError


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def partly_readable_directory(monkeypatch):
    """A directory whose subdirectory `private` cannot be listed. File modes would have no effect on root."""
    for name in ("a", "private", "z"):
        write_document(Path("in", name), "scan", RECEIPT_TEXT, {"shop": "Maple"})
    scandir = os.scandir

    def scan_unless_private(path):
        if str(path).endswith("private"):
            raise PermissionError(errno.EACCES, "Permission denied", os.fspath(path))
        return scandir(path)

    monkeypatch.setattr(os, "scandir", scan_unless_private)
    return Path("in")


def create_files(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()


@pytest.mark.parametrize("inputs", [["docs"], ["docs/2019/scan.pdf", "docs/scan.pdf"], ["docs/2019", "docs"]])
@pytest.mark.parametrize("has_own_words", [False, True])
def test_words_file_is_not_used_for_another_document_with_the_same_name(inputs, has_own_words):
    create_files("docs/scan.pdf", "docs/2019/scan.pdf", "words/scan.ocr.json")
    own_words_path = Path("words/2019/scan.tsv") if has_own_words else None
    if own_words_path:
        create_files(own_words_path)
    assert find_jobs([Path(name) for name in inputs], Path("words")) == [
        Job(Path("docs/2019/scan.pdf"), own_words_path),
        Job(Path("docs/scan.pdf"), Path("words/scan.ocr.json")),
    ]


def test_flat_ocr_directory_matches_a_unique_name_in_a_subdirectory():
    create_files("docs/2019/scan.pdf", "words/scan.tsv")
    assert find_jobs([Path("docs")], Path("words")) == [Job(Path("docs/2019/scan.pdf"), Path("words/scan.tsv"))]


@pytest.mark.parametrize("names", [("docs/a/scan.pdf", "docs/b/scan.pdf"), ("docs/scan.jpg", "docs/scan.pdf")])
def test_words_file_that_matches_two_documents_is_rejected(names):
    create_files(*names, "words/scan.tsv")
    with pytest.raises(InputError, match=f"words/scan.tsv matches both {names[0]} and {names[1]}"):
        find_jobs([Path("docs")], Path("words"))


def test_only_other_files_are_counted_on_standard_error(capsys):
    names = ["a.pdf", "a.json", "a.txt", "a.pdf.ocr.json", "values.csv", ".DS_Store", "a.pdf.drawn-1.png"]
    create_files(*(f"in/{name}" for name in names))
    find_jobs([Path("in")])
    assert capsys.readouterr().err == ""
    create_files("in/letter.docx", "in/notes.txt")
    assert find_jobs([Path("in")]) == [Job(Path("in/a.pdf"), None)]
    assert capsys.readouterr().err == "Skipping files that are not documents: 2, such as 'in/letter.docx'\n"


def test_unreadable_subdirectory_is_one_failing_job(partly_readable_directory):
    jobs = find_jobs([partly_readable_directory])
    assert [str(job.document_path) for job in jobs] == ["in/a/scan.png", "in/private", "in/z/scan.png"]
    with pytest.raises(InputError, match="cannot be"):
        list(read_rasters(jobs[1].document_path))


def test_unreadable_subdirectory_is_one_dataset_issue(partly_readable_directory):
    dataset = load_single_dataset(partly_readable_directory)
    assert len(dataset.documents) == 2
    assert format_issues(dataset) == "private: the directory cannot be listed: Permission denied"


def test_unreadable_input_directory_is_an_error(partly_readable_directory):
    with pytest.raises(InputError, match="in/private: Permission denied"):
        find_jobs([partly_readable_directory / "private"])
