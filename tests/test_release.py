"""Compatibility with the files that release 0.1.0 wrote. Only public names are used here."""

import csv
import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from detectron2.config import get_cfg
from detectron2.engine import DefaultPredictor

from vibertgrid_d2 import Extractor, Trainer, add_vibertgrid_config
from vibertgrid_d2.cli import main

FIXTURES = Path(__file__).parent / "fixtures" / "format_1"
TRAINED_ITERATIONS = 400


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    """A writable copy of the fixtures as the working directory, because the stored config has relative paths."""
    directory = shutil.copytree(FIXTURES, tmp_path / "format_1")
    shutil.unpack_archive(directory / "receipts.zip", directory)
    monkeypatch.chdir(directory)
    return directory


def read_json_lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def load_released_config():
    cfg = get_cfg()
    add_vibertgrid_config(cfg)
    cfg.merge_from_file("model/config.yaml", allow_unsafe=False)
    cfg.MODEL.WEIGHTS = "model/model_final.pth"
    return cfg


def assert_released_predictions(model_directory):
    assert main(["extract", model_directory, "documents", "--alternatives", "-o", "actual.jsonl"]) == 0
    for actual, expected in zip(read_json_lines("actual.jsonl"), read_json_lines("predictions.jsonl"), strict=True):
        assert actual["file"] == expected["file"]
        assert actual["pages"] == expected["pages"]
        assert actual["fields"].keys() == expected["fields"].keys()
        # Without a words file, boxes come from OCR or PDFium and vary with their versions by up to a character frame.
        box_tolerance = 0 if Path(expected["file"]).with_suffix(".csv").exists() else 6
        for name, field in expected["fields"].items():
            field["confidence"] = pytest.approx(field["confidence"], abs=1e-3)
            field["box"] = pytest.approx(field["box"], abs=box_tolerance)
            assert actual["fields"][name] == field


def assert_released_values(model_directory):
    fields = Extractor(model_directory)("documents/r2000.png").to_json()["fields"]
    for name, expected in read_json_lines("predictions.jsonl")[0]["fields"].items():
        assert fields[name]["value"] == expected["value"]


@pytest.mark.parametrize("model_directory", ["model", "exported"])
def test_released_model_gives_released_predictions(workspace, model_directory):
    assert_released_predictions(model_directory)


def test_new_export_of_released_model_gives_released_predictions(workspace):
    assert main(["export", "model", "new_export"]) == 0
    assert_released_predictions("new_export")


def test_default_predictor_gives_released_word_scores(workspace):
    with Path("documents/r2000.csv").open() as file:
        words = [(row["text"], [float(row[edge]) for edge in ("left", "top", "right", "bottom")]) for row in csv.DictReader(file)]  # fmt: skip
    image = torch.as_tensor(cv2.imread("documents/r2000.png")).permute(2, 0, 1)

    (output,) = DefaultPredictor(load_released_config()).model([{"image": image, "words": words}])

    # Most scores are close to 0, so only a relative tolerance detects a change.
    np.testing.assert_allclose(output["word_scores"], json.loads(Path("word_scores.json").read_text()), rtol=0.02)


def test_released_checkpoint_restores_both_optimizers(workspace):
    expected = torch.load("model/model_final.pth", weights_only=True)["trainer"]["_trainer"]["optimizer"]
    trainer = Trainer(load_released_config())

    trainer.resume_or_load(resume=True)

    assert trainer.start_iter == TRAINED_ITERATIONS
    for name in ("text", "rest"):
        assert expected[name]["state"]
        torch.testing.assert_close(trainer.optimizer.state_dict()[name]["state"], expected[name]["state"], check_device=False)  # fmt: skip


def test_released_run_resumes(workspace):
    iteration_count = TRAINED_ITERATIONS + 3

    assert main(["train", "--config-file", "model/config.yaml", "--resume", "SOLVER.MAX_ITER", str(iteration_count)]) == 0  # fmt: skip

    assert torch.load("model/model_final.pth", weights_only=True)["iteration"] == iteration_count - 1
    assert [row["iteration"] for row in read_json_lines("model/metrics.json")][0] >= TRAINED_ITERATIONS
    assert_released_values("model")


def test_released_model_fine_tunes(workspace):
    overrides = ["MODEL.WEIGHTS", "model", "OUTPUT_DIR", "tuned", "SOLVER.MAX_ITER", "3", "SOLVER.BASE_LR", "1e-5"]

    assert main(["train", "--config-file", "model/config.yaml", *overrides]) == 0

    assert Path("tuned/model_final.pth").read_bytes() != Path("model/model_final.pth").read_bytes()
    assert_released_values("tuned")


def test_released_generated_dataset_loads(workspace, capsys):
    expected = json.loads(Path("generated_check.json").read_text())

    assert main(["check", "generated", "--json"]) == 0

    actual = json.loads(capsys.readouterr().out)
    for key in ("documents", "pages", "words", "fields"):
        assert actual[key] == expected[key]
    assert len(actual["problems"]) == len(expected["problems"])


def test_released_model_loads_and_resumes_with_keys_that_it_ignored(workspace):
    config_path = Path("model/config.yaml")
    config_text = config_path.read_text().replace("  ROI_HEADS:\n", "  ROI_HEADS:\n    NUM_CLASSES: 3\n")
    config_path.write_text(f"{config_text}VIS_PERIOD: 10\n")

    assert_released_values("model")
    assert main(["train", "--config-file", "model/config.yaml", "--resume", "SOLVER.MAX_ITER", "401"]) == 0
    assert_released_values("model")
