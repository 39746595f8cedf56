"""Generate a dataset of labeled synthetic invoices."""

import os
import sys
import zlib
from argparse import ArgumentParser, Namespace
from pathlib import Path

from vibertgrid_d2.utils.errors import InputError, require_extra

_DEFAULT_SEED_MODULUS = 10**6  # the seed is part of each file name, so it is kept short


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `vibertgrid synth`.

    Args:
        parser: The subcommand's parser.
    """
    parser.add_argument("output_directory", type=Path, metavar="DIR", help="output directory")
    parser.add_argument(
        "--count", type=int, default=3000, metavar="N", help="number of invoices (default: %(default)s)"
    )
    parser.add_argument(
        "--seed", type=int, metavar="S", help="random seed (default: a hash of DIR's name, so train and val differ)"
    )


def run(args: Namespace) -> int:
    """Write the invoices and return the exit status.

    Args:
        args: The parsed arguments.
    """
    require_extra("train", "faker", "matplotlib", "reportlab")
    from tqdm import tqdm

    from vibertgrid_d2.data.synth.writer import write_invoices

    if args.count < 1:
        raise InputError(f"--count is {args.count}, but must be at least 1")
    seed = _derive_seed(args.output_directory) if args.seed is None else args.seed
    document_paths = write_invoices(args.output_directory, args.count, seed)
    for _ in tqdm(document_paths, total=args.count, unit="invoice", mininterval=1):
        pass
    print(f"Wrote {args.count:,} invoices with seed {seed} to {args.output_directory}", file=sys.stderr)
    return 0


def _derive_seed(output_directory: Path) -> int:
    directory_name = os.fsencode(output_directory.resolve().name)
    return zlib.crc32(directory_name) % _DEFAULT_SEED_MODULUS
