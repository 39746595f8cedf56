"""Sample text and dataset inspection helpers for the labeling tests."""

from pathlib import Path

from vibertgrid_d2.data.labeling.build import load_dataset
from vibertgrid_d2.data.summary import summarize_dataset
from vibertgrid_d2.fields.schema import parse_fields

RECEIPT_TEXT = "Café Maple\nDate 13.06.2018\nTotal 1.234,56"
RECEIPT_WORDS_BY_FIELD = {"shop": ["Café", "Maple"], "date": ["13.06.2018"], "total": ["1.234,56"]}


def load_single_dataset(name_or_path, *field_entries):
    return load_dataset([str(name_or_path)], parse_fields(field_entries))


def get_words_with_label(dataset, label):
    """Return the texts of the first document's words that have `label`, by field name."""
    document = dataset.documents[0]
    words_by_field = {spec.name: [] for spec in dataset.fields}
    for stored_page, page_labels in zip(document.pages, document.labels, strict=True):
        for word, word_labels in zip(stored_page.load().words, page_labels, strict=True):
            for spec, word_label in zip(dataset.fields, word_labels, strict=True):
                if word_label == label:
                    words_by_field[spec.name].append(word.text)
    return words_by_field


def format_issues(dataset):
    """Return one `file name: message` line for each issue in the dataset summary."""
    issues = summarize_dataset(dataset)["problems"]
    return "\n".join(f"{Path(issue['file']).name}: {issue['problem']}" for issue in issues)
