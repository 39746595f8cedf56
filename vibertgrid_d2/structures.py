"""Core data structures (words, pages and extracted fields) and their geometry."""

import dataclasses
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from vibertgrid_d2.output_schema import DocumentResult, FieldResult, ReviewResult

Box = tuple[float, float, float, float]  # left, top, right, bottom
Quad = tuple[float, ...]  # x and y of four corners, clockwise from the top left of the text in its reading direction

# The values of a [word_count, field_count] label array.
POSITIVE = 1
NEGATIVE = 0
IGNORED = -1  # excluded from the losses and the word metrics

BACKGROUND = "O"  # in a words file, the label of a word that belongs to no field

UNREAD_TEXT = "\ufffd"  # the text of a line that OCR detected but could not read


class Word(NamedTuple):
    """A word and its position on a page.

    The reading order sets `phrase`, `row`, `block` and `joined`.

    Attributes:
        text: The characters of the word.
        quad: The x and y pixel coordinates of the four corners, clockwise from the top left of the text.
        labels: The field names that a labeled words file assigns to the word.
        phrase: Index of the word's phrase, which is a run of adjacent words on one text line.
        row: Index of the word's row, which groups the phrases at the same height.
        block: Index of the word's block, which groups vertically aligned phrases.
        joined: Whether the word follows the previous word without a space.
    """

    text: str
    quad: Quad
    labels: tuple[str, ...] = ()
    phrase: int = 0
    row: int = 0
    block: int = 0
    joined: bool = False

    @classmethod
    def from_box(cls, text: str, coordinates: Any, labels: tuple[str, ...] = ()) -> "Word":
        """Create a word from an axis-aligned box or from four corners.

        Args:
            text: The characters of the word.
            coordinates: Left, top, right and bottom, or four corners as eight numbers or as four (x, y) pairs.
            labels: The field names assigned to the word.

        Raises:
            ValueError: If `coordinates` is not 4 or 8 finite numbers.
        """
        numbers = tuple(np.asarray(coordinates, dtype=float).ravel().tolist())
        if len(numbers) == 4:
            left, right = sorted(numbers[0::2])
            top, bottom = sorted(numbers[1::2])
            numbers = (left, top, right, top, right, bottom, left, bottom)
        if len(numbers) != 8 or not all(map(math.isfinite, numbers)):
            raise ValueError(f"the box of {text!r} is not 4 or 8 finite numbers")
        # JSON input can contain an unpaired surrogate, which UTF-8 cannot encode.
        encodable_text = text.encode(errors="replace").decode()
        return cls(encodable_text, numbers, labels)

    @property
    def box(self) -> Box:
        """The axis-aligned bounding box of `quad`: left, top, right and bottom."""
        x_coordinates = self.quad[0::2]
        y_coordinates = self.quad[1::2]
        return min(x_coordinates), min(y_coordinates), max(x_coordinates), max(y_coordinates)


@dataclass(frozen=True)
class Page:
    """An upright page with square pixels, and its words in reading order.

    Attributes:
        number: The 1-based page number.
        width: Width of the upright page in pixels.
        height: Height of the upright page in pixels.
        words: The words in reading order, in the coordinates of the upright page.
        quarter_rotations: Number of counterclockwise 90-degree rotations that made the source page upright.
        exact_text: Whether the words come from a PDF's text layer, and so contain no OCR errors.
        image: [H, W, 3] uint8 RGB pixels. Smaller than the page if it was decoded only as network input.
        unread_line_count: Number of text lines that OCR detected but could not read.
        x_scale: The factor by which the width of the source page was resampled to make its pixels square.
        y_scale: The same factor for its height. Both apply before the rotation.
    """

    number: int
    width: int
    height: int
    words: Sequence[Word]
    quarter_rotations: int = 0
    exact_text: bool = False
    image: np.ndarray | None = dataclasses.field(default=None, repr=False, compare=False)
    unread_line_count: int = 0
    x_scale: float = 1.0
    y_scale: float = 1.0

    @property
    def is_resampled(self) -> bool:
        """Whether the source page has non-square pixels."""
        return (self.x_scale, self.y_scale) != (1, 1)

    def to_source_points(self, points: np.ndarray) -> np.ndarray:
        """Convert points to the coordinates of the source page, before it was resampled and rotated upright.

        Args:
            points: [..., 2] x and y coordinates on the upright page.
        """
        points = rotate_points_90(points, -self.quarter_rotations, self.width, self.height)
        if self.is_resampled:
            # Rounding removes the division's error, so that the page's corner maps to the exact source size.
            points = np.round(points / [self.x_scale, self.y_scale], 6)
        return points

    def to_source_box(self, box: Box) -> Box:
        """Convert a box to the coordinates of the source page, before it was resampled and rotated upright.

        Args:
            box: A box on the upright page.
        """
        (x0, y0), (x1, y1) = self.to_source_points(np.array([box[:2], box[2:]])).tolist()
        return min(x0, x1), min(y0, y1), max(x0, x1), max(y0, y1)


@dataclass(frozen=True)
class Field:
    """One extracted value of a field.

    Attributes:
        text: The text as printed, without its caption. The lexicon may have corrected it; see `text_as_read`.
        value: A `Decimal` for an amount, a `date` for a date, and the text otherwise. None if `text` is ambiguous or
            cannot be parsed.
        confidence: From 0 to 1. The probability that the field is correct if the model is calibrated, and otherwise
            the mean score of its words.
        page: The 1-based number of the page that contains the text.
        box: Left, top, right and bottom in the pixels of the source page. A PDF is measured at 150 dpi.
        reason: Why `value` is None. None if there is a value.
        text_as_read: The original text if the lexicon changed `text`, and otherwise None.
        accepted: Whether there is a `value` and `confidence` reaches the model's threshold. None if the model has no
            threshold.
        confidence_features: The inputs of the confidence calibration. Not serialized.
    """

    text: str
    value: Decimal | date | str | None
    confidence: float
    page: int
    box: Box
    reason: str | None = None
    text_as_read: str | None = None
    accepted: bool | None = None
    confidence_features: tuple[float, ...] = dataclasses.field(default=(), repr=False, compare=False)

    def to_json(self) -> FieldResult:
        """Return a JSON-serializable dict. `reason`, `text_as_read` and `accepted` are omitted if they are None."""
        result = FieldResult(
            text=self.text,
            value=None if self.value is None else str(self.value),
            confidence=round(self.confidence, 4),
            page=self.page,
            box=[round(coordinate) for coordinate in self.box],
        )
        if self.reason is not None:
            result["reason"] = self.reason
        if self.text_as_read is not None:
            result["text_as_read"] = self.text_as_read
        if self.accepted is not None:
            result["accepted"] = self.accepted
        return result


@dataclass(frozen=True)
class ReviewItem:
    """A reason for a person to check a document.

    Attributes:
        reason: `no_text`, `no_value`, `low_confidence` or `uncalibrated`.
        fields: The names of the affected fields. Empty if the reason concerns the whole document.
        message: An explanation for that person.
    """

    reason: str
    fields: list[str]
    message: str

    def to_json(self) -> ReviewResult:
        """Return a JSON-serializable dict."""
        return ReviewResult(reason=self.reason, fields=list(self.fields), message=self.message)


@dataclass(frozen=True)
class Document:
    """The extraction result for one document.

    Attributes:
        file: The path of the document, or None if the input was bytes or an array.
        pages: The number of pages.
        candidates: For each field name, the candidates of all pages, best first. Fields that were not found are
            absent.
        word_count: The number of words that were read, over all pages.
        review: The reasons to check the document. Empty if there is none.
        model: The name of the model directory, `@`, and the start of the checksum of its weights.
    """

    file: str | None
    pages: int
    candidates: dict[str, list[Field]]
    word_count: int = 0
    review: list[ReviewItem] = dataclasses.field(default_factory=list)
    model: str = ""

    @property
    def fields(self) -> dict[str, Field]:
        """The best candidate of each field that was found, by field name."""
        return {name: field_candidates[0] for name, field_candidates in self.candidates.items()}

    def to_json(self, candidates: bool = False) -> DocumentResult:
        """Return a JSON-serializable dict in the format of a line of `vibertgrid extract`.

        Args:
            candidates: Whether to list each field's other candidates under its `alternatives` key.
        """
        fields = {name: field.to_json() for name, field in self.fields.items()}
        if candidates:
            for name, field_candidates in self.candidates.items():
                fields[name]["alternatives"] = [field.to_json() for field in field_candidates[1:]]
        return {
            "file": self.file,
            "pages": self.pages,
            "model": self.model,
            "word_count": self.word_count,
            "fields": fields,
            "review": [item.to_json() for item in self.review],
        }


def stack_quads(words: Sequence[Word]) -> np.ndarray:
    """Stack the quads of words into one array.

    Args:
        words: N words.

    Returns:
        [N, 4, 2] corner coordinates.
    """
    return np.fromiter(chain.from_iterable([word.quad for word in words]), float).reshape(-1, 4, 2)


def replace_quads(words: Sequence[Word], quads: np.ndarray) -> list[Word]:
    """Return copies of words with new quads. The reading-order attributes are reset to their defaults.

    Args:
        words: N words.
        quads: [N, 4, 2] corner coordinates.
    """
    flat_quads = quads.reshape(-1, 8).tolist()
    return [Word(word.text, tuple(quad), word.labels) for word, quad in zip(words, flat_quads, strict=True)]


def merge_quads(first: Quad, last: Quad) -> Quad:
    """Return the quad that spans two quads on one text line.

    Args:
        first: The quad that supplies the left edge.
        last: The quad that supplies the right edge.
    """
    return first[:2] + last[2:6] + first[6:]


def quads_to_boxes(quads: np.ndarray) -> np.ndarray:
    """Compute the axis-aligned bounding box of each quad.

    Args:
        quads: [N, 4, 2] corner coordinates.

    Returns:
        [N, 4] left, top, right and bottom.
    """
    return np.concatenate([quads.min(1), quads.max(1)], axis=1)


def compute_enclosing_box(boxes: Iterable[Box]) -> Box:
    """Compute the smallest box that contains all the given boxes.

    Args:
        boxes: At least one box.
    """
    lefts, tops, rights, bottoms = zip(*boxes, strict=True)
    return min(lefts), min(tops), max(rights), max(bottoms)


def rotate_points_90(points: np.ndarray, quarter_rotations: int, width: float, height: float) -> np.ndarray:
    """Map points on an image to their coordinates after `np.rot90(image, quarter_rotations)`.

    Args:
        points: [..., 2] x and y coordinates.
        quarter_rotations: Number of counterclockwise 90-degree rotations. Negative values rotate clockwise.
        width: Image width before the rotation.
        height: Image height before the rotation.

    Returns:
        [..., 2] rotated coordinates.
    """
    for _ in range(quarter_rotations % 4):
        points = np.stack([points[..., 1], width - points[..., 0]], axis=-1)
        width, height = height, width
    return points
