"""Selection and loading of the OCR engine and the word splitter."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from vibertgrid_d2.ocr.engines import BuiltInOcr, OcrEngine, load_engine
from vibertgrid_d2.ocr.word_splitter.page_lines import split_lines
from vibertgrid_d2.ocr.word_splitter.splitter import WordSplitter
from vibertgrid_d2.structures import UNREAD_TEXT, Word
from vibertgrid_d2.utils.onnx_runtime import resolve_device

if TYPE_CHECKING:  # a worker imports this module, and needs no config library
    from fvcore.common.config import CfgNode


@dataclass(frozen=True)
class OcrPipeline:
    """A loaded OCR engine and an optional word splitter."""

    ocr: OcrEngine
    splitter: WordSplitter | None = None  # if None, lines are split by character count
    text_layer: str = "auto"  # VIBERTGRID.TEXT_LAYER


class OcrSettings(NamedTuple):
    """The names from which an `OcrPipeline` is loaded."""

    ocr: str = ""  # `module:attribute`, or empty for the built-in engine
    recognizer: str = ""  # the word splitter's recognizer, or empty for no word splitter
    text_layer: str = "auto"  # VIBERTGRID.TEXT_LAYER
    language: str = ""  # VIBERTGRID.OCR_LANGUAGE
    ocr_device: str = "cpu"  # of the built-in engine

    def load(self, device: str = "") -> OcrPipeline:
        """Load the pipeline. With a recognizer and no custom engine, the recognizer also transcribes scans.

        Args:
            device: The recognizer's torch device. If empty, CUDA is used when available.
        """
        if not self.recognizer:
            return OcrPipeline(load_engine(self.ocr, self.language, self.ocr_device), text_layer=self.text_layer)
        splitter = WordSplitter(self.recognizer, device)
        engine = load_engine(self.ocr) if self.ocr else _RecognizerOcr(splitter, self.language, self.ocr_device)
        return OcrPipeline(engine, splitter, self.text_layer)


class _RecognizerOcr:
    """Detects lines with the built-in engine, and transcribes them with the word splitter's recognizer."""

    def __init__(self, splitter: WordSplitter, language: str, device: str = "cpu") -> None:
        self._line_detector = BuiltInOcr(return_lines=True, language=language, device=device)
        self._splitter = splitter

    def __call__(self, image: np.ndarray) -> Sequence[Word]:
        lines = self._line_detector(image)
        # A line that only the detector's own recognizer could not read, such as handwriting, is transcribed below.
        transcribed_quads = {line.quad for line in lines if line.text != UNREAD_TEXT}
        lines = [line for line in lines if line.text != UNREAD_TEXT or line.quad not in transcribed_quads]
        return split_lines(self._splitter, image, lines, transcribe=True)


def get_ocr_settings(cfg: "CfgNode") -> OcrSettings:
    """Return the OCR settings of a config.

    Args:
        cfg: A config with the VIBERTGRID keys, and optionally MODEL.DEVICE.
    """
    vibertgrid_cfg = cfg.VIBERTGRID
    recognizer = vibertgrid_cfg.RECOGNISER if vibertgrid_cfg.LINE_SPLITTER == "attention" else ""
    ocr_device = resolve_device(cfg.get("MODEL", {}).get("DEVICE", ""))
    return OcrSettings(
        vibertgrid_cfg.OCR_ENGINE, recognizer, vibertgrid_cfg.TEXT_LAYER, vibertgrid_cfg.OCR_LANGUAGE, ocr_device
    )
