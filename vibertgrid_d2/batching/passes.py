"""The division of a training batch into forward passes."""

import math
from collections.abc import Sequence
from itertools import batched, pairwise
from typing import Any

import torch
from fvcore.common.config import CfgNode

from vibertgrid_d2.encoding.batch import round_up_to_bucket

MIN_AUTOMATIC_PASS_SIZE = 2  # the paper's pages per GPU
_USABLE_MEMORY_FRACTION = 0.8  # the rest is for workspaces and fragmentation
# The memory use of the paper's network in training, with 16-bit activations. Smaller networks stay below it.
_STATE_BYTES = 3 * 2**30  # weights, gradients and optimizer state
_BYTES_PER_PIXEL = 900
_BYTES_PER_TOKEN = 500_000
_BYTES_PER_WORD = 200_000


class PassPlanner:
    """Implements VIBERTGRID.SOLVER.IMS_PER_PASS.

    The passes depend on the GPU's total memory and not on its free memory, so that a loader's worker can plan them
    too, and a resumed run plans the same ones.

    Attributes:
        memory_budget: The bytes available to a pass, or 0 if passes have a fixed page count.
    """

    def __init__(self, cfg: CfgNode) -> None:
        """Plan for the device of `cfg`."""
        pages_per_pass = cfg.VIBERTGRID.SOLVER.IMS_PER_PASS
        self._pages_per_pass = pages_per_pass or MIN_AUTOMATIC_PASS_SIZE
        self._gradient_window_count = cfg.VIBERTGRID.TEXT.GRADIENT_WINDOWS
        self._size_factor = 2 if cfg.VIBERTGRID.PRECISION == "float32" or not cfg.SOLVER.AMP.ENABLED else 1
        self.memory_budget = 0
        if not pages_per_pass and torch.device(cfg.MODEL.DEVICE).type == "cuda":
            total_memory = torch.cuda.get_device_properties(cfg.MODEL.DEVICE).total_memory
            self.memory_budget = max(int(_USABLE_MEMORY_FRACTION * total_memory) - _STATE_BYTES, 0)

    def count_passes(self, inputs: Sequence[dict[str, Any]]) -> int:
        """Return the smallest number of passes that the model `inputs` fit in."""
        max_count = math.ceil(len(inputs) / self._pages_per_pass)
        if self.memory_budget:
            for pass_count in range(1, max_count):
                if max(map(self.estimate_memory, self.split_inputs(inputs, pass_count))) <= self.memory_budget:
                    return pass_count
        return max_count

    def split_inputs(self, inputs: Sequence[dict[str, Any]], pass_count: int) -> list[list[dict[str, Any]]]:
        """Divide the model `inputs`, in order, into `pass_count` passes, which is at least `count_passes`."""
        if not self.memory_budget:
            return [list(chunk) for chunk in batched(inputs, self._pages_per_pass)]
        boundaries = [index * len(inputs) // pass_count for index in range(pass_count + 1)]
        return [list(inputs[start:end]) for start, end in pairwise(boundaries)]

    def estimate_memory(self, inputs: Sequence[dict[str, Any]]) -> int:
        """Return the approximate peak size in bytes of the activations of one pass over the model `inputs`."""
        pages = [page_input["encoded"] for page_input in inputs]
        height = max(page.image.shape[0] for page in pages)
        width = max(page.image.shape[1] for page in pages)
        window_count = sum(min(len(page.windows), self._gradient_window_count) for page in pages)
        window_length = max((len(window.ids) for page in pages for window in page.windows), default=0)
        return self._size_factor * (
            _BYTES_PER_PIXEL * len(pages) * height * width
            + _BYTES_PER_TOKEN * round_up_to_bucket(window_count) * round_up_to_bucket(window_length)
            + _BYTES_PER_WORD * round_up_to_bucket(sum(len(page.quads) for page in pages))
        )

    def reduce_budget(self, inputs: Sequence[dict[str, Any]]) -> bool:
        """Lower the budget after the planned passes over `inputs` ran out of memory.

        Returns:
            Whether `inputs` now take more passes.
        """
        if not self.memory_budget:
            return False
        pass_count = self.count_passes(inputs)
        self.memory_budget = max(map(self.estimate_memory, self.split_inputs(inputs, pass_count))) * 3 // 4
        return self.count_passes(inputs) > pass_count
