"""Latency measurement."""

import time
from collections.abc import Callable, Mapping, Sequence
from statistics import median
from typing import Any

import torch

_DELAY_SECONDS = 0.25  # OpenMP's idle threads spin for up to 200 ms, on the cores that the next implementation needs


def measure_latencies(
    calls_by_input: Sequence[Mapping[str, Callable[[], Any]]], device: torch.device
) -> dict[str, list[float]]:
    """Time several implementations on the same inputs.

    The implementations are interleaved, so that drift in machine speed affects them equally. Only the first input has
    a warm-up run.

    Args:
        calls_by_input: For each input, a call without arguments for each implementation name.
        device: The device to synchronize after each call.

    Returns:
        For each implementation name, the latency on each input in milliseconds.
    """
    for call in calls_by_input[0].values():
        _time_call(call, device)
    latencies: dict[str, list[float]] = {name: [] for name in calls_by_input[0]}
    for calls in calls_by_input:
        for name, call in calls.items():
            time.sleep(_DELAY_SECONDS if len(calls) > 1 else 0)
            latencies[name].append(_time_call(call, device))
    return latencies


def measure_median_latency(calls: Sequence[Callable[[], Any]], device: torch.device) -> float:
    """Return the median latency of one implementation in milliseconds. Only the first call has a warm-up run.

    Args:
        calls: One call without arguments for each input.
        device: The device to synchronize after each call.
    """
    _time_call(calls[0], device)
    return median(_time_call(call, device) for call in calls)


def _time_call(call: Callable[[], Any], device: torch.device) -> float:
    start_time = time.perf_counter()
    call()
    if device.type == "cuda":
        torch.cuda.synchronize()
    return 1000 * (time.perf_counter() - start_time)
