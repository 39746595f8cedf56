"""Tasks for worker processes. This module imports only the standard library, so that a worker loads it quickly."""

import ctypes
import itertools
import os
import re
import sys
from pathlib import Path


class UnpicklableError(Exception):
    def __init__(self, first_argument, second_argument):
        super().__init__(f"{first_argument} {second_argument}")


def yield_process_id():
    while True:
        yield os.getpid()


def yield_call_results(*functions):
    for function in functions:
        yield function()


def yield_callback_results(callback):
    for index in itertools.count():
        yield callback(index)


def list_loaded_modules():
    return list(sys.modules)


def raise_unpicklable_error():
    raise UnpicklableError("a", "b")


def dereference_null_pointer():
    ctypes.string_at(0)


def run_forever_with_gil():
    re.match(r"(a+)+b", "a" * 200)


def allocate_and_block(byte_count, pipe_path):
    allocation = b"x" * byte_count
    Path(pipe_path).read_bytes()
    return len(allocation)


def notify_and_run_forever(callback):
    callback(os.getpid())
    yield run_forever_with_gil()


def spend_cpu_time(seconds):
    start = os.times().user
    while os.times().user - start < seconds:
        sum(range(10_000))
