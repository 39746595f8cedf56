"""Tests for the matching of ground truth values to the words of a document."""

from decimal import Decimal
from itertools import batched

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.samples import create_page
from vibertgrid_d2.data.labeling.matcher import ValueMatcher
from vibertgrid_d2.fields.conventions import Conventions


def find_matched_texts(ground_truth, kind, *page_texts, exact_text=False, record_date_order=""):
    """Return the text of each occurrence of `ground_truth`."""
    pages = [create_page(text, exact_text=exact_text) for text in page_texts]
    result = ValueMatcher(pages, Conventions(record_date_order)).match_value(ground_truth, kind)
    return [
        " ".join(pages[page_index].words[index].text for page_index, index in occurrence.word_indices)
        for occurrence in result.occurrences
    ]


@pytest.mark.parametrize(
    ("ground_truth", "kind", "text", "expected"),
    [
        (Decimal("1234.56"), "amount", "Summe 1.234,56 €", ["1.234,56 €"]),
        ("1234.56", "amount", "Total 1 234,56 EUR", ["1 234,56 EUR"]),
        (Decimal("-8.79"), "amount", "Net 8,79\nCredit -8,79", ["-8,79"]),
        ("9.00", "amount", "TOTAL:RM9.00", ["RM9.00"]),
        ("9.00", "amount", "TOTAL RM 9.00", ["9.00"]),
        ("RM 9.00", "amount", "TOTAL RM 9.00", ["RM 9.00"]),
        ("100.00", "amount", "Items 2 100.00", ["100.00"]),
        ("10.50", "amount", "Total 1O.5O", ["1O.5O"]),
        ("9.00", "amount", "Total 19.00 or 9.001", []),
        ("5.00", "amount", "Total 9.00\nS", []),
        ("2018-06-13", "date", "am 13. Juni 2018 in Bonn", ["13. Juni 2018"]),
        ("2018-06-13", "date", "Berlin, den 13. Juni\n2018", ["13. Juni 2018"]),
        ("25/12/18", "date", "DATE:25/12/18", ["25/12/18"]),
        ("2020-04-03", "date", "From 03/04/2020 sent 04/03/2020 due 25/04/2020", ["03/04/2020"]),
        ("4711", "text", "Ref INV4711/A or 94711", ["INV4711/A"]),
        ("1234", "text", "Invoice 1234 costs 12.34", ["1234"]),
        ("Müller & Söhne (Bonn)", "text", "An MULLER & SOHNE ( Bonn ) .", ["MULLER & SOHNE ( Bonn )"]),
        ("12 Quay Street, Leeds", "text", "To 12 Ouay Streel\nLeeds Tel 555", ["12 Ouay Streel Leeds"]),
        (
            "12 Quay Street Leeds West",
            "text",
            "12 Quay Street\nVAT GB99 1234 55\nLeeds West",
            ["12 Quay Street Leeds West"],
        ),
        (
            "12 Quay Street Leeds",
            "text",
            "12 Quay Street        9.00\nLeeds                 4.00",
            ["12 Quay Street Leeds"],
        ),
        ("Maple Depot", "text", "Harbour Books", []),
    ],
)
def test_matcher_finds_value_in_printed_format(ground_truth, kind, text, expected):
    assert find_matched_texts(ground_truth, kind, text) == expected


def test_matcher_finds_value_across_pages():
    page_texts = ["Ship to 12 Quay Street\nPage 1 of 2", "Harbour Books invoice\nLeeds West Yorkshire"]
    matched_texts = find_matched_texts("12 Quay Street, Leeds, West Yorkshire", "text", *page_texts)
    assert matched_texts == ["12 Quay Street Leeds West Yorkshire"]


@pytest.mark.parametrize(
    ("ground_truth", "kind", "text"),
    [
        ("RK21012345", "text", "Invoice RK21012346"),
        ("1234", "text", "Total 12.34"),
        ("2020-04-03", "date", "Sent 04/03/2020 due 25/03/2020"),
        ("12 Quay Street Leeds", "text", "13 Quay Street Leeds"),
        ("2018-06-13", "date", "14.06.2018"),
        (Decimal("1234.56"), "amount", "1,234.57"),
        (Decimal("10.50"), "amount", "1O.5O"),
    ],
)
def test_matcher_rejects_different_digits_in_text_layer(ground_truth, kind, text):
    assert find_matched_texts(ground_truth, kind, text, exact_text=True) == []


def test_matcher_tolerates_ocr_error_in_long_identifier():
    assert find_matched_texts("RK21012345", "text", "Invoice RK21012346") == ["RK21012346"]


def test_matcher_requires_record_date_order_for_ambiguous_date():
    text = "Sent 4 March 2020 due 3 April 2020"
    assert find_matched_texts("03/04/2020", "date", text) == []
    assert find_matched_texts("03/04/2020", "date", text, record_date_order="DMY") == ["3 April 2020"]


@given(st.lists(st.text("abcdefg123", min_size=1, max_size=7), min_size=1, max_size=20), st.data())
def test_matcher_finds_any_consecutive_words(words, data):
    start = data.draw(st.integers(0, len(words) - 1))
    end = data.draw(st.integers(start + 1, len(words)))
    ground_truth = " ".join(words[start:end])
    text = "\n".join(" ".join(line_words) for line_words in batched(words, 4))
    assert ground_truth in find_matched_texts(ground_truth, "text", text, exact_text=True)


@pytest.mark.parametrize(
    ("ground_truth", "kind", "text", "expected"),
    [
        ("\uff0d１，２４８．６０", "amount", "Total \u20111,248.60", ["-1,248.60"]),
        ("-108.43", "amount", "Net 108.43\nTotal 108.43 CR", ["108.43 CR"]),
        ("-108.43", "amount", "Total 108.43     CR", ["108.43 CR"]),
        ("2018\u201106\u201113", "date", "2018年6月13日", ["2018年6月13日"]),
        ("2026-04-03", "date", "Leeds LS1 4AB\nSent 04/03/2026\nDue 03/04/2026", ["03/04/2026"]),
        ("2026-03-04", "date", "Leeds LS1 4AB\nSent 03/04/2026", ["03/04/2026"]),
    ],
)
def test_matcher_reads_signs_and_date_order_as_decoder_does(ground_truth, kind, text, expected):
    assert find_matched_texts(ground_truth, kind, text) == expected


def test_long_value_must_match_exactly():
    words = [f"word{index}" for index in range(1000)]
    page = create_page("\n".join(" ".join(line_words) for line_words in batched(words, 10)), size=(1000, 3000))
    matcher = ValueMatcher([page], Conventions())
    assert len(matcher.match_value(" ".join(words), "text").occurrences) == 1
    assert "more than 500 letters and digits" in matcher.match_value(" ".join(words) + "x", "text").reason
