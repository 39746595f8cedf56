"""Rejection of weights that do not match the model. Detectron2's checkpointer only logs a warning."""

import hashlib
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from vibertgrid_d2.utils.errors import InputError


class WeightsGuard(nn.Module):
    """Stores a digest of the field names in each checkpoint, and validates every load into its parent model."""

    digest: torch.Tensor

    def __init__(self, field_names: Sequence[str]) -> None:
        """Create the guard of a model whose fields are `field_names`, in this order."""
        super().__init__()
        self._field_names = list(field_names)
        digest_bytes = hashlib.sha256("\n".join(field_names).encode()).digest()
        self._expected_digest = torch.tensor(list(digest_bytes), dtype=torch.uint8)
        self.register_buffer("digest", self._expected_digest.clone())
        self.has_weights = False  # whether the model was loaded or trained

    def check_loaded_state(self, incompatible_keys: Any, weights_name: str) -> None:
        """Raise `InputError` unless the state that was just loaded matches the model.

        Args:
            incompatible_keys: The argument of a `load_state_dict` post-hook. The checkpointer omits tensors of the
                wrong shape, so they count as missing.
            weights_name: The name of the weights in error messages.
        """
        self.has_weights = False
        has_same_fields = torch.equal(self.digest.cpu(), self._expected_digest)
        self.digest.copy_(self._expected_digest)
        advice = "use the config.yaml of its model directory"
        if not has_same_fields:
            raise InputError(
                f"{weights_name} was trained for other fields than {self._field_names}, or for another order "
                f"of them; {advice}"
            )
        mismatches = {
            "missing or mismatched": incompatible_keys.missing_keys,
            "unexpected": incompatible_keys.unexpected_keys,
        }
        for description, keys in mismatches.items():
            if keys:
                raise InputError(
                    f"{weights_name} does not fit this config: {description} keys in checkpoint: {keys[0]} and "
                    f"{len(keys) - 1} more; {advice}"
                )
        self.has_weights = True

    def require_weights(self) -> None:
        """Raise `InputError` if the model has neither been loaded nor trained."""
        if not self.has_weights:
            raise InputError("the model has no trained weights; set MODEL.WEIGHTS to a model directory or a checkpoint")
