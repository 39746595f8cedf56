"""Rendering of predictions, labels and attention maps."""
