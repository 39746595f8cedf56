"""The runtime environment: font paths, cores and memory settings. Importable before torch."""

import gc
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

_KERNEL_CACHE_CAPACITY = 192
_CPU_QUOTA_FILE = Path("/sys/fs/cgroup/cpu.max")  # of a container, with cgroup v2


def get_font_path(name: str) -> Path:
    """Return the path of a free font that is bundled with Matplotlib, without the slow import of Matplotlib.

    Args:
        name: The font's file name without `.ttf`, such as `DejaVuSans`.
    """
    module_spec = find_spec("matplotlib")
    assert module_spec is not None
    assert module_spec.origin is not None
    return Path(module_spec.origin).parent / "mpl-data" / "fonts" / "ttf" / f"{name}.ttf"


def get_core_count() -> int:
    """Return the number of cores that this process and its workers may use.

    The ranks that torchrun starts on a machine divide its cores equally. Otherwise `OMP_NUM_THREADS` limits the count.
    A container's CPU quota limits it in both cases.
    """
    core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    core_count = min(core_count, _read_cpu_quota() or core_count)
    if "TORCHELASTIC_RUN_ID" in os.environ:
        return max(core_count // int(os.environ.get("LOCAL_WORLD_SIZE", 1)), 1)
    thread_limit = os.environ.get("OMP_NUM_THREADS", "")
    if thread_limit.isdecimal() and int(thread_limit) > 0:
        return min(int(thread_limit), core_count)
    return core_count


def _read_cpu_quota() -> int | None:
    """Return the quota in cores, rounded up, or None if there is none."""
    try:
        quota, period = map(int, _CPU_QUOTA_FILE.read_bytes().split())
    except (OSError, ValueError):  # an unlimited quota is `max`
        return None
    return math.ceil(quota / period)


@contextmanager
def suspend_garbage_collection() -> Iterator[None]:
    """Disable the cyclic garbage collector while a process starts, and then exempt all existing objects from it.

    Modules and models live until exit, so traversing them is wasted time, also during the interpreter's shutdown.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        if was_enabled:
            gc.enable()


def limit_thread_spinning() -> None:
    """Make the idle threads of OpenMP and OpenBLAS sleep within a millisecond. Call it before importing NumPy.

    By default they spin for up to 200 ms, even after an import, on cores that the workers need.
    """
    os.environ.setdefault("KMP_BLOCKTIME", "1")  # milliseconds
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")  # the base-2 logarithm of a cycle count


def configure_training_memory() -> None:
    """Enable transparent huge pages in torch, which halves the page fault time of a CPU training step."""
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")


def configure_inference_memory() -> None:
    """Limit the kernel caches of oneDNN and torch.

    Each holds 1,024 kernels by default. With varying page sizes, that many fragment the heap and memory usage grows.
    """
    for variable_name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(variable_name, str(_KERNEL_CACHE_CAPACITY))
