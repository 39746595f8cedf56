"""Errors that the user can correct, and how a command reports them."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec


class InputError(ValueError):
    """An invalid file, path or setting. The message is one line that names the cause."""

    def __init__(self, message: str) -> None:
        """Collapse the whitespace of `message` to single spaces."""
        super().__init__(" ".join(message.split()))


# These describe the input or the environment, so a traceback would add nothing.
USER_ERRORS = (InputError, ModuleNotFoundError, FloatingPointError, OSError)


@contextmanager
def prefix_errors(source: object) -> Iterator[None]:
    """Re-raise an `InputError` or `OSError` as an `InputError` whose message starts with `source`.

    Args:
        source: The file, page or line that is being processed.
    """
    try:
        yield
    except InputError as error:
        raise InputError(f"{source}: {error}") from error
    except OSError as error:
        raise InputError(f"{source}: {error.strerror or error}") from error


def escape_unprintable(text: str) -> str:
    """Replace the control characters in `text`, which a terminal would interpret, with escape sequences."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def run_command(command: Callable[[], int | None]) -> int:
    """Run a command, and report any of `USER_ERRORS` as one line on standard error.

    Args:
        command: Returns its exit status, or None for success.

    Returns:
        The exit status for the process.
    """
    try:
        return command() or 0
    except BrokenPipeError:  # the consumer of standard output has exited, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except USER_ERRORS as error:
        print("error:", escape_unprintable(" ".join(str(error).split())), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


def require_extra(extra: str, *modules: str) -> None:
    """Raise `ModuleNotFoundError` with the install command if an optional dependency is missing.

    Args:
        extra: The package extra that provides the modules.
        *modules: Top-level module names.
    """
    for module in modules:
        if find_spec(module) is None:
            raise ModuleNotFoundError(
                f'{module} is not installed; it belongs to the "{extra}" extra. '
                f'Run `pip install ".[{extra}]"` in a checkout.',
                name=module,
            )


def require_detectron2() -> None:
    """Raise `ModuleNotFoundError` with the install commands unless Detectron2 and the train extra are installed."""
    if find_spec("detectron2") is None:
        raise ModuleNotFoundError(
            'Detectron2 is not installed; this needs it and the "train" extra. In a checkout, run `make env`, or '
            '`conda install -c conda-forge detectron2` and `pip install ".[train]"`.',
            name="detectron2",
        )
    require_extra("train", "torch", "timm", "transformers", "matplotlib")
