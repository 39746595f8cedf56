"""Launching one process per device."""

import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from detectron2.config import CfgNode
from detectron2.engine import launch as launch_on_gpus
from detectron2.utils import comm

from vibertgrid_d2.data.build import get_rank_core_count, get_worker_count
from vibertgrid_d2.utils.env import configure_training_memory
from vibertgrid_d2.utils.errors import USER_ERRORS, InputError

_TIMEOUT = timedelta(hours=12)  # the other ranks wait while the first one runs OCR on a new dataset
_MAX_MESSAGE_LENGTH = 2000  # nothing reads the error queue until the workers exit, so its pipe must not fill


def launch(
    main_func: Callable[..., Any],
    num_gpus_per_machine: int,
    num_machines: int = 1,
    machine_rank: int = 0,
    dist_url: str = "auto",
    args: tuple[Any, ...] = (),
    device: str = "cuda",
) -> None:
    """Run a function in each process of a distributed job, like `detectron2.engine.launch`.

    Unlike that of Detectron2 0.6, it also launches CPU processes. It re-raises a worker's user error in the caller.

    Args:
        main_func: The function to run. It must be picklable.
        num_gpus_per_machine: Number of processes per machine.
        num_machines: Number of machines.
        machine_rank: Index of this machine.
        dist_url: tcp://HOST:PORT of machine 0, or `auto` for a free port on a single machine.
        args: The arguments of `main_func`.
        device: MODEL.DEVICE. `cpu` selects the gloo backend.
    """
    if num_gpus_per_machine < 1:
        raise InputError(f"--num-gpus is {num_gpus_per_machine}, but must be at least 1")
    if not 0 <= machine_rank < num_machines:
        raise InputError(f"--machine-rank is {machine_rank}, but must be from 0 to --num-machines - 1")
    if num_machines > 1 and dist_url == "auto":
        raise InputError("several machines need --dist-url tcp://HOST:PORT, with the host of machine 0")
    configure_training_memory()
    if num_gpus_per_machine * num_machines == 1:
        _run_main(main_func, args)
        return

    error_queue = mp.get_context("spawn").SimpleQueue()
    worker_args = (main_func, args, error_queue)
    try:
        if device == "cpu":
            dist_url = _find_free_url() if dist_url == "auto" else dist_url
            process_args = (worker_args, num_gpus_per_machine, num_machines, machine_rank, dist_url)
            mp.spawn(_run_cpu_worker, process_args, nprocs=num_gpus_per_machine)
        else:
            launch_on_gpus(
                _run_worker, num_gpus_per_machine, num_machines, machine_rank, dist_url, worker_args, _TIMEOUT
            )
    except mp.ProcessRaisedException as error:
        if error_queue.empty():
            raise
        raise error_queue.get() from error
    except mp.ProcessExitedException as error:
        raise ChildProcessError(f"{error}; restart with --resume") from error


@contextmanager
def limit_torch_threads(cfg: CfgNode) -> Iterator[None]:
    """Limit torch's threads to the cores that the other ranks and the loader processes of `cfg` do not use."""
    previous_count = torch.get_num_threads()
    torch.set_num_threads(min(previous_count, get_rank_core_count() - get_worker_count(cfg)))
    try:
        yield
    finally:
        torch.set_num_threads(previous_count)


def _run_main(main_func: Callable[..., Any], args: tuple[Any, ...]) -> None:
    try:
        main_func(*args)
    except torch.cuda.OutOfMemoryError as error:
        raise InputError(
            "the GPU is out of memory; set VIBERTGRID.SOLVER.IMS_PER_PASS or VIBERTGRID.INPUT.PAGES_PER_BATCH to a "
            "small page count, such as 2 or 1"
        ) from error


def _run_worker(main_func: Callable[..., Any], args: tuple[Any, ...], error_queue: Any) -> None:
    """Run `main_func`, and send a user error to the parent, which otherwise receives only the traceback text."""
    try:
        _run_main(main_func, args)
    except USER_ERRORS as error:
        # A subclass from a library may not be picklable.
        error_class = next(base for base in USER_ERRORS if isinstance(error, base))
        error_queue.put(error_class(str(error)[:_MAX_MESSAGE_LENGTH]))
        raise
    except RuntimeError as error:
        if "by peer" in str(error):  # gloo has no exception class for a closed connection
            error_queue.put(ConnectionError("another process of this run has exited; restart with --resume"))
        raise


def _run_cpu_worker(
    local_rank: int,
    worker_args: tuple[Any, ...],
    process_count: int,
    machine_count: int,
    machine_rank: int,
    dist_url: str,
) -> None:
    torch.set_num_threads(max(torch.get_num_threads() // process_count, 1))
    rank = machine_rank * process_count + local_rank
    dist.init_process_group("gloo", dist_url, _TIMEOUT, world_size=process_count * machine_count, rank=rank)
    comm._LOCAL_PROCESS_GROUP, _ = dist.new_subgroups(process_count)
    _run_worker(*worker_args)
    comm.synchronize()
    dist.destroy_process_group()


def _find_free_url() -> str:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return f"tcp://127.0.0.1:{listener.getsockname()[1]}"
