"""Device and dtype selection, and the loading of pretrained transformers models."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from transformers import AutoTokenizer
from transformers.utils import logging as transformers_logging

from vibertgrid_d2.utils.errors import InputError


def check_device(name: str, setting_name: str = "MODEL.DEVICE") -> torch.device:
    """Parse a device name and check that the device exists.

    Args:
        name: A torch device name, such as `cpu` or `cuda:1`.
        setting_name: The config key or flag that supplied `name`, for the error message.

    Raises:
        InputError: If `name` is invalid or refers to a GPU that is not available.
    """
    try:
        device = torch.device(name)
    except RuntimeError:
        raise InputError(f"{setting_name} is {name!r}, which is not a device such as cpu or cuda") from None
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f"{setting_name} is {name}, but torch detects {torch.cuda.device_count()} GPUs")
    return device


def resolve_dtype(precision: str, device: torch.device) -> torch.dtype:
    """Return the floating-point dtype for a precision setting.

    Args:
        precision: The name of a torch dtype, or `auto`. `auto` selects bfloat16 only if the hardware supports it
            natively, because emulated bfloat16 is slower than float32.
        device: The device that runs the network.
    """
    if precision != "auto":
        return getattr(torch, precision)
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    if device.type == "cpu" and torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported():
        return torch.bfloat16
    return torch.float32


@contextmanager
def wrap_load_errors(description: str) -> Iterator[None]:
    """Convert transformers' loading errors to one-line `InputError`s, and suppress its warnings.

    The warnings list unused heads and layers, which are dropped intentionally.

    Args:
        description: What is being loaded, for the error message.
    """
    previous_verbosity = transformers_logging.get_verbosity()
    transformers_logging.set_verbosity_error()
    try:
        yield
    except (OSError, ValueError) as error:
        raise InputError(f"{description} cannot be loaded: {str(error).splitlines()[0]}") from error
    finally:
        transformers_logging.set_verbosity(previous_verbosity)


def load_pretrained_tokenizer_json(name: str) -> str:
    """Load the tokenizer of a pretrained text encoder and return it in the `tokenizer.json` format.

    Args:
        name: A Hugging Face model name or a local directory.
    """
    with wrap_load_errors(f"the text encoder {name}"):
        return AutoTokenizer.from_pretrained(name, trust_remote_code=False).backend_tokenizer.to_str()
