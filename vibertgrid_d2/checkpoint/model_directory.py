"""The files of a trained or exported model. This module does not import torch."""

import json
import os
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from fvcore.common.config import CfgNode

from vibertgrid_d2 import __version__
from vibertgrid_d2.checkpoint.checksums import CHECKSUMS_NAME
from vibertgrid_d2.checkpoint.remote import fetch_files, is_uri
from vibertgrid_d2.config.loading import UNSAVED_KEYS, dump_config, get_default_config, load_plugin_config, read_config
from vibertgrid_d2.config.overrides import add_missing_keys, apply_settings
from vibertgrid_d2.config.validation import check_values
from vibertgrid_d2.fields.schema import parse_fields
from vibertgrid_d2.postprocessing.calibration import Calibration
from vibertgrid_d2.postprocessing.lexicon import Lexicon
from vibertgrid_d2.postprocessing.postprocessor import Postprocessor
from vibertgrid_d2.utils.errors import InputError, prefix_errors
from vibertgrid_d2.utils.file_io import hash_file, parse_json, read_text, write_text

FORMAT_VERSION = 1
MANIFEST_NAME = "model.json"
FINAL_WEIGHTS_NAME = "model_final.pth"
TEXT_ENCODER_FILE_NAMES = ("config.json", "tokenizer.json")
# The VIBERTGRID keys of preprocessing and postprocessing. All others are fixed in an exported graph.
_EXPORT_OVERRIDE_PREFIXES = (
    "VALUES.",
    "INPUT.MIN_SIZE_TEST",
    "INPUT.MAX_SIZE_TEST",
    "INPUT.CROP_TO_TEXT",
    "LEXICON",
    "OCR_ENGINE",
    "OCR_LANGUAGE",
    "TEXT_LAYER",
    "LINE_SPLITTER",
    "RECOGNISER",
)


@dataclass(frozen=True)
class ModelDirectory:
    """A self-contained, versioned model on the local file system."""

    path: Path

    @classmethod
    def resolve(cls, model: str | os.PathLike[str], weights_name: str = FINAL_WEIGHTS_NAME) -> Self:
        """Return the directory that a MODEL argument names. Every entry point resolves models here.

        Args:
            model: A local path, or a `PathManager` URI, whose files are then fetched.
            weights_name: The checkpoint to fetch from a URI.
        """
        name = os.fspath(model)
        if not is_uri(name):
            return cls(Path(name))
        layout = cls(Path())
        files = [
            layout.manifest_file,
            layout.config_file,
            layout.checksums_file,
            layout.heads_file,
            layout.lexicon_file,
            layout.calibration_file,
            layout.training_digests_file,
            layout.text_graph,
            layout.network_graph,
            Path(weights_name),
            *(layout.text_encoder / file_name for file_name in TEXT_ENCODER_FILE_NAMES),
        ]
        return cls(fetch_files(name, [file.as_posix() for file in files]))

    @property
    def manifest_file(self) -> Path:
        return self.path / MANIFEST_NAME

    @property
    def config_file(self) -> Path:
        return self.path / "config.yaml"

    @property
    def weights_file(self) -> Path:
        return self.path / FINAL_WEIGHTS_NAME

    @property
    def text_encoder(self) -> Path:
        """The directory of the encoder's config and tokenizer. Its weights are in the checkpoints."""
        return self.path / "text_encoder"

    @property
    def checksums_file(self) -> Path:
        return self.path / CHECKSUMS_NAME

    @property
    def heads_file(self) -> Path:
        """An export's copy of the attention heads file that VIBERTGRID.RECOGNISER names."""
        return self.path / "attention_heads.json"

    @property
    def lexicon_file(self) -> Path:
        return self.path / "lexicon.json"

    @property
    def calibration_file(self) -> Path:
        return self.path / "calibration.json"

    @property
    def training_digests_file(self) -> Path:
        return self.path / "trained_on.json"

    @property
    def text_graph(self) -> Path:
        return self.path / "text_encoder.onnx"

    @property
    def network_graph(self) -> Path:
        return self.path / "network.onnx"

    @property
    def is_exported(self) -> bool:
        return bool(self.load_manifest().get("exported"))

    def has_weights(self) -> bool:
        """Return whether the directory contains any checkpoint."""
        return any(self.path.glob("model_*.pth"))

    def load_manifest(self) -> dict[str, Any]:
        """Read model.json, and check that this release supports its format version."""
        if self.path.is_file():
            raise InputError(f"{self.path}: not a model directory: it is a file; pass its parent directory")
        if not self.path.is_dir():
            raise InputError(f"{self.path}: not a model directory: it does not exist")
        if not self.manifest_file.is_file():
            raise InputError(f"{self.path}: not a model directory: it has no {MANIFEST_NAME}")
        with prefix_errors(self.manifest_file):
            manifest = parse_json(read_text(self.manifest_file))
            version = manifest.get("format_version") if isinstance(manifest, dict) else None
            if version != FORMAT_VERSION:
                raise InputError(f"the format version is {version}, but this release reads version {FORMAT_VERSION}")
        return manifest

    def load_config(self, overrides: Mapping[str, Any]) -> CfgNode:
        """Return the config for inference. That of an exported model has only the VIBERTGRID keys.

        Args:
            overrides: Values by dotted key, applied last.
        """
        is_exported = self.is_exported
        settings = {key: value for key, value in read_config(self.config_file).items() if key not in UNSAVED_KEYS}
        if is_exported:
            _check_export_overrides(overrides)
            cfg = load_plugin_config(None, {})
            settings = {key: value for key, value in settings.items() if key.startswith("VIBERTGRID.")}
        else:
            cfg = get_default_config()
            cfg.MODEL.WEIGHTS = str(self.weights_file)
        with prefix_errors(self.config_file):
            add_missing_keys(cfg, settings)
            apply_settings(cfg, settings)
        if is_exported:
            self._check_exported_fields(cfg)
            if self.heads_file.name == cfg.VIBERTGRID.RECOGNISER:
                cfg.VIBERTGRID.RECOGNISER = str(self.heads_file)
        apply_settings(cfg, overrides)
        self.fill_inferred_values(cfg)
        check_values(cfg)
        return cfg

    def _check_exported_fields(self, cfg: CfgNode) -> None:
        """A graph's output columns have no names, so another order would silently swap the values."""
        expected_names = [spec.name for spec in parse_fields(self.load_manifest()["fields"])]
        names = [spec.name for spec in parse_fields(cfg.VIBERTGRID.FIELDS)]
        if names and names != expected_names:
            raise InputError(
                f"{self.config_file}: VIBERTGRID.FIELDS has the fields {names}, but the model was exported with "
                f"{expected_names}, in this order"
            )

    def fill_inferred_values(self, cfg: CfgNode) -> None:
        """Set the fields and conventions of `cfg`, if they are empty, to those that training inferred.

        The config that a run was started from does not have them, and Detectron2's `default_setup` writes that config
        to config.yaml.
        """
        manifest = self.load_manifest()
        cfg.VIBERTGRID.FIELDS = cfg.VIBERTGRID.FIELDS or manifest["fields"]
        if not any(cfg.VIBERTGRID.VALUES.LEARNED):
            cfg.VIBERTGRID.VALUES.LEARNED = manifest["conventions"]

    def load_tokenizer_json(self) -> str:
        """Return the serialized tokenizer of the text encoder."""
        path = self.text_encoder / "tokenizer.json"
        with prefix_errors(path):
            return path.read_text(encoding="utf-8")

    def load_training_digests(self) -> set[str]:
        """Return the SHA-256 digests of the documents that this model or its ancestors were trained on."""
        if not self.training_digests_file.exists():
            return set()
        return _load_json(self.training_digests_file, set)

    def list_graphs(self) -> list[Path]:
        """Return the ONNX files of an export. A model without a text encoder has only one."""
        return [path for path in (self.text_graph, self.network_graph) if path.exists()]

    def load_checksums(self) -> dict[str, str]:
        """Return the SHA-256 of the final weights or the graphs, by file name. Release 0.1.0 stored none."""
        return _load_json(self.checksums_file, dict) if self.checksums_file.exists() else {}

    def save_checksums(self, paths: Sequence[Path]) -> None:
        """Store the checksums of the weights files at `paths`."""
        _save_json(self.checksums_file, {path.name: hash_file(path) for path in paths})

    def load_lexicons(self) -> dict[str, Lexicon]:
        """Return the lexicons by field name."""
        if not self.lexicon_file.exists():
            raise InputError(f"{self.lexicon_file} is missing; to predict without it, set VIBERTGRID.LEXICON False")
        return _load_json(self.lexicon_file, lambda stored: {name: Lexicon(counts) for name, counts in stored.items()})

    def load_calibration(self) -> Calibration | None:
        """Return the calibration of the final weights, if there is one."""
        if not self.calibration_file.exists():
            return None
        return _load_json(self.calibration_file, Calibration.from_json)

    def save_calibration(self, calibration: Calibration | None) -> None:
        """Store `calibration`, or remove the stored one if it is None."""
        if calibration is None:
            self.calibration_file.unlink(missing_ok=True)
        else:
            _save_json(self.calibration_file, calibration._asdict())

    def save(
        self,
        cfg: CfgNode,
        text_encoder_files: Mapping[str, str],
        postprocessor: Postprocessor,
        training_digests: Set[str],
        exported: bool = False,
    ) -> None:
        """Write every file except the weights. The manifest is written last, because it marks a complete directory.

        Args:
            cfg: The full config, with the fields resolved.
            text_encoder_files: The text encoder's config and tokenizer, by file name.
            postprocessor: Provides the lexicons and the calibration.
            training_digests: The SHA-256 digests of the training documents.
            exported: Whether the directory gets ONNX graphs instead of a checkpoint.
        """
        for name, text in text_encoder_files.items():
            write_text(self.text_encoder / name, text, durable=True)
        if cfg.VIBERTGRID.LEXICON:
            _save_json(self.lexicon_file, {name: lexicon.counts for name, lexicon in postprocessor.lexicons.items()})
        else:
            self.lexicon_file.unlink(missing_ok=True)
        if postprocessor.calibration:
            self.save_calibration(postprocessor.calibration)
        _save_json(self.training_digests_file, sorted(training_digests))
        if exported:
            cfg = self._create_portable_config(cfg)
        write_text(self.config_file, dump_config(cfg), durable=True)
        manifest = {
            "format_version": FORMAT_VERSION,
            "package_version": __version__,
            "fields": list(cfg.VIBERTGRID.FIELDS),
            "text_encoder": cfg.VIBERTGRID.TEXT.NAME,
            "conventions": list(cfg.VIBERTGRID.VALUES.LEARNED),
            "exported": exported,
        }
        _save_json(self.manifest_file, manifest)

    def _create_portable_config(self, cfg: CfgNode) -> CfgNode:
        """Keep only the keys that an export uses, without any path of the training machine."""
        portable_cfg = CfgNode({"VERSION": cfg.VERSION, "VIBERTGRID": cfg.VIBERTGRID.clone()})
        portable_cfg.defrost()
        vibertgrid_cfg = portable_cfg.VIBERTGRID
        vibertgrid_cfg.TEXT.NAME = Path(vibertgrid_cfg.TEXT.NAME).name  # the encoder's files are in the export
        heads_path = Path(vibertgrid_cfg.RECOGNISER)
        if heads_path.suffix == ".json":
            with prefix_errors(heads_path):
                write_text(self.heads_file, read_text(heads_path), durable=True)
            vibertgrid_cfg.RECOGNISER = self.heads_file.name
        return portable_cfg


def _check_export_overrides(overrides: Mapping[str, Any]) -> None:
    for key in overrides:
        if not key.removeprefix("VIBERTGRID.").startswith(_EXPORT_OVERRIDE_PREFIXES):
            raise InputError(f"{key} cannot be set for an exported model")


def _save_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=1) + "\n", durable=True)


def _load_json[T](path: Path, convert: Callable[[Any], T]) -> T:
    with prefix_errors(path):
        content = parse_json(read_text(path))
        try:
            return convert(content)
        except (AttributeError, TypeError, ValueError) as error:
            raise InputError(f"the file is damaged: {error}") from error
