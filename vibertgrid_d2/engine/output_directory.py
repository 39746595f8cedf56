"""Checks that keep a run from overwriting or corrupting the model in OUTPUT_DIR."""

from pathlib import Path

from detectron2.config import CfgNode

from vibertgrid_d2.checkpoint.model_directory import ModelDirectory
from vibertgrid_d2.config.loading import dump_config
from vibertgrid_d2.utils.errors import InputError


def check_output_directory(output_dir: str, resume: bool) -> None:
    """Raise `InputError` if training would overwrite a model.

    Args:
        output_dir: OUTPUT_DIR.
        resume: Whether the user asked to resume the run in it.
    """
    directory = ModelDirectory(Path(output_dir))
    if directory.network_graph.exists():
        raise InputError(f"{output_dir} contains an exported model; set another OUTPUT_DIR")
    if directory.has_weights() and not resume:
        raise InputError(
            f"{output_dir} already contains a model; pass --resume to continue its training, or set another OUTPUT_DIR"
        )


def check_resumable(cfg: CfgNode) -> None:
    """Raise `InputError` if `cfg` would resume the run in its OUTPUT_DIR with another holdout set."""
    initial_holdout = ModelDirectory(Path(cfg.OUTPUT_DIR)).load_config({}).VIBERTGRID.HOLDOUT
    if initial_holdout != cfg.VIBERTGRID.HOLDOUT:
        raise InputError(
            f"the run started with VIBERTGRID.HOLDOUT.FRACTION {initial_holdout.FRACTION} and SEED "
            f"{initial_holdout.SEED}, and must keep them, so that all its scores refer to the same documents"
        )


def check_restartable(cfg: CfgNode) -> None:
    """Raise `InputError` if training `cfg` from iteration 0 would overwrite the weights of another run.

    A run may save model_best.pth before its first resumable checkpoint. Only the same config may replace that file.
    """
    directory = ModelDirectory(Path(cfg.OUTPUT_DIR))
    if not directory.has_weights():
        return
    is_same_run = directory.config_file.is_file() and dump_config(directory.load_config({})) == dump_config(cfg)
    if not is_same_run:
        raise InputError(
            f"{directory.path} contains another run's weights and no resumable checkpoint; set another OUTPUT_DIR"
        )
