"""Extract fields from documents, and write one JSON line or CSV row per document."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from vibertgrid_d2.cli.common import add_model_arguments
from vibertgrid_d2.utils import env


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `vibertgrid extract`.

    Args:
        parser: The parser of the subcommand.
    """
    add_model_arguments(parser)
    parser.add_argument("inputs", nargs="+", type=Path, metavar="INPUT", help="a document or a directory of documents")
    parser.add_argument("--ocr-dir", type=Path, metavar="DIR", help="the directory of the documents' words files")
    parser.add_argument(
        "-o", "--output", type=Path, metavar="OUT", help="output path; .csv writes CSV, otherwise JSON Lines"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace OUT if it exists")
    parser.add_argument("--resume", action="store_true", help="append to OUT, skipping the documents that it contains")
    parser.add_argument("--alternatives", action="store_true", help="add each field's other candidates to the JSON")
    parser.add_argument("--draw", type=Path, metavar="DIR", help="save an image of each page with its fields")


def run(args: Namespace) -> int:
    """Run `vibertgrid extract`.

    Args:
        args: The parsed arguments.

    Returns:
        The exit status: 1 if the output contains an error result, otherwise 0.
    """
    env.limit_thread_spinning()
    from vibertgrid_d2.inference.extract_command import run_batch_extraction

    error_count = run_batch_extraction(
        args.model,
        args.inputs,
        settings=dict(args.set),
        ocr_directory=args.ocr_dir,
        output_path=args.output,
        visualization_directory=args.draw,
        overwrite=args.overwrite,
        resume=args.resume,
        include_alternatives=args.alternatives,
    )
    return 1 if error_count else 0
