"""Creation of onnxruntime sessions. The library is imported on first use, because most workers never need it."""

import logging
import os
import sys
from contextlib import redirect_stdout, suppress
from functools import cache
from pathlib import Path
from socket import gethostname
from typing import Any
from urllib.parse import quote

from vibertgrid_d2.utils.file_io import get_cache_directory

logger = logging.getLogger(__name__)

_CUDA_PROVIDER = "CUDAExecutionProvider"
_CUDA_OPTIONS = {
    "cudnn_conv_algo_search": "HEURISTIC",  # the default benchmarks all algorithms for every new input shape
    "use_tf32": 0,
    # Other workers, and the network, need the GPU's memory too.
    "gpu_mem_limit": 2**31,
    "arena_extend_strategy": "kSameAsRequested",
    "cudnn_conv_use_max_workspace": 0,
}
_MAX_PROCESSES_PER_GPU = 4  # each has its own CUDA context


def create_cpu_session(model: Path | bytes, thread_count: int, approximate_gelu: bool = False) -> Any:
    """Return an `InferenceSession` on the CPU.

    Args:
        model: The path or content of an ONNX file.
        thread_count: The number of threads of one run, including the calling thread.
        approximate_gelu: Whether to use the faster tanh approximation of GELU.
    """
    import onnxruntime

    options = _create_options(thread_count)
    options.add_session_config_entry("optimization.enable_gelu_approximation", str(int(approximate_gelu)))
    # The fused SkipLayerNormalization is several times slower than the two operators that it replaces.
    return onnxruntime.InferenceSession(
        model, options, ["CPUExecutionProvider"], disabled_optimizers=["SkipLayerNormFusion"]
    )


def create_cuda_session(model: Path | bytes, device: str) -> Any | None:
    """Return an `InferenceSession` on a GPU.

    Args:
        model: The path or content of an ONNX file.
        device: A result of `resolve_device`. `cuda` without an index is the GPU of torchrun's `LOCAL_RANK`.

    Returns:
        None if `device` is `cpu`, if CUDA cannot be initialized, or if too many other processes use the GPU.
    """
    if device == "cpu":
        return None
    import onnxruntime

    explicit_index = device.partition(":")[2]
    # A scheduler may show each rank only its own GPU, which then has the index 0.
    indices = [explicit_index] if explicit_index else [os.environ.get("LOCAL_RANK", "0"), "0"]
    for index in dict.fromkeys(indices):
        if _acquire_gpu_slot(index) is None:
            return None
        providers = [(_CUDA_PROVIDER, {"device_id": int(index)} | _CUDA_OPTIONS)]
        # Both calls print to standard output, which is reserved for results. The exceptions have no common base class.
        with redirect_stdout(sys.stderr), suppress(Exception):
            onnxruntime.preload_dlls()
            session = onnxruntime.InferenceSession(model, _create_options(1), providers, enable_fallback=False)
            if _CUDA_PROVIDER in session.get_providers():  # without CUDA's libraries, it falls back to the CPU
                return session
    logger.warning("onnxruntime cannot use the device %s; the CPU is used instead", device)
    return None


def resolve_device(device: str) -> str:
    """Return `cpu`, `cuda` or `cuda:INDEX`, according to the providers of the installed onnxruntime.

    Args:
        device: A torch device name, or empty to use CUDA if it is available.
    """
    device = device or "cuda"
    if not device.startswith("cuda") or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return "cpu"
    import onnxruntime

    return device if _CUDA_PROVIDER in onnxruntime.get_available_providers() else "cpu"


def _create_options(thread_count: int) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count
    # Several graphs run alternately, so the spinning threads of one would take cores from the next.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # New threads also spin, by default for about 40 ms, which would delay a worker that is starting.
    options.add_session_config_entry("session.intra_op.spin_duration_us", "1000")
    options.enable_mem_pattern = False  # it would cache an allocation plan for every input shape
    options.log_severity_level = 3  # errors only
    return options


@cache
def _acquire_gpu_slot(index: str) -> object | None:
    """Return a file lock that this process holds until it exits, or None if other processes hold all of them."""
    from filelock import FileLock

    # `index` is relative to CUDA_VISIBLE_DEVICES.
    visible_devices = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    gpu_name = quote(visible_devices[int(index) % len(visible_devices)] or index, safe="")
    for slot in range(_MAX_PROCESSES_PER_GPU):
        lock = FileLock(get_cache_directory() / f"gpu-{gethostname()}-{gpu_name}-{slot}.lock", thread_local=False)
        with suppress(OSError):  # includes the `Timeout` for a lock that is held
            lock.acquire(blocking=False)
            return lock
    return None
