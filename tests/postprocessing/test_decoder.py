"""Tests for the decoding of word scores to fields."""

from datetime import date
from decimal import Decimal
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.samples import create_page, lay_out_words, rotate_words
from vibertgrid_d2.evaluation.metrics import F1Counts, matches_loosely
from vibertgrid_d2.fields.conventions import Conventions
from vibertgrid_d2.fields.ocr_errors import OCR_CONFUSIONS
from vibertgrid_d2.fields.schema import FieldSpec, parse_fields
from vibertgrid_d2.postprocessing.decoder import Decoder
from vibertgrid_d2.postprocessing.postprocessor import Postprocessor
from vibertgrid_d2.postprocessing.selection import compute_logits, select_words
from vibertgrid_d2.structures import Field

POSITIVE_SCORE = 0.9
BACKGROUND_SCORE = 0.01
MISREAD_AMOUNTS = [
    "l5.80",
    "3G0.43",
    "12.O5",
    "4O.OO",
    "12O",
    "12.3B",
    "1,2OO.00",
    "RMl5.80",
    "lO.50",
    "40.OOEUR",
    "$1,25O",
    "l'250.00",
    "7,47B.|Z",
    "l 250,00 €",
    "12 OOO €",
]
MISREAD_DATES = ["23/12/20l7", "23/12/20IB", "2018-06-1B", "l3/12/2017"]


def decode_field(kind, pages, scores_by_text, conventions=()):
    """Return the candidates of one field. Words that are not in `scores_by_text` have `BACKGROUND_SCORE`."""
    decoder = Decoder(Postprocessor([FieldSpec("field", kind)], Conventions(*conventions)))
    for page_number, words in enumerate(pages, start=1):
        page = create_page(words, number=page_number)
        scores = np.array([scores_by_text.get(word.text, BACKGROUND_SCORE) for word in page.words])
        decoder.add_page(page, scores.reshape(-1, 1))
    return decoder.build_document().candidates.get("field", [])


def create_positive_scores(word_texts):
    return dict.fromkeys(word_texts, POSITIVE_SCORE)


def split_into_words(text):
    """Return the word texts of a page that contains `text`, which the page may split at punctuation."""
    return [word.text for word in create_page(text).words]


@pytest.mark.parametrize(
    ("kind", "line", "positive_text", "expected_text", "expected_value"),
    [
        ("date", "DATE:25/12/18", "25/12/18", "25/12/18", date(2018, 12, 25)),
        ("date", "DATE:25/12/18", "DATE: 25/12/18", "25/12/18", date(2018, 12, 25)),
        ("date", "Datum 13. Juni 2018 10:22", "Juni", "13. Juni 2018", date(2018, 6, 13)),
        ("amount", "TOTAL:RM9.00", "RM9.00", "RM9.00", Decimal("9.00")),
        ("amount", "TOTAL=9.00*", "TOTAL=9.00*", "9.00", Decimal("9.00")),
        ("amount", "Total 3 038,14 EUR", "3 038,14 EUR", "3 038,14 EUR", Decimal("3038.14")),
        ("amount", "Total 3 038,14 EUR", "038,14", "3 038,14", Decimal("3038.14")),
        ("amount", "Menge 3 119,00 €", "119,00 €", "119,00 €", Decimal("119.00")),
        ("amount", "VAT 19% 3.80", "19% 3.80", "3.80", Decimal("3.80")),
        ("amount", "Total - 12.00", "12.00", "12.00", Decimal("12.00")),
        ("text", "Order #4711", "4711", "4711", "4711"),
        ("amount", "Items 2 100.00", "100.00", "100.00", Decimal("100.00")),
        ("amount", "Total -€ 12,00", "12,00", "-€ 12,00", Decimal("-12.00")),
        ("amount", "Total ( 12.00 )", "12.00", "( 12.00 )", Decimal("-12.00")),
        ("text", "Invoice No.4711", "4711", "4711", "4711"),
        ("text", "Harbour Fine Books Ltd", "Harbour Books Ltd", "Harbour Fine Books Ltd", "Harbour Fine Books Ltd"),
    ],
)
def test_decoder_returns_complete_value_without_caption(kind, line, positive_text, expected_text, expected_value):
    (field,) = decode_field(kind, [line], create_positive_scores(positive_text.split()))
    assert field.text == expected_text
    assert field.value == expected_value


@pytest.mark.parametrize("degrees", [0, 3])
def test_decoder_separates_addresses_in_adjacent_columns(degrees):
    words = lay_out_words("12 Quay Street          4 Mill Lane\nLeeds LS1               York YO1 7HH")
    words = rotate_words(words, degrees, True)
    candidates = decode_field("text", [words], create_positive_scores(word.text for word in words))
    assert {field.text for field in candidates} == {"12 Quay Street Leeds LS1", "4 Mill Lane York YO1 7HH"}


def test_decoder_ranks_candidates_across_pages():
    candidates = decode_field("amount", ["Carried 5.00", "", "Total 9.00"], {"5.00": 0.7, "9.00": 0.95})
    assert [field.text for field in candidates] == ["9.00", "5.00"]
    assert [field.page for field in candidates] == [3, 1]
    assert [field.confidence for field in candidates] == [0.95, 0.7]
    assert candidates[0].box == (70, 10, 110, 26)


@pytest.mark.parametrize("seed", range(5))
def test_merged_page_decoders_equal_sequential_decoder(seed):
    rng = np.random.default_rng(seed)
    postprocessor = Postprocessor(parse_fields(["shop", "date:date", "total:amount"]))
    lines = ["Maple Books Ltd", "Date 03/04/2020", "Date 31.02.2018", "Total 1,234", "Cash 4O.OO", "Items 2 100"]
    page_texts = ["\n\n\n\n".join(rng.choice(lines, size=10)) for _ in range(6)]
    # The page without words adds no candidates, and only the last page implies a date order and a decimal mark.
    page_texts += ["", "Due 25/04/2020 Tax 12.50"]

    sequential_decoder = Decoder(postprocessor)
    merged_decoder = Decoder(postprocessor)
    for page_number, text in enumerate(page_texts, start=1):
        page = create_page(text, number=page_number)
        # Few distinct scores give ties in the ranking.
        scores = rng.choice([0.01, 0.6, 0.9], size=(len(page.words), len(postprocessor.fields)))
        sequential_decoder.add_page(page, scores)
        merged_decoder.merge(Decoder(postprocessor).add_page(page, scores))

    expected = sequential_decoder.build_document("a.pdf")
    assert len(expected.candidates["shop"]) == 10  # the candidates were truncated
    assert merged_decoder.build_document("a.pdf") == expected


def test_decoder_splits_repeated_value():
    candidates = decode_field("text", ["Maple Ltd\nMaple Ltd"], create_positive_scores(["Maple", "Ltd"]))
    assert [field.text for field in candidates] == ["Maple Ltd", "Maple Ltd"]


def test_decoder_joins_value_across_line_wrap():
    scores = create_positive_scores(["United", "Kingdom"])
    (field,) = decode_field("text", ["Registered office in United\nKingdom"], scores)
    assert field.text == "United Kingdom"


@pytest.mark.parametrize(
    ("kind", "text"),
    [("amount", text) for text in MISREAD_AMOUNTS] + [("date", text) for text in MISREAD_DATES],
)
def test_decoder_returns_no_value_for_misread_digit(kind, text):
    (field,) = decode_field(kind, [f"Is {text}"], create_positive_scores(split_into_words(text)))
    assert field.text == text
    assert field.value is None


@pytest.mark.parametrize(
    ("kind", "text", "expected_value"),
    [
        ("amount", "9.00S", "9.00"),
        ("amount", "1,99B", "1.99"),
        ("amount", "9.00SR", "9.00"),
        ("amount", "Total5.80", "5.80"),
        ("amount", "12GBP", "12"),
        ("amount", "SGD 120", "120"),
        ("amount", "RMB100.00", "100.00"),
        ("amount", "120Dollars", "120"),
        ("date", "13.06.2018Do", "2018-06-13"),
        ("date", "2018-06-13Z", "2018-06-13"),
        ("date", "Do.13.06.2018", "2018-06-13"),
    ],
)
def test_decoder_accepts_letters_adjacent_to_complete_value(kind, text, expected_value):
    (field,) = decode_field(kind, [f"Is {text}"], create_positive_scores(split_into_words(text)))
    assert str(field.value) == expected_value


def test_decoder_ranks_misread_amount_above_amount_with_lower_score():
    best, runner_up = decode_field("amount", ["Total 4O.OO\n\n\n\nCash 100.00"], {"4O.OO": 0.99, "100.00": 0.6})
    assert best.text == "4O.OO"
    assert best.value is None
    assert "letter" in best.reason
    assert runner_up.text == "100.00"


@given(st.integers(1, 10**7), st.data())
def test_ocr_confusions_never_produce_incorrect_amount(cents, data):
    amount = Decimal(cents) / 100
    letter_by_digit = {digit: letter for letter, digit in OCR_CONFUSIONS.items()}
    text = ""
    for character in f"{amount:,.2f}":
        text += data.draw(st.sampled_from([character, letter_by_digit.get(character, character)]))
    positive_words = data.draw(st.sets(st.sampled_from(split_into_words(text)), min_size=1))

    candidates = decode_field("amount", [f"Is {text}"], create_positive_scores(positive_words), conventions=("", "."))

    assert {field.value for field in candidates} <= {None, amount}


@pytest.mark.parametrize(
    ("page_text", "scores_by_text", "expected_text"),
    [
        ("Maple Books Ltd", {"Maple": 0.99, "Books": 0.99, "Ltd": 0.3}, "Maple Books Ltd"),
        ("Welcome To Leeds\nMaple Books", {"Leeds": 0.7, "Maple": 0.99, "Books": 0.99}, "Maple Books"),
        ("Vendor: Maple Books", {"Vendor:": 0.4, "Maple": 0.99, "Books": 0.99}, "Maple Books"),
        ("Invoice 4711", {"Invoice": 0.2, "4711": 0.9}, "4711"),
        ("Invoice No: 4711 Date: today", {"4711": 0.99, "Date:": 0.4}, "4711"),
        ("Rechnung 4711 vom 01.02.2024", {"Rechnung": 0.4, "4711": 0.99, "vom": 0.4, "01.02.2024": 0.4}, "4711"),
        ("Maple GmbH\n\n\n\n\nOak", {"Maple": 0.95, "GmbH": 0.15, "Oak": 0.8}, "Maple GmbH"),
        ("Thanks from Maple Books and staff\n\n\n\n\nOak", {"Maple": 0.85, "Books": 0.85, "Oak": 0.9}, "Maple Books"),
        ("Thanks from Maple and staff", {"Maple": 0.55}, "Maple"),
    ],
)
def test_decoder_resolves_uncertain_words_by_phrase(page_text, scores_by_text, expected_text):
    candidates = decode_field("text", [page_text], scores_by_text)
    assert candidates[0].text == expected_text


def test_decoder_keeps_rejected_word_as_alternative():
    candidates = decode_field("text", ["Welcome To Leeds\nMaple Books"], {"Leeds": 0.7, "Maple": 0.99, "Books": 0.99})
    assert [field.text for field in candidates] == ["Maple Books", "Leeds"]


@given(st.lists(st.floats(0.001, 0.999), min_size=1, max_size=8))
def test_select_words_maximizes_logits_minus_boundary_penalties(scores):
    boundary_penalty = 2
    scores = np.array(scores)
    words = create_page(" ".join(["word"] * len(scores))).words

    def compute_objective(mask):
        boundary_count = np.abs(np.diff(mask)).sum()
        return compute_logits(scores) @ mask - boundary_penalty * boundary_count

    selected_indices, _ = select_words(words, scores, "text")

    selected_mask = np.isin(range(len(words)), selected_indices).astype(int)
    max_objective = max(compute_objective(mask) for mask in product((0, 1), repeat=len(words)))
    assert compute_objective(selected_mask) == pytest.approx(max_objective)


def test_decoder_returns_no_candidate_without_positive_words():
    assert decode_field("amount", ["Total 9.00"], {}) == []


def test_decoder_returns_no_value_for_invalid_date():
    (field,) = decode_field("date", ["Date 31.02.2018"], create_positive_scores(["31.02.2018"]))
    assert field.text == "31.02.2018"
    assert field.value is None
    assert "does not read" in field.reason


@pytest.mark.parametrize(
    ("kind", "text", "second_page_text", "conventions", "expected_value"),
    [
        ("date", "03/04/2020", "", (), None),
        ("date", "03/04/2020", "Due 25/04/2020", (), date(2020, 4, 3)),
        ("date", "03/04/2020", "Due 04/25/2020", ("DMY",), date(2020, 3, 4)),
        ("date", "03/04/2020", "Due 25/04/2020 or 04/25/2020", (), None),
        ("date", "03/04/2020", "Netto 20,00 Summe 27,80", (), date(2020, 4, 3)),
        ("date", "03/04/2020", "Sort code 09-15-28 version 1.13.20", ("DMY",), date(2020, 4, 3)),
        ("date", "03/04/2020", "Total 27.80", (), None),
        ("date", "03/04/2020", "", ("MDY",), date(2020, 3, 4)),
        ("date", "20/04/03", "", ("YMD",), date(2020, 4, 3)),
        ("amount", "1,234", "", (), None),
        ("amount", "1,234", "Tax 12.50", (), Decimal("1234")),
        ("amount", "1,234", "", ("", ","), Decimal("1.234")),
    ],
)
def test_decoder_resolves_ambiguous_value_or_reports_reason(kind, text, second_page_text, conventions, expected_value):
    (field,) = decode_field(kind, [f"Is {text}", second_page_text], create_positive_scores([text]), conventions)
    assert field.value == expected_value
    is_reported_ambiguous = "ambiguous" in field.to_json().get("reason", "")
    assert is_reported_ambiguous == (expected_value is None)


@pytest.mark.parametrize(
    ("ground_truth", "text", "expected"),
    [
        ("No. 5, Mill-Lane", "NO 5 MILL LANE", True),
        ("9.00", "$9.00", True),
        ("9.00", "RM9.00", False),
        ("9.00", "900", False),
        ("9.00", "-9.00", False),
        (Decimal("9.50"), "9.50", True),
    ],
)
def test_loose_match_ignores_punctuation_except_in_amounts(ground_truth, text, expected):
    field = Field(text, value=None, confidence=1, page=1, box=(0, 0, 1, 1))
    assert matches_loosely(ground_truth, field) == expected


def test_word_f1_counts_printed_words_and_skips_ignored_words():
    words = create_page("No.12 High Street Leeds copy").words
    labels = np.array([[1, 1, 1, 1, 0, -1]]).T
    scores = np.array([[0.9, 0.9, 0.9, 0.1, 0.9, 0.9]]).T
    counts = F1Counts()

    counts.add_words(["a"], words, labels, scores)

    assert counts.true_positives["a"] == 2
    assert counts.predicted["a"] == 3
    assert counts.expected["a"] == 3
    assert counts.compute_f1("a") == pytest.approx(200 / 3)
