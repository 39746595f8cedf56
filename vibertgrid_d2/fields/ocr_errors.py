"""Handling of OCR confusions between digits and letters."""

import re
from collections.abc import Iterable
from functools import cache

from vibertgrid_d2.fields.conventions import FINDERS
from vibertgrid_d2.fields.currencies import get_currency_name_pattern
from vibertgrid_d2.fields.mention import Mention
from vibertgrid_d2.fields.text import has_digit

# Each letter that OCR outputs in error, with the digit that was printed.
OCR_CONFUSIONS = dict(zip("OoDQIl|SBGZ", "00001115862", strict=True))
# The inverse mapping, to the first letter that is listed for each digit.
CONFUSABLE_LETTER_BY_DIGIT = {digit: letter for letter, digit in reversed(OCR_CONFUSIONS.items())}

_MISREAD_REASON = "a digit seems to have been read as a letter"
_LETTER_TO_DIGIT_TABLE = str.maketrans(OCR_CONFUSIONS)
_CONFUSABLE_LETTER = f"[{''.join(OCR_CONFUSIONS)}]"
# The suffix of `9.00S` is a tax code, but `1,25O` is a misread 1,250.
_TAX_CODE = rf"(?<=[.,]\d\d)[SBZDG|]+(?![.,]?(?:\d|{_CONFUSABLE_LETTER}))"


def translate_letters_to_digits(text: str) -> str:
    """Replace each letter of `text` that is in `OCR_CONFUSIONS` with its digit. Character offsets are preserved."""
    return text.translate(_LETTER_TO_DIGIT_TABLE)


def find_mentions_in_ocr_text(text: str, kind: str) -> list[Mention]:
    """Find amounts or dates in text that may contain misread digits.

    Without this check, `l5.80` would parse as 5.80 and `4O.OO` as 4.

    Args:
        text: The OCR output.
        kind: `AMOUNT` or `DATE`.

    Returns:
        The mentions. One that would be longer if its confusable letters were digits has the longer span and no values.
    """
    mentions = list(FINDERS[kind](text))
    # Letters inside a valid mention, such as the currency `SGD`, are not errors.
    letter_offsets = _find_confusable_letter_offsets(text) - _get_covered_offsets(mentions)
    if not letter_offsets:
        return mentions

    characters = list(text)
    for offset in letter_offsets:
        characters[offset] = translate_letters_to_digits(text[offset])
    corrected_text = "".join(characters)

    misread_mentions = []
    for mention in FINDERS[kind](corrected_text):
        has_corrected_letter = not letter_offsets.isdisjoint(range(mention.start, mention.end))
        if has_corrected_letter and has_digit(text[mention.start : mention.end]):
            misread_mentions.append(Mention(mention.start, mention.end, {}, reason=_MISREAD_REASON))

    misread_offsets = _get_covered_offsets(misread_mentions)
    valid_mentions = [mention for mention in mentions if misread_offsets.isdisjoint(range(mention.start, mention.end))]
    return misread_mentions + valid_mentions


def _get_covered_offsets(mentions: Iterable[Mention]) -> set[int]:
    return {offset for mention in mentions for offset in range(mention.start, mention.end)}


def _find_confusable_letter_offsets(text: str) -> set[int]:
    offsets: set[int] = set()
    for match in _compile_confusable_letters_pattern().finditer(text):
        if match["letters"]:  # None for a tax code
            offsets.update(range(*match.span("letters")))
    return offsets


@cache
def _compile_confusable_letters_pattern() -> re.Pattern[str]:
    """Match a tax code, or confusable letters that are not part of a word. An adjacent currency name is allowed."""
    currency = f"(?:{get_currency_name_pattern()})?"
    letters = rf"(?<![^\W\d]){currency}(?P<letters>{_CONFUSABLE_LETTER}+)(?={currency}(?![^\W\d]))"
    return re.compile(f"{_TAX_CODE}|{letters}")
