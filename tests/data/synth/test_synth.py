"""Tests of the invoice generator and the `synth` command."""

import json
import sys
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.samples import format_overrides, get_tiny_settings
from vibertgrid_d2 import InputError
from vibertgrid_d2.cli import main
from vibertgrid_d2.config.loading import load_plugin_config
from vibertgrid_d2.data.labeling.build import load_dataset
from vibertgrid_d2.data.synth.context import InvoiceContext
from vibertgrid_d2.data.synth.field_text import FIELDS
from vibertgrid_d2.data.synth.invoice import compose_invoice
from vibertgrid_d2.data.synth.writer import write_invoices
from vibertgrid_d2.evaluation.accumulator import score_labels
from vibertgrid_d2.fields.schema import parse_fields

SEEDS = st.integers(0, 10**9)


@pytest.fixture(scope="module")
def train_directory(tmp_path_factory):
    """A dataset that is large enough to be written by several processes."""
    directory = tmp_path_factory.mktemp("root") / "invoice/train"
    assert main(["synth", str(directory), "--count", "80", "--seed", "5"]) == 0
    return directory


@pytest.fixture(scope="module")
def dataset(train_directory):
    cfg = load_plugin_config("invoice.yaml", {})
    return load_dataset([str(train_directory)], parse_fields(cfg.VIBERTGRID.FIELDS))


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def read_label_files(directory):
    return {name: content for name, content in read_files(directory).items() if name.endswith((".csv", ".json"))}


def compute_contrast(image, box):
    """Return the range of the green channel within `box`."""
    left, top, right, bottom = map(int, box)
    crop = image[top : bottom + 1, left : right + 1, 1]
    return int(crop.max()) - int(crop.min())


def test_labels_do_not_depend_on_invoice_count(train_directory, tmp_path):
    assert main(["synth", str(tmp_path), "--count", "6", "--seed", "5"]) == 0

    label_files = read_label_files(tmp_path)
    assert len(label_files) == 12
    assert label_files.items() <= read_label_files(train_directory).items()


def test_default_seed_depends_on_directory_name(tmp_path):
    for name in ("train", "val"):
        assert main(["synth", str(tmp_path / name), "--count", "2"]) == 0

    train_contents = set(read_label_files(tmp_path / "train").values())
    val_contents = set(read_label_files(tmp_path / "val").values())
    assert train_contents.isdisjoint(val_contents)


def test_generated_dataset_is_valid_and_contains_every_field(dataset):
    assert tuple(spec.name for spec in dataset.fields) == FIELDS
    assert dataset.issues == []
    assert dataset.unused_labels == []
    assert {document.file[-3:] for document in dataset.documents} == {"pdf", "jpg", "tif"}
    metrics = score_labels(dataset).compute_metrics()
    assert set(metrics["fields"]) == set(FIELDS)
    assert metrics["value_f1"] > 90


def test_word_boxes_contain_foreground_pixels(dataset):
    min_contrast = 50
    for document in dataset.documents[:20]:
        page = document.pages[0].load(lambda _: 1)
        nonblank_words = [word for word in page.words if compute_contrast(page.image, word.box) > min_contrast]
        assert len(nonblank_words) > 0.95 * len(page.words)


@given(SEEDS)
def test_invoice_totals_are_consistent(seed):
    context = InvoiceContext(str(seed))
    record = compose_invoice(context).record

    totals = context.content.totals
    goods_total = sum(item.net_amount for item in context.content.items)
    assert goods_total - totals.discount + totals.shipping == sum(totals.net_amount_by_rate.values())
    assert isinstance(record["TotalAmount"], Decimal)
    if record["Subtotal"] is not None and record["TotalTax"] is not None:
        assert record["Subtotal"] + record["TotalTax"] == record["TotalAmount"]


@given(SEEDS)
def test_words_are_within_page_bounds(seed):
    invoice = compose_invoice(InvoiceContext(str(seed)))

    page_width, page_height = invoice.page_size
    for page in invoice.pages:
        for word in page.words:
            assert word.x >= 0
            assert word.x + word.width <= page_width
            assert 0 < word.y < page_height


def test_invoice_config_suggests_synth_for_missing_dataset_and_trains_on_its_output(
    train_directory, encoders, tmp_path, monkeypatch, capsys
):
    monkeypatch.setenv("DETECTRON2_DATASETS", str(train_directory.parents[1]))
    val_directory = train_directory.with_name("val")
    settings = get_tiny_settings(encoders["bert"]) | {"OUTPUT_DIR": tmp_path, "SOLVER.MAX_ITER": 2}
    del settings["VIBERTGRID.FIELDS"]
    del settings["DATASETS.TEST"]
    train_arguments = ["train", "--config-file", "configs/invoice.yaml", *format_overrides(settings)]

    assert main(train_arguments) == 1
    error_message = capsys.readouterr().err.splitlines()[-1]
    assert "your own directories" in error_message
    assert f"vibertgrid synth {val_directory}" in error_message

    assert main(["synth", str(val_directory), "--count", "2"]) == 0
    assert main(train_arguments) == 0
    final_metrics = json.loads((tmp_path / "metrics.json").read_text().splitlines()[-1])
    assert "invoice/val/value_f1" in final_metrics


def test_repeated_run_writes_identical_files(tmp_path):
    expected_paths = list(write_invoices(tmp_path, 11, seed=7))
    assert {path.suffix for path in expected_paths} == {".pdf", ".jpg", ".tif"}
    expected_files = read_files(tmp_path)
    for path in tmp_path.iterdir():  # truncate, so that a run that skips existing files fails
        path.write_bytes(b"")

    assert list(write_invoices(tmp_path, 11, seed=7)) == expected_paths
    assert read_files(tmp_path) == expected_files


def test_repeated_run_removes_stale_document_in_another_format(tmp_path):
    (document_path,) = write_invoices(tmp_path, 1, seed=7)
    expected_files = read_files(tmp_path)
    stale_suffix = ".jpg" if document_path.suffix == ".pdf" else ".pdf"
    document_path.rename(document_path.with_suffix(stale_suffix))

    list(write_invoices(tmp_path, 1, seed=7))

    assert read_files(tmp_path) == expected_files


@pytest.mark.parametrize(
    ("count", "seed", "unexpected_name"),
    [
        pytest.param(2, 2, "invoice-1-00000.csv", id="different_seed"),
        pytest.param(1, 1, "invoice-1-00001.csv", id="smaller_count"),
        pytest.param(3, 1, "notes.txt", id="unrelated_file"),
    ],
)
def test_directory_with_other_data_is_rejected_and_left_unchanged(tmp_path, count, seed, unexpected_name):
    list(write_invoices(tmp_path, 2, seed=1))
    (tmp_path / unexpected_name).write_text("existing data")
    expected_files = read_files(tmp_path)

    with pytest.raises(InputError, match=f"output directory contains {unexpected_name}"):
        list(write_invoices(tmp_path, count, seed))

    assert read_files(tmp_path) == expected_files


@pytest.mark.parametrize("module_name", ["faker", "reportlab"])
def test_synth_reports_missing_train_extra(module_name, tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, module_name, None)  # makes the module unimportable

    assert main(["synth", str(tmp_path), "--count", "1"]) == 1

    error_message = capsys.readouterr().err
    assert f"{module_name} is not installed" in error_message
    assert "[train]" in error_message
