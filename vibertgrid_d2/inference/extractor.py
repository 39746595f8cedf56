"""The Python API for extracting fields from one document."""

import os
from collections.abc import Mapping
from contextlib import closing, nullcontext
from typing import Any

import numpy as np

from vibertgrid_d2.checkpoint.model_directory import ModelDirectory
from vibertgrid_d2.encoding.page_encoder import EncodedPage
from vibertgrid_d2.inference.concurrency import start_extraction_worker
from vibertgrid_d2.inference.model import ConcurrentScorer, Model
from vibertgrid_d2.inference.page_reader import DocumentSource, PageReader, PathLike, WordsSource, merge_pages
from vibertgrid_d2.ocr.document_reader import DocumentReader
from vibertgrid_d2.ocr.engines import OcrEngine
from vibertgrid_d2.ocr.pipeline import get_ocr_settings
from vibertgrid_d2.structures import Document
from vibertgrid_d2.utils import env
from vibertgrid_d2.utils.errors import prefix_errors
from vibertgrid_d2.utils.worker_pool import supports_workers


class Extractor:
    """Extracts fields from documents with a model that is loaded once. It is not thread-safe.

    Documents are read in a worker process, which all instances share and which exits with the calling process.

    Attributes:
        cfg: The model's config, with the overrides applied.
        model: The trained or exported model.
        fields: The name and type of each field that the model extracts.
        is_exported: Whether the model runs in ONNX Runtime.
        page_reader: Converts a document to network inputs or to field candidates.
        thread_count: The number of threads of the worker and of an exported network in a call.
        scorer: Runs the network for several documents at once.
        max_worker_count: The number of documents that should be processed at once.
    """

    def __init__(
        self,
        model: PathLike,
        settings: Mapping[str, Any] | None = None,
        ocr: OcrEngine | None = None,
        *,
        _thread_count: int | None = None,
    ) -> None:
        """Load a model.

        Args:
            model: The `OUTPUT_DIR` of a training run, or the directory of an exported model.
            settings: Config overrides, such as `{"VIBERTGRID.VALUES.DATE_ORDER": "DMY"}`.
            ocr: An OCR engine that replaces the configured one. It is called in this process.
            _thread_count: For the commands that divide the cores among documents. Defaults to all cores.

        Raises:
            InputError: The model directory or an override is invalid.
        """
        model_directory = ModelDirectory.resolve(model)
        self.is_exported = model_directory.is_exported
        self.thread_count = _thread_count or env.get_core_count()
        start_extraction_worker(self.thread_count)  # it starts while the model loads
        self.cfg = model_directory.load_config(settings or {})
        self.max_worker_count = env.get_core_count() if supports_workers() else 1
        self.model: Model
        self.scorer: ConcurrentScorer
        if self.is_exported:
            from vibertgrid_d2.inference.onnx_model import OnnxModel

            self.model = self.scorer = OnnxModel(model_directory, self.cfg, self.thread_count)
        else:
            from vibertgrid_d2.checkpoint.initialization import SkipRandomInitialization
            from vibertgrid_d2.inference.torch_scorer import TorchScorer
            from vibertgrid_d2.modeling.meta_arch import load_trained_model

            env.configure_inference_memory()
            with SkipRandomInitialization():  # loading fails if the checkpoint lacks a parameter
                self.model = trained_model = load_trained_model(self.cfg)
            self.scorer = TorchScorer(trained_model)
            if trained_model.device.type == "cpu":  # each caller of the network has its own kernel caches
                self.max_worker_count = max(min(self.max_worker_count, self.cfg.DATALOADER.NUM_WORKERS), 1)
        self.fields = self.model.postprocessor.fields
        document_reader = DocumentReader(get_ocr_settings(self.cfg), self.model.ocr_pipeline, ocr)
        self.page_reader = PageReader(self.model.page_encoder, document_reader)

    def __call__(self, source: DocumentSource, words: WordsSource | None = None) -> Document:
        """Extract the fields of one document.

        Args:
            source: A path, the bytes of a file, or an [H, W, 3] BGR array as `cv2.imread` returns it.
            words: The path or bytes of a words file, a list of `(text, box)` for the first page, or a mapping from
                page numbers to such lists. Defaults to the words file next to the document, if there is one.

        Raises:
            InputError: `source` or `words` is invalid, or reading a page crashed or exceeded a time or memory limit.
        """
        file_name = os.fspath(source) if isinstance(source, str | os.PathLike) else None
        error_context = prefix_errors(file_name) if file_name else nullcontext()
        pages = self.page_reader.decode_pages(
            source, words, self.fields, self._score_page, thread_count=self.thread_count
        )
        with error_context, closing(pages):
            return merge_pages(pages, self.model.postprocessor, file_name)

    def _score_page(self, page: EncodedPage) -> np.ndarray:
        return self.model.score_pages([page])[0]
