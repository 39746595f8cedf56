#!/usr/bin/env python
"""Train or evaluate a ViBERTgrid model. This does what `vibertgrid train` does; copy it to use your own Trainer."""

import sys
from argparse import Namespace
from typing import Any

from detectron2.config import CfgNode, get_cfg

from vibertgrid_d2 import add_vibertgrid_config
from vibertgrid_d2.engine import (
    Trainer,
    default_argument_parser,
    default_setup,
    launch,
    load_weights,
    merge_arguments,
    run_command,
    select_device,
)


def setup(args: Namespace) -> CfgNode:
    """Create the config from `args`, and set up logging."""
    cfg = get_cfg()
    add_vibertgrid_config(cfg)
    merge_arguments(cfg, args)
    cfg.freeze()
    default_setup(cfg, args)
    return cfg


def main(args: Namespace) -> dict[str, Any]:
    """Train or evaluate in one process as `args` says, and return the metrics."""
    cfg = setup(args)

    if args.eval_only:
        model = Trainer.build_model(cfg)
        load_weights(model, cfg.MODEL.WEIGHTS)
        return Trainer.evaluate(cfg, model)

    trainer = Trainer(cfg)
    trainer.resume_or_load(resume=args.resume)
    return trainer.train()


def invoke_main() -> None:
    """Parse the command line, and run `main` in one process per device."""
    args = default_argument_parser().parse_intermixed_args()
    launch(
        main,
        args.num_gpus,
        num_machines=args.num_machines,
        machine_rank=args.machine_rank,
        dist_url=args.dist_url,
        args=(args,),
        device=select_device(args),
    )


if __name__ == "__main__":
    sys.exit(run_command(invoke_main))
