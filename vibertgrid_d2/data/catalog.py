"""Dataset registration, and the resolution of a dataset name to its dataset dicts."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vibertgrid_d2.data.dataset_dict import DatasetDict, DatasetListing
from vibertgrid_d2.data.directory import list_directory
from vibertgrid_d2.data.records import clean_record
from vibertgrid_d2.io.files import DOCUMENT_SUFFIXES
from vibertgrid_d2.utils.errors import InputError


@dataclass(frozen=True)
class _DirectoryLoader:
    """The catalog's function for a directory. Its result cannot hold issues, so `list_dataset` uses the path."""

    directory: str

    def __call__(self) -> list[DatasetDict]:
        """Return the dataset dicts."""
        return list_directory(_resolve_directory(self.directory)).dataset_dicts


def register_dataset(name: str, directory: str | Path) -> None:
    """Register a dataset directory in Detectron2's `DatasetCatalog`.

    Args:
        name: The name to use in `DATASETS.TRAIN` and `DATASETS.TEST`.
        directory: The directory with the documents and their labels. It is not listed until the dataset is used.
    """
    from detectron2.data import DatasetCatalog

    DatasetCatalog.register(name, _DirectoryLoader(str(directory)))


def list_dataset(name: str) -> DatasetListing:
    """List the documents of a dataset, without reading them.

    Args:
        name: A registered name, a directory, or a directory relative to `$DETECTRON2_DATASETS`.

    Raises:
        InputError: If the dataset does not exist or contains no document.
    """
    # Importing Detectron2 takes seconds, and no dataset can be registered unless it is already imported.
    catalog: Any = getattr(sys.modules.get("detectron2.data"), "DatasetCatalog", {})
    if name not in catalog:
        listing = list_directory(_resolve_directory(name))
    elif isinstance(catalog[name], _DirectoryLoader):
        listing = list_directory(_resolve_directory(catalog[name].directory))
    else:
        listing = DatasetListing([_clean_dataset_dict(dataset_dict) for dataset_dict in catalog.get(name)])
    if not listing.dataset_dicts:
        causes = "".join(f"; {issue.file}: {issue.message}" for issue in listing.issues if issue.is_fatal)
        raise InputError(f"{name}: the dataset contains no document ({', '.join(DOCUMENT_SUFFIXES)}){causes}")
    return listing


def _resolve_directory(name: str) -> Path:
    datasets_root = Path(os.environ.get("DETECTRON2_DATASETS", "datasets")).expanduser()
    for directory in (Path(name).expanduser(), datasets_root / name):
        if directory.is_dir():
            return directory
    if Path(name).is_file():
        raise InputError(f"{name}: a dataset must be a directory, not a file")

    message = (
        f"{name}: no such dataset: it is not a registered name, a directory, or a directory under {datasets_root} "
        "($DETECTRON2_DATASETS)"
    )
    if name.startswith("invoice/"):  # the dataset names in the built-in invoice configs
        document_count = 200 if "val" in name else 3000
        message += (
            ". Set DATASETS.TRAIN and DATASETS.TEST to your own directories, or generate this dataset with "
            f"`vibertgrid synth {datasets_root / name} --count {document_count}`"
        )
    raise InputError(message)


def _clean_dataset_dict(dataset_dict: DatasetDict) -> DatasetDict:
    if "values" not in dataset_dict:
        return dataset_dict
    return {**dataset_dict, "values": clean_record(dataset_dict["values"])}
