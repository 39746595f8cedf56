"""Resolution of MODEL.WEIGHTS, and the parts of a model that are stored next to its weights."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, Self
from urllib.parse import urlsplit

from fvcore.common.config import CfgNode

from vibertgrid_d2.checkpoint.checksums import verify_files
from vibertgrid_d2.checkpoint.model_directory import FINAL_WEIGHTS_NAME, TEXT_ENCODER_FILE_NAMES, ModelDirectory
from vibertgrid_d2.checkpoint.remote import is_uri
from vibertgrid_d2.config.detectron2_keys import reset_ignored_keys
from vibertgrid_d2.config.loading import read_config
from vibertgrid_d2.encoding.page_encoder import PageEncoder, create_page_encoder
from vibertgrid_d2.fields.conventions import Conventions
from vibertgrid_d2.fields.schema import parse_fields
from vibertgrid_d2.postprocessing.postprocessor import Postprocessor
from vibertgrid_d2.utils.errors import InputError

_MODEL_ID_CHECKSUM_LENGTH = 8


@dataclass(frozen=True)
class ModelSource:
    """What a model is initialized from.

    Attributes:
        weights_file: A local checkpoint. None for an untrained or an exported model.
        directory: The model directory. None for an untrained model, or a checkpoint outside a model directory.
    """

    weights_file: Path | None = None
    directory: ModelDirectory | None = None

    @classmethod
    def resolve(cls, weights: str | os.PathLike[str]) -> Self:
        """Resolve the value of MODEL.WEIGHTS.

        Args:
            weights: A checkpoint or a model directory, as a path or a `PathManager` URI. Empty for no weights.
        """
        name = os.fspath(weights)
        if not name:
            return cls()
        parent, weights_name = _split_weights_name(name)
        directory = ModelDirectory.resolve(parent, weights_name)
        has_manifest = directory.manifest_file.is_file()
        weights_file = directory.path / weights_name
        if weights_file.is_file():
            return cls(weights_file, directory if has_manifest else None)
        if has_manifest and directory.is_exported:
            raise InputError(f"{parent} is an exported model, which has no checkpoint for MODEL.WEIGHTS")
        raise InputError(
            f"{parent.removesuffix('/')}/{weights_name}: no such weights file; "
            "MODEL.WEIGHTS takes a model directory or a checkpoint"
        )

    def complete_config(self, cfg: CfgNode) -> CfgNode:
        """Return a mutable copy of `cfg` with a local MODEL.WEIGHTS and the values that training inferred."""
        cfg = cfg.clone()
        cfg.defrost()
        cfg.MODEL.WEIGHTS = str(self.weights_file or "")
        if self.directory:
            self.directory.fill_inferred_values(cfg)
            migrate_config(cfg, self.directory)
        return cfg

    def get_text_encoder_source(self, cfg: CfgNode) -> str:
        """Return the directory or hub name that has the config and tokenizer of the text encoder in `cfg`."""
        name = cfg.VIBERTGRID.TEXT.NAME
        if self.directory is None or not cfg.VIBERTGRID.TEXT.ENABLED:
            return name
        trained_name = self.directory.load_manifest()["text_encoder"]
        if trained_name != name:
            raise InputError(
                f"{self.weights_file} was trained with the encoder {trained_name}, but VIBERTGRID.TEXT.NAME is {name}; "
                f"use {self.directory.config_file}"
            )
        for file_name in TEXT_ENCODER_FILE_NAMES:
            path = self.directory.text_encoder / file_name
            if not path.is_file():
                raise InputError(f"{path} is missing from the model directory")
        return str(self.directory.text_encoder)

    def load_page_encoder(self, cfg: CfgNode) -> PageEncoder:
        """Return the page encoder for `cfg`, with the stored tokenizer or else the pretrained one."""
        if not cfg.VIBERTGRID.TEXT.ENABLED:
            return create_page_encoder(cfg, None)
        if self.directory:
            return create_page_encoder(cfg, self.directory.load_tokenizer_json())

        from vibertgrid_d2.utils.torch_utils import load_pretrained_tokenizer_json

        return create_page_encoder(cfg, load_pretrained_tokenizer_json(cfg.VIBERTGRID.TEXT.NAME))

    def load_postprocessor(self, cfg: CfgNode) -> Postprocessor:
        """Return the postprocessor for `cfg`, with the stored lexicons and calibration, and verify the weights."""
        values_cfg = cfg.VIBERTGRID.VALUES
        conventions = Conventions(values_cfg.DATE_ORDER, values_cfg.DECIMAL_MARK)
        conventions = conventions.with_fallback(Conventions(*values_cfg.LEARNED))
        fields = parse_fields(cfg.VIBERTGRID.FIELDS)
        model_id = self.verify_weights()
        if self.directory is None:
            return Postprocessor(fields, conventions, model_id=model_id, configured_date_order=values_cfg.DATE_ORDER)
        lexicons = self.directory.load_lexicons() if cfg.VIBERTGRID.LEXICON else {}
        # The calibration is valid only for the weights that it was fitted on.
        is_final = self.weights_file in (None, self.directory.weights_file)
        calibration = self.directory.load_calibration() if is_final else None
        return Postprocessor(
            fields, conventions, lexicons, calibration, model_id, configured_date_order=values_cfg.DATE_ORDER
        )

    def verify_weights(self) -> str:
        """Check that the weights are intact, and return the `model` of results: NAME@CHECKSUM, or empty without any."""
        if self.directory:
            name = self.directory.path.resolve().name
            paths = [self.weights_file] if self.weights_file else self.directory.list_graphs()
            checksum = verify_files(paths, self.directory.load_checksums())
        elif self.weights_file:
            name = self.weights_file.stem
            checksum = verify_files([self.weights_file], {})
        else:
            return ""
        return f"{name}@{checksum[:_MODEL_ID_CHECKSUM_LENGTH]}"

    def load_training_digests(self) -> set[str]:
        """Return the SHA-256 digests of the documents that the weights are known to have been trained on."""
        return self.directory.load_training_digests() if self.directory else set()


def resolve_weights_directory(directory: ModelDirectory, overrides: Mapping[str, Any]) -> ModelDirectory:
    """Return the model directory that the weights come from.

    Args:
        directory: The directory that the config comes from.
        overrides: Config overrides, which may set MODEL.WEIGHTS to another model.
    """
    return ModelSource.resolve(overrides.get("MODEL.WEIGHTS", "")).directory or directory


def migrate_config(cfg: CfgNode, directory: ModelDirectory) -> None:
    """Update the settings that an earlier release stored.

    Args:
        cfg: A full config, which is modified in place.
        directory: The model that is loaded or resumed with `cfg`.
    """
    if "package_version" not in directory.load_manifest() and directory.config_file.is_file():  # release 0.1.0
        reset_ignored_keys(cfg, read_config(directory.config_file))


def _split_weights_name(name: str) -> tuple[str, str]:
    """Split MODEL.WEIGHTS into a directory and the name of a checkpoint in it."""
    if is_uri(name):
        parent, _, file_name = name.rpartition("/")
        if PurePosixPath(urlsplit(file_name).path).suffix in (".pth", ".pt"):
            return f"{parent}/", file_name
    elif not Path(name).is_dir():
        return str(Path(name).parent), Path(name).name
    return name, FINAL_WEIGHTS_NAME
