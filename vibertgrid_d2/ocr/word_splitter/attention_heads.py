"""Selection of the attention heads that locate word starts, and estimation of those starts."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vibertgrid_d2.utils.errors import InputError, prefix_errors
from vibertgrid_d2.utils.file_io import parse_json, read_text

_BUILTIN_HEADS_DIRECTORY = Path(__file__).with_name("heads")
_SHARPENING_EXPONENT = 3  # the peak of a head's attention is more informative than its tails
_HEAD_COUNT = 12
_CANDIDATE_COUNT = 2 * _HEAD_COUNT
_MAX_ERROR = 2  # in patch columns; limits the influence of outliers


class Head(NamedTuple):
    """One cross-attention head. The field names are the JSON keys of a heads file."""

    layer: int
    number: int  # the head's index within its layer
    offset: float  # patch columns from a word's start to the head's attention peak for the word's first token


class AttentionHeadConfig(NamedTuple):
    """A TrOCR checkpoint and its selected heads."""

    name: str  # a Hugging Face model name or a directory
    heads: list[Head]

    @classmethod
    def load(cls, name_or_path: str) -> "AttentionHeadConfig":
        """Load a heads file.

        Args:
            name_or_path: `handwritten`, `printed`, or the path of a file written by `tools/choose_heads.py`.

        Raises:
            InputError: The file does not exist or is malformed.
        """
        builtin_paths = {path.stem: path for path in sorted(_BUILTIN_HEADS_DIRECTORY.glob("*.json"))}
        path = builtin_paths.get(name_or_path, Path(name_or_path))
        if not path.is_file():
            raise InputError(
                f"the recognizer must be {', '.join(builtin_paths)} or the path of a heads file, got {name_or_path!r}"
            )
        with prefix_errors(path):
            content = parse_json(read_text(path))
            try:
                return cls(content["name"], [Head(**head) for head in content["heads"]])
            except (KeyError, TypeError) as error:
                raise InputError(f"not a valid heads file: {error}") from error

    def to_json(self) -> str:
        """Return the content of a heads file, with one head per line."""
        head_lines = ",\n".join(f"  {json.dumps(head._asdict())}" for head in self.heads)
        return f'{{"name": {json.dumps(self.name)}, "heads": [\n{head_lines}\n]}}\n'


def compute_peak_positions(attention: np.ndarray) -> np.ndarray:
    """Return the [...] fractional column of each attention peak, as the centroid of the sharpened weights.

    Args:
        attention: [..., columns] attention weights.
    """
    weights = attention**_SHARPENING_EXPONENT
    column_centers = np.arange(attention.shape[-1]) + 0.5
    return (weights * column_centers).sum(-1) / weights.sum(-1)


def estimate_token_starts(attention: np.ndarray, heads: Sequence[Head]) -> np.ndarray:
    """Return the [tokens] fractional column at which each token starts.

    Args:
        attention: [layers, heads, tokens, columns] attention weights.
        heads: The heads whose estimates are combined by their median.
    """
    estimates = [compute_peak_positions(attention[head.layer, head.number]) - head.offset for head in heads]
    return np.median(estimates, axis=0)


def select_heads(attention: np.ndarray, word_starts: np.ndarray) -> list[Head]:
    """Greedily select the heads whose median best predicts the word starts.

    Args:
        attention: [layers, heads, words, columns] attention weights for the first token of each word.
        word_starts: [words] ground-truth start of each word, in columns.
    """
    errors = compute_peak_positions(attention) - word_starts
    offsets = np.median(errors, axis=-1)
    errors -= offsets[..., None]
    selected_indices: list[tuple[int, ...]] = []

    def compute_error_with(candidate_index: tuple[int, ...]) -> float:
        median_errors = np.median([errors[index] for index in (*selected_indices, candidate_index)], axis=0)
        return np.abs(median_errors).clip(0, _MAX_ERROR).mean()

    # Only heads that are accurate individually are candidates, because noise could favor an inaccurate one.
    candidate_indices = sorted(np.ndindex(offsets.shape), key=compute_error_with)[:_CANDIDATE_COUNT]
    while candidate_indices and len(selected_indices) < _HEAD_COUNT:
        best_index = min(candidate_indices, key=compute_error_with)
        candidate_indices.remove(best_index)
        selected_indices.append(best_index)
    return [Head(layer, number, round(float(offsets[layer, number]), 2)) for layer, number in sorted(selected_indices)]
