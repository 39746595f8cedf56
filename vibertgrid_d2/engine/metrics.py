"""The losses of recent iterations, kept on the device until they are logged."""

import math
from typing import NamedTuple

import torch
import torch.distributed as dist
from detectron2.utils import comm
from detectron2.utils.events import get_event_storage
from torch import Tensor


class _Entry(NamedTuple):
    iteration: int
    loss_names: list[str]
    values: Tensor  # the losses, averaged over the ranks, and then the longest data time of any rank


class MetricBuffer:
    """Collects the losses of all ranks without synchronizing with the device.

    Attributes:
        non_finite_flag: A float scalar on the device, which is 1 from the first non-finite loss of any rank on.
        has_flushed: Whether the event storage has received the losses of any iteration.
    """

    def __init__(self, device: torch.device) -> None:
        """Create an empty buffer for losses on `device`."""
        self.non_finite_flag = torch.zeros((), device=device)
        self.has_flushed = False
        self._entries: list[_Entry] = []

    def append(self, iteration: int, losses: dict[str, Tensor], data_time: float) -> None:
        """Add an iteration. All ranks must call this.

        Args:
            iteration: The index of the iteration.
            losses: This rank's scalar losses by name.
            data_time: The seconds that this rank waited for its batch.
        """
        loss_names = list(losses)
        time_tensor = torch.full_like(self.non_finite_flag, data_time)
        values = torch.stack([*(losses[name].float() for name in loss_names), time_tensor])
        if comm.get_world_size() > 1:
            rank_values = values.new_empty(comm.get_world_size(), len(values))
            dist.all_gather(list(rank_values), values)
            values = torch.cat([rank_values[:, :-1].mean(0), rank_values[:, -1:].amax(0)])
        self.non_finite_flag.masked_fill_(~values.isfinite().all(), 1)
        self._entries.append(_Entry(iteration, loss_names, values))

    def flush(self) -> None:
        """Wait for the device, and move the buffered iterations to the event storage.

        Raises:
            FloatingPointError: If a loss is not finite. The entry stays, so every later call raises too.
        """
        while self._entries:
            iteration, loss_names, values = self._entries[0]
            *loss_values, data_time = values.tolist()
            losses = dict(zip(loss_names, loss_values, strict=True))
            total_loss = sum(loss_values)
            if not math.isfinite(total_loss):
                raise FloatingPointError(f"the loss became infinite or NaN at iteration {iteration}: {losses}")
            _put_scalars(iteration, {"data_time": data_time, "total_loss": total_loss, **losses})
            del self._entries[0]
            self.has_flushed = True


def _put_scalars(iteration: int, scalars: dict[str, float]) -> None:
    storage = get_event_storage()
    current_iteration = storage.iter
    storage.iter = iteration
    storage.put_scalars(**scalars)
    storage.iter = current_iteration
