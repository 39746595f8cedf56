"""The parent's handle of one worker process: starting it, monitoring its resource usage, and stopping it."""

import os
import pickle
import select
import signal
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass
from multiprocessing import Pipe
from pathlib import Path
from threading import Event
from typing import Any, NamedTuple

from vibertgrid_d2.utils.errors import InputError
from vibertgrid_d2.utils.limits import WorkerLimits
from vibertgrid_d2.utils.worker_main import Message, serialize_message

_POLL_INTERVAL = 0.02  # seconds
# Indices into the fields of /proc/PID/stat that follow the command name; see proc_pid_stat(5).
_USER_TIME_INDEX = 11
_SYSTEM_TIME_INDEX = 12
_RESIDENT_PAGES_INDEX = 21
_MAX_STATUS_BYTES = 4096

# `multiprocessing` would import the user's `__main__` again, and cannot start a child of a daemonic process. The
# package is imported from the parent's location first, because a relative entry of `sys.path` may no longer lead there.
_BOOTSTRAP_CODE = """
import importlib.util, sys
connection, sentinel, preloads, package_file, *sys.path[:] = sys.argv[1:]
spec = importlib.util.spec_from_file_location("vibertgrid_d2", package_file)
sys.modules[spec.name] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules[spec.name])
from vibertgrid_d2.utils.worker_main import serve_tasks
serve_tasks(int(connection), int(sentinel), preloads.split())
"""
_PACKAGE_FILE = Path(__file__).absolute().parents[1] / "__init__.py"


class WorkerError(InputError):
    """A worker process crashed or exceeded a limit."""


class ResourceUsage(NamedTuple):
    """The resource usage of a worker process."""

    cpu_seconds: float  # of the main thread only, so that it does not grow with the size of a thread pool
    resident_bytes: int


@dataclass
class Budget:
    """The limits for computing one item, and the time that has been used so far."""

    limits: WorkerLimits
    initial_cpu_seconds: float
    wall_seconds: float = 0


class WorkerProcess:
    """A Python process that runs `worker_main.serve_tasks`.

    Attributes:
        thread_count: The size of its native thread pools.
    """

    def __init__(self, thread_count: int, preloads: Sequence[str] = ()) -> None:
        """Start the process, without waiting for it.

        Args:
            thread_count: The size of its native thread pools.
            preloads: As for `start_idle_workers`.
        """
        self.thread_count = thread_count
        self._connection, child_connection = Pipe()
        child_sentinel, self._sentinel = Pipe(duplex=False)
        with child_connection, child_sentinel:
            descriptors = (child_connection.fileno(), child_sentinel.fileno())
            arguments = [*map(str, descriptors), " ".join(preloads), str(_PACKAGE_FILE), *_get_module_search_path()]
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _BOOTSTRAP_CODE, *arguments],
                stdout=subprocess.DEVNULL,  # the parent's standard output is reserved for results
                env=_build_environment(thread_count),
                pass_fds=descriptors,
                process_group=0,  # Ctrl-C interrupts only the parent, which then stops a busy worker
            )
        # Both are reused, because the threads of all workers poll them under one interpreter lock.
        self._poller = select.poll()
        self._poller.register(self._connection, select.POLLIN)
        self._status_file = Path(f"/proc/{self._process.pid}/task/{self._process.pid}/stat").open("rb", buffering=0)  # noqa: SIM115

    @property
    def is_alive(self) -> bool:
        """Whether the process is running."""
        return self._process.poll() is None

    def send(self, message: Message, payload: Any = None) -> None:
        """Send a `message` with a picklable `payload`.

        Raises:
            WorkerError: The process has exited.
        """
        data = serialize_message(message, payload)
        try:
            self._connection.send_bytes(data)
        except OSError:
            raise self._build_crash_error() from None

    def receive(self, budget: Budget, cancel_event: Event) -> tuple[Message, Any]:
        """Wait for a message and its payload. After an exception, the process must be stopped.

        Args:
            budget: The limits to enforce. The waiting time is added to it.
            cancel_event: Ends the wait when it is set.

        Raises:
            WorkerError: The process exited or exceeded a limit.
            CancelledError: `cancel_event` is set.
        """
        while not self._poller.poll(1000 * _POLL_INTERVAL):
            if cancel_event.is_set():
                raise CancelledError
            # A clock would also count the time during which the parent is suspended.
            budget.wall_seconds += _POLL_INTERVAL
            self._check_budget(budget)
        try:
            data = self._connection.recv_bytes()
        except (EOFError, OSError):
            raise self._build_crash_error() from None
        return pickle.loads(data)

    def measure_usage(self) -> ResourceUsage:
        """Return the current resource usage, which is zero if the process no longer exists."""
        try:
            status_line = os.pread(self._status_file.fileno(), _MAX_STATUS_BYTES, 0)
        except (OSError, ValueError):  # the latter after `detach`
            return ResourceUsage(0, 0)
        fields = status_line.rpartition(b")")[2].split()
        tick_count = int(fields[_USER_TIME_INDEX]) + int(fields[_SYSTEM_TIME_INDEX])
        return ResourceUsage(
            cpu_seconds=tick_count / os.sysconf("SC_CLK_TCK"),
            resident_bytes=int(fields[_RESIDENT_PAGES_INDEX]) * os.sysconf("SC_PAGE_SIZE"),
        )

    def stop(self) -> None:
        """Kill the process and wait for it."""
        self._process.kill()
        self._process.wait()
        self.detach()

    def detach(self) -> None:
        """Close the descriptors. A fork of the worker's parent can call this without affecting the worker."""
        self._connection.close()
        self._sentinel.close()
        self._status_file.close()
        if self._process.returncode is None:
            self._process.returncode = 0  # `Popen` then neither signals the process nor warns that it is running

    def _check_budget(self, budget: Budget) -> None:
        # The resident size is polled because a resource limit makes allocations fail, and a decoder may then skip an
        # image without an error.
        usage = self.measure_usage()
        limits = budget.limits
        if usage.resident_bytes > limits.memory_bytes:
            raise WorkerError(f"reading exceeds the memory limit of {limits.memory_bytes / 10**6:,.0f} MB")
        if usage.cpu_seconds - budget.initial_cpu_seconds > limits.cpu_timeout:
            raise WorkerError(f"reading exceeds the timeout of {limits.cpu_timeout:g} seconds of CPU time")
        if budget.wall_seconds > limits.wall_timeout:
            raise WorkerError(f"reading exceeds the timeout of {limits.wall_timeout:g} seconds of wall-clock time")

    def _build_crash_error(self) -> WorkerError:
        status = self._process.wait()
        if status >= 0:
            return WorkerError(f"the worker process exited with status {status}")
        cause = "; the system may be out of memory" if -status == signal.SIGKILL else ""
        return WorkerError(f"the worker process crashed with signal {-status} ({signal.strsignal(-status)}){cause}")


def _get_module_search_path() -> list[str]:
    """Return `sys.path` with the working directory last, as it may have changed to a directory of untrusted files."""
    entries = [entry for entry in sys.path if isinstance(entry, str)]
    return sorted(entries, key=lambda entry: not entry)


def _build_environment(thread_count: int) -> dict[str, str]:
    # Without torchrun's variable, `get_core_count` in the worker follows OMP_NUM_THREADS.
    environment = {name: value for name, value in os.environ.items() if name != "TORCHELASTIC_RUN_ID"}
    return environment | {
        "OMP_NUM_THREADS": str(thread_count),
        "RAYON_NUM_THREADS": str(thread_count),  # the pool of `tokenizers`
        "OPENCV_FOR_THREADS_NUM": str(thread_count),
        # Each BLAS thread and each malloc arena reserves address space, which `ulimit -v` counts.
        "OPENBLAS_NUM_THREADS": "1",
        "MKL_NUM_THREADS": "1",
        "MALLOC_ARENA_MAX": "2",
        # By default glibc returns each page image to the kernel, and the next one causes thousands of page faults.
        "MALLOC_MMAP_THRESHOLD_": str(32 * 2**20),
        "MALLOC_TRIM_THRESHOLD_": str(128 * 2**20),
    }
