"""Separate optimizers for the text encoder and for the rest of the model, behind one interface (section 3.4)."""

from collections.abc import Iterable
from typing import Any

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn
from torch.optim import SGD, AdamW, Optimizer

from vibertgrid_d2.config.detectron2_keys import check_detectron2_keys
from vibertgrid_d2.modeling.text_encoder import TextEncoder
from vibertgrid_d2.utils.errors import InputError

# The names of the two optimizers, and the parameter group key that holds the name. Checkpoints store them.
TEXT = "text"
REST = "rest"
OPTIMIZER_NAME_KEY = "side"


class JointOptimizer(Optimizer):
    """Exposes the parameter groups of several optimizers, so that one scheduler and one `GradScaler` act on all.

    Attributes:
        skip_flag: A float scalar on the device. While it is 1, `step` changes nothing. The fused kernels read it, so
            the host does not have to.
    """

    _step_supports_amp_scaling = True  # `GradScaler` then sets `grad_scale` and `found_inf` instead of reading them
    skip_flag: Tensor | None = None

    def __init__(self, optimizers: dict[str, Optimizer]) -> None:
        """Wrap `optimizers`, which are keyed by name."""
        self.optimizers = optimizers
        super().__init__(self._collect_param_groups(), {})

    def _collect_param_groups(self) -> list[dict[str, Any]]:
        return [group for optimizer in self.optimizers.values() for group in optimizer.param_groups]

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Add `param_group` to the optimizer of the CNN and heads, unless an optimizer already has it."""
        if OPTIMIZER_NAME_KEY not in param_group:
            param_group = param_group | {OPTIMIZER_NAME_KEY: REST}
            self.optimizers[REST].add_param_group(param_group)
        super().add_param_group(param_group)

    def step(self) -> None:  # type: ignore[override]
        """Step each optimizer, unless `skip_flag` is set or the `GradScaler` has found an overflow."""
        flags = [flag for flag in (self.skip_flag, getattr(self, "found_inf", None)) if flag is not None]
        found_inf = torch.stack(flags).any().float() if flags else None
        for optimizer in self.optimizers.values():
            _initialize_momentum(optimizer)
            vars(optimizer).update(found_inf=found_inf, grad_scale=getattr(self, "grad_scale", None))
            optimizer.step()

    def state_dict(self) -> dict[str, Any]:
        """Return each optimizer's class name and state, by optimizer name."""
        return {
            name: {"kind": type(optimizer).__name__, **optimizer.state_dict()}
            for name, optimizer in self.optimizers.items()
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore the per-parameter state from `state_dict`. The hyperparameters keep their configured values."""
        saved_kinds = {name: state.get("kind") for name, state in state_dict.items() if name in (TEXT, REST)}
        kinds = {name: type(optimizer).__name__ for name, optimizer in self.optimizers.items()}
        if saved_kinds != kinds:
            raise InputError(
                f"cannot resume with the optimizers {kinds}: the checkpoint has {saved_kinds or 'a custom optimizer'}"
            )
        for name, optimizer in self.optimizers.items():
            load_parameter_state(optimizer, state_dict[name])
        self.param_groups = self._collect_param_groups()  # loading replaced the group dicts


def _initialize_momentum(optimizer: Optimizer) -> None:
    """Create missing momentum buffers, which fused SGD would leave uninitialized if it skipped its first step."""
    for group in optimizer.param_groups:
        if group.get("momentum"):
            for parameter in group["params"]:
                if parameter.grad is not None and not optimizer.state[parameter]:
                    optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)


def load_parameter_state(optimizer: Optimizer, state_dict: dict[str, Any]) -> None:
    """Restore moments and momentum, but keep the configured learning rates and weight decay.

    Args:
        optimizer: A single torch optimizer.
        state_dict: The result of its `state_dict()` in the run that is resumed.
    """
    if "state" not in state_dict:
        raise InputError(f"cannot resume with {type(optimizer).__name__}: the checkpoint has another optimizer")
    optimizer.load_state_dict({**optimizer.state_dict(), "state": state_dict["state"]})


def build_optimizer(cfg: CfgNode, model: nn.Module) -> JointOptimizer:
    """Build the two optimizers.

    Args:
        cfg: Provides the SOLVER and VIBERTGRID.SOLVER keys.
        model: Its trainable parameters are optimized.
    """
    check_detectron2_keys(cfg, "optimizer")
    solver_cfg = cfg.SOLVER
    vibertgrid_cfg = cfg.VIBERTGRID.SOLVER
    text_parameters = _collect_parameters(model, TextEncoder)
    norm_parameters = _collect_parameters(model, nn.modules.batchnorm._BatchNorm)
    assigned_parameters = {*text_parameters, *norm_parameters}
    other_parameters = [
        parameter
        for parameter in model.parameters()
        if parameter.requires_grad and parameter not in assigned_parameters
    ]
    norm_weight_decay = solver_cfg.WEIGHT_DECAY_NORM
    if norm_weight_decay is None:
        norm_weight_decay = solver_cfg.WEIGHT_DECAY

    text_groups = [{"params": text_parameters, "weight_decay": vibertgrid_cfg.TEXT_WEIGHT_DECAY}]
    rest_groups = [
        {"params": other_parameters, "weight_decay": solver_cfg.WEIGHT_DECAY},
        {"params": norm_parameters, "weight_decay": norm_weight_decay},
    ]
    optimizers: dict[str, Optimizer] = {}
    for name, kind, learning_rate, groups in (
        (TEXT, vibertgrid_cfg.TEXT_OPTIMIZER, vibertgrid_cfg.TEXT_LR, text_groups),
        (REST, vibertgrid_cfg.OPTIMIZER, solver_cfg.BASE_LR, rest_groups),
    ):
        named_groups = [group | {OPTIMIZER_NAME_KEY: name} for group in groups if group["params"]]
        if named_groups:
            optimizers[name] = _create_optimizer(cfg, kind, named_groups, learning_rate)
    return JointOptimizer(optimizers)


def _collect_parameters(model: nn.Module, module_class: type[nn.Module]) -> list[nn.Parameter]:
    modules = [module for module in model.modules() if isinstance(module, module_class)]
    return [parameter for module in modules for parameter in module.parameters() if parameter.requires_grad]


def _create_optimizer(cfg: CfgNode, kind: str, groups: list[dict[str, Any]], learning_rate: float) -> Optimizer:
    if kind == "SGD":
        return SGD(groups, learning_rate, momentum=cfg.SOLVER.MOMENTUM, nesterov=cfg.SOLVER.NESTEROV, fused=True)
    vibertgrid_cfg = cfg.VIBERTGRID.SOLVER
    return AdamW(groups, learning_rate, betas=vibertgrid_cfg.BETAS, eps=vibertgrid_cfg.EPSILON, fused=True)


def clip_gradients(parameters: Iterable[nn.Parameter], clip_cfg: CfgNode) -> None:
    """Clip gradients in place.

    Args:
        parameters: The model's parameters.
        clip_cfg: SOLVER.CLIP_GRADIENTS. The types `value` and `norm` act per tensor, as in Detectron2, and
            `full_model` limits the norm over all tensors.
    """
    if clip_cfg.CLIP_TYPE == "value":
        torch.nn.utils.clip_grad_value_(parameters, clip_cfg.CLIP_VALUE)
    elif clip_cfg.CLIP_TYPE == "full_model":
        parameters = list(parameters)
        gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
        total_norm = torch.nn.utils.get_total_norm(gradients, clip_cfg.NORM_TYPE)
        # A CPU can skip the multiplication by 1, but a GPU would have to synchronize for the comparison.
        if not (total_norm.is_cpu and total_norm < clip_cfg.CLIP_VALUE):
            torch.nn.utils.clip_grads_with_norm_(parameters, clip_cfg.CLIP_VALUE, total_norm)
    else:
        for parameter in parameters:
            torch.nn.utils.clip_grad_norm_(parameter, clip_cfg.CLIP_VALUE, clip_cfg.NORM_TYPE)
