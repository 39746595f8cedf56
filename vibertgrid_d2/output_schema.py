"""The JSON schema of extraction results, shared by the output files and the HTTP server."""

from typing import NotRequired, TypedDict, final

# FastAPI publishes these class names and docstrings in /openapi.json.


class FieldResult(TypedDict):
    """One extracted field.

    Attributes:
        text: The printed text, without its caption.
        value: A decimal for an amount, an ISO date for a date, and otherwise the text; null if parsing failed.
        confidence: From 0 to 1.
        page: The page number, starting at 1.
        box: Four integers: left, top, right and bottom, in pixels of the input page.
        reason: Why `value` is null.
        text_as_read: The original text, if the lexicon corrected `text`.
        accepted: Whether `value` is set and `confidence` reaches the model's threshold, if the model has one.
        alternatives: The other candidates, best first, if they were requested.
    """

    text: str
    value: str | None
    confidence: float
    page: int
    box: list[int]
    reason: NotRequired[str]
    text_as_read: NotRequired[str]
    accepted: NotRequired[bool]
    alternatives: NotRequired[list["FieldResult"]]


class ReviewResult(TypedDict):
    """A reason for a person to check a document.

    Attributes:
        reason: no_text, no_value, low_confidence or uncalibrated.
        fields: The names of the affected fields. Empty if the reason concerns the whole document.
        message: An explanation for that person.
    """

    reason: str
    fields: list[str]
    message: str


@final
class DocumentResult(TypedDict):
    """The fields extracted from one document.

    Attributes:
        file: The path or file name of the document, if it has one.
        pages: The page count.
        model: The name of the model directory, @, and the start of the checksum of its weights.
        word_count: The number of words that were read, over all pages.
        fields: The results by field name. A field that was not found is omitted.
        review: The reasons to check the document. Empty if there is none.
    """

    file: str | None
    pages: int
    model: str
    word_count: int
    fields: dict[str, FieldResult]
    review: list[ReviewResult]


@final
class ErrorResponse(TypedDict):
    """A document that could not be processed, or a rejected HTTP request.

    Attributes:
        file: The path or file name of the document. Omitted if the error concerns the request as a whole.
        error: The error message.
    """

    file: NotRequired[str | None]
    error: str


ExtractionResult = DocumentResult | ErrorResponse
