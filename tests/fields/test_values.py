"""Tests for the parsing of amounts, dates and ground truth values."""

from datetime import date
from decimal import Decimal

import pytest
from babel.dates import format_date
from babel.numbers import format_currency
from hypothesis import given
from hypothesis import strategies as st

from vibertgrid_d2.fields.amounts import find_amounts
from vibertgrid_d2.fields.conventions import Conventions, resolve_value
from vibertgrid_d2.fields.dates import find_dates
from vibertgrid_d2.fields.ground_truth import infer_kind, parse_ground_truth

LOCALES = st.sampled_from(["en_US", "en_GB", "en_IN", "de_DE", "de_AT", "fr_FR", "nl_NL", "es_ES", "es_MX"])


def parse_values(find_mentions, text, date_order=""):
    values = []
    for mention in find_mentions(text):
        value, _ = resolve_value(mention, Conventions(date_order))
        values.append(value)
    return values


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("27,80", "27.80"),
        ("1.234,56", "1234.56"),
        ("1,234.56", "1234.56"),
        ("3 038,14 EUR", "3038.14"),
        ("-12.00", "-12.00"),
        ("(12.00)", "-12.00"),
        ("12,00-", "-12.00"),
        ("€ -12,00", "-12.00"),
        ("−$12.00", "-12.00"),
        ("12,- €", "12"),
        ("RM9.00", "9.00"),
        ("Rs.319.00", "319.00"),
        ("Total.....45.10", "45.10"),
        ("$.50", "0.50"),
        ("CHF 1'234.50", "1234.50"),
        ("1,23,456.70", "123456.70"),
        ("1.234.567", "1234567"),
        ("0,125", "0.125"),
        ("1, 234.56", "1234.56"),
        ("12 . 50", "12.50"),
        ("1 234 ,56", "1234.56"),
        ("TOTAL-12.00", "12.00"),
        ("Total.....50", "50"),
        ("12,00 €-", "-12.00"),
    ],
)
def test_find_amounts_parses_each_format(text, expected):
    (value,) = parse_values(find_amounts, text)
    assert isinstance(value, Decimal)
    assert str(value) == expected


@pytest.mark.parametrize("text", ["13.06.2018", "13:58", "2018-06-13", "1,2,3", "total"])
def test_find_amounts_ignores_other_text(text):
    assert parse_values(find_amounts, text) == []


@given(st.decimals(-(10**9), 10**9, places=2), st.sampled_from(["EUR", "USD", "GBP", "CHF"]), LOCALES)
def test_find_amounts_parses_locale_formats(amount, currency, locale):
    text = format_currency(amount, currency, locale=locale)
    assert parse_values(find_amounts, text) == [amount]


@pytest.mark.parametrize(
    "text",
    [
        "2018-06-13",
        "13.06.2018",
        "13/6/18",
        "6/13/2018",
        "13. Juni 2018",
        "June 13th, 2018",
        "13-JUN-18",
        "13 juin 2018",
        "13 de junio de 2018",
        "13JUN2018",
        "13. 6. 2018",
        "20180613",
        "2018-06-13T10:00:00Z",
        "Mi, 13.06.18 10:22",
        "13/06/201810:22",
        "2018 Jun 13",
        "the 13th of June 2018",
    ],
)
def test_find_dates_parses_each_format(text):
    assert parse_values(find_dates, text) == [date(2018, 6, 13)]


@pytest.mark.parametrize("text", ["31.02.2018", "13 Junk 2018", "1.234.567", "June 2018", "10.1.12.200"])
def test_find_dates_ignores_invalid_dates(text):
    assert parse_values(find_dates, text) == []


@given(st.dates(date(1970, 1, 1), date(2060, 1, 1)), st.sampled_from(["short", "medium", "long", "full"]), LOCALES)
def test_find_dates_parses_locale_formats(expected, format_name, locale):
    date_order = "MDY" if locale == "en_US" else "DMY"
    text = format_date(expected, format_name, locale)
    assert parse_values(find_dates, text, date_order) == [expected]


@given(st.text("0123456789.,/- JunMar€(", max_size=20))
def test_mentions_have_valid_spans_and_values(text):
    for mention in (*find_amounts(text), *find_dates(text)):
        assert 0 <= mention.start < mention.end <= len(text)
        assert mention.values_by_convention


@pytest.mark.parametrize(
    ("values", "expected_kind"),
    [
        ([Decimal("9.5"), Decimal("12")], "amount"),
        (["1.234,56 €", None], "amount"),
        (["2018-06-13", "13 June 2018"], "date"),
        (["471102", "20180613"], "text"),
        (["12 Quay Street"], "text"),
    ],
)
def test_infer_kind_classifies_ground_truth_values(values, expected_kind):
    assert infer_kind(values) == expected_kind


@pytest.mark.parametrize("cell", ["#DIV/0!", "#N/A", "#VALUE!", "n/a"])
def test_parse_ground_truth_rejects_spreadsheet_errors(cell):
    assert not parse_ground_truth(cell, "amount", Conventions())
