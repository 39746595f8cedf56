"""Tests of the words file parsers."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.io.words_files import (
    CONTENT_BY_FORMAT,
    WORDS,
    XYWH_CSV,
    XYWH_HEADER,
    format_alto,
    format_csv,
    write_and_read,
)
from vibertgrid_d2.io.image import Raster
from vibertgrid_d2.utils.errors import InputError

RASTER = Raster(np.zeros((400, 200, 3), np.uint8), dpi=100)


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("cp1252", "\r\n"), ("utf-16", "\r")]
)
@pytest.mark.parametrize("format_name", CONTENT_BY_FORMAT)
def test_every_format_and_encoding_yields_same_words(tmp_path, format_name, encoding, newline):
    words_by_page = write_and_read(tmp_path, CONTENT_BY_FORMAT[format_name], encoding, newline)
    words = words_by_page[1].scale_to_image(RASTER)
    assert [word.text for word in words] == [text for text, _ in WORDS]
    np.testing.assert_allclose([word.box for word in words], [box for _, box in WORDS], atol=1e-6)


@given(
    texts=st.lists(st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1), max_size=5),
    delimiter=st.sampled_from(",;\t"),
)
def test_csv_round_trips_arbitrary_text(tmp_path_factory, texts, delimiter):
    content = format_csv(XYWH_HEADER, [(1, 2, 3, 4, text) for text in texts], delimiter)
    words_by_page = write_and_read(tmp_path_factory.getbasetemp(), content)
    assert [word.text for word in words_by_page[1].words] == texts


@given(
    format_name=st.sampled_from(sorted(CONTENT_BY_FORMAT)),
    start_fraction=st.floats(0, 1),
    deleted_fraction=st.floats(0, 0.2),
)
def test_corrupt_file_yields_finite_quads_or_input_error(
    tmp_path_factory, format_name, start_fraction, deleted_fraction
):
    content = CONTENT_BY_FORMAT[format_name]
    text = content if isinstance(content, str) else json.dumps(content)
    start = int(start_fraction * len(text))
    end = int((start_fraction + deleted_fraction) * len(text))
    try:
        words_by_page = write_and_read(tmp_path_factory.getbasetemp(), text[:start] + text[end:])
    except InputError as error:
        assert "words: " in str(error)
    else:
        for page_words in words_by_page.values():
            assert all(np.isfinite(word.quad).all() for word in page_words.words)


def test_csv_page_and_label_columns_are_parsed(tmp_path):
    rows = [(1, 1, 2, 3, 4, "a", "O"), (3, 1, 2, 3, 4, "b", "B-Billing|Customer")]
    words_by_page = write_and_read(tmp_path, format_csv(["page", "x", "y", "w", "h", "text", "label"], rows))
    labels_by_page = {page_number: page_words.words[0].labels for page_number, page_words in words_by_page.items()}
    assert labels_by_page == {1: ("O",), 3: ("Billing", "Customer")}


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ("", "is empty"),
        ("just some notes", "not a words file"),
        ('{"analyzeResult": {"pages": [', "not valid JSON"),
        ('{"total": 9}', "unknown JSON format"),
        (XYWH_CSV.replace("100", "wide"), "line 3: left must be a number, got 'wide'"),
        (XYWH_CSV + "1,2,3,4,a,b\n", "line 4: the row has 6 cells, but the header has 5 columns"),
        ("1,2,3,4,5,6,7,8,a\n1,2,b\n", "line 2: expected eight coordinates"),
        (CONTENT_BY_FORMAT["hocr"][:-40], "truncated"),
        ('<!DOCTYPE a [<!ENTITY x "y">]>' + CONTENT_BY_FORMAT["alto"], "entity definitions"),
    ],
)
def test_malformed_file_error_includes_file_name_and_cause(tmp_path, content, expected_message):
    with pytest.raises(InputError, match=f"words: .*{expected_message}"):
        write_and_read(tmp_path, content)


def test_scale_to_image_rejects_boxes_outside_page(tmp_path):
    words_by_page = write_and_read(tmp_path, "x0,y0,x1,y1,text\n900,40,1000,60,a\n1300,40,1400,60,b")
    with pytest.raises(InputError, match="outside the page: they extend to 1400x60, but the page is 200x400"):
        words_by_page[1].scale_to_image(RASTER)


def test_scale_to_image_rejects_transposed_page_size(tmp_path):
    words_by_page = write_and_read(tmp_path, format_alto("pixel", "WIDTH='400' HEIGHT='200'", scale=1))
    with pytest.raises(InputError, match="rotated by 90 degrees"):
        words_by_page[1].scale_to_image(RASTER)


@pytest.mark.parametrize(
    ("hyphen_attributes", "expected_right"),
    [("CONTENT='-'", 140), ("CONTENT='&#173;' HPOS='140' VPOS='40' WIDTH='8'", 148), ("CONTENT='¬'", 140)],
)
def test_alto_hyphen_is_appended_to_its_word(tmp_path, hyphen_attributes, expected_right):
    content = format_alto("pixel", "", scale=1).replace("</Page>", f"<HYP {hyphen_attributes}/></Page>")
    last_word = write_and_read(tmp_path, content)[1].words[-1]
    assert last_word.text == '"9€"-'
    assert last_word.box == (100, 40, expected_right, 60)
