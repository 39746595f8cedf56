"""Parser for the JSON output of Azure Read, Form Recognizer, Document Intelligence and Image Analysis."""

from vibertgrid_d2.io.formats.common import JsonObject, WordsByPage, check_word_count, collect_pages, merge_responses
from vibertgrid_d2.io.page_words import PageWords
from vibertgrid_d2.structures import Word
from vibertgrid_d2.utils.errors import InputError

_PAGE_LIST_KEYS = ("readresults", "recognitionresults", "pages")
_RESPONSE_KEYS = {*_PAGE_LIST_KEYS, "analyzeresult", "readresult", "recognitionresult", "lines"}
_UNSUCCESSFUL_STATUSES = ("notstarted", "running", "failed", "canceled")


def is_azure(response: JsonObject) -> bool:
    """Return whether `response` is an Azure response, its result, or one of its pages."""
    return bool(response.keys() & _RESPONSE_KEYS) or _get_status(response) in _UNSUCCESSFUL_STATUSES


def parse_azure(responses: list[JsonObject]) -> WordsByPage:
    """Return the words of Azure results by page number.

    Args:
        responses: Output of Read 2 or 3, Form Recognizer 2, Document Intelligence 3 or 4, or Image Analysis 4.

    Raises:
        InputError: An operation did not succeed, or its result omits the text.
    """
    return merge_responses([_parse_response(response) for response in responses])


def _get_status(response: JsonObject) -> str:
    return str(response.get("status")).lower()


def _parse_response(response: JsonObject) -> WordsByPage:
    if _get_status(response) in _UNSUCCESSFUL_STATUSES:
        raise InputError(f"the status of the Azure operation is {response['status']!r}, not 'succeeded'")
    result = response.get("analyzeresult") or response
    pages = _get_pages(result)
    words_by_page = collect_pages(
        (int(page.get("pagenumber") or page.get("page") or default_page_number), _parse_page(page))
        for default_page_number, page in enumerate(pages, start=1)
    )
    if result.get("readresults") and not any(page.get("lines") for page in pages):
        is_blank = all(page.get("lines") == [] for page in pages) and not result.get("documentresults")
        if not is_blank:
            raise InputError("the Form Recognizer result has no words; repeat the request with includeTextDetails=true")
    return words_by_page


def _get_pages(result: JsonObject) -> list[JsonObject]:
    for key in _PAGE_LIST_KEYS:
        if result.get(key) is not None:
            return result[key]
    if "lines" in result:  # Form Recognizer's SDK returns a list of pages
        return [result]
    if "recognitionresult" in result:
        return [result["recognitionresult"]]
    read_result = result["readresult"]  # Image Analysis
    if "pages" in read_result:  # its preview versions
        return read_result["pages"]
    lines = [line for block in read_result["blocks"] for line in block["lines"]]
    return [{"lines": lines, **result["metadata"]}]


def _parse_page(page: JsonObject) -> PageWords:
    json_words = page.get("words")
    if not json_words:
        json_words = [word for line in page.get("lines") or [] for word in line.get("words") or [line]]
    check_word_count(json_words)
    words = [_parse_word(json_word) for json_word in json_words]
    size = (float(page["width"]), float(page["height"])) if page.get("width") else None
    units_per_inch = 1 if page.get("unit") == "inch" else None
    return PageWords(words, size, units_per_inch)


def _parse_word(json_word: JsonObject) -> Word:
    text = json_word["content"] if "content" in json_word else json_word["text"]
    polygon = json_word.get("polygon") or json_word.get("boundingpolygon") or json_word.get("boundingbox")
    if not polygon:
        raise InputError(f"the word {text!r} has no polygon or boundingBox")
    coordinates = [(point["x"], point["y"]) if isinstance(point, dict) else point for point in polygon]
    return Word.from_box(text, coordinates)
