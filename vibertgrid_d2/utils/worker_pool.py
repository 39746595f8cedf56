"""The process-wide pool of worker processes, which isolates the caller from crashes, hangs and memory exhaustion.

A worker runs one task at a time. Workers start on demand, and idle ones are reused by any later task.
"""

import atexit
import os
import sys
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import closing
from pathlib import Path
from threading import Event, RLock
from typing import Any

from vibertgrid_d2.utils import env, limits
from vibertgrid_d2.utils.errors import InputError
from vibertgrid_d2.utils.limits import WorkerLimits
from vibertgrid_d2.utils.worker_main import CallbackError, Message
from vibertgrid_d2.utils.worker_process import Budget, WorkerError, WorkerProcess

Callbacks = Mapping[str, Callable[..., Any]]

_SUPPORTS_WORKERS = sys.platform == "linux"  # monitoring reads /proc
_EXTRA_IDLE_CAPACITY = 3  # beyond one worker per core; the HTTP service runs more documents than that
# A worker that retains more than this fraction of the memory limit is replaced, so the next task does not inherit it.
_MAX_RETAINED_MEMORY_FRACTION = 0.3

# These need no lock, as each operation on them is atomic. A lock could deadlock when a generator is finalized.
_workers: set[WorkerProcess] = set()
_idle_workers_by_thread_count: defaultdict[int, deque[WorkerProcess]] = defaultdict(deque)
_in_process_lock = RLock()


def iterate_in_worker[T](
    task: Callable[..., Generator[T]],
    callbacks: Callbacks | None = None,
    *,
    thread_count: int | None = None,
    cancel_event: Event | None = None,
    worker_limits: WorkerLimits | None = None,
) -> Generator[T]:
    """Run a generator function in a worker process, in the caller's working directory. This is thread-safe.

    Each item is computed only when it is requested. An exception of the task is raised in the caller. On systems other
    than Linux, the task runs in the calling process, without limits.

    Args:
        task: A picklable generator function with picklable items.
        callbacks: Keyword arguments for `task`. Each is a function that runs in the calling thread when the task calls
            it, and whose time does not count toward the timeouts. Only its arguments and its result are pickled.
        thread_count: The size of the worker's native thread pools. Defaults to `env.get_core_count()`.
        cancel_event: Stops the task when it is set, even during an item.
        worker_limits: The limits for each item. Defaults to `limits.WORKER_LIMITS`.

    Raises:
        WorkerError: The worker crashed or exceeded a limit.
        CancelledError: `cancel_event` is set.
    """
    callbacks = callbacks or {}
    cancel_event = cancel_event or Event()
    worker_limits = worker_limits or limits.WORKER_LIMITS
    if not _SUPPORTS_WORKERS:
        yield from _iterate_in_process(task(**callbacks), cancel_event)
        return

    worker = _acquire_worker(thread_count or env.get_core_count())
    is_reusable = False
    try:
        worker.send(Message.START, (task, list(callbacks), _get_working_directory()))
        while True:
            message, payload = _receive_reply(worker, callbacks, worker_limits, cancel_event)
            if message is not Message.VALUE:
                is_reusable = not isinstance(payload, MemoryError)
                break
            try:
                yield payload
                if cancel_event.is_set():
                    raise CancelledError
            except (GeneratorExit, CancelledError):
                is_reusable = _close_task(worker)
                raise
            worker.send(Message.NEXT)
    finally:
        _release_worker(worker, is_reusable, worker_limits)
    if isinstance(payload, MemoryError):
        raise WorkerError("the worker process is out of memory") from payload
    if message is Message.ERROR:
        raise payload


def supports_workers() -> bool:
    """Return whether tasks run in worker processes. Otherwise they run in the calling process, one at a time."""
    return _SUPPORTS_WORKERS


def start_idle_workers(preloads: Sequence[str], thread_count: int, worker_count: int = 1) -> None:
    """Start workers in the background, so that the next tasks do not wait for their imports.

    Args:
        preloads: The names of modules to import, and `module:function` for each function to call.
        thread_count: As for `iterate_in_worker`.
        worker_count: The number of idle workers to have afterward, including those that already exist.
    """
    idle_workers = _idle_workers_by_thread_count[thread_count]
    if _SUPPORTS_WORKERS:
        idle_workers.extend(_start_worker(thread_count, preloads) for _ in range(worker_count - len(idle_workers)))


def stop_idle_workers(kept_count: int) -> None:
    """Stop idle workers to release their memory, except `kept_count` of each thread count."""
    for idle_workers in list(_idle_workers_by_thread_count.values()):
        while len(idle_workers) > kept_count:
            _stop_worker(idle_workers.popleft())


def stop_workers() -> None:
    """Stop all workers. Later tasks start new ones."""
    _idle_workers_by_thread_count.clear()
    for worker in list(_workers):
        _stop_worker(worker)


def _receive_reply(
    worker: WorkerProcess, callbacks: Callbacks, worker_limits: WorkerLimits, cancel_event: Event
) -> tuple[Message, Any]:
    """Run the callbacks that the worker requests, until it sends an item, an exception or the end of the task."""
    budget = Budget(worker_limits, initial_cpu_seconds=worker.measure_usage().cpu_seconds)
    callback_error = None
    while True:
        message, payload = worker.receive(budget, cancel_event)
        if message is not Message.CALL:
            break
        callback_name, arguments = payload
        try:
            result = callbacks[callback_name](*arguments)
        except Exception as error:
            callback_error = error
            substitute = InputError(str(error)) if isinstance(error, InputError) else CallbackError(repr(error))
            worker.send(Message.ERROR, substitute)
        else:
            worker.send(Message.VALUE, result)
    if isinstance(payload, CallbackError):
        return message, callback_error
    if message is Message.ERROR and callback_error:
        payload.__cause__ = callback_error
    return message, payload


def _close_task(worker: WorkerProcess) -> bool:
    """Discard the worker's unfinished task, and return whether that succeeded."""
    if not worker.is_alive:  # as when the interpreter finalizes a generator on exit, and can no longer pickle
        return False
    try:
        worker.send(Message.CLOSE)
    except WorkerError:
        return False
    return True


def _iterate_in_process[T](items: Generator[T], cancel_event: Event) -> Generator[T]:
    with closing(items):
        while not cancel_event.is_set():
            with _in_process_lock:  # PDFium is not thread-safe
                try:
                    item = next(items)
                except StopIteration:
                    return
            yield item
    raise CancelledError


def _get_working_directory() -> str:
    try:
        return str(Path.cwd())
    except FileNotFoundError:  # it has been deleted
        return ""


def _acquire_worker(thread_count: int) -> WorkerProcess:
    while True:
        try:
            worker = _idle_workers_by_thread_count[thread_count].pop()
        except IndexError:
            return _start_worker(thread_count)
        if worker.is_alive:
            return worker
        _stop_worker(worker)


def _release_worker(worker: WorkerProcess, is_reusable: bool, worker_limits: WorkerLimits) -> None:
    idle_workers = _idle_workers_by_thread_count[worker.thread_count]
    has_capacity = len(idle_workers) < env.get_core_count() // worker.thread_count + _EXTRA_IDLE_CAPACITY
    max_retained_bytes = _MAX_RETAINED_MEMORY_FRACTION * worker_limits.memory_bytes
    if is_reusable and has_capacity and worker.measure_usage().resident_bytes <= max_retained_bytes:
        idle_workers.append(worker)
    else:
        _stop_worker(worker)


def _start_worker(thread_count: int, preloads: Sequence[str] = ()) -> WorkerProcess:
    worker = WorkerProcess(thread_count, preloads)
    _workers.add(worker)
    return worker


def _stop_worker(worker: WorkerProcess) -> None:
    _workers.discard(worker)
    worker.stop()


def _detach_inherited_workers() -> None:
    """Keep a forked process from using its parent's workers, or from keeping them alive after the parent exits."""
    _idle_workers_by_thread_count.clear()
    while _workers:
        _workers.pop().detach()


if _SUPPORTS_WORKERS:
    atexit.register(stop_workers)
    os.register_at_fork(after_in_child=_detach_inherited_workers)
