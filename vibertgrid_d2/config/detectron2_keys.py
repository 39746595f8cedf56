"""Rejection of Detectron2 keys that the plugin would otherwise ignore.

Each key belongs to the component that would read it. A component that the user has replaced is not checked, because
the replacement may implement the key.
"""

import logging
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

from fvcore.common.config import CfgNode

from vibertgrid_d2.config.defaults import DETECTRON2_OVERRIDES, flatten_config
from vibertgrid_d2.config.loading import get_default_config
from vibertgrid_d2.config.overrides import apply_settings
from vibertgrid_d2.utils.errors import InputError

logger = logging.getLogger(__name__)

# A key belongs to the first component that lists a prefix of it.
_COMPONENT_PREFIXES = {
    "model": ("MODEL.", "INPUT.MAX_SIZE_TEST", "TEST.DETECTIONS_PER_IMAGE"),
    "mapper": ("INPUT.",),
    "train_loader": ("DATALOADER.", "DATASETS."),
    "optimizer": ("SOLVER.BIAS_LR_FACTOR", "SOLVER.WEIGHT_DECAY_BIAS"),
    "trainer": ("SOLVER.REFERENCE_WORLD_SIZE", "TEST.KEYPOINT_OKS_SIGMAS", "GLOBAL.", "FLOAT32_PRECISION"),
    "lr_scheduler": ("SOLVER.",),
    "hooks": ("",),
}
# A custom registered module may read the keys with these prefixes.
_REGISTRY_PREFIXES = {
    "MODEL.META_ARCHITECTURE": ("MODEL.",),
    "MODEL.BACKBONE.NAME": ("MODEL.RESNETS.", "MODEL.FPN."),
    "MODEL.ROI_HEADS.NAME": ("MODEL.ROI_",),
    "MODEL.SEM_SEG_HEAD.NAME": ("MODEL.SEM_SEG_HEAD.",),
}
_IMPLEMENTED_PREFIXES = (
    *_REGISTRY_PREFIXES,
    "MODEL.DEVICE",
    "MODEL.WEIGHTS",
    "MODEL.PIXEL_",
    "MODEL.BACKBONE.FREEZE_AT",
    "MODEL.RESNETS.NORM",
    "MODEL.FPN.OUT_CHANNELS",
    "MODEL.ROI_BOX_HEAD.POOLER_RESOLUTION",
    "MODEL.ROI_BOX_HEAD.POOLER_SAMPLING_RATIO",
    "MODEL.ROI_BOX_HEAD.NUM_CONV",
    "MODEL.ROI_BOX_HEAD.CONV_DIM",
    "MODEL.ROI_BOX_HEAD.FC_DIM",
    "MODEL.SEM_SEG_HEAD.CONVS_DIM",
    "MODEL.SEM_SEG_HEAD.LOSS_WEIGHT",
    "INPUT.FORMAT",
    "INPUT.MIN_SIZE_TRAIN",
    "INPUT.MAX_SIZE_TRAIN",
    "DATASETS.TRAIN",
    "DATASETS.TEST",
    "DATALOADER.NUM_WORKERS",
    "SOLVER.AMP.",
    "SOLVER.CHECKPOINT_PERIOD",
    "SOLVER.CLIP_GRADIENTS.",
    "SOLVER.IMS_PER_BATCH",
    "SOLVER.MAX_ITER",
    "SOLVER.MOMENTUM",
    "SOLVER.NESTEROV",
    "SOLVER.WARMUP_FACTOR",
    "SOLVER.WARMUP_ITERS",
    "TEST.EVAL_PERIOD",
    "TEST.EXPECTED_RESULTS",
    "CUDNN_BENCHMARK",
    "OUTPUT_DIR",
    "SEED",
    "VERSION",
    "VIBERTGRID.",
)
# Listed in full, because each is a prefix of a key that is not always implemented.
_IMPLEMENTED_KEYS = ("SOLVER.BASE_LR", "SOLVER.WEIGHT_DECAY", "SOLVER.WEIGHT_DECAY_NORM")
_SCHEDULER_KEYS = {
    "WarmupMultiStepLR": ("SOLVER.LR_SCHEDULER_NAME", "SOLVER.STEPS", "SOLVER.GAMMA"),
    "WarmupCosineLR": ("SOLVER.LR_SCHEDULER_NAME", "SOLVER.BASE_LR_END"),
}
_HINTS = {
    "INPUT.MAX_SIZE_TEST": "set VIBERTGRID.INPUT.MAX_SIZE_TEST instead",
    "MODEL.ROI_HEADS.NUM_CLASSES": "the classes are VIBERTGRID.FIELDS",
    "MODEL.ROI_HEADS.SCORE_THRESH_TEST": "filter the fields by `confidence` or `accepted` instead",
    "MODEL.RESNETS.DEPTH": "set VIBERTGRID.CNN.NAME instead",
    "SOLVER.LR_SCHEDULER_NAME": f"use {' or '.join(_SCHEDULER_KEYS)}, or override Trainer.build_lr_scheduler",
    "SOLVER.BASE_LR_END": "it applies only to SOLVER.LR_SCHEDULER_NAME WarmupCosineLR",
    "SOLVER.STEPS": "it applies only to SOLVER.LR_SCHEDULER_NAME WarmupMultiStepLR",
    "SOLVER.GAMMA": "it applies only to SOLVER.LR_SCHEDULER_NAME WarmupMultiStepLR",
    "SOLVER.REFERENCE_WORLD_SIZE": "the schedule is defined in epochs, so it needs no scaling",
    "FLOAT32_PRECISION": "set VIBERTGRID.PRECISION instead",
}


def check_detectron2_keys(cfg: CfgNode, component: str) -> None:
    """Raise `InputError` if a Detectron2 key is changed from its default and has no effect.

    Args:
        cfg: A full config.
        component: model, mapper, train_loader, optimizer, lr_scheduler, hooks or trainer.
    """
    for key, value in _find_ignored_settings(cfg):
        if _get_component(key) == component:
            hint = _HINTS.get(key, f"leave it at {_get_defaults()[key]!r}")
            raise InputError(f"{key} is {value!r}, which is not supported; {hint}")


def reset_ignored_keys(cfg: CfgNode, stored_settings: Mapping[str, Any]) -> None:
    """Reset the keys that release 0.1.0 ignored but stored, so that its models still load and resume.

    Args:
        cfg: A full config, which is modified in place.
        stored_settings: The config of a model that release 0.1.0 trained, by dotted key.
    """
    for key, value in list(_find_ignored_settings(cfg)):
        if key in stored_settings and _is_equal(value, stored_settings[key]):
            logger.warning(f"Resetting {key}: the model's config sets it to {value!r}, which had no effect")
            apply_settings(cfg, {key: _get_defaults()[key]})


def _find_ignored_settings(cfg: CfgNode) -> Iterator[tuple[str, Any]]:
    settings = dict(flatten_config(cfg))
    defaults = _get_defaults()
    implemented_keys = _IMPLEMENTED_KEYS + _SCHEDULER_KEYS.get(cfg.SOLVER.LR_SCHEDULER_NAME, ())
    implemented_prefixes: tuple[str, ...] = _IMPLEMENTED_PREFIXES
    for registry_key, prefixes in _REGISTRY_PREFIXES.items():
        if settings[registry_key] != DETECTRON2_OVERRIDES[registry_key]:
            implemented_prefixes += prefixes
    for key, value in settings.items():
        if key.startswith(implemented_prefixes) or key in implemented_keys:
            continue
        if key in defaults and not _is_equal(value, defaults[key]):
            yield key, value


def _get_component(key: str) -> str:
    return next(component for component, prefixes in _COMPONENT_PREFIXES.items() if key.startswith(prefixes))


@cache
def _get_defaults() -> dict[str, Any]:
    return dict(flatten_config(get_default_config()))


def _is_equal(first: Any, second: Any) -> bool:
    """Compare two values, treating tuples and lists as the same type, as YAML does."""
    if isinstance(first, tuple | list) and isinstance(second, tuple | list):
        return len(first) == len(second) and all(map(_is_equal, first, second))
    return bool(first == second)
