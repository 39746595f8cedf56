"""Configs of trained models, in the manner of `detectron2.model_zoo`."""

import os

from fvcore.common.config import CfgNode

from vibertgrid_d2.checkpoint.model_directory import ModelDirectory
from vibertgrid_d2.utils.errors import InputError


def get_config(model: str | os.PathLike[str]) -> CfgNode:
    """Return a config that is ready for `DefaultPredictor`, and register the field names in `MetadataCatalog`.

    Args:
        model: A training run's OUTPUT_DIR, as a path or a `PathManager` URI.

    Returns:
        A mutable Detectron2 config. MODEL.WEIGHTS names the model's weights, and MODEL.DEVICE is cuda if there is a
        GPU.

    Raises:
        InputError: If `model` is not a model directory, or is an exported model.
    """
    directory = ModelDirectory.resolve(model)
    if directory.is_exported:
        raise InputError(f"{model} is an exported model, which DefaultPredictor cannot load; use Extractor")
    cfg = directory.load_config({})

    # The import also fills Detectron2's registries.
    from vibertgrid_d2.modeling.meta_arch import register_field_names

    register_field_names(cfg)
    return cfg
