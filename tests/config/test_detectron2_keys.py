"""Every Detectron2 key is either read by the plugin or rejected."""

import re
from pathlib import Path

import pytest
from detectron2.config import CfgNode, get_cfg

from vibertgrid_d2 import InputError, Trainer
from vibertgrid_d2.config.defaults import flatten_config
from vibertgrid_d2.config.detectron2_keys import check_detectron2_keys
from vibertgrid_d2.config.loading import get_default_config, read_config
from vibertgrid_d2.config.overrides import apply_settings

COMPONENTS = ("model", "mapper", "train_loader", "optimizer", "lr_scheduler", "hooks", "trainer")
PROJECT_DIRECTORY = Path(__file__).parents[2]


def check_all_components(cfg):
    for component in COMPONENTS:
        check_detectron2_keys(cfg, component)


def is_rejected(key):
    cfg = get_default_config()
    *parents, leaf = key.split(".")
    node = cfg
    for parent in parents:
        node = node[parent]
    node[leaf] = "changed"
    try:
        check_all_components(cfg)
    except InputError as error:
        return key in str(error)
    return False


def test_every_detectron2_key_is_rejected_or_read_by_the_source():
    source_paths = (PROJECT_DIRECTORY / "vibertgrid_d2").rglob("*.py")
    source = "".join(path.read_text() for path in source_paths if path.name != "detectron2_keys.py")
    accepted_keys = [key for key, _ in flatten_config(get_cfg()) if not is_rejected(key)]

    unread_keys = {key for key in accepted_keys if not re.search(rf"\w\.{key.rpartition('.')[2]}\b", source)}

    assert "SOLVER.BASE_LR" in accepted_keys
    assert unread_keys == set()


@pytest.mark.parametrize("path", sorted((PROJECT_DIRECTORY / "configs").glob("*.yaml")), ids=lambda path: path.name)
def test_builtin_config_sets_no_ignored_key(path):
    cfg = apply_settings(get_default_config(), read_config(path))

    check_all_components(cfg)
    check_all_components(CfgNode.load_cfg(cfg.dump()))


@pytest.mark.parametrize(
    ("key", "value", "expected_hint"),
    [
        ("MODEL.ROI_HEADS.NUM_CLASSES", 3, "VIBERTGRID.FIELDS"),
        ("MODEL.FPN.NORM", "GN", "leave it at ''"),
        ("INPUT.MAX_SIZE_TEST", 900, "VIBERTGRID.INPUT.MAX_SIZE_TEST"),
        ("INPUT.CROP.ENABLED", True, "leave it at False"),
        ("DATALOADER.SAMPLER_TRAIN", "RepeatFactorTrainingSampler", "leave it at 'TrainingSampler'"),
        ("SOLVER.BASE_LR_END", 0.0001, "WarmupCosineLR"),
        ("SOLVER.BIAS_LR_FACTOR", 2.0, "leave it at 1.0"),
        ("SOLVER.REFERENCE_WORLD_SIZE", 8, "epochs"),
        ("TEST.AUG.ENABLED", True, "leave it at False"),
        ("VIS_PERIOD", 10, "leave it at 0"),
    ],
)
def test_trainer_rejects_unsupported_key_before_loading_data(build_cfg, key, value, expected_hint):
    cfg = build_cfg({"DATASETS.TRAIN": "missing_dataset", key: value})

    with pytest.raises(InputError, match=f"{key} is .*not supported; .*{expected_hint}"):
        Trainer(cfg)


def test_model_keys_are_accepted_with_a_custom_registered_module():
    cfg = apply_settings(get_default_config(), {"MODEL.ROI_BOX_HEAD.NUM_FC": 2})
    with pytest.raises(InputError, match="NUM_FC"):
        check_detectron2_keys(cfg, "model")

    cfg.MODEL.ROI_HEADS.NAME = "CustomHead"
    check_detectron2_keys(cfg, "model")

    cfg.MODEL.RESNETS.DEPTH = 101
    with pytest.raises(InputError, match="RESNETS.DEPTH"):
        check_detectron2_keys(cfg, "model")
