"""Tests of the built-in OCR on long, blank, rotated and foreign pages, and of its languages and devices."""

import hashlib
import io
from pathlib import Path
from unittest.mock import Mock

import cv2
import numpy as np
import pytest
import rapidocr
import requests
from PIL import Image, ImageDraw, ImageFont
from rapidocr.inference_engine.base import InferSession

from tests.io.test_glyph_detection import create_scan
from tests.samples import get_texts, render_lines
from vibertgrid_d2.ocr import engines, models, pipeline
from vibertgrid_d2.ocr.engines import BuiltInOcr
from vibertgrid_d2.ocr.languages import find_recognition_model, to_logical_order
from vibertgrid_d2.ocr.line_detection import detect_lines
from vibertgrid_d2.ocr.pages import read_pages
from vibertgrid_d2.ocr.pipeline import OcrPipeline, OcrSettings
from vibertgrid_d2.ocr.word_splitter.page_lines import split_lines
from vibertgrid_d2.structures import UNREAD_TEXT, Word, rotate_points_90, stack_quads
from vibertgrid_d2.utils import env
from vibertgrid_d2.utils.env import get_font_path
from vibertgrid_d2.utils.errors import InputError
from vibertgrid_d2.utils.onnx_runtime import create_cpu_session

FONT = ImageFont.truetype(get_font_path("DejaVuSans"), 18)


@pytest.fixture(scope="module")
def ocr_pipeline():
    return OcrPipeline(BuiltInOcr())


@pytest.fixture
def mock_get(monkeypatch, tmp_path):
    """Replace `requests.get` with a mock that fails, and use an empty cache directory."""
    monkeypatch.setenv("VIBERTGRID_CACHE", str(tmp_path))
    mock = Mock(side_effect=requests.ConnectionError)
    monkeypatch.setattr(requests, "get", mock)
    return mock


def render_text(size, texts_by_position):
    image = Image.new("RGB", size, "white")
    for position, text in texts_by_position.items():
        ImageDraw.Draw(image).text(position, text, "black", FONT)
    return np.array(image)


@pytest.mark.parametrize("quarter_rotations", [0, 1])
def test_long_receipt_gives_each_word_once(ocr_pipeline, quarter_rotations):
    texts_by_position = {(20, top): f"Item {top}" for top in range(20, 7000, 270)}
    image = np.rot90(render_text((260, 7050), texts_by_position), quarter_rotations)

    (page,) = read_pages(image, {}, ocr_pipeline)

    assert get_texts(page) == " ".join(texts_by_position.values()).split()
    np.testing.assert_allclose([word.box[1] for word in page.words[1::2]], range(20, 7000, 270), atol=10)


def test_text_at_both_ends_of_long_blank_page_is_read(ocr_pipeline):
    image = render_text((260, 5000), {(20, 20): "Harbour Books", (20, 4950): "Total 9.00"})
    (page,) = read_pages(image, {}, ocr_pipeline)
    assert get_texts(page) == ["Harbour", "Books", "Total", "9.00"]


def test_line_across_strip_boundaries_is_read_whole(ocr_pipeline):
    text = " ".join(f"word{index}" for index in range(70))
    (page,) = read_pages(render_text((5000, 60), {(20, 20): text}), {}, ocr_pipeline)
    assert "".join(get_texts(page)) == text.replace(" ", "")


def test_blank_scan_gives_no_words_without_running_detector(ocr_pipeline, monkeypatch):
    monkeypatch.setattr(engines, "detect_lines", Mock(side_effect=AssertionError))
    (page,) = read_pages(create_scan(noise=6, speck_count=100), {}, ocr_pipeline)
    assert (page.words, page.unread_line_count) == ([], 0)


def test_crop_with_two_glyphs_is_read(ocr_pipeline):
    assert [word.text for word in ocr_pipeline.ocr(render_text((60, 40), {(18, 10): "42"}))] == ["42"]


@pytest.mark.parametrize("quarter_rotations", [0, 1, 2, 3])
def test_word_quads_follow_the_text_in_every_orientation(ocr_pipeline, quarter_rotations):
    image = render_text((400, 120), {(20, 20): "Harbour Books Limited", (150, 70): "Amount payable 19.00"})

    words = ocr_pipeline.ocr(np.rot90(image, quarter_rotations))

    assert [word.text for word in words] == ["Harbour", "Books", "Limited", "Amount", "payable", "19.00"]
    left = 150 + FONT.getlength("Amount ")
    right = left + FONT.getlength("payable")
    expected_quad = np.array([[left, 70], [right, 70], [right, 92], [left, 92]])
    np.testing.assert_allclose(
        stack_quads(words)[4], rotate_points_90(expected_quad, quarter_rotations, 400, 120), atol=7
    )


def test_vertical_line_on_upright_page_is_read(ocr_pipeline):
    image = render_text((400, 200), {(90, 20): "Harbour Books Limited", (90, 70): "Amount payable 19.00"})
    image[:, :40] = np.rot90(render_text((200, 40), {(20, 10): "Office copy"}), -1)

    boxes_by_text = {word.text: word.box for word in ocr_pipeline.ocr(image)}

    assert boxes_by_text["Office"][3] <= boxes_by_text["copy"][1] + 1
    assert boxes_by_text["copy"][2] < 40


def test_low_confidence_on_upright_page_does_not_repeat_detection(ocr_pipeline, monkeypatch):
    monkeypatch.setattr(engines, "_MIN_UPRIGHT_CONFIDENCE", 1.1)
    monkeypatch.setattr(engines, "detect_lines", Mock(wraps=engines.detect_lines))

    words = ocr_pipeline.ocr(render_text((200, 60), {(20, 20): "Harbour Books"}))

    assert [word.text for word in words] == ["Harbour", "Books"]
    engines.detect_lines.assert_called_once()


def test_detector_skips_blank_bands_that_a_frame_crosses(ocr_pipeline):
    image = render_text((640, 640), {(40, 30): "Harbour Books", (480, 590): "Total 9.00"})
    image[[5, -5], 5:-5] = image[5:-5, [5, -5]] = 0
    session = Mock(wraps=ocr_pipeline.ocr._models.detector)

    quads = detect_lines(session, image)

    np.testing.assert_allclose(quads[:, 0], [[40, 30], [480, 590]], atol=7)
    (pixels,) = session.run.call_args.args[1].values()
    assert pixels[0, 0].size < 640 * 640 / 6


def test_faint_enlarged_text_is_not_a_blank_band(ocr_pipeline):
    image = render_text((900, 700), {(40, top): "Total due 1,248.60" for top in (40, 400)})
    faint_image = cv2.GaussianBlur(224 + image // 8, (0, 0), 0.7)
    assert [word.text for word in ocr_pipeline.ocr(faint_image)] == ["Total", "due", "1,248.60"] * 2


def test_words_do_not_depend_on_thread_count(monkeypatch):
    image = render_text((200, 300), {(20, top): f"Item {top}" for top in range(20, 280, 30)})
    monkeypatch.setattr(cv2, "setNumThreads", Mock())
    monkeypatch.setattr(cv2, "getNumThreads", lambda: 64)
    results = []
    for core_count in (1, 3):
        monkeypatch.setattr(env, "get_core_count", Mock(return_value=core_count))
        engine = BuiltInOcr()
        results.append(engine(image))
        assert engine._models.thread_count == core_count
        assert engine._models.detector.get_session_options().intra_op_num_threads == core_count
        assert engine._models.recognizer._session.get_session_options().intra_op_num_threads == 1
        cv2.setNumThreads.assert_called_with(core_count)

    assert len(results[0]) == 18
    assert results[0] == results[1]


def test_gpu_runs_the_original_models_and_falls_back_to_cpu_after_a_failure(monkeypatch, caplog):
    sessions = []

    def create_session(path, device):
        if device == "cpu":
            return None
        sessions.append(Mock(wraps=create_cpu_session(path, 1)))
        return sessions[-1]

    monkeypatch.setattr(engines, "resolve_device", lambda device: device)
    monkeypatch.setattr(models, "create_cuda_session", create_session)
    engine = OcrSettings(ocr_device="cuda").load().ocr
    image = render_text((120, 40), {(18, 10): "Total"})

    assert [word.text for word in engine(image)] == ["Total"]
    sessions[0].run.side_effect = RuntimeError("out of memory")
    assert [word.text for word in engine(image) + engine(image)] == ["Total", "Total"]
    assert [session.run.call_count for session in sessions] == [2, 1]
    assert "out of memory" in caplog.text


def test_lines_in_another_script_are_counted_as_unread(ocr_pipeline):
    image, _ = render_lines(["Клиника Берёза", "Мельничная 14", "Total 9.00", "Thank you"])

    (page,) = read_pages(np.asarray(image), {}, ocr_pipeline)

    assert page.unread_line_count == 2
    assert get_texts(page)[-4:] == ["Total", "9.00", "Thank", "you"]
    assert UNREAD_TEXT not in get_texts(page)


def test_separators_and_barcodes_are_not_unread_text(ocr_pipeline):
    image = np.array(render_lines(["Total 9.00", "*" * 28, "=" * 18, "-" * 40, "#" * 18])[0])
    bars = np.random.default_rng(0).integers(0, 2, 120).repeat(3)
    image[280:320, 30:390] = 255 * bars[:, None]

    (page,) = read_pages(image, {}, ocr_pipeline)

    assert page.unread_line_count == 0


def test_unread_marker_does_not_reach_splitter():
    splitter = Mock(**{"split.return_value": []})
    marker = Word.from_box(UNREAD_TEXT, (0, 0, 9, 9))
    assert split_lines(splitter, np.zeros((9, 9, 3), np.uint8), [marker], transcribe=True) == [marker]
    splitter.split.assert_called_once_with([], [])


def test_only_lines_without_a_transcription_stay_unread(monkeypatch):
    line = Word.from_box("x", (0, 0, 90, 9))
    markers = [Word.from_box(UNREAD_TEXT, box) for box in (line.box, (0, 20, 90, 29))]
    monkeypatch.setattr(pipeline, "BuiltInOcr", Mock(return_value=lambda image: [line, *markers]))
    splitter = Mock(**{"split.return_value": [Mock(words=[("written", (0, 0, 90, 9), None)])]})

    words = pipeline._RecognizerOcr(splitter, "")(np.zeros((30, 90, 3), np.uint8))

    assert [word.text for word in words] == [UNREAD_TEXT, "written"]
    assert words[0] == markers[1]


@pytest.mark.parametrize(
    ("expected", "languages"),
    [
        (None, ["", "Latin", "en", "German", "pt-BR", "sr-Latn", "zh", "ch", "japan", "ja", "deu"]),
        ("cyrillic", ["cyrillic", "Cyrl", "ru", "rus", "Russian", "uk_UA", "bulgarian", "eslav", "sr"]),
        ("el", ["greek", "el"]),
        ("arabic", ["ar", "Persian", "urdu"]),
        ("devanagari", ["hindi", "mr"]),
        ("korean", ["ko"]),
        ("ka", ["kannada", "kn"]),
    ],
)
def test_language_selects_model(expected, languages):
    for language in languages:
        model = find_recognition_model(language)
        assert (model and model.language) == expected, language


@pytest.mark.parametrize("language", ["klingonese", "hebrew", "georgian", "ru+en", "12"])
def test_unsupported_language_lists_valid_values(language):
    with pytest.raises(InputError, match=r"OCR_LANGUAGE must be one of the scripts arabic, .*cyrillic"):
        OcrSettings(language=language).load()


@pytest.mark.parametrize("language", ["ar", "ru", "hi", "el", "kn", "ko", "ta", "te", "th"])
def test_failed_download_names_url_and_path_at_load_time(mock_get, tmp_path, language):
    with pytest.raises(InputError, match=rf"download https://\S+ .* save it as {tmp_path}/ocr/\S+\.onnx"):
        OcrSettings(language=language).load()


def test_downloaded_model_is_stored_and_used(mock_get, monkeypatch, tmp_path):
    content = next(Path(rapidocr.__file__).parent.glob("models/*_rec_*.onnx")).read_bytes()
    response = requests.Response()
    response.status_code = 200
    response.raw = io.BytesIO(content)
    mock_get.side_effect = [response]
    source = {"model_dir": "https://models.invalid/cyrillic.onnx", "SHA256": hashlib.sha256(content).hexdigest()}
    with monkeypatch.context() as patch:
        patch.setattr(InferSession, "get_model_url", Mock(return_value=source))
        BuiltInOcr(language="ru")
        engine = BuiltInOcr(language="ru")

    assert [word.text for word in engine(render_text((120, 40), {(18, 10): "Total"}))] == ["Total"]
    assert engine._models.recognizer._session._model_path == str(tmp_path / "ocr/cyrillic.onnx")
    mock_get.assert_called_once()


def test_arabic_word_is_reversed_except_for_numbers():
    word = "المجموع"
    assert to_logical_order("12.50" + word[::-1]) == word + "12.50"
    assert to_logical_order("Total:12.50") == "Total:12.50"
