"""Data loaders for this process's shard of the pages."""

import gc
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from typing import Any

import cv2
import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.utils import comm
from detectron2.utils.events import get_event_storage
from torch.utils.data import DataLoader

from vibertgrid_d2.batching.collator import CollatedPass, Collator
from vibertgrid_d2.batching.passes import PassPlanner
from vibertgrid_d2.config.defaults import get_pages_per_batch
from vibertgrid_d2.config.detectron2_keys import check_detectron2_keys
from vibertgrid_d2.data.dataset_mapper import DatasetMapper
from vibertgrid_d2.data.provider import DatasetProvider, load_page_dicts
from vibertgrid_d2.utils.env import get_core_count
from vibertgrid_d2.utils.errors import InputError

Mapper = Callable[[dict[str, Any]], dict[str, Any]]
_CORES_PER_CPU_WORKER = 8  # on a CPU, loading a page takes about a tenth of the time of training on it


def build_train_loader(cfg: CfgNode, mapper: Mapper | None = None) -> "TrainingLoader":
    """Build an infinite loader over the training part of DATASETS.TRAIN.

    Args:
        cfg: A full config.
        mapper: Converts a page dict to a model input. The default is `DatasetMapper(cfg, is_train=True)`.
    """
    check_detectron2_keys(cfg, "train_loader")
    with DatasetProvider.get_current().activate():
        page_dicts = load_page_dicts(cfg)
        mapper = mapper or DatasetMapper(cfg, is_train=True)
    return TrainingLoader(cfg, _ShuffledPages(page_dicts, mapper, cfg.SEED))


def build_test_loader(cfg: CfgNode, dataset_name: str, mapper: Mapper | None = None) -> DataLoader[Any]:
    """Build a loader that yields each page of a dataset once, over all ranks.

    Args:
        cfg: A full config.
        dataset_name: A registered name, a path, or `holdout`.
        mapper: Converts a page dict to a model input. The default is `DatasetMapper(cfg, is_train=False)`.
    """
    page_dicts = load_page_dicts(cfg, dataset_name)
    pages = _MappedPages(page_dicts, mapper or DatasetMapper(cfg, is_train=False))
    indices = range(comm.get_rank(), len(page_dicts), comm.get_world_size())
    return build_data_loader(
        pages, get_worker_count(cfg), batch_size=get_pages_per_batch(cfg), sampler=indices, collate_fn=list
    )


class TrainingLoader:
    """Yields lists of model inputs. The batch of an iteration depends only on SEED, so a resumed run is exact."""

    def __init__(self, cfg: CfgNode, pages: "_ShuffledPages") -> None:
        """Create the loader. No page is loaded before the first batch is requested.

        Args:
            cfg: Provides the batch size and the worker count.
            pages: The model inputs, by position in the training sequence.
        """
        self._cfg = cfg
        self._pages = pages
        self._batch_size = get_local_batch_size(cfg)

    def __iter__(self) -> Iterator[list[dict[str, Any]]]:
        first_position = _get_current_iteration() * self._cfg.SOLVER.IMS_PER_BATCH + comm.get_rank()
        positions = range(first_position, sys.maxsize, comm.get_world_size())
        cfg = self._cfg
        build_loader = partial(
            build_data_loader, self._pages, get_worker_count(cfg), batch_size=self._batch_size, sampler=positions
        )
        device_type = torch.device(cfg.MODEL.DEVICE).type
        if device_type == "cpu":  # collation in the workers would gain nothing
            yield from build_loader(collate_fn=list)
            return
        collate_passes = partial(_collate_passes, Collator.from_config(cfg), PassPlanner(cfg))
        for passes in build_loader(collate_fn=collate_passes, pin_memory=device_type == "cuda"):
            yield [page_input for collated_pass in passes for page_input in collated_pass.restore_inputs()]


def _collate_passes(collator: Collator, planner: PassPlanner, inputs: list[dict[str, Any]]) -> list[CollatedPass]:
    return [collator.collate_in_advance(chunk) for chunk in planner.split_inputs(inputs, planner.count_passes(inputs))]


class _MappedPages:
    def __init__(self, page_dicts: Sequence[dict[str, Any]], mapper: Mapper) -> None:
        self._page_dicts = page_dicts
        self._mapper = mapper

    def __len__(self) -> int:
        return len(self._page_dicts)

    def __getitem__(self, index: int) -> dict[str, Any]:
        return self._mapper(dict(self._page_dicts[index]))


class _ShuffledPages:
    """An infinite sequence of epochs. An item depends only on the seed and its position, not on the process count."""

    def __init__(self, page_dicts: Sequence[dict[str, Any]], mapper: Mapper, seed: int) -> None:
        self._page_dicts = page_dicts
        self._mapper = mapper
        self._seed = seed

    def __getitem__(self, position: int) -> dict[str, Any]:
        epoch, index = divmod(position, len(self._page_dicts))
        page_index = _compute_permutation(len(self._page_dicts), self._seed, epoch)[index]
        return self._mapper(self._page_dicts[page_index] | {"seed": [self._seed, epoch, index]})


@lru_cache(maxsize=2)
def _compute_permutation(count: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(count)


def _get_current_iteration() -> int:
    """Read the iteration from the training loop's event storage, which also works if the loader is wrapped."""
    try:
        return get_event_storage().iter
    except AssertionError:  # outside a training loop
        return 0


def get_local_batch_size(cfg: CfgNode) -> int:
    """Return the number of pages per iteration and process for `cfg`."""
    process_count = comm.get_world_size()
    if cfg.SOLVER.IMS_PER_BATCH % process_count:
        raise InputError(
            f"SOLVER.IMS_PER_BATCH is {cfg.SOLVER.IMS_PER_BATCH}; set a multiple of the {process_count} processes"
        )
    return cfg.SOLVER.IMS_PER_BATCH // process_count


def get_rank_core_count() -> int:
    """Return the number of cores that this rank shares with its loader processes."""
    if torch.distributed.is_torchelastic_launched():  # `get_core_count` has divided them already
        return get_core_count()
    return max(get_core_count() // comm.get_local_size(), 1)


def get_worker_count(cfg: CfgNode) -> int:
    """Return the number of loader processes for `cfg`. Each has one thread and a core of its own."""
    core_count = get_rank_core_count()
    spare_core_count = core_count // _CORES_PER_CPU_WORKER if cfg.MODEL.DEVICE == "cpu" else core_count - 1
    return min(cfg.DATALOADER.NUM_WORKERS, spare_core_count)


def build_data_loader(dataset: Any, worker_count: int, **options: Any) -> DataLoader[Any]:
    """Build a `DataLoader` whose workers are forked.

    The default start method of Python 3.14 would import the user's script and torch again in each worker.

    Args:
        dataset: A map-style or iterable dataset.
        worker_count: Number of worker processes.
        **options: Further arguments of `DataLoader`.
    """
    context = "fork" if worker_count and sys.platform == "linux" else None
    return DataLoader(
        dataset, num_workers=worker_count, multiprocessing_context=context, worker_init_fn=_initialize_worker, **options
    )


def _initialize_worker(_worker_index: int) -> None:
    gc.freeze()  # freeing an inherited pinned tensor calls CUDA, which aborts a forked process
    # `DataLoader` disables only torch's thread pool.
    cv2.setNumThreads(0)  # 1 would join the pool's threads, which do not exist after a fork
