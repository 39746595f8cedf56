"""Simulation of scanning artifacts and OCR errors."""

import unicodedata
from collections import deque

import cv2
import numpy as np

from vibertgrid_d2.data.synth.render import POINTS_PER_INCH
from vibertgrid_d2.data.synth.rng import Rng
from vibertgrid_d2.structures import Word, compute_enclosing_box, replace_quads, stack_quads

_CHARACTER_SUBSTITUTIONS = dict(zip("0O1lI5S8B6e,.:icnu€-/", "O0lI1S5B8Gc.,;lemne~l", strict=True))
_OCR_ERROR_TYPES = "substitution|substitution|substitution|accent_loss|merge|deletion"


class ScanSimulator:
    """Simulates one scanner and one OCR engine for all pages of an invoice.

    Attributes:
        scale: Pixels per point.
        box_ascent: Extent of a word's box above the baseline, relative to the font size.
        box_descent: Extent of a word's box below the baseline, relative to the font size.
        jpeg_quality: Quality with which to encode the page images.
    """

    def __init__(self, rng: Rng) -> None:
        """Sample the scanner and OCR parameters.

        Args:
            rng: The invoice's random number generator.
        """
        self._rng = rng
        self.scale = rng.uniform(100, 150) / POINTS_PER_INCH
        self.box_ascent = rng.uniform(0.7, 1.05)
        self.box_descent = rng.uniform(0.05, 0.35)
        self.jpeg_quality = rng.randint(35, 85)
        self._is_grayscale = rng.bernoulli(0.7)
        self._has_rotated_boxes = rng.bernoulli(0.5)
        self._word_error_rate = rng.choice([0.005, 0.02, 0.06])

    def scan_page(self, image: np.ndarray, words: list[Word]) -> tuple[np.ndarray, list[Word]]:
        """Rotate, shrink, blur and add noise to a page, and add OCR errors to its words.

        Args:
            image: [H, W, 3] uint8 RGB rendering of the page.
            words: The page's words, in the pixel coordinates of `image`.

        Returns:
            The [H, W, 3] RGB or [H, W] grayscale uint8 image, and the words in its coordinates.
        """
        height, width = image.shape[:2]
        if self._is_grayscale:
            image = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
        angle_degrees = self._rng.triangular(-3, 3)
        zoom = self._rng.uniform(0.9, 0.97)
        affine_matrix = cv2.getRotationMatrix2D((width / 2, height / 2), angle_degrees, zoom)
        image = cv2.warpAffine(image, affine_matrix, (width, height), borderValue=(255, 255, 255))
        image = self._degrade_image(image)

        quads = stack_quads(words) @ affine_matrix[:, :2].T + affine_matrix[:, 2]
        words = replace_quads(words, quads)
        if not self._has_rotated_boxes:
            words = [Word.from_box(word.text, word.box, word.labels) for word in words]
        return image, self._add_ocr_errors(words)

    def _degrade_image(self, image: np.ndarray) -> np.ndarray:
        """Blur the image, reduce its contrast and add zero-mean uniform noise."""
        rng = self._rng
        blur_sigma = rng.uniform(0.2, 0.8)
        image = cv2.GaussianBlur(image, (3, 3), blur_sigma)
        black_level = rng.randint(0, 70)
        white_level = rng.randint(215, 255)
        noise = np.empty(image.shape, np.uint8)
        cv2.setRNGSeed(rng.getrandbits(31))
        cv2.randu(noise.reshape(len(noise), -1), 0, 255)
        noise_weight = rng.uniform(0, 0.1)
        contrast = (white_level - black_level) / 255
        return cv2.addWeighted(image, contrast, noise, noise_weight, black_level - 128 * noise_weight)

    def _add_ocr_errors(self, words: list[Word]) -> list[Word]:
        pending_words = deque(words)
        recognized_words = []
        while pending_words:
            word = pending_words.popleft()
            error_type = None
            if self._rng.bernoulli(self._word_error_rate):
                error_type = self._rng.sample_alternative(_OCR_ERROR_TYPES)
            if error_type == "deletion" and not word.labels:
                continue
            if error_type == "substitution":
                word = word._replace(text=self._substitute_character(word.text))
            elif error_type == "accent_loss":
                word = word._replace(text=_strip_accents(word.text))
            elif error_type == "merge" and pending_words and _can_merge(word, pending_words[0]):
                next_word = pending_words.popleft()
                # The merged word has an axis-aligned box even on a rotated page, unlike the result of `merge_quads`.
                box = compute_enclosing_box([word.box, next_word.box])
                word = Word.from_box(word.text + next_word.text, box, word.labels)
            recognized_words.append(word)
        return recognized_words

    def _substitute_character(self, text: str) -> str:
        index = self._rng.randrange(len(text))
        substitute = _CHARACTER_SUBSTITUTIONS.get(text[index], text[index])
        return text[:index] + substitute + text[index + 1 :]


def _strip_accents(text: str) -> str:
    decomposed_text = unicodedata.normalize("NFD", text)
    return "".join(character for character in decomposed_text if not unicodedata.combining(character))


def _can_merge(word: Word, next_word: Word) -> bool:
    """Return whether the words have the same labels and are adjacent on one line."""
    _, top, right, bottom = word.box
    next_left, next_top, _, _ = next_word.box
    distance = max(abs(next_left - right), abs(next_top - top))
    return word.labels == next_word.labels and distance < (bottom - top) / 2
