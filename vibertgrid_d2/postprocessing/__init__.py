"""Conversion of word scores to a Document."""
