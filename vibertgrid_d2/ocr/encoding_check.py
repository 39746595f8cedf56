"""OCR spot checks that decide whether the suspect glyphs of a PDF font declare the wrong characters."""

import unicodedata
from collections import defaultdict

import numpy as np
from rapidfuzz.distance import Levenshtein

from vibertgrid_d2.io.pdf_glyphs import is_invalid_character
from vibertgrid_d2.ocr.glyph_words import GlyphWord
from vibertgrid_d2.ocr.regions import OcrFunction, recognize_crops
from vibertgrid_d2.structures import UNREAD_TEXT, Word

_FontCharacter = tuple[int, str]

_MAX_CHARACTERS_PER_FONT = 6  # that are checked
_SAMPLES_PER_CHARACTER = 2
_MAX_SAMPLE_COUNT = 60
_MIN_WRONG_LETTER_COUNT = 3  # from which the whole font counts as misencoded
_OCR_CONFUSIONS = str.maketrans("oil|", "0111")


def find_misencoded_words(
    words: list[GlyphWord], glyphs: np.ndarray, image: np.ndarray, run_ocr: OcrFunction
) -> set[int]:
    """Return the indices of the words whose text differs from what is printed. OCR runs only if a glyph is suspect.

    Args:
        words: The visible words of a page.
        glyphs: [N] glyphs that `words` refer to.
        image: [H, W, 3] uint8 RGB rendering of the page.
        run_ocr: Returns the words of an image.
    """
    invalid_characters = set(filter(is_invalid_character, map(chr, set(glyphs["code_point"].tolist()))))
    if not invalid_characters and not glyphs["is_suspect"].any():
        return set()

    characters = list(zip(glyphs["font"].tolist(), map(chr, glyphs["code_point"].tolist()), strict=True))
    is_suspect = glyphs["is_suspect"].tolist()
    wrong_characters = set()
    suspect_words: dict[_FontCharacter, list[GlyphWord]] = defaultdict(list)
    for word in words:
        for index in word.glyph_indices:
            if characters[index][1] in invalid_characters:
                if is_suspect[index] or len(set(word.word.text)) > 1:  # on its own, it is a bullet or an icon
                    wrong_characters.add(characters[index])
            elif is_suspect[index]:
                suspect_words[characters[index]].append(word)
    samples = _select_samples(suspect_words)
    wrong_characters |= _find_misread_characters(samples, image, run_ocr)

    wrong_characters = _generalize_to_fonts(wrong_characters, set(characters), set(suspect_words) - set(samples))
    return {
        word_index
        for word_index, word in enumerate(words)
        if any(characters[index] in wrong_characters for index in word.glyph_indices)
    }


def _select_samples(suspect_words: dict[_FontCharacter, list[GlyphWord]]) -> dict[_FontCharacter, list[Word]]:
    """Return the longest words for some suspect characters of each font, digits first."""
    samples: dict[_FontCharacter, list[Word]] = {}
    character_counts: dict[int, int] = defaultdict(int)
    for font, character in sorted(suspect_words, key=lambda key: (not key[1].isdigit(), -len(suspect_words[key]))):
        if character_counts[font] < _MAX_CHARACTERS_PER_FONT and len(samples) < _MAX_SAMPLE_COUNT:
            character_counts[font] += 1
            words = dict.fromkeys(glyph_word.word for glyph_word in suspect_words[font, character])
            samples[font, character] = sorted(words, key=lambda word: -len(word.text))[:_SAMPLES_PER_CHARACTER]
    return samples


def _find_misread_characters(
    samples: dict[_FontCharacter, list[Word]], image: np.ndarray, run_ocr: OcrFunction
) -> set[_FontCharacter]:
    """Return the characters for which OCR reads something else in every sample that it can read."""
    words = list(dict.fromkeys(word for sample_words in samples.values() for word in sample_words))
    if not words:
        return set()
    ocr_texts = {}
    for word, ocr_words in zip(
        words, recognize_crops([_crop_word(image, word) for word in words], run_ocr), strict=True
    ):
        ocr_words.sort(key=lambda ocr_word: ocr_word.box)
        ocr_texts[word] = "".join(ocr_word.text for ocr_word in ocr_words if ocr_word.text != UNREAD_TEXT)
    misread_characters = set()
    for (font, character), sample_words in samples.items():
        mismatch_flags = [
            _is_replaced(character, word.text, ocr_texts[word]) for word in sample_words if ocr_texts[word]
        ]
        if mismatch_flags and all(mismatch_flags):
            misread_characters.add((font, character))
    return misread_characters


def _crop_word(image: np.ndarray, word: Word) -> np.ndarray:
    """Return the upright [h, w, 3] pixels of a word."""
    left, top, right, bottom = np.round(np.add(word.box, [-2, -2, 2, 2])).clip(0).astype(int)
    angle = np.arctan2(word.quad[3] - word.quad[1], word.quad[2] - word.quad[0])
    return np.rot90(image[top:bottom, left:right], round(angle / (np.pi / 2)))


def _normalize_for_ocr(text: str) -> str:
    """Remove the distinctions that OCR makes unreliably: case, accents, spaces and homoglyphs."""
    characters = unicodedata.normalize("NFKD", "".join(text.lower().split()))
    return "".join(c for c in characters if not unicodedata.combining(c)).translate(_OCR_CONFUSIONS)


def _is_replaced(character: str, text: str, ocr_text: str) -> bool:
    """Return whether `ocr_text` lacks an occurrence of `character` that `text` has."""
    text = _normalize_for_ocr(text)
    operations = Levenshtein.editops(text, _normalize_for_ocr(ocr_text))
    changed_characters = {text[operation.src_pos] for operation in operations if operation.tag != "insert"}
    return _normalize_for_ocr(character)[:1] in changed_characters


def _generalize_to_fonts(
    wrong_characters: set[_FontCharacter], characters: set[_FontCharacter], unchecked_characters: set[_FontCharacter]
) -> set[_FontCharacter]:
    """Add the characters that are likely to be wrong too, because the shape check does not find every error."""
    wrong_fonts = {font for font, _ in wrong_characters}
    digit_fonts = {font for font, character in wrong_characters if character.isdigit()}
    letter_fonts = [font for font, character in wrong_characters if not character.isdigit()]
    misencoded_fonts = {font for font in wrong_fonts if letter_fonts.count(font) >= _MIN_WRONG_LETTER_COUNT}
    return wrong_characters | {
        (font, character)
        for font, character in characters
        if font in misencoded_fonts
        or (font in digit_fonts and character.isdigit())
        or (font in wrong_fonts and (font, character) in unchecked_characters)
    }
