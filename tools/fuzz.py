"""A seeded mutation fuzzer for the project's own parsers. No exception but `InputError` may come out of one.

It needs the "dev" extra, because its seeds come from the tests. The exit status is 1 if there is a failure.

    python tools/fuzz.py --seconds 600
"""

import argparse
import json
import logging
import random
import re
import sys
import tempfile
import time
import traceback
from collections import Counter
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from tests.io.words_files import CONTENT_BY_FORMAT, build_linked_textract_blocks
from vibertgrid_d2.config.defaults import flatten_config
from vibertgrid_d2.config.loading import load_plugin_config
from vibertgrid_d2.config.overrides import apply_settings, parse_overrides
from vibertgrid_d2.data.directory import list_directory
from vibertgrid_d2.fields.conventions import FINDERS, Conventions, resolve_value
from vibertgrid_d2.fields.ground_truth import infer_kind, parse_date_serial, parse_ground_truth
from vibertgrid_d2.inference.line_files import read_transcripts
from vibertgrid_d2.io.formats import read_words_file
from vibertgrid_d2.io.image import Raster
from vibertgrid_d2.ocr.pages import arrange_words
from vibertgrid_d2.ocr.word_splitter.attention_heads import AttentionHeadConfig
from vibertgrid_d2.utils.errors import InputError

_EDGE_CASE_TOKENS = (
    *("", "0", "-1", "1e308", "1e-320", "1e99999999999999999999", "NaN", "Infinity", "9" * 30, "9" * 5000, "1.2.3"),
    *('"', "'", "\\", ",", ";", "\t", "\n", "\r", "\0", "<", "<![", "<!--", "&#0;", "(", "[" * 2000, "{[]}", "\\ud800"),
    *("\ufeff", "\u200b", "\u2212", "\u0301", "²", "½", "٣", "１", "İ", "ß", "€", "null", "../"),
)
_EDGE_CASE_VALUES = (None, True, 0, -1, 1.5, 1e308, 10**400, float("nan"), "", "x", "\ud800", [], [[]], [None], {})
_TOKEN_PATTERN = re.compile(r"\d+(?:\.\d+)?|\w+|.", re.DOTALL)
_MAX_MUTATION_COUNT = 3
_MAX_CPU_SECONDS_PER_INPUT = 3


class Target(NamedTuple):
    """A parser and its valid inputs."""

    parse: Callable[[bytes, Path], object]  # takes an input and a temporary directory
    seeds: list[Any]  # texts and JSON values


def mutate_seed(seed: Any, rng: random.Random) -> bytes:
    """Return the content of a file: `seed`, which is a text or a JSON value, with mutations that `rng` selects."""
    mutation_count = rng.randint(1, _MAX_MUTATION_COUNT)
    if not isinstance(seed, str) and rng.random() < 0.8:  # most text mutations would only test the JSON parser
        for _ in range(mutation_count):
            seed = _mutate_json(seed, rng)
        return json.dumps(seed).encode()
    text = seed if isinstance(seed, str) else json.dumps(seed)
    for _ in range(mutation_count):
        text = _mutate_text(text, rng)
    encoding = rng.choices(["utf-8", "utf-16", "cp1252"], weights=[18, 1, 1])[0]
    content = text.encode(encoding, errors="replace")
    if rng.random() < 0.05:
        offset = rng.randint(0, len(content))
        content = content[:offset] + rng.randbytes(1) + content[offset:]
    return content


def _mutate_json(value: Any, rng: random.Random) -> Any:
    """Return a copy in which one nested value is replaced, wrapped in a list, or removed."""
    if not value or not isinstance(value, dict | list) or rng.random() < 0.1:
        return rng.choice([*_EDGE_CASE_VALUES, [value], [value, value]])
    copy: Any = value.copy()
    key = rng.choice(list(value)) if isinstance(value, dict) else rng.randrange(len(value))
    if rng.random() < 0.1:
        del copy[key]
    else:
        copy[key] = _mutate_json(value[key], rng)
    return copy


def _mutate_text(text: str, rng: random.Random) -> str:
    tokens = _TOKEN_PATTERN.findall(text) or [""]
    start = rng.randrange(len(tokens))
    end = start + rng.randint(1, 20)
    match rng.choice(["replace", "replace", "insert", "copy", "delete", "repeat", "truncate"]):
        case "replace":
            tokens[start] = rng.choice(_EDGE_CASE_TOKENS)
        case "insert":
            tokens.insert(start, rng.choice(_EDGE_CASE_TOKENS))
        case "copy":
            tokens[start] = rng.choice(tokens)
        case "delete":
            del tokens[start:end]
        case "repeat":
            tokens[start:end] *= rng.choice([2, 3, 30])
        case "truncate":
            del tokens[start:]
    return "".join(tokens)


def _parse_words(content: bytes, directory: Path) -> None:
    raster = Raster(np.zeros((400, 200, 3), np.uint8), dpi=100)
    raster.exif_orientation = (1, 3, 6)[len(content) % 3]
    for page_words in read_words_file(content).values():
        arrange_words(page_words.scale_to_image(raster), raster.size)


def _create_label_target(file_name: str, seeds: list[Any]) -> Target:
    """Create a target that lists a dataset in which the input is the file `file_name`."""

    def list_dataset(content: bytes, directory: Path) -> None:
        if not (directory / "a.jpg").exists():
            exif = Image.Exif()
            exif[0x0112] = 6
            Image.new("RGB", (80, 40)).save(directory / "a.jpg", exif=exif)
        if file_name == "fields.json":
            (directory / "a.labels.json").write_text('{"labels": []}')
        (directory / file_name).write_bytes(content)
        for dataset_dict in list_directory(directory).dataset_dicts:
            for value in dataset_dict.get("values", {}).values():
                infer_kind([value])
                parse_date_serial(value)
                for kind in FINDERS:
                    parse_ground_truth(value, kind, Conventions())

    return Target(list_dataset, seeds)


def _parse_transcripts(content: bytes, directory: Path) -> None:
    (directory / "lines.jsonl").write_bytes(content)
    read_transcripts(directory / "lines.jsonl", [directory / "a.png"])


def _parse_heads(content: bytes, directory: Path) -> None:
    (directory / "heads.json").write_bytes(content)
    AttentionHeadConfig.load(str(directory / "heads.json"))


@cache
def _load_default_config() -> Any:
    return load_plugin_config(None, {})


def _parse_overrides(content: bytes, directory: Path) -> None:
    arguments = content.decode(errors="replace").split(" ", 1)
    apply_settings(_load_default_config().clone(), parse_overrides(arguments))


def _parse_values(content: bytes, directory: Path) -> None:
    for find_mentions in FINDERS.values():
        for mention in find_mentions(content.decode(errors="replace")):
            resolve_value(mention, Conventions())


def create_targets() -> dict[str, Target]:
    """Return the targets by name."""
    textract_job = [{"Blocks": build_linked_textract_blocks(page_number)} for page_number in (1, 2)]
    record = {"shop": "Café Maple", "date": "2018-06-13", "due": 43264, "total": 1234.56, "tax": None, "items": [1]}
    table = 'Export\nfile;shop;date;total\na.jpg;"Café; Maple";13.06.2018;1.234,56\nb.jpg;n/a;43264;4.109999999999999\n'
    coco = {
        "images": [{"id": 0, "file_name": "images/8d5f1a2b-a.jpg", "width": 80, "height": 40}],
        "categories": [{"id": 0, "name": "shop"}],
        "annotations": [
            {"id": 0, "image_id": 0, "category_id": 0, "bbox": [1, 2, 30, 10], "attributes": {"rotation": 5}},
            {"id": 1, "image_id": 0, "category_id": 0, "segmentation": [[1, 1, 9, 1, 9, 9]]},
        ],
    }
    azure_value = {"page": 1, "boundingBoxes": [[0.1, 0.1, 0.4, 0.1, 0.4, 0.2, 0.1, 0.2]]}
    amounts = ["Total 1.234,56 €", "($1,234.50)", "-R1 234,50", "CHF 1'234.50 CR", "12€50", "1,23,456.78"]
    dates = ["13.06.2018", "2018-06-13T10:00", "June 13th, 2018", "1.º de junho de 2018", "20180613", "2018年6月13日"]
    return {
        "words": Target(_parse_words, [*CONTENT_BY_FORMAT.values(), textract_job]),
        "record": _create_label_target("a.json", [record]),
        "table": _create_label_target("values.csv", [table, table.replace(";", "\t")]),
        "coco": _create_label_target("result.json", [coco]),
        "azure-labels": _create_label_target("a.labels.json", [{"labels": [{"label": "a", "value": [azure_value]}]}]),
        "azure-fields": _create_label_target("fields.json", [{"fields": [{"fieldKey": "a", "fieldType": "date"}]}]),
        "transcripts": Target(_parse_transcripts, [{"file": "a.png", "text": "Total 9.00"}]),
        "heads": Target(_parse_heads, [json.loads(AttentionHeadConfig.load("printed").to_json())]),
        "overrides": Target(
            _parse_overrides, [f"{key} {value}" for key, value in flatten_config(_load_default_config())]
        ),
        "amounts": Target(_parse_values, amounts),
        "dates": Target(_parse_values, dates),
    }


def run_input(target: Target, content: bytes, directory: Path) -> str | None:
    """Parse one input.

    Args:
        target: The parser.
        content: The input.
        directory: A temporary directory for this target.

    Returns:
        The kind and the location of the failure, or None if there is none.
    """
    start_time = time.process_time()
    try:
        target.parse(content, directory)
    except InputError:
        pass
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        frame = next((frame for frame in reversed(frames) if "vibertgrid_d2" in frame.filename), frames[-1])
        return f"{type(error).__name__} at {frame.filename}:{frame.lineno}"
    if time.process_time() - start_time > _MAX_CPU_SECONDS_PER_INPUT:
        return f"more than {_MAX_CPU_SECONDS_PER_INPUT} CPU seconds"
    return None


def main() -> int:
    """Fuzz the selected targets, and print each distinct failure with the first input that caused it."""
    targets = create_targets()
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=float, default=60, help="CPU seconds in total (default: 60)")
    parser.add_argument("--seed", type=int, default=0, help="the same seed repeats the same sequence of inputs")
    parser.add_argument("--targets", nargs="+", choices=targets, default=list(targets), help="default: all")
    arguments = parser.parse_args()

    logging.getLogger("bs4.dammit").setLevel(logging.ERROR)  # it warns about each undecodable input
    rng = random.Random(arguments.seed)
    weights = [len(targets[name].seeds) ** 0.5 for name in arguments.targets]
    input_counts: Counter[str] = Counter()
    failures = set()
    deadline = time.process_time() + arguments.seconds
    with tempfile.TemporaryDirectory() as root, np.errstate(all="ignore"):
        for name in arguments.targets:
            Path(root, name).mkdir(exist_ok=True)
        while time.process_time() < deadline:
            (name,) = rng.choices(arguments.targets, weights)
            content = mutate_seed(rng.choice(targets[name].seeds), rng)
            failure = run_input(targets[name], content, Path(root, name))
            input_counts[name] += 1
            if failure and failure not in failures:
                failures.add(failure)
                print(f"{name}: {failure}\n  {content!r}", flush=True)
    print(f"{len(failures)} distinct failures in {input_counts.total():,} inputs: {dict(input_counts)}")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
