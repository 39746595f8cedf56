"""Measure how many labeled dates the decoder resolves, with the word labels as scores, so that no model is needed.

Usage: python tools/benchmarks/dates.py DATASET [--issuer-field FIELD] [--save FILE] [--baseline FILE]

To compare two versions, run this file with the older package on PYTHONPATH and --save, and then with --baseline.
"""

import argparse
import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from vibertgrid_d2.data.dataset import Dataset, LabeledDocument
from vibertgrid_d2.data.labeling.build import load_dataset
from vibertgrid_d2.fields.conventions import Conventions, count_conventions
from vibertgrid_d2.fields.ground_truth import parse_ground_truth
from vibertgrid_d2.fields.schema import DATE
from vibertgrid_d2.postprocessing.decoder import Decoder
from vibertgrid_d2.postprocessing.postprocessor import Postprocessor


def infer_issuer_conventions(dataset: Dataset, issuer_field: str) -> dict[str, Conventions]:
    """Infer the date order of each issuer's records, for records that hold dates as printed.

    Args:
        dataset: The labeled documents.
        issuer_field: The field whose value identifies the issuer.
    """
    counts_by_issuer: dict[str, Counter[str]] = defaultdict(Counter)
    for document in dataset.documents:
        texts = [str(document.ground_truth.get(name)) for name, kind in dataset.fields if kind == DATE]
        counts_by_issuer[document.get_normalized_value(issuer_field)] += count_conventions(texts, [DATE])
    return {
        issuer: Conventions.infer_from_counts(counts).with_fallback(dataset.record_conventions)
        for issuer, counts in counts_by_issuer.items()
    }


def iterate_outcomes(
    document: LabeledDocument, postprocessor: Postprocessor, record_conventions: Conventions
) -> Iterator[tuple[str, str]]:
    """Yield the field name and `correct`, `null` or `wrong` for each located date whose record is unambiguous.

    Args:
        document: Its word labels are decoded as scores.
        postprocessor: Provides the conventions for decoding.
        record_conventions: The conventions for parsing the record.
    """
    decoder = Decoder(postprocessor)
    for stored_page, scores in zip(document.pages, document.get_label_scores(), strict=True):
        decoder.add_page(stored_page.load(), scores)
    fields = decoder.build_document().fields
    for name, kind in postprocessor.fields:
        if kind != DATE or name not in fields:
            continue
        expected_values = parse_ground_truth(document.ground_truth.get(name), DATE, record_conventions)
        if len(expected_values) != 1:
            continue
        if fields[name].value is None:
            yield name, "null"
        else:
            yield name, "correct" if fields[name].value in expected_values else "wrong"


def main() -> None:
    """Print the outcome counts without and with the conventions of the dataset's labels."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset")
    parser.add_argument("--issuer-field", default="", help="documents that share this field's value share a date order")
    parser.add_argument("--save", type=Path, help="write each date's outcome to this JSON file")
    parser.add_argument("--baseline", type=Path, help="list the outcomes that are worse than in this JSON file")
    args = parser.parse_args()

    dataset = load_dataset([args.dataset])
    issuer_conventions = infer_issuer_conventions(dataset, args.issuer_field)
    baseline = json.loads(args.baseline.read_text()) if args.baseline else {}
    results = {}
    for setting, conventions in (
        ("no conventions", Conventions()),
        ("dataset conventions", dataset.infer_conventions()),
    ):
        postprocessor = Postprocessor(dataset.fields, conventions)
        outcomes = {}
        for document in dataset.documents:
            record_conventions = issuer_conventions[document.get_normalized_value(args.issuer_field)]
            for name, outcome in iterate_outcomes(document, postprocessor, record_conventions):
                outcomes[f"{document.file} {name}"] = outcome
        results[setting] = outcomes
        counts = Counter(outcomes.values())
        null_fraction = counts["null"] / max(len(outcomes), 1)
        summary = ", ".join(f"{counts[outcome]} {outcome}" for outcome in ("correct", "wrong", "null"))
        print(f"{setting}: {summary} ({null_fraction:.1%})")
        for key, old_outcome in baseline.get(setting, {}).items():
            outcome = outcomes.get(key, "not located")
            if outcome not in ("correct", old_outcome) and old_outcome != "wrong":
                print(f"  {key}: {old_outcome} -> {outcome}")
    if args.save:
        args.save.write_text(json.dumps(results))


if __name__ == "__main__":
    main()
