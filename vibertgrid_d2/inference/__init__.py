"""Inference with a trained or exported model: the Python API, batch extraction and the HTTP server."""
