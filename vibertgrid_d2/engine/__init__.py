"""Training: the trainer, and the functions that a training script calls."""

from vibertgrid_d2.utils.errors import require_detectron2, run_command

require_detectron2()

from vibertgrid_d2.checkpoint.checkpointer import load_weights  # noqa: E402
from vibertgrid_d2.engine.defaults import (  # noqa: E402
    default_argument_parser,
    default_setup,
    merge_arguments,
    select_device,
)
from vibertgrid_d2.engine.launch import launch  # noqa: E402
from vibertgrid_d2.engine.trainer import Trainer  # noqa: E402
from vibertgrid_d2.evaluation.verification import verify_results  # noqa: E402

__all__ = [
    "Trainer",
    "default_argument_parser",
    "default_setup",
    "launch",
    "load_weights",
    "merge_arguments",
    "run_command",
    "select_device",
    "verify_results",
]
