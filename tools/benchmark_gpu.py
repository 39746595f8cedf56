"""Measure prediction and training at the paper's size, with random weights and generated pages. Downloads nothing.

python tools/benchmark_gpu.py [--device cuda] [--repeats 20] [KEY VALUE ...]
"""

import argparse
import csv
import logging
import string
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import cv2
import numpy as np
import torch
import transformers
from detectron2.config import CfgNode
from detectron2.engine import HookBase

from vibertgrid_d2 import DatasetMapper, Trainer, load_page_dicts
from vibertgrid_d2.config.loading import find_config, get_default_config, read_config
from vibertgrid_d2.config.overrides import apply_settings, parse_overrides
from vibertgrid_d2.data.build import get_worker_count
from vibertgrid_d2.engine import run_command
from vibertgrid_d2.engine.defaults import LOGGER_NAMES
from vibertgrid_d2.structures import BACKGROUND
from vibertgrid_d2.utils.env import get_core_count
from vibertgrid_d2.utils.torch_utils import check_device

_PAGE_WIDTH = 1240  # A4 at 150 dpi
_PAGE_HEIGHT = 1754
_WORD_COUNT_RANGE = (150, 400)
_WORDS_PER_ROW = 10
_WORD_PITCH = 115  # pixels
_ROW_PITCH = 41
_NUMBER_FRACTION = 0.15  # of the words; a number has four tokens, and any other word has one
_FIELD_NAMES = [f"field{index}" for index in range(14)]
_SPECIAL_TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
_VOCABULARY_WORDS = [f"{first}{second}item" for first in string.ascii_lowercase for second in string.ascii_lowercase]


def write_encoder(directory: Path) -> None:
    """Save the config of BERT-base and a tokenizer for the generated words in `directory`."""
    digit_tokens = [*string.digits, *(f"##{digit}" for digit in string.digits)]
    tokens = [*_SPECIAL_TOKENS, *digit_tokens, *_VOCABULARY_WORDS]
    transformers.BertConfig().save_pretrained(directory)
    transformers.BertTokenizer(vocab={token: index for index, token in enumerate(tokens)}).save_pretrained(directory)


def write_document(path: Path, rng: np.random.Generator) -> None:
    """Write a JPEG page drawn from `rng` to `path`, and next to it a words file with one labeled word per field."""
    image = np.full((_PAGE_HEIGHT, _PAGE_WIDTH, 3), 255, np.uint8)
    word_count = rng.integers(*_WORD_COUNT_RANGE)
    labels = dict(zip(rng.choice(word_count, len(_FIELD_NAMES), replace=False), _FIELD_NAMES, strict=True))
    with path.with_suffix(".csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["left", "top", "right", "bottom", "text", "label"])
        for index in range(word_count):
            row, column = divmod(index, _WORDS_PER_ROW)
            left = 50 + column * _WORD_PITCH
            top = 50 + row * _ROW_PITCH
            is_number = rng.random() < _NUMBER_FRACTION
            text = str(rng.integers(1000, 10000) if is_number else rng.choice(_VOCABULARY_WORDS))
            cv2.putText(image, text, (left, top + 18), cv2.FONT_HERSHEY_SIMPLEX, 0.8, (0, 0, 0), 2)
            writer.writerow([left, top, left + 15 * len(text), top + 22, text, labels.get(index, BACKGROUND)])
    cv2.imwrite(str(path), image)


def build_config(directory: Path, args: argparse.Namespace) -> CfgNode:
    """Write the encoder and the dataset to `directory`, and return the paper's config with `args` applied."""
    write_encoder(directory / "encoder")
    (directory / "pages").mkdir()
    rng = np.random.default_rng(0)
    for index in range(args.pages):
        write_document(directory / "pages" / f"{index}.jpg", rng)
    settings = read_config(find_config("Base-ViBERTgrid.yaml")) | {
        "MODEL.DEVICE": args.device,
        "OUTPUT_DIR": str(directory / "output"),
        "DATASETS.TRAIN": [str(directory / "pages")],
        "DATALOADER.NUM_WORKERS": get_core_count(),
        "SOLVER.MAX_ITER": 4 * args.repeats,
        "VIBERTGRID.FIELDS": _FIELD_NAMES,
        "VIBERTGRID.TEXT.NAME": str(directory / "encoder"),
        "VIBERTGRID.TEXT.PRETRAINED": False,
        "VIBERTGRID.CNN.PRETRAINED": False,
    }
    return apply_settings(get_default_config(), settings | parse_overrides(args.opts))


class TimingHook(HookBase):
    """Measures the second half of a run, when the cuDNN plans exist and the prefetched batches are used up."""

    def before_step(self) -> None:
        """Start the timer in the middle of the run."""
        if self.trainer.iter == self.trainer.max_iter // 2:
            self._start_time = self._read_clock()

    def after_step(self) -> None:
        """Compute the results after the last iteration."""
        trainer = self.trainer
        if trainer.iter == trainer.max_iter - 1:
            iteration_count = trainer.max_iter - trainer.max_iter // 2
            seconds_per_iteration = (self._read_clock() - self._start_time) / iteration_count
            self.pages_per_second = trainer.cfg.SOLVER.IMS_PER_BATCH / seconds_per_iteration
            self.data_time_fraction = trainer.storage.history("data_time").avg(iteration_count) / seconds_per_iteration

    def _read_clock(self) -> float:
        device = self.trainer.unwrapped_model.device
        torch.get_device_module(device).synchronize(device)
        return time.perf_counter()


class BenchmarkTrainer(Trainer):
    """Trains without checkpoints and evaluation."""

    def build_hooks(self) -> list[HookBase]:
        """Return only the timer. The learning rates stay at their small initial values."""
        self.timer = TimingHook()
        return [self.timer]


def measure_median_seconds(calls: list[Callable[[], Any]], warmup_rounds: int, rounds: int) -> float:
    """Return the median duration of the synchronous `calls` in `rounds` repetitions after `warmup_rounds`."""
    durations = []
    for call in calls * (warmup_rounds + rounds):
        start_time = time.perf_counter()
        call()
        durations.append(time.perf_counter() - start_time)
    return median(durations[warmup_rounds * len(calls) :])


def print_result(name: str, value: float, target: str) -> None:
    """Print one row: the `name` and `value` of a measurement, and its `target`."""
    print(f"{name:<42}{value:>9.1f}   target on an H100: {target}", flush=True)


def run_benchmark(args: argparse.Namespace) -> None:
    """Train briefly, then predict, and print the results for the command-line arguments `args`."""
    device = check_device(args.device, "--device")
    for name in LOGGER_NAMES:  # the trainer keeps logging that is already set up, here without output
        logging.getLogger(name).setLevel(logging.INFO)
        logging.getLogger(name).propagate = False
    with tempfile.TemporaryDirectory() as directory:
        trainer = BenchmarkTrainer(build_config(Path(directory), args))
        cfg = trainer.cfg
        model = trainer.unwrapped_model
        mapper = DatasetMapper(cfg, is_train=False)
        pages = [mapper(page_dict)["encoded"] for page_dict in load_page_dicts(cfg)]
        height, width, _ = pages[0].image.shape
        print(
            f"{torch.cuda.get_device_name(device) if device.type == 'cuda' else 'CPU'}, torch {torch.__version__}, "
            f"{model.train_dtype}, {sum(parameter.numel() for parameter in model.parameters()) / 1e6:.0f}M parameters\n"
            f"{len(pages)} pages of {width} x {height} pixels; median: {median(len(page.quads) for page in pages):.0f} "
            f"words, {median(sum(len(window.ids) for window in page.windows) for page in pages):.0f} tokens",
            flush=True,
        )
        trainer.train()
    print_result("Training with the data loader, pages/s", trainer.timer.pages_per_second, "at least 250")
    print(f"  waiting for {get_worker_count(cfg)} loader processes: {trainer.timer.data_time_fraction:.0%} of the time")

    model.eval()
    warmup_rounds = min(args.repeats, 3)
    seconds = measure_median_seconds([lambda: model.score_pages(pages)], warmup_rounds, args.repeats)
    print_result(f"Prediction in batches of {model.pages_per_batch}, pages/s", len(pages) / seconds, "at least 1,000")
    calls = [lambda page=page: model.score_pages([page]) for page in pages]
    print_result("Prediction of one page, ms", 1000 * measure_median_seconds(calls, 1, warmup_rounds), "at most 7")


def main() -> int:
    """Parse the command line, and return the exit status."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="cuda", help="the torch device")
    parser.add_argument("--pages", type=int, default=128, help="the number of pages to generate")
    parser.add_argument("--repeats", type=int, default=20, help="prediction rounds; training has 4 iterations for each")
    parser.add_argument("opts", nargs="*", metavar="KEY VALUE", help="config overrides")
    args = parser.parse_intermixed_args()
    return run_command(lambda: run_benchmark(args))


if __name__ == "__main__":
    sys.exit(main())
