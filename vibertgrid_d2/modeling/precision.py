"""Contexts that set the floating-point precision of the network, and restore torch's settings afterwards."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from threading import RLock
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import register_multi_grad_hook


class _Tf32Switch:
    """Disables TF32 while any thread needs float32. torch's settings belong to the process, not to a thread."""

    def __init__(self) -> None:
        self._lock = RLock()
        self._user_count = 0
        self._restore_stack = ExitStack()

    @contextmanager
    def disable_tf32(self) -> Iterator[None]:
        with self._lock:
            if not self._user_count:
                self._restore_stack = _select_ieee_precision()
            self._user_count += 1
        try:
            yield
        finally:
            with self._lock:
                self._user_count -= 1
                if not self._user_count:
                    self._restore_stack.close()


def _select_ieee_precision() -> ExitStack:
    """Change torch's settings, and return the stack that restores them."""
    stack = ExitStack()
    cudnn: Any = torch.backends.cudnn
    mkldnn: Any = torch.backends.mkldnn
    backends: list[Any] = [torch.backends.cuda.matmul, cudnn.conv, cudnn.rnn, mkldnn.matmul]
    for backend in backends:
        stack.callback(setattr, backend, "fp32_precision", backend.fp32_precision)
    # The older settings must agree, or reading them raises. They already do not if the caller uses the newer ones.
    with suppress(RuntimeError):
        stack.callback(setattr, cudnn, "allow_tf32", cudnn.allow_tf32)
        cudnn.allow_tf32 = False
    with suppress(RuntimeError):
        stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        torch.set_float32_matmul_precision("highest")
    for backend in backends:
        backend.fp32_precision = "ieee"
    return stack


_tf32_switch = _Tf32Switch()


@contextmanager
def use_precision(dtype: torch.dtype, device: torch.device) -> Iterator[None]:
    """Compute in `dtype` on `device`: a 16-bit dtype through autocast, and float32 without TF32."""
    is_float32 = dtype == torch.float32
    # The cache would reuse weights that were cast with gradients disabled, so they would get no gradient.
    autocast = torch.autocast(_get_autocast_device_type(device), dtype, enabled=not is_float32, cache_enabled=False)
    with autocast, _tf32_switch.disable_tf32() if is_float32 else nullcontext():
        yield


def disable_tf32_in_backward(losses: Iterable[Tensor]) -> None:
    """Disable TF32 for the duration of each backward pass from `losses`, whichever training loop starts it."""

    def handle_first_gradient(_gradient: Any) -> None:
        stack = ExitStack()  # if the pass fails, its release exits the context
        stack.enter_context(_tf32_switch.disable_tf32())
        torch.autograd.Variable._execution_engine.queue_callback(stack.close)

    register_multi_grad_hook(list(losses), handle_first_gradient, mode="any")


def disable_autocast(device: torch.device) -> torch.autocast:
    """Return a context without autocast on `device`."""
    return torch.autocast(_get_autocast_device_type(device), enabled=False)


def _get_autocast_device_type(device: torch.device) -> str:
    """Return the `torch.autocast` device type for `device`. For `meta`, which has none, it is one without effect."""
    return device.type if torch.amp.is_autocast_available(device.type) else "cpu"
