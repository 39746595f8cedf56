"""Metrics, reports and the dataset evaluator."""
