"""Utilities that import no other subpackage."""
