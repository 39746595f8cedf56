"""Training with several CPU processes over gloo."""

import os
import shutil
import subprocess
import sys
from contextlib import ExitStack

import pytest
import torch
import torch.nn.functional as F

from tests.engine.helpers import load_checkpoint, read_metrics
from tests.processes import CLI_COMMAND, find_free_port
from tests.samples import format_overrides, get_tiny_settings, write_document
from vibertgrid_d2.cli import main

HANG_TIMEOUT = 900  # seconds; it only keeps a deadlock from blocking the suite

# With no dropout, every word and pixel sampled, and one page size, an iteration is deterministic.
DETERMINISTIC_SETTINGS = {
    "VIBERTGRID.INPUT.CROP_TO_TEXT": False,
    "INPUT.MIN_SIZE_TRAIN": [96],
    "VIBERTGRID.SAMPLING.PIXELS": [10**6] * 3,
    "VIBERTGRID.SAMPLING.HARD_PIXELS": [10**6] * 2,
    "VIBERTGRID.SOLVER.OPTIMIZER": "SGD",
    "VIBERTGRID.SOLVER.TEXT_OPTIMIZER": "SGD",
    "SOLVER.CLIP_GRADIENTS.ENABLED": False,
}

# Spawned workers import the script again, so the patch applies to them too.
CRASHING_SCRIPT = """
import os, signal, sys
from detectron2.utils import comm
from vibertgrid_d2 import Trainer
from vibertgrid_d2.cli import main

def kill_second_rank(trainer):
    if trainer.iter == 2 and comm.get_rank() == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    original_run_step(trainer)

original_run_step = Trainer.run_step
Trainer.run_step = kill_second_rank
if __name__ == "__main__":
    sys.exit(main())
"""


def run_two_machines(commands, log_directory):
    """Run one command per machine, and return the exit status and standard error of each."""
    url = f"tcp://127.0.0.1:{find_free_port()}"
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    log_paths = [log_directory / f"machine{rank}.stderr" for rank in range(2)]
    processes = []
    with ExitStack() as stack:
        for rank, command in enumerate(commands):
            flags = ["--num-machines", "2", "--machine-rank", str(rank), "--dist-url", url]
            log_file = stack.enter_context(log_paths[rank].open("w"))
            process = subprocess.Popen([*command, *flags], stderr=log_file, env=environment)
            stack.callback(process.kill)
            processes.append(process)
        statuses = [process.wait(HANG_TIMEOUT) for process in processes]
    return list(zip(statuses, [path.read_text() for path in log_paths], strict=True))


def read_holdout_metrics(directory):
    return {name: value for name, value in read_metrics(directory)[-1].items() if name.startswith("holdout/")}


@pytest.fixture
def use_float64_batch_norm(monkeypatch):
    """The rounding error of torch's CPU batch norm exceeds the difference between one and two processes."""
    original_batch_norm = F.batch_norm

    def compute_batch_norm(features, mean, variance, weight, bias, *options):
        mean64 = mean.double()
        variance64 = variance.double()
        result = original_batch_norm(features.double(), mean64, variance64, weight.double(), bias.double(), *options)
        mean.copy_(mean64)
        variance.copy_(variance64)
        return result.float()

    monkeypatch.setattr(F, "batch_norm", compute_batch_norm)


@pytest.mark.usefixtures("use_float64_batch_norm")
def test_two_machines_match_gradients_and_metrics_of_one_process(build_train_arguments, model_directory, tmp_path):
    # The model was trained on these receipts, so with its trained_on.json none would be held out.
    ignore = shutil.ignore_patterns("trained_on.json")
    overrides = DETERMINISTIC_SETTINGS | {
        "MODEL.WEIGHTS": shutil.copytree(model_directory, tmp_path / "initial", ignore=ignore),
        "SOLVER.MAX_ITER": 1,
        "SOLVER.IMS_PER_BATCH": 4,
        "VIBERTGRID.SOLVER.IMS_PER_PASS": 4,
        "VIBERTGRID.HOLDOUT.FRACTION": 0.3,
    }
    assert main(build_train_arguments(tmp_path / "single", overrides)) == 0

    commands = [[*CLI_COMMAND, *build_train_arguments(tmp_path / f"machine{rank}", overrides)] for rank in range(2)]
    for status, stderr in run_two_machines(commands, tmp_path):
        assert status == 0, stderr

    expected_state = load_checkpoint(tmp_path / "single")["trainer"]["_trainer"]["optimizer"]
    actual_state = load_checkpoint(tmp_path / "machine0")["trainer"]["_trainer"]["optimizer"]
    for name in ("text", "rest"):  # after one step, SGD's momentum equals the gradient
        assert any(state["momentum_buffer"].abs().max() > 0.01 for state in expected_state[name]["state"].values())
        torch.testing.assert_close(actual_state[name]["state"], expected_state[name]["state"], rtol=1e-4, atol=1e-4)
    expected_metrics = read_holdout_metrics(tmp_path / "single")
    assert expected_metrics["holdout/word_micro_f1"] > 0
    assert read_holdout_metrics(tmp_path / "machine0") == pytest.approx(expected_metrics, abs=0.01)


def test_eight_ranks_finish_when_some_have_no_positive_word_or_test_page(encoders, tmp_path):
    assert main(["synth", str(tmp_path / "invoice/train"), "--count", "12", "--seed", "1"]) == 0
    assert main(["synth", str(tmp_path / "invoice/val"), "--count", "2", "--seed", "2"]) == 0
    for index in range(8):
        write_document(tmp_path / "empty", f"e{index}", "Nothing here" if index else "", {"TotalAmount": None})
    settings = get_tiny_settings(encoders["bert"]) | {
        "OUTPUT_DIR": tmp_path / "run",
        "DATASETS.TRAIN": ["invoice/train", "empty"],
        "SOLVER.IMS_PER_BATCH": 8,
        "SOLVER.MAX_ITER": 3,
    }
    del settings["VIBERTGRID.FIELDS"]
    del settings["DATASETS.TEST"]
    arguments = ["train", "--config-file", "configs/invoice.yaml", "--num-gpus", "8", *format_overrides(settings)]
    environment = os.environ | {"DETECTRON2_DATASETS": str(tmp_path)}

    result = subprocess.run(
        [*CLI_COMMAND, *arguments], env=environment, capture_output=True, text=True, timeout=HANG_TIMEOUT
    )

    assert result.returncode == 0, result.stderr
    assert "invoice/val/word_micro_f1" in read_metrics(tmp_path / "run")[-1]


def test_all_machines_exit_with_an_error_when_one_rank_is_killed(build_train_arguments, tmp_path):
    script = tmp_path / "crashing_script.py"
    script.write_text(CRASHING_SCRIPT)
    arguments = build_train_arguments(tmp_path / "run", {"SOLVER.MAX_ITER": 9, "SOLVER.CHECKPOINT_PERIOD": 2})
    command = [sys.executable, script, *arguments]

    for status, stderr in run_two_machines([command, command], tmp_path):
        assert status == 1
        assert "restart with --resume" in stderr

    assert (tmp_path / "run/last_checkpoint").read_text() == "model_0000001.pth"
