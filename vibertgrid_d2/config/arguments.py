"""The command-line arguments of training. They are defined here because `--help` must not import torch."""

from argparse import ArgumentParser


def add_training_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of Detectron2's `default_argument_parser` to `parser`."""
    parser.add_argument(
        "--config-file", required=True, metavar="FILE", help="a path, or a built-in config such as invoice.yaml"
    )
    parser.add_argument("--resume", action="store_true", help="resume from the last checkpoint in OUTPUT_DIR")
    parser.add_argument("--eval-only", action="store_true", help="evaluate MODEL.WEIGHTS without training")
    parser.add_argument("--num-gpus", type=int, default=1, help="number of processes per machine")
    parser.add_argument("--num-machines", type=int, default=1, help="number of machines")
    parser.add_argument("--machine-rank", type=int, default=0, help="index of this machine")
    parser.add_argument("--dist-url", default="auto", help="tcp://HOST:PORT of machine 0")
    parser.add_argument("opts", nargs="*", metavar="KEY VALUE", help="config overrides")
