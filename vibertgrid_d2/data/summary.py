"""Dataset statistics and issues, as `vibertgrid check` and training report them."""

from typing import Any

from tabulate import tabulate

from vibertgrid_d2.data.dataset import Dataset, LabeledDocument
from vibertgrid_d2.data.dataset_dict import DatasetIssue
from vibertgrid_d2.utils.errors import escape_unprintable


def summarize_dataset(dataset: Dataset) -> dict[str, Any]:
    """Compute the statistics of a dataset and list its issues.

    Args:
        dataset: The dataset to summarize.

    Returns:
        A JSON-serializable dict with the counts `documents`, `unreadable`, `pages` and `words`, the per-field counts
        under `fields`, and the issues under `problems`, most severe first.
    """
    readable_documents = [document for document in dataset.documents if document.pages]
    field_statistics = {
        spec.name: {"type": spec.kind, **_count_values(readable_documents, spec.name, field_index)}
        for field_index, spec in enumerate(dataset.fields)
    }

    issues = [issue for issue in dataset.issues if issue.is_fatal]
    for label in dataset.unused_labels:
        message = f"the label {label!r} is not among the fields, or has no value, so it is unused"
        issues.append(DatasetIssue(dataset.name, message))
    for field_name, statistics in field_statistics.items():
        if statistics["known"] == 0:
            issues.append(DatasetIssue(dataset.name, f"no document has the field {field_name!r}"))
    issues += [issue for issue in dataset.issues if not issue.is_fatal]

    return {
        "documents": len(readable_documents),
        "unreadable": len(dataset.documents) - len(readable_documents),
        "pages": sum(len(document.pages) for document in readable_documents),
        "words": sum(len(page_labels) for document in readable_documents for page_labels in document.labels),
        "fields": field_statistics,
        "problems": [{"file": issue.file, "problem": issue.message} for issue in issues],
    }


def _count_values(documents: list[LabeledDocument], field_name: str, field_index: int) -> dict[str, int]:
    values = [document.ground_truth[field_name] for document in documents if field_name in document.ground_truth]
    return {
        "known": sum(value is not None for value in values),
        "located": sum(document.is_located(field_index) for document in documents),
        "absent": sum(value is None for value in values),
    }


def format_summary(dataset: Dataset, max_issues: int | None = None) -> str:
    """Format the result of `summarize_dataset` as text.

    Args:
        dataset: The dataset to summarize.
        max_issues: The maximum number of non-fatal issues to list, or None for all. There can be many, such as one
            for each value that was not located. Issues that exclude a whole file or label are always listed.
    """
    summary = summarize_dataset(dataset)
    heading = (
        f"{dataset.name}: {summary['documents']:,} documents, {summary['pages']:,} pages, {summary['words']:,} words"
    )
    if summary["unreadable"]:
        heading += f"; {summary['unreadable']:,} more cannot be read"
    lines = [heading]
    if summary["fields"]:
        rows = [{"field": field_name, **statistics} for field_name, statistics in summary["fields"].items()]
        lines.append(tabulate(rows, headers="keys"))

    issues = summary["problems"]
    omitted_count = 0
    if max_issues is not None:
        non_fatal_count = sum(not issue.is_fatal for issue in dataset.issues)
        omitted_count = max(non_fatal_count - max_issues, 0)
    listed_issues = issues[: len(issues) - omitted_count]
    lines += [escape_unprintable(f"{issue['file']}: {issue['problem']}") for issue in listed_issues]
    if omitted_count:
        lines.append(f"... and {omitted_count:,} more, which `vibertgrid check` lists")
    return "\n".join(lines)
