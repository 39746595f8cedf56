"""The settings that an output file was written with, so that `--resume` cannot mix incompatible results."""

import hashlib
import json
from pathlib import Path
from typing import Any

from fvcore.common.config import CfgNode

from vibertgrid_d2.config.defaults import flatten_config
from vibertgrid_d2.postprocessing.postprocessor import Postprocessor
from vibertgrid_d2.utils.errors import InputError, prefix_errors
from vibertgrid_d2.utils.file_io import parse_json, read_text, write_text

# These keys do not affect predictions.
_IGNORED_PREFIXES = ("AUGMENT.", "HOLDOUT.", "INPUT.PAGES_PER_BATCH", "SAMPLING.", "SOLVER.")


def collect_run_settings(
    cfg: CfgNode, postprocessor: Postprocessor, include_alternatives: bool, ocr_directory: Path | None
) -> dict[str, Any]:
    """Return everything besides the weights that determines a document's result, as JSON values by name.

    Args:
        cfg: The model's config with the overrides applied.
        postprocessor: Provides the lexicons and the calibration.
        include_alternatives: The value of `--alternatives`.
        ocr_directory: The value of `--ocr-dir`.
    """
    settings = {
        f"VIBERTGRID.{key}": value
        for key, value in flatten_config(cfg.VIBERTGRID)
        if not key.startswith(_IGNORED_PREFIXES)
    }
    lexicon_counts = {name: lexicon.counts for name, lexicon in postprocessor.lexicons.items()}
    settings["--alternatives"] = include_alternatives
    settings["--ocr-dir"] = str(ocr_directory.resolve()) if ocr_directory else None
    settings["the checksum of the lexicon"] = _hash_json(lexicon_counts)
    settings["the checksum of the calibration"] = _hash_json(postprocessor.calibration)
    return json.loads(json.dumps(settings))


def save_run_settings(output_path: Path, settings: dict[str, Any]) -> None:
    """Store `settings` in a hidden file next to `output_path`, if that is a regular file."""
    if output_path.is_file():
        path = _get_settings_path(output_path)
        with prefix_errors(path):
            write_text(path, json.dumps(settings, indent=1) + "\n")


def check_run_settings(output_path: Path, settings: dict[str, Any]) -> None:
    """Raise `InputError` if `output_path` has results that were written with other values than `settings`."""
    path = _get_settings_path(output_path)
    if not (path.is_file() and output_path.is_file() and output_path.stat().st_size):
        return
    with prefix_errors(path):
        stored_settings = parse_json(read_text(path))
        if not isinstance(stored_settings, dict):
            raise InputError("expected a JSON object; delete the file to skip this check")
    for name, value in settings.items():
        if stored_settings.get(name, value) != value:
            raise InputError(
                f"{output_path} cannot be resumed: {name} was {stored_settings[name]!r}, and is now {value!r}; "
                "use the same model and settings, or another output file"
            )


def _get_settings_path(output_path: Path) -> Path:
    resolved_path = output_path.resolve()
    return resolved_path.with_name(f".{resolved_path.name}.settings")


def _hash_json(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:8]
