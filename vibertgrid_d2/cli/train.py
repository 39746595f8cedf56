"""Train a model, or evaluate one with --eval-only."""

from argparse import ArgumentParser, Namespace

from vibertgrid_d2.config.arguments import add_training_arguments


def add_arguments(parser: ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    add_training_arguments(parser)


def run(args: Namespace) -> int:
    """Launch the processes that `args` asks for, and return the exit status."""
    from vibertgrid_d2.engine import launch, select_device

    launch(
        _run_process, args.num_gpus, args.num_machines, args.machine_rank, args.dist_url, (args,), select_device(args)
    )
    return 0


def _run_process(args: Namespace) -> None:
    from vibertgrid_d2.config.loading import get_default_config
    from vibertgrid_d2.engine import Trainer, default_setup, load_weights, merge_arguments

    cfg = get_default_config()
    merge_arguments(cfg, args)
    cfg.freeze()
    default_setup(cfg, args)
    if args.eval_only:
        model = Trainer.build_model(cfg)
        load_weights(model, cfg.MODEL.WEIGHTS)
        Trainer.evaluate(cfg, model)
    else:
        trainer = Trainer(cfg)
        trainer.resume_or_load(resume=args.resume)
        trainer.train()
