"""Extraction of the glyphs of a PDF page, with their positions, sizes and angles."""

import ctypes
import sys
import unicodedata
from collections.abc import Callable, Mapping
from contextlib import closing
from itertools import count
from typing import Any

import numpy as np
import pypdfium2 as pdfium
import pypdfium2.raw as pdfium_c

from vibertgrid_d2.io.pdf_objects import bind_by_address, is_text_painted, transform_boxes

# What precedes a glyph in PDFium's text.
NO_SPACE = 0
GUESSED_SPACE = 1  # PDFium inferred a space or a line break from the positions
EXPLICIT_SPACE = 2

# Lengths are in pixels, and the y axis points down.
GLYPH_DTYPE = np.dtype(
    [
        ("code_point", np.int64),
        ("index", np.int64),  # consecutive for glyphs that follow each other in PDFium's text
        ("space_before", np.int8),
        ("space_after", np.int8),
        ("origin", float, 2),  # on the baseline
        ("box", float, 4),  # spans the advance width and the font's height
        ("outline_box", float, 4),  # spans the outline
        ("angle", float),  # of the baseline, in radians
        ("size", float),  # height of the em square
        ("em_width", float),
        ("font", np.int64),  # an identifier
        ("is_substituted", bool),  # the font is not embedded, so `outline_box` is approximate
        ("is_painted", bool),  # False in the invisible render mode
        ("paint_order", np.int64),  # of the glyph's text object
        ("layer", np.int8),  # the text objects of one layer do not overlap
        ("is_suspect", bool),  # whether the shape appears to contradict `code_point`
    ]
)

_LINE_END_HYPHEN = 0x02  # the code point that PDFium substitutes for it
_SUBSTITUTIONS = {0xFFFE: "-"} | {code: unicodedata.normalize("NFKC", chr(code)) for code in range(0xFB00, 0xFB07)}
_INVALID_CATEGORIES = ("Cc", "Co", "Cn")  # control, private use, unassigned
_AXIS_COSINE = 0.9999  # above it, a direction is parallel to an axis
_FONT_HEIGHT_RANGE = (0.5, 2.5)  # in ems; outside it, as in many Type 3 fonts, the nominal size is meaningless


def _bind_text_page_function(function: Any, result_type: Any, output_count: int) -> Callable[..., Any]:
    """Bind a function that takes a text page, a character index, and `output_count` pointers."""
    return bind_by_address(function, result_type, ctypes.c_void_p, ctypes.c_int, *[ctypes.c_void_p] * output_count)


_get_font = bind_by_address(pdfium_c.FPDFTextObj_GetFont, ctypes.c_void_p, ctypes.c_void_p)
_get_unicode = _bind_text_page_function(pdfium_c.FPDFText_GetUnicode, ctypes.c_uint, 0)
_get_text_object = _bind_text_page_function(pdfium_c.FPDFText_GetTextObject, ctypes.c_void_p, 0)
_is_generated = _bind_text_page_function(pdfium_c.FPDFText_IsGenerated, ctypes.c_int, 0)
_get_font_size = _bind_text_page_function(pdfium_c.FPDFText_GetFontSize, ctypes.c_double, 0)
_get_matrix = _bind_text_page_function(pdfium_c.FPDFText_GetMatrix, ctypes.c_int, 1)
_get_loose_box = _bind_text_page_function(pdfium_c.FPDFText_GetLooseCharBox, ctypes.c_int, 1)
_get_origin = _bind_text_page_function(pdfium_c.FPDFText_GetCharOrigin, ctypes.c_int, 2)
_get_tight_box = _bind_text_page_function(pdfium_c.FPDFText_GetCharBox, ctypes.c_int, 4)


def read_glyphs(page: pdfium.PdfPage, page_to_pixels: np.ndarray, paint_orders: Mapping[int, int]) -> np.ndarray:
    """Return the glyphs of the active text objects, without whitespace, as an [N] array of `GLYPH_DTYPE`.

    Args:
        page: The open page.
        page_to_pixels: [3, 2] affine transform.
        paint_orders: The position of each text object in the painting order, by address.
    """
    with closing(page.get_textpage()) as text_page:
        address = ctypes.addressof(text_page.raw.contents)
        code_points = np.array([_get_unicode(address, index) for index in range(text_page.count_chars())], np.int64)
        code_points = code_points.clip(max=sys.maxunicode)
        is_space = np.isin(code_points, [code for code in set(code_points.tolist()) if chr(code).isspace()])
        indices = np.flatnonzero(~is_space)
        glyphs = np.zeros(len(indices), GLYPH_DTYPE)
        if len(glyphs) == 0:
            return glyphs
        glyphs["code_point"] = code_points[indices]
        glyphs["index"] = np.arange(len(glyphs))
        for position in np.flatnonzero(glyphs["code_point"] == _LINE_END_HYPHEN):
            if pdfium_c.FPDFText_IsHyphen(text_page, int(indices[position])):
                glyphs["code_point"][position] = ord("-")
        _set_spaces(glyphs, address, indices, is_space)
        _set_positions(glyphs, address, indices.tolist(), page_to_pixels)
        _set_styles(glyphs, address, indices, page_to_pixels, paint_orders)
    glyphs = glyphs[np.isfinite(glyphs["box"].sum(1) + glyphs["outline_box"].sum(1)) & (glyphs["size"] > 0)]
    _correct_sizes(glyphs)
    return glyphs


def get_advance_boxes(glyphs: np.ndarray) -> np.ndarray:
    """Return the [N, 4] boxes that span the advance width and the outline's height of the [N] `glyphs`."""
    is_vertical = np.abs(np.sin(glyphs["angle"])) > np.sqrt(0.5)
    is_along_baseline = is_vertical[:, None] == [False, True, False, True]
    return np.where(is_along_baseline, glyphs["box"] + [0.5, 0.5, -0.5, -0.5], glyphs["outline_box"])


def decode_code_points(code_points: list[int]) -> str:
    """Return the text of the `code_points` of consecutive glyphs, with ligatures expanded."""
    text = "".join(map(chr, code_points))
    if text.isascii():
        return text
    # PDFium returns a code point above U+FFFF as a surrogate pair.
    return text.translate(_SUBSTITUTIONS).encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def is_invalid_character(character: str) -> bool:
    """Return whether `character` cannot be printed text, which shows that its font has no usable encoding."""
    return character == "\ufffd" or unicodedata.category(character) in _INVALID_CATEGORIES


def _set_spaces(glyphs: np.ndarray, address: int, indices: np.ndarray, is_space: np.ndarray) -> None:
    space_indices = np.flatnonzero(is_space)
    is_generated = [_is_generated(address, index) for index in space_indices.tolist()]
    spaces = np.zeros(len(glyphs) + 1, np.int8)
    space_kinds = np.where(is_generated, GUESSED_SPACE, EXPLICIT_SPACE).astype(np.int8)
    np.maximum.at(spaces, np.searchsorted(indices, space_indices), space_kinds)
    glyphs["space_before"] = spaces[:-1]
    glyphs["space_after"] = spaces[1:]


def _set_positions(glyphs: np.ndarray, address: int, indices: list[int], page_to_pixels: np.ndarray) -> None:
    loose_boxes = np.zeros((len(indices), 4), np.float32)  # left, top, right, bottom
    values = np.zeros((len(indices), 6))  # left, right, bottom, top, origin x, origin y
    box_pointer = loose_boxes.ctypes.data
    pointer = values.ctypes.data
    for index in indices:
        _get_loose_box(address, index, box_pointer)
        _get_tight_box(address, index, pointer, pointer + 8, pointer + 16, pointer + 24)
        _get_origin(address, index, pointer + 32, pointer + 40)
        box_pointer += 16
        pointer += 48
    glyphs["box"] = transform_boxes(loose_boxes.astype(float), page_to_pixels)
    glyphs["outline_box"] = transform_boxes(values[:, [0, 2, 1, 3]], page_to_pixels)
    glyphs["origin"] = values[:, 4:] @ page_to_pixels[:2] + page_to_pixels[2]


def _set_styles(
    glyphs: np.ndarray,
    address: int,
    indices: np.ndarray,
    page_to_pixels: np.ndarray,
    paint_orders: Mapping[int, int],
) -> None:
    """Set the attributes that all glyphs of a text object share, with one query for each object."""
    glyph_objects = [_get_text_object(address, index) or 0 for index in indices.tolist()]
    object_addresses, first_positions, object_indices = np.unique(glyph_objects, return_index=True, return_inverse=True)
    first_indices = indices[first_positions].tolist()
    matrices = np.zeros((len(first_indices), 3, 2), np.float32)
    for index, pointer in zip(first_indices, count(matrices.ctypes.data, matrices.strides[0]), strict=False):
        _get_matrix(address, index, pointer)
    font_sizes = np.array([_get_font_size(address, index) for index in first_indices])
    attributes = [
        (_get_font(item) or 0, is_text_painted(item), paint_orders.get(item, 0)) for item in object_addresses.tolist()
    ]
    em_squares = (font_sizes[:, None, None] * matrices[:, :2]) @ page_to_pixels[:2]
    em_widths = np.hypot(*em_squares[:, 0].T)
    glyphs["angle"] = np.arctan2(em_squares[:, 0, 1], em_squares[:, 0, 0])[object_indices]
    glyphs["size"] = (np.abs(np.linalg.det(em_squares)) / np.maximum(em_widths, 1e-9))[object_indices]
    glyphs["font"], glyphs["is_painted"], glyphs["paint_order"] = np.array(attributes)[object_indices].T
    glyphs["em_width"] = em_widths[object_indices]
    for font_address in {font_address for font_address, _, _ in attributes}:
        font = ctypes.cast(font_address, pdfium_c.FPDF_FONT)
        if pdfium_c.FPDFFont_GetIsEmbedded(font) == 0:
            _fit_substituted_glyphs(glyphs, np.flatnonzero(glyphs["font"] == font_address), font)


def _fit_substituted_glyphs(glyphs: np.ndarray, indices: np.ndarray, font: Any) -> None:
    """End the boxes at the advance width: PDFium condenses a substitute glyph to it, but reports the original box."""
    glyphs["is_substituted"][indices] = True
    code_points, character_indices = np.unique(glyphs["code_point"][indices], return_inverse=True)
    width = ctypes.c_float()
    widths = [
        width.value if pdfium_c.FPDFFont_GetGlyphWidth(font, code_point, 1, width) else 0
        for code_point in code_points.tolist()
    ]
    advances = np.array(widths)[character_indices] * glyphs["em_width"][indices]
    angles = glyphs["angle"][indices]
    directions = np.stack([np.cos(angles), np.sin(angles)], axis=1) * (advances > 0)[:, None]
    ends = glyphs["origin"][indices] + advances[:, None] * directions
    lower_bounds = np.tile(np.where(directions < -_AXIS_COSINE, ends, -np.inf), 2)
    upper_bounds = np.tile(np.where(directions > _AXIS_COSINE, ends, np.inf), 2)
    for name in ("box", "outline_box"):
        glyphs[name][indices] = glyphs[name][indices].clip(lower_bounds, upper_bounds)


def _correct_sizes(glyphs: np.ndarray) -> None:
    widths, heights = (glyphs["box"][:, 2:] - glyphs["box"][:, :2]).T
    relative_heights = np.where(np.abs(np.sin(glyphs["angle"])) < 0.7, heights, widths) / glyphs["size"]
    fonts, font_indices = np.unique(glyphs["font"], return_inverse=True)
    font_heights = np.zeros(len(fonts))
    np.maximum.at(font_heights, font_indices, relative_heights)
    min_height, max_height = _FONT_HEIGHT_RANGE
    is_plausible = (font_heights == 0) | ((font_heights > min_height) & (font_heights < max_height))
    glyphs["size"] *= np.where(is_plausible, 1, font_heights)[font_indices]
