"""Tests of the `extract`, `evaluate` and `check` commands, and of command-line error reporting."""

import csv
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from tests.samples import generate_receipt_lines, write_pdf, write_receipts

# Runs a command, then writes the names of all imported modules to the file in the first argument.
LIST_IMPORTS_SCRIPT = """
import sys
from pathlib import Path
from vibertgrid_d2.cli import main
try:
    sys.exit(main(sys.argv[2:]))
finally:
    Path(sys.argv[1]).write_text(" ".join(sys.modules))
"""
SUBCOMMANDS = ["train", "extract", "evaluate", "check", "synth", "split-words", "export", "serve"]


def run_and_list_imports(arguments, tmp_path):
    """Run a command in a new interpreter, require status 0, and return its output and the imported modules."""
    modules_path = tmp_path / "modules.txt"
    stdout = subprocess.check_output([sys.executable, "-c", LIST_IMPORTS_SCRIPT, modules_path, *arguments], text=True)
    return stdout, set(modules_path.read_text().split())


def test_extract_continues_after_invalid_files_and_prints_only_json(run, model_directory, tmp_path):
    input_directory = tmp_path / "in"
    write_receipts(input_directory / "deeper", [200])
    (input_directory / "empty.pdf").touch()
    write_pdf(input_directory / "locked.pdf", [["a"]], encrypt="secret")
    png_bytes = (input_directory / "deeper/r200.png").read_bytes()
    (input_directory / "truncated.png").write_bytes(png_bytes[:900])
    _, expected_values = generate_receipt_lines(200)

    status, stdout, stderr = run("extract", model_directory, input_directory, tmp_path / "missing.jpg")

    result, *error_results = map(json.loads, stdout.splitlines())
    assert status == 1
    assert "locked.pdf: the PDF is password-protected" in stderr
    assert [set(error_result) for error_result in error_results] == [{"file", "error"}] * 4
    assert {name: field["value"] for name, field in result["fields"].items()} == expected_values
    assert set(result["fields"]["total"]) == {"text", "value", "confidence", "page", "box"}
    assert result["pages"] == 1


def test_extract_reads_ocr_directory_writes_csv_and_draws_fields(run, model_directory, tmp_path):
    ocr_directory = write_receipts(tmp_path / "words", [201])
    input_directory = tmp_path / "in"
    input_directory.mkdir()
    shutil.move(ocr_directory / "r201.png", input_directory)
    words_path = ocr_directory / "r201.csv"
    words_path.write_text(words_path.read_text().replace("/2021", "/2022"))  # OCR would still return 2021
    output_path = tmp_path / "out.csv"
    arguments = ["extract", model_directory, input_directory, "--ocr-dir", ocr_directory, "-o", output_path]
    _, expected_values = generate_receipt_lines(201)

    status, stdout, _ = run(*arguments, "--draw", input_directory)

    assert status == 0
    assert stdout == ""
    (row,) = csv.DictReader(output_path.read_text(encoding="utf-8-sig").splitlines())
    assert row["date"].startswith("2022-")
    assert row["total"] == expected_values["total"]
    visualization = np.asarray(Image.open(input_directory / "r201.png.drawn-1.png")).astype(int)
    page_chroma = np.ptp(visualization[:, :1400], axis=2)  # excludes the legend
    assert (page_chroma > 120).any()

    status, _, stderr = run(*arguments)
    assert status == 1
    assert "already exists" in stderr

    status, _, _ = run(*arguments, "--overwrite")
    assert status == 0
    # The header and one row: the visualization in the input directory is not treated as a document.
    assert len(output_path.read_text(encoding="utf-8").splitlines()) == 2


def test_evaluate_reports_scores_and_lists_incorrect_fields(run, model_directory, tmp_path):
    write_receipts(tmp_path, [202, 203])
    _, record = generate_receipt_lines(202)
    (tmp_path / "r202.json").write_text(json.dumps({"shop": "Somewhere Else", "total": record["total"]}))

    status, json_output, _ = run("evaluate", model_directory, tmp_path, "--json")
    _, table_output, _ = run("evaluate", model_directory, tmp_path)

    scores = json.loads(json_output)
    assert status == 0
    # Of five ground-truth values, one shop is incorrect, and the date matches by value but not as a string.
    assert scores["exact_f1"] == 60
    assert scores["loose_f1"] == 60
    assert scores["value_f1"] == 80
    assert scores["word_micro_f1"] == 100
    assert scores["word_macro_f1"] == 100
    assert scores["fields"]["total"]["word_recall"] == 100
    assert f"shop: expected 'Somewhere Else', found '{record['shop']}'" in table_output


def test_evaluate_unseen_selects_only_vendors_absent_from_training(run, model_directory, tmp_path):
    train_directory = write_receipts(tmp_path / "train", [1])
    test_directory = write_receipts(tmp_path / "test", [202, 203, 204])
    (train_directory / "r1.json").write_text('{"shop": "Old Mill"}')
    (test_directory / "r202.json").write_text('{"shop": "OLD-MILL"}')
    (test_directory / "r203.json").write_text('{"shop": "New"}')
    (test_directory / "r204.json").write_text('{"total": 777.77}')

    _, stdout, _ = run("evaluate", model_directory, test_directory, "--unseen", "shop", train_directory, "--json")

    mismatches = json.loads(stdout)["mistakes"]
    assert [mismatch["expected"] for mismatch in mismatches] == ["New"]


def test_check_summarizes_dataset_and_draws_labels(run, tmp_path):
    dataset_directory = write_receipts(tmp_path / "data", [0, 1])
    (dataset_directory / "r1.json").write_text('{"total": 777.77}')

    status, stdout, _ = run("check", dataset_directory, "--json", "--draw", tmp_path / "drawn")

    summary = json.loads(stdout)
    assert status == 0
    assert summary["documents"] == 2
    assert summary["words"] == 28
    assert summary["fields"]["total"]["known"] == 2
    assert summary["fields"]["total"]["located"] == 1
    assert [issue["file"] for issue in summary["problems"]] == [str(dataset_directory / "r1.png")]
    assert len(list((tmp_path / "drawn").iterdir())) == 2

    _, stdout, _ = run("check", dataset_directory, "--config-file", "sroie.yaml")
    assert "no document has the field 'company'" in stdout


@pytest.mark.parametrize("command", ["", *SUBCOMMANDS])
def test_help_imports_neither_torch_nor_numpy(command, tmp_path):
    stdout, imported_modules = run_and_list_imports([*command.split(), "--help"], tmp_path)

    assert stdout.startswith(f"usage: vibertgrid {command}")
    assert "torch" not in imported_modules
    assert "numpy" not in imported_modules


def test_check_does_not_import_torch(tmp_path):
    dataset_directory = write_receipts(tmp_path / "data", [0, 1])
    arguments = ["check", dataset_directory, "--config-file", "sroie.yaml", "--json", "--draw", tmp_path / "drawn"]

    stdout, imported_modules = run_and_list_imports(arguments, tmp_path)

    assert json.loads(stdout)["documents"] == 2
    assert "torch" not in imported_modules


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["extract", "nowhere", "{data}"], "nowhere: not a model directory"),
        (["extract", "{model}", "{model}"], "contains no document"),
        (["extract", "{model}", "{data}", "--ocr-dir", "nowhere"], "--ocr-dir nowhere: no such directory"),
        (["extract", "{model}", "{data}", "--ocr-dir", "{model}"], "matches the name of a document"),
        (["extract", "{model}", "{data}", "-o", "{data}"], "Is a directory"),
        (["extract", "{model}", "{data}", "--set", "VIBERTGRID.VALUES.DATE_ORDER", "DM"], "must be"),
        (["extract", "{model}", "{data}", "--set", "MODEL.DEVICE", "gpu"], "not a device"),
        (["extract", "{model}/model_final.pth", "{data}"], "pass its parent directory"),
        (["extract", "{model}", "{data}", "-o", "{data}/r0.csv", "--overwrite"], "one of the inputs"),
        (["extract", "{model}", "{data}", "-o", "{model}/out.xlsx"], "workbook output is not supported"),
        (["extract", "{model}", "{data}", "-o", "{model}/out.csv", "--alternatives"], "requires JSON Lines"),
        (["extract", "{model}", "{data}", "--resume"], "--resume requires -o OUT"),
        (["evaluate", "{model}", "nowhere"], "no such dataset"),
        (["evaluate", "{model}", "{data}", "--holdout"], "nothing held out"),
        (["evaluate", "{model}", "{data}", "--unseen", "vendor", "{data}"], "not one of the text fields"),
        (["evaluate", "{model}", "{data}", "--unseen", "shop", "{data}"], "no document has a shop that"),
        (["check", "{data}/r0.png"], "a directory, not a file"),
        (["check", "{data}", "--config-file", "{data}/r0.png"], "not a valid YAML"),
        (["serve", "{model}", "--port", "65536"], "--port must be from 0 to 65535, got 65536"),
    ],
)
def test_invalid_arguments_print_one_error_line(run, model_directory, receipts, arguments, expected_message):
    formatted_arguments = [argument.format(model=model_directory, data=receipts) for argument in arguments]

    status, stdout, stderr = run(*formatted_arguments)

    assert status == 1
    assert stdout == ""
    assert len(stderr.splitlines()) == 1
    assert expected_message in stderr
