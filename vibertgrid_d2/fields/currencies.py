"""Regular expressions for the currency next to an amount."""

import re
import unicodedata
from collections.abc import Iterable
from functools import cache
from itertools import groupby

from babel.numbers import list_currencies

_CURRENCY_BLOCK_END = 0x2100  # exclusive bound of the code points that are searched for currency symbols
CURRENCY_SYMBOLS = "".join(
    character for character in map(chr, range(_CURRENCY_BLOCK_END)) if unicodedata.category(character) == "Sc"
)
_ABBREVIATIONS = ("RM", "RMB", "Rs", "Rp", "kr", "Fr", "Frs", "SFr", "zł", "Kč", "Ft", "lei", "Euros", "Euro", "Eur")
# The other symbols of the CLDR, without a final period. Collecting them at run time would load every locale, which
# takes a second. A test compares this list with Babel's.
_LOCAL_SYMBOLS = (
    "Afl|Ar|B/|Br|Bs|Bs.S|CF|CFA|CFP|CFPF|Cf|Cg|D|DA|DT|Db|Dkr|E|ECU|Esc|F|F CFA|FB|FBu|FC|FCFA|FCFP|FG|Fdj|G|Gs|Ikr|K|"
    "KM|Kg|Ksh|Kz|Kčs|L|LS|Le|Lekë|Ls|M|MK|MTn|NAf|NIS|Nfk|Nkr|Nu|P|Q|R|RF|Rf|S|S/|SR|TSh|UM|UP|USh|VT|ZiG|den|din|kn|"
    "mk|soʻm|öS|Vẽj|Δρχ|КМ|Кч|ЛСЛ|ТМТ|Тл|ден|дин|зл|крб|лв|р|сом|сўм|щ.д|ל״י|أ.م|ج.س|ج.م|د.أ|د.إ|د.ب|د.ت|د.ج|د.س|د.ع|"
    "د.ك|د.ل|د.م|ر|ر.إ|ر.س|ر.ع|ر.ق|ر.ي|ریال|فرانک CFA|ل.س|ل.ل|ރ|नेरू|රු|සිෆ්එ|ብር|元|ƒ|"
    "TL|руб|грн|円|원"  # common in print, but not in the CLDR
)
_WORD_START = r"(?<![^\W\d])"
_WORD_END = r"(?![^\W\d])"


def has_currency(text: str) -> bool:
    """Return whether `text` contains a currency symbol, code or abbreviation."""
    return _compile_currency_pattern().search(text) is not None


@cache
def get_currency_name_pattern() -> str:
    """Return the currency codes and abbreviations as an ungrouped regular expression alternation."""
    names = {*list_currencies(), *_ABBREVIATIONS, *map(str.upper, _ABBREVIATIONS)}
    return _build_alternation(names)


def build_currency_pattern() -> str:
    """Return a regular expression for a currency that is recognizable on its own."""
    symbol = rf"(?:{_WORD_START}(?:US|[ACSR]|AU|CA|HK|NZ))?[{CURRENCY_SYMBOLS}]"
    name = rf"{_WORD_START}(?:{get_currency_name_pattern()}){_WORD_END}\.?"
    return f"(?:{symbol}|{name})"


def build_any_currency_pattern() -> str:
    """Return a regular expression that also matches symbols such as `R` and `S/`, which have other meanings too.

    It is for the text between a number and its sign.
    """
    local_symbols = _build_alternation(_LOCAL_SYMBOLS.split("|"))
    qualified_symbol = rf"(?:{_WORD_START}[A-Z][A-Za-z]{{0,2}})?[{CURRENCY_SYMBOLS}](?: ?[A-Z]{{1,2}}{_WORD_END})??"
    name = rf"{_WORD_START}(?:{get_currency_name_pattern()}|{local_symbols}){_WORD_END}\.?"
    return f"(?:{qualified_symbol}|{name})"


def _build_alternation(texts: Iterable[str]) -> str:
    """Match any of `texts`, a longer one before its prefix. They are grouped, because `re` tries each alternative."""
    return "|".join(
        f"{re.escape(initial)}(?:{'|'.join(re.escape(text[1:]) for text in group)})"
        for initial, group in groupby(sorted(texts, reverse=True), key=lambda text: text[0])
    )


@cache
def _compile_currency_pattern() -> re.Pattern[str]:
    return re.compile(build_currency_pattern())
