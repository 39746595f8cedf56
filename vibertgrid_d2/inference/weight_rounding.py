"""Rounding of a graph's weights that minimizes the error of each layer's output, instead of that of each weight.

Shape legend:
    I, O: a layer's input and output channels
"""

from collections.abc import Iterable, Mapping

import numpy as np
import onnx
from onnx import helper, numpy_helper

from vibertgrid_d2.utils import env
from vibertgrid_d2.utils.onnx_runtime import create_cpu_session

_MIN_DAMPING = 0.01  # of the mean input energy
_DAMPING_PER_CHANNEL = 0.1  # per token, so that a few calibration tokens are not overfitted


def compute_input_moments(
    model: onnx.ModelProto, input_names: Mapping[str, str], calibration_inputs: Iterable[dict[str, np.ndarray]]
) -> dict[str, np.ndarray]:
    """Return the damped [I, I] second moment of each layer's input, by weight name.

    Args:
        model: A float32 graph, which is not modified.
        input_names: The name of the tensor that each weight multiplies.
        calibration_inputs: At least one set of the graph's inputs, without padding tokens.
    """
    tensor_names = list(dict.fromkeys(input_names.values()))
    probe = onnx.ModelProto()
    probe.CopyFrom(model)
    probe.graph.output.extend(map(helper.make_empty_tensor_value_info, tensor_names))
    session = create_cpu_session(probe.SerializeToString(), env.get_core_count())
    graph_input_names = [node.name for node in session.get_inputs()]

    moments: dict[str, np.ndarray] = {}
    token_counts = dict.fromkeys(tensor_names, 0)
    for inputs in calibration_inputs:
        tensors = session.run(tensor_names, {name: inputs[name] for name in graph_input_names})
        for name, tensor in zip(tensor_names, tensors, strict=True):
            tokens = tensor.reshape(-1, tensor.shape[-1])
            moments[name] = moments.get(name, 0) + tokens.T @ tokens
            token_counts[name] += len(tokens)
    for name, moment in moments.items():
        damping = max(_MIN_DAMPING, _DAMPING_PER_CHANNEL * len(moment) / token_counts[name])
        moment[np.diag_indices_from(moment)] += damping * moment.diagonal().mean() + np.finfo(np.float32).eps
    return {weight_name: moments[name] for weight_name, name in input_names.items()}


def refine_quantized_weights(
    graph: onnx.GraphProto, weights: Mapping[str, np.ndarray], moments: Mapping[str, np.ndarray]
) -> None:
    """Round weights again, with the scales, zero points and integer ranges that ONNX Runtime's quantizer has chosen.

    Args:
        graph: The quantizer's output, which is modified.
        weights: The original [I, O] weights by name.
        moments: The result of `compute_input_moments`.
    """
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    for name, weight in weights.items():
        integers, scales, zero_points = (
            numpy_helper.to_array(tensors[f"{name}_{suffix}"]) for suffix in ("quantized", "scale", "zero_point")
        )
        rounded = _round_with_feedback(weight / scales + zero_points, moments[name], integers.min(), integers.max())
        tensors[f"{name}_quantized"].raw_data = rounded.astype(integers.dtype).tobytes()


def _round_with_feedback(values: np.ndarray, moment: np.ndarray, minimum: int, maximum: int) -> np.ndarray:
    """Round [I, O] `values` row by row. Each row compensates for the errors of the earlier, correlated inputs."""
    # With moment = U D U^T and a unit upper triangular U, this choice leaves only D's share of the output error.
    upper = np.linalg.cholesky(moment[::-1, ::-1].astype(np.float64))[::-1, ::-1]
    feedback = np.ascontiguousarray((upper / upper.diagonal()).T, np.float32)
    errors = np.zeros_like(values)
    rounded = np.empty_like(values)
    for row in range(len(values)):
        rounded[row] = np.rint(values[row] + feedback[row, :row] @ errors[:row]).clip(minimum, maximum)
        errors[row] = values[row] - rounded[row]
    return rounded
