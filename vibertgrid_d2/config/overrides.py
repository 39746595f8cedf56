"""Setting config keys from the command line or from a mapping, with type coercion."""

import ast
import difflib
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from fvcore.common.config import CfgNode

from vibertgrid_d2.config.defaults import DETECTRON2_OVERRIDES, flatten_config
from vibertgrid_d2.utils.errors import InputError


def parse_overrides(arguments: Sequence[Any]) -> dict[str, Any]:
    """Convert command-line `arguments` of the form KEY VALUE KEY VALUE ... to a dict."""
    if len(arguments) % 2:
        raise InputError(f"missing value for override {arguments[-1]!r}; overrides are KEY VALUE pairs")
    return dict(zip(arguments[0::2], arguments[1::2], strict=True))


def apply_settings(cfg: CfgNode, settings: Mapping[str, Any]) -> CfgNode:
    """Set keys in place. Unlike `merge_from_list`, this accepts `1` for a float, `true`, and one item for a tuple.

    Args:
        cfg: The config to modify.
        settings: Values by dotted key. A string is parsed if the key has another type.

    Returns:
        `cfg`.
    """
    for key, value in settings.items():
        _set_key(cfg, key, value)
    return cfg


def add_missing_keys(cfg: CfgNode, settings: Mapping[str, Any]) -> None:
    """Create the keys that a config lacks, such as those that the user's extension added during training.

    Args:
        cfg: The config to modify.
        settings: Values by dotted key.
    """
    for key, value in settings.items():
        *parents, leaf = key.split(".")
        node = cfg
        for parent in parents:
            node = node.setdefault(parent, type(cfg)()) if isinstance(node, dict) else None
        if isinstance(node, dict):
            node.setdefault(leaf, value)


def _set_key(cfg: CfgNode, key: str, value: Any) -> None:
    *parents, leaf = key.split(".")
    node = cfg
    for parent in parents:
        node = node.get(parent) if isinstance(node, dict) else None
    if not isinstance(node, dict) or leaf not in node:
        valid_keys = [valid_key for valid_key, _ in flatten_config(cfg)]
        similar_keys = difflib.get_close_matches(key.upper(), valid_keys, n=1)
        suggestion = f"; did you mean {similar_keys[0]}?" if similar_keys else ""
        raise InputError(f"{key} is not a config key{suggestion}")
    if isinstance(node[leaf], dict):
        suffixes = ", ".join(f".{name}" for name in node[leaf])
        raise InputError(f"{key} is a group of keys; add one of {suffixes}")
    node[leaf] = _coerce_value(key, value, node[leaf])


def _coerce_value(key: str, value: Any, current_value: Any) -> Any:
    """Convert `value` to the type of `current_value`."""
    if isinstance(current_value, str):
        if value is None and current_value:  # YAML parses `KEY:` as None
            raise InputError(f"{key} has no value")
        return "" if value is None else str(value)
    if isinstance(value, str):
        is_unbracketed_list = key.endswith("FIELDS") and value[:1] not in "(["
        value = _parse_literal(f"[{value}]" if is_unbracketed_list else value)
    if value is None and key in DETECTRON2_OVERRIDES and DETECTRON2_OVERRIDES[key] is None:
        return None
    if isinstance(current_value, tuple | list):
        return _coerce_sequence(key, value, current_value)
    if isinstance(current_value, float) and type(value) is int:
        return float(value)
    if current_value is not None and type(value) is not type(current_value):
        raise InputError(f"{key} takes a value of type {type(current_value).__name__}, not {value!r}")
    return value


def _coerce_sequence(key: str, value: Any, current_value: tuple[Any, ...] | list[Any]) -> Sequence[Any]:
    items = list(value) if isinstance(value, tuple | list) else [value]
    is_numeric = bool(current_value) and isinstance(current_value[0], int | float)
    if key.startswith("DATASETS.") or key.endswith("FIELDS"):
        items = [str(item) for item in items if item not in (None, "")]
    elif is_numeric and not all(isinstance(item, int | float) for item in items):
        raise InputError(f"{key} takes numbers, not {value!r}")
    return type(current_value)(items)


def _parse_literal(text: str) -> Any:
    with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return ast.literal_eval(text)
    # The shell has removed the quotes around the items.
    nested_lists = re.findall(r"[(\[][^()\[\]]*[)\]]", text[1:-1])
    if text.startswith(("[[", "((", "[(", "([")) and nested_lists:
        return [_parse_literal(nested_list) for nested_list in nested_lists]
    if text.startswith(("(", "[")):
        return [_parse_literal(item.strip()) for item in text.strip("()[]").split(",")]
    return {"true": True, "false": False}.get(text.lower(), text)
