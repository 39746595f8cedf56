"""Conversion of record values and annotations to word labels."""
