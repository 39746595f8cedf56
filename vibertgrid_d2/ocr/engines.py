"""The OCR engine protocol and the built-in engine."""

import logging
import pkgutil
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple, Protocol

import cv2
import numpy as np

from vibertgrid_d2.io.glyph_detection import has_glyphs
from vibertgrid_d2.ocr.languages import fetch_model_file, find_recognition_model, to_logical_order
from vibertgrid_d2.ocr.line_detection import MAX_DETECTOR_SIDE, detect_lines, estimate_small_glyph_height
from vibertgrid_d2.ocr.line_recognition import Transcript
from vibertgrid_d2.ocr.models import OcrModels, load_models
from vibertgrid_d2.ocr.resampling import crop_around_quad
from vibertgrid_d2.ocr.unread_text import is_line_unread
from vibertgrid_d2.structures import UNREAD_TEXT, Word, replace_quads, rotate_points_90, stack_quads
from vibertgrid_d2.utils.errors import InputError
from vibertgrid_d2.utils.onnx_runtime import resolve_device

logger = logging.getLogger(__name__)

# Mean confidence is about 0.97 on upright receipts and about 0.7 on upside-down ones.
_MIN_UPRIGHT_CONFIDENCE = 0.9
_ORIENTATION_SAMPLE_SIZE = 6  # lines
_MIN_LINE_CONFIDENCE = 0.5  # the text of a line below it is discarded
_MAX_ASPECT_RATIO = 8  # a more elongated image is padded, or resizing would reduce its short side to zero
_MIN_VERTICAL_ASPECT_RATIO = 1.5  # height / width, above which a text line is vertical
_MAX_CROP_PIXEL_COUNT = 640 * 640  # an image up to this size may show a single glyph, so it is never treated as blank
_MIN_IMAGE_SIDE = 30

# A page is downscaled to MAX_DETECTOR_SIDE, unless it is elongated and its glyphs would become too small.
_MAX_ORDINARY_ELONGATION = 2
_MIN_RECOGNIZED_GLYPH_HEIGHT = 9  # pixels
_MAX_LONG_PAGE_WIDTH = 1400  # pixels; that of a downscaled A4 page


class OcrEngine(Protocol):
    """A callable that detects and recognizes the text of a page."""

    def __call__(self, image: np.ndarray, /) -> Sequence[Any]:
        """Recognize the text of one page, or of the stacked parts of a PDF page that its text layer lacks.

        Args:
            image: [H, W, 3] uint8 RGB pixels.

        Returns:
            Words or lines, each a `Word` or a `(text, box)` pair in pixel coordinates. A box given as four corners,
            clockwise from the top left of the text, also specifies the text's orientation.
        """


def get_engine_name(engine: OcrEngine) -> str:
    """Return the name of `engine`, which is a function or an instance, for error messages."""
    return getattr(engine, "__name__", type(engine).__name__)


def load_engine(name: str, language: str = "", device: str = "cpu") -> OcrEngine:
    """Import an OCR engine, and instantiate it if it is a class.

    Args:
        name: `module:attribute`, or empty for the built-in engine.
        language: VIBERTGRID.OCR_LANGUAGE. Only the built-in engine uses it.
        device: As for `BuiltInOcr`. Only the built-in engine uses it.

    Raises:
        InputError: `name` cannot be imported, or the model for `language` is unavailable.
    """
    if not name:
        return BuiltInOcr(language=language, device=device)
    try:
        engine = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"the OCR engine {name!r} cannot be loaded: {error}") from error
    return engine() if isinstance(engine, type) else engine


class _Line(NamedTuple):
    quad: np.ndarray  # [4, 2], clockwise from the top left
    image: np.ndarray  # [H, W, 3], rotated counterclockwise if the line is vertical
    is_vertical: bool
    transcript: Transcript


class BuiltInOcr:
    """Detection and recognition with RapidOCR's models, on a page in any of the four orientations."""

    def __init__(self, return_lines: bool = False, language: str = "", device: str = "cpu") -> None:
        """Configure the engine, and download the model for `language` if necessary. Models are loaded on first use.

        Args:
            return_lines: Return every line that has a text, regardless of its confidence, instead of words.
            language: The script or language, as for VIBERTGRID.OCR_LANGUAGE.
            device: `cpu`, `cuda` or `cuda:INDEX`. The CPU is used if onnxruntime cannot use the GPU.

        Raises:
            InputError: `language` is invalid, or its model cannot be downloaded.
        """
        self._return_lines = return_lines
        self._device = device
        model = find_recognition_model(language)
        self._recognizer_path = fetch_model_file(model) if model else None

    @cached_property
    def _models(self) -> OcrModels:
        return load_models(self._recognizer_path, resolve_device(self._device))

    def __call__(self, image: np.ndarray) -> list[Word]:
        """Recognize the text of a page in any of the four orientations.

        Args:
            image: [H, W, 3] uint8 RGB pixels.

        Returns:
            Words or lines in the coordinates of `image`, and a word with the text `UNREAD_TEXT` for each line of which
            most glyphs were not recognized.
        """
        if image.shape[0] * image.shape[1] > _MAX_CROP_PIXEL_COUNT and not has_glyphs(image):
            return []
        if self._models.uses_gpu:
            try:
                return self._read_page(image)
            except Exception as error:  # onnxruntime's exceptions have no common base class
                logger.warning("OCR failed on the GPU, and continues on the CPU: %s", error)
                self._models = load_models(self._recognizer_path, self._device, has_gpu_failed=True)
        return self._read_page(image)

    def _read_page(self, image: np.ndarray) -> list[Word]:
        bgr_image = cv2.cvtColor(image, cv2.COLOR_RGB2BGR)
        lines = self._recognize_lines(bgr_image)
        quarter_rotations = self._estimate_quarter_rotations(lines)
        if quarter_rotations:
            bgr_image = np.ascontiguousarray(np.rot90(bgr_image, quarter_rotations))
            lines = self._recognize_lines(bgr_image)
        words = list(chain.from_iterable(self._map_concurrently(self._read_words, lines)))
        height, width = bgr_image.shape[:2]
        return replace_quads(words, rotate_points_90(stack_quads(words), -quarter_rotations, width, height))

    def _recognize_lines(self, image: np.ndarray) -> list[_Line]:
        """Detect the lines of a BGR image, and run the recognizer's first pass on them."""
        image = _pad_to_max_aspect_ratio(image)
        resized_image = _resize_within_bounds(image)
        scales = np.divide(image.shape[1::-1], resized_image.shape[1::-1])

        def recognize_quad(quad: np.ndarray) -> _Line:
            line_image = _warp_quad(resized_image, quad)
            is_vertical = line_image.shape[0] >= _MIN_VERTICAL_ASPECT_RATIO * line_image.shape[1]
            line_image = np.rot90(line_image, int(is_vertical))
            return _Line(quad * scales, line_image, is_vertical, self._models.recognizer.recognize_line(line_image))

        return self._map_concurrently(recognize_quad, detect_lines(self._models.detector, resized_image))

    def _estimate_quarter_rotations(self, lines: Sequence[_Line]) -> int:
        """Return the number of counterclockwise rotations that make the page of `lines` upright."""
        accepted_lines = [line for line in lines if self._is_accepted(line.transcript)]
        if not accepted_lines:
            return 0
        text_lengths = [len(line.transcript.text) for line in accepted_lines]
        is_vertical = bool(np.average([line.is_vertical for line in accepted_lines], weights=text_lengths) > 0.5)
        if _compute_mean_confidence([line.transcript for line in accepted_lines]) >= _MIN_UPRIGHT_CONFIDENCE:
            return int(is_vertical)

        sample = [line for line in lines if line.is_vertical == is_vertical]
        sample = sorted(sample, key=lambda line: -len(line.transcript.text))[:_ORIENTATION_SAMPLE_SIZE]
        inverted_transcripts = self._map_concurrently(
            self._models.recognizer.recognize_line, [np.rot90(line.image, 2) for line in sample]
        )
        confidence = _compute_mean_confidence([line.transcript for line in sample])
        is_inverted = _compute_mean_confidence(inverted_transcripts) > confidence
        return int(is_vertical) + (2 if is_inverted else 0)

    def _read_words(self, line: _Line) -> list[Word]:
        transcript = self._models.recognizer.refine_transcript(line.image, line.transcript)
        text = transcript.text if self._is_accepted(transcript) else ""
        words = []
        if text:
            words = [Word.from_box(text, line.quad)] if self._return_lines else _locate_words(line, transcript)
        if is_line_unread(line.image, text):
            words.append(Word.from_box(UNREAD_TEXT, line.quad))
        return words

    def _is_accepted(self, transcript: Transcript) -> bool:
        return bool(transcript.text.strip()) and (self._return_lines or transcript.confidence >= _MIN_LINE_CONFIDENCE)

    def _map_concurrently[T](self, function: Callable[[Any], T], items: Sequence[Any] | np.ndarray) -> list[T]:
        """Apply `function` to `items`. The calling thread takes part, as a worker's CPU time limit applies to it."""
        results: dict[int, T] = {}
        indices = iter(range(len(items)))  # shared by the threads

        def process_items() -> None:
            for index in indices:
                results[index] = function(items[index])

        thread_count = self._models.thread_count
        with ThreadPoolExecutor(thread_count) as executor:
            futures = [executor.submit(process_items) for _ in range(min(thread_count, len(items)) - 1)]
            process_items()
            for future in futures:
                future.result()
        return [results[index] for index in range(len(items))]


def _compute_mean_confidence(transcripts: Sequence[Transcript]) -> float:
    """Return the mean probability of all characters, or 0 if there are none."""
    character_count = sum(len(transcript.text) for transcript in transcripts)
    return sum(transcript.confidence * len(transcript.text) for transcript in transcripts) / max(character_count, 1)


def _warp_quad(image: np.ndarray, quad: np.ndarray) -> np.ndarray:
    """Return the [h, w, 3] rectified pixels of the [4, 2] `quad`."""
    image, quad = crop_around_quad(image, quad)
    top, right, bottom, left = np.linalg.norm(quad - quad[[1, 2, 3, 0]], axis=1).tolist()
    width = round(max(top, bottom, 1))
    height = round(max(left, right, 1))
    corners = np.array([[0, 0], [width, 0], [width, height], [0, height]], np.float32)
    transform = cv2.getPerspectiveTransform(quad, corners)
    return cv2.warpPerspective(
        image, transform, (width, height), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE
    )


def _locate_words(line: _Line, transcript: Transcript) -> list[Word]:
    """Return the words of `transcript`, each with its part of the line's quad."""
    corner_offset = int(line.is_vertical)
    top_left, top_right, bottom_right, bottom_left = np.roll(line.quad, -corner_offset, 0)
    starts = np.array([top_left, top_left, bottom_left, bottom_left])
    ends = np.array([top_right, top_right, bottom_right, bottom_right])
    height, width = line.image.shape[:2]
    words = []
    for text, left, right in transcript.split_words():
        fractions = (np.array([[left], [right], [right], [left]]) * (height / width)).clip(0, 1)
        quad = np.roll(starts + fractions * (ends - starts), corner_offset, 0)
        words.append(Word.from_box(to_logical_order(text), quad))
    return words


def _resize_within_bounds(image: np.ndarray) -> np.ndarray:
    short_side, long_side = sorted(image.shape[:2])
    scale = max(min(_compute_max_side(image) / long_side, 1), _MIN_IMAGE_SIDE / short_side)
    return image if scale == 1 else cv2.resize(image, None, fx=scale, fy=scale)


def _pad_to_max_aspect_ratio(image: np.ndarray) -> np.ndarray:
    height, width = image.shape[:2]
    min_side = min(max(height, width), MAX_DETECTOR_SIDE) // _MAX_ASPECT_RATIO
    bottom_padding = max(min_side - height, 0)
    right_padding = max(min_side - width, 0)
    return cv2.copyMakeBorder(image, 0, bottom_padding, 0, right_padding, cv2.BORDER_CONSTANT, value=(255, 255, 255))


def _compute_max_side(image: np.ndarray) -> float:
    """Return the length in pixels to which the longer side is downscaled for detection and recognition."""
    short_side, long_side = sorted(image.shape[:2])
    if long_side <= max(MAX_DETECTOR_SIDE, _MAX_ORDINARY_ELONGATION * short_side):
        return MAX_DETECTOR_SIDE
    downscaled_glyph_height = estimate_small_glyph_height(image) * MAX_DETECTOR_SIDE / long_side
    if downscaled_glyph_height >= _MIN_RECOGNIZED_GLYPH_HEIGHT and long_side <= _MAX_ASPECT_RATIO * short_side:
        return MAX_DETECTOR_SIDE
    return long_side * min(_MAX_LONG_PAGE_WIDTH / short_side, 1)
