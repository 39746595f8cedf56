"""LayoutLM-base with random weights: the baseline of all speed ratios."""

import copy
import logging
import warnings
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from onnxruntime.quantization import quantize_dynamic
from torch.export import Dim
from transformers import LayoutLMConfig, LayoutLMForTokenClassification

from vibertgrid_d2.encoding.batch import collate_pages
from vibertgrid_d2.encoding.page_encoder import PageEncoder
from vibertgrid_d2.structures import Page
from vibertgrid_d2.utils.onnx_runtime import create_cpu_session

INT8_BASELINE_NAME = "LayoutLM int8 ONNX"

Window = dict[str, np.ndarray]  # [1, L] `input_ids` and [1, L, 4] `bbox`


def get_baseline_name(dtype: torch.dtype) -> str:
    """Return the name of a LayoutLM baseline in the result tables.

    Args:
        dtype: The dtype of the baseline's weights.
    """
    return f"LayoutLM {str(dtype).removeprefix('torch.')}"


def encode_windows(page: Page, page_encoder: PageEncoder) -> list[Window]:
    """Return LayoutLM's inputs for each unpadded token window of a page.

    Args:
        page: The input.
        page_encoder: That of the paper's BERT, which has the same vocabulary as LayoutLM.
    """
    return [
        {"input_ids": ids[mask][None], "bbox": boxes[mask][None]}
        for batch in collate_pages([page_encoder(page)], page_encoder.grid_stride).tokens
        for ids, boxes, mask in zip(batch.ids, batch.boxes, batch.mask, strict=True)
    ]


class LayoutLMBaseline:
    """Builds calls that run only the forward pass. Each variant of the model is created on first use."""

    def __init__(self, device: torch.device, temporary_directory: Path) -> None:
        """Create the float32 model.

        Args:
            device: The device of the torch models.
            temporary_directory: The directory for the ONNX graph.
        """
        self._device = device
        self._graph_path = temporary_directory / "layoutlm.onnx"
        self._models: dict[torch.dtype, Any] = {
            torch.float32: LayoutLMForTokenClassification(LayoutLMConfig(num_labels=5)).to(device).eval()
        }

    def build_call(self, windows: Sequence[Window], dtype: torch.dtype) -> Callable[[], None]:
        """Return a function that runs the model in torch.

        Args:
            windows: The result of `encode_windows`.
            dtype: The dtype of the weights.
        """
        if dtype not in self._models:
            self._models[dtype] = copy.deepcopy(self._models[torch.float32]).to(dtype)
            # The same attention implementation as ViBERTgrid's text encoder uses.
            self._models[dtype].set_attn_implementation("eager" if self._device.type == "cpu" else "sdpa")
        model = self._models[dtype]
        inputs = [_to_tensors(window, self._device) for window in windows]

        @torch.inference_mode()
        def run_forward_pass() -> None:
            for window in inputs:
                model(**window)

        return run_forward_pass

    def build_int8_call(self, windows: Sequence[Window]) -> Callable[[], None]:
        """Return a function that runs the model in ONNX Runtime on the CPU, with dynamic int8 quantization.

        Args:
            windows: The result of `encode_windows`.
        """
        session = self._int8_session

        def run_forward_pass() -> None:
            for window in windows:
                session.run(None, window)

        return run_forward_pass

    @cached_property
    def _int8_session(self) -> Any:
        model = copy.deepcopy(self._models[torch.float32]).cpu()
        model.set_attn_implementation("eager")  # as in ViBERTgrid's export
        inputs = {"input_ids": torch.ones(1, 16, dtype=torch.int64), "bbox": torch.ones(1, 16, 4, dtype=torch.int64)}
        logging.disable(logging.WARNING)
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                model, kwargs=inputs, dynamic_shapes={name: {1: Dim.DYNAMIC} for name in inputs}, verbose=False
            )
            quantize_dynamic(program.model_proto, self._graph_path)
        logging.disable(logging.NOTSET)
        return create_cpu_session(self._graph_path, torch.get_num_threads())


def _to_tensors(window: Window, device: torch.device) -> dict[str, torch.Tensor]:
    return {name: torch.from_numpy(array).to(device) for name, array in window.items()}
