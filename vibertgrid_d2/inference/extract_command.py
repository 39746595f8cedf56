"""The implementation of `vibertgrid extract`: inputs, the output file, resuming and sharding."""

import sys
from collections.abc import Mapping, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from vibertgrid_d2.inference.concurrency import choose_worker_count, get_threads_per_worker, start_extraction_worker
from vibertgrid_d2.inference.distributed import DistributedContext
from vibertgrid_d2.inference.jobs import find_jobs
from vibertgrid_d2.inference.writers import (
    check_output_absent,
    check_output_path,
    is_csv,
    lock_output,
    open_result_writer,
    write_with_progress,
)
from vibertgrid_d2.utils import env
from vibertgrid_d2.utils.errors import InputError


def run_batch_extraction(
    model: str,
    input_paths: Sequence[Path],
    *,
    settings: Mapping[str, Any],
    ocr_directory: Path | None,
    output_path: Path | None,
    visualization_directory: Path | None,
    overwrite: bool,
    resume: bool,
    include_alternatives: bool,
) -> int:
    """Extract the fields of all input documents and write one result each. This implements `vibertgrid extract`.

    Under torchrun, each process extracts one shard of the documents and rank 0 writes all results.

    Args:
        model: The model, as for `Extractor`.
        input_paths: Documents, and directories to search recursively.
        settings: Config overrides.
        ocr_directory: A directory with the documents' words files.
        output_path: A JSON Lines or CSV file, or None for standard output.
        visualization_directory: Where to save an annotated image of each page, or None to save none.
        overwrite: Whether to replace an existing output file.
        resume: Whether to append to the output file, skipping the documents that it contains.
        include_alternatives: Whether each field lists its other candidates.

    Returns:
        The number of error results in the output, including those from before resuming. Other ranks return 0.
    """
    if resume and (overwrite or not output_path):
        raise InputError("--resume requires -o OUT and cannot be combined with --overwrite")
    if include_alternatives and is_csv(output_path):
        raise InputError(f"--alternatives requires JSON Lines output, but {output_path} is a CSV file")
    context = DistributedContext()
    with lock_output(output_path if context.is_main_process else None), context.open_process_group():
        if context.is_main_process and not (overwrite or resume):
            check_output_absent(output_path, suggested_flags="--resume or --overwrite")
        jobs = context.broadcast_result(partial(find_jobs, input_paths, ocr_directory))
        check_output_path(output_path, (path for job in jobs for path in job.list_input_paths()))
        # The worker starts first, so that its imports and those below run in parallel.
        worker_count = choose_worker_count(len(jobs) // context.world_size, env.get_core_count())
        thread_count = get_threads_per_worker(worker_count)
        start_extraction_worker(thread_count)
        with env.suspend_garbage_collection():
            from vibertgrid_d2.inference.batch_extraction import extract_jobs
            from vibertgrid_d2.inference.extractor import Extractor
            from vibertgrid_d2.inference.resume import prepare_resume, save_working_directory
            from vibertgrid_d2.inference.run_settings import check_run_settings, collect_run_settings, save_run_settings

            extractor = Extractor(model, settings, _thread_count=thread_count)
        postprocessor = extractor.model.postprocessor
        visualizer = None
        if visualization_directory:
            from vibertgrid_d2.visualization.visualizer import Visualizer

            visualizer = Visualizer(visualization_directory, [job.document_path for job in jobs], extractor.fields)
        previous_error_count = 0
        run_settings = collect_run_settings(extractor.cfg, postprocessor, include_alternatives, ocr_directory)
        if resume and output_path:
            context.broadcast_result(partial(check_run_settings, output_path, run_settings))
            resume_output = partial(prepare_resume, output_path, jobs, postprocessor)
            jobs, previous_error_count = context.broadcast_result(resume_output)

        results = context.map_jobs(lambda shard: extract_jobs(extractor, shard, visualizer, include_alternatives), jobs)
        if not context.is_main_process:
            list(results)  # yields nothing on this rank, but processes its shard
            return 0
        if previous_error_count:
            print(
                f"error: {output_path} contains error results ({previous_error_count}), which are not retried",
                file=sys.stderr,
            )
        with closing(results), open_result_writer(output_path, postprocessor, append=resume) as write_result:
            if output_path:
                save_working_directory(output_path, jobs, resume)
                save_run_settings(output_path, run_settings)
            return previous_error_count + write_with_progress(results, write_result, len(jobs), "document")
