"""Measurement of the time and memory of a CLI command."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from threading import Event
from typing import Any, NamedTuple

import psutil

_POLL_INTERVAL = 0.25  # seconds
_LOG_TAIL_LENGTH = 2000  # characters


class CommandResult(NamedTuple):
    """The measurements of one run."""

    elapsed_seconds: float
    cpu_seconds: float  # of the process tree
    memory_samples: list[float]  # resident memory of the process tree in GB, at each poll
    log: str


def run_command(
    *arguments: Any,
    sample_memory: bool = True,
    checkout: Path | None = None,
    variables: Mapping[str, str] | None = None,
) -> CommandResult:
    """Run a `vibertgrid` command, and exit if it fails.

    Args:
        *arguments: The subcommand and its arguments, which are converted to strings.
        sample_memory: Whether to poll the memory usage, which costs a little CPU time.
        checkout: Another version of this project to run.
        variables: Additional environment variables.
    """
    command = [sys.executable, "-P", "-m", "vibertgrid_d2", *map(str, arguments)]
    # pip compiles the modules that it installs, so an ordinary installation does not compile them on every start.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    environment |= variables or {}
    if checkout:
        environment["PYTHONPATH"] = str(checkout.resolve())
    exit_event = Event()
    with tempfile.TemporaryFile("w+") as log_file, ThreadPoolExecutor(1) as executor:
        initial_cpu_seconds = _get_children_cpu_seconds()
        start_time = time.perf_counter()
        with subprocess.Popen(command, stdout=log_file, stderr=log_file, env=environment) as process:
            samples_future = executor.submit(_sample_memory, process.pid, exit_event) if sample_memory else None
            try:
                process.wait()
                elapsed_seconds = time.perf_counter() - start_time
            finally:
                exit_event.set()
        log_file.seek(0)
        log = log_file.read()
    if process.returncode != 0:
        sys.exit(f"{' '.join(command)} failed:\n{log[-_LOG_TAIL_LENGTH:]}")
    cpu_seconds = _get_children_cpu_seconds() - initial_cpu_seconds
    return CommandResult(elapsed_seconds, cpu_seconds, samples_future.result() if samples_future else [], log)


def _get_children_cpu_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


def _sample_memory(process_id: int, exit_event: Event) -> list[float]:
    samples = []
    while not exit_event.wait(_POLL_INTERVAL):
        with suppress(psutil.NoSuchProcess):
            samples.append(_measure_resident_gigabytes(psutil.Process(process_id)))
    return samples


def _measure_resident_gigabytes(root_process: psutil.Process) -> float:
    processes = [root_process, *root_process.children(recursive=True)]
    return sum(process.memory_info().rss for process in processes) / 1e9
