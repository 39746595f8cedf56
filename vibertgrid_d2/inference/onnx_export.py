"""Export of a model to ONNX, together with the other files that inference needs.

Shapes: N is the word count, C the field count, d the embedding width, and S the grid stride.
"""

import logging
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.export import Dim

from vibertgrid_d2.checkpoint.model_directory import ModelDirectory
from vibertgrid_d2.checkpoint.model_source import resolve_weights_directory
from vibertgrid_d2.encoding.batch import SIZE_DIVISIBILITY, collate_pages
from vibertgrid_d2.inference.extractor import Extractor
from vibertgrid_d2.inference.jobs import Job
from vibertgrid_d2.inference.quantization import QuantizationReport, quantize_export
from vibertgrid_d2.modeling.meta_arch import ViBERTgrid, load_trained_model
from vibertgrid_d2.modeling.network import Network
from vibertgrid_d2.modeling.text_encoder import TextEncoder
from vibertgrid_d2.structures import Page, Word
from vibertgrid_d2.utils.errors import InputError, prefix_errors
from vibertgrid_d2.utils.file_io import create_directory_atomically

_SCORE_TOLERANCE = 1e-3
_SAMPLE_WORD_SIZE = np.array([60, 20])
_SAMPLE_WORDS_PER_PHRASE = 3


def export_model(
    source: ModelDirectory, destination: Path, settings: dict[str, Any], int8_jobs: Sequence[Job] = ()
) -> QuantizationReport | None:
    """Export a model. The destination appears only after the export has reproduced the model's scores.

    Args:
        source: A trained model.
        destination: A new or empty directory.
        settings: Config overrides by dotted key.
        int8_jobs: If not empty, the export is quantized, and calibrated and checked on these documents.

    Returns:
        The effect of quantization, if there was any.
    """
    if source.is_exported:
        raise InputError(f"{source.path} is already an exported model")
    cfg = source.load_config(settings | {"MODEL.DEVICE": "cpu", "VIBERTGRID.PRECISION": "float32"})
    with prefix_errors(destination), create_directory_atomically(destination) as path:
        model = load_trained_model(cfg)
        directory = ModelDirectory(path)
        training_digests = resolve_weights_directory(source, settings).load_training_digests()
        directory.save(cfg, model.get_text_encoder_files(), model.postprocessor, training_digests, exported=True)
        _export_graphs(model, directory)
        directory.save_checksums(directory.list_graphs())
        _verify_export(model, directory)
        return quantize_export(directory, int8_jobs) if int8_jobs else None


def _verify_export(model: ViBERTgrid, directory: ModelDirectory) -> None:
    """Compare the scores on two pages whose sizes and word counts differ from those of the traced page."""
    pages = [
        model.page_encoder(_create_sample_page(width=500, height=90, word_count=1)),
        model.page_encoder(_create_sample_page(width=300, height=1000, word_count=300)),
    ]
    exported_scores = Extractor(directory.path).model.score_pages(pages)
    for actual, expected in zip(exported_scores, model.score_pages(pages), strict=True):
        if not np.allclose(actual, expected, rtol=0, atol=_SCORE_TOLERANCE):
            raise InputError(f"the exported scores differ from the model's by {np.abs(actual - expected).max():.2g}")


class _TextEncoderGraph(nn.Module):
    def __init__(self, encoder: TextEncoder) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, ids: Tensor, mask: Tensor, boxes: Tensor) -> Tensor:
        """Map [windows, L] `ids` and `mask`, and [windows, L, 4] `boxes`, to [windows, L, d] token embeddings."""
        return self.encoder.encode_tokens(ids, mask, boxes)


class _NetworkGraph(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor, grids: Tensor, rois: Tensor, embeddings: Tensor) -> Tensor:
        """Map [1, H, W, 3] `images`, [1, H/S, W/S] `grids`, [N, 5] `rois` and [N, d] `embeddings` to [N, C] scores."""
        logits, _ = self.network.classify_words(images, grids, rois, embeddings)
        return self.network.roi_heads.compute_scores(logits)


@torch.no_grad()
def _export_graphs(model: ViBERTgrid, directory: ModelDirectory) -> None:
    grid_stride = model.page_encoder.grid_stride
    page = _create_sample_page(width=400, height=600, word_count=12)
    batch = collate_pages([model.page_encoder(page)], grid_stride)
    embeddings = torch.zeros(len(batch.rois), 1)
    encoder = model.network.text_encoder
    if encoder:
        encoder.transformer.set_attn_implementation("eager")  # fused attention is exported with a slow NaN guard
        embeddings = torch.zeros(len(batch.rois), encoder.hidden_size)
        # The window is repeated, because the exporter treats a dimension of size 1 as static.
        inputs = {name: getattr(batch.tokens[0], name)[[0, 0]] for name in ("ids", "mask", "boxes")}
        shapes: list[Any] = [{0: Dim.DYNAMIC, 1: Dim.DYNAMIC} for _ in inputs]
        _export_graph(_TextEncoderGraph(encoder), inputs, shapes, "tokens", directory.text_graph)

    rows = Dim("rows")
    columns = Dim("columns")
    words = Dim("words")
    grid_divisibility = SIZE_DIVISIBILITY // grid_stride
    inputs = {"images": batch.images, "grids": batch.grids, "rois": batch.rois, "embeddings": embeddings}
    shapes = [
        {1: rows * SIZE_DIVISIBILITY, 2: columns * SIZE_DIVISIBILITY},
        {1: rows * grid_divisibility, 2: columns * grid_divisibility},
        {0: words},
        {0: words},
    ]
    _export_graph(_NetworkGraph(model.network), inputs, shapes, "scores", directory.network_graph)


def _export_graph(
    module: nn.Module, inputs: dict[str, Any], dynamic_shapes: list[Any], output_name: str, path: Path
) -> None:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            module.eval(),
            tuple(torch.as_tensor(array) for array in inputs.values()),
            input_names=list(inputs),
            output_names=[output_name],
            dynamic_shapes=dynamic_shapes,
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # they contain stack traces with local paths
    program.save(path)


def _create_sample_page(width: int, height: int, word_count: int) -> Page:
    """Create a page of noise with words at random positions."""
    rng = np.random.default_rng(0)
    top_lefts = rng.uniform(0, [width, height] - _SAMPLE_WORD_SIZE, (word_count, 2))
    boxes = np.c_[top_lefts, top_lefts + _SAMPLE_WORD_SIZE]
    words = [
        Word.from_box(f"Total{index}.00", box)._replace(phrase=index // _SAMPLE_WORDS_PER_PHRASE)
        for index, box in enumerate(boxes)
    ]
    return Page(1, width, height, words, image=rng.integers(0, 256, (height, width, 3), dtype=np.uint8))
