"""Training runs, from the command line and from Python."""

import json
import logging
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from tests.engine.helpers import load_checkpoint, read_metrics
from tests.samples import write_document, write_receipts
from vibertgrid_d2 import InputError, Trainer
from vibertgrid_d2.cli import main
from vibertgrid_d2.data import provider

pytestmark = pytest.mark.devices("cpu", "cuda")

TRAIN_NET = Path(__file__).parents[2] / "tools/train_net.py"
PAPER_SOLVER_SETTINGS = {
    "VIBERTGRID.SOLVER.OPTIMIZER": "SGD",
    "SOLVER.LR_SCHEDULER_NAME": "WarmupMultiStepLR",
    "SOLVER.BASE_LR": 0.016,
    "VIBERTGRID.SOLVER.EPOCHS": 4,
    "VIBERTGRID.SOLVER.DECAY_EPOCHS": 3,
}
UNGUARDED_SCRIPT = """
import multiprocessing
from detectron2.config import CfgNode
from vibertgrid_d2 import Trainer
from vibertgrid_d2.data import build

multiprocessing.set_start_method("forkserver", force=True)  # the default since Python 3.14
build.get_core_count = lambda: 16
Trainer(CfgNode.load_cfg(open("cfg.yaml"))).train()
"""


def test_resumed_run_equals_uninterrupted_run(build_train_arguments, resume_tolerances, tmp_path):
    overrides = PAPER_SOLVER_SETTINGS | {"SOLVER.MAX_ITER": 8, "SOLVER.CHECKPOINT_PERIOD": 4}
    uninterrupted_directory = tmp_path / "uninterrupted"
    interrupted_directory = tmp_path / "interrupted"
    assert main(build_train_arguments(uninterrupted_directory, overrides)) == 0
    later_checkpoints = shutil.ignore_patterns("model_final.pth", "model_0000007.pth")
    shutil.copytree(uninterrupted_directory, interrupted_directory, ignore=later_checkpoints)
    (interrupted_directory / "last_checkpoint").write_text("model_0000003.pth")

    assert main([*build_train_arguments(interrupted_directory, overrides), "--resume"]) == 0

    expected = load_checkpoint(uninterrupted_directory)
    actual = load_checkpoint(interrupted_directory)
    torch.testing.assert_close(actual["model"], expected["model"], **resume_tolerances)
    for name, kind, moment_key in (("text", "AdamW", "exp_avg"), ("rest", "SGD", "momentum_buffer")):
        expected_optimizer = expected["trainer"]["_trainer"]["optimizer"][name]
        actual_optimizer = actual["trainer"]["_trainer"]["optimizer"][name]
        assert actual_optimizer["kind"] == kind
        assert actual_optimizer["state"][0][moment_key].any()
        torch.testing.assert_close(actual_optimizer["state"], expected_optimizer["state"], **resume_tolerances)
    last_metrics = read_metrics(interrupted_directory)[-1]
    assert last_metrics["lr"] == pytest.approx(0.0016)
    assert last_metrics["lr_text"] == pytest.approx(3e-4)


def test_resume_with_larger_max_iter_follows_new_schedule(build_train_arguments, tmp_path):
    assert main(build_train_arguments(tmp_path, PAPER_SOLVER_SETTINGS | {"SOLVER.MAX_ITER": 4})) == 0

    assert main([*build_train_arguments(tmp_path, PAPER_SOLVER_SETTINGS | {"SOLVER.MAX_ITER": 28}), "--resume"]) == 0

    rates_by_iteration = {row["iteration"]: row["lr"] for row in read_metrics(tmp_path) if "lr" in row}
    assert rates_by_iteration == pytest.approx({3: 0.0016, 19: 0.016, 27: 0.0016})


def test_gradient_accumulation_equals_single_pass(build_cfg, receipts, tmp_path):
    def compute_gradients(pages_per_pass):
        overrides = {
            "DATASETS.TRAIN": str(receipts),
            "OUTPUT_DIR": tmp_path / str(pages_per_pass),
            "SOLVER.MAX_ITER": 1,
            "SOLVER.IMS_PER_BATCH": 3,
            "VIBERTGRID.SOLVER.IMS_PER_PASS": pages_per_pass,
            "VIBERTGRID.TEXT.FROZEN": True,  # disables dropout
            "VIBERTGRID.CNN.ENABLED": False,  # removes batch norm
        }
        trainer = Trainer(build_cfg(overrides))
        trainer.train()
        return [parameter.grad for parameter in trainer.model.parameters() if parameter.requires_grad]

    torch.testing.assert_close(compute_gradients(2), compute_gradients(3))


def test_train_net_trains_and_evaluates_holdout(build_train_arguments, tmp_path):
    _, *arguments = build_train_arguments(tmp_path, {"SOLVER.MAX_ITER": 3, "VIBERTGRID.HOLDOUT.FRACTION": 0.1})

    result = subprocess.run([sys.executable, TRAIN_NET, *arguments, "--resume"], capture_output=True, text=True)

    assert result.returncode == 0, result.stderr
    assert "lr_text" in result.stdout
    assert "holdout/loose_f1" in read_metrics(tmp_path)[-1]


def test_train_net_reports_unmet_expected_results_in_one_line(
    build_train_arguments, model_directory, receipts, tmp_path
):
    overrides = {
        "MODEL.WEIGHTS": model_directory,
        "DATASETS.TEST": receipts,
        "TEST.EXPECTED_RESULTS": [[str(receipts), "value_f1", 10, 5]],
    }
    _, *arguments = build_train_arguments(tmp_path, overrides)

    result = subprocess.run([sys.executable, TRAIN_NET, "--eval-only", *arguments], capture_output=True, text=True)

    assert result.returncode == 1
    assert result.stderr.splitlines()[-1].endswith("expected 10 with tolerance 5")
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize(
    ("metric_name", "expected_value", "error_message"),
    [("value_f1", 100, None), ("value_f1", 50, "expected 50 with tolerance 5"), ("AP", 100, "no result 'AP'")],
)
def test_expected_results_are_verified_after_training(
    run, build_train_arguments, model_directory, receipts, tmp_path, metric_name, expected_value, error_message
):
    overrides = {
        "MODEL.WEIGHTS": model_directory,
        "DATASETS.TEST": receipts,
        "SOLVER.MAX_ITER": 1,
        "SOLVER.BASE_LR": 1e-6,
        "TEST.EXPECTED_RESULTS": [[str(receipts), metric_name, expected_value, 5]],
    }

    status, _, stderr = run(*build_train_arguments(tmp_path, overrides))

    assert (tmp_path / "model_final.pth").is_file()
    if error_message is None:
        assert status == 0
    else:
        assert status == 1
        assert error_message in stderr


def test_eval_only_does_not_modify_stored_config(build_train_arguments, model_directory, receipts, tmp_path):
    directory = shutil.copytree(model_directory, tmp_path / "model")
    overrides = {"DATASETS.TEST": f'("{receipts}")', "MODEL.WEIGHTS": directory / "model_final.pth"}

    assert main([*build_train_arguments(directory, overrides), "--eval-only"]) == 0

    assert (directory / "config.yaml").read_text() == (model_directory / "config.yaml").read_text()
    assert "(micro)" in next(directory.glob("evaluation/*.txt")).read_text()


def test_existing_model_is_not_overwritten(run, build_train_arguments, build_cfg, model_directory, receipts, tmp_path):
    directory = shutil.copytree(model_directory, tmp_path / "model")

    status, _, stderr = run(*build_train_arguments(directory))
    assert status == 1
    assert "already contains a model" in stderr
    with pytest.raises(InputError, match="already contains a model"):
        Trainer(build_cfg({"DATASETS.TRAIN": str(receipts), "OUTPUT_DIR": directory})).train()

    assert (directory / "model_final.pth").read_bytes() == (model_directory / "model_final.pth").read_bytes()


def test_date_order_is_inferred_from_training_labels(build_train_arguments, tmp_path):
    for day in (1, 2, 3):
        write_document(tmp_path / "data", f"d{day}", f"Date 04/0{day}/2020", {"date": f"2020-04-0{day}"})
    overrides = {"DATASETS.TRAIN": tmp_path / "data", "VIBERTGRID.FIELDS": "date:date", "SOLVER.MAX_ITER": 1}

    assert main(build_train_arguments(tmp_path / "run", overrides)) == 0

    assert json.loads((tmp_path / "run/model.json").read_text())["conventions"] == ["MDY", ""]


@pytest.mark.devices("cpu")
@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["DATASETS.TEST", "vall"], "vall: no such dataset"),
        (["SOLVER.BASE_RL", "1"], "did you mean SOLVER.BASE_LR"),
        (["VIBERTGRID.HOLDOUT", "0.1"], "is a group of keys; add one of .FRACTION, .SEED"),
        (["SOLVER.MAX_ITER", "many"], "SOLVER.MAX_ITER takes a value of type int"),
        (["SOLVER.MAX_ITER"], "missing value for override 'SOLVER.MAX_ITER'"),
        (["INPUT.MIN_SIZE_TEST", "512"], "VIBERTGRID.INPUT.MIN_SIZE_TEST"),
        (["INPUT.RANDOM_FLIP", "horizontal"], "INPUT.RANDOM_FLIP is 'horizontal', which is not supported"),
        (["TEST.EXPECTED_RESULTS", "[['a', 'value_f1', 90]]"], "expected [dataset, metric, value, tolerance]"),
        (["TEST.EXPECTED_RESULTS", "[['a', 'value_f1', 90, 1]]"], "DATASETS.TEST is empty"),
        (["VIBERTGRID.FIELDS", "[shop,tip:amount]"], "no training document has an example of tip"),
        (["VIBERTGRID.FIELDS", "[total:money]"], "'total:money'"),
        (["VIBERTGRID.CNN.NAME", "vit_tiny"], "not a ResNet in timm"),
        (["VIBERTGRID.CNN.BLOCKS", "[1, 0, 1, 1]"], "takes 4 positive integers"),
        (["VIBERTGRID.CNN.NAME", "resnet18", "VIBERTGRID.CNN.BLOCKS", "[1, 1, 1, 1]"], "applies only to"),
        (["VIBERTGRID.TEXT.NAME", "nowhere/nothing"], "nowhere/nothing"),
        (["MODEL.WEIGHTS", "gone.pth"], "gone.pth: no such weights file"),
        (["--eval-only"], "MODEL.WEIGHTS is empty"),
        (["--num-gpus", "64", "MODEL.DEVICE", "cuda"], "--num-gpus is 64"),
        (["--num-gpus", "2", "SOLVER.IMS_PER_BATCH", "3"], "multiple of the 2 processes"),
        (["--num-gpus", "2", "DATASETS.TRAIN", "trian"], "trian: no such dataset"),
        (["--config-file", "missing.yaml"], "no such config file"),
        (["SOLVER.BASE_LR", "1e30", "SOLVER.MAX_ITER", "9"], "infinite or NaN"),
    ],
)
def test_invalid_argument_gives_one_error_line_and_no_model(
    run, build_train_arguments, tmp_path, arguments, expected_message
):
    status, stdout, stderr = run(*build_train_arguments(tmp_path), *arguments)

    assert status == 1
    assert expected_message in stderr.splitlines()[-1]
    assert "Traceback" not in stdout + stderr
    assert not list(tmp_path.glob("*.pth"))


def test_fine_tuning_keeps_classifiers_of_shared_and_renamed_fields(build_cfg, model_directory, tmp_path, caplog):
    write_document(
        tmp_path / "data", "a", "Tip 1.00\nTotal 9.00 Inn", {"tip": "1.00", "total": "9.00", "vendor": "Inn"}
    )
    overrides = {
        "DATASETS.TRAIN": str(tmp_path / "data"),
        "OUTPUT_DIR": tmp_path / "run",
        "MODEL.WEIGHTS": model_directory,
        "VIBERTGRID.FIELDS": [],
        "VIBERTGRID.RENAMED_FIELDS": "vendor=shop",
        "VIBERTGRID.TEXT.LINES": True,
        "MODEL.ROI_BOX_HEAD.POOLER_RESOLUTION": 3,
        "MODEL.ROI_BOX_HEAD.NUM_CONV": 1,
    }
    trainer = Trainer(build_cfg(overrides))
    logging.getLogger("vibertgrid_d2").addHandler(caplog.handler)

    with caplog.at_level(logging.INFO, "vibertgrid_d2"):
        trainer.resume_or_load(resume=False)

    assert "kept: ['total', 'vendor']; new: ['tip']; dropped: ['date']" in caplog.text
    for key, source_tensor in load_checkpoint(model_directory)["model"].items():
        tensor = trainer.model.state_dict()[key].cpu()
        if "which_fields" in key:
            assert torch.equal(tensor[1:], source_tensor[[2, 0]])
            assert not torch.equal(tensor[0], source_tensor[0])
        elif key != "guard.digest":
            assert torch.equal(tensor, source_tensor)


def test_fine_tuning_rejects_different_architecture(run, build_train_arguments, model_directory, tmp_path):
    overrides = {"MODEL.WEIGHTS": model_directory, "MODEL.ROI_BOX_HEAD.FC_DIM": 8}

    status, _, stderr = run(*build_train_arguments(tmp_path, overrides))

    assert status == 1
    assert "does not fit this config" in stderr


def test_script_without_main_guard_trains_with_workers(build_cfg, receipts, tmp_path):
    overrides = {
        "DATASETS.TRAIN": str(receipts),
        "OUTPUT_DIR": tmp_path / "run",
        "SOLVER.MAX_ITER": 2,
        "DATALOADER.NUM_WORKERS": 2,
    }
    (tmp_path / "cfg.yaml").write_text(build_cfg(overrides).dump())
    (tmp_path / "script.py").write_text(UNGUARDED_SCRIPT)

    result = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True)

    assert result.returncode == 0, result.stderr
    assert load_checkpoint(tmp_path / "run")["iteration"] == 1


def test_run_loads_each_dataset_once_and_next_run_reloads_it(build_cfg, tmp_path, monkeypatch):
    train_name = str(write_receipts(tmp_path / "train", range(8)))
    test_name = str(write_receipts(tmp_path / "test", range(2)))
    loaded_names = []
    original_load_dataset = provider.load_dataset

    def record_load(names, *arguments):
        loaded_names.extend(names)
        return original_load_dataset(names, *arguments)

    monkeypatch.setattr(provider, "load_dataset", record_load)
    overrides = {
        "DATASETS.TRAIN": train_name,
        "DATASETS.TEST": test_name,
        "SOLVER.MAX_ITER": 2,
        "TEST.EVAL_PERIOD": 1,
        "VIBERTGRID.FIELDS": [],
        "VIBERTGRID.HOLDOUT.FRACTION": 0.3,
    }
    cfg = build_cfg(overrides | {"OUTPUT_DIR": tmp_path / "run"})
    original_dump = cfg.dump()

    results = Trainer(cfg).train()

    assert list(results) == ["holdout", test_name]
    assert loaded_names == [train_name, test_name]
    assert cfg.dump() == original_dump
    Trainer(cfg)
    assert loaded_names == [train_name, test_name] * 2
