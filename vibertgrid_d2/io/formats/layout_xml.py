"""Parsers for ALTO and PAGE XML."""

import unicodedata
from xml.etree.ElementTree import Element, ParseError, TreeBuilder

import numpy as np
from defusedxml.ElementTree import DefusedXMLParser

from vibertgrid_d2.io.formats.common import WordsByPage, check_word_count, infer_text_angle, set_text_angle
from vibertgrid_d2.io.page_words import PageWords
from vibertgrid_d2.structures import Word, compute_enclosing_box
from vibertgrid_d2.utils import limits
from vibertgrid_d2.utils.errors import InputError

_ALTO_UNITS_PER_INCH = {"mm10": 254, "inch1200": 1200}


def parse_alto(text: str) -> WordsByPage:
    """Return the words of an ALTO file by page number.

    Args:
        text: The content of the file, without leading whitespace.

    Raises:
        InputError: The XML is malformed or truncated.
    """
    root = _parse_xml(text)
    units_per_inch = _ALTO_UNITS_PER_INCH.get(root.findtext(".//MeasurementUnit", "").strip())
    pages: list[PageWords] = []
    text_angle = 0.0
    for element in root.iter():
        if element.tag == "Page":
            size = (float(element.get("WIDTH", 0)), float(element.get("HEIGHT", 0)))
            pages.append(PageWords([], size, units_per_inch))
        elif element.tag == "TextBlock":
            text_angle = float(element.get("ROTATION", 0))
        elif element.tag == "String":
            word = Word.from_box(element.attrib["CONTENT"], _parse_alto_box(element))
            pages[-1].words.append(set_text_angle(word, text_angle))
        elif element.tag == "HYP" and pages[-1].words:
            words = pages[-1].words
            words[-1] = set_text_angle(_append_hyphen(words[-1], element), text_angle)
    return dict(enumerate(map(infer_text_angle, pages), start=1))


def parse_page_xml(text: str) -> WordsByPage:
    """Return the words of a PAGE XML file by page number. A line is used only if it has no words with text.

    Args:
        text: The content of the file, without leading whitespace.

    Raises:
        InputError: The XML is malformed or truncated.
    """
    pages: list[PageWords] = []
    page_angle = 0.0
    text_angle = 0.0
    for element in _parse_xml(text).iter():
        if element.tag == "Page":
            pages.append(PageWords([], (float(element.get("imageWidth", 0)), float(element.get("imageHeight", 0)))))
            page_angle = float(element.get("orientation", 0))
            text_angle = page_angle
        elif element.tag == "TextRegion":
            text_angle = float(element.get("orientation", page_angle))
        elif element.tag == "TextLine":
            words = _parse_text_elements(element.findall("Word")) or _parse_text_elements([element])
            line_angle = _get_vertical_baseline_angle(element) or text_angle
            pages[-1].words.extend(set_text_angle(word, line_angle) for word in words)
            check_word_count(pages[-1].words)
    return dict(enumerate(map(infer_text_angle, pages), start=1))


class _LayoutTreeBuilder(TreeBuilder):
    """Builds a tree without namespaces, and stops at the first page that has too many words."""

    _word_count = 0

    def start(self, tag: str, attributes: dict[str, str]) -> Element:
        local_name = _strip_namespace(tag)
        if local_name == "Page":
            self._word_count = 0
        elif local_name in ("String", "Word"):
            self._word_count += 1
            limits.check_limit(self._word_count, limits.WORDS_PER_PAGE, "words on a page")
        return super().start(local_name, attributes)

    def end(self, tag: str) -> Element:
        return super().end(_strip_namespace(tag))


def _strip_namespace(tag: str) -> str:
    return tag.rpartition("}")[2]


def _parse_xml(text: str) -> Element:
    parser = DefusedXMLParser(target=_LayoutTreeBuilder())
    try:
        parser.feed(text)
    except ParseError as error:
        raise InputError(f"not valid XML: {error}") from error
    try:
        return parser.close()
    except ParseError as error:
        raise InputError(f"not valid XML: the file is truncated: {error}") from error


def _parse_alto_box(element: Element) -> tuple[float, float, float, float]:
    left = float(element.attrib["HPOS"])
    top = float(element.attrib["VPOS"])
    return left, top, left + float(element.attrib["WIDTH"]), top + float(element.attrib["HEIGHT"])


def _append_hyphen(word: Word, hyphen_element: Element) -> Word:
    """Return `word` with the hyphen that ends its line, in an upright box."""
    hyphen = hyphen_element.get("CONTENT", "")
    if len(hyphen) != 1 or unicodedata.category(hyphen) != "Pd":  # such as a soft hyphen or a not sign
        hyphen = "-"
    box = word.box
    if {"HPOS", "WIDTH"} <= hyphen_element.attrib.keys():
        left = float(hyphen_element.attrib["HPOS"])
        right = left + float(hyphen_element.attrib["WIDTH"])
        box = compute_enclosing_box([box, (left, box[1], right, box[3])])
    return Word.from_box(word.text.removesuffix(hyphen) + hyphen, box)


def _parse_text_elements(elements: list[Element]) -> list[Word]:
    """Return a word for each `Word` or `TextLine` element that has text."""
    words = []
    for element in elements:
        # The alternative with the lowest index is the main text.
        main_text = min(element.findall("TextEquiv"), key=lambda child: int(child.get("index", 0)), default=None)
        text = "" if main_text is None else main_text.findtext("Unicode") or main_text.findtext("PlainText", "")
        if text.strip():
            words.append(Word.from_box(text.strip(), _parse_outline(element)))
    return words


def _parse_outline(element: Element) -> list[float]:
    """Return the bounding box of an element's polygon, whose first vertex and winding order are arbitrary."""
    coordinates = element.find("Coords")
    if coordinates is None:
        raise InputError(f"the {element.tag} element {element.get('id', '')!r} has no Coords")
    vertices = _parse_points(coordinates)
    return [*vertices.min(0), *vertices.max(0)]


def _get_vertical_baseline_angle(line: Element) -> float | None:
    """Return 90 if the baseline of a `TextLine` runs upward, 270 if it runs downward, and otherwise None."""
    baseline = line.find("Baseline")
    points = np.empty((0, 2)) if baseline is None else _parse_points(baseline)
    if len(points) < 2:
        return None
    x_step, y_step = points[-1] - points[0]
    if abs(y_step) <= abs(x_step):
        return None
    return 90 if y_step < 0 else 270


def _parse_points(element: Element) -> np.ndarray:
    """Return the [N, 2] points of a `Coords` or `Baseline` element."""
    points = [point.split(",") for point in element.get("points", "").split()]
    points = points or [[point.attrib["x"], point.attrib["y"]] for point in element]  # the schemas before 2013
    return np.array(points, dtype=float).reshape(-1, 2)
