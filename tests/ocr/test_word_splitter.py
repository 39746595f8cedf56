"""Tests of `WordSplitter` and its integrations, with a tiny random recognizer."""

import json
import sys
from itertools import chain

import numpy as np
import pytest
import torch
from PIL import Image

from tests.recognizer import DECODER_START_TOKEN_ID, FOREGROUND_LEVEL, MAX_POSITION_EMBEDDINGS, render_stroke_line
from tests.samples import get_texts, render_lines
from vibertgrid_d2 import Extractor, InputError, Word, WordSplitter
from vibertgrid_d2.io.page_words import PageWords
from vibertgrid_d2.ocr.pages import read_pages
from vibertgrid_d2.ocr.pipeline import OcrSettings
from vibertgrid_d2.ocr.word_splitter.attention_heads import AttentionHeadConfig, Head
from vibertgrid_d2.ocr.word_splitter.page_lines import split_lines
from vibertgrid_d2.ocr.word_splitter.splitter import LINE_BATCH_SIZE


@pytest.fixture(scope="module")
def splitter(recognizer):
    return WordSplitter(recognizer)


@pytest.fixture
def float32_splitter(recognizer, monkeypatch):
    """A splitter for numeric comparisons. In 16 bits, rounding depends on the batch shape and can change a token."""
    monkeypatch.setattr("vibertgrid_d2.ocr.word_splitter.recognizer.resolve_dtype", lambda *_: torch.float32)
    return WordSplitter(recognizer, device="cpu")


def render_line_image(word_lengths):
    image, _ = render_stroke_line(word_lengths)
    return image


def assert_lines_equal(line, expected_line):
    """Compare every field of two `SplitLine` objects, with a tolerance for float32 rounding."""
    assert [word.text for word in line.words] == [word.text for word in expected_line.words]
    assert [word.box for word in line.words] == [word.box for word in expected_line.words]
    np.testing.assert_allclose(
        [word.confidence for word in line.words], [word.confidence for word in expected_line.words], rtol=1e-3
    )
    for attention, expected_attention in zip(line.token_attentions, expected_line.token_attentions, strict=True):
        assert attention.token == expected_attention.token
        assert attention.left == expected_attention.left
        assert attention.right == expected_attention.right
        np.testing.assert_allclose(attention.column_weights, expected_attention.column_weights, atol=1e-4)


def test_truncated_decoder_matches_attention_of_full_model(splitter):
    recognizer = splitter.recognizer
    words = ["ab", "c"]
    encoder_states = recognizer.encode_images([render_line_image([3, 4])] * 2)
    attention, _ = recognizer.compute_attention(encoder_states, [words, ["a", "longer", "line"]], layer_count=2)
    assert attention.word_indices.tolist() == [0, 0, 1, 1]
    assert len(attention.weights) == 2

    token_ids = [DECODER_START_TOKEN_ID, *chain.from_iterable(recognizer.tokenize_words(words))]
    with torch.inference_mode():
        output = recognizer._model(
            encoder_outputs=(encoder_states[:1],),
            decoder_input_ids=torch.tensor([token_ids], device=encoder_states.device),
            output_attentions=True,
        )
    # Layer 1, without the last decoder step and the class token: [2 heads, tokens, 12 * 12 patches].
    patch_weights = output.cross_attentions[1][0, :, :-1, 1:].float().cpu().numpy()
    column_weights = patch_weights.reshape(2, -1, 12, 12).sum(2)
    expected_weights = column_weights / column_weights.sum(-1, keepdims=True)
    np.testing.assert_allclose(attention.weights[1], expected_weights, atol=0.03)


@pytest.mark.parametrize(
    "words",
    [
        pytest.param(["one"], id="one word"),
        pytest.param(["a", "</s>", "İ그", "\u200b"], id="special tokens and unicode"),
        pytest.param(["word"] * 3 * MAX_POSITION_EMBEDDINGS, id="above token limit"),
        pytest.param(["x" * 500, "y"], id="long word"),
        pytest.param(["ab"] * 400, id="long line"),
    ],
)
@pytest.mark.parametrize("image_type", ["matching", "too narrow", "blank"])
def test_every_transcript_word_gets_valid_box(splitter, words, image_type):
    word_lengths = [min(len(word), 9) for word in words] if image_type == "matching" else [2]
    image = render_line_image(word_lengths)
    if image_type == "blank":
        image = np.full_like(image, 200)
    height, width = image.shape[:2]
    (line,) = splitter([image], ["  ".join(words)])
    assert [word.text for word in line.words] == words
    for _, (left, top, right, bottom), confidence in line.words:
        assert 0 <= left < right <= width
        assert 0 <= top < bottom <= height
        assert 0 <= confidence <= 1
    if image_type == "matching":
        left_edges = [word.box[0] for word in line.words]
        assert (np.diff(left_edges) > 0).all()


def test_blank_image_or_blank_transcript_yields_no_words(splitter):
    noise_image = np.random.default_rng(0).normal(230, 4, (40, 600)).astype(np.uint8)
    ruled_image = noise_image.copy()
    ruled_image[30:32] = 40
    one_pixel_image = np.zeros((1, 1), np.uint8)
    lines = splitter([noise_image, ruled_image, one_pixel_image, render_line_image([3])], [None, None, None, " "])
    assert [line.words for line in lines] == [[], [], [], []]


@pytest.mark.parametrize(("image", "transcript"), [(None, "a"), ("a.png", "a"), (render_line_image([3]), 1755)])
def test_invalid_image_or_transcript_raises_input_error(splitter, image, transcript):
    with pytest.raises(InputError):
        splitter([image], [transcript])


@pytest.mark.parametrize("module_name", ["torch", "transformers"])
def test_missing_dependency_error_names_train_extra(monkeypatch, module_name):
    monkeypatch.setitem(sys.modules, module_name, None)
    with pytest.raises(ModuleNotFoundError, match=rf"{module_name}.*\[train\]"):
        WordSplitter()


def test_batched_result_of_every_line_equals_its_single_line_result(float32_splitter):
    # Transcripts of different lengths require padding, and the long lines span several segments.
    word_lengths_and_transcripts = [
        ([3, 4], "abc defg"),
        ([5] * 30, None),
        ([2, 2, 6], None),
        ([1, 7, 2, 5], "a bcdefgh ij klmno"),
        ([4] * 20, " ".join(["word"] * 20)),
    ]
    # Lines with a transcript and lines without one are batched separately. Each group exceeds one batch.
    for length in range(1, LINE_BATCH_SIZE):
        word_lengths_and_transcripts.append(([length, 3], "x" * length + " end"))
        word_lengths_and_transcripts.append(([3, 2, length], None))
    images = [render_line_image(word_lengths) for word_lengths, _ in word_lengths_and_transcripts]
    transcripts = [transcript for _, transcript in word_lengths_and_transcripts]

    batched_lines = float32_splitter(images, transcripts)

    for image, transcript, batched_line in zip(images, transcripts, batched_lines, strict=True):
        (expected_line,) = float32_splitter([image], [transcript])
        assert batched_line.words
        assert_lines_equal(batched_line, expected_line)


def test_transcription_of_long_line_extends_to_last_stroke(splitter):
    image, spans = render_stroke_line([5] * 30)
    _, expected_right = spans[-1]
    _, line = splitter([render_line_image([2, 2, 6]), image])
    assert max(word.box[2] for word in line.words) == expected_right


def test_split_words_command_uses_transcripts_draws_and_continues_after_invalid_file(run, recognizer, tmp_path):
    for file_name in ("a.png", "b.png"):
        Image.fromarray(render_line_image([3, 4])).save(tmp_path / file_name)
    (tmp_path / "c.png").touch()
    transcripts_path = tmp_path / "lines.jsonl"
    transcripts_path.write_text('\ufeff{"file": "a.png", "text": "Grü ße"}\r\n\r\n', encoding="utf-8")
    visualization_directory = tmp_path / "visualizations"
    arguments = ["split-words", tmp_path, "--recogniser", recognizer, "--transcripts", transcripts_path]

    status, stdout, _ = run(*arguments, "--draw", visualization_directory)
    aligned_result, transcribed_result, failed_result = map(json.loads, stdout.splitlines())
    assert status == 1
    assert [word["text"] for word in aligned_result["words"]] == ["Grü", "ße"]
    assert set(transcribed_result["words"][0]) == {"text", "box", "confidence"}
    assert failed_result["error"] == "the file is empty"
    assert len(list(visualization_directory.iterdir())) == 2

    transcripts_path.write_text('{"file": "a.png"}')
    _, _, stderr = run(*arguments)
    assert "lines.jsonl: line 1: a transcript is" in stderr


@pytest.mark.parametrize("quarter_rotations", [0, 1])
def test_supplied_line_is_split_at_foreground_gap(recognizer, quarter_rotations):
    image, expected_spans = render_stroke_line([9, 2], gap=40)
    # The attention of random weights is arbitrary, so the strokes of each word are connected to leave only one gap.
    for left, right in expected_spans:
        image[16:24, left:right] = FOREGROUND_LEVEL
    height, width = image.shape[:2]
    box = [(0, width), (0, 0), (height, 0), (height, width)] if quarter_rotations else (0, 0, width, height)
    words_by_page = {1: PageWords.from_word_list([("abcdefghi jk", box)])}
    ocr_pipeline = OcrSettings(recognizer=recognizer).load()
    (page,) = read_pages(np.rot90(image, quarter_rotations), words_by_page, ocr_pipeline)
    assert get_texts(page) == ["abcdefghi", "jk"]
    np.testing.assert_allclose([word.box[0::2] for word in page.words], expected_spans, atol=1.5)


def test_attention_setting_transcribes_scans_with_configured_recognizer(model_directory, recognizer):
    settings = {"VIBERTGRID.LINE_SPLITTER": "attention", "VIBERTGRID.RECOGNISER": recognizer}
    image = np.asarray(render_lines(["", "Total 9.00"])[0])
    page, _ = next(Extractor(model_directory, settings).page_reader(image))
    assert page.words
    assert "Total" not in get_texts(page)  # random weights generate random text
    assert all(50 < word.box[1] < word.box[3] < 115 for word in page.words)
    with pytest.raises(InputError, match="must be handwritten, printed or the path of a heads file, got 'typed'"):
        Extractor(model_directory, settings | {"VIBERTGRID.RECOGNISER": "typed"})


def test_low_contrast_line_keeps_its_ocr_text(splitter):
    line = Word.from_box("faded print", (0, 0, 200, 30))
    blank_image = np.full((40, 200, 3), 250, np.uint8)
    assert split_lines(splitter, blank_image, [line], transcribe=True) == [line]


def test_recognizer_load_error_aborts_extract_before_first_document(run, model_directory, receipts, tmp_path):
    heads_path = tmp_path / "heads.json"
    heads_path.write_text(AttentionHeadConfig("missing/model", [Head(0, 0, 0.0)]).to_json())
    overrides = ["--set", "VIBERTGRID.LINE_SPLITTER", "attention", "--set", "VIBERTGRID.RECOGNISER", heads_path]
    status, stdout, stderr = run("extract", model_directory, receipts, *overrides)
    assert status == 1
    assert stdout == ""
    assert "missing/model cannot be loaded" in stderr


def test_transcription_is_truncated_to_decoder_token_limit(splitter, monkeypatch):
    monkeypatch.setattr(splitter.recognizer, "transcribe_lines", lambda states: [["word"] * 30] * len(states))
    (line,) = splitter.split([render_line_image([4, 4])], [None])
    assert [word.text for word in line.words] == ["word"] * 8
