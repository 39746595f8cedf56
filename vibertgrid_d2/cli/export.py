"""Export a model to ONNX, for inference without torch or Detectron2."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from vibertgrid_d2.cli.common import add_model_arguments
from vibertgrid_d2.utils.errors import InputError, require_detectron2, require_extra


def add_arguments(parser: ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    add_model_arguments(parser)
    parser.add_argument("destination", type=Path, metavar="DEST", help="a new or empty directory")
    parser.add_argument(
        "--int8",
        type=Path,
        action="append",
        default=[],
        metavar="DOCUMENTS",
        help="quantize to int8, calibrating on this document or directory; fails if over 1%% of its fields change",
    )
    parser.add_argument("--ocr-dir", type=Path, metavar="DIR", help="a directory with the words files of DOCUMENTS")


def run(args: Namespace) -> int:
    """Export the model that `args` names, and return the exit status."""
    if args.ocr_dir and not args.int8:
        raise InputError("--ocr-dir requires --int8 DOCUMENTS")
    require_detectron2()
    require_extra("train", "onnx", "onnxscript")
    from vibertgrid_d2.checkpoint.model_directory import ModelDirectory
    from vibertgrid_d2.inference.jobs import find_jobs
    from vibertgrid_d2.inference.onnx_export import export_model

    int8_jobs = find_jobs(args.int8, args.ocr_dir)
    report = export_model(ModelDirectory.resolve(args.model), args.destination, dict(args.set), int8_jobs)
    if report:
        parts = "only the text encoder" if report.is_text_only else "the whole network"
        changes = f"{len(report.changed_keys):,} of {report.field_count:,} fields"
        print(f"Quantized {parts}, which changes {changes}", file=sys.stderr)
        if not report.is_conclusive:
            print("warning: these fields are too few to verify a rate of 1%; pass more documents", file=sys.stderr)
    print(f"Exported {args.model} to {args.destination}", file=sys.stderr)
    return 0
