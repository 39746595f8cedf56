"""Tests of the worker pool: streaming, limits, callbacks and the lifetime of the processes."""

import os
import signal
import subprocess
import sys
from concurrent.futures import CancelledError
from functools import partial
from itertools import islice
from pathlib import Path
from threading import Event

import psutil
import pytest

from tests import worker_tasks
from tests.processes import has_exited, wait_until
from vibertgrid_d2 import InputError
from vibertgrid_d2.utils import env, worker_pool
from vibertgrid_d2.utils.limits import WorkerLimits, check_limit
from vibertgrid_d2.utils.worker_pool import iterate_in_worker
from vibertgrid_d2.utils.worker_process import WorkerError

PROJECT_DIRECTORY = Path(__file__).parents[2]
# No other test uses this count, so these tests do not kill the workers that have loaded the OCR models.
THREAD_COUNT = 99
BUSY_PARENT_SCRIPT = """
import os
from tests import worker_tasks
from vibertgrid_d2.utils.errors import run_command
from vibertgrid_d2.utils.worker_pool import iterate_in_worker

suspended_items = iterate_in_worker(worker_tasks.yield_process_id)
print(next(suspended_items), flush=True)

def report_and_fork(process_id):
    if os.fork() == 0:  # like a data loader process, it inherits the descriptors and outlives the parent
        os.setsid()
        os.read(0, 1)
        os._exit(0)
    print(process_id, flush=True)

busy_items = iterate_in_worker(worker_tasks.notify_and_run_forever, {"callback": report_and_fork})
raise SystemExit(run_command(lambda: next(busy_items)))
"""

iterate_task = partial(iterate_in_worker, thread_count=THREAD_COUNT)


def call_in_worker(*functions, **options):
    return list(iterate_task(partial(worker_tasks.yield_call_results, *functions), **options))


@pytest.fixture
def pipe_path(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    return tmp_path / "pipe"


def test_worker_is_reused_after_completion_error_and_early_close():
    (process_id,) = call_in_worker(os.getpid)
    with pytest.raises(InputError, match="^2 pages exceeds the limit of 1$"):
        call_in_worker(partial(check_limit, 2, 1, "pages"))

    assert process_id != os.getpid()
    assert next(iterate_task(worker_tasks.yield_process_id)) == process_id
    assert call_in_worker(os.getpid) == [process_id]


def test_idle_worker_that_was_killed_is_replaced():
    (process_id,) = call_in_worker(os.getpid)
    os.kill(process_id, signal.SIGKILL)
    wait_until(lambda: has_exited(process_id))

    assert call_in_worker(os.getpid) != [process_id]


def test_items_are_computed_only_on_request():
    requested_indices = []
    items = iterate_task(worker_tasks.yield_callback_results, {"callback": requested_indices.append})

    list(islice(items, 3))
    items.close()

    assert requested_indices == [0, 1, 2]


def test_worker_uses_the_current_working_directory(tmp_path, monkeypatch):
    call_in_worker(os.getpid)
    monkeypatch.chdir(tmp_path)
    assert call_in_worker(Path.cwd) == [tmp_path]

    tmp_path.rmdir()
    assert call_in_worker(Path.cwd) == [Path("/")]


def test_unexpected_exception_keeps_its_type_and_traceback():
    with pytest.raises(ZeroDivisionError) as exception_info:
        call_in_worker(partial(divmod, 1, 0))
    assert "yield_call_results" in exception_info.value.__notes__[0]

    with pytest.raises(RuntimeError, match=r"UnpicklableError\('a b'\)"):
        call_in_worker(worker_tasks.raise_unpicklable_error)


def test_callback_exception_propagates_unchanged():
    original_error = worker_tasks.UnpicklableError("a", "b")

    def raise_error(index):
        raise original_error

    with pytest.raises(worker_tasks.UnpicklableError) as exception_info:
        next(iterate_task(worker_tasks.yield_callback_results, {"callback": raise_error}))

    assert exception_info.value is original_error


@pytest.mark.parametrize(
    ("function", "worker_limits", "expected_message"),
    [
        (worker_tasks.dereference_null_pointer, None, r"crashed with signal 11 \(Segmentation fault\)"),
        (partial(os._exit, 3), None, "exited with status 3"),
        (partial(bytes, 2**60), None, "out of memory"),
        (worker_tasks.run_forever_with_gil, WorkerLimits(cpu_timeout=0.1), "timeout of 0.1 seconds of CPU time"),
    ],
)
def test_failed_worker_raises_and_is_replaced(function, worker_limits, expected_message):
    (process_id,) = call_in_worker(os.getpid)

    with pytest.raises(WorkerError, match=expected_message):
        call_in_worker(function, worker_limits=worker_limits)

    assert not psutil.pid_exists(process_id)
    assert call_in_worker(os.getpid) != [process_id]


def test_blocked_worker_exceeds_wall_timeout(pipe_path):
    with pytest.raises(WorkerError, match="timeout of 0.1 seconds of wall-clock time"):
        call_in_worker(pipe_path.read_bytes, worker_limits=WorkerLimits(wall_timeout=0.1))


def test_worker_exceeds_memory_limit(pipe_path):
    allocate = partial(worker_tasks.allocate_and_block, 100_000_000, pipe_path)

    with pytest.raises(WorkerError, match="memory limit of 90 MB"):
        call_in_worker(allocate, worker_limits=WorkerLimits(memory_bytes=90_000_000))


def test_worker_that_retains_much_memory_is_not_reused():
    (process_id,) = call_in_worker(os.getpid)
    resident_bytes = psutil.Process(process_id).memory_info().rss

    call_in_worker(os.getpid, worker_limits=WorkerLimits(memory_bytes=2 * resident_bytes))

    assert not psutil.pid_exists(process_id)


def test_cpu_timeout_applies_to_each_item():
    call_in_worker(os.getpid)  # excludes the start of the process
    functions = [partial(worker_tasks.spend_cpu_time, 0.05)] * 12

    assert len(call_in_worker(*functions, worker_limits=WorkerLimits(cpu_timeout=0.4))) == 12


def test_callback_time_does_not_count_toward_cpu_timeout():
    call_in_worker(os.getpid)

    def spend_cpu_time(index):
        worker_tasks.spend_cpu_time(0.3)
        return index

    callbacks = {"callback": spend_cpu_time}
    items = iterate_task(worker_tasks.yield_callback_results, callbacks, worker_limits=WorkerLimits(cpu_timeout=0.1))

    assert next(items) == 0


def test_cancellation_kills_a_busy_worker():
    cancel_event = Event()
    process_ids = []

    def record_and_cancel(process_id):
        process_ids.append(process_id)
        cancel_event.set()

    callbacks = {"callback": record_and_cancel}
    with pytest.raises(CancelledError):
        next(iterate_task(worker_tasks.notify_and_run_forever, callbacks, cancel_event=cancel_event))

    assert not psutil.pid_exists(process_ids[0])


@pytest.mark.parametrize("supports_workers", [True, False])
def test_cancellation_between_items_ends_the_task(monkeypatch, supports_workers):
    monkeypatch.setattr(worker_pool, "_SUPPORTS_WORKERS", supports_workers)
    cancel_event = Event()
    items = iterate_task(worker_tasks.yield_process_id, cancel_event=cancel_event)
    is_in_process = next(items) == os.getpid()

    cancel_event.set()

    assert is_in_process != supports_workers
    with pytest.raises(CancelledError):
        next(items)


@pytest.mark.parametrize(("signal_number", "expected_status"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_workers_exit_silently_with_their_parent(signal_number, expected_status):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    # A test runner in the background would pass on an ignored SIGINT.
    script = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)" + BUSY_PARENT_SCRIPT
    with subprocess.Popen([sys.executable, "-c", script], cwd=PROJECT_DIRECTORY, process_group=0, **pipes) as parent:
        try:
            suspended_id = int(parent.stdout.readline())
            busy_id = int(parent.stdout.readline())
            initial_cpu_time = psutil.Process(busy_id).cpu_times().user
            wait_until(lambda: psutil.Process(busy_id).cpu_times().user > initial_cpu_time + 0.05)

            os.killpg(parent.pid, signal_number)

            wait_until(lambda: has_exited(suspended_id) and has_exited(busy_id))
            assert parent.communicate() == (b"", b"")
            assert parent.returncode == expected_status
        finally:
            parent.kill()


@pytest.mark.parametrize(
    ("variables", "expected_count"),
    [
        ({}, 16),
        ({"OMP_NUM_THREADS": "3"}, 3),
        ({"OMP_NUM_THREADS": "4,2"}, 16),
        ({"TORCHELASTIC_RUN_ID": "a", "LOCAL_WORLD_SIZE": "4", "OMP_NUM_THREADS": "1"}, 4),
        ({"TORCHELASTIC_RUN_ID": "a", "LOCAL_WORLD_SIZE": "32"}, 1),
    ],
)
def test_core_count_follows_the_environment(monkeypatch, variables, expected_count):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16))
    monkeypatch.setattr(os, "environ", variables)
    monkeypatch.setattr(env, "_read_cpu_quota", lambda: None)

    assert env.get_core_count() == expected_count


@pytest.mark.parametrize(("content", "expected_count"), [("250000 100000\n", 3), ("max 100000\n", 16), (None, 16)])
def test_core_count_follows_the_container_quota(monkeypatch, tmp_path, content, expected_count):
    if content:
        (tmp_path / "cpu.max").write_text(content)
    monkeypatch.setattr(env, "_CPU_QUOTA_FILE", tmp_path / "cpu.max")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16))
    monkeypatch.setattr(os, "environ", {})

    assert env.get_core_count() == expected_count


def test_worker_under_torchrun_uses_only_its_share_of_the_cores(monkeypatch):
    monkeypatch.setenv("TORCHELASTIC_RUN_ID", "a")
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "1")
    worker_pool.stop_workers()

    core_counts = list(iterate_in_worker(partial(worker_tasks.yield_call_results, env.get_core_count), thread_count=1))

    worker_pool.stop_workers()
    assert core_counts == [1]
