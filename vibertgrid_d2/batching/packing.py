"""Packing of a batch's arrays into one buffer, so that it reaches a GPU in one transfer."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

_ALIGNMENT = 256  # bytes, as of a CUDA allocation


@dataclass(frozen=True)
class ArraySpec:
    """The location of an array in a buffer."""

    start: int
    end: int
    dtype: torch.dtype
    shape: tuple[int, ...]

    def get_view(self, buffer: Tensor) -> Tensor:
        """Return the array as a view of the uint8 tensor `buffer`."""
        return buffer[self.start : self.end].view(self.dtype).view(self.shape)


class PackedArrays:
    """The NumPy arrays in nested tuples and lists, copied into one tensor.

    Attributes:
        buffer: The bytes of all arrays, on the host.
        specs: The location of each array.
    """

    def __init__(self, structure: Any, pin_memory: bool = False) -> None:
        """Copy the arrays.

        Args:
            structure: Nested tuples, named tuples and lists. Leaves other than arrays are kept as they are.
            pin_memory: Whether to allocate page-locked memory, which a forked worker cannot do.
        """
        arrays: list[np.ndarray] = []
        self.specs: list[ArraySpec] = []

        def allocate_array(array: np.ndarray) -> ArraySpec:
            start = self.specs[-1].end + -self.specs[-1].end % _ALIGNMENT if self.specs else 0
            arrays.append(array)
            self.specs.append(ArraySpec(start, start + array.nbytes, getattr(torch, array.dtype.name), array.shape))
            return self.specs[-1]

        self._structure = _map_leaves(allocate_array, structure, np.ndarray)
        self.buffer = torch.empty(self.specs[-1].end, dtype=torch.uint8, device="cpu", pin_memory=pin_memory)
        buffer_bytes = self.buffer.numpy()
        for array, spec in zip(arrays, self.specs, strict=True):
            buffer_bytes[spec.start : spec.end] = array.reshape(-1).view(np.uint8)

    def __getstate__(self) -> dict[str, Any]:
        # A loader's worker would send a tensor through shared memory, of which a container has only 64 MB by default.
        return vars(self) | {"buffer": self.buffer.numpy()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, buffer=torch.from_numpy(state["buffer"]))

    def to(self, device: torch.device) -> Any:
        """Start the transfer to `device`, and return the structure with tensors in place of the arrays."""
        buffer = self.buffer.to(device, non_blocking=device.type == "cuda")
        return _map_leaves(lambda spec: spec.get_view(buffer), self._structure, ArraySpec)


def _map_leaves(function: Callable[[Any], Any], node: Any, leaf_class: type) -> Any:
    if isinstance(node, leaf_class):
        return function(node)
    if not isinstance(node, list | tuple):
        return node
    children = [_map_leaves(function, child, leaf_class) for child in node]
    return node._make(children) if hasattr(node, "_make") else type(node)(children)
