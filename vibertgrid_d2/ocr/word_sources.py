"""Reading the words of a page from its text layer or by OCR."""

import hashlib
from dataclasses import dataclass, field
from functools import lru_cache, partial

import numpy as np

from vibertgrid_d2.io.image import Raster
from vibertgrid_d2.io.page_words import PageWords
from vibertgrid_d2.io.pdf import PdfRaster
from vibertgrid_d2.io.text_layer import read_all_glyphs
from vibertgrid_d2.ocr.engines import OcrEngine, get_engine_name
from vibertgrid_d2.ocr.glyph_words import build_words
from vibertgrid_d2.ocr.pipeline import OcrPipeline
from vibertgrid_d2.ocr.verification import TextLayer, read_verified_words
from vibertgrid_d2.structures import Word
from vibertgrid_d2.utils.errors import InputError

_MAX_CACHED_PIXEL_COUNT = 500_000
_CACHE_SIZE = 16


@dataclass(frozen=True)
class _RegionRequest:
    """A cache key that compares images by content and engines, which need not be hashable, by identity."""

    identity: tuple[int, tuple[int, ...], bytes]
    image: np.ndarray = field(compare=False)
    engine: OcrEngine = field(compare=False)


def read_words(raster: Raster, ocr_pipeline: OcrPipeline) -> tuple[list[Word], bool]:
    """Read a page that has no supplied words.

    Args:
        raster: The pixels of the page.
        ocr_pipeline: The OCR engine and the text layer setting.

    Returns:
        The words in the raster's pixels, and whether they are free of OCR errors.
    """
    text_layer = _read_text_layer(raster, ocr_pipeline)
    if text_layer:
        return text_layer.words, text_layer.is_exact
    return _run_ocr(raster, ocr_pipeline.ocr), False


def _read_text_layer(raster: Raster, ocr_pipeline: OcrPipeline) -> TextLayer | None:
    if not isinstance(raster, PdfRaster) or ocr_pipeline.text_layer == "never":
        return None
    if ocr_pipeline.text_layer == "auto":
        return read_verified_words(raster, partial(_run_region_ocr, engine=ocr_pipeline.ocr))
    glyphs = read_all_glyphs(raster)
    words = [item.word for item in build_words(glyphs) if not item.is_watermark]
    return TextLayer(words, is_exact=bool(glyphs["is_painted"].mean() > 0.5)) if words else None


def _run_region_ocr(image: np.ndarray, engine: OcrEngine) -> list[Word]:
    """Run OCR on parts of a page. Small results are cached, because a letterhead recurs on every page."""
    if image.shape[0] * image.shape[1] > _MAX_CACHED_PIXEL_COUNT:
        return _run_ocr(Raster(image), engine)
    identity = (id(engine), image.shape, hashlib.sha256(image.tobytes()).digest())
    return list(_run_cached_ocr(_RegionRequest(identity, image, engine)))


@lru_cache(_CACHE_SIZE)
def _run_cached_ocr(request: _RegionRequest) -> list[Word]:
    return _run_ocr(Raster(request.image), request.engine)


def _run_ocr(raster: Raster, engine: OcrEngine) -> list[Word]:
    image = raster.image  # outside the `try`, so that a decoding error is not attributed to the engine
    try:
        return PageWords.from_word_list(engine(image)).scale_to_image(raster)
    except Exception as error:  # a user-defined engine can raise any exception
        cause = error if isinstance(error, InputError) else repr(error)
        raise InputError(f"the OCR engine {get_engine_name(engine)} failed: {cause}") from error
