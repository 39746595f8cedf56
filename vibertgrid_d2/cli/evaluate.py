"""Evaluate a model on a dataset, and list its incorrect fields."""

import json
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from vibertgrid_d2.cli.common import add_model_arguments
from vibertgrid_d2.utils import env
from vibertgrid_d2.utils.errors import escape_unprintable, require_extra


def add_arguments(parser: ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    add_model_arguments(parser)
    parser.add_argument("dataset", metavar="DATASET", help="a directory, or a path under $DETECTRON2_DATASETS")
    parser.add_argument(
        "--holdout", action="store_true", help="evaluate only the documents that VIBERTGRID.HOLDOUT held out"
    )
    parser.add_argument(
        "--unseen",
        nargs="+",
        default=(),
        metavar=("FIELD", "TRAIN"),
        help="evaluate only documents whose FIELD value is absent from the TRAIN datasets",
    )
    parser.add_argument("--json", action="store_true", help="write one JSON object instead of a table")
    parser.add_argument("--plot", type=Path, metavar="FILE.png", help="plot precision against coverage")


def run(args: Namespace) -> int:
    """Print the report for `args`, and return exit status 1 if a file could not be read."""
    if args.plot:
        require_extra("train", "matplotlib")
    env.limit_thread_spinning()
    from vibertgrid_d2.inference.evaluate import evaluate_model

    report, fatal_issues = evaluate_model(args.model, args.dataset, dict(args.set), args.holdout, args.unseen)
    for issue in fatal_issues:
        print(escape_unprintable(f"{issue.file}: {issue.message}"), file=sys.stderr)
    print(json.dumps(report.to_json()) if args.json else report)
    if args.plot:
        report.save_confidence_plot(args.plot)
    return 1 if fatal_issues else 0
