"""Tests of CTC decoding, the second pass, and the conversion of the recognition graph."""

from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest

from tests.ocr.test_engines import render_text
from vibertgrid_d2.ocr.line_detection import to_model_input
from vibertgrid_d2.ocr.line_recognition import LineRecognizer
from vibertgrid_d2.ocr.models import find_installed_model
from vibertgrid_d2.ocr.recognizer_graph import convert_recognizer_graph
from vibertgrid_d2.utils.onnx_runtime import create_cpu_session

CLASSES = "_ab1l円 "  # the first is the blank


def create_output(frames, runner_ups=None):
    """Return the model's output for one class per frame. `runner_ups` has the second class by frame index."""
    probabilities = np.eye(len(CLASSES), dtype=np.float32)[[CLASSES.index(character) for character in frames]]
    for index, character in (runner_ups or {}).items():
        probabilities[index] *= 0.6
        probabilities[index, CLASSES.index(character)] = 0.4
    return [probabilities[None]]


def recognize_outputs(*outputs, has_variable_height=True):
    """Run both passes on a mock session, and return the transcript and the height and width of each input."""
    session = Mock(**{"run.side_effect": outputs, "get_inputs.return_value": [SimpleNamespace(name="x")]})
    session.get_modelmeta().custom_metadata_map = {"character": "\n".join(CLASSES[1:-1])}
    recognizer = LineRecognizer(session, has_variable_height)
    image = np.zeros((48, 8 * outputs[0][0].shape[1], 3), np.uint8)
    transcript = recognizer.refine_transcript(image, recognizer.recognize_line(image))
    return transcript, [call.args[1]["x"].shape[2:] for call in session.run.call_args_list]


@pytest.mark.parametrize(
    ("frames", "expected"),
    [
        ("_aa_a_b_ _1_", ["aab", "1"]),
        ("a_b_a______b_a", ["aba", "ba"]),
        ("a_____b_____a", ["aba"]),
        ("1________1", ["1", "1"]),
        ("1_1_円_円_a", ["11", "円", "円", "a"]),
        ("______", []),
    ],
)
def test_frames_are_decoded_to_disjoint_words(frames, expected):
    transcript, _ = recognize_outputs(create_output(frames))
    words = transcript.split_words()
    assert [text for text, _, _ in words] == expected
    edges = [edge for _, left, right in words for edge in (left, right)]
    assert edges == sorted(edges)


def test_only_the_ambiguous_word_is_recognized_again():
    first_pass = create_output("a_b_a_b_ _a_1_ _b_a_b_a_", {12: "l"})

    transcript, input_shapes = recognize_outputs(first_pass, create_output("_a_b__ a_l_ _b_a_b"))

    assert transcript.text == "abab al baba"
    assert input_shapes == [(32, 192), (48, 144)]


def test_word_with_few_frames_per_character_is_stretched():
    transcript, input_shapes = recognize_outputs(create_output("ab111ab__", {3: "_"}), create_output("a_b1_1a_b___"))
    assert transcript.text == "ab11ab"
    assert input_shapes == [(32, 72), (48, 96)]


@pytest.mark.parametrize("runner_ups", [{1: "a"}, {1: "b"}, {1: " "}])
def test_uncertain_position_or_space_needs_no_second_pass(runner_ups):
    transcript, input_shapes = recognize_outputs(create_output("a_b_a____", runner_ups))
    assert (transcript.text, input_shapes) == ("aba", [(32, 72)])


@pytest.mark.parametrize(("frames", "has_variable_height"), [("a_1_a_______", False), ("a_1_a_", True)])
def test_fixed_height_model_or_short_line_runs_once(frames, has_variable_height):
    output = create_output(frames, {2: "l"})
    transcript, input_shapes = recognize_outputs(output, has_variable_height=has_variable_height)
    assert (transcript.text, input_shapes) == ("a1a", [(48, 8 * len(frames))])


def test_converted_graph_approximates_the_original_and_accepts_other_heights():
    content = find_installed_model("rec").read_bytes()
    converted_content = convert_recognizer_graph(content)
    session = create_cpu_session(converted_content, 1)
    pixels = to_model_input(render_text((136, 24), {(4, 1): "Müller 248.60"}).repeat(2, 0).repeat(2, 1))

    (expected,) = create_cpu_session(content, 1).run(None, {"x": pixels})
    (probabilities,) = session.run(None, {"x": pixels})

    assert len(converted_content) < len(content) / 2
    assert np.abs(probabilities - expected).sum(2).mean() < 0.1
    assert session.run(None, {"x": pixels[:, :, 8:40]})[0].shape == expected.shape
