"""Access to the text objects of a PDF page, and rendering with some of them switched off."""

import ctypes
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from ctypes import c_int, c_void_p
from typing import Any, NamedTuple

import numpy as np
import pypdfium2 as pdfium
import pypdfium2.raw as pdfium_c


def bind_by_address(function: Any, result_type: Any, *argument_types: Any) -> Callable[..., Any]:
    """Return a PDFium function whose pointers are integers, for calls per glyph or per object.

    It is faster than the typed binding, and can write into an array.

    Args:
        function: A function of `pypdfium2.raw`.
        result_type: The ctypes type of its result, with `c_void_p` for a pointer.
        *argument_types: The same for each argument.
    """
    # The calls are too short to be worth releasing the GIL, as CFUNCTYPE does.
    return ctypes.cast(function, ctypes.PYFUNCTYPE(result_type, *argument_types))


_get_page_object = bind_by_address(pdfium_c.FPDFPage_GetObject, c_void_p, c_void_p, c_int)
_get_form_object = bind_by_address(pdfium_c.FPDFFormObj_GetObject, c_void_p, c_void_p, ctypes.c_ulong)
_get_object_type = bind_by_address(pdfium_c.FPDFPageObj_GetType, c_int, c_void_p)
_get_bounds = bind_by_address(pdfium_c.FPDFPageObj_GetBounds, c_int, *[c_void_p] * 5)
_get_render_mode = bind_by_address(pdfium_c.FPDFTextObj_GetTextRenderMode, c_int, c_void_p)
_set_is_active = bind_by_address(pdfium_c.FPDFPageObj_SetIsActive, c_int, c_void_p, c_int)


class TextObjects(NamedTuple):
    """The text-showing operators of a page, in painting order."""

    addresses: list[int]  # they also identify the objects in a text page
    boxes: np.ndarray  # [N, 4] in pixels


def render_page(page: pdfium.PdfPage, scale: float) -> np.ndarray:
    """Return the page as [H, W, 3] uint8 RGB pixels.

    Args:
        page: The open page.
        scale: Pixels per unit of the page.
    """
    width, height = (math.ceil(side * scale) for side in page.get_size())
    # Rendering straight into the array avoids a copy, and NumPy clears it faster than PDFium.
    image = np.full((height, width, 3), 255, np.uint8)
    bitmap = pdfium_c.FPDFBitmap_CreateEx(width, height, pdfium_c.FPDFBitmap_BGR, image.ctypes.data, image.strides[0])
    if not bitmap:
        raise pdfium.PdfiumError(f"cannot create a bitmap of {width}x{height} pixels")
    arguments = (bitmap, page, 0, 0, width, height, 0, pdfium_c.FPDF_ANNOT | pdfium_c.FPDF_REVERSE_BYTE_ORDER)
    pdfium_c.FPDF_RenderPageBitmap(*arguments)
    if page.formenv:
        pdfium_c.FPDF_FFLDraw(page.formenv, *arguments)
    pdfium_c.FPDFBitmap_Destroy(bitmap)
    return image


def compute_page_to_pixel_transform(page: pdfium.PdfPage, width: int, height: int) -> np.ndarray:
    """Return the [3, 2] affine transform that rendering applies, including the page's rotation and crop box.

    Args:
        page: The open page.
        width: Width of the rendering in pixels.
        height: Height of the rendering in pixels.
    """
    pixel_points = [(0, 0), (width, 0), (0, height)]
    page_points = []
    for pixel_point in pixel_points:
        page_x = ctypes.c_double()
        page_y = ctypes.c_double()
        pdfium_c.FPDF_DeviceToPage(page, 0, 0, width, height, 0, *pixel_point, page_x, page_y)
        page_points.append((page_x.value, page_y.value, 1))
    return np.linalg.solve(np.array(page_points), np.array(pixel_points, dtype=float))


def transform_boxes(boxes: np.ndarray, transform: np.ndarray) -> np.ndarray:
    """Return the [N, 4] bounding boxes of transformed boxes.

    Args:
        boxes: [N, 4] x and y of two opposite corners.
        transform: [3, 2] affine transform.
    """
    centers = (boxes[:, :2] + boxes[:, 2:]) / 2 @ transform[:2] + transform[2]
    half_sizes = np.abs(boxes[:, 2:] - boxes[:, :2]) / 2 @ np.abs(transform[:2])
    return np.concatenate([centers - half_sizes, centers + half_sizes], axis=1)


def find_text_objects(page: pdfium.PdfPage, page_to_pixels: np.ndarray) -> TextObjects:
    """Return the text objects of a page and of its form XObjects, in painting order.

    Args:
        page: The open page.
        page_to_pixels: [3, 2] affine transform.
    """
    page_address = ctypes.addressof(page.raw.contents)
    addresses = [_get_page_object(page_address, index) for index in range(pdfium_c.FPDFPage_CountObjects(page))]
    groups = [TextObjects([], np.zeros((0, 4))), *_iterate_text_objects(addresses, page_to_pixels)]
    return TextObjects(
        [address for group in groups for address in group.addresses], np.concatenate([group.boxes for group in groups])
    )


def _iterate_text_objects(addresses: list[int], transform: np.ndarray) -> Iterator[TextObjects]:
    """Yield the text objects among `addresses` in groups, which the form XObjects separate."""
    text_addresses = []
    for address in addresses:
        object_type = _get_object_type(address)
        if object_type == pdfium_c.FPDF_PAGEOBJ_TEXT:
            text_addresses.append(address)
        elif object_type == pdfium_c.FPDF_PAGEOBJ_FORM:
            if text_addresses:
                yield _locate_objects(text_addresses, transform)
                text_addresses = []
            handle = ctypes.cast(address, pdfium_c.FPDF_PAGEOBJECT)
            matrix = pdfium_c.FS_MATRIX()
            pdfium_c.FPDFPageObj_GetMatrix(handle, matrix)
            form_matrix = np.array([[matrix.a, matrix.b, 0], [matrix.c, matrix.d, 0], [matrix.e, matrix.f, 1]])
            children = [_get_form_object(address, index) for index in range(pdfium_c.FPDFFormObj_CountObjects(handle))]
            yield from _iterate_text_objects(children, form_matrix @ transform)
    if text_addresses:
        yield _locate_objects(text_addresses, transform)


def _locate_objects(addresses: list[int], transform: np.ndarray) -> TextObjects:
    bounds = np.zeros((len(addresses), 4), np.float32)
    pointer = bounds.ctypes.data
    for address in addresses:
        _get_bounds(address, pointer, pointer + 4, pointer + 8, pointer + 12)
        pointer += 16
    with np.errstate(all="ignore"):  # the bounds may not be finite
        return TextObjects(addresses, transform_boxes(bounds.astype(float), transform))


def is_text_painted(address: int) -> bool:
    """Return False if the text object at `address` has the invisible render mode."""
    return _get_render_mode(address) != pdfium_c.FPDF_TEXTRENDERMODE_INVISIBLE


@contextmanager
def deactivate_objects(addresses: Sequence[int]) -> Iterator[None]:
    """Exclude the objects at `addresses` from rendering and from text extraction inside the `with` block."""
    for address in addresses:
        _set_is_active(address, False)
    try:
        yield
    finally:
        for address in addresses:
            _set_is_active(address, True)


def insert_text(page: pdfium.PdfPage, text: str, font_name: str, font_size: float, x: float, y: float) -> None:
    """Add one line of black text to a page in memory.

    Args:
        page: The open page.
        text: The line, which must not be empty.
        font_name: One of the 14 standard fonts.
        font_size: In units of the page.
        x: Start of the baseline, in units of the page.
        y: Height of the baseline.
    """
    handle = pdfium_c.FPDFPageObj_NewTextObj(page.pdf, font_name.encode(), font_size)
    buffer = ctypes.create_string_buffer(f"{text}\0".encode("utf-16-le"))
    pdfium_c.FPDFText_SetText(handle, ctypes.cast(buffer, pdfium_c.FPDF_WIDESTRING))
    pdfium_c.FPDFPageObj_Transform(handle, 1, 0, 0, 1, x, y)
    pdfium_c.FPDFPage_InsertObject(page, handle)
