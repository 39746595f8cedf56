"""Parsers for the JSON output of Google Vision and Google Document AI."""

import base64

import numpy as np

from vibertgrid_d2.io.formats.common import (
    JsonObject,
    WordsByPage,
    check_word_count,
    collect_pages,
    merge_responses,
    set_text_angle,
)
from vibertgrid_d2.io.page_words import NORMALIZED_PAGE_SIZE, PageWords
from vibertgrid_d2.structures import Word, merge_quads, replace_quads, stack_quads
from vibertgrid_d2.utils.errors import InputError

_VISION_KEYS = {"responses", "textannotations", "fulltextannotation", "boundingpoly"}
_DOCUMENT_AI_PAGE_KEYS = {"dimension", "tokens", "layout"}
# Counterclockwise degrees by `Layout.Orientation`, which the Python client serializes as an integer.
_TEXT_ANGLES = {"PAGE_RIGHT": 270, "PAGE_DOWN": 180, "PAGE_LEFT": 90, 2: 270, 3: 180, 4: 90}
_DTYPES_BY_OPENCV_TYPE = {5: "<f4", 6: "<f8"}


def is_vision(response: JsonObject) -> bool:
    """Return whether `response` is a Vision response, its `fullTextAnnotation`, or one of its `textAnnotations`."""
    return bool(response.keys() & _VISION_KEYS) or "blocks" in _get_first_page(response)


def parse_vision(responses: list[JsonObject]) -> WordsByPage:
    """Return the words of Google Vision results by page number.

    Args:
        responses: Results of `images:annotate` or `files:annotate`, or a list of `textAnnotations`.

    Raises:
        InputError: A response contains an error.
    """
    if any("boundingpoly" in response for response in responses):
        return {1: _parse_annotations(responses)}
    return merge_responses([_parse_vision_response(response) for response in _flatten_responses(responses)])


def is_document_ai(response: JsonObject) -> bool:
    """Return whether `response` is a Document AI response or its `Document`."""
    document = response.get("document")
    first_page = _get_first_page(document if isinstance(document, dict) else response)
    return bool(first_page.keys() & _DOCUMENT_AI_PAGE_KEYS)


def parse_document_ai(responses: list[JsonObject]) -> WordsByPage:
    """Return the words of Google Document AI results by page number.

    Args:
        responses: One result, one result for each page, or all shards of a batch result.

    Raises:
        InputError: A result contains an error, or a shard is missing.
    """
    documents = [response.get("document") or response for response in responses]
    shard_count = int((documents[0].get("shardinfo") or {}).get("shardcount") or 1)
    if len(documents) < shard_count:
        raise InputError(
            f"the Document AI result is incomplete: it has {len(documents)} of {shard_count} shards; "
            "save all shards as a JSON list"
        )
    return merge_responses([_parse_document(document) for document in documents])


def _get_first_page(response: JsonObject) -> JsonObject:
    pages = response.get("pages")
    return pages[0] if pages and isinstance(pages, list) else {}


def _check_status(response: JsonObject, service_name: str) -> None:
    status = response.get("error") or {}  # a client library may serialize success as an empty status
    if status.get("code") or status.get("message"):
        raise InputError(f"{service_name} reported an error: {status.get('message') or status['code']}")


def _flatten_responses(responses: list[JsonObject]) -> list[JsonObject]:
    """Return one response for each page. A batch contains files, and a file contains pages."""
    page_responses = []
    for response in responses:
        _check_status(response, "Google Vision")
        page_responses += _flatten_responses(response["responses"]) if "responses" in response else [response]
    return page_responses


def _parse_vision_response(response: JsonObject) -> WordsByPage:
    first_page_number = int((response.get("context") or {}).get("pagenumber") or 1)
    pages = (response.get("fulltextannotation") or response).get("pages")
    if not pages:
        return {first_page_number: _parse_annotations(response.get("textannotations") or [])}
    return dict(enumerate(map(_parse_vision_page, pages), start=first_page_number))


def _parse_annotations(annotations: list[JsonObject]) -> PageWords:
    word_annotations = annotations[1:]  # the first annotation contains the text of the whole page
    check_word_count(word_annotations)
    words = [
        Word.from_box(annotation["description"], _parse_polygon(annotation["boundingpoly"]))
        for annotation in word_annotations
    ]
    return PageWords(words)


def _parse_vision_page(page: JsonObject) -> PageWords:
    page_size = (float(page["width"]), float(page["height"]))
    words: list[Word] = []
    for block in page.get("blocks") or []:
        for paragraph in block.get("paragraphs") or []:
            is_continuation = False
            for json_word in paragraph["words"]:
                symbols = json_word["symbols"]
                text = "".join(symbol["text"] for symbol in symbols)
                word = Word.from_box(text, _parse_polygon(json_word["boundingbox"], page_size))
                _append_word(words, word, is_continuation)
                is_continuation = (symbols[-1].get("property") or {}).get("detectedbreak") is None
    return PageWords(words, page_size)


def _append_word(words: list[Word], word: Word, is_continuation: bool) -> None:
    """Merge words with no break between them, because Google returns each punctuation mark as a separate word."""
    if is_continuation:
        previous_word = words.pop()
        word = Word(previous_word.text + word.text, merge_quads(previous_word.quad, word.quad))
    words.append(word)
    check_word_count(words)


def _parse_polygon(
    polygon: JsonObject, page_size: tuple[float, float] = NORMALIZED_PAGE_SIZE
) -> list[tuple[float, float]]:
    use_pixels = bool(polygon.get("vertices")) and not polygon.get("normalizedvertices")
    x_scale, y_scale = (1.0, 1.0) if use_pixels else page_size
    vertices = polygon["vertices"] if use_pixels else polygon["normalizedvertices"]
    # Google omits coordinates that are zero.
    return [(float(vertex.get("x", 0)) * x_scale, float(vertex.get("y", 0)) * y_scale) for vertex in vertices]


def _parse_document(document: JsonObject) -> WordsByPage:
    _check_status(document, "Document AI")
    return collect_pages(
        (int(page.get("pagenumber") or default_page_number), _parse_document_page(page, document.get("text") or ""))
        for default_page_number, page in enumerate(document["pages"], start=1)
    )


def _parse_document_page(page: JsonObject, document_text: str) -> PageWords:
    dimension = page.get("dimension")
    page_size = (float(dimension["width"]), float(dimension["height"])) if dimension else NORMALIZED_PAGE_SIZE
    words: list[Word] = []
    previous_end = None
    for token in page.get("tokens") or page.get("lines") or []:
        layout = token["layout"]
        spans = _parse_text_spans(layout, len(document_text))
        if not spans:
            continue
        text = "".join(document_text[start:end] for start, end in spans)
        word = Word.from_box(text.strip(), _parse_polygon(layout["boundingpoly"], page_size))
        if word.quad[:2] == word.box[:2]:  # otherwise the order of the corners already gives the direction
            word = set_text_angle(word, _TEXT_ANGLES.get(layout.get("orientation"), 0))
        _append_word(words, word, is_continuation=spans[0][0] == previous_end and not text[:1].isspace())
        previous_end = None if text[-1:].isspace() else spans[-1][1]
    return _invert_transforms(words, page_size, page.get("transforms") or [])


def _parse_text_spans(layout: JsonObject, text_length: int) -> list[tuple[int, int]]:
    segments = (layout.get("textanchor") or {}).get("textsegments") or []
    spans = [(int(segment.get("startindex", 0)), int(segment.get("endindex", 0))) for segment in segments]
    for start, end in spans:
        if not 0 <= start <= end <= text_length:
            raise InputError(
                f"the Document AI result is incomplete: a token spans offsets {start} to {end}, "
                f"but the text has {text_length} characters"
            )
    return spans


def _invert_transforms(words: list[Word], page_size: tuple[float, float], transforms: list[JsonObject]) -> PageWords:
    """Map words from the image that Document AI rotated and deskewed to the original image."""
    for transform in reversed(transforms):
        values = np.frombuffer(base64.b64decode(transform["data"]), _DTYPES_BY_OPENCV_TYPE[transform["type"]])
        affine_matrix = values.reshape(2, 3)
        inverse_matrix = np.linalg.inv(affine_matrix[:, :2]).T
        translation = affine_matrix[:, 2]
        words = replace_quads(words, (stack_quads(words) - translation) @ inverse_matrix)
        # The result omits the original size, but a rotation maps the center of one image to that of the other.
        center_x, center_y = (np.divide(page_size, 2) - translation) @ inverse_matrix
        page_size = (2 * center_x, 2 * center_y)
    return PageWords(words, page_size)
