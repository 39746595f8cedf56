"""Summarize a dataset before training, and report which of its values were located."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path

from vibertgrid_d2.cli.common import add_set_argument
from vibertgrid_d2.utils import env

_WORKER_PRELOADS = ("vibertgrid_d2.data.labeling.reading", "vibertgrid_d2.postprocessing.decoder:warm_up_decoder")


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `vibertgrid check`.

    Args:
        parser: The parser of the subcommand.
    """
    parser.add_argument("dataset", metavar="DATASET", help="a directory, or a path under $DETECTRON2_DATASETS")
    parser.add_argument(
        "--config-file", metavar="FILE", help="use the fields of this config instead of inferring them from the labels"
    )
    parser.add_argument("--json", action="store_true", help="write one JSON object instead of a table")
    parser.add_argument("--draw", type=Path, metavar="DIR", help="save an image of each page with its labels")
    add_set_argument(parser)


def run(args: Namespace) -> int:
    """Run `vibertgrid check`.

    Args:
        args: The parsed arguments.

    Returns:
        The exit status: 1 if the dataset has a fatal issue, otherwise 0.
    """
    from vibertgrid_d2.utils.worker_pool import start_idle_workers

    env.limit_thread_spinning()
    # They import while this process does. The dataset's size is not known yet, so any others start on demand.
    start_idle_workers(_WORKER_PRELOADS, thread_count=1, worker_count=min(env.get_core_count(), 2))

    from vibertgrid_d2.config.loading import load_plugin_config
    from vibertgrid_d2.data.labeling.build import load_dataset
    from vibertgrid_d2.data.summary import format_summary, summarize_dataset
    from vibertgrid_d2.evaluation.label_scores import compute_label_scores
    from vibertgrid_d2.fields.schema import parse_fields
    from vibertgrid_d2.ocr.pipeline import get_ocr_settings

    cfg = load_plugin_config(args.config_file, dict(args.set))
    dataset = load_dataset([args.dataset], parse_fields(cfg.VIBERTGRID.FIELDS), get_ocr_settings(cfg))
    oracle_scores = compute_label_scores(dataset)
    if args.json:
        print(json.dumps(summarize_dataset(dataset) | {"decoded_labels": oracle_scores}))
    else:
        print(format_summary(dataset))
        print("Decoding the labels gives", ", ".join(f"{name} {score:.2f}" for name, score in oracle_scores.items()))
    if args.draw:
        from vibertgrid_d2.visualization.visualizer import draw_dataset

        draw_dataset(dataset, args.draw)
    return 1 if any(issue.is_fatal for issue in dataset.issues) else 0
