"""Binarization and slant correction of a line image."""

from dataclasses import dataclass
from itertools import pairwise

import cv2
import numpy as np

from vibertgrid_d2.structures import Box

_MIN_CONTRAST = 40  # gray levels between foreground and background
_OTSU_THRESHOLD_FACTOR = 0.65  # the unscaled threshold removes thin strokes
# Horizontal shift per pixel of height, sorted by magnitude so that a tie selects the smallest slant.
_CANDIDATE_SLANTS = sorted(np.arange(-5, 13) / 10, key=abs)
_MIN_CORE_CROSSING_FRACTION = 0.4  # relative to the row with the most stroke crossings
_LINE_HEIGHT_TO_NOISE_RATIO = 30  # a component smaller than a square of side line height / 30 is noise
_MIN_RULE_ASPECT_RATIO = 15  # width / height, above which a component is a horizontal rule
_MIN_MAJORITY_FRACTION = 0.8  # a component with this fraction of its pixels in one word is assigned to it entirely
_NO_WORD = -1


@dataclass(frozen=True)
class ForegroundPixels:
    """The text pixels of one line. Each array has shape [pixels]."""

    xs: np.ndarray
    ys: np.ndarray
    deslanted_xs: np.ndarray  # x after the shear that makes the text upright
    component_ids: np.ndarray  # connected component labels
    line_height: int

    @classmethod
    def from_image(cls, image: np.ndarray) -> "ForegroundPixels | None":
        """Extract the foreground, excluding noise and strokes that extend from the lines above and below.

        Args:
            image: [H, W, 3] uint8 RGB pixels of one line.

        Returns:
            None if the line is blank or contains only horizontal rules.
        """
        mask = _compute_foreground_mask(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY))
        line_height = len(mask)
        # Stroke crossings are counted instead of pixels, so that an underline is not detected as the core zone.
        crossing_counts = (np.diff(mask.astype(int), axis=1, prepend=0) > 0).sum(1)
        if not crossing_counts.any():
            return None
        core_top, core_bottom = _find_core_zone(crossing_counts)

        _, component_map, component_stats, _ = cv2.connectedComponentsWithStats(mask)
        _, tops, widths, heights, areas = component_stats.T
        bottoms = tops + heights
        is_from_line_above = (tops == 0) & (bottoms <= core_top)
        is_from_line_below = (bottoms == line_height) & (tops > core_bottom)
        is_noise = areas < (line_height / _LINE_HEIGHT_TO_NOISE_RATIO) ** 2
        is_excluded = is_from_line_above | is_from_line_below | is_noise
        ys, xs = np.nonzero(mask & ~is_excluded[component_map])
        component_ids = component_map[ys, xs]
        is_rule = widths > _MIN_RULE_ASPECT_RATIO * heights
        if is_rule[component_ids].all():
            return None

        heights_above_center = (core_top + core_bottom) / 2 - ys
        slant = max(_CANDIDATE_SLANTS, key=lambda slant: _compute_projection_energy(xs - slant * heights_above_center))
        return cls(xs, ys, xs - slant * heights_above_center, component_ids, line_height)

    @property
    def span(self) -> tuple[float, float]:
        """The left and right edges of the foreground, in deslanted coordinates."""
        return float(self.deslanted_xs.min()), float(self.deslanted_xs.max() + 1)

    def compute_density(self, positions: np.ndarray, sigma: float) -> np.ndarray:
        """Return the smoothed foreground density at each position, relative to the line's mean density.

        Args:
            positions: Deslanted x coordinates of any shape, which is also the shape of the result.
            sigma: The standard deviation of the Gaussian kernel, in pixels.
        """
        left, right = self.span
        profile = np.bincount((self.deslanted_xs - left).astype(int)).astype(float)
        smoothed_profile = cv2.GaussianBlur(profile[None], (0, 0), sigma, sigmaY=1e-3)[0]
        pixel_counts = np.interp(positions - left - 0.5, np.arange(len(profile)), smoothed_profile)
        return pixel_counts * (right - left) / len(self.xs)

    def find_next_x(self, positions: np.ndarray) -> np.ndarray:
        """Return the [N] deslanted x of the first pixel at or after each position, or of the last pixel if none is.

        Args:
            positions: [N] deslanted x coordinates.
        """
        sorted_xs = np.sort(self.deslanted_xs)
        indices = np.searchsorted(sorted_xs, positions).clip(max=len(sorted_xs) - 1)
        return sorted_xs[indices]

    def compute_word_boxes(self, cuts: np.ndarray) -> list[Box]:
        """Return the bounding box of the foreground in each interval between cuts. Slanted words may overlap.

        Args:
            cuts: [words - 1] deslanted x coordinates in ascending order.
        """
        word_indices = self._assign_pixels_to_words(cuts)
        pixel_counts = np.bincount(word_indices, minlength=len(cuts) + 1)
        pixel_indices_by_word = np.split(np.argsort(word_indices), pixel_counts.cumsum()[:-1])
        line_left, line_right = self.span
        edges = np.r_[line_left, cuts, line_right].clip(self.xs.min(), self.xs.max())
        boxes: list[Box] = []
        for pixel_indices, (left, right) in zip(pixel_indices_by_word, pairwise(edges), strict=True):
            if len(pixel_indices) > 0:
                boxes.append(self._compute_bounding_box(pixel_indices))
            else:
                boxes.append((int(left), 0, int(right) + 1, self.line_height))
        return boxes

    def _assign_pixels_to_words(self, cuts: np.ndarray) -> np.ndarray:
        """Return the [pixels] word index of each pixel. A component that is mostly in one word is not divided."""
        word_count = len(cuts) + 1
        word_indices = np.searchsorted(cuts, self.deslanted_xs)
        # Count the pixels of each (component, word) pair, encoded as one integer.
        pair_ids, pair_sizes = np.unique(
            self.component_ids.astype(np.int64) * word_count + word_indices, return_counts=True
        )
        pair_component_ids, pair_word_indices = np.divmod(pair_ids, word_count)
        component_sizes = np.bincount(self.component_ids)
        is_majority = pair_sizes >= _MIN_MAJORITY_FRACTION * component_sizes[pair_component_ids]
        word_index_by_component = np.full(len(component_sizes), _NO_WORD)
        word_index_by_component[pair_component_ids[is_majority]] = pair_word_indices[is_majority]
        majority_word_indices = word_index_by_component[self.component_ids]
        return np.where(majority_word_indices == _NO_WORD, word_indices, majority_word_indices)

    def _compute_bounding_box(self, pixel_indices: np.ndarray) -> Box:
        xs = self.xs[pixel_indices]
        ys = self.ys[pixel_indices]
        return int(xs.min()), int(ys.min()), int(xs.max()) + 1, int(ys.max()) + 1


def _compute_foreground_mask(gray: np.ndarray) -> np.ndarray:
    if np.median(gray) < gray.mean():  # light text on a dark background
        gray = 255 - gray
    kernel_size = (len(gray) // 2) | 1  # half the line height, made odd
    contrast = cv2.morphologyEx(gray, cv2.MORPH_BLACKHAT, np.ones((kernel_size, kernel_size), np.uint8))
    otsu_threshold, _ = cv2.threshold(contrast, 0, 1, cv2.THRESH_OTSU)
    threshold = max(_OTSU_THRESHOLD_FACTOR * otsu_threshold, _MIN_CONTRAST)
    return (contrast > threshold).astype(np.uint8)


def _find_core_zone(crossing_counts: np.ndarray) -> tuple[int, int]:
    """Return the first and last index of the run of dense rows that has the most stroke crossings."""
    dense_rows = np.flatnonzero(crossing_counts >= _MIN_CORE_CROSSING_FRACTION * crossing_counts.max())
    runs = np.split(dense_rows, np.flatnonzero(np.diff(dense_rows) > 1) + 1)
    core_rows = max(runs, key=lambda rows: crossing_counts[rows].sum())
    return int(core_rows[0]), int(core_rows[-1])


def _compute_projection_energy(xs: np.ndarray) -> int:
    """Return the sum of squares of the vertical projection profile, which is highest for upright strokes."""
    profile = np.bincount((xs - xs.min()).round().astype(int))
    return int((profile**2).sum())
