"""Benchmark ViBERTgrid against LayoutLM-base and RapidOCR, in one run and on the same pages. Use an idle machine."""

import argparse
import tempfile
from pathlib import Path

from benchmarks import commands, interfaces, lines, networks, training
from benchmarks.context import BenchmarkContext
from tabulate import tabulate

from vibertgrid_d2.config.overrides import parse_overrides

# Each function yields the rows of one table. The first line of its docstring is the table's heading.
BENCHMARKS = {
    "network": networks.benchmark_inference,
    "step": networks.benchmark_training_step,
    "interfaces": interfaces.benchmark_single_calls,
    "ocr": interfaces.benchmark_ocr_pipeline,
    "command": commands.benchmark_extract_command,
    "lines": lines.benchmark_word_splitter,
    "preparation": training.benchmark_preparation,
    "epoch": training.benchmark_training,
}


def parse_arguments() -> argparse.Namespace:
    """Parse the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dataset", help="a dataset with words files and records; default: generated invoices")
    parser.add_argument("--pdfs", type=Path, help="a directory of text PDFs; default: generated invoices")
    parser.add_argument("--reference", type=Path, help="another version's checkout, for `preparation` and `epoch`")
    parser.add_argument(
        "--small-model",
        type=Path,
        help="a trained model directory; default: random weights, which produce no candidates to decode",
    )
    parser.add_argument("--sample", type=int, default=30, help="number of pages per median; default: %(default)s")
    parser.add_argument(
        "--bulk", type=int, default=1000, help="number of documents in a batch extraction; default: %(default)s"
    )
    parser.add_argument("--only", action="append", choices=BENCHMARKS, help="a benchmark to run; default: all")
    parser.add_argument("opts", nargs="*", metavar="KEY VALUE", help="config overrides for both models")
    return parser.parse_intermixed_args()


def main() -> None:
    """Run the selected benchmarks and print a Markdown table for each."""
    args = parse_arguments()
    with tempfile.TemporaryDirectory() as temporary_directory:
        context = BenchmarkContext(
            temporary_directory=Path(temporary_directory),
            dataset_name=args.dataset,
            pdf_directory=args.pdfs,
            small_model_directory=args.small_model,
            reference_checkout=args.reference,
            sample_size=args.sample,
            bulk_size=args.bulk,
            settings=parse_overrides(args.opts),
        )
        print(context.describe_environment(), flush=True)
        for name in args.only or BENCHMARKS:
            run_benchmark = BENCHMARKS[name]
            heading, _, _ = (run_benchmark.__doc__ or "").partition("\n")
            print(f"\n{name}: {heading}\n", flush=True)
            rows = list(run_benchmark(context))
            print(tabulate(rows, headers="keys", floatfmt=".2f", tablefmt="github"), flush=True)


if __name__ == "__main__":
    main()
