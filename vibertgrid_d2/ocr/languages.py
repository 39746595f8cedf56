"""The recognition model of the built-in OCR for each value of VIBERTGRID.OCR_LANGUAGE."""

import logging
import re
from pathlib import Path
from typing import NamedTuple

from babel import Locale
from babel.core import get_global, parse_locale
from filelock import FileLock

from vibertgrid_d2.utils.errors import InputError
from vibertgrid_d2.utils.file_io import get_cache_directory


class RecognitionModel(NamedTuple):
    """One of RapidOCR's downloadable recognition models."""

    language: str  # RapidOCR's `Rec.lang_type`
    version: str = "PP-OCRv5"


# By ISO 15924 script code. None is the model that RapidOCR installs.
_MODELS_BY_SCRIPT = {
    "Latn": None,
    "Hans": None,
    "Hant": None,
    "Jpan": None,
    "Arab": RecognitionModel("arabic"),
    "Cyrl": RecognitionModel("cyrillic"),
    "Deva": RecognitionModel("devanagari"),
    "Grek": RecognitionModel("el"),
    "Knda": RecognitionModel("ka", "PP-OCRv4"),
    "Kore": RecognitionModel("korean"),
    "Taml": RecognitionModel("ta"),
    "Telu": RecognitionModel("te"),
    "Thai": RecognitionModel("th"),
}
_SCRIPTS_BY_NAME = {
    "arabic": "Arab",
    "chinese": "Hans",
    "cyrillic": "Cyrl",
    "devanagari": "Deva",
    "greek": "Grek",
    "japanese": "Jpan",
    "kannada": "Knda",
    "korean": "Kore",
    "latin": "Latn",
    "tamil": "Taml",
    "telugu": "Telu",
    "thai": "Thai",
}
# RapidOCR's names that are not language codes, and other common names.
_ALIASES = {
    "": "latin",
    "ch": "chinese",
    "ch_doc": "chinese",
    "chinese_cht": "chinese",
    "eslav": "cyrillic",
    "farsi": "arabic",
    "hangul": "korean",
    "japan": "japanese",
}
_ARABIC_LETTER_PATTERN = re.compile(r"[\u0620-\u064a\u066e-\u06d3]")
_LEFT_TO_RIGHT_RUN_PATTERN = re.compile(r"[\dA-Za-z]+(?:[.,:/\u066b\u066c-][\dA-Za-z]+)*")


def find_recognition_model(language: str) -> RecognitionModel | None:
    """Return the model that reads a language, or None for the model that RapidOCR installs.

    Args:
        language: A script such as `cyrillic` or `Cyrl`, a language's English name, or a code such as `ru`, `rus` or
            `sr-Latn`, in any case. Empty for the default.

    Raises:
        InputError: `language` is unknown, or no model reads its script.
    """
    script = _find_script(language.strip().lower().replace("-", "_"))
    if script not in _MODELS_BY_SCRIPT:
        raise InputError(
            f"VIBERTGRID.OCR_LANGUAGE must be one of the scripts {', '.join(_SCRIPTS_BY_NAME)}, or the English name or "
            f"the code of a language that is written in one, such as russian or ru; got {language!r}"
        )
    return _MODELS_BY_SCRIPT[script]


def fetch_model_file(model: RecognitionModel) -> Path:
    """Return a model's ONNX file in the cache directory. It is downloaded unless its checksum is already correct.

    Args:
        model: The model.

    Raises:
        InputError: The model cannot be downloaded or stored.
    """
    from rapidocr import EngineType, ModelType, OCRVersion
    from rapidocr.inference_engine.base import FileInfo, InferSession
    from rapidocr.utils.typings import TaskType

    version = OCRVersion(model.version)
    file_info = FileInfo(EngineType.ONNXRUNTIME, version, TaskType.REC, model.language, ModelType.MOBILE)
    source = InferSession.get_model_url(file_info)
    url = source["model_dir"]
    path = get_cache_directory() / "ocr" / Path(url).name
    _download_model(url, source["SHA256"], path)
    return path


def to_logical_order(text: str) -> str:
    """Reverse an Arabic word, which the model reads from left to right. Numbers and Latin letters keep their order.

    Args:
        text: One recognized word.
    """
    if not _ARABIC_LETTER_PATTERN.search(text):
        return text
    return _LEFT_TO_RIGHT_RUN_PATTERN.sub(lambda match: match[0][::-1], text[::-1])


def _find_script(name: str) -> str | None:
    """Return the ISO 15924 code for a lowercase script name, language name or locale identifier."""
    name = _ALIASES.get(name, name)
    if name in _SCRIPTS_BY_NAME:
        return _SCRIPTS_BY_NAME[name]
    if name.title() in _MODELS_BY_SCRIPT:
        return name.title()
    codes_by_name = {english_name.lower(): code for code, english_name in Locale("en").languages.items()}
    try:
        language, _, script, *_ = parse_locale(codes_by_name.get(name, name))
    except ValueError:
        return None
    language = get_global("language_aliases").get(language, language)  # such as `rus` for `ru`
    likely_locale = get_global("likely_subtags").get(language, language)
    return script or parse_locale(likely_locale)[2]


def _download_model(url: str, checksum: str, path: Path) -> None:
    from rapidocr.utils.download_file import DownloadFile, DownloadFileException, DownloadFileInput

    logger = logging.Logger(__name__)  # has no parent, because the InputError reports the failure
    logger.addHandler(logging.NullHandler())
    try:
        if path.is_file() and DownloadFile.check_file_sha256(path, checksum):
            return  # without the lock, because the directory may be read-only
        path.parent.mkdir(exist_ok=True)
        with FileLock(f"{path}.lock"):  # worker processes start at the same time
            DownloadFile.run(DownloadFileInput(url, path, logger, checksum))
            if not DownloadFile.check_file_sha256(path, checksum):
                raise DownloadFileException("the checksum does not match")
    except (DownloadFileException, OSError) as error:
        raise InputError(
            f"the OCR model for VIBERTGRID.OCR_LANGUAGE cannot be downloaded; "
            f"download {url} on another machine, and save it as {path}"
        ) from error
