"""Tests for the conventions of labeling tools, databases and spreadsheets in their exports."""

import json

import numpy as np
import pytest
from PIL import Image

from tests.data.labeling.helpers import RECEIPT_TEXT, format_issues, get_words_with_label, load_single_dataset
from tests.samples import RECEIPT_SIZE, generate_receipt, write_document, write_words
from vibertgrid_d2.data.catalog import register_dataset
from vibertgrid_d2.structures import IGNORED, POSITIVE, compute_enclosing_box, rotate_points_90


def write_coco(directory, images, boxes):
    """Write a COCO file with the category `shop`, in which only the first image has annotations."""
    coco = {
        "images": [image | {"id": index} for index, image in enumerate(images)],
        "categories": [{"id": 0, "name": "shop"}],
        "annotations": [{"id": index, "image_id": 0, "category_id": 0, "bbox": box} for index, box in enumerate(boxes)],
    }
    (directory / "result.json").write_text(json.dumps(coco))


def write_table(directory, header, rows, text=RECEIPT_TEXT):
    """Write one document for each row, and a CSV file with their records."""
    lines = [f"file,{header}"]
    for index, row in enumerate(rows):
        write_document(directory, f"scan{index}", text)
        lines.append(f"scan{index}.png,{row}")
    (directory / "values.csv").write_text("\n".join(lines), encoding="utf-8")


def get_field_entries(dataset):
    return [str(spec) for spec in dataset.fields]


@pytest.mark.parametrize("coordinate_system", ["displayed", "stored", "displayed, scaled to the stored size"])
@pytest.mark.parametrize(("orientation", "quarter_rotations"), [(3, 2), (6, 1), (8, 3)])
def test_coco_regions_align_on_a_jpeg_with_exif_rotation(tmp_path, orientation, quarter_rotations, coordinate_system):
    image, words, record = generate_receipt(1)
    stored_image = Image.fromarray(np.rot90(np.asarray(image), quarter_rotations))
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored_image.save(tmp_path / "a.jpg", exif=exif)
    write_words(tmp_path / "a.csv", words)
    corners = np.reshape(compute_enclosing_box(word.box for word in words[:2]), (2, 2))
    size = RECEIPT_SIZE if coordinate_system == "displayed" else stored_image.size
    if coordinate_system == "stored":
        corners = rotate_points_90(corners, quarter_rotations, *RECEIPT_SIZE)
    else:
        corners = corners / RECEIPT_SIZE * size
    box = [*corners.min(0), *np.ptp(corners, axis=0)]
    write_coco(tmp_path, [{"file_name": "a.jpg", "width": size[0], "height": size[1]}], [box])

    assert get_words_with_label(load_single_dataset(tmp_path), POSITIVE) == {"shop": record["shop"].split()}


@pytest.mark.parametrize("size", [{"width": 800, "height": 400}, {"width": None, "height": None}])
def test_coco_image_without_annotations_is_unlabeled_and_reported(tmp_path, size):
    write_document(tmp_path, "a", RECEIPT_TEXT)
    write_document(tmp_path, "b", RECEIPT_TEXT)
    write_coco(tmp_path, [size | {"file_name": name} for name in ("a.png", "b.png")], [[0, 0, 200, 30]])

    dataset = load_single_dataset(tmp_path)

    assert [document.ground_truth for document in dataset.documents] == [{"shop": "Café Maple"}, {}]
    assert (dataset.documents[1].labels[0] == IGNORED).all()
    assert format_issues(dataset).startswith("b.png: document has no labels")


def test_azure_fields_keep_their_names_and_types(tmp_path):
    for name in ("a", "b"):
        write_document(tmp_path, name, "Order 4711\nTotal 120")
    quads = {"P~1O No": [0.08, 0, 0.2, 0.07], "Total": [0.08, 0.08, 0.2, 0.13]}
    labels = [{"label": name, "value": [{"page": 1, "boundingBoxes": [quad]}]} for name, quad in quads.items()]
    (tmp_path / "a.png.labels.json").write_text(json.dumps({"labels": labels}))
    (tmp_path / "b.png.labels.json").write_text(json.dumps({"labels": []}))
    fields = [{"fieldKey": "P/O No", "fieldType": "string"}, {"fieldKey": "Total", "fieldType": "number"}]
    (tmp_path / "fields.json").write_text(json.dumps({"fields": fields}))

    dataset = load_single_dataset(tmp_path)

    assert get_field_entries(dataset) == ["P/O No", "Total:amount"]
    assert [document.ground_truth for document in dataset.documents] == [{"P/O No": "4711", "Total": "120"}, {}]


@pytest.mark.parametrize("placeholder", ["NULL", "n/a", "#N/A", "\\N", "–", "NA", "None", "nan"])
def test_placeholders_in_most_cells_mean_absent(tmp_path, placeholder):
    write_table(tmp_path, "shop,total", ["Café Maple,1234.56"] + [f"{placeholder},{placeholder}"] * 3)
    dataset = load_single_dataset(tmp_path)
    assert get_field_entries(dataset) == ["shop", "total:amount"]
    assert get_words_with_label(dataset, POSITIVE)["total"] == ["1.234,56"]
    assert dataset.documents[1].ground_truth == {"shop": None, "total": None}
    assert format_issues(dataset) == ""


@pytest.mark.parametrize(("other_total", "expected_shop"), [("9.00", "NA"), ("NA", None)])
def test_printed_name_is_a_value_unless_a_typed_field_has_it_as_placeholder(tmp_path, other_total, expected_shop):
    write_table(tmp_path, "shop,total", ["NA,9.00", f"NA,{other_total}"], text="NA\nTotal 9.00")
    dataset = load_single_dataset(tmp_path, "shop", "total:amount")
    assert dataset.documents[0].ground_truth["shop"] == expected_shop


@pytest.mark.parametrize("field_entries", [(), ("date:date", "id")])
@pytest.mark.parametrize("serial", ["43264", "43264.0", "43264.75"])
def test_date_serials_become_dates_and_identifiers_do_not(tmp_path, serial, field_entries):
    write_table(tmp_path, "date,id", [f"{serial},43265"], text="Date 13.06.2018\nOrder 43265\nDue 14.06.2018")
    dataset = load_single_dataset(tmp_path, *field_entries)
    assert get_field_entries(dataset) == ["date:date", "id"]
    assert get_words_with_label(dataset, POSITIVE) == {"date": ["13.06.2018"], "id": ["43265"]}


def test_unicode_text_table_is_read_and_prose_is_ignored(tmp_path):
    write_document(tmp_path, "a", RECEIPT_TEXT)
    (tmp_path / "values.txt").write_text("file\tshop\r\na.png\tCafé Maple\r\n", encoding="utf-16")
    (tmp_path / "README.txt").write_text('Scans of June\nSee the first, a.png\n"Do not edit\n')
    dataset = load_single_dataset(tmp_path)
    assert dataset.documents[0].ground_truth == {"shop": "Café Maple"}
    assert format_issues(dataset) == ""


def test_unclosed_quote_in_records_is_reported(tmp_path):
    write_table(tmp_path, "shop", ["Maple", '"Maple', "Maple"])
    assert "values.csv: line 3: a quote is not closed" in format_issues(load_single_dataset(tmp_path))


def test_registered_directory_has_the_same_issues_as_its_path(tmp_path):
    from detectron2.data import DatasetCatalog

    write_table(tmp_path, "shop", ["Café, Maple"])
    register_dataset("malformed_records", tmp_path)
    try:
        issues = load_single_dataset("malformed_records").issues
        dataset_dicts = DatasetCatalog.get("malformed_records")
    finally:
        DatasetCatalog.remove("malformed_records")
    assert issues == load_single_dataset(tmp_path).issues
    assert "line 2 has more cells than the header" in issues[0].message
    assert [dataset_dict["file_name"] for dataset_dict in dataset_dicts] == [str(tmp_path / "scan0.png")]
