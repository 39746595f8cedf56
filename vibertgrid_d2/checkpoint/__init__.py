"""Model directories and checkpoints."""
