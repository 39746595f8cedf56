"""Saving and loading checkpoints."""

import functools
import pickle
from pathlib import Path
from typing import Any

import torch
from detectron2.checkpoint import DetectionCheckpointer
from torch import nn

from vibertgrid_d2.checkpoint.model_directory import FINAL_WEIGHTS_NAME, ModelDirectory
from vibertgrid_d2.checkpoint.model_source import ModelSource
from vibertgrid_d2.utils.errors import InputError, prefix_errors
from vibertgrid_d2.utils.file_io import find_partial_files, open_atomically, write_text

_PERIODIC_PATTERN = "model_" + "[0-9]" * 7 + ".pth"
_POINTER_NAME = "last_checkpoint"


class Checkpointer(DetectionCheckpointer):
    """A checkpointer that writes atomically, and loads only tensors, never a pickle that could run code."""

    def __init__(self, model: nn.Module, save_dir: str = "", max_to_keep: int = 1, **checkpointables: Any) -> None:
        """Create the checkpointer.

        Args:
            model: The model, without a DistributedDataParallel wrapper.
            save_dir: The run's OUTPUT_DIR.
            max_to_keep: Number of periodic checkpoints to keep.
            **checkpointables: Further objects with `state_dict` and `load_state_dict`.
        """
        super().__init__(model, save_dir, **checkpointables)
        self._max_to_keep = max_to_keep

    def get_path(self, name: str) -> Path:
        """Return the path of the checkpoint `name`, which has no suffix."""
        return Path(self.save_dir, f"{name}.pth")

    def save(self, name: str, **extras: Any) -> None:
        """Save a resumable checkpoint, and delete the oldest periodic ones, including those of earlier processes.

        Args:
            name: The file name without its suffix.
            **extras: Further values to store.
        """
        if not self.save_to_disk:
            return
        states = {key: checkpointable.state_dict() for key, checkpointable in self.checkpointables.items()}
        path = self.get_path(name)
        directory = ModelDirectory(path.parent)
        is_final = path == directory.weights_file
        if is_final:  # a kill between the two writes must not leave the previous weights' checksum
            directory.checksums_file.unlink(missing_ok=True)
        self.save_weights(name, states | extras)
        with prefix_errors(path):
            if is_final:
                directory.save_calibration(None)  # it was fitted on the previous weights
                directory.save_checksums([path])
            write_text(path.with_name(_POINTER_NAME), path.name, durable=True)
            periodic_paths = [other for other in sorted(path.parent.glob(_PERIODIC_PATTERN)) if other.name <= path.name]
            for stale_path in [*periodic_paths[: -self._max_to_keep], *find_partial_files(path.parent)]:
                stale_path.unlink()

    def save_weights(self, name: str, extras: dict[str, Any]) -> None:
        """Write the model's weights, without marking the file as the checkpoint to resume from.

        Args:
            name: The file name without its suffix.
            extras: Further values to store.
        """
        path = self.get_path(name)
        weights = self.model.state_dict()
        if not all(tensor.isfinite().all() for tensor in weights.values()):
            raise FloatingPointError(f"the weights became infinite or NaN, so {path} is not written")
        self.logger.info(f"Saving checkpoint to {path}")
        with prefix_errors(path), open_atomically(path, durable=True) as file:
            try:
                torch.save({"model": weights, **extras}, file)
            except RuntimeError as error:  # closing the archive fails too, which masks the OSError of a full disk
                raise error.__context__ or error from None

    def has_checkpoint(self) -> bool:
        """Return whether `save_dir` has a checkpoint to resume from."""
        return bool(self.get_checkpoint_file())

    def get_checkpoint_file(self) -> str:
        """Return the path of the checkpoint to resume from, or an empty string."""
        return find_last_checkpoint(self.save_dir)

    def _load_file(self, filename: str) -> dict[str, Any]:
        return read_checkpoint(filename)


def find_last_checkpoint(directory: str) -> str:
    """Return the path of the last checkpoint in `directory`, or an empty string."""
    pointer_file = Path(directory, _POINTER_NAME)
    name = pointer_file.read_text(encoding="utf-8").strip() if pointer_file.is_file() else ""
    if name:
        return str(Path(directory, name))
    # The run may have been killed between its first checkpoint and the pointer file.
    paths = [*Path(directory).glob(_PERIODIC_PATTERN), *Path(directory).glob(FINAL_WEIGHTS_NAME)]
    return str(max(paths, default=""))


def read_checkpoint(path: str | Path) -> dict[str, Any]:
    """Load the checkpoint at `path` onto the CPU, allowing only tensors and plain values."""
    with prefix_errors(path):
        try:
            checkpoint = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
        except (RuntimeError, pickle.UnpicklingError, EOFError) as error:
            raise InputError("the file is damaged, or is not a checkpoint of tensors") from error
        if not isinstance(checkpoint, dict) or not isinstance(checkpoint.get("model"), dict):
            raise InputError("the file is not a checkpoint of this plugin")
    return checkpoint


def load_weights(model: nn.Module, weights: str) -> None:
    """Load trained weights for inference.

    Args:
        model: A model that was built from the same config.
        weights: The value of MODEL.WEIGHTS.
    """
    if not weights:
        raise InputError("MODEL.WEIGHTS is empty; set it to a model directory or a checkpoint")
    Checkpointer(model).load(weights, checkpointables=[])


def enable_model_directories(model_class: type[Any]) -> None:
    """Let `DetectionCheckpointer.load` accept a model directory for instances of `model_class`.

    `DefaultPredictor` passes MODEL.WEIGHTS to a checkpointer of its own, which accepts only a file and has no hook.
    Loading into any other model is unaffected.
    """
    original_load = DetectionCheckpointer.load

    @functools.wraps(original_load)
    def load(self: DetectionCheckpointer, path: str, *args: Any, **kwargs: Any) -> Any:
        if path and isinstance(self.model, model_class):
            source = ModelSource.resolve(path)
            self.model.source = source  # the lexicon and the calibration belong to these weights
            path = str(source.weights_file)
        return original_load(self, path, *args, **kwargs)

    DetectionCheckpointer.load = load
