"""Parsers for words files. The format is detected from the content."""

import math
import re
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from vibertgrid_d2.io.formats import azure, delimited, google, hocr, layout_xml, textract
from vibertgrid_d2.io.formats.common import (
    JsonObject,
    WordsByPage,
    check_word_count,
)
from vibertgrid_d2.io.page_words import PageWords
from vibertgrid_d2.utils import limits
from vibertgrid_d2.utils.errors import InputError, prefix_errors
from vibertgrid_d2.utils.file_io import decode_text, parse_json

_XML_ROOT_PATTERN = re.compile(r"<(?:[\w.-]{1,64}:)?(alto|PcGts)[\s>]")
_XML_PARSERS = {"alto": layout_xml.parse_alto, "PcGts": layout_xml.parse_page_xml}
# A test for one response and a parser for a list of them. Azure is last, because Google also has the key `pages`.
_JSON_FORMATS = (
    (textract.is_textract, textract.parse_textract),
    (google.is_document_ai, google.parse_document_ai),
    (google.is_vision, google.parse_vision),
    (azure.is_azure, azure.parse_azure),
)


def read_words_file(file: Path | bytes | None) -> WordsByPage:
    """Read a words file in any supported format.

    Args:
        file: The path or content of the file, or None if the document has no words file.

    Returns:
        The words by page number, which starts at 1. A file without pages counts as an empty first page.

    Raises:
        InputError: The file is unreadable, malformed or truncated, has an unknown format, or exceeds a size limit.
    """
    if file is None:
        return {}
    with prefix_errors(file if isinstance(file, Path) else "words"):
        byte_count = file.stat().st_size if isinstance(file, Path) else len(file)
        limits.check_limit(byte_count, limits.BYTES_PER_WORDS_FILE, "bytes in a words file")
        text = decode_text(file.read_bytes() if isinstance(file, Path) else file)
        try:
            words_by_page = _parse_words_text(text) or {1: PageWords([])}
            _validate_pages(words_by_page)
        except InputError:
            raise
        except KeyError as error:
            raise InputError(f"the words file is missing the key {error}") from error
        except (AttributeError, IndexError, OverflowError, RecursionError, TypeError, ValueError) as error:
            raise InputError(f"the words file is malformed: {error}") from error
    file_name = str(file) if isinstance(file, Path) else ""
    return {number: replace(page_words, file_name=file_name) for number, page_words in words_by_page.items()}


def _validate_pages(words_by_page: WordsByPage) -> None:
    limits.check_limit(len(words_by_page), limits.PAGES_PER_DOCUMENT, "pages")
    for page_number, page_words in words_by_page.items():
        if page_number < 1:
            raise InputError(f"page numbers must start at 1, got {page_number}")
        if page_words.size and not all(map(math.isfinite, page_words.size)):
            raise InputError(f"the size of page {page_number} is not finite")
        point_count = sum(word.quad[:2] == word.quad[4:6] for word in page_words.words if word.text.strip())
        if point_count > len(page_words.words) / 2:
            raise InputError(f"most word boxes of page {page_number} have no width and no height")


def _parse_words_text(text: str) -> WordsByPage:
    stripped_text = text.lstrip()
    if not stripped_text:
        raise InputError("the words file is empty")
    if text.endswith("\0\0"):  # an interrupted download or copy leaves these instead of the remaining content
        raise InputError("the words file ends with NUL characters, so it is probably truncated")
    if stripped_text.startswith(("{", "[")):
        return _parse_json_words(parse_json(text, convert_key=_normalize_key))
    if stripped_text.startswith("<"):
        return _parse_markup(stripped_text)
    return delimited.parse_delimited(text)


@lru_cache(maxsize=1024)
def _normalize_key(key: str) -> str:
    """Map `pageNumber` of a REST API, `page_number` of a Python SDK and `PageNumber` of a .NET SDK to one key."""
    return key.replace("_", "").lower()


def _parse_json_words(content: Any) -> WordsByPage:
    if isinstance(content, dict) and "words" in content:
        return _parse_word_list(content["words"])
    json_objects = content if isinstance(content, list) else [content]
    if all(isinstance(json_object, dict) for json_object in json_objects):
        if not json_objects or {"text", "box"} <= json_objects[0].keys():
            return _parse_word_list(json_objects)
        for is_format, parse in _JSON_FORMATS:
            if any(map(is_format, json_objects)):
                return parse(json_objects)
        if error := json_objects[0].get("error"):
            raise InputError(f"the OCR service reported an error: {error}")
    raise InputError(
        "unknown JSON format; expected output of Azure, Textract, Google Vision or Document AI, "
        "or a list of words with text and box"
    )


def _parse_word_list(json_words: list[JsonObject]) -> WordsByPage:
    word_lists: dict[int, list[JsonObject]] = {}
    for json_word in json_words:
        page_number = int(json_word.get("page", 1)) if isinstance(json_word, dict) else 1
        word_list = word_lists.setdefault(page_number, [])
        word_list.append(json_word)
        check_word_count(word_list)
    return {page_number: PageWords.from_word_list(word_list) for page_number, word_list in word_lists.items()}


def _parse_markup(text: str) -> WordsByPage:
    limits.check_limit(text.count("<"), limits.TAGS_PER_MARKUP_FILE, "tags in a words file")
    limits.check_limit(text.count("="), limits.ATTRIBUTES_PER_MARKUP_FILE, "attributes in a words file")
    if "<!ENTITY" in text:
        raise InputError("XML entity definitions are not allowed, because their expansion is unbounded")
    root_match = _XML_ROOT_PATTERN.search(text)
    return _XML_PARSERS[root_match[1]](text) if root_match else hocr.parse_hocr(text)
