"""Recognition of text line images with a CTC model."""

import re
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from vibertgrid_d2.ocr.line_detection import to_model_input

# In pixels of the model's input.
_LINE_HEIGHT = 48
_FRAME_WIDTH = 8  # the model emits at most one character for each frame
# The first pass scales a line to the first height, and removes the margins beyond the second.
# That saves 30% of the time.
_FIRST_PASS_SCALED_HEIGHT = 38  # at 44, accents on capitals are cut off
_FIRST_PASS_INPUT_HEIGHT = 32

_MIN_FIRST_PASS_PROBABILITY = 0.9  # a frame below it may be ambiguous, and then its word is recognized again
_REFINED_FRAMES_PER_CHARACTER = 2  # with fewer, narrow and repeated characters are dropped
_MAX_STRETCH = 1.5

# In line heights.
_MIN_FIRST_PASS_WIDTH = 1.5  # a shorter line has no margins to remove
_REFINEMENT_CONTEXT = 1.0  # on each side of a word
_SINGLE_CHARACTER_WIDTH = 0.9
_WORD_GAP_RANGE = (0.92, 1.25)  # bounds on the distance between character centers that separates words without a space

_WORD_GAP_PER_MEDIAN_DISTANCE = 1.75

_IDEOGRAPHS = "\u3000-\u303f\u4e00-\u9fff\uff00-\uffef"  # with CJK punctuation and full-width forms
_WORD_PATTERN = re.compile(rf"(?!\s)[{_IDEOGRAPHS}]|[^\s{_IDEOGRAPHS}]+")
_CHARACTER_DTYPE = np.dtype([("text", "U1"), ("center", float), ("probability", float)])


@dataclass(frozen=True)
class Transcript:
    """The characters of a line. Positions are distances from the left edge of its image, in line heights."""

    characters: np.ndarray  # [N] of `_CHARACTER_DTYPE`, from left to right
    ambiguous_positions: np.ndarray  # [M] centers of the frames that `refine_transcript` recognizes again

    @property
    def text(self) -> str:
        """The characters as a string."""
        return "".join(self.characters["text"].tolist())

    @property
    def confidence(self) -> float:
        """The mean probability of the characters, or 0 if there are none."""
        return float(self.characters["probability"].mean()) if len(self.characters) > 0 else 0.0

    def split_words(self) -> list[tuple[str, float, float]]:
        """Return the text, left edge and right edge of each word. Each ideograph is a word."""
        text = self.text
        centers = self.characters["center"].tolist()
        gap_indices = _find_gap_indices(centers)
        spans = [
            match.span()
            for start, end in zip([0, *gap_indices], [*gap_indices, len(text)], strict=True)
            for match in _WORD_PATTERN.finditer(text, start, end)
        ]
        pitches = [(centers[end - 1] - centers[start]) / (end - start - 1) for start, end in spans if end - start > 1]
        half_pitch = (sum(pitches) / len(pitches) if pitches else _SINGLE_CHARACTER_WIDTH) / 2
        edges = np.reshape([(centers[start], centers[end - 1]) for start, end in spans], (-1, 2))
        midpoints = (edges[:-1, 1] + edges[1:, 0]) / 2
        edges += [-half_pitch, half_pitch]
        edges[1:, 0] = np.maximum(edges[1:, 0], midpoints)
        edges[:-1, 1] = np.minimum(edges[:-1, 1], midpoints)
        word_texts = [text[start:end] for start, end in spans]
        return list(zip(word_texts, edges[:, 0].tolist(), edges[:, 1].tolist(), strict=True))


class LineRecognizer:
    """Recognizes lines in two passes: a fast one, and then the ambiguous words at full size. It is thread-safe."""

    def __init__(self, session: Any, has_variable_height: bool) -> None:
        """Wrap a model.

        Args:
            session: The onnxruntime session of one of RapidOCR's recognition models.
            has_variable_height: Whether it is from `convert_recognizer_graph`. If not, the first pass has the full size
                and is final.
        """
        self._session = session
        self._input_name = session.get_inputs()[0].name
        self._has_variable_height = has_variable_height
        characters = session.get_modelmeta().custom_metadata_map["character"].splitlines()
        self._alphabet = np.array(["", *characters, " "])  # class 0 is CTC's blank

    def recognize_line(self, image: np.ndarray) -> Transcript:
        """Run the first pass.

        Args:
            image: [H, W, 3] uint8 BGR pixels of one horizontal line.
        """
        height, width = image.shape[:2]
        return self._run_model(
            image, is_first_pass=self._has_variable_height and width >= _MIN_FIRST_PASS_WIDTH * height
        )

    def refine_transcript(self, image: np.ndarray, first_pass: Transcript) -> Transcript:
        """Run the second pass.

        Args:
            image: [H, W, 3] uint8 BGR pixels of one horizontal line.
            first_pass: Its result of `recognize_line`.
        """
        if len(first_pass.ambiguous_positions) == 0:
            return first_pass
        height, width = image.shape[:2]
        characters = first_pass.characters
        for left, right in _find_ambiguous_spans(first_pass, width / height):
            start = max(round((left - _REFINEMENT_CONTEXT) * height), 0)
            end = round((right + _REFINEMENT_CONTEXT) * height)
            is_replaced = (characters["center"] > left) & (characters["center"] < right)
            stretch = _compute_stretch(characters["center"][is_replaced])
            refined = self._run_model(image[:, start:end], is_first_pass=False, stretch=stretch).characters
            refined["center"] += start / height
            refined = refined[(refined["center"] > left) & (refined["center"] < right)]
            characters = np.concatenate([characters[~is_replaced], refined])
        characters = characters[characters["center"].argsort(kind="stable")]
        is_space = characters["text"] == " "  # both passes may emit the space at the edge of a span
        return Transcript(characters[~(is_space & np.r_[True, is_space[:-1]])], np.zeros(0))

    def _run_model(self, image: np.ndarray, is_first_pass: bool, stretch: float = 1) -> Transcript:
        aspect_ratio = image.shape[1] / image.shape[0]
        frame_count = max(round(aspect_ratio * stretch * _LINE_HEIGHT / _FRAME_WIDTH), 1)
        scaled_height, input_height = (
            (_FIRST_PASS_SCALED_HEIGHT, _FIRST_PASS_INPUT_HEIGHT) if is_first_pass else (_LINE_HEIGHT,) * 2
        )
        top = (scaled_height - input_height) // 2
        pixels = to_model_input(
            cv2.resize(image, (frame_count * _FRAME_WIDTH, scaled_height))[top : top + input_height]
        )
        if pixels.shape[3] < _LINE_HEIGHT:
            pixels = np.pad(pixels, [(0, 0), (0, 0), (0, 0), (0, _LINE_HEIGHT - pixels.shape[3])])
        class_probabilities = self._session.run(None, {self._input_name: pixels})[0][0]

        labels = class_probabilities.argmax(1)
        frames = np.empty(len(labels), _CHARACTER_DTYPE)
        frames["text"] = self._alphabet[labels]
        frames["center"] = np.minimum(np.arange(len(labels)) + 0.5, frame_count - 0.5) * aspect_ratio / frame_count
        frames["probability"] = class_probabilities[np.arange(len(labels)), labels]
        uncertain_indices = (
            np.flatnonzero(frames["probability"] < _MIN_FIRST_PASS_PROBABILITY).tolist() if is_first_pass else []
        )
        ambiguous_indices = [
            index for index in uncertain_indices if self._changes_text(labels, index, class_probabilities[index])
        ]
        return Transcript(frames[_is_emitted(labels)], frames["center"][ambiguous_indices])

    def _changes_text(self, labels: np.ndarray, index: int, probabilities: np.ndarray) -> bool:
        """Return whether the second best class of a frame changes more than a space or a character's position."""
        probabilities = probabilities.copy()
        probabilities[labels[index]] = 0
        window = labels[max(index - 1, 0) : index + 2]
        changed_window = window.copy()
        changed_window[min(index, 1)] = probabilities.argmax()
        return self._decode_without_spaces(window) != self._decode_without_spaces(changed_window)

    def _decode_without_spaces(self, labels: np.ndarray) -> str:
        return "".join(self._alphabet[labels[_is_emitted(labels)]].tolist()).replace(" ", "")


def _find_gap_indices(centers: list[float]) -> list[int]:
    """Return the indices of the characters that follow a wide gap, for which the model may emit no space."""
    if len(centers) < 2:
        return []
    distances = np.diff(centers).tolist()
    min_gap = np.clip(_WORD_GAP_PER_MEDIAN_DISTANCE * np.median(distances), *_WORD_GAP_RANGE)
    return [index for index, distance in enumerate(distances, start=1) if distance > min_gap]


def _is_emitted(labels: np.ndarray) -> np.ndarray:
    """Return the [T] mask of the frames that CTC decoding keeps: those that are neither blank nor repeated."""
    return (labels > 0) & (labels != np.r_[0, labels[:-1]])


def _find_ambiguous_spans(first_pass: Transcript, line_width: float) -> list[tuple[float, float]]:
    """Return the left and right edges of each run of ambiguous words. They are spaces, or the ends of the line."""
    characters = first_pass.characters
    is_boundary = (characters["text"] == " ") & (characters["probability"] >= _MIN_FIRST_PASS_PROBABILITY)
    boundaries = np.r_[0, characters["center"][is_boundary], line_width]
    is_ambiguous = np.histogram(first_pass.ambiguous_positions, boundaries)[0] > 0
    edges = boundaries[np.diff(is_ambiguous, prepend=False, append=False)].tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


def _compute_stretch(centers: np.ndarray) -> float:
    """Return the horizontal scale at which characters with the [N] `centers` have enough frames."""
    if len(centers) < 2 or centers[-1] == centers[0]:
        return 1
    frames_per_character = np.ptp(centers) / (len(centers) - 1) * _LINE_HEIGHT / _FRAME_WIDTH
    return float(np.clip(_REFINED_FRAMES_PER_CHARACTER / frames_per_character, 1, _MAX_STRETCH))
