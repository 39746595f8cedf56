"""Tests of the output files and of error lines."""

import csv
import shutil

import pytest

from vibertgrid_d2.fields.schema import parse_fields
from vibertgrid_d2.inference.writers import open_result_writer
from vibertgrid_d2.postprocessing.calibration import Calibration
from vibertgrid_d2.postprocessing.lexicon import Lexicon
from vibertgrid_d2.postprocessing.postprocessor import Postprocessor

EMPTY_RESULT = {"file": "a.png", "pages": 1, "model": "mine@0123abcd", "word_count": 7, "fields": {}, "review": []}


def read_csv_rows(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines()))


def test_csv_escapes_text_that_a_spreadsheet_would_evaluate_or_convert(tmp_path):
    unsafe_texts = ["=1+1", "@SUM(A1)", "-2+3", "\t=1", "00123", "1234567890123456", "3/4", "1E5"]
    safe_texts = ["Maple, Ltd", "4711"]
    postprocessor = Postprocessor(parse_fields(["shop", "total:amount"]))

    with open_result_writer(tmp_path / "out.csv", postprocessor) as write_result:
        for text in unsafe_texts + safe_texts:
            fields = {"shop": {"text": text}, "total": {"text": "-9,00", "value": "-9.00"}}
            write_result(EMPTY_RESULT | {"fields": fields})

    rows = read_csv_rows(tmp_path / "out.csv")
    assert [row["shop"] for row in rows] == [f"'{text}" for text in unsafe_texts] + safe_texts
    assert rows[0]["total"] == "-9.00"
    assert rows[0]["total text"] == "'-9,00"


def test_csv_has_columns_for_acceptance_and_lexicon_corrections(tmp_path):
    postprocessor = Postprocessor(
        parse_fields(["shop", "total:amount"]), lexicons={"shop": Lexicon({})}, calibration=Calibration([], [], 0.9)
    )
    shop = {"text": "Inn", "text_as_read": "=INN", "confidence": 0.95, "accepted": True}

    with open_result_writer(tmp_path / "out.csv", postprocessor) as write_result:
        write_result(EMPTY_RESULT | {"fields": {"shop": shop}})

    (row,) = read_csv_rows(tmp_path / "out.csv")
    assert row["shop"] == "Inn"
    assert row["shop as read"] == "'=INN"
    assert row["shop accepted"] == "True"
    assert row["total accepted"] == ""


def test_csv_has_columns_for_model_word_count_and_review(tmp_path):
    review = [
        {"reason": "no_value", "fields": ["date", "total"], "message": ""},
        {"reason": "uncalibrated", "fields": [], "message": ""},
    ]

    with open_result_writer(tmp_path / "out.csv", Postprocessor([])) as write_result:
        write_result(EMPTY_RESULT | {"review": review})

    (row,) = read_csv_rows(tmp_path / "out.csv")
    assert row["model"] == "mine@0123abcd"
    assert row["word_count"] == "7"
    assert row["review"] == "no_value (date, total); uncalibrated"


@pytest.mark.parametrize("file_name", ["out.jsonl", "out.csv"])
def test_full_disk_gives_one_error_line_that_names_the_output(run, exported_directory, receipts, tmp_path, file_name):
    (tmp_path / file_name).symlink_to("/dev/full")

    status, _, stderr = run("extract", exported_directory, receipts / "r0.png", "-o", tmp_path / file_name)

    assert status == 1
    assert stderr.splitlines()[-1] == f"error: {tmp_path / file_name}: No space left on device"


def test_control_characters_in_file_names_are_escaped_on_the_terminal(run, exported_directory, receipts, tmp_path):
    (tmp_path / "a\x1b[2J\x07.png").touch()
    for suffix in (".png", ".csv", ".json"):
        shutil.copy(receipts / f"r0{suffix}", tmp_path)

    for arguments in (
        ["extract", exported_directory, tmp_path],
        ["evaluate", exported_directory, tmp_path],
        ["check", tmp_path],
        ["check", tmp_path / "a\x1b[2J\x07.png"],
    ):
        _, stdout, stderr = run(*arguments)
        assert "a\\x1b[2J\\x07.png" in stdout + stderr
        assert "\x1b[2J" not in stdout + stderr
