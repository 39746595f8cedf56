"""The division of the cores among concurrent documents. Importing this module is fast."""

from vibertgrid_d2.utils import env
from vibertgrid_d2.utils.worker_pool import start_idle_workers

MIN_PAGES_PER_WORKER = 4  # with fewer, starting the process takes more time than it saves


def choose_worker_count(page_count: int, max_worker_count: int) -> int:
    """Return the number of workers for `page_count` pages, from 1 to `max_worker_count`."""
    return max(min(page_count // MIN_PAGES_PER_WORKER, max_worker_count), 1)


def get_threads_per_worker(worker_count: int) -> int:
    """Return the number of cores for each of `worker_count` workers. A worker and its network calls alternate."""
    return max(env.get_core_count() // worker_count, 1)


def start_extraction_worker(thread_count: int) -> None:
    """Start a worker with `thread_count` threads in the background, unless one is idle."""
    preloads = ["vibertgrid_d2.inference.page_reader", "vibertgrid_d2.postprocessing.decoder:warm_up_decoder"]
    start_idle_workers(preloads, thread_count)
