"""ViBERTgrid for Detectron2.

The public names are imported on first use, so that code which needs no torch starts quickly and runs without it.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from vibertgrid_d2.utils.errors import InputError, require_detectron2

__version__ = "0.2.0"

__all__ = [
    "DatasetMapper",
    "Document",
    "Example",
    "Extractor",
    "Field",
    "FieldEvaluator",
    "InputError",
    "Page",
    "Trainer",
    "Word",
    "WordSplitter",
    "add_vibertgrid_config",
    "build_test_loader",
    "build_train_loader",
    "load_page_dicts",
    "model_zoo",
    "register_dataset",
]

_LIGHT_MODULES = {
    "Document": "structures",
    "Example": "data.augmentation",
    "Extractor": "inference.extractor",
    "Field": "structures",
    "Page": "structures",
    "Word": "structures",
    "WordSplitter": "ocr.word_splitter.splitter",
    "register_dataset": "data.catalog",
}
_DETECTRON2_MODULES = {
    "DatasetMapper": "data.dataset_mapper",
    "FieldEvaluator": "evaluation.evaluator",
    "Trainer": "engine.trainer",
    "add_vibertgrid_config": "modeling.meta_arch",  # importing the model fills Detectron2's registries
    "build_test_loader": "data.build",
    "build_train_loader": "data.build",
    "load_page_dicts": "data.provider",
}

if TYPE_CHECKING:
    from vibertgrid_d2 import model_zoo
    from vibertgrid_d2.config.loading import add_vibertgrid_config
    from vibertgrid_d2.data.augmentation import Example
    from vibertgrid_d2.data.build import build_test_loader, build_train_loader
    from vibertgrid_d2.data.catalog import register_dataset
    from vibertgrid_d2.data.dataset_mapper import DatasetMapper
    from vibertgrid_d2.data.provider import load_page_dicts
    from vibertgrid_d2.engine.trainer import Trainer
    from vibertgrid_d2.evaluation.evaluator import FieldEvaluator
    from vibertgrid_d2.inference.extractor import Extractor
    from vibertgrid_d2.ocr.word_splitter.splitter import WordSplitter
    from vibertgrid_d2.structures import Document, Field, Page, Word
else:
    # Hidden from type checkers, which would otherwise accept any misspelled name.
    def __getattr__(name: str) -> object:
        if name == "model_zoo":
            return import_module(f"{__name__}.model_zoo")
        if name in _LIGHT_MODULES:
            return getattr(import_module(f"{__name__}.{_LIGHT_MODULES[name]}"), name)
        if name in _DETECTRON2_MODULES:
            require_detectron2()
            return getattr(import_module(f"{__name__}.{_DETECTRON2_MODULES[name]}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
