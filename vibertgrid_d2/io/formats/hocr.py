"""Parser for hOCR."""

import re
from dataclasses import dataclass
from html.parser import HTMLParser

from vibertgrid_d2.io.formats.common import WordsByPage, check_word_count, set_text_angle
from vibertgrid_d2.io.page_words import PageWords
from vibertgrid_d2.structures import Word
from vibertgrid_d2.utils.errors import InputError

_TRACKED_TAGS = ("div", "span", "del")
_TEXT_CLASSES = {"ocrx_word", "ocr_word", "ocr_line", "ocrx_line", "ocr_header", "ocr_caption", "ocr_textfloat"}
_ALTERNATIVE_ID_PREFIXES = ("lstm_choices", "choice_", "timestep")  # Tesseract's, with `lstm_choice_mode`
_BOX_PATTERN = re.compile(r"\bbbox((?:\s+-?[\d.]+){4})")
_TEXT_ANGLE_PATTERN = re.compile(r"\btextangle\s+(-?[\d.]+)")


def parse_hocr(text: str) -> WordsByPage:
    """Return the words of an hOCR file by page number.

    Args:
        text: The content of the file.

    Raises:
        InputError: The markup is malformed or truncated, or has another format.
    """
    parser = _HocrParser()
    try:
        parser.feed(text)
    except AssertionError as error:  # how HTMLParser reports a malformed `<![` section
        raise InputError(f"not valid HTML: {error}") from error
    if not parser.pages:
        raise InputError("unknown markup format; expected hOCR, ALTO or PAGE XML")
    if parser.open_elements or parser.is_body_open:
        raise InputError("the hOCR is truncated")
    return dict(enumerate(parser.pages, start=1))


@dataclass(frozen=True, slots=True)
class _HocrElement:
    """An open element. It inherits from its parent, so that no step has to search the ancestors."""

    box: list[float] | None = None  # None unless the element is a word or a line
    first_word_index: int = 0  # the page's word count at the start tag
    text_chunks: list[str] | None = None  # of the innermost word or line; None if the text is to be discarded
    text_angle: float = 0.0


class _HocrParser(HTMLParser):
    """Parses hOCR as HTML, because it is often not well-formed XML."""

    def __init__(self) -> None:
        super().__init__()
        self.pages: list[PageWords] = []
        self.open_elements: list[_HocrElement] = []
        self.is_body_open = False

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "body":
            self.is_body_open = True
        if tag not in _TRACKED_TAGS:
            return
        attributes = {name: value or "" for name, value in attrs}
        classes = set(attributes.get("class", "").split())
        title = attributes.get("title", "")
        box_match = _BOX_PATTERN.search(title)
        box = [float(coordinate) for coordinate in box_match[1].split()] if box_match else None
        if "ocr_page" in classes:
            size = (box[2], box[3]) if box else None
            self.pages.append(PageWords([], size))
        elif "ocrx_word" in classes and box is None:
            line_number, _ = self.getpos()
            raise InputError(f"line {line_number}: an ocrx_word element has no bbox")
        if self.pages:
            is_alternative = tag == "del" or attributes.get("id", "").startswith(_ALTERNATIVE_ID_PREFIXES)
            self._open_element(box if classes & _TEXT_CLASSES else None, title, is_alternative)

    def _open_element(self, text_box: list[float] | None, title: str, is_alternative: bool) -> None:
        parent = self.open_elements[-1] if self.open_elements else _HocrElement()
        angle_match = _TEXT_ANGLE_PATTERN.search(title)
        text_angle = float(angle_match[1]) if angle_match else parent.text_angle
        text_chunks = None if is_alternative else parent.text_chunks
        if text_box:
            text_chunks = []
        self.open_elements.append(_HocrElement(text_box, len(self.pages[-1].words), text_chunks, text_angle))

    def handle_data(self, data: str) -> None:
        if data.isspace() and ("\n" in data or "\r" in data):  # indentation between character spans
            return
        if self.open_elements and self.open_elements[-1].text_chunks is not None:
            self.open_elements[-1].text_chunks.append(data)

    def handle_endtag(self, tag: str) -> None:
        if tag in ("body", "html"):
            self.is_body_open = False
        if tag not in _TRACKED_TAGS or not self.open_elements:
            return
        element = self.open_elements.pop()
        words = self.pages[-1].words
        has_nested_words = len(words) != element.first_word_index
        if element.box and not has_nested_words:  # a line is used only if it has no word elements
            word = Word.from_box("".join(element.text_chunks or []).strip(), element.box)
            words.append(set_text_angle(word, element.text_angle))
            check_word_count(words)
