"""Recovery from kills, full disks and divergence."""

import multiprocessing
import random
import resource
import signal

import pytest
import torch

from tests.engine.helpers import load_checkpoint, run_until_file_operation
from tests.processes import start_forked_cli
from vibertgrid_d2 import Extractor, Trainer
from vibertgrid_d2.cli import main


def test_run_killed_at_twenty_file_operations_equals_uninterrupted_run(build_train_arguments, tmp_path):
    overrides = {"SOLVER.MAX_ITER": 30, "SOLVER.CHECKPOINT_PERIOD": 1}
    uninterrupted_directory = tmp_path / "uninterrupted"
    interrupted_directory = tmp_path / "interrupted"
    resume_arguments = [*build_train_arguments(interrupted_directory, overrides), "--resume"]

    # The first 15 operations write the model directory's other files, and each checkpoint takes 6 or 7 more.
    for operation_index in random.Random(0).sample(range(36), 20):
        process = multiprocessing.get_context("forkserver").Process(
            target=run_until_file_operation, args=(resume_arguments, interrupted_directory, operation_index)
        )
        process.start()
        process.join()
        assert process.exitcode == -signal.SIGKILL
    assert list(interrupted_directory.glob("model_0*.pth"))
    for arguments in (resume_arguments, build_train_arguments(uninterrupted_directory, overrides)):
        process = start_forked_cli(arguments)
        process.join()
        assert process.exitcode == 0

    actual_weights = load_checkpoint(interrupted_directory)["model"]
    expected_weights = load_checkpoint(uninterrupted_directory)["model"]
    torch.testing.assert_close(actual_weights, expected_weights, rtol=0, atol=0)
    checkpoint_names = sorted(path.name for path in interrupted_directory.glob("*model_*"))
    assert checkpoint_names == ["model_0000028.pth", "model_0000029.pth", "model_final.pth"]


def test_resume_finds_checkpoint_without_pointer_file(build_train_arguments, tmp_path):
    arguments = build_train_arguments(tmp_path, {"SOLVER.MAX_ITER": 2, "SOLVER.CHECKPOINT_PERIOD": 2})
    assert main(arguments) == 0
    expected_weights = load_checkpoint(tmp_path)["model"]
    (tmp_path / "last_checkpoint").unlink()
    (tmp_path / "model_final.pth").unlink()

    assert main([*arguments, "--resume"]) == 0

    torch.testing.assert_close(load_checkpoint(tmp_path)["model"], expected_weights)
    assert load_checkpoint(tmp_path)["trainer"]["iteration"] == 1


@pytest.mark.devices("cpu", "cuda")
def test_full_disk_stops_run_and_preserves_last_checkpoint(run, build_train_arguments, tmp_path):
    assert main(build_train_arguments(tmp_path, {"SOLVER.MAX_ITER": 2})) == 0
    original_checkpoint = (tmp_path / "model_final.pth").read_bytes()
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_FSIZE)

    resource.setrlimit(resource.RLIMIT_FSIZE, (len(original_checkpoint) // 2, hard_limit))
    try:
        status, stdout, stderr = run(*build_train_arguments(tmp_path, {"SOLVER.MAX_ITER": 4}), "--resume")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft_limit, hard_limit))

    assert status == 1
    assert "model_final.pth: File too large" in stderr
    assert "Traceback" not in stdout + stderr
    assert (tmp_path / "model_final.pth").read_bytes() == original_checkpoint
    assert not list(tmp_path.glob(".*"))
    assert Extractor(tmp_path).fields


@pytest.mark.devices("cpu", "cuda")
@pytest.mark.parametrize("checkpoint_period", [1, 2])
def test_non_finite_weights_never_replace_a_checkpoint(build_cfg, receipts, tmp_path, checkpoint_period):
    overrides = {
        "DATASETS.TRAIN": str(receipts),
        "OUTPUT_DIR": tmp_path,
        "SOLVER.MAX_ITER": 9,
        "SOLVER.CHECKPOINT_PERIOD": checkpoint_period,
        "VIBERTGRID.SOLVER.KEEP_CHECKPOINTS": 1,
    }
    trainer = Trainer(build_cfg(overrides))
    bias = trainer.model.network.roi_heads.fusion.bias
    bias.register_hook(lambda gradient: gradient * torch.nan if trainer.iter == 2 else gradient)

    with pytest.raises(FloatingPointError, match="infinite or NaN"):
        trainer.train()

    assert [path.name for path in tmp_path.glob("*.pth")] == ["model_0000001.pth"]
    weights = load_checkpoint(tmp_path, "model_0000001.pth")["model"]
    assert all(tensor.isfinite().all() for tensor in weights.values())


def test_random_seed_is_kept_when_resuming_with_empty_pointer_file(build_train_arguments, tmp_path):
    assert main(build_train_arguments(tmp_path, {"SOLVER.MAX_ITER": 1, "SEED": -1})) == 0
    seed = Extractor(tmp_path).cfg.SEED
    (tmp_path / "last_checkpoint").write_text("")

    assert main([*build_train_arguments(tmp_path, {"SOLVER.MAX_ITER": 2, "SEED": -1}), "--resume"]) == 0

    assert seed >= 0
    assert seed == Extractor(tmp_path).cfg.SEED
