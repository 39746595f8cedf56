"""Creating, reading and serializing configs."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from fvcore.common.config import CfgNode

from vibertgrid_d2.config.defaults import DETECTRON2_OVERRIDES, VIBERTGRID_DEFAULTS, flatten_config
from vibertgrid_d2.config.overrides import apply_settings
from vibertgrid_d2.config.validation import check_values
from vibertgrid_d2.utils.errors import InputError, prefix_errors, require_detectron2
from vibertgrid_d2.utils.file_io import read_text

# These keys are specific to one machine or one run, or name code to import.
UNSAVED_KEYS = ("MODEL.DEVICE", "MODEL.WEIGHTS", "VIBERTGRID.RENAMED_FIELDS", "VIBERTGRID.OCR_ENGINE")


def add_vibertgrid_config(cfg: CfgNode) -> None:
    """Add the plugin's keys to a config, and override the Detectron2 defaults that do not suit documents.

    Args:
        cfg: The result of `detectron2.config.get_cfg()`. It is modified in place.
    """
    import torch

    cfg.VIBERTGRID = type(cfg)(VIBERTGRID_DEFAULTS)
    cfg.SOLVER.setdefault("BASE_LR_END", 0.0)  # Detectron2 0.6 lacks this key
    apply_settings(cfg, DETECTRON2_OVERRIDES)
    cfg.MODEL.DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def get_default_config() -> CfgNode:
    """Return Detectron2's default config with the plugin's keys added."""
    require_detectron2()
    from detectron2.config import get_cfg

    cfg = get_cfg()
    add_vibertgrid_config(cfg)
    return cfg


def load_plugin_config(name: str | None, overrides: Mapping[str, Any]) -> CfgNode:
    """Load only the VIBERTGRID keys, which does not require Detectron2.

    Args:
        name: A config file as `find_config` accepts it, or None for the defaults.
        overrides: Values by dotted key, applied last.
    """
    cfg = CfgNode({"VIBERTGRID": VIBERTGRID_DEFAULTS})
    if name:
        settings = read_config(find_config(name))
        with prefix_errors(name):
            apply_settings(cfg, {key: value for key, value in settings.items() if key.startswith("VIBERTGRID.")})
    apply_settings(cfg, overrides)
    check_values(cfg)
    return cfg


def find_config(name: str | Path) -> Path:
    """Return the path of a config file.

    Args:
        name: A path, or the name of a built-in config such as `invoice.yaml`.
    """
    path = Path(name)
    if path.is_file():
        return path
    builtin_directory = _get_builtin_config_directory()
    if path.name and path.parent in (Path(), Path("configs")):
        builtin_path = (builtin_directory / path.name).with_suffix(".yaml")
        if builtin_path.is_file():
            return builtin_path
    builtin_names = ", ".join(sorted(config.name for config in builtin_directory.glob("*.yaml")))
    raise InputError(f"{name}: no such config file; the built-in configs are {builtin_names}")


def _get_builtin_config_directory() -> Path:
    """A wheel has the configs inside the package, and a checkout has them next to it."""
    package_directory = Path(__file__).parents[1]
    if (package_directory / "configs").is_dir():
        return package_directory / "configs"
    return package_directory.parent / "configs"


class _LocalConfigLoader(CfgNode):
    @classmethod
    def _open_cfg(cls, filename: str) -> io.StringIO:
        """Open local files only, unlike fvcore, which downloads URLs. A `_BASE_` may name a built-in config."""
        path = Path(filename)
        builtin_path = _get_builtin_config_directory() / path.name
        if not path.exists() and path.parent.is_dir() and builtin_path.is_file():
            path = builtin_path
        with prefix_errors(path):
            return io.StringIO(read_text(path))


def read_config(path: Path) -> dict[str, Any]:
    """Read the YAML file at `path` and its `_BASE_` into values by dotted key, without executing any code."""
    try:
        return dict(flatten_config(_LocalConfigLoader.load_yaml_with_base(str(path), allow_unsafe=False)))
    except (yaml.YAMLError, AttributeError, TypeError, RecursionError) as error:
        raise InputError(f"{path}: not a valid YAML config: {error}") from error


def dump_config(cfg: CfgNode) -> str:
    """Serialize `cfg` as YAML for a model directory.

    The keys of the plugin and of the user's extensions are all stored, so that a later change of a default cannot
    alter the model. A Detectron2 key is stored only if it differs from its default, because Detectron2 versions define
    different keys.
    """
    from detectron2.config import get_cfg

    detectron2_defaults = dict(flatten_config(get_cfg()))
    stored: dict[str, Any] = {"VERSION": cfg.VERSION}
    for key, value in flatten_config(cfg):
        is_detectron2_default = key in detectron2_defaults and value == detectron2_defaults[key]
        if key in UNSAVED_KEYS or (is_detectron2_default and key not in DETECTRON2_OVERRIDES):
            continue
        *parents, leaf = key.split(".")
        node = stored
        for parent in parents:
            node = node.setdefault(parent, {})
        node[leaf] = list(value) if isinstance(value, tuple) else value
    return yaml.safe_dump(stored)
