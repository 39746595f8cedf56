"""Detection of a document's countries and languages, as far as they determine its date order."""

import re
from collections.abc import Iterator
from functools import cache

from babel import Locale, UnknownLocaleError
from babel.core import get_global
from babel.numbers import get_territory_currencies

from vibertgrid_d2.fields.text import normalize_text

# A cue is a territory code of the CLDR, or one of these constants.
DAY_FIRST_REGION = "day-first region"  # such as the euro area
DAY_FIRST_LANGUAGE = "day-first language"
YEAR_FIRST_LANGUAGE = "year-first language"
# Hints, which are also common outside the countries that they suggest.
DAY_FIRST_HINT = "day-first hint"
DOLLAR_HINT = "dollar hint"
US_HINT = "US hint"
US_STATE_HINT = "US state hint"
HINTS = frozenset({DAY_FIRST_HINT, DOLLAR_HINT, US_HINT, US_STATE_HINT})

_MIXED_TERRITORIES = ("CA", "PA")  # both orders are in common use, whatever the CLDR's pattern is
_YEAR_FIRST_ONLY_TERRITORIES = ("CN", "JP", "KR", "TW")  # elsewhere, a year-first country also writes the day first
_NAME_LOCALES = ("en", "de", "fr", "nl", "es", "it", "pt")
# Also a person, a product, or a part of the United States.
_AMBIGUOUS_NAMES = ("chad", "chile", "chili", "cuba", "georgia", "guinea", "jersey", "jordan", "mali", "turkey")
_EXTRA_TERRITORY_NAMES = {"usa": "US", "unitedstatesofamerica": "US", "uk": "GB", "england": "GB", "scotland": "GB"}
_AMBIGUOUS_CURRENCY_CODES = ("ALL", "AMD", "BAM", "BOB", "CUP", "GEL", "MOP", "PEN", "SOS", "TOP", "USD")
_GENERIC_DOMAINS = ("AI", "CC", "CO", "FM", "GG", "IO", "LY", "ME", "SH", "SO", "TO", "TV", "WS")
# Every other country calling code is taken as day-first.
_TERRITORY_BY_CALLING_CODE = {
    **{"1": US_HINT, "27": "ZA", "36": "HU", "370": "LT", "46": "SE", "507": "PA", "63": "PH"},
    **{"81": "JP", "82": "KR", "86": "CN", "886": "TW"},
}

# Words of invoices that English does not use, as `normalize_text` returns them. The CLDR has no such vocabulary.
_DAY_FIRST_VOCABULARY = (
    "rechnung rechnungsdatum rechnungsnummer summe zwischensumme betrag gesamt gesamtbetrag mwst ust quittung "
    "kassenbon beleg ruckgeld steuer vielen danke bitte uhr uhrzeit gutschrift "  # German
    "facture montant tva ttc quantite reglement paiement echeance especes "  # French
    "factuur factuurdatum factuurnummer totaal subtotaal btw bedrag aantal kvk "  # Dutch
    "factura fecha importe iva cantidad precio efectivo vencimiento "  # Spanish
    "fattura totale importo scontrino imponibile contanti fatura pagamento quantidade obrigado "  # it, pt
    "razem sprzedazy celkem dph kvittering yhteensa toplam kdv tarih jumlah tarikh tunai terima"  # others
)
_DAY_FIRST_WORDS = frozenset(_DAY_FIRST_VOCABULARY.split())
_LETTERS = re.compile(r"[^\W\d_]{3,}")
# OCR turns noise into short words and into letters of other scripts, so a language needs more than one of these.
_MIN_VOCABULARY_LETTERS = 5
_MIN_SCRIPT_FRACTION = 0.25
# Greek, Cyrillic, Hebrew, Arabic and Devanagari; kana and Hangul.
_SCRIPT_PATTERNS = (
    (DAY_FIRST_LANGUAGE, re.compile("[\u0370-\u052f\u05d0-\u05ea\u0620-\u064a\u0900-\u097f]")),
    (YEAR_FIRST_LANGUAGE, re.compile("[\u3041-\u30fa\uac00-\ud7a3]")),
)

_US_STATES = "AK|AZ|CA|DC|FL|GA|IA|IL|KS|KY|MN|NC|ND|NH|NJ|NM|NV|NY|OH|RI|TN|TX|UT|VA|VT|WI|WV|WY"
# These are also words, abbreviations, or regions of other countries. The keys are how their ZIP codes start.
_AMBIGUOUS_US_STATES_BY_ZIP_PREFIX = {
    **{"0": "CT|MA|ME|PR|VI", "1[5-9]": "DE|PA", "2": "MD|SC", "3": "AL|MS", "4": "IN|MI", "5": "MT|SD"},
    **{"6": "MO|NE", "7": "AR|LA|OK", "8": "CO|ID", "9[6-9]": "AS|GU|HI|MP|OR|WA"},
}
_AMBIGUOUS_US_STATES = "|".join(_AMBIGUOUS_US_STATES_BY_ZIP_PREFIX.values())
_STATE_BEFORE_OWN_ZIP_CODE = "|".join(
    rf"(?:{states})(?=\W{{0,3}}{prefix})" for prefix, states in _AMBIGUOUS_US_STATES_BY_ZIP_PREFIX.items()
)
_US_STATE_NAMES = (
    "Alabama|Alaska|Arizona|Arkansas|California|Colorado|Connecticut|Delaware|Florida|Georgia|Hawaii|Idaho|Illinois|"
    "Indiana|Iowa|Kansas|Kentucky|Louisiana|Maine|Maryland|Massachusetts|Michigan|Minnesota|Mississippi|Missouri|"
    "Montana|Nebraska|Nevada|New Hampshire|New Jersey|New Mexico|New York|Carolina|Dakota|Ohio|Oklahoma|Oregon|"
    "Pennsylvania|Rhode Island|Tennessee|Texas|Utah|Vermont|Virginia|Washington|Wisconsin|Wyoming"
)
_ZIP_CODE = r"\.?,?\s?\d{5}(?:-\d{4})?(?![\w/]|[.,-]\d)"
_CUE_PATTERNS = [
    (cue, re.compile(pattern, re.MULTILINE))
    for cue, pattern in (
        ("US", rf"(?:(?<=[^\W\d])[ ,]|, |,\n)(?:{_US_STATES}|(?i:{_US_STATE_NAMES})){_ZIP_CODE}"),
        ("US", rf"(?<=[^\W\d])(?:,\s?(?:{_STATE_BEFORE_OWN_ZIP_CODE})|(?<=[ADF]PO) A[AEP]){_ZIP_CODE}"),
        (US_STATE_HINT, rf"(?<=[^\W\d]),\s?(?:{_AMBIGUOUS_US_STATES}){_ZIP_CODE}"),
        ("US", rf"(?<=[^\W\d]),\s?(?i:(?!Georgia)(?:{_US_STATE_NAMES}))\.?$"),
        ("US", r"\b(?:F?EIN|Federal (?:Tax )?ID)\W{1,3}\d\d-\d{7}\b"),
        (US_STATE_HINT, rf"(?<=[^\W\d]),\s?(?:{_US_STATES}|(?i:{_US_STATE_NAMES}))\.?$"),
        (US_STATE_HINT, rf"(?<=[^\W\d]) (?:{_US_STATES}|(?!ID|IN|OR|CO|DE|AS)(?:{_AMBIGUOUS_US_STATES}){_ZIP_CODE})$"),
        (US_HINT, r"(?:\([2-9]\d\d\) ?|(?<![\w.-])[2-9]\d\d[.-])[2-9]\d\d[.-]\d{4}(?![\d-])"),  # a telephone number
        (DOLLAR_HINT, r"\$|USD"),
        ("CA", r"\b[ABCEGHJ-NPRSTVXY]\d[A-Z] \d[A-Z]\d\b|\b(?:HST|TVQ|QST)\b"),
        ("CA", r"\b(?:AB|BC|MB|NB|NL|NS|NT|NU|ON|PE|QC|SK|YT),?\s[A-Z]\d[A-Z]\d[A-Z]\d\b"),
        ("GB", r"(?<![\w/#-])[A-PR-UWYZ][A-HK-Y]?\d[A-Z\d]? \d[ABD-HJLNP-UW-Z]{2}(?=,|\.?$| [A-Z][a-z])"),
        ("AU", r"\b(?:NSW|VIC|QLD|TAS|ACT|NT|SA|WA),?\s\d{4}(?![\w.-])(?! \d)|\bABN:? \d\d ?\d{3} ?\d{3} ?\d{3}"),
        ("IN", r"\bGSTIN\b|₹|\b(?:Rs|RS)\.? ?\d"),
        ("MY", r"\bRM ?\d+\.\d\d|\(RM\)|(?i:\bsdn\W{0,2}bhd\b|\bjalan\b)"),
        ("PH", "₱"),
        (DAY_FIRST_REGION, r"[€£₽₺₪฿₫₴₦] ?-?\d|\d ?(?:[€£₽₺₪฿₫₴₦]|zł|Kč|Euro\b)|[(\s][€£](?:\)|$)|\b(?:EUR|GBP|CHF)\b"),
        (DAY_FIRST_REGION, r"\b(?:GmbH|GMBH|SARL|SIRET|(?i:pt[ey]\.? ltd|pvt\.? ltd))\b"),
        (DAY_FIRST_REGION, r"(?i:straße|strasse|str\.|straat|gasse|platz) ?\d"),
        (YEAR_FIRST_LANGUAGE, "領収|請求書|发票|合计"),
        (DAY_FIRST_HINT, r"\bRM\b(?!\.? ?\d)"),  # before a number, it may be a room
        (DAY_FIRST_HINT, r"\b(?:AT|BE|CH|CZ|DE|DK|ES|FI|FR|GB|IE|IT|LU|NL|PL|PT)[EU]?(?: ?\d){8}"),  # a VAT number
    )
]
_IBAN = re.compile(r"\b(?P<caption>IBAN\W{0,3})?(?P<iban>[A-Z]{2}\d\d(?: ?[A-Z\d]{4}){2,7}(?: ?[A-Z\d]{1,3})?)\b")
_DOMAIN = re.compile(r"(?:@|www\.|://)(?:[a-z\d-]{1,63}\.){1,4}([a-z]{2})(?![\w-]|\.\w)", re.IGNORECASE)
_INTERNATIONAL_NUMBER = re.compile(r"(?<![\w+])\+ ?\(?([1-9](?:[ ()./-]{0,2}\d){9,13})(?![\d,])")
_CURRENCY_CODE = re.compile(r"\b([A-Z]{3}) ?-?\d[\d,.']{0,15}[.,]\d\d\b|\d[.,]\d\d ?([A-Z]{3})\b")
_ADDRESS_SEPARATOR = re.compile(r"[\n,()·•|]| - ")
# Many cities in the United States have the name of a country.
_US_CITY_SUFFIX = re.compile(rf",\s?(?=(?:{_US_STATES}|(?i:{_US_STATE_NAMES}))\b|{_STATE_BEFORE_OWN_ZIP_CODE})")
_POSTAL_CODE_AND_NAME = re.compile(r"(?:[A-Z]{1,2}-)?\d{4,6}(?: ?[A-Z]{2})? (?P<name>\D{3,30})")
_MAX_NAME_LENGTH = 40


def find_locale_cues(text: str) -> set[str]:
    """Find the evidence of countries and languages in a text.

    Args:
        text: The normalized text of a page, with a newline after each phrase.

    Returns:
        Territory codes, and constants of this module.
    """
    cues = {cue for cue, pattern in _CUE_PATTERNS if pattern.search(text)}
    cues.update(_iterate_languages(text))
    for digits in _INTERNATIONAL_NUMBER.findall(text):
        territories = (code for prefix, code in _TERRITORY_BY_CALLING_CODE.items() if digits.startswith(prefix))
        cues.add(next(territories, DAY_FIRST_REGION))
    return cues | (set(_iterate_territories(text)) & set(_load_territory_names().values()))


@cache
def get_date_orders(cue: str) -> frozenset[str]:
    """Return the date orders that a cue stands for. The result is empty for a hint.

    Args:
        cue: An element of the result of `find_locale_cues`.
    """
    if cue in HINTS:
        return frozenset()
    if cue in (DAY_FIRST_REGION, DAY_FIRST_LANGUAGE):
        return frozenset({"DMY"})
    if cue == YEAR_FIRST_LANGUAGE or cue in _YEAR_FIRST_ONLY_TERRITORIES:
        return frozenset({"YMD"})
    if cue in _MIXED_TERRITORIES:
        return frozenset({"DMY", "MDY"})
    try:
        pattern = Locale.parse(f"und_{cue}").date_formats["short"].pattern
    except (UnknownLocaleError, ValueError):
        return frozenset()
    order = "".join(dict.fromkeys(re.findall("[dMy]", pattern))).upper()
    return frozenset({order} if order in ("DMY", "MDY") else {"YMD", "DMY"})


def _iterate_languages(text: str) -> Iterator[str]:
    words = _LETTERS.findall(text)
    known_words = _DAY_FIRST_WORDS.intersection(map(normalize_text, words))
    if sum(map(len, known_words)) >= _MIN_VOCABULARY_LETTERS:
        yield DAY_FIRST_LANGUAGE
    letters = "".join(words)
    for cue, pattern in _SCRIPT_PATTERNS:
        if len(pattern.findall(letters)) > _MIN_SCRIPT_FRACTION * len(letters):
            yield cue


def _iterate_territories(text: str) -> Iterator[str]:
    """Yield the territory of each address, IBAN, domain and currency code. Some may not be valid codes."""
    for part in _ADDRESS_SEPARATOR.split(_US_CITY_SUFFIX.sub(" ", text)):
        if len(part) > _MAX_NAME_LENGTH:
            continue
        if match := _POSTAL_CODE_AND_NAME.fullmatch(part.strip()):
            yield _load_city_names().get(normalize_text(match["name"]), "")
        else:
            yield _load_territory_names().get(normalize_text(part), "")
    for match in _IBAN.finditer(text):
        if match["caption"] or _has_iban_checksum(match["iban"]):
            yield match["iban"][:2]
    for domain in map(str.upper, _DOMAIN.findall(text)):
        if domain not in _GENERIC_DOMAINS:
            yield "GB" if domain == "UK" else domain
    for match in _CURRENCY_CODE.finditer(text):
        code = match[1] or match[2]
        if code not in _AMBIGUOUS_CURRENCY_CODES and code in get_territory_currencies(code[:2]):
            yield code[:2]


def _has_iban_checksum(iban: str) -> bool:
    characters = iban[4:].replace(" ", "") + iban[:4]
    return int("".join(str(int(character, 36)) for character in characters)) % 97 == 1


@cache
def _load_territory_names() -> dict[str, str]:
    """Return the territory code for each normalized country name."""
    territories = set(get_global("territory_zones"))
    codes_by_name = {
        normalize_text(name): code
        for locale in _NAME_LOCALES
        for code, name in Locale.parse(locale).territories.items()
        if code.isalpha() and code in territories and normalize_text(name) not in _AMBIGUOUS_NAMES
    }
    return codes_by_name | _EXTRA_TERRITORY_NAMES


@cache
def _load_city_names() -> dict[str, str]:
    """Return the territory code for each city that names a time zone, outside the Americas.

    There, a number before a name is a house number.
    """
    return {
        normalize_text(zone.rpartition("/")[2]): code
        for zone, code in get_global("zone_territories").items()
        if zone.startswith(("Europe/", "Asia/", "Africa/"))
    }
