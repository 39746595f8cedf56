"""The main loop of a worker process, and the messages that it exchanges with its parent.

The two processes alternate: the worker computes only between a request and its reply, while the parent monitors it.
"""

import os
import pickle
import pkgutil
import select
import signal
import traceback
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from enum import Enum, auto
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from vibertgrid_d2.utils import env
from vibertgrid_d2.utils.errors import InputError

_MAX_OOM_SCORE_ADJUSTMENT = "1000"


class Message(Enum):
    """The type of a message. Each is sent as a pair with its payload."""

    START = auto()  # to the worker: start a task, and request its first item
    NEXT = auto()  # to the worker: request the next item
    CLOSE = auto()  # to the worker: discard the task; it has no reply
    CALL = auto()  # to the parent: run a callback
    VALUE = auto()  # an item, or the result of a callback
    ERROR = auto()  # the exception of a task or a callback
    END = auto()  # to the parent: the task has no more items


class CallbackError(Exception):
    """Represents a callback's exception in the worker, which may be unable to import the exception's class."""

    def __repr__(self) -> str:
        """Return the `repr` of the original exception."""
        return str(self)


def serialize_message(message: Message, payload: Any = None) -> bytes:
    """Return the bytes to send for a `message` with a picklable `payload`."""
    return pickle.dumps((message, payload), pickle.HIGHEST_PROTOCOL)


def serve_tasks(connection_descriptor: int, sentinel_descriptor: int, preloads: list[str]) -> None:
    """Run tasks until the parent exits.

    Args:
        connection_descriptor: The socket to the parent.
        sentinel_descriptor: The read end of a pipe that the parent keeps open and never writes to.
        preloads: As for `start_idle_workers`.
    """
    _configure_process(sentinel_descriptor)
    connection = Connection(connection_descriptor)
    with env.suspend_garbage_collection():
        for name in preloads:
            module_or_function = pkgutil.resolve_name(name)
            if callable(module_or_function):
                module_or_function()
    with suppress(EOFError, ConnectionError):  # the parent has exited
        while True:
            _serve_task(connection)


def _configure_process(sentinel_descriptor: int) -> None:
    import fcntl  # neither module exists on Windows, where the parent imports this file too
    import resource

    # The kernel sends SIGIO when the pipe closes, which terminates even native code that holds the GIL. The signal of
    # PR_SET_PDEATHSIG would also be sent when only the thread that started this process exits.
    signal.signal(signal.SIGIO, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGIO])
    fcntl.fcntl(sentinel_descriptor, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(sentinel_descriptor, fcntl.F_SETFL, os.O_ASYNC)
    sentinel_poller = select.poll()
    sentinel_poller.register(sentinel_descriptor)
    if sentinel_poller.poll(0):  # the pipe closed before the signal was enabled
        raise SystemExit

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a core dump would be gigabytes of the user's document
    with suppress(OSError):  # if the container runs out of memory, the kernel kills a worker and not the parent
        Path("/proc/self/oom_score_adj").write_text(_MAX_OOM_SCORE_ADJUSTMENT)


def _serve_task(connection: Connection) -> None:
    items = _iterate_task(connection, connection.recv_bytes())
    try:
        while True:
            message = _send_next_item(connection, items)
            if message is not Message.VALUE:
                return
            request, _ = connection.recv()
            if request is Message.CLOSE:
                return
    finally:
        items.close()


def _iterate_task(connection: Connection, start_request: bytes) -> Generator[Any]:
    task: Callable[..., Generator[Any]]
    callback_names: Sequence[str]
    _, (task, callback_names, working_directory) = pickle.loads(start_request)
    del start_request  # it may contain a whole document
    with suppress(OSError):  # absolute paths need no accessible working directory
        os.chdir("/")
        os.chdir(working_directory)
    yield from task(**{name: partial(_call_parent, connection, name) for name in callback_names})


def _send_next_item(connection: Connection, items: Generator[Any]) -> Message:
    """Reply to a request for an item, and return the type of the reply."""
    try:
        message = Message.VALUE
        reply = serialize_message(message, next(items))
    except StopIteration:
        message = Message.END
        reply = serialize_message(message)
    except Exception as error:
        message = Message.ERROR
        reply = serialize_message(message, _to_picklable_error(error))
    connection.send_bytes(reply)
    return message


def _call_parent(connection: Connection, callback_name: str, *arguments: Any) -> Any:
    connection.send_bytes(serialize_message(Message.CALL, (callback_name, arguments)))
    message, payload = connection.recv()
    if message is Message.ERROR:
        raise payload
    return payload


def _to_picklable_error(error: Exception) -> Exception:
    """Return a copy of `error`, or a substitute with its text. An unexpected error gets its traceback as a note."""
    try:
        picklable_error = pickle.loads(pickle.dumps(error))
    except Exception:  # an exception class can fail in any way
        picklable_error = InputError(str(error)) if isinstance(error, InputError) else RuntimeError(repr(error))
    if not isinstance(error, InputError):
        picklable_error.add_note("In the worker process:\n" + "".join(traceback.format_exception(error)))
    return picklable_error
