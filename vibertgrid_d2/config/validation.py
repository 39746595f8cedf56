"""Range and consistency checks of config values."""

from fvcore.common.config import CfgNode

from vibertgrid_d2.config.defaults import COMPACT_RESNET_NAME, STRIDES, VIBERTGRID_DEFAULTS, flatten_config
from vibertgrid_d2.fields.amounts import DECIMAL_MARKS
from vibertgrid_d2.fields.dates import DATE_ORDERS
from vibertgrid_d2.fields.schema import parse_fields
from vibertgrid_d2.utils.errors import InputError

_CHOICES = {
    "VIBERTGRID.PRECISION": ("auto", "float32", "bfloat16", "float16"),
    "VIBERTGRID.TEXT_LAYER": ("auto", "always", "never"),
    "VIBERTGRID.LINE_SPLITTER": ("characters", "attention"),
    "VIBERTGRID.VALUES.DATE_ORDER": ("", *DATE_ORDERS),
    "VIBERTGRID.VALUES.DECIMAL_MARK": ("", *DECIMAL_MARKS),
    "VIBERTGRID.FUSION.STAGE": ("C2", "C3", "C4"),
    "VIBERTGRID.SOLVER.OPTIMIZER": ("SGD", "AdamW"),
    "VIBERTGRID.SOLVER.TEXT_OPTIMIZER": ("SGD", "AdamW"),
    "MODEL.RESNETS.NORM": ("BN", "SyncBN", "naiveSyncBN", "FrozenBN"),
    "INPUT.FORMAT": ("BGR", "RGB"),
    "INPUT.MIN_SIZE_TRAIN_SAMPLING": ("choice", "range"),
    "SOLVER.CLIP_GRADIENTS.CLIP_TYPE": ("value", "norm", "full_model"),
}
_POSITIVE_KEYS = (
    "VIBERTGRID.INPUT.MIN_SIZE_TEST",
    "VIBERTGRID.INPUT.MAX_SIZE_TEST",
    "VIBERTGRID.TEXT.WINDOW",
    "VIBERTGRID.TEXT.GRADIENT_WINDOWS",
    "VIBERTGRID.CNN.FUSE_CHANNELS",
    "VIBERTGRID.SOLVER.EPOCHS",
    "VIBERTGRID.SOLVER.DECAY_EPOCHS",
    "VIBERTGRID.SOLVER.KEEP_CHECKPOINTS",
    "INPUT.MAX_SIZE_TRAIN",
    "SOLVER.IMS_PER_BATCH",
    "SOLVER.CHECKPOINT_PERIOD",
)
_NON_NEGATIVE_KEYS = ("VIBERTGRID.INPUT.PAGES_PER_BATCH", "VIBERTGRID.SOLVER.IMS_PER_PASS", "SOLVER.BASE_LR_END")
_UPPER_BOUNDS = {
    "VIBERTGRID.AUGMENT.SWAPPED_VALUES": 1,
    "VIBERTGRID.AUGMENT.BORROWED_WORDS": 1,
    "VIBERTGRID.AUGMENT.MISREAD_WORDS": 1,
    "VIBERTGRID.AUGMENT.DROPPED_ROWS": 1,
    "VIBERTGRID.AUGMENT.SKEW": 10,
}


def check_values(cfg: CfgNode) -> None:
    """Raise `InputError` if a value in `cfg` is out of range. `cfg` may have only the VIBERTGRID keys."""
    for key, value in flatten_config(cfg):
        if key in _CHOICES and value not in _CHOICES[key]:
            raise InputError(f"{key} is {value!r}, but must be {' or '.join(map(repr, _CHOICES[key]))}")
        if key in _POSITIVE_KEYS and value <= 0:
            raise InputError(f"{key} is {value}, but must be above 0")
        if key in _NON_NEGATIVE_KEYS and value < 0:
            raise InputError(f"{key} is {value}, but must be at least 0")
        if key in _UPPER_BOUNDS and not 0 <= value <= _UPPER_BOUNDS[key]:
            raise InputError(f"{key} is {value}, but must be from 0 to {_UPPER_BOUNDS[key]}")
        if key == "VIBERTGRID.HOLDOUT.FRACTION" and not 0 <= value < 1:
            raise InputError(f"{key} is {value}, but must be at least 0 and below 1")


def check_config(cfg: CfgNode) -> None:
    """Raise `InputError` if the full config `cfg` has an invalid value or an inconsistent combination."""
    check_values(cfg)
    vibertgrid_cfg = cfg.VIBERTGRID
    parse_fields(vibertgrid_cfg.FIELDS)
    for name, sample_counts in vibertgrid_cfg.SAMPLING.items():
        expected_length = len(VIBERTGRID_DEFAULTS["SAMPLING"][name])
        if len(sample_counts) != expected_length or min(sample_counts) < 0:
            raise InputError(
                f"VIBERTGRID.SAMPLING.{name} takes {expected_length} non-negative counts, not {sample_counts}"
            )
    _check_stage_counts(vibertgrid_cfg.CNN)
    if cfg.INPUT.MIN_SIZE_TEST != 0:
        raise InputError(
            f"INPUT.MIN_SIZE_TEST is {cfg.INPUT.MIN_SIZE_TEST}, but must be 0, so that OCR gets the full resolution; "
            "set VIBERTGRID.INPUT.MIN_SIZE_TEST instead"
        )
    has_text = vibertgrid_cfg.TEXT.ENABLED
    has_cnn = vibertgrid_cfg.CNN.ENABLED
    if not has_text and not has_cnn:
        raise InputError("VIBERTGRID.TEXT.ENABLED and VIBERTGRID.CNN.ENABLED cannot both be False")
    if has_text and has_cnn and not (vibertgrid_cfg.FUSION.EARLY or vibertgrid_cfg.FUSION.LATE):
        raise InputError(
            "VIBERTGRID.FUSION.EARLY and LATE are both False, so the text encoder is unused; "
            "set VIBERTGRID.TEXT.ENABLED False"
        )


def _check_stage_counts(cnn_cfg: CfgNode) -> None:
    for name in ("CHANNELS", "BLOCKS"):
        counts = tuple(cnn_cfg[name])
        if len(counts) != len(STRIDES) or not all(isinstance(count, int) and count > 0 for count in counts):
            raise InputError(f"VIBERTGRID.CNN.{name} takes {len(STRIDES)} positive integers, not {cnn_cfg[name]}")
        if cnn_cfg.NAME != COMPACT_RESNET_NAME and counts != VIBERTGRID_DEFAULTS["CNN"][name]:
            raise InputError(f"VIBERTGRID.CNN.{name} applies only to VIBERTGRID.CNN.NAME {COMPACT_RESNET_NAME}")
