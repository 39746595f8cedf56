"""The Unicode normalization that page words and record values pass through before anything reads them."""

import re
import unicodedata
from functools import lru_cache

MINUS_SIGN = "\u2212"
DIGIT_GROUP_SPACE = "\u00a0"  # unlike a plain space, it is known to be inside a number

_MINUS_SIGNS = "\u2212\u02d7\u2796\ufe63\uff0d"
_OTHER_HYPHENS = "\u00ad\u2043"  # not in the category Pd; a soft hyphen on a page was drawn
_WAVE_DASHES = "\u301c\u3030"  # in the category Pd, but they are tildes
_JOINERS = "\u200c\u200d"
# Decomposition tags of glyph variants. `<compat>`, `<super>` and `<fraction>` would change ™, ² and ½.
_VARIANT_TAGS = ("<wide>", "<narrow>", "<small>", "<font>", "<initial>", "<medial>", "<final>", "<isolated>")
_LATIN_LIGATURES = "ﬀﬁﬂﬃﬄﬅﬆ"
_INVISIBLE_MARK = re.compile("[\u034f\ufe00-\ufe0f]")
# A joiner is part of the spelling only inside a word of an Arabic or Indic script.
_NONSPELLING_JOINER = re.compile(f"(?<![\u0620-\u0dff])[{_JOINERS}]|[{_JOINERS}](?![\u0620-\u0dff])")
_TYPOGRAPHIC_SPACE = re.compile("[\u1680\u2000-\u200a\u202f\u205f]")
_ATTACHED_MINUS_SIGN = re.compile(rf"(?<=\S){MINUS_SIGN}|{MINUS_SIGN}(?=\S)")
_GROUPED_NUMBER_OR_SPACE = re.compile(
    rf"(?P<number>(?<![\d.,])[1-9]\d{{0,2}}(?:{DIGIT_GROUP_SPACE}\d{{2,3}})+(?!\d))|{DIGIT_GROUP_SPACE}"
)


def normalize_unicode(text: str) -> str:
    """Replace the characters that have the same shape with one of them, and remove the invisible ones.

    The result is in NFC. Dashes become `-`, digits of any script become ASCII digits, and spaces become ` `.
    Full-width forms and ligatures are decomposed. `MINUS_SIGN` remains where it is a word of its own, because a hyphen
    there may be a separator, and `DIGIT_GROUP_SPACE` replaces a typographic space between digit groups.

    Args:
        text: A word, a line or a record value.
    """
    if text.isascii():
        return text
    text = "".join(map(_normalize_character, text))
    text = _NONSPELLING_JOINER.sub("", text)
    text = _ATTACHED_MINUS_SIGN.sub("-", text)
    return unicodedata.normalize("NFC", normalize_spaces(text))


def normalize_spaces(text: str) -> str:
    """Replace each typographic space with `DIGIT_GROUP_SPACE` or ` `.

    Args:
        text: Any text. Its character offsets are preserved.
    """
    text = _TYPOGRAPHIC_SPACE.sub(DIGIT_GROUP_SPACE, text)
    if DIGIT_GROUP_SPACE not in text:
        return text
    return _GROUPED_NUMBER_OR_SPACE.sub(lambda match: match["number"] or " ", text)


@lru_cache(maxsize=2**14)
def _normalize_character(character: str) -> str:
    if character.isascii() or character in _JOINERS:
        return character
    category = unicodedata.category(character)
    if character in _MINUS_SIGNS:
        return MINUS_SIGN
    if character in _OTHER_HYPHENS or (category == "Pd" and character not in _WAVE_DASHES):
        return "-"
    if category == "Cf" or _INVISIBLE_MARK.match(character):
        return ""
    if category == "Nd":
        return str(unicodedata.decimal(character))
    if character in _LATIN_LIGATURES or unicodedata.decomposition(character).startswith(_VARIANT_TAGS):
        return unicodedata.normalize("NFKC", character)
    return character
