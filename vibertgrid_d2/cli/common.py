"""Arguments that several subcommands use."""

from argparse import ArgumentParser


def add_model_arguments(parser: ArgumentParser) -> None:
    """Add the positional argument `MODEL` and the option `--set`.

    Args:
        parser: The parser of a subcommand.
    """
    parser.add_argument(
        "model", metavar="MODEL", help="the OUTPUT_DIR of a training run, or the directory of an exported model"
    )
    add_set_argument(parser)


def add_set_argument(parser: ArgumentParser) -> None:
    """Add the repeatable option `--set KEY VALUE`.

    Args:
        parser: The parser of a subcommand.
    """
    parser.add_argument(
        "--set", nargs=2, action="append", default=[], metavar=("KEY", "VALUE"), help="override a config key"
    )
