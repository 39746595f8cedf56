"""Tests that decoded amounts have their sign and all of their digits."""

import random
import re
from decimal import Decimal

import numpy as np
import pytest
from babel import Locale, localedata
from babel.numbers import format_currency, get_territory_currencies

from tests.samples import create_page
from vibertgrid_d2.fields.amounts import find_amounts
from vibertgrid_d2.fields.schema import FieldSpec
from vibertgrid_d2.postprocessing.decoder import Decoder
from vibertgrid_d2.postprocessing.postprocessor import Postprocessor
from vibertgrid_d2.structures import Word
from vibertgrid_d2.utils.unicode import normalize_unicode

SIGN_FORMATS = ["-{}", "\u2212{}", "\u2013\u200b{}", "\uff0d{}", "{}-", "{} -", "({})", "<{}>", "{} CR"]
DIGIT_ZEROS = "0\u0660\u06f0\u0966\u09e6\u0e50\u1040\uff10"


def decode_amount(words, selected_pattern=r"\d", exact_text=False):
    """Return the best candidate if only the words that match `selected_pattern` have a high score."""
    page = create_page(words, size=(2000, 100), exact_text=exact_text)
    scores = np.array([[0.9 if re.search(selected_pattern, word.text) else 0.01] for word in page.words])
    decoder = Decoder(Postprocessor([FieldSpec("total", "amount")])).add_page(page, scores)
    return decoder.build_document().fields["total"]


def create_line(text):
    """Return `text` as one line, as an OCR engine or a words file provides it."""
    return [Word.from_box(text, (10, 10, 10 + 10 * len(text), 26))]


@pytest.mark.parametrize("dash", "\u00ad\u2010\u2011\u2012\u2013\u2014\u2015\u2212\ufe63\uff0d")
@pytest.mark.parametrize("invisible_character", ["", "\u200b", "\u200e", "\u2060"])
def test_any_dash_is_a_minus_sign(dash, invisible_character):
    assert decode_amount(f"Total {dash}{invisible_character}1,248.60").value == Decimal("-1248.60")


@pytest.mark.parametrize(
    "text",
    [
        *("1,234.50 CR", "1,234.50CR", "$1,234.50 Cr.", "1,234.50 USD CR", "CR 1,234.50", "1,234.50 (CR)"),
        *("1,234.50 credit", "1.234,50 € Haben", "1 234,50 € avoir", "1.234,50 € a su favor", "1,234.50     CR"),
        *("1,234.50 (credit)", "1.234,50 € (Guthaben)", "1.234,50 zu Ihren Gunsten", "1,234.50 credit balance"),
        *("1,234.50 -", "1.234,50 € -", "1.234,50 - EUR", "1.234,50 - A", "<1,234.50>", "< 1,234.50 >"),
        *("-R1 234,50", "(R1 234,50)", "R-1 234,50", "-S/ 1,234.50", "( S/ 1,234.50 )", "(1 234,50 лв.)"),
        *("\u2212 1,234.50", "EUR - 1.234,50", "€ - 1.234,50", "(-) 1,234.50", "./. 1.234,50", "▲1,234.50"),
        *("     - 1,234.50", "     - € 1.234,50", "     -$        1,234.50", "$ (1,234.50)", "(1,234.50) EUR"),
    ],
)
@pytest.mark.parametrize("exact_text", [False, True])
def test_unselected_sign_makes_amount_negative(text, exact_text):
    assert decode_amount(f"Total {text}", exact_text=exact_text).value == Decimal("-1234.50")


def test_dash_after_colon_is_a_minus_sign():
    field = decode_amount("Total: - 108.43")
    assert (field.text, field.value) == ("- 108.43", Decimal("-108.43"))


@pytest.mark.parametrize(
    "line",
    [
        *("Total - 108.43", "Total \u2013 € 108.43", "Total ------ 108.43", "Total-----108.43", "Total:- 108.43"),
        *("Total 108.43 - thank you", "Total 108.43 -----", "Total Rs. 108.43/-", "Total 108.43 DR"),
        *("Paid 108.43 Credit Card", "Total 108.43 CRC", "(Tax 108.43)", "Total 108.43 C", "Total 108.43²"),
        *("Toner         -         108.43", "Total 108.43\nCR"),
    ],
)
def test_other_neighbors_leave_amount_positive(line):
    assert decode_amount(line).value == Decimal("108.43")


@pytest.mark.parametrize(
    "line",
    [
        "Total 50.00 - 108.43",
        "Total 108.43 - 200.00",
        "Total 50,00 € - 108,43 €",
        "Total       -   108.43",
        "108.43   -",
        "Saldo 108.43 H",
        "Total 108.43     Credit",
    ],
)
def test_ambiguous_sign_gives_no_value(line):
    field = decode_amount(line, "108")
    assert field.value is None
    assert "may make it negative" in field.reason


@pytest.mark.parametrize(
    ("text", "selected_pattern", "expected_value"),
    [
        ("12€50", "12", "12.50"),
        ("1 234€50", "1", "1234.50"),
        ("12 € 50", "12", "12.50"),
        ("12Fr50", "12", "12.50"),
        ("€ 1 234,50", "234", "1234.50"),
        ("12,- €", "12", "12"),
        ("1.248,- €", "248", "1248"),
        ("1.2 million", "1", "None"),
        ("Rs. 1.25 Cr", "1", "None"),
        ("1´234.50", "234", "1234.50"),
        ("１，２４８．６０", "248", "1248.60"),
        ("1\u2007234,50", "234", "1234.50"),
        ("1,248⁶⁰", "248", "1248.60"),
        ("12·50", "12", "12.50"),
        ("1 234,50", "^1$", "1234.50"),
        ("12 345 678,50", "678", "12345678.50"),
        ("12 .50", "12", "12.50"),
        ("1, 234.50", "234", "1234.50"),
        ("1248 60", r"\d", "None"),
        ("1_234.50", "234", "None"),
        ("12€5", "12", "None"),
    ],
)
def test_amount_is_never_cut_short(text, selected_pattern, expected_value):
    assert str(decode_amount(create_line(f"Total {text}"), selected_pattern).value) == expected_value


def test_selected_dash_before_other_words_gives_no_value():
    assert decode_amount("Total 108.43 - incl. VAT", r"\d|-").value is None


@pytest.mark.parametrize(("gap", "expected_value"), [(5, Decimal("-108.43")), (15, None)])
def test_trailing_dash_is_a_sign_only_within_one_space(gap, expected_value):
    words = [Word.from_box("108.43", (10, 10, 70, 26)), Word.from_box("-", (70 + gap, 10, 76 + gap, 26))]
    assert decode_amount(words).value == expected_value


def test_narrow_gap_in_text_layer_joins_unselected_digit_group():
    words = [Word.from_box("3", (10, 10, 18, 26)), Word.from_box("119,00", (22, 10, 70, 26))]
    assert decode_amount(words, "119", exact_text=True).value == Decimal("3119.00")


def test_amount_in_any_locale_has_its_value_among_its_readings():
    rng = random.Random(0)
    failures = []
    for identifier in sorted(localedata.locale_identifiers()):
        locale = Locale.parse(identifier)
        local_currencies = get_territory_currencies(locale.territory or "")
        for currency in [*local_currencies, rng.choice(["EUR", "USD", "JPY", "KWD", "CHF"])]:
            amount = Decimal(rng.randrange(1, 10 ** rng.randint(1, 9))) + Decimal(rng.randrange(100)) / 100
            options = {"locale": locale, "currency_digits": False, "numbering_system": rng.choice(["latn", "default"])}
            positive_text = format_currency(amount, currency, **options)
            examples = [
                (positive_text, amount),
                (rng.choice(SIGN_FORMATS).format(positive_text), -amount),
                (format_currency(-amount, currency, **options), -amount),
                (format_currency(-amount, currency, format_type="accounting", **options), -amount),
            ]
            zero = ord(rng.choice(DIGIT_ZEROS))
            for text, expected in examples:
                native_text = text.translate({ord(str(digit)): zero + digit for digit in range(10)})
                mentions = list(find_amounts(normalize_unicode(native_text)))
                if len(mentions) != 1 or expected not in mentions[0].values:
                    failures.append((identifier, text))
    assert failures == []


def test_sign_applies_across_every_currency_symbol_of_the_cldr():
    symbols = {
        symbol for name in localedata.locale_identifiers() for symbol in Locale.parse(name).currency_symbols.values()
    }
    texts = [
        normalize_unicode(template.format(symbol).replace("\u200b ", ""))
        for symbol in sorted(symbols)
        for template in ("-{} 12.50", "({} 12.50)", "(12.50 {})", "12.50 {}-")
    ]
    assert [text for text in texts if next(find_amounts(text)).values != {Decimal("-12.50")}] == []
