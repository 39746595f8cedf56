"""One training iteration, with gradient accumulation, mixed precision and gradient clipping."""

import logging
import time
from collections.abc import Iterable
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.engine import SimpleTrainer, TrainerBase
from detectron2.utils import comm
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer

from vibertgrid_d2.batching.passes import MIN_AUTOMATIC_PASS_SIZE, PassPlanner
from vibertgrid_d2.engine.hooks import LOG_PERIOD
from vibertgrid_d2.engine.metrics import MetricBuffer
from vibertgrid_d2.solver.optimizer import JointOptimizer, clip_gradients, load_parameter_state

logger = logging.getLogger(__name__)


class AccumulatingTrainer(SimpleTrainer):
    """Splits each batch into passes as VIBERTGRID.SOLVER.IMS_PER_PASS selects.

    Attributes:
        defers_metrics: Whether the losses stay on the device until they are logged. The optimizer then skips every
            step from the first non-finite loss on. Otherwise the losses are checked before each step.
    """

    def __init__(self, model: nn.Module, data_loader: Iterable[Any], optimizer: Optimizer, cfg: CfgNode) -> None:
        """Create the loop.

        Args:
            model: The model, optionally wrapped in DistributedDataParallel.
            data_loader: Yields lists of model inputs.
            optimizer: Any torch optimizer.
            cfg: A full config.
        """
        super().__init__(model, data_loader, optimizer)
        self._cfg = cfg
        unwrapped_model = unwrap_model(model)
        device_type = unwrapped_model.device.type
        self.grad_scaler = torch.amp.GradScaler(device_type, enabled=unwrapped_model.train_dtype == torch.float16)
        self.defers_metrics = device_type != "cpu" and isinstance(optimizer, JointOptimizer)
        self._metrics = MetricBuffer(unwrapped_model.device)
        self._planner = PassPlanner(cfg)
        self._embedding_gradients: dict[Tensor, Tensor] = {}
        if unwrapped_model is model and device_type == "cpu":
            self._embedding_gradients = _allocate_embedding_gradients(model)

    def run_step(self) -> None:
        """Load one batch, and update the weights."""
        start_time = time.perf_counter()
        pages = next(self._data_loader_iter)
        data_time = time.perf_counter() - start_time

        self._metrics.append(self.iter, self._compute_gradients(pages), data_time)
        if self._should_flush_metrics():
            self._metrics.flush()
        if self.defers_metrics:
            self.optimizer.skip_flag = self._metrics.non_finite_flag
        clip_cfg = self._cfg.SOLVER.CLIP_GRADIENTS
        if clip_cfg.ENABLED:
            self.grad_scaler.unscale_(self.optimizer)
            clip_gradients(self.model.parameters(), clip_cfg)
        self.grad_scaler.step(self.optimizer)
        self.grad_scaler.update()

    def _should_flush_metrics(self) -> bool:
        """Return whether this iteration's losses may be logged, or its weights evaluated or saved."""
        if not self.defers_metrics or not self._metrics.has_flushed or self.iter + 1 >= self._cfg.SOLVER.MAX_ITER:
            return True
        periods = (LOG_PERIOD, self._cfg.SOLVER.CHECKPOINT_PERIOD, self._cfg.TEST.EVAL_PERIOD)
        return any(period > 0 and (self.iter + 1) % period == 0 for period in periods)

    def _compute_gradients(self, pages: list[dict[str, Any]]) -> dict[str, Tensor]:
        """Return the losses. If the planner's estimate was too low, repeat the iteration with smaller passes."""
        while True:
            pass_count = self._planner.count_passes(pages)
            if self._planner.memory_budget and len(pages) > MIN_AUTOMATIC_PASS_SIZE:
                pass_count = max(comm.all_gather(pass_count))  # synchronized batch norm needs equal counts
            try:
                return self._accumulate_gradients(self._planner.split_inputs(pages, pass_count))
            except torch.cuda.OutOfMemoryError:
                # The other ranks would be waiting in a collective operation of the failed pass.
                if comm.get_world_size() > 1 or not self._planner.reduce_budget(pages):
                    raise
            logger.warning(
                f"The GPU ran out of memory in iteration {self.iter}; continuing with fewer pages per pass. "
                "Set VIBERTGRID.SOLVER.IMS_PER_PASS, so that the loader's workers collate these passes too"
            )

    def _accumulate_gradients(self, chunks: list[list[dict[str, Any]]]) -> dict[str, Tensor]:
        """Run one forward and backward pass per chunk, and return each loss as a mean over all pages."""
        # Dropout and sampling depend only on the iteration, so that a resumed run is exact.
        seed_sequence = np.random.SeedSequence([self._cfg.SEED, self.iter, comm.get_rank()])
        torch.manual_seed(int(seed_sequence.generate_state(1)[0]))
        self.optimizer.zero_grad()
        for weight, gradient in self._embedding_gradients.items():
            weight.grad = gradient.zero_()

        page_count = sum(map(len, chunks))
        total_losses: dict[str, Tensor] = {}
        for chunk in chunks:
            skips_sync = isinstance(self.model, DistributedDataParallel) and chunk is not chunks[-1]
            with self.model.no_sync() if skips_sync else nullcontext():
                losses = {name: loss * (len(chunk) / page_count) for name, loss in self.model(chunk).items()}
                self.grad_scaler.scale(torch.stack(list(losses.values())).sum()).backward()
            for name, loss in losses.items():
                total_losses[name] = total_losses.get(name, 0) + loss.detach()
        return total_losses

    def state_dict(self) -> dict[str, Any]:
        """Return the iteration, and the state of the optimizer and the gradient scaler."""
        self._metrics.flush()  # raises instead of saving a run that has diverged
        return super().state_dict() | {"grad_scaler": self.grad_scaler.state_dict()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore `state_dict`. Learning rates and weight decay keep their configured values."""
        TrainerBase.load_state_dict(self, state_dict)
        if isinstance(self.optimizer, JointOptimizer):
            self.optimizer.load_state_dict(state_dict["optimizer"])
        else:
            load_parameter_state(self.optimizer, state_dict["optimizer"])
        if state_dict["grad_scaler"]:
            self.grad_scaler.load_state_dict(state_dict["grad_scaler"])


def unwrap_model(model: nn.Module) -> Any:
    """Return `model` without its DistributedDataParallel wrapper, if it has one."""
    return model.module if isinstance(model, DistributedDataParallel) else model


def _allocate_embedding_gradients(model: nn.Module) -> dict[Tensor, Tensor]:
    """Allocate a reusable gradient for each embedding table, to which a backward pass adds only the rows it used.

    Otherwise each encoder call allocates a gradient as large as the vocabulary. DDP does not support this.
    """
    tables = [table for table in model.modules() if isinstance(table, nn.Embedding) and table.weight.requires_grad]
    for table in tables:
        table.sparse = True
    return {table.weight: torch.zeros_like(table.weight) for table in tables}
