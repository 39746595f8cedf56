"""Conversion of the exported float32 graphs to int8, with ONNX Runtime's quantizer."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_dynamic, quantize_static
from onnxruntime.quantization.shape_inference import quant_pre_process

from vibertgrid_d2.inference.weight_rounding import compute_input_moments, refine_quantized_weights

# Without VNNI, an x86 CPU adds pairs of products in 16 bits, which signed 8-bit weights can saturate.
_SIGNED_7_BIT_WEIGHTS = {"weight_type": QuantType.QInt8, "reduce_range": True}
_UNSIGNED_8_BIT_WEIGHTS = {"weight_type": QuantType.QUInt8}  # more precise, with slower kernels
_MIN_QUANTIZED_ROW_COUNT = 16  # a matrix with fewer rows, such as the line embedding's, is too small to gain
_LAST_AXIS_NAME = "token_scale_axes"
_MIN_SCALE_NAME = "min_token_scale"


def quantize_network(source: Path, destination: Path, calibration_inputs: Iterable[dict[str, np.ndarray]]) -> None:
    """Quantize the convolutions, with fixed activation ranges. The linear layers are fast, and stay in float32.

    Args:
        source: The float32 network graph.
        destination: The file to write.
        calibration_inputs: The graph's inputs for at least one page.
    """
    with _disable_warning_logs():
        quant_pre_process(source, destination, skip_symbolic_shape=True)  # folds P_fuse into constant weights
        quantize_static(
            destination,
            destination,
            _CalibrationReader(calibration_inputs),
            op_types_to_quantize=["Conv", "Add", "Relu", "MaxPool", "Resize"],
            activation_type=QuantType.QUInt8,
            per_channel=True,
            extra_options={"CalibMovingAverage": True},  # the mean of the pages' ranges, which one page cannot inflate
            **_SIGNED_7_BIT_WEIGHTS,
        )


def quantize_text_encoder(
    source: Path, destination: Path, calibration_inputs: Iterable[dict[str, np.ndarray]], *, use_8_bit_weights: bool
) -> None:
    """Quantize the linear layers and the vocabulary's embeddings. Activation ranges are computed for each input.

    Args:
        source: The float32 text encoder graph.
        destination: The file to write.
        calibration_inputs: The graph's inputs for at least one window, without padding.
        use_8_bit_weights: Whether to trade speed for precision. Otherwise the weights have 7 bits.
    """
    model = onnx.load(source)
    matrices = {
        tensor.name: numpy_helper.to_array(tensor)
        for tensor in model.graph.initializer
        if len(tensor.dims) == 2 and tensor.dims[0] >= _MIN_QUANTIZED_ROW_COUNT
    }
    layers = [node for node in model.graph.node if node.op_type == "MatMul" and node.input[1] in matrices]
    weights = {node.input[1]: matrices[node.input[1]] for node in layers}
    moments = compute_input_moments(model, {node.input[1]: node.input[0] for node in layers}, calibration_inputs)
    vocabulary_nodes = [node for node in model.graph.node if node.op_type == "Gather" and node.input[1] == "ids"]
    node_names = [node.name for node in (*layers, *vocabulary_nodes)]
    # The non-square matrices are the feed-forward layers.
    _scale_tokens(model.graph, {node.name for node in layers if len(set(weights[node.input[1]].shape)) > 1})
    weight_options = _UNSIGNED_8_BIT_WEIGHTS if use_8_bit_weights else _SIGNED_7_BIT_WEIGHTS
    with _disable_warning_logs():
        quantize_dynamic(model, destination, nodes_to_quantize=node_names, per_channel=True, **weight_options)
    model = onnx.load(destination)
    refine_quantized_weights(model.graph, weights, moments)
    onnx.save(model, destination)


def _scale_tokens(graph: onnx.GraphProto, matmul_names: set[str]) -> None:
    """Rewrite each named `x @ W` as `(x / s) @ W * s`, where s is the largest magnitude of each token in x.

    The quantizer uses one range for a whole tensor, and a few tokens, such as [CLS], are ten times the others.
    """
    graph.initializer.append(numpy_helper.from_array(np.array([-1], np.int64), _LAST_AXIS_NAME))
    graph.initializer.append(numpy_helper.from_array(np.array(np.finfo(np.float32).eps), _MIN_SCALE_NAME))
    nodes = []
    for node in graph.node:
        if node.name not in matmul_names:
            nodes.append(node)
            continue
        (tokens, weight), (output,) = node.input, node.output
        magnitudes, maxima, scales, scaled_tokens, scaled_output = (
            f"{node.name}_{suffix}" for suffix in ("magnitudes", "maxima", "scales", "input", "output")
        )
        nodes += [
            helper.make_node("Abs", [tokens], [magnitudes]),
            helper.make_node("ReduceMax", [magnitudes, _LAST_AXIS_NAME], [maxima]),
            helper.make_node("Max", [maxima, _MIN_SCALE_NAME], [scales]),
            helper.make_node("Div", [tokens, scales], [scaled_tokens]),
            helper.make_node("MatMul", [scaled_tokens, weight], [scaled_output], node.name),
            helper.make_node("Mul", [scaled_output, scales], [output]),
        ]
    del graph.node[:]
    graph.node.extend(nodes)


class _CalibrationReader(CalibrationDataReader):
    def __init__(self, inputs: Iterable[dict[str, np.ndarray]]) -> None:
        self._inputs = iter(inputs)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._inputs, None)


@contextmanager
def _disable_warning_logs() -> Iterator[None]:
    """The quantizer logs advice for its own callers to the root logger."""
    previous_level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(previous_level)
