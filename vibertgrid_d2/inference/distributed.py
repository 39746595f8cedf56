"""Distribution of documents over the processes that torchrun starts."""

import os
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from itertools import islice
from typing import Any

from vibertgrid_d2.inference.jobs import Job
from vibertgrid_d2.output_schema import ExtractionResult

_DOCUMENTS_PER_GATHER = 16  # per process; synchronizing less often averages out slow documents
_TIMEOUT = timedelta(hours=12)  # the documents between two gathers may be long scans
_STDOUT_DESCRIPTOR = 1
_STDERR_DESCRIPTOR = 2


class DistributedContext:
    """The processes of a torchrun job, or else the current process alone, which needs no torch.

    Attributes:
        world_size: The number of processes.
        is_main_process: Whether this is rank 0, which lists the documents and writes all results.
    """

    def __init__(self) -> None:
        """Read the world size and the rank from torchrun's environment variables."""
        self.world_size = int(os.environ["WORLD_SIZE"]) if "TORCHELASTIC_RUN_ID" in os.environ else 1
        self.is_main_process = self.world_size == 1 or os.environ["RANK"] == "0"

    @contextmanager
    def open_process_group(self) -> Iterator[None]:
        """Select this rank's GPU and initialize the process group, which is destroyed on exit."""
        if self.world_size == 1:
            yield
            return
        import torch

        if torch.cuda.is_available():
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
        with _redirect_stdout_to_stderr():  # gloo logs to standard output, which is reserved for results
            torch.distributed.init_process_group("gloo", timeout=_TIMEOUT)
        try:
            yield
        finally:
            torch.distributed.destroy_process_group()

    def broadcast_result[T](self, function: Callable[[], T]) -> T:
        """Call a function on rank 0 only, and return its result on all ranks.

        Args:
            function: Takes no arguments and returns a picklable value.
        """
        if self.world_size == 1:
            return function()
        import torch.distributed as dist

        objects: list[Any] = [function() if self.is_main_process else None]
        dist.broadcast_object_list(objects)
        return objects[0]

    def map_jobs(
        self, process_shard: Callable[[Sequence[Job]], Iterator[ExtractionResult]], jobs: Sequence[Job]
    ) -> Generator[ExtractionResult]:
        """Process one shard of the jobs on each rank. Every rank must exhaust the returned iterator.

        Args:
            process_shard: Yields one result per job of a shard, in order.
            jobs: All jobs, identical on all ranks.

        Yields:
            On rank 0, all results in the order of `jobs`. On the other ranks, nothing.
        """
        if self.world_size == 1:
            yield from process_shard(jobs)
            return
        import torch.distributed as dist

        local_results = process_shard(jobs[dist.get_rank() :: self.world_size])
        for _ in range(0, len(jobs), _DOCUMENTS_PER_GATHER * self.world_size):
            local_chunk = list(islice(local_results, _DOCUMENTS_PER_GATHER))
            chunks_by_rank: list[list[ExtractionResult]] = [[] for _ in range(self.world_size)]
            dist.gather_object(local_chunk, chunks_by_rank if self.is_main_process else None)
            # The shards are strided, so interleaving the chunks restores the order of `jobs`.
            for index in range(_DOCUMENTS_PER_GATHER):
                yield from (chunk[index] for chunk in chunks_by_rank if index < len(chunk))


@contextmanager
def _redirect_stdout_to_stderr() -> Iterator[None]:
    """Redirect the file descriptor, so that the output of native code is included."""
    saved_descriptor = os.dup(_STDOUT_DESCRIPTOR)
    os.dup2(_STDERR_DESCRIPTOR, _STDOUT_DESCRIPTOR)
    try:
        yield
    finally:
        os.dup2(saved_descriptor, _STDOUT_DESCRIPTOR)
        os.close(saved_descriptor)
