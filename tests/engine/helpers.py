"""Reading a run's outputs, and crashing a run at a chosen point."""

import itertools
import json
import os
import signal
import sys
from pathlib import Path

import torch


def load_checkpoint(directory, name="model_final.pth"):
    return torch.load(directory / name, map_location="cpu", weights_only=True)


def read_metrics(directory):
    return [json.loads(line) for line in (directory / "metrics.json").read_text().splitlines()]


def run_until_file_operation(arguments, directory, operation_index):
    """Run a command, and kill this process just before a chosen write, rename or removal in `directory`."""
    from vibertgrid_d2.cli import main

    operation_counter = itertools.count()

    def handle_audit_event(event, event_arguments):
        if event not in ("open", "os.rename", "os.remove") or not isinstance(event_arguments[0], str | Path):
            return
        path = Path(event_arguments[0])
        is_temporary_file_creation = event == "open" and path.suffix == ".partial"
        if not path.is_relative_to(directory) or (event == "open" and not is_temporary_file_creation):
            return
        if next(operation_counter) == operation_index:
            if event == "os.rename":  # simulate a kill in the middle of the write
                os.truncate(path, path.stat().st_size // 2)
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(handle_audit_event)
    sys.exit(main(arguments))
