"""Conversion of pages to the network's input arrays, shared by training, inference and ONNX Runtime."""
