"""The setup steps of a training script, in the manner of `detectron2.engine.defaults`."""

import logging
import sys
from argparse import ArgumentParser, Namespace

import torch
from detectron2.config import CfgNode
from detectron2.utils import comm
from detectron2.utils.logger import setup_logger

from vibertgrid_d2.checkpoint.checkpointer import find_last_checkpoint
from vibertgrid_d2.config.arguments import add_training_arguments
from vibertgrid_d2.config.loading import find_config, read_config
from vibertgrid_d2.config.overrides import apply_settings, parse_overrides
from vibertgrid_d2.config.validation import check_config
from vibertgrid_d2.engine.output_directory import check_output_directory
from vibertgrid_d2.utils.errors import USER_ERRORS, InputError, prefix_errors
from vibertgrid_d2.utils.torch_utils import check_device

LOGGER_NAMES = ("vibertgrid_d2", "detectron2", "fvcore")


def default_argument_parser() -> ArgumentParser:
    """Return a parser of Detectron2's training arguments. `parse_intermixed_args` allows flags after overrides."""
    parser = ArgumentParser(description="Train or evaluate a ViBERTgrid model.")
    add_training_arguments(parser)
    return parser


def merge_arguments(cfg: CfgNode, args: Namespace) -> None:
    """Merge the config file and the overrides into a config, and validate it.

    Args:
        cfg: The config with its defaults. It is modified in place.
        args: The result of `default_argument_parser`. With `resume`, MODEL.WEIGHTS becomes the last checkpoint, so
            that the model is built from OUTPUT_DIR without downloads.
    """
    config_path = find_config(args.config_file)
    settings = read_config(config_path)
    with prefix_errors(config_path):
        apply_settings(cfg, settings)
    apply_settings(cfg, parse_overrides(args.opts))
    check_config(cfg)
    if args.resume:
        cfg.MODEL.WEIGHTS = find_last_checkpoint(cfg.OUTPUT_DIR) or cfg.MODEL.WEIGHTS


def default_setup(cfg: CfgNode, args: Namespace) -> None:
    """Check OUTPUT_DIR, and set up logging and cuDNN.

    Unlike Detectron2's function, this does not write config.yaml, which is part of a model that OUTPUT_DIR may contain.

    Args:
        cfg: The merged config.
        args: The result of `default_argument_parser`.
    """
    if not args.eval_only:
        check_output_directory(cfg.OUTPUT_DIR, args.resume)
    elif not cfg.MODEL.WEIGHTS:
        raise InputError("MODEL.WEIGHTS is empty; --eval-only needs a model directory or a checkpoint")
    with prefix_errors(cfg.OUTPUT_DIR):
        for name in LOGGER_NAMES:
            setup_logger(cfg.OUTPUT_DIR, comm.get_rank(), name=name, color=sys.stdout.isatty())
    logging.raiseExceptions = False  # on a full disk, each log record would print a traceback
    logging.getLogger("detectron2.engine.train_loop").addFilter(_needs_traceback)
    torch.backends.cudnn.benchmark = cfg.CUDNN_BENCHMARK


def _needs_traceback(record: logging.LogRecord) -> bool:
    """The training loop logs every exception in full, even one that the command reports in one line."""
    return not (record.exc_info and isinstance(record.exc_info[1], USER_ERRORS))


def select_device(args: Namespace) -> str:
    """Return MODEL.DEVICE as the config file and overrides in `args` set it, before any process is launched.

    Raises:
        InputError: If `--num-gpus` exceeds the GPU count. Several CPU processes need an explicit MODEL.DEVICE cpu.
    """
    settings = read_config(find_config(args.config_file)) | parse_overrides(args.opts)
    configured_device = settings.get("MODEL.DEVICE")
    gpu_count = torch.cuda.device_count()
    if configured_device != "cpu" and args.num_gpus > max(gpu_count, 1):
        raise InputError(
            f"--num-gpus is {args.num_gpus}, but this machine has {gpu_count}; "
            "lower it, or set MODEL.DEVICE cpu for that many CPU processes"
        )
    device = str(configured_device or ("cuda" if gpu_count else "cpu"))
    if check_device(device).index is not None and args.num_gpus > 1:
        raise InputError(
            f"MODEL.DEVICE is {device}; with several GPUs, set it to cuda and select them in CUDA_VISIBLE_DEVICES"
        )
    return device
