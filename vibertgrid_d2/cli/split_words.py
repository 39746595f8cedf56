"""Split images of text lines into words, and write one JSON line per image."""

from argparse import ArgumentParser, Namespace
from pathlib import Path


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `vibertgrid split-words`.

    Args:
        parser: The parser of the subcommand.
    """
    parser.add_argument("inputs", nargs="+", type=Path, metavar="INPUT", help="a line image or a directory of images")
    parser.add_argument(
        "--transcripts", type=Path, metavar="LINES.jsonl", help='a JSON Lines file with the keys "file" and "text"'
    )
    parser.add_argument("-o", "--output", type=Path, metavar="OUT.jsonl", help="output path; default: standard output")
    parser.add_argument("--overwrite", action="store_true", help="replace OUT if it exists")
    parser.add_argument("--draw", type=Path, metavar="DIR", help="save an image of the word boxes and attention maps")
    parser.add_argument(
        "--recogniser", default="handwritten", help="handwritten, printed, or the path of an attention head config"
    )
    parser.add_argument("--device", default="", help="default: cuda if available, otherwise cpu")


def run(args: Namespace) -> int:
    """Run `vibertgrid split-words`.

    Args:
        args: The parsed arguments.

    Returns:
        The exit status: 1 if the output contains an error result, otherwise 0.
    """
    from vibertgrid_d2.inference.line_files import run_word_splitting
    from vibertgrid_d2.inference.writers import lock_output

    with lock_output(args.output):
        error_count = run_word_splitting(
            args.inputs,
            recognizer=args.recogniser,
            device=args.device,
            transcripts_path=args.transcripts,
            output_path=args.output,
            visualization_directory=args.draw,
            overwrite=args.overwrite,
        )
    return 1 if error_count else 0
