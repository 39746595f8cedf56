"""The input words of one page, and conversion of their coordinates to pixels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from vibertgrid_d2.io.exif_boxes import get_stored_size, has_exif_transform, select_by_foreground, to_displayed_quads
from vibertgrid_d2.io.glyph_detection import has_glyphs
from vibertgrid_d2.io.image import Raster
from vibertgrid_d2.structures import Word, quads_to_boxes, replace_quads, stack_quads
from vibertgrid_d2.utils.errors import InputError

NORMALIZED_PAGE_SIZE = (1.0, 1.0)
_MAX_NORMALIZED_COORDINATE = 1.05
_MAX_OUT_OF_BOUNDS_FRACTION = 0.5
_MAX_COORDINATE = 10**12  # pixels; prevents overflow in later arithmetic
# Bounds on the absolute log ratio of two aspect ratios.
_MAX_MATCHING_ASPECT_ERROR = 0.02
_MIN_MISMATCHED_ASPECT_ERROR = 0.1
_MIN_TEXT_CONTRAST = 64  # gray levels


@dataclass(frozen=True)
class PageWords:
    """The words of one page, in the coordinate system of the words file or caller that supplied them."""

    words: list[Word]
    size: tuple[float, float] | None = None  # page width and height, in the unit of the boxes
    units_per_inch: float | None = None
    file_name: str | None = None  # of the words file: empty if it was passed as bytes, and None if there is no file

    @classmethod
    def from_word_list(cls, words: Sequence[Any]) -> "PageWords":
        """Validate and convert a caller's words.

        Args:
            words: Each is a `Word`, a `(text, box)` pair, or a mapping with the keys `text` and `box`. Words whose
                text is None are skipped.

        Raises:
            InputError: A word is malformed, or the boxes appear to be in XYWH format.
        """
        try:
            pairs = [(word["text"], word["box"]) if isinstance(word, Mapping) else word[:2] for word in words]
            page_words = cls([Word.from_box(str(text), box) for text, box in pairs if text is not None])
        except (KeyError, OverflowError, TypeError, ValueError) as error:
            raise InputError(f"each word must have a text and a box: {error}") from error
        boxes = np.array([np.ravel(box) for _, box in pairs if np.size(box) == 4], dtype=float).reshape(-1, 4)
        if _is_xywh_format(boxes):
            raise InputError("the boxes appear to be left, top, width and height; expected left, top, right and bottom")
        return page_words

    def scale_to_image(self, raster: Raster) -> list[Word]:
        """Return the words in pixel coordinates.

        Args:
            raster: The page that the words belong to.

        Raises:
            InputError: The scale cannot be determined, the words do not match the page's size or orientation, or a
                words file has no words for a page with printed text.
        """
        if (
            self.file_name is not None
            and not any(word.text.strip() for word in self.words)
            and has_glyphs(raster.image)
        ):
            raise InputError(
                f"the words file {self.file_name} has no words for this page, but the page has printed text; "
                "repeat the OCR, or remove the page or the file to use the text layer or the built-in OCR"
            )
        if not self.words:
            return []
        width, height = raster.size
        quads = self._convert_to_pixels(raster)
        centers = quads.mean(1)
        is_out_of_bounds = ((centers < 0) | (centers > [width, height])).any(1)
        if is_out_of_bounds.mean() > _MAX_OUT_OF_BOUNDS_FRACTION:
            right, bottom = quads.max((0, 1))
            raise InputError(
                f"most word boxes are outside the page: they extend to {right:.0f}x{bottom:.0f}, "
                f"but the page is {width}x{height} pixels"
            )
        return replace_quads(self.words, quads)

    def _convert_to_pixels(self, raster: Raster) -> np.ndarray:
        """Return the [N, 4, 2] quads on the displayed image. Some OCR engines apply EXIF rotation and others do not."""
        quads = stack_quads(self.words)
        size = np.array(raster.size)
        if not has_exif_transform(raster):
            return self._scale_quads(quads, raster, size)
        stored_size = np.array(get_stored_size(raster))
        if self._is_transposed(stored_size):
            return self._scale_quads(quads, raster, size)
        rotated_quads = to_displayed_quads(self._scale_quads(quads, raster, stored_size) / stored_size, raster)
        if self._is_transposed(size):
            return rotated_quads * size
        displayed_quads = self._scale_quads(quads, raster, size)
        is_rotated = select_by_foreground(raster, displayed_quads / size, rotated_quads) is rotated_quads
        return rotated_quads * size if is_rotated else displayed_quads

    def _is_transposed(self, image_size: np.ndarray) -> bool:
        """Return whether the aspect ratios of the page and the image match only after swapping width and height."""
        if not self.size or min(self.size) <= 0 or self.size == NORMALIZED_PAGE_SIZE:
            return False
        aspect_error = np.ptp(np.log(image_size) - np.log(self.size))
        transposed_error = np.ptp(np.log(image_size[::-1]) - np.log(self.size))
        return bool(transposed_error < _MAX_MATCHING_ASPECT_ERROR and aspect_error > _MIN_MISMATCHED_ASPECT_ERROR)

    def _scale_quads(self, quads: np.ndarray, raster: Raster, image_size: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            scaled_quads = quads * self._compute_scale(raster, quads, image_size)
        if not (np.abs(scaled_quads) < _MAX_COORDINATE).all():  # also false for NaN
            raise InputError(f"a word box is outside the page: a coordinate exceeds {_MAX_COORDINATE:,} pixels")
        return scaled_quads

    def _compute_scale(self, raster: Raster, quads: np.ndarray, image_size: np.ndarray) -> np.ndarray | float:
        """Return the pixels per unit of the [N, 4, 2] `quads`, as a scalar or as [2] for x and y."""
        if self.size and min(self.size) > 0:
            if self._is_transposed(image_size):
                raise InputError(
                    f"the page size of the words ({self.size[0]:g}x{self.size[1]:g}) matches "
                    f"the image ({image_size[0]}x{image_size[1]} pixels) only if rotated by 90 degrees"
                )
            return image_size / self.size
        if self.units_per_inch:
            if raster.dpi is None:
                raise InputError("the word boxes are in physical units, but have no page size and the image has no DPI")
            return raster.dpi * np.array([1, raster.pixel_aspect_ratio]) / self.units_per_inch
        if quads.max() <= _MAX_NORMALIZED_COORDINATE:
            return image_size
        if raster.pixels_per_point:
            # PDF libraries return points, which would also be within the bounds of the rendered page.
            candidate_scales = (1.0, raster.pixels_per_point)
            return max(candidate_scales, key=lambda scale: _count_nonblank_boxes(quads * scale, raster.image))
        return 1.0


def _is_xywh_format(boxes: np.ndarray) -> bool:
    """Return whether the last column of the [N, 4] `boxes` contains heights instead of bottom edges.

    Swapped corners are valid input, so `bottom < top` is not sufficient. Heights also vary much less than top edges.
    """
    if len(boxes) <= 3:
        return False
    _, tops, _, bottoms = boxes.T
    return bool(np.mean(bottoms < tops) > 0.5 and bottoms.std() < tops.std() / 2)


def _count_nonblank_boxes(quads: np.ndarray, image: np.ndarray) -> int:
    count = 0
    for left, top, right, bottom in quads_to_boxes(quads).clip(0).astype(int).tolist():
        green_crop = image[top:bottom, left:right, 1]
        if green_crop.size > 0:
            min_level, max_level, _, _ = cv2.minMaxLoc(green_crop)
            count += max_level - min_level > _MIN_TEXT_CONTRAST
    return count
