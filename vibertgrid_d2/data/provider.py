"""Loading the datasets that a config names."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, Self

from detectron2.config import CfgNode
from detectron2.utils import comm
from torch.distributed import is_torchelastic_launched

from vibertgrid_d2.checkpoint.model_directory import ModelDirectory
from vibertgrid_d2.checkpoint.model_source import ModelSource
from vibertgrid_d2.config.defaults import HOLDOUT_NAME
from vibertgrid_d2.data.dataset import Dataset
from vibertgrid_d2.data.labeling.build import load_dataset
from vibertgrid_d2.data.page_dicts import get_page_dicts
from vibertgrid_d2.fields.schema import parse_fields
from vibertgrid_d2.ocr.pipeline import get_ocr_settings
from vibertgrid_d2.utils.env import get_core_count
from vibertgrid_d2.utils.errors import InputError
from vibertgrid_d2.utils.worker_pool import stop_idle_workers

logger = logging.getLogger(__name__)

_KEPT_WORKER_COUNT = 2  # the others would hold memory for the whole training run
_active_provider: ContextVar["DatasetProvider"] = ContextVar("active_provider")


class TrainingSplit(NamedTuple):
    """DATASETS.TRAIN, divided by VIBERTGRID.HOLDOUT."""

    train: Dataset
    holdout: Dataset
    previous_digests: set[str]  # of the documents that the initial weights were trained on


class DatasetProvider:
    """Loads each dataset of a run once.

    Detectron2's builders receive only a config, so they get the run's provider from `get_current`. A process-wide
    cache would return stale labels to a second run in the same process.
    """

    def __init__(self, resumed_directory: ModelDirectory | None = None) -> None:
        """Create an empty provider.

        Args:
            resumed_directory: The OUTPUT_DIR of a run that may be resumed. Its training documents are not held out.
        """
        self._resumed_directory = resumed_directory
        self._datasets: dict[tuple[Any, ...], Dataset] = {}
        self._previous_digests: set[str] | None = None

    @staticmethod
    def get_current() -> "DatasetProvider":
        """Return the active provider, or a new one if none is active."""
        return _active_provider.get(None) or DatasetProvider()

    @contextmanager
    def activate(self) -> Iterator[Self]:
        """Make this the result of `get_current` inside a `with` block."""
        token = _active_provider.set(self)
        try:
            yield self
        finally:
            _active_provider.reset(token)

    def load_split(self, cfg: CfgNode) -> TrainingSplit:
        """Load DATASETS.TRAIN of `cfg`, and split off the holdout set. All ranks must call this."""
        if not cfg.DATASETS.TRAIN:
            raise InputError("DATASETS.TRAIN is empty; set it to a directory of documents and their records")
        if self._previous_digests is None:
            self._previous_digests = self._gather_previous_digests(cfg)
        dataset = self.load_datasets(cfg, cfg.DATASETS.TRAIN)
        holdout_cfg = cfg.VIBERTGRID.HOLDOUT
        train, holdout = dataset.split(holdout_cfg.FRACTION, holdout_cfg.SEED, self._previous_digests)
        return TrainingSplit(train, holdout, self._previous_digests)

    def load_test_dataset(self, cfg: CfgNode, name: str) -> Dataset:
        """Load a dataset for evaluation. All ranks must call this.

        Args:
            cfg: A full config. If VIBERTGRID.FIELDS is empty, the fields are those of MODEL.WEIGHTS.
            name: A dataset name, or `holdout` for the held-out part of DATASETS.TRAIN.
        """
        if not cfg.VIBERTGRID.FIELDS:
            cfg = ModelSource.resolve(cfg.MODEL.WEIGHTS).complete_config(cfg)
        if name == HOLDOUT_NAME and cfg.VIBERTGRID.HOLDOUT.FRACTION:
            if name in cfg.DATASETS.TEST:
                raise InputError(f"DATASETS.TEST: {name!r} is the name of the held-out part; write ./{name} instead")
            return self.load_split(cfg).holdout
        return self.load_datasets(cfg, [name]).require_labels()

    def load_datasets(self, cfg: CfgNode, names: Sequence[str]) -> Dataset:
        """Load several datasets as one. All ranks must call this.

        Args:
            cfg: Provides the fields and the OCR settings. Without fields, they are inferred from the labels.
            names: Registered names or paths.
        """
        fields = parse_fields(cfg.VIBERTGRID.FIELDS)
        ocr_settings = get_ocr_settings(cfg)
        key = (tuple(names), ocr_settings, tuple(fields))
        if key not in self._datasets:
            # One process per machine fills the disk cache, with the cores of the others, which wait and then read it.
            dataset = None
            if comm.get_local_rank() == 0:
                core_count = get_core_count() * (comm.get_local_size() if is_torchelastic_launched() else 1)
                dataset = load_dataset(names, fields, ocr_settings, core_count)
                stop_idle_workers(_KEPT_WORKER_COUNT if ocr_settings.ocr_device == "cpu" else 0)  # frees the GPU
            comm.synchronize()
            dataset = dataset or load_dataset(names, fields, ocr_settings)
            self._datasets[key] = dataset
            self._datasets[tuple(names), ocr_settings, tuple(dataset.fields)] = dataset
        return self._datasets[key]

    def _gather_previous_digests(self, cfg: CfgNode) -> set[str]:
        """Take the union over all ranks, because only some machines may have the model directories."""
        digests = ModelSource.resolve(cfg.MODEL.WEIGHTS).load_training_digests()
        if self._resumed_directory:
            digests |= self._resumed_directory.load_training_digests()
        digests = set[str]().union(*comm.all_gather(digests))
        if cfg.MODEL.WEIGHTS and cfg.VIBERTGRID.HOLDOUT.FRACTION and not digests:
            logger.warning(
                f"{cfg.MODEL.WEIGHTS} has no trained_on.json; verify that it was not trained on the held-out documents"
            )
        return digests


def load_page_dicts(cfg: CfgNode, dataset_name: str | None = None) -> list[dict[str, Any]]:
    """Load a dataset as Detectron2 dataset dicts, one per page, which `DatasetMapper` accepts.

    Args:
        cfg: A full config.
        dataset_name: A dataset for evaluation. None selects the labeled pages of DATASETS.TRAIN that are not held out.
    """
    provider = DatasetProvider.get_current()
    if dataset_name is None:
        return get_page_dicts(provider.load_split(cfg).train, labeled_only=True)
    return get_page_dicts(provider.load_test_dataset(cfg, dataset_name))
