"""Inference with an exported model, which needs neither torch nor Detectron2."""

from collections.abc import Sequence
from pathlib import Path
from threading import Lock

import numpy as np
from fvcore.common.config import CfgNode

from vibertgrid_d2.checkpoint.model_directory import ModelDirectory
from vibertgrid_d2.checkpoint.model_source import ModelSource
from vibertgrid_d2.encoding.batch import Batch, collate_pages
from vibertgrid_d2.encoding.page_encoder import EncodedPage
from vibertgrid_d2.ocr.pipeline import get_ocr_settings
from vibertgrid_d2.utils import env
from vibertgrid_d2.utils.errors import InputError, prefix_errors
from vibertgrid_d2.utils.onnx_runtime import create_cpu_session


class OnnxModel:
    """Runs the two exported graphs with onnxruntime, one page at a time. It is thread-safe."""

    pages_per_call = 1

    def __init__(self, directory: ModelDirectory, cfg: CfgNode, thread_count: int | None = None) -> None:
        """Load the model.

        Args:
            directory: An exported model directory.
            cfg: The result of its `load_config`.
            thread_count: The number of threads of `score_pages`. Defaults to all cores.
        """
        source = ModelSource(directory=directory)
        self.page_encoder = source.load_page_encoder(cfg)
        self.ocr_pipeline = get_ocr_settings(cfg).load()
        self._directory = directory
        self._has_text_encoder = cfg.VIBERTGRID.TEXT.ENABLED
        self._thread_count = thread_count or env.get_core_count()
        self._sessions_by_thread_count: dict[int, tuple[_GraphSession | None, _GraphSession]] = {}
        self._lock = Lock()
        self._load_sessions(self._thread_count)
        self.postprocessor = source.load_postprocessor(cfg)

    def score_pages(self, pages: Sequence[EncodedPage]) -> list[np.ndarray]:
        """Return the [words, fields] scores, from 0 to 1, of each of `pages`."""
        return [self.score_page(page, self._thread_count) for page in pages]

    def score_page(self, page: EncodedPage, thread_count: int) -> np.ndarray:
        """Return the [words, fields] scores of `page`, using at most `thread_count` cores."""
        if len(page.quads) == 0:
            return np.zeros((0, len(self.postprocessor.fields)), np.float32)
        _, network = self._load_sessions(thread_count)
        return network.run(**self.compute_network_inputs(page, thread_count))

    def compute_network_inputs(self, page: EncodedPage, thread_count: int | None = None) -> dict[str, np.ndarray]:
        """Run the text encoder, and return the inputs of the network graph by name.

        Args:
            page: A page with at least one word.
            thread_count: The number of threads. Defaults to that of `score_pages`.
        """
        text_encoder, network = self._load_sessions(thread_count or self._thread_count)
        batch = collate_pages([page], self.page_encoder.grid_stride)
        if text_encoder:
            embeddings = _compute_word_embeddings(text_encoder, batch)
        else:
            embeddings = np.zeros((len(batch.rois), 1), np.float32)  # the graph ignores this input
        inputs = {"images": batch.images, "grids": batch.grids, "rois": batch.rois, "embeddings": embeddings}
        return network.select_inputs(inputs)

    def _load_sessions(self, thread_count: int) -> "tuple[_GraphSession | None, _GraphSession]":
        """A session's thread count is fixed, so each count loads the graphs once."""
        with self._lock:
            if thread_count not in self._sessions_by_thread_count:
                self._sessions_by_thread_count[thread_count] = (
                    _GraphSession(self._directory.text_graph, thread_count) if self._has_text_encoder else None,
                    _GraphSession(self._directory.network_graph, thread_count),
                )
            return self._sessions_by_thread_count[thread_count]


class _GraphSession:
    def __init__(self, path: Path, thread_count: int) -> None:
        with prefix_errors(path):
            path.stat()  # raises a clearer error than onnxruntime for a missing file
            try:
                self._session = create_cpu_session(path, thread_count)
            except Exception as error:  # onnxruntime's exceptions have no common base class
                raise InputError(f"not a readable ONNX graph: {error}") from error

    def select_inputs(self, inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Return those of `inputs` that the graph has. An ablated network has only some."""
        return {node.name: inputs[node.name] for node in self._session.get_inputs()}

    def run(self, **inputs: np.ndarray) -> np.ndarray:
        """Return the graph's output for `inputs`."""
        return self._session.run(None, self.select_inputs(inputs))[0]


def _compute_word_embeddings(encoder: _GraphSession, batch: Batch) -> np.ndarray:
    """Return the [words, d] mean of each word's token embeddings."""
    token_embeddings = np.concatenate(
        [encoder.run(ids=tokens.ids, mask=tokens.mask, boxes=tokens.boxes)[tokens.mask] for tokens in batch.tokens]
    )
    word_indices = np.concatenate([tokens.word_indices[tokens.mask] for tokens in batch.tokens])
    token_counts = np.bincount(word_indices)
    word_offsets = token_counts.cumsum() - token_counts
    sums = np.add.reduceat(token_embeddings[np.argsort(word_indices, kind="stable")], word_offsets)
    return (sums / token_counts[:, None]).astype(np.float32)[:-1]  # the last row belongs to the special tokens
