"""The `vibertgrid` command. Each subcommand imports its dependencies only when it runs."""

import argparse
import sys
from collections.abc import Sequence
from functools import partial

from vibertgrid_d2 import __version__
from vibertgrid_d2.cli import check, evaluate, export, extract, serve, split_words, synth, train
from vibertgrid_d2.utils.errors import run_command

_COMMANDS = {
    "train": train,
    "extract": extract,
    "evaluate": evaluate,
    "check": check,
    "synth": synth,
    "split-words": split_words,
    "export": export,
    "serve": serve,
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a subcommand, and return its exit status.

    Args:
        argv: The arguments after the program name. The default is the process's.
    """
    parser = argparse.ArgumentParser(prog="vibertgrid", description="Extract fields from invoices and receipts.")
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    subparsers = parser.add_subparsers(dest="command", required=True)
    for name, module in _COMMANDS.items():
        module.add_arguments(subparsers.add_parser(name, help=module.__doc__, description=module.__doc__))

    arguments = list(sys.argv[1:] if argv is None else argv)
    if not arguments or arguments[0] not in _COMMANDS:
        parser.parse_args(arguments)  # prints the help, the version or the usage error, and exits
    command_name, *command_arguments = arguments
    # Intermixed parsing allows a flag after the first override, but argparse does not support it with subparsers.
    args = subparsers.choices[command_name].parse_intermixed_args(command_arguments)
    return run_command(partial(_COMMANDS[command_name].run, args))
