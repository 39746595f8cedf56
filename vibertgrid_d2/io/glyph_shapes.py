"""A check, without OCR, that rendered glyphs resemble the characters that a PDF declares for them."""

from contextlib import closing
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np
import pypdfium2 as pdfium

from vibertgrid_d2.io.pdf_glyphs import get_advance_boxes, is_invalid_character, read_glyphs
from vibertgrid_d2.io.pdf_objects import compute_page_to_pixel_transform, insert_text, render_page

_TEMPLATE_FONTS = (
    "Helvetica",
    "Helvetica-Bold",
    "Helvetica-Oblique",
    "Helvetica-BoldOblique",
    "Times-Roman",
    "Times-Bold",
    "Times-Italic",
    "Courier",
    "Courier-Bold",
)
_TEMPLATE_CHARACTERS = bytes([*range(0x21, 0x7F), 0x80, 0xA3, 0xA5, *range(0xC0, 0x100)]).decode("cp1252")
_IS_ALPHANUMERIC_TEMPLATE = np.array([character.isalnum() for character in _TEMPLATE_CHARACTERS])
_TEMPLATE_FONT_SIZE = 22  # pixels
_UNITS_PER_EM = 1000  # the precision of PDFium's glyph bounds
_HASH_MULTIPLIER = 1_000_003
_PATCH_SIZE = 16
_MAX_SAMPLE_COUNT = 3  # of each outline
_MIN_PATCH_ASPECT_RATIO = 0.5  # so that a stem is not stretched to a block
_MIN_FONT_SIZE = 9  # pixels; smaller glyphs have no recognizable shape
_MIN_ALPHANUMERIC_HEIGHT = 0.4  # in ems
# Similarities are correlation coefficients. A glyph is suspect if another character is closer by the margin.
_DIGIT_MARGIN = 0.06
_MARGIN = 0.2
_MIN_MATCH_SIMILARITY = 0.8
_MIN_LATIN_SHAPE_FRACTION = 0.75  # about half of the Cyrillic and Greek letters resemble Latin ones
_MIN_LATIN_SHAPE_COUNT = 4
_HOMOGLYPH_GROUPS = ("0OoQD", "1lIi|!jJ", "5Ss", "2Zz", "9gq", "8B", "Cc", "Vv", "Ww", "Xx×", "Uu", "Pp", "Kk")


class _Templates(NamedTuple):
    features: np.ndarray  # [font_count * character_count, feature_count]
    is_equivalent: np.ndarray  # [character_count, character_count]: whether the shapes cannot be told apart


def find_suspect_glyphs(glyphs: np.ndarray, foreground: np.ndarray) -> np.ndarray:
    """Compare one glyph of each distinct outline with the standard fonts.

    An unusual typeface can be suspect too, so the result selects what OCR must check and proves nothing.

    Args:
        glyphs: [N] visible glyphs.
        foreground: [H, W] uint8 contrast of the glyphs against their background.

    Returns:
        [N] whether each glyph resembles another character more than its own.
    """
    outline_indices = _get_outline_indices(glyphs)
    is_suspect = np.zeros(outline_indices.max() + 1, bool)
    is_usable = (glyphs["size"] >= _MIN_FONT_SIZE) & ~_is_ligature(glyphs)
    indices = np.flatnonzero(is_usable)
    indices = indices[np.argsort(-glyphs["size"][indices], kind="stable")]
    # A neighbor or a rule can distort one sample, so a suspect outline is sampled again.
    for _ in range(_MAX_SAMPLE_COUNT):
        sampled_outlines, positions = np.unique(outline_indices[indices], return_index=True)
        if len(positions) == 0:
            break
        is_suspect[sampled_outlines] = _classify_samples(glyphs[indices[positions]], foreground)
        indices = np.delete(indices, positions)
        indices = indices[is_suspect[outline_indices[indices]]][::-1]
    return is_suspect[outline_indices]


def _classify_samples(samples: np.ndarray, foreground: np.ndarray) -> np.ndarray:
    """Return the [N] mask of the suspect glyphs."""
    characters = list(map(chr, samples["code_point"].tolist()))
    templates = _build_templates()
    similarities = _extract_features(samples, foreground) @ templates.features.T
    similarities = similarities.reshape(len(samples), len(_TEMPLATE_FONTS), len(_TEMPLATE_CHARACTERS)).max(1)
    best_similarities = similarities[:, _IS_ALPHANUMERIC_TEMPLATE].max(1)
    template_indices = np.array([_TEMPLATE_CHARACTERS.find(character) for character in characters])
    own_similarities = np.where(templates.is_equivalent[template_indices], similarities, -1).max(1)

    is_tall = _get_upright_sizes(samples)[:, 1] > _MIN_ALPHANUMERIC_HEIGHT * samples["size"]
    has_latin_shape = is_tall & (best_similarities > _MIN_MATCH_SIMILARITY)
    margins = np.array([_DIGIT_MARGIN if character.isdigit() else _MARGIN for character in characters])
    is_mismatch = has_latin_shape & (best_similarities - own_similarities > margins)
    is_mismatch |= ~is_tall & _IS_ALPHANUMERIC_TEMPLATE[template_indices]
    is_invalid = np.array(list(map(is_invalid_character, characters)))
    has_template = template_indices >= 0
    is_suspect = np.where(has_template, is_mismatch, is_invalid & has_latin_shape)
    # Another script has no templates, but then its glyphs should not nearly all be Latin shapes.
    for font in np.unique(samples["font"][~has_template]):
        is_member = ~has_template & (samples["font"] == font)
        if has_latin_shape[is_member].sum() >= max(_MIN_LATIN_SHAPE_COUNT, _MIN_LATIN_SHAPE_FRACTION * is_member.sum()):
            is_suspect |= is_member
    return is_suspect


def _get_outline_indices(glyphs: np.ndarray) -> np.ndarray:
    """Return [N] indices that are equal for the glyphs that have the same font, character and outline."""
    # PDFium does not expose glyph IDs. The bounds separate different outlines that declare the same character.
    bounds = (glyphs["outline_box"] - np.tile(glyphs["origin"], 2)) / glyphs["size"][:, None]
    keys = glyphs["font"]
    for column in (glyphs["code_point"], *np.round(bounds.T * _UNITS_PER_EM).astype(np.int64)):
        keys = keys * _HASH_MULTIPLIER + column
    return np.unique(keys, return_inverse=True)[1]


def _is_ligature(glyphs: np.ndarray) -> np.ndarray:
    """Return the [N] mask of the characters that share one outline with a neighbor."""
    is_repeated = (glyphs["outline_box"][1:] == glyphs["outline_box"][:-1]).all(1)
    return np.r_[False, is_repeated] | np.r_[is_repeated, False]


def _get_upright_sizes(glyphs: np.ndarray) -> np.ndarray:
    """Return the [N, 2] width and height of each outline, relative to its reading direction."""
    sizes = glyphs["outline_box"][:, 2:] - glyphs["outline_box"][:, :2]
    is_vertical = np.abs(np.sin(glyphs["angle"])) > np.sqrt(0.5)
    return np.where(is_vertical[:, None], sizes[:, ::-1], sizes)


def _extract_features(glyphs: np.ndarray, foreground: np.ndarray) -> np.ndarray:
    """Return [N, feature_count] upright, size-normalized patches with zero mean and unit norm."""
    patches = np.zeros((len(glyphs), _PATCH_SIZE, _PATCH_SIZE), np.float32)
    boxes = np.where(glyphs["is_substituted"][:, None], get_advance_boxes(glyphs), glyphs["outline_box"])
    paddings = np.where(np.abs(np.sin(glyphs["angle"]))[:, None] > 0.7, [-1, -0.4, 1, 0.4], [-0.4, -1, 0.4, 1])
    boxes = np.round(boxes + paddings).clip(0, max(foreground.shape)).astype(int).tolist()
    rotations = np.round(glyphs["angle"] / (np.pi / 2)).astype(int).tolist()
    for patch, (left, top, right, bottom), quarter_rotations in zip(patches, boxes, rotations, strict=True):
        crop = foreground[top:bottom, left:right]
        if crop.size == 0:
            continue
        if quarter_rotations:
            crop = np.ascontiguousarray(np.rot90(crop, quarter_rotations))
        patch[:] = _normalize_patch(crop)
    features = patches.reshape(len(glyphs), _PATCH_SIZE**2)
    features -= features.mean(1, keepdims=True)
    return features / np.maximum(np.linalg.norm(features, axis=1, keepdims=True), 1e-6)


def _normalize_patch(crop: np.ndarray) -> np.ndarray:
    """Center and scale a glyph by its moments, which unlike its box do not depend on pixel snapping."""
    moments = cv2.moments(crop)
    mass = max(moments["m00"], 1)
    spread_y = (moments["mu02"] / mass + 0.1) ** 0.5
    spread_x = max((moments["mu20"] / mass + 0.1) ** 0.5, _MIN_PATCH_ASPECT_RATIO * spread_y)
    if spread_y > _PATCH_SIZE / 2:  # avoids aliasing
        crop = cv2.blur(crop, (round(spread_y / 4),) * 2)
    step_x = 4.4 * spread_x / _PATCH_SIZE
    step_y = 4.4 * spread_y / _PATCH_SIZE
    center = (_PATCH_SIZE - 1) / 2
    offset_x = moments["m10"] / mass - center * step_x
    offset_y = moments["m01"] / mass - center * step_y
    transform = np.array([[step_x, 0, offset_x], [0, step_y, offset_y]])
    patch = cv2.warpAffine(crop, transform, (_PATCH_SIZE, _PATCH_SIZE), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
    return cv2.GaussianBlur(patch, (3, 3), 0)


@cache
def _build_templates() -> _Templates:
    """Render the template characters in PDFium's standard fonts."""
    pitch = 2 * _TEMPLATE_FONT_SIZE
    width = pitch * (len(_TEMPLATE_CHARACTERS) + 1)
    height = pitch * (len(_TEMPLATE_FONTS) + 1)
    with closing(pdfium.PdfDocument.new()) as pdf, closing(pdf.new_page(width, height)) as page:
        for row, font_name in enumerate(_TEMPLATE_FONTS, start=1):
            for column, character in enumerate(_TEMPLATE_CHARACTERS, start=1):
                insert_text(page, character, font_name, _TEMPLATE_FONT_SIZE, column * pitch, height - row * pitch)
        foreground = 255 - render_page(page, 1)[..., 0]
        glyphs = read_glyphs(page, compute_page_to_pixel_transform(page, width, height), {})
    glyphs["is_substituted"] = False  # without neighbors, the whole outline can be used
    columns, rows = np.round(glyphs["origin"] / pitch).astype(int).T - 1
    features = np.zeros((len(_TEMPLATE_FONTS), len(_TEMPLATE_CHARACTERS), _PATCH_SIZE**2), np.float32)
    features[rows, columns] = _extract_features(glyphs, foreground)
    is_equivalent = np.eye(len(_TEMPLATE_CHARACTERS), dtype=bool)
    for group in _HOMOGLYPH_GROUPS:
        indices = [_TEMPLATE_CHARACTERS.index(character) for character in group]
        is_equivalent[np.ix_(indices, indices)] = True
    return _Templates(features.reshape(-1, _PATCH_SIZE**2), is_equivalent)
