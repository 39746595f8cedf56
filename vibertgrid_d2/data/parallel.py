"""Distribution of the per-document work on a dataset over the cores."""

import math
import sys
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import Event

from tqdm import tqdm

from vibertgrid_d2.utils.limits import WorkerLimits
from vibertgrid_d2.utils.worker_pool import iterate_in_worker

_CHUNK_SIZE = 8  # documents; it amortizes the round trip to a worker
_MIN_CHUNKS_PER_WORKER = 2  # fewer do not amortize a worker's imports
_NO_LIMITS = WorkerLimits(cpu_timeout=math.inf, wall_timeout=math.inf, memory_bytes=sys.maxsize)


def map_in_threads[Item, Result](
    function: Callable[[Item, Event], Result],
    items: Sequence[Item],
    thread_count: int,
    description: str,
    count_documents: Callable[[Item], int] = lambda _: 1,
) -> list[Result]:
    """Call a function for each item, with a progress bar.

    Args:
        function: Takes an item, and an event that is set when an exception or an interrupt ends the iteration.
        items: The inputs.
        thread_count: The maximum number of concurrent calls. With less than 2, they run in the calling thread.
        description: The label of the progress bar.
        count_documents: Returns the number of documents in an item.

    Returns:
        The results in the order of `items`.
    """
    cancel_event = Event()
    executor = ThreadPoolExecutor(max(thread_count, 1))
    map_items = executor.map if thread_count > 1 else map
    document_count = sum(map(count_documents, items))
    results = []
    try:
        with tqdm(total=document_count, desc=description, unit="document", delay=2, mininterval=1, leave=False) as bar:
            for item, result in zip(items, map_items(lambda item: function(item, cancel_event), items), strict=True):
                results.append(result)
                bar.update(count_documents(item))
    finally:
        cancel_event.set()
        executor.shutdown(cancel_futures=True)
    return results


def map_chunks[Item, Result](
    function: Callable[[Sequence[Item]], Result], items: Sequence[Item], core_count: int, description: str
) -> list[Result]:
    """Call a function for consecutive chunks of items, in worker processes if there are enough of them.

    The workers have no limits here, because those are per page and `function` may load a whole document.

    Args:
        function: A picklable function with a picklable result.
        items: One picklable item per document.
        core_count: The maximum number of workers, each of which has one thread.
        description: The label of the progress bar.

    Returns:
        The result for each chunk, in order.
    """
    chunks = [items[start : start + _CHUNK_SIZE] for start in range(0, len(items), _CHUNK_SIZE)]
    worker_count = min(core_count, len(chunks) // _MIN_CHUNKS_PER_WORKER)

    def process_chunk(chunk: Sequence[Item], cancel_event: Event) -> Result:
        if worker_count < 2:
            return function(chunk)
        task = partial(_yield_result, function, chunk)
        (result,) = iterate_in_worker(task, thread_count=1, cancel_event=cancel_event, worker_limits=_NO_LIMITS)
        return result

    return map_in_threads(process_chunk, chunks, worker_count, description, len)


def _yield_result[Argument, Result](function: Callable[[Argument], Result], argument: Argument) -> Generator[Result]:
    yield function(argument)
