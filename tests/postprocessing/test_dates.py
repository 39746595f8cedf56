"""Tests for date formats, and for the date order of each document."""

from datetime import date

import numpy as np
import pytest

from tests.samples import create_page
from vibertgrid_d2.fields.conventions import Conventions
from vibertgrid_d2.fields.schema import FieldSpec
from vibertgrid_d2.postprocessing.decoder import Decoder
from vibertgrid_d2.postprocessing.postprocessor import Postprocessor

DAY_FIRST = date(2026, 4, 3)
MONTH_FIRST = date(2026, 3, 4)
US_ADDRESS = "Las Vegas, NV 89109"


def decode_date(date_text, other_text="", learned="", configured=""):
    """Decode a document with the date on its first page and `other_text` on its second, by merging two decoders."""
    conventions = Conventions(configured or learned)
    postprocessor = Postprocessor([FieldSpec("date", "date")], conventions, configured_date_order=configured)
    decoder = Decoder(postprocessor)
    for text, score in ((date_text, 0.9), (other_text, 0.01)):
        page = create_page(text)
        decoder.merge(Decoder(postprocessor).add_page(page, np.full((len(page.words), 1), score)))
    return decoder.build_document().fields["date"].value


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("13\u201306\u20132018", date(2018, 6, 13)),
        ("2018\u00ad06\u00ad13", date(2018, 6, 13)),
        ("13. Ma\u0308rz 2018", date(2018, 3, 13)),
        ("1.º de junho de 2018", date(2018, 6, 1)),
        ("1ᵉʳ juin 2018", date(2018, 6, 1)),
        ("1 oct 2018", date(2018, 10, 1)),
        ("2018年6月13日", date(2018, 6, 13)),
        ("２０１８年 ６月 １３日", date(2018, 6, 13)),
        ("平成30年6月13日", date(2018, 6, 13)),
        ("2018년 6월 13일", date(2018, 6, 13)),
        ("13 июня 2018 г.", date(2018, 6, 13)),
        ("١٣/٠٦/٢٠١٨", date(2018, 6, 13)),
    ],
)
def test_date_is_found_in_each_format(text, expected):
    assert decode_date(text) == expected


@pytest.mark.parametrize("learned", ["", "DMY", "MDY", "YMD"])
@pytest.mark.parametrize(
    ("evidence", "expected"),
    [
        *(
            (text, DAY_FIRST)
            for text in (
                *(
                    "Summe 12.50",
                    "Leeds LS1 4AB",
                    "Total £12.50",
                    "Total RM 9.00",
                    "Total 9.00 NZD",
                    "Tel +44 113 496 0000",
                ),
                *("www.example.co.uk", "DE89 3704 0044 0532 0130 00", "Sydney NSW 2000", "Ireland", "10115 Berlin"),
                *(
                    "Итого 9.00",
                    "Net 9,00 Tax 1,00",
                    "Due 17/04/2026",
                    "Paid 3 April 2026",
                    "Due 01/04/2026 or 12/04/2026",
                ),
            )
        ),
        *(
            (text, MONTH_FIRST)
            for text in (US_ADDRESS, "Las Vegas, NV\nTotal $9.00", "Boise, ID 83702", "USA", "(702) 555-0100 $9.00")
        ),
    ],
)
def test_document_evidence_outranks_learned_date_order(evidence, expected, learned):
    assert decode_date("03/04/2026", evidence, learned=learned) == expected


@pytest.mark.parametrize(
    "text",
    [
        *("", "Total $9.00", "Total USD 9.00", "Toronto ON M5V 2T6", "Customer ID 12345", "Turkey\n1.00 CUP"),
        *("Made in Italy", "Thank you for your visit, come again ust Итого", "www.example.io", "Until 03/10/2026"),
    ],
)
def test_date_without_evidence_follows_learned_order_or_has_no_value(text):
    assert decode_date("03/04/2026", text) is None
    assert decode_date("03/04/2026", text, learned="MDY") == MONTH_FIRST
    assert decode_date("03/04/2026", text, learned="DMY") == DAY_FIRST


@pytest.mark.parametrize("customer", ["Germany", "Maple GmbH", "Hauptstraße 5", "10115 Berlin", "Toronto ON M5V 2T6"])
def test_conflicting_evidence_is_resolved_only_by_configured_order(customer):
    text = f"{US_ADDRESS}\n{customer}"
    assert decode_date("03/04/2026", text) is None
    assert decode_date("03/04/2026", text, learned="DMY") is None
    assert decode_date("03/04/2026", text, configured="MDY") == MONTH_FIRST


@pytest.mark.parametrize("configured", ["", "DMY", "MDY", "YMD"])
def test_configured_order_does_not_override_country(configured):
    assert decode_date("10.06.22", "Summe EUR 9,00", configured=configured) == date(2022, 6, 10)
    assert decode_date("03/04/2026", "Leeds LS1 4AB\nTotal £9.00", configured=configured) == DAY_FIRST
    assert decode_date("12/02/2018", US_ADDRESS, configured=configured) == date(2018, 12, 2)


def test_configured_order_outranks_hints():
    assert decode_date("03.04.2026") == DAY_FIRST
    assert decode_date("03.04.2026", configured="MDY") == MONTH_FIRST


def test_leading_two_digit_year_needs_year_first_language():
    assert decode_date("18/06/13", "領収書") == date(2018, 6, 13)
    assert decode_date("18/06/13", "Tokyo, Japan") is None
    assert decode_date("18/06/13", "Tokyo, Japan", configured="YMD") == date(2018, 6, 13)
    assert decode_date("18/06/13") == date(2013, 6, 18)


@pytest.mark.parametrize("foreign_text", ["Date/Fecha", "Colombia", "Coffee, Kenya"])
def test_foreign_word_on_us_receipt_does_not_override_configured_order(foreign_text):
    text = f"(415) 555-0100\n{foreign_text}\nTotal $9.00"
    assert decode_date("03/04/2026", text) is None
    assert decode_date("03/04/2026", text, configured="MDY") == MONTH_FIRST


@pytest.mark.parametrize("address", ["Lebanon, Ohio", "Peru, IL 61354", "Peru, IN 46970"])
def test_us_city_with_the_name_of_a_country_is_month_first(address):
    assert decode_date("03/04/2026", address) == MONTH_FIRST


@pytest.mark.parametrize("address", ["Palermo, PA 90133", "Berlin, DE 10115", "Tbilisi, Georgia"])
def test_foreign_region_with_the_name_of_a_us_state_is_no_evidence(address):
    assert decode_date("03/04/2026", address) is None


@pytest.mark.parametrize("max_character_count", [0, 1000])
def test_evidence_counts_whether_or_not_its_text_is_retained(monkeypatch, max_character_count):
    monkeypatch.setattr("vibertgrid_d2.postprocessing.decoder._MAX_PENDING_CHARACTER_COUNT", max_character_count)
    assert decode_date("03/04/2026", US_ADDRESS) == MONTH_FIRST
