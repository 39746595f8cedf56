import json
import shutil
from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper
from PIL import Image

from tests.samples import write_receipts
from vibertgrid_d2 import Extractor, InputError
from vibertgrid_d2.checkpoint.model_directory import ModelDirectory
from vibertgrid_d2.inference import quantization
from vibertgrid_d2.inference.int8_graphs import quantize_text_encoder
from vibertgrid_d2.inference.jobs import find_jobs
from vibertgrid_d2.inference.quantization import QuantizationReport, quantize_export


@pytest.fixture(scope="module")
def documents(tmp_path_factory):
    return write_receipts(tmp_path_factory.mktemp("documents"), range(4))


@pytest.fixture
def float_export(exported_directory, tmp_path):
    return ModelDirectory(shutil.copytree(exported_directory, tmp_path / "exported"))


def count_operators(path):
    return Counter(node.op_type for node in onnx.load(path).graph.node)


def negate_field_classifier(path):
    """Make a network graph predict other fields."""
    model = onnx.load(path)
    (weight,) = [tensor for tensor in model.graph.initializer if tensor.name.endswith("which_fields.weight")]
    weight.CopyFrom(numpy_helper.from_array(-numpy_helper.to_array(weight), weight.name))
    onnx.save(model, path)


def test_int8_export_extracts_the_same_fields_from_other_documents(
    run, model_directory, exported_directory, documents, tmp_path
):
    status, _, stderr = run("export", "--int8", documents, model_directory, tmp_path / "int8")

    assert status == 0
    assert "Quantized the whole network, which changes 0 of 12 fields" in stderr
    assert "too few to verify" in stderr
    assert count_operators(tmp_path / "int8" / "text_encoder.onnx")["MatMulInteger"] > 0
    assert count_operators(tmp_path / "int8" / "network.onnx")["QuantizeLinear"] > 0
    assert count_operators(exported_directory / "network.onnx")["QuantizeLinear"] == 0
    extractor = Extractor(tmp_path / "int8")
    for image_path in write_receipts(tmp_path / "unseen", range(200, 204)).glob("*.png"):
        values = {name: str(field.value) for name, field in extractor(image_path).fields.items()}
        assert values == json.loads(image_path.with_suffix(".json").read_text())


def test_cnn_stays_in_float32_if_its_quantization_changes_fields(float_export, documents, monkeypatch):
    def write_incorrect_network(source, destination, _calibration_inputs):
        shutil.copyfile(source, destination)
        negate_field_classifier(destination)

    monkeypatch.setattr(quantization, "quantize_network", write_incorrect_network)
    float_network = float_export.network_graph.read_bytes()

    report = quantize_export(float_export, find_jobs([documents]))

    assert report == QuantizationReport([], 12, is_text_only=True)
    assert float_export.network_graph.read_bytes() == float_network
    assert count_operators(float_export.text_graph)["MatMulInteger"] > 0


def test_export_is_refused_if_fields_change(run, model_directory, documents, tmp_path, monkeypatch):
    def write_incorrect_graphs(source, destination, _jobs, _is_text_only):
        shutil.copyfile(source.network_graph, destination.network_graph)
        negate_field_classifier(destination.network_graph)
        destination.save_checksums(destination.list_graphs())

    monkeypatch.setattr(quantization, "write_int8_graphs", write_incorrect_graphs)

    status, _, stderr = run("export", model_directory, tmp_path / "int8", "--int8", documents)

    assert status == 1
    assert "--int8 changes 12 of 12 fields" in stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(("changed_count", "field_count", "expected"), [(0, 5, True), (1, 100, True), (1, 99, False)])
def test_at_most_one_percent_of_fields_may_change(changed_count, field_count, expected):
    assert QuantizationReport([("a.pdf", "total")] * changed_count, field_count, False).is_acceptable == expected


def test_unreadable_document_is_named(float_export, tmp_path):
    (tmp_path / "broken.pdf").write_text("not a PDF")

    with pytest.raises(InputError, match="--int8: .*broken.pdf"):
        quantize_export(float_export, find_jobs([tmp_path / "broken.pdf"]))


def test_documents_without_fields_are_rejected(float_export, tmp_path):
    Image.new("RGB", (200, 300), "white").save(tmp_path / "blank.png")

    with pytest.raises(InputError, match="finds no field"):
        quantize_export(float_export, find_jobs([tmp_path / "blank.png"]))


def apply_quantized_layer(directory, weight, calibration_tokens, tokens, use_8_bit_weights):
    graph = helper.make_graph(
        [
            helper.make_node("Identity", ["tokens"], ["hidden"]),
            helper.make_node("MatMul", ["hidden", "weight"], ["output"], "feed_forward"),
        ],
        "graph",
        [helper.make_tensor_value_info("tokens", TensorProto.FLOAT, [1, "length", weight.shape[0]])],
        [helper.make_tensor_value_info("output", TensorProto.FLOAT, [1, "length", weight.shape[1]])],
        [numpy_helper.from_array(weight, "weight")],
    )
    source, destination = directory / "float32.onnx", directory / "int8.onnx"
    onnx.save(helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 20)]), source)
    quantize_text_encoder(source, destination, [{"tokens": calibration_tokens}], use_8_bit_weights=use_8_bit_weights)
    assert count_operators(destination)["MatMulInteger"] == 1
    return onnxruntime.InferenceSession(destination).run(None, {"tokens": tokens})[0]


@pytest.mark.parametrize("use_8_bit_weights", [False, True])
def test_outlier_token_does_not_reduce_precision_of_other_tokens(tmp_path, use_8_bit_weights):
    rng = np.random.default_rng(0)
    weight = rng.standard_normal((32, 64), np.float32)
    calibration_tokens, tokens = rng.standard_normal((2, 1, 10, 32), np.float32)
    tokens[0, 0] *= 1000
    tokens[0, 1] = 0

    output = apply_quantized_layer(tmp_path, weight, calibration_tokens, tokens, use_8_bit_weights)

    np.testing.assert_allclose(output[0, 1:], (tokens @ weight)[0, 1:], atol=0.35)


def test_calibration_reduces_the_error_on_similar_tokens(tmp_path):
    rng = np.random.default_rng(0)
    weight = rng.standard_normal((64, 32), np.float32)
    basis = rng.standard_normal((4, 64), np.float32)
    similar_tokens, tokens = rng.standard_normal((2, 1, 500, 4), np.float32) @ basis
    unrelated_tokens = rng.standard_normal((1, 500, 64), np.float32)

    similar_error, unrelated_error = (
        np.linalg.norm(apply_quantized_layer(tmp_path, weight, calibration_tokens, tokens, False) - tokens @ weight)
        for calibration_tokens in (similar_tokens, unrelated_tokens)
    )

    assert similar_error < 0.7 * unrelated_error
