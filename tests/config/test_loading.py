from pathlib import Path

import pytest

from vibertgrid_d2 import InputError
from vibertgrid_d2.config.loading import get_default_config, read_config
from vibertgrid_d2.config.overrides import apply_settings
from vibertgrid_d2.config.validation import check_config

BUILTIN_CONFIG_NAMES = sorted(path.name for path in (Path(__file__).parents[2] / "configs").glob("*.yaml"))


@pytest.mark.parametrize("name", BUILTIN_CONFIG_NAMES)
def test_base_may_name_a_builtin_config(tmp_path, name):
    (tmp_path / "custom.yaml").write_text(f"_BASE_: {name}\nSEED: 3\n")

    settings = read_config(tmp_path / "custom.yaml")

    assert settings["SEED"] == 3
    assert settings["VIBERTGRID.TEXT.WINDOW"] == 510
    check_config(apply_settings(get_default_config(), settings))


def test_missing_base_raises_with_its_path(tmp_path):
    (tmp_path / "custom.yaml").write_text("_BASE_: elsewhere/Base-Small.yaml\n")

    with pytest.raises(InputError, match="elsewhere/Base-Small.yaml"):
        read_config(tmp_path / "custom.yaml")


def test_null_value_is_accepted_only_for_optional_string():
    assert apply_settings(get_default_config(), {"MODEL.WEIGHTS": None}).MODEL.WEIGHTS == ""
    with pytest.raises(InputError, match="OUTPUT_DIR has no value"):
        apply_settings(get_default_config(), {"OUTPUT_DIR": None})


def test_nested_list_override_needs_no_quotes():
    cfg = apply_settings(
        get_default_config(), {"TEST.EXPECTED_RESULTS": "[[holdout, value_f1, 95, 0.5], [a/b, x, 1, 2]]"}
    )

    assert cfg.TEST.EXPECTED_RESULTS == [["holdout", "value_f1", 95, 0.5], ["a/b", "x", 1, 2]]
