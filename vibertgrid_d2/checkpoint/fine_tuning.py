"""Initialization from a model that was trained for other fields."""

import logging
from collections.abc import Sequence

from torch import nn

from vibertgrid_d2.checkpoint.checkpointer import read_checkpoint
from vibertgrid_d2.checkpoint.model_source import ModelSource
from vibertgrid_d2.fields.schema import FieldSpec, parse_fields
from vibertgrid_d2.utils.errors import InputError

logger = logging.getLogger(__name__)

_CLASSIFIER_KEY_PART = ".which_fields."  # these tensors have one row per field
_FIELD_DIGEST_KEY = "guard.digest"


def load_for_fine_tuning(
    model: nn.Module, fields: Sequence[FieldSpec], source: ModelSource, renamed_fields: Sequence[str]
) -> None:
    """Load weights into a model whose fields may differ. All weights except the classifiers must match in shape.

    A field that both models have keeps its classifier rows, and a new field keeps its initialization.

    Args:
        model: The model to initialize.
        fields: Its fields.
        source: The trained model.
        renamed_fields: VIBERTGRID.RENAMED_FIELDS.
    """
    assert source.weights_file is not None
    state = read_checkpoint(source.weights_file)["model"]
    source.verify_weights()
    initial_state = model.state_dict()
    if source.directory:
        names = [field.name for field in fields]
        source_names = [field.name for field in parse_fields(source.directory.load_manifest()["fields"])]
        name_mapping = _map_field_names(names, source_names, renamed_fields)
        rows = [names.index(name) for name in name_mapping]
        source_rows = [source_names.index(name) for name in name_mapping.values()]
        for key, initial_tensor in initial_state.items():
            if _CLASSIFIER_KEY_PART in key and key in state and state[key].shape[1:] == initial_tensor.shape[1:]:
                classifier = initial_tensor.cpu().clone()
                classifier[rows] = state[key][source_rows]
                state[key] = classifier
        state[_FIELD_DIGEST_KEY] = initial_state[_FIELD_DIGEST_KEY]
        new_names = [name for name in names if name not in name_mapping]
        dropped_names = [name for name in source_names if name not in name_mapping.values()]
        logger.info(
            f"Fine-tuning {source.weights_file}. Fields kept: {list(name_mapping)}; new: {new_names}; "
            f"dropped: {dropped_names}"
        )
    # A tensor of another shape is omitted, so that WeightsGuard reports its key.
    compatible_state = {
        key: tensor
        for key, tensor in state.items()
        if key not in initial_state or tensor.shape == initial_state[key].shape
    }
    model.load_state_dict(compatible_state, strict=False)


def _map_field_names(names: list[str], source_names: list[str], renamed_fields: Sequence[str]) -> dict[str, str]:
    """Map the name of each field that both models have to its name in the source model."""
    name_mapping = {name: name for name in names if name in source_names}
    for entry in renamed_fields:
        name, _, source_name = entry.partition("=")
        name = name.strip()
        source_name = source_name.strip()
        if name not in names or source_name not in source_names:
            raise InputError(
                f"VIBERTGRID.RENAMED_FIELDS: expected NEW=OLD with NEW in {names} and OLD in {source_names}, "
                f"got {entry!r}"
            )
        name_mapping[name] = source_name
    return name_mapping
