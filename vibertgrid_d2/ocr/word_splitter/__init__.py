"""Segmentation of line images into words, using the cross-attention of a text recognizer."""
