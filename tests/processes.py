"""Helpers for tests that run the CLI in a separate process."""

import multiprocessing
import socket
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

CLI_COMMAND = [sys.executable, "-m", "vibertgrid_d2"]

_POLL_INTERVAL = 0.002  # seconds
_FORKSERVER_CONTEXT = multiprocessing.get_context("forkserver")
_FORKSERVER_CONTEXT.set_forkserver_preload(
    ["vibertgrid_d2.engine.defaults", "transformers.models.bert.modeling_bert", "torch._dynamo"]
)


def start_forked_cli(arguments):
    """Start the CLI from a fork server that has already imported torch, which saves seconds per process."""
    argv = [str(argument) for argument in arguments]
    process = _FORKSERVER_CONTEXT.Process(target=_run_cli, args=(argv,))
    process.start()
    return process


def _run_cli(argv):
    from vibertgrid_d2.cli import main

    sys.exit(main(argv))


def wait_until(condition, timeout=120):
    """Poll `condition` until it returns a true value, and fail after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"condition is still false after the timeout of {timeout} seconds"
        time.sleep(_POLL_INTERVAL)


def has_exited(process_id):
    """Return whether a process has exited, even if its parent has not waited for it."""
    try:
        return psutil.Process(process_id).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def find_reader_process(pipe_path):
    """Wait until a child of this process has opened the named pipe at `pipe_path`, and return that child."""
    reader_processes = []

    def collect_reader_processes():
        for child in psutil.Process().children():
            with suppress(OSError):  # the child may close a file or exit at any time
                if pipe_path in map(Path.readlink, Path(f"/proc/{child.pid}/fd").iterdir()):
                    reader_processes.append(child)
        return reader_processes

    wait_until(collect_reader_processes)
    return reader_processes[0]


def find_free_port():
    """Return a TCP port that is unused on the loopback interface."""
    with socket.socket() as probe_socket:
        probe_socket.bind(("127.0.0.1", 0))
        _, port = probe_socket.getsockname()
        return port
