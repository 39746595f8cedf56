"""What a run stores besides its final weights: the lexicon, the calibration and the best checkpoint."""

import json
import shutil

import pytest
import torch

from tests.engine.helpers import load_checkpoint
from tests.samples import write_receipts
from vibertgrid_d2 import Extractor, InputError
from vibertgrid_d2.cli import main
from vibertgrid_d2.data.labeling.build import load_dataset

pytestmark = pytest.mark.devices("cpu", "cuda")

HOLDOUT_FRACTION = 0.6


def read_json(path):
    return json.loads(path.read_text())


@pytest.fixture(scope="module")
def dataset_directory(tmp_path_factory):
    """Receipts whose records spell the shop differently from the page."""
    directory = write_receipts(tmp_path_factory.mktemp("holdout_dataset"), range(400, 440))
    for path in directory.glob("*.json"):
        record = read_json(path)
        path.write_text(json.dumps(record | {"shop": record["shop"].upper() + "."}))
    return directory


@pytest.fixture(scope="module")
def run_settings(model_directory, dataset_directory):
    return {
        "DATASETS.TRAIN": dataset_directory,
        "MODEL.WEIGHTS": model_directory,
        "SOLVER.MAX_ITER": 4,
        "SOLVER.BASE_LR": 1e-5,
        "TEST.EVAL_PERIOD": 2,
        "VIBERTGRID.HOLDOUT.FRACTION": HOLDOUT_FRACTION,
        "VIBERTGRID.LEXICON": True,
    }


@pytest.fixture(scope="module")
def original_run_directory(tmp_path_factory, build_train_arguments, run_settings):
    directory = tmp_path_factory.mktemp("run")
    assert main(build_train_arguments(directory, run_settings)) == 0
    return directory


@pytest.fixture
def run_directory(original_run_directory, tmp_path):
    """A private copy of the run, which a test may modify."""
    return shutil.copytree(original_run_directory, tmp_path / "run")


@pytest.fixture
def resume_arguments(build_train_arguments, run_directory, run_settings):
    return [*build_train_arguments(run_directory, run_settings), "--resume"]


def test_lexicon_contains_only_training_values(run_directory, model_directory, dataset_directory):
    lexicon = read_json(run_directory / "lexicon.json")
    counts_by_text = {text: sum(counts.values()) for text, counts in lexicon["shop"].items()}
    training_document_count = len(load_dataset([str(dataset_directory)]).split(HOLDOUT_FRACTION, 0)[0].documents)
    assert list(lexicon) == ["shop"]
    assert sum(counts_by_text.values()) == training_document_count < 25

    printed_text = max(counts_by_text, key=counts_by_text.get)
    record_text = printed_text.upper() + "."
    record_path = next(path for path in sorted(dataset_directory.glob("*.json")) if record_text in path.read_text())
    image_path = record_path.with_suffix(".png")
    assert Extractor(run_directory)(image_path).fields["shop"].text == record_text
    assert Extractor(run_directory, {"VIBERTGRID.LEXICON": False})(image_path).fields["shop"].text == printed_text
    assert not (model_directory / "lexicon.json").exists()


def test_damaged_calibration_raises_with_file_name(run_directory):
    (run_directory / "calibration.json").write_text('{"fields": [], "weights": [1]}')

    with pytest.raises(InputError, match="calibration.json: the file is damaged"):
        Extractor(run_directory)


@pytest.mark.parametrize("threshold", [95, "0.9"])
def test_threshold_that_is_not_a_probability_is_rejected(run_directory, threshold):
    path = run_directory / "calibration.json"
    path.write_text(json.dumps(read_json(path) | {"threshold": threshold}))

    with pytest.raises(InputError, match="calibration.json: the file is damaged"):
        Extractor(run_directory)


def test_only_final_weights_are_calibrated(run, run_directory, dataset_directory, tmp_path):
    _, stdout, _ = run("evaluate", run_directory, dataset_directory, "--json", "--plot", tmp_path / "plot.png")

    assert json.loads(stdout)["accepted_at_99"] > 50
    assert (tmp_path / "plot.png").stat().st_size > 0
    assert Extractor(run_directory).model.postprocessor.calibration.fields == ["date", "shop", "total"]
    best_extractor = Extractor(run_directory, {"MODEL.WEIGHTS": run_directory / "model_best.pth"})
    assert best_extractor.model.postprocessor.calibration is None


def test_final_holdout_report_uses_calibration(run, run_directory, dataset_directory):
    _, stdout, _ = run("evaluate", run_directory, dataset_directory, "--holdout")

    assert stdout == (run_directory / "evaluation/holdout.txt").read_text()


def test_eval_only_reproduces_holdout_report(build_train_arguments, run_directory, run_settings, tmp_path):
    arguments = build_train_arguments(tmp_path / "evaluation_only", run_settings | {"MODEL.WEIGHTS": run_directory})

    assert main([*arguments, "--eval-only"]) == 0

    actual_report = (tmp_path / "evaluation_only/evaluation/holdout.txt").read_text()
    assert actual_report == (run_directory / "evaluation/holdout.txt").read_text()


def test_renamed_training_document_is_not_held_out(
    run, run_directory, dataset_directory, build_train_arguments, tmp_path
):
    renamed_directory = tmp_path / "renamed"
    renamed_directory.mkdir()
    for path in dataset_directory.iterdir():
        shutil.copy(path, renamed_directory / f"scan_{path.name}")
    training_digests = set(read_json(run_directory / "trained_on.json"))
    _, sampled_by_name = load_dataset([str(renamed_directory)]).split(HOLDOUT_FRACTION, 0)
    expected_count = len(sampled_by_name.get_digests() - training_digests)
    assert 0 < expected_count < len(sampled_by_name.documents)

    _, stdout, _ = run("evaluate", run_directory, renamed_directory, "--holdout", "--json")
    assert json.loads(stdout)["documents"] == expected_count

    overrides = {
        "DATASETS.TRAIN": renamed_directory,
        "MODEL.WEIGHTS": run_directory,
        "SOLVER.MAX_ITER": 1,
        "VIBERTGRID.HOLDOUT.FRACTION": HOLDOUT_FRACTION,
    }
    assert main(build_train_arguments(tmp_path / "tuned", overrides)) == 0
    assert f"documents: {expected_count}\n" in (tmp_path / "tuned/evaluation/holdout.txt").read_text()
    assert training_digests < set(read_json(tmp_path / "tuned/trained_on.json"))


def test_resume_keeps_best_checkpoint_with_higher_score(resume_arguments, run_directory):
    path = run_directory / "model_best.pth"
    checkpoint = load_checkpoint(run_directory, path.name)
    assert checkpoint["score"] > 90
    torch.save(checkpoint | {"score": 100.0}, path)  # no later iteration can exceed this score
    original_bytes = path.read_bytes()

    assert main([*resume_arguments, "SOLVER.MAX_ITER", "6"]) == 0

    assert path.read_bytes() == original_bytes


def test_resume_rejects_changed_holdout_settings(run, resume_arguments):
    status, _, stderr = run(*resume_arguments, "VIBERTGRID.HOLDOUT.SEED", "1")

    assert status == 1
    assert "must keep them" in stderr


def test_resuming_completed_run_restores_missing_calibration(resume_arguments, run_directory):
    path = run_directory / "calibration.json"
    expected_calibration = path.read_text()
    path.unlink()

    assert main(resume_arguments) == 0

    assert path.read_text() == expected_calibration


def test_diverged_resume_preserves_calibration(resume_arguments, run_directory):
    original_calibration = (run_directory / "calibration.json").read_text()

    assert main([*resume_arguments, "SOLVER.MAX_ITER", "40", "SOLVER.BASE_LR", "1e30", "TEST.EVAL_PERIOD", "0"]) == 1

    assert (run_directory / "calibration.json").read_text() == original_calibration


def test_restart_overwrites_best_checkpoint_only_with_same_config(run, build_train_arguments, tmp_path):
    overrides = {"VIBERTGRID.HOLDOUT.FRACTION": 0.2, "TEST.EVAL_PERIOD": 1, "SOLVER.MAX_ITER": 1}
    assert main(build_train_arguments(tmp_path, overrides)) == 0
    (tmp_path / "model_final.pth").unlink()
    (tmp_path / "last_checkpoint").unlink()
    original_config = (tmp_path / "config.yaml").read_text()

    _, _, stderr = run(*build_train_arguments(tmp_path, overrides | {"SEED": 5}), "--resume")

    assert "another run's weights" in stderr
    assert (tmp_path / "config.yaml").read_text() == original_config
    assert main([*build_train_arguments(tmp_path, overrides), "--resume"]) == 0
