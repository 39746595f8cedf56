"""Field schema, and parsing of amounts and dates."""
