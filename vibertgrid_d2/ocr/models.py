"""Loading of the built-in OCR's models on a GPU or the CPU."""

from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import cv2

from vibertgrid_d2.ocr.line_recognition import LineRecognizer
from vibertgrid_d2.utils import env
from vibertgrid_d2.utils.onnx_runtime import create_cpu_session, create_cuda_session

_CONVERTIBLE_RECOGNIZER_NAME = "PP-OCRv6_rec_small.onnx"  # the only one whose accuracy is measured after conversion


class OcrModels(NamedTuple):
    """The loaded models."""

    detector: Any  # an onnxruntime session
    recognizer: LineRecognizer
    thread_count: int  # the number of lines to recognize concurrently
    uses_gpu: bool


def load_models(recognizer_path: Path | None, device: str, has_gpu_failed: bool = False) -> OcrModels:
    """Load the models, with thread pools that are limited to this process's cores.

    Args:
        recognizer_path: The recognition model's ONNX file, or None for the one that RapidOCR installs.
        device: As for `create_cuda_session`. If the GPU is not usable, the models are loaded on the CPU.
        has_gpu_failed: Whether to treat the GPU as not usable.
    """
    core_count = env.get_core_count()
    if cv2.getNumThreads() > core_count:
        cv2.setNumThreads(core_count)
    detector_path = find_installed_model("det")
    recognizer_path = recognizer_path or find_installed_model("rec")

    detector = None if has_gpu_failed else create_cuda_session(detector_path, device)
    session = detector and create_cuda_session(recognizer_path, device)
    if session:
        return OcrModels(detector, LineRecognizer(session, has_variable_height=False), thread_count=1, uses_gpu=True)
    detector = create_cpu_session(detector_path, core_count)
    # A substitute for the GPU runs the same graph, so that the text does not depend on which process reads a page.
    recognizer = _load_cpu_recognizer(recognizer_path, allow_conversion=device == "cpu")
    return OcrModels(detector, recognizer, thread_count=core_count, uses_gpu=False)


def find_installed_model(task: str) -> Path:
    """Return the ONNX file that RapidOCR installs, without the slow import of RapidOCR.

    Args:
        task: `det` for detection, or `rec` for recognition.
    """
    # The directory may also contain models that RapidOCR has downloaded for other programs.
    files = metadata.files("rapidocr") or []
    return next(Path(file.locate()) for file in files if file.suffix == ".onnx" and f"_{task}_" in file.name)


def _load_cpu_recognizer(path: Path, allow_conversion: bool) -> LineRecognizer:
    """Load a single-threaded session. A line is too small to divide among threads, so each takes whole lines."""
    if not allow_conversion or path.name != _CONVERTIBLE_RECOGNIZER_NAME:
        return LineRecognizer(create_cpu_session(path, thread_count=1), has_variable_height=False)

    from vibertgrid_d2.ocr.recognizer_graph import convert_recognizer_graph  # protobuf is slow to import

    session = create_cpu_session(convert_recognizer_graph(path.read_bytes()), thread_count=1, approximate_gelu=True)
    return LineRecognizer(session, has_variable_height=True)
