"""Learning rate schedules (section 4.2)."""

import math
import warnings
from typing import Any

from detectron2.config import CfgNode
from fvcore.common.param_scheduler import (
    ConstantParamScheduler,
    CosineParamScheduler,
    MultiStepParamScheduler,
    ParamScheduler,
)
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from vibertgrid_d2.config.detectron2_keys import check_detectron2_keys
from vibertgrid_d2.solver.optimizer import OPTIMIZER_NAME_KEY, TEXT
from vibertgrid_d2.utils.errors import InputError


def resolve_schedule(cfg: CfgNode, page_count: int) -> CfgNode:
    """Convert the epoch counts in VIBERTGRID.SOLVER to Detectron2's iteration-based keys.

    Args:
        cfg: A full config.
        page_count: Number of training pages per epoch.

    Returns:
        A frozen copy of `cfg` with SOLVER.MAX_ITER, WARMUP_ITERS and STEPS set. Values that were set are kept.
    """
    cfg = cfg.clone()
    cfg.defrost()
    solver_cfg = cfg.SOLVER
    epoch_cfg = cfg.VIBERTGRID.SOLVER
    if solver_cfg.MAX_ITER <= 0:
        iteration_count = math.ceil(epoch_cfg.EPOCHS * page_count / solver_cfg.IMS_PER_BATCH)
        solver_cfg.MAX_ITER = max(iteration_count, epoch_cfg.MIN_ITER)
    iterations_per_epoch = solver_cfg.MAX_ITER / epoch_cfg.EPOCHS
    if solver_cfg.WARMUP_ITERS < 0:
        solver_cfg.WARMUP_ITERS = round(epoch_cfg.WARMUP_EPOCHS * iterations_per_epoch)
    if solver_cfg.LR_SCHEDULER_NAME == "WarmupMultiStepLR":
        decay_indices = range(1, math.ceil(epoch_cfg.EPOCHS / epoch_cfg.DECAY_EPOCHS))
        steps = solver_cfg.STEPS or [
            round(index * epoch_cfg.DECAY_EPOCHS * iterations_per_epoch) for index in decay_indices
        ]
        solver_cfg.STEPS = tuple(sorted({step for step in steps if 0 < step < solver_cfg.MAX_ITER}))
    cfg.freeze()
    return cfg


class WarmupGroupLR(LRScheduler):
    """A linear warm-up multiplied by a separate schedule for each parameter group."""

    def __init__(
        self,
        optimizer: Optimizer,
        schedules: list[ParamScheduler],
        max_iter: int,
        warmup_iters: int,
        warmup_factor: float,
    ) -> None:
        """Create the scheduler, and set the learning rates of iteration 0.

        Args:
            optimizer: The optimizer whose learning rates are set.
            schedules: For each parameter group, its learning rate as a function of training progress.
            max_iter: Total iteration count.
            warmup_iters: Iteration count of the warm-up.
            warmup_factor: The multiplier at iteration 0.
        """
        self._schedules = schedules
        self._max_iter = max_iter
        self._warmup_iters = warmup_iters
        self._warmup_factor = warmup_factor
        super().__init__(optimizer)

    def get_lr(self) -> list[Any]:
        """Return each group's learning rate at the current iteration."""
        iteration = min(self.last_epoch, self._max_iter - 1)  # the scheduler also steps after the last iteration
        warmup_progress = min(iteration / self._warmup_iters, 1) if self._warmup_iters else 1
        multiplier = self._warmup_factor + (1 - self._warmup_factor) * warmup_progress
        return [multiplier * schedule(iteration / self._max_iter) for schedule in self._schedules]

    def state_dict(self) -> dict[str, Any]:
        """Return only the iteration, because the schedules come from the config."""
        return {"last_epoch": self.last_epoch}


def build_lr_scheduler(cfg: CfgNode, optimizer: Optimizer) -> WarmupGroupLR:
    """Build the scheduler that SOLVER.LR_SCHEDULER_NAME selects.

    Args:
        cfg: The result of `resolve_schedule`.
        optimizer: Any optimizer. Each group's schedule starts from its own learning rate.
    """
    check_detectron2_keys(cfg, "lr_scheduler")
    solver_cfg = cfg.SOLVER
    if solver_cfg.MAX_ITER <= 0:
        raise InputError("SOLVER.MAX_ITER is not set; pass `trainer.cfg`, which has the value derived from the dataset")
    schedules = [_build_group_schedule(solver_cfg, group) for group in optimizer.param_groups]
    warmup_iters = max(solver_cfg.WARMUP_ITERS, 0)
    return WarmupGroupLR(optimizer, schedules, solver_cfg.MAX_ITER, warmup_iters, solver_cfg.WARMUP_FACTOR)


def _build_group_schedule(solver_cfg: CfgNode, group: dict[str, Any]) -> ParamScheduler:
    base_rate = group.get("initial_lr", group["lr"])
    if solver_cfg.LR_SCHEDULER_NAME == "WarmupCosineLR":
        end_ratio = solver_cfg.BASE_LR_END / solver_cfg.BASE_LR if solver_cfg.BASE_LR else 0
        return CosineParamScheduler(base_rate, base_rate * end_ratio)
    # The paper does not decay the text encoder's learning rate.
    if group.get(OPTIMIZER_NAME_KEY) == TEXT or not solver_cfg.STEPS:
        return ConstantParamScheduler(base_rate)
    rates = [base_rate * solver_cfg.GAMMA**decay_count for decay_count in range(len(solver_cfg.STEPS) + 1)]
    return MultiStepParamScheduler(rates, milestones=[*solver_cfg.STEPS, solver_cfg.MAX_ITER])


def advance_scheduler(scheduler: LRScheduler, iteration: int) -> None:
    """Step `scheduler` until it reaches `iteration`.

    A resumed run replays the schedule instead of loading its state, so that it follows the current config.
    """
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # the optimizer has not stepped yet
        for _ in range(scheduler.last_epoch, iteration):
            scheduler.step()
