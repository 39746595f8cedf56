"""Loading and validating a run's data, and deriving the config values that depend on it."""

import logging
from pathlib import Path

from detectron2.config import CfgNode
from detectron2.utils import comm

from vibertgrid_d2.checkpoint.model_directory import ModelDirectory
from vibertgrid_d2.checkpoint.model_source import ModelSource
from vibertgrid_d2.data.dataset import Dataset
from vibertgrid_d2.data.provider import DatasetProvider, TrainingSplit
from vibertgrid_d2.data.summary import format_summary
from vibertgrid_d2.fields.schema import DATE
from vibertgrid_d2.utils.errors import InputError

logger = logging.getLogger(__name__)

_MAX_LOGGED_ISSUES = 10


def load_training_data(cfg: CfgNode, provider: DatasetProvider) -> TrainingSplit:
    """Load and summarize DATASETS.TRAIN, and check that every field has a training example.

    Args:
        cfg: A full config.
        provider: The run's dataset provider.
    """
    split = provider.load_split(cfg)
    dataset = provider.load_datasets(cfg, cfg.DATASETS.TRAIN)
    logger.info(format_summary(dataset, _MAX_LOGGED_ISSUES))
    if cfg.VIBERTGRID.HOLDOUT.FRACTION:
        logger.log(
            logging.INFO if split.holdout.documents else logging.WARNING,
            f"{len(split.holdout.documents):,} of {len(dataset.documents):,} documents are held out, excluding those "
            "that the initial weights were trained on and duplicates of training documents",
        )
    if not dataset.fields:
        raise InputError(f"{dataset.name}: no document has labels; put a NAME.json with its values next to each")
    unlabeled_fields = split.train.get_unlocated_fields()
    if unlabeled_fields:
        if set(unlabeled_fields) <= set(split.holdout.get_unlocated_fields()):
            advice = 'list only labeled fields in VIBERTGRID.FIELDS, or set it to "[]" to infer them from the labels'
        else:
            advice = "the held-out part has some, so lower VIBERTGRID.HOLDOUT.FRACTION or change its SEED"
        raise InputError(
            f"{dataset.name}: no training document has an example of {', '.join(unlabeled_fields)}; {advice}"
        )
    return split


def load_test_data(cfg: CfgNode, provider: DatasetProvider) -> None:
    """Load and summarize DATASETS.TEST, so that an invalid dataset fails before any training or inference.

    Args:
        cfg: A full config with the fields set.
        provider: The run's dataset provider, which keeps the datasets.
    """
    for name in cfg.DATASETS.TEST:
        logger.info(format_summary(provider.load_test_dataset(cfg, name), 0))


def resolve_config(
    cfg: CfgNode, dataset: Dataset, source: ModelSource, resumed_directory: ModelDirectory | None
) -> CfgNode:
    """Return the frozen config that the model directory stores, with the fields, conventions and seed filled in.

    Args:
        cfg: The user's config, which is not modified.
        dataset: The training data.
        source: The initial weights, whose conventions are the prior.
        resumed_directory: The OUTPUT_DIR of a run that may be resumed, whose random seed is kept.
    """
    cfg = source.complete_config(cfg)
    vibertgrid_cfg = cfg.VIBERTGRID
    vibertgrid_cfg.FIELDS = [str(spec) for spec in dataset.fields]
    conventions = dataset.infer_conventions(vibertgrid_cfg.VALUES.LEARNED)
    vibertgrid_cfg.VALUES.LEARNED = list(conventions)
    has_date_field = any(spec.kind == DATE for spec in dataset.fields)
    if has_date_field and not (vibertgrid_cfg.VALUES.DATE_ORDER or conventions.date_order):
        logger.warning(
            "The labels do not determine the date order, so a date such as 03/04/2020 gets a value only if the rest "
            "of its document does; set VIBERTGRID.VALUES.DATE_ORDER if you know it"
        )
    heads_file = Path(vibertgrid_cfg.RECOGNISER)
    if heads_file.is_file():
        vibertgrid_cfg.RECOGNISER = str(heads_file.resolve())
    if cfg.SEED < 0:
        random_seed = int(comm.shared_random_seed())  # a collective call, so every rank must reach it
        cfg.SEED = resumed_directory.load_config({}).SEED if resumed_directory else random_seed
    cfg.freeze()
    return cfg
