"""Tests for Unicode normalization."""

import pytest
from hypothesis import given, seed
from hypothesis import strategies as st

from tests.samples import create_page
from vibertgrid_d2.utils.unicode import normalize_unicode


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("INV\u00ad204\u201171", "INV-204-71"),
        ("\uff0d\u200b１，２４８", "-1,248"),
        ("\u200f\u061c-١٢٣", "-123"),
        ("Ma\u0308rz", "März"),
        ("Oﬃce\u00a0Ltd\ufeff", "Office Ltd"),
        ("1\u2007234\u202f567,00\u00a0€", "1\u00a0234\u00a0567,00 €"),
        ("Total \u2212 9.00", "Total \u2212 9.00"),
        ("\u2212\u200d9.00", "-9.00"),
    ],
)
def test_normalize_unicode_replaces_variants(text, expected):
    assert normalize_unicode(text) == expected


@pytest.mark.parametrize("text", ["12 m²", "½ kg", "Acme™", "1.º", "№ 5", "コーヒー", "می\u200cشود"])
def test_normalize_unicode_keeps_meaningful_characters(text):
    assert normalize_unicode(text) == text


@seed(0)
@given(st.text("1a\u0308 -\u2212\u00ad\u00a0\u2007\u200b\u200d\u0645１ﬁ", max_size=12))
def test_normalize_unicode_is_idempotent(text):
    normalized_text = normalize_unicode(text)
    assert normalize_unicode(normalized_text) == normalized_text


def test_page_words_are_normalized():
    page = create_page("Ma\u0308rz \u200b ２０１８\u201106")
    assert [word.text for word in page.words] == ["März", "2018-06"]
