"""Select the attention heads of a TrOCR checkpoint that best locate word starts, and print them as JSON."""

import argparse
import json
from collections.abc import Iterable, Iterator
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
from benchmarks.lines import generate_line_images

from vibertgrid_d2.io.image import read_images
from vibertgrid_d2.ocr.word_splitter.attention_heads import AttentionHeadConfig, select_heads
from vibertgrid_d2.ocr.word_splitter.recognizer import Recognizer
from vibertgrid_d2.ocr.word_splitter.splitter import ALIGNMENT_ROW_FRACTION, LINE_BATCH_SIZE

# An [H, W, 3] uint8 RGB line image, and the `text` and `box` of each of its words.
AnnotatedLine = tuple[np.ndarray, list[dict[str, Any]]]
SYNTHETIC_LINE_COUNT = 48


def parse_arguments() -> argparse.Namespace:
    """Parse the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", help="a Hugging Face model name or a directory")
    parser.add_argument(
        "--lines",
        type=Path,
        help='JSON Lines file of {"file", "words": [{"text", "box"}]}, with image paths relative to its directory; '
        "default: synthetic printed lines",
    )
    parser.add_argument("--depth", type=int, default=9, help="number of decoder layers to search; default: %(default)s")
    return parser.parse_args()


def read_annotated_lines(path: Path) -> Iterator[AnnotatedLine]:
    """Yield each line image with its words.

    Args:
        path: The JSON Lines file given as `--lines`.
    """
    for json_line in path.read_text(encoding="utf-8").splitlines():
        record = json.loads(json_line)
        raster = next(read_images(path.parent / record["file"]))
        yield raster.image, record["words"]


def collect_word_attention(
    recognizer: Recognizer, lines: Iterable[AnnotatedLine], layer_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Collect the attention and the ground-truth start of every word except the first of each line.

    Args:
        recognizer: The model to measure.
        lines: Line images with their words.
        layer_count: The number of decoder layers to run.

    Returns:
        [layers, heads, words, columns] attention weights for each word's first token, and [words] starts in columns.
    """
    weights_by_line = []
    word_starts = []
    for batch in batched(lines, LINE_BATCH_SIZE):
        encoder_states = recognizer.encode_images([image for image, _ in batch], ALIGNMENT_ROW_FRACTION)
        texts_by_line = [[word["text"] for word in words] for _, words in batch]
        attentions = recognizer.compute_attention(encoder_states, texts_by_line, layer_count)
        for (image, words), attention in zip(batch, attentions, strict=True):
            first_token_indices = np.flatnonzero(np.diff(attention.word_indices)) + 1
            weights_by_line.append(attention.weights[:, :, first_token_indices])
            column_count = attention.weights.shape[-1]
            word_starts += [word["box"][0] / image.shape[1] * column_count for word in words[1:]]
    return np.concatenate(weights_by_line, axis=2), np.array(word_starts)


def main() -> None:
    """Print the heads file to standard output."""
    args = parse_arguments()
    lines = read_annotated_lines(args.lines) if args.lines else generate_line_images(SYNTHETIC_LINE_COUNT)
    attention, word_starts = collect_word_attention(Recognizer(args.name), lines, args.depth)
    heads = select_heads(attention, word_starts)
    print(AttentionHeadConfig(args.name, heads).to_json(), end="")


if __name__ == "__main__":
    main()
