"""The dataset mapper: from a page's dataset dict to a model input."""

from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from detectron2.config import CfgNode

from vibertgrid_d2.checkpoint.model_source import ModelSource
from vibertgrid_d2.config.detectron2_keys import check_detectron2_keys
from vibertgrid_d2.data.augmentation import Augmentation, Example
from vibertgrid_d2.data.page_dicts import build_test_input, build_training_input, get_page_dicts
from vibertgrid_d2.data.provider import DatasetProvider
from vibertgrid_d2.encoding.page_encoder import PageEncoder
from vibertgrid_d2.utils.errors import InputError

_IDENTIFYING_KEYS = ("file_name", "page_number", "image_id")


class DatasetMapper:
    """Loads a page, and resizes, augments and encodes it. Subclass it to change the training data."""

    def __init__(self, cfg: CfgNode, is_train: bool = True) -> None:
        """Create the mapper.

        Args:
            cfg: A full config.
            is_train: Whether to use the training sizes and the augmentation, and to add the loss targets.
        """
        self.is_train = is_train
        self._test_encoder = ModelSource.resolve(cfg.MODEL.WEIGHTS).load_page_encoder(cfg)
        if not is_train:
            return
        if type(self) is DatasetMapper:  # a subclass may implement further keys
            check_detectron2_keys(cfg, "mapper")
        self._train_encoders = _create_train_encoders(cfg, self._test_encoder)
        self._augmentation = Augmentation(**{key.lower(): value for key, value in cfg.VIBERTGRID.AUGMENT.items()})
        dataset = DatasetProvider.get_current().load_split(cfg).train
        self._fields = dataset.fields
        self._source_page_dicts = get_page_dicts(dataset, labeled_only=True)
        self._page_dicts_by_file: dict[str, list[dict[str, Any]]] = {}
        for page_dict in self._source_page_dicts:
            self._page_dicts_by_file.setdefault(page_dict["file_name"], []).append(page_dict)

    def __call__(self, dataset_dict: dict[str, Any]) -> dict[str, Any]:
        """Convert one page.

        Args:
            dataset_dict: An item of `load_page_dicts`. Its optional `seed` makes the random choices reproducible.
                In training, it may also be a document dict of `DatasetCatalog`, of which a random page is used.

        Returns:
            An input of `ViBERTgrid.forward`, with the dict's `file_name`, `page_number` and `image_id`.
        """
        is_page_dict = "stored_page" in dataset_dict
        if not self.is_train:
            if not is_page_dict:
                raise InputError(
                    "for evaluation, DatasetMapper takes page dicts, not the document dicts of DatasetCatalog; "
                    "use vibertgrid_d2.build_test_loader, or pass load_page_dicts(cfg, dataset_name) as the dataset"
                )
            return _get_identifiers(dataset_dict) | build_test_input(dataset_dict, self._test_encoder)

        # Detectron2's loaders pass no seed, but they seed NumPy's global generator in each worker.
        seed = dataset_dict["seed"] if "seed" in dataset_dict else np.random.randint(2**31)
        rng = np.random.default_rng(seed)
        if not is_page_dict:
            # A held-out or unlabeled document must not be trained on, so any training page replaces it.
            page_dicts = self._page_dicts_by_file.get(dataset_dict["file_name"], self._source_page_dicts)
            dataset_dict = page_dicts[rng.choice(len(page_dicts))]
        encoder = self._train_encoders[rng.choice(len(self._train_encoders))]
        page = dataset_dict["stored_page"].load(encoder.compute_scale)
        example = self.augment_example(Example(page, dataset_dict["labels"]), rng)
        return _get_identifiers(dataset_dict) | build_training_input(encoder(example.page), example.labels, rng)

    def augment_example(self, example: Example, rng: np.random.Generator) -> Example:
        """Apply VIBERTGRID.AUGMENT to a training page. Override this to add an augmentation.

        Args:
            example: A named tuple of `page`, with its words and [H, W, RGB] image, and `labels` [words, fields].
            rng: The generator for all random choices.

        Returns:
            The changed example, with one row of labels per word.
        """
        source_dict = self._source_page_dicts[rng.choice(len(self._source_page_dicts))]

        @cache
        def load_source_example() -> Example:
            """Load the page that words are copied from. Most configs never need it."""
            return Example(source_dict["stored_page"].load(), source_dict["labels"])

        return self._augmentation(example, load_source_example, self._fields, rng)


def _get_identifiers(page_dict: dict[str, Any]) -> dict[str, Any]:
    return {key: page_dict[key] for key in _IDENTIFYING_KEYS}


def _create_train_encoders(cfg: CfgNode, test_encoder: PageEncoder) -> list[PageEncoder]:
    """Create one page encoder per training size."""
    sizes = cfg.INPUT.MIN_SIZE_TRAIN
    if not sizes or min(sizes) <= 0:
        raise InputError(f"INPUT.MIN_SIZE_TRAIN takes sizes above 0, not {sizes}")
    if cfg.INPUT.MIN_SIZE_TRAIN_SAMPLING == "range":
        sizes = range(min(sizes), max(sizes) + 1)
    return [replace(test_encoder, min_size=int(size), max_size=cfg.INPUT.MAX_SIZE_TRAIN) for size in sizes]
