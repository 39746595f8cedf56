"""Tests for word labeling, dataset lookup and the holdout split."""

import shutil

import pytest

from tests.data.labeling.helpers import RECEIPT_TEXT, format_issues, get_words_with_label, load_single_dataset
from tests.samples import write_document, write_receipts
from vibertgrid_d2 import register_dataset
from vibertgrid_d2.data.summary import summarize_dataset
from vibertgrid_d2.evaluation.accumulator import score_labels
from vibertgrid_d2.structures import IGNORED, NEGATIVE, POSITIVE
from vibertgrid_d2.utils.errors import InputError


def get_first_field_labels(dataset):
    """Return the first field's word labels on the first page of the first document."""
    return dataset.documents[0].labels[0][:, 0].tolist()


def get_file_names(dataset):
    return {document.file for document in dataset.documents}


def test_total_is_positive_and_duplicate_occurrences_are_ignored(tmp_path):
    write_document(tmp_path, "a", "Bread     9.00\nTotal     9.00\nCash      9.00\nChange    0.00", {"total": "9.00"})
    labels = get_first_field_labels(load_single_dataset(tmp_path))
    assert labels == [NEGATIVE, IGNORED, NEGATIVE, POSITIVE, NEGATIVE, IGNORED, NEGATIVE, NEGATIVE]


def test_caption_is_learned_from_other_documents_in_any_language(tmp_path):
    write_document(tmp_path, "a", "Brot      9,00\nSumme     9,00\nBar       9,00", {"x": 9.0})
    for index in range(3):
        text = f"Brot      1,00\nSumme     {index}2,00\nBar       50,00"
        write_document(tmp_path, f"b{index}", text, {"x": index * 10 + 2.0})
    amount_labels = get_first_field_labels(load_single_dataset(tmp_path, "x:amount"))[1::2]
    assert amount_labels == [IGNORED, POSITIVE, IGNORED]


def test_caption_similar_to_field_name_is_selected_in_single_document(tmp_path):
    write_document(tmp_path, "a", "Totaal    9,50\nPin       9,50", {"TotalAmount": 9.5})
    amount_labels = get_first_field_labels(load_single_dataset(tmp_path))[1::2]
    assert amount_labels == [POSITIVE, IGNORED]


def test_absent_fields_are_negative_and_omitted_or_unmatched_fields_are_ignored(tmp_path):
    record = {"null": None, "empty": "", "unmatched": "Harbour Books", "extra": "Maple"}
    write_document(tmp_path, "a", RECEIPT_TEXT, record)

    dataset = load_single_dataset(tmp_path, "omitted", "null", "empty", "unmatched")

    assert (dataset.documents[0].labels[0] == [IGNORED, NEGATIVE, NEGATIVE, IGNORED]).all()
    issues = format_issues(dataset)
    assert "a.png: unmatched 'Harbour Books' was not located" in issues
    assert "the label 'extra' is not among the fields" in issues
    assert "no document has the field 'omitted'" in issues


def test_same_words_are_positive_for_two_fields(tmp_path):
    write_document(tmp_path, "a", "To 12 Quay Street", {"Billing": "12 Quay Street", "Customer": "12 Quay Street"})
    dataset = load_single_dataset(tmp_path)
    address_words = ["12", "Quay", "Street"]
    assert get_words_with_label(dataset, POSITIVE) == {"Billing": address_words, "Customer": address_words}
    assert score_labels(dataset).compute_metrics()["exact_f1"] == 100


@pytest.mark.parametrize(
    ("day_first_count", "month_first_count", "previous_order", "expected_order"),
    [(3, 0, "", "DMY"), (12, 1, "", ""), (0, 0, "MDY", "MDY"), (1, 0, "MDY", "")],
)
def test_date_order_is_inferred_only_from_consistent_labels(
    tmp_path, day_first_count, month_first_count, previous_order, expected_order
):
    date_texts = ["13/06/2018"] * day_first_count + ["06/13/2018"] * month_first_count + ["13 June 2018"]
    for index, text in enumerate(date_texts):
        write_document(tmp_path, f"d{index}", f"Date {text}", {"date": "2018-06-13"})
    conventions = load_single_dataset(tmp_path).infer_conventions([previous_order, ""])
    assert conventions.date_order == expected_order


def test_unreadable_documents_are_reported_and_scored_as_errors(tmp_path):
    write_receipts(tmp_path, range(4))
    (tmp_path / "r0.png").write_bytes(b"")
    (tmp_path / "r1.json").write_text("{")
    (tmp_path / "r2.csv").write_text("broken")

    dataset = load_single_dataset(tmp_path)

    issues = format_issues(dataset)
    assert "r0.png: the file is empty" in issues
    assert "r1.json: not valid JSON" in issues
    assert "r2.csv: no header row with the columns" in issues
    assert summarize_dataset(dataset)["documents"] == 1
    assert len(score_labels(dataset).errors) == 6


def test_dataset_loads_by_registered_name_path_or_name_under_root(receipts, monkeypatch):
    register_dataset("sample_receipts", receipts)
    monkeypatch.setenv("DETECTRON2_DATASETS", str(receipts.parent))
    for name_or_path in ("sample_receipts", receipts, receipts.name):
        assert len(load_single_dataset(name_or_path).documents) == 24
    with pytest.raises(InputError, match="recipts: no such dataset"):
        load_single_dataset("recipts")


def test_holdout_split_is_determined_by_seed(receipts):
    dataset = load_single_dataset(receipts)

    training, holdout = dataset.split(0.25, 0)
    _, same_seed_holdout = dataset.split(0.25, 0)
    _, other_seed_holdout = dataset.split(0.25, 1)

    training_files = get_file_names(training)
    holdout_files = get_file_names(holdout)
    assert len(training_files | holdout_files) == 24
    assert 3 <= len(holdout_files) <= 9
    assert training_files.isdisjoint(holdout_files)
    assert get_file_names(same_seed_holdout) == holdout_files
    assert get_file_names(other_seed_holdout) != holdout_files


def test_holdout_excludes_duplicates_of_current_and_previous_training_documents(receipts, tmp_path):
    for path in receipts.iterdir():
        shutil.copyfile(path, tmp_path / path.name)
        shutil.copyfile(path, tmp_path / f"copy_{path.name}")
    dataset = load_single_dataset(tmp_path)

    training, holdout = dataset.split(0.5, 0)
    assert holdout.documents
    assert len(training.documents) + len(holdout.documents) == 48
    assert training.get_digests().isdisjoint(holdout.get_digests())

    _, second_holdout = dataset.split(0.5, 1, training.get_digests())
    assert second_holdout.get_digests() <= holdout.get_digests()
