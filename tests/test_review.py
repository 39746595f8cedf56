"""The `review` and `word_count` of a result."""

from dataclasses import replace

import numpy as np
import pytest

from tests.samples import create_page
from vibertgrid_d2.fields.schema import parse_fields
from vibertgrid_d2.postprocessing.calibration import Calibration
from vibertgrid_d2.postprocessing.decoder import Decoder
from vibertgrid_d2.postprocessing.postprocessor import Postprocessor

FIELDS = parse_fields(["total:amount"])
# The only nonzero weight makes the confidence equal to the word score.
CALIBRATION = Calibration(fields=[], weights=[2, 0, 0, 0, 0, 0], threshold=0.9)


def decode_pages(pages, last_word_score=0.99, calibration=CALIBRATION):
    decoder = Decoder(Postprocessor(FIELDS, calibration=calibration))
    for page in pages:
        scores = np.zeros((len(page.words), 1))
        scores[-1:] = last_word_score
        decoder.add_page(page, scores)
    return decoder.build_document()


def get_reasons(document):
    return [(item.reason, item.fields) for item in document.review]


def test_accepted_document_with_a_blank_page_needs_no_review():
    document = decode_pages([create_page("Total 9.00"), create_page(""), create_page("Sum total 9.00")])

    assert document.word_count == 5
    assert document.to_json()["review"] == []


@pytest.mark.parametrize("calibration", [CALIBRATION, None])
def test_document_without_words_has_only_no_text(calibration):
    document = decode_pages([create_page("")], calibration=calibration)

    assert document.word_count == 0
    assert get_reasons(document) == [("no_text", [])]


def test_unread_lines_give_no_text_with_their_page():
    document = decode_pages([create_page("Total 9.00"), replace(create_page(""), unread_line_count=3)])

    assert get_reasons(document) == [("no_text", [])]
    assert "3 text lines, the first on page 2" in document.review[0].message


def test_field_without_a_value_gives_no_value_with_its_cause():
    document = decode_pages([create_page("Total 1,234")])

    assert get_reasons(document) == [("no_value", ["total"])]
    assert "ambiguous" in document.review[0].message


@pytest.mark.parametrize(
    ("score", "threshold", "expected_message"),
    [
        (0.7, 0.9, "below the threshold of 0.9000: total 0.7000"),
        (0.99, None, "no confidence threshold"),
        (0.1, 0.9, "no field"),
    ],
)
def test_unaccepted_or_missing_fields_give_low_confidence(score, threshold, expected_message):
    document = decode_pages([create_page("Total 9.00")], score, CALIBRATION._replace(threshold=threshold))

    assert get_reasons(document) == [("low_confidence", ["total"])]
    assert expected_message in document.review[0].message


def test_model_without_calibration_gives_uncalibrated():
    assert get_reasons(decode_pages([create_page("Total 9.00")], calibration=None)) == [("uncalibrated", [])]
