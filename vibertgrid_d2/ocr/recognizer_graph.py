"""Conversion of RapidOCR's recognition graph to one with int8 weights and a variable input height.

Converting and loading it takes about as long as loading the original graph, so the result is not cached.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, message_factory

# The used part of onnx.proto, as the `onnx` package is too large for the light install. Protobuf preserves the other
# fields. Each entry is a field number and a type, which is in a list if the field is repeated.
_SCHEMA: dict[str, dict[str, tuple[int, Any]]] = {
    "Model": {"graph": (7, "Graph"), "opset_import": (8, ["OperatorSet"])},
    "OperatorSet": {"domain": (1, "string"), "version": (2, "int64")},
    "Graph": {
        "node": (1, ["Node"]),
        "initializer": (5, ["Tensor"]),
        "input": (11, ["ValueInfo"]),
        "value_info": (13, ["ValueInfo"]),
    },
    "Node": {
        "input": (1, ["string"]),
        "output": (2, ["string"]),
        "op_type": (4, "string"),
        "attribute": (5, ["Attribute"]),
        "domain": (7, "string"),
    },
    "Attribute": {"name": (1, "string"), "ints": (8, ["int64"]), "type": (20, "int32")},
    "Tensor": {"dims": (1, ["int64"]), "data_type": (2, "int32"), "name": (8, "string"), "raw_data": (9, "bytes")},
    "ValueInfo": {"type": (2, "Type")},
    "Type": {"tensor_type": (1, "TensorType")},
    "TensorType": {"shape": (2, "Shape")},
    "Shape": {"dim": (1, ["Dimension"])},
    "Dimension": {"dim_value": (1, "int64")},
}
_TENSOR_DATA_TYPES = {"float32": 1, "int8": 3}
_INTEGER_LIST_ATTRIBUTE_TYPE = 7
_CONTRIB_DOMAIN = "com.microsoft"

_MIN_QUANTIZED_CHANNEL_COUNT = 96
_MAX_CHANNEL_RATIO = 2  # a squeeze-and-excitation layer has 4; it processes one pixel, so int8 would save nothing
_MIN_CLASS_COUNT = 1000
# Without VNNI, a sum of two products may saturate at 16 bits. That is rare, and costs less accuracy than 7-bit weights.
_MAX_WEIGHT = 127

_Message = dict[str, Any]  # the fields of a protobuf message


def convert_recognizer_graph(content: bytes) -> bytes:
    """Quantize the pointwise convolutions and the classifier, and make the input height variable.

    Weights have a scale per output channel. Activations are quantized at run time, so no calibration data is needed.

    Args:
        content: The ONNX file of the recognizer that RapidOCR installs.

    Returns:
        An ONNX file for onnxruntime's CPU provider.
    """
    model = _create_model_class().FromString(content)
    graph = model.graph
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    consumers = {name: node for node in graph.node for name in node.input}
    nodes = []
    fused_outputs = set()
    for node in list(graph.node):
        if _is_quantizable(node, consumers, tensors):
            bias_node = consumers[node.output[0]]
            fused_outputs.add(bias_node.output[0])
            nodes += _quantize_layer(graph, node, bias_node, tensors)
        elif node.op_type == "AveragePool":  # its kernel has the full height of the feature map
            rows = f"{node.output[0]}/rows"
            nodes.append(_create_node("ReduceMean", node.input, rows, axes=[2]))
            nodes.append(_create_node("AveragePool", [rows], node.output[0], kernel_shape=[1, 2], strides=[1, 2]))
        elif node.output[0] not in fused_outputs:
            nodes.append(node)

    graph.ClearField("node")
    graph.ClearField("value_info")  # inferred shapes, which have the fixed height
    graph.MergeFrom(type(graph)(node=nodes))
    graph.input[0].type.tensor_type.shape.dim[2].ClearField("dim_value")
    model.opset_import.add(domain=_CONTRIB_DOMAIN, version=1)
    return model.SerializeToString()


def _is_quantizable(node: Any, consumers: dict[str, Any], tensors: dict[str, Any]) -> bool:
    """Return whether `node` is a large linear layer whose output goes to the addition of a bias."""
    if node.op_type not in ("Conv", "MatMul") or len(node.input) != 2 or node.input[1] not in tensors:
        return False
    bias_node = consumers[node.output[0]]
    if bias_node.op_type != "Add" or bias_node.input[1] not in tensors:
        return False
    shape = list(tensors[node.input[1]].dims)
    if node.op_type == "MatMul":
        return shape[1] >= _MIN_CLASS_COUNT
    min_count, max_count = sorted(shape[:2])
    return shape[2:] == [1, 1] and min_count >= max(_MIN_QUANTIZED_CHANNEL_COUNT, max_count / _MAX_CHANNEL_RATIO)


def _quantize_layer(graph: Any, node: Any, bias_node: Any, tensors: dict[str, Any]) -> list[_Message]:
    """Replace the layer's weights in `graph`, and return the nodes that replace `node` and `bias_node`."""
    weight_tensor = tensors[node.input[1]]
    weights = np.frombuffer(weight_tensor.raw_data, np.float32).reshape(weight_tensor.dims[:2])
    if node.op_type == "Conv":
        weights = weights.T
    scales = np.maximum(np.abs(weights).max(0), np.finfo(np.float32).eps) / _MAX_WEIGHT
    _write_tensor(weight_tensor, np.rint(weights / scales).astype(np.int8))
    scale_tensor = graph.initializer.add(name=f"{weight_tensor.name}/scales")
    _write_tensor(scale_tensor, scales)
    bias_tensor = tensors[bias_node.input[1]]
    bias_tensor.dims[:] = [len(scales)]

    def create_product(input_name: str, output_name: str) -> _Message:
        inputs = [input_name, weight_tensor.name, scale_tensor.name, "", bias_tensor.name]  # no zero point
        return _create_node("DynamicQuantizeMatMul", inputs, output_name) | {"domain": _CONTRIB_DOMAIN}

    output = bias_node.output[0]
    if node.op_type == "MatMul":
        return [create_product(node.input[0], output)]
    # onnxruntime cancels the transpositions between consecutive layers.
    return [
        _create_node("Transpose", node.input[:1], f"{output}/input", perm=[0, 2, 3, 1]),
        create_product(f"{output}/input", f"{output}/product"),
        _create_node("Transpose", [f"{output}/product"], output, perm=[0, 3, 1, 2]),
    ]


def _write_tensor(tensor: Any, values: np.ndarray) -> None:
    tensor.dims[:] = values.shape
    tensor.data_type = _TENSOR_DATA_TYPES[values.dtype.name]
    tensor.raw_data = values.tobytes()


def _create_node(op_type: str, inputs: Sequence[str], output: str, **attributes: list[int]) -> _Message:
    attribute = [
        {"name": name, "ints": ints, "type": _INTEGER_LIST_ATTRIBUTE_TYPE} for name, ints in attributes.items()
    ]
    return {"op_type": op_type, "input": list(inputs), "output": [output], "attribute": attribute}


@cache
def _create_model_class() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="onnx_subset.proto")
    for message_name, fields in _SCHEMA.items():
        message = file.message_type.add(name=message_name)
        for name, (number, field_type) in fields.items():
            is_repeated = isinstance(field_type, list)
            type_name = field_type[0] if is_repeated else field_type
            label = "LABEL_REPEATED" if is_repeated else "LABEL_OPTIONAL"
            if type_name in _SCHEMA:
                message.field.add(name=name, number=number, label=label, type="TYPE_MESSAGE", type_name=f".{type_name}")
            else:
                message.field.add(name=name, number=number, label=label, type=f"TYPE_{type_name.upper()}")
    return message_factory.GetMessages([file])["Model"]
