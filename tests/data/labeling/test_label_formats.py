"""Tests for labeling from each supported record and annotation format."""

import json

import pytest
from PIL import Image

from tests.data.labeling.helpers import (
    RECEIPT_TEXT,
    RECEIPT_WORDS_BY_FIELD,
    format_issues,
    get_words_with_label,
    load_single_dataset,
)
from tests.samples import lay_out_words, write_document, write_pdf
from vibertgrid_d2.evaluation.accumulator import score_labels
from vibertgrid_d2.structures import IGNORED, NEGATIVE, POSITIVE


@pytest.mark.parametrize(
    ("csv_text", "encoding"),
    [
        ("file,shop,date,total\na.png,Café Maple,2018-06-13,1234.56\n", "utf-8"),
        ("shop;date;Beleg;total\r\n\r\nCafé Maple;13.06.2018;A;1.234,56\r\n;;;\r\n", "cp1252"),
        (
            'sep=,\nExport of June,,,\nfile,shop,date,total,\nC:\\scans\\a.png,Café Maple,6/13/2018,"$1,234.56",\n',
            "utf-8-sig",
        ),
        ("file\tshop\tdate\ttotal\na\tCafé Maple\t13-Jun-18\t1234.56\n", "utf-16"),
    ],
)
def test_csv_records_load_in_each_spreadsheet_dialect(tmp_path, csv_text, encoding):
    write_document(tmp_path, "a", RECEIPT_TEXT)
    (tmp_path / "values.csv").write_bytes(csv_text.encode(encoding))
    dataset = load_single_dataset(tmp_path)
    assert get_words_with_label(dataset, POSITIVE) == RECEIPT_WORDS_BY_FIELD
    assert format_issues(dataset) == ""
    assert [str(spec) for spec in dataset.fields] == ["shop", "date:date", "total:amount"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp1252", "utf-16"])
def test_json_record_loads_in_windows_encodings(tmp_path, encoding):
    write_document(tmp_path, "a", RECEIPT_TEXT)
    record = '{\r\n"shop": "Café Maple",\r\n\r\n"date": "2018-06-13", "total": 1234.56, "items": [1]}\r\n'
    (tmp_path / "a.json").write_bytes(record.encode(encoding))
    dataset = load_single_dataset(tmp_path)
    assert get_words_with_label(dataset, POSITIVE) == RECEIPT_WORDS_BY_FIELD


def test_invalid_csv_records_are_reported(tmp_path):
    write_document(tmp_path, "a", RECEIPT_TEXT)
    write_document(tmp_path, "b", RECEIPT_TEXT)
    (tmp_path / "values.csv").write_text("file,shop\nmissing.png,X\na.png,Café Maple\na.png,Other\n", encoding="utf-8")
    issues = format_issues(load_single_dataset(tmp_path, "shop"))
    assert "line 2 names 'missing.png', and no document has that name" in issues
    assert "line 4 gives shop as 'Other'" in issues
    assert "b.png: document has no labels" in issues


@pytest.mark.parametrize(
    "csv_text",
    ["no,file,shop\n1,2.png,Maple\n2,1.png,Café\n", ",shop\nmissing.png,Other\n1.png,Café\n2.png,Maple\n"],
)
def test_csv_file_column_is_detected_despite_row_numbers_or_empty_header(tmp_path, csv_text):
    write_document(tmp_path, "1", RECEIPT_TEXT)
    write_document(tmp_path, "2", RECEIPT_TEXT)
    (tmp_path / "values.csv").write_text(csv_text, encoding="utf-8")
    dataset = load_single_dataset(tmp_path, "shop")
    assert [document.ground_truth for document in dataset.documents] == [{"shop": "Café"}, {"shop": "Maple"}]


def test_csv_records_distinguish_equal_file_names_by_directory(tmp_path):
    for directory_name in ("a", "b", "c"):
        write_document(tmp_path / directory_name, "scan", RECEIPT_TEXT)
    (tmp_path / "values.csv").write_text("file,shop\na/scan.png,Maple\nb/scan,Date\nscan.png,X\n")
    (tmp_path / "c/values.csv").write_text("file,shop\nscan.png,Total\n")
    dataset = load_single_dataset(tmp_path)
    assert [document.ground_truth["shop"] for document in dataset.documents] == ["Maple", "Date", "Total"]
    assert "3 documents have that name" in format_issues(dataset)


@pytest.mark.parametrize(
    ("file_name", "content"),
    [
        ("a.json", '{"id": 993548900.0, "total": 4.1100000000000003}'),
        ("all.csv", "file,id,total\na.png,993548900.0,4.109999999999999\n"),
        ("all.csv", "file;id;total\na.png;9,935489E+08;4,11E+00\n"),
    ],
)
def test_records_with_floating_point_artifacts_match(tmp_path, file_name, content):
    write_document(tmp_path, "a", "Number 993548900\nTotal 4.11")
    (tmp_path / file_name).write_text(content)
    dataset = load_single_dataset(tmp_path)
    assert [str(spec) for spec in dataset.fields] == ["id", "total:amount"]
    assert get_words_with_label(dataset, POSITIVE) == {"id": ["993548900"], "total": ["4.11"]}


def test_unsupported_files_are_reported(tmp_path):
    write_document(tmp_path, "a", RECEIPT_TEXT, {"total": {"value": 1234.56}})
    (tmp_path / "photo.HEIC").write_bytes(b"....ftypheic")
    (tmp_path / "values.xlsx").write_bytes(b"PK")
    for expected in ("use a flat object", "photo.HEIC: the file is not a readable", "values.xlsx: a workbook"):
        assert expected in format_issues(load_single_dataset(tmp_path))


def test_words_file_labels_define_word_labels_and_ground_truth(tmp_path):
    label_by_word = {word: name for name, words in RECEIPT_WORDS_BY_FIELD.items() for word in words}
    write_document(tmp_path, "a", RECEIPT_TEXT, labels=label_by_word)
    write_document(tmp_path, "b", "Nothing here", labels={"other": "O"})
    dataset = load_single_dataset(tmp_path)
    assert get_words_with_label(dataset, POSITIVE) == RECEIPT_WORDS_BY_FIELD
    assert (dataset.documents[1].labels[0] == NEGATIVE).all()
    assert dataset.documents[0].ground_truth == {"shop": "Café Maple", "date": "13.06.2018", "total": "1.234,56"}


def test_coco_regions_define_word_labels_and_box_ground_truth(tmp_path):
    write_document(tmp_path / "images", "a", RECEIPT_TEXT)
    coco = {
        "images": [{"id": 7, "file_name": "upload/images/a.png", "width": 1600, "height": 800}],
        "categories": [{"id": 0, "name": "shop"}, {"id": 1, "name": "total"}, {"id": 2, "name": "unused"}],
        "annotations": [
            {"id": 1, "image_id": 7, "category_id": 0, "bbox": [20, 20, 200, 32], "segmentation": []},
            {"id": 2, "image_id": 7, "category_id": 1, "segmentation": [[140, 116, 300, 116, 300, 148, 140, 148]]},
        ],
    }
    (tmp_path / "result.json").write_text(json.dumps(coco))

    dataset = load_single_dataset(tmp_path)

    assert get_words_with_label(dataset, POSITIVE) == {"shop": ["Café", "Maple"], "total": ["1.234,56"]}
    assert get_words_with_label(dataset, IGNORED) == {"shop": [], "total": []}
    assert score_labels(dataset).compute_metrics()["box_ap"] == pytest.approx(100)


def test_label_studio_export_loads_with_file_prefix_and_unused_category(tmp_path):
    write_document(tmp_path, "a", RECEIPT_TEXT)
    width, height = Image.open(tmp_path / "a.png").size
    coco = {
        "images": [{"id": 0, "file_name": "images/1/8d5f1a2b-a.png", "width": width, "height": height}],
        "categories": [{"id": 0, "name": "shop"}, {"id": 1, "name": "iban"}],
        "annotations": [{"id": 0, "image_id": 0, "category_id": 0, "bbox": [0, 0, 200, 30]}],
    }
    (tmp_path / "result.json").write_text(json.dumps(coco))

    dataset = load_single_dataset(tmp_path)

    assert get_words_with_label(dataset, POSITIVE) == {"shop": RECEIPT_WORDS_BY_FIELD["shop"]}
    assert "the label 'iban'" in format_issues(dataset)


def test_azure_labeling_project_loads_without_table_labels(tmp_path):
    write_pdf(tmp_path / "a.pdf", [["Cover"], ["Total 9.00"]])
    quad = [0.2, 0.05, 0.4, 0.05, 0.4, 0.15, 0.2, 0.15]
    labels = [{"label": name, "value": [{"page": 2, "boundingBoxes": [quad]}]} for name in ("Total", "Items/0/Price")]
    (tmp_path / "a.pdf.labels.json").write_text(json.dumps({"labels": labels}))
    fields = [{"fieldKey": "Total", "fieldType": "number"}, {"fieldKey": "Items", "fieldType": "array"}]
    (tmp_path / "fields.json").write_text(json.dumps({"fields": fields}))

    dataset = load_single_dataset(tmp_path)

    assert get_words_with_label(dataset, POSITIVE) == {"Total": ["9.00"]}
    assert dataset.unused_labels == ["Items/0/Price"]


def test_sroie_directory_layout_loads(tmp_path):
    for directory_name in ("img", "box", "entities"):
        (tmp_path / directory_name).mkdir()
    Image.new("RGB", (400, 200)).save(tmp_path / "img/a.jpg")
    line_texts = ["12, QUAY STREET, LEEDS", "TOTAL: 9.00"]
    line_placeholders = lay_out_words("x" * 20 + "\n" + "x" * 12)
    rows = []
    for placeholder, text in zip(line_placeholders, line_texts, strict=True):
        coordinates = [str(int(coordinate)) for coordinate in placeholder.quad]
        rows.append(",".join([*coordinates, text]))
    (tmp_path / "box/a.txt").write_text("\n".join(rows))
    (tmp_path / "entities/a.txt").write_text('{"address": "12, QUAY STREET", "total": "9.00"}')

    dataset = load_single_dataset(tmp_path)

    assert get_words_with_label(dataset, POSITIVE) == {"address": ["12,", "QUAY", "STREET,"], "total": ["9.00"]}
