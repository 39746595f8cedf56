"""Limits on the size of an input, and on the resources for reading it."""

from typing import NamedTuple

from vibertgrid_d2.utils.errors import InputError

PIXELS_PER_PAGE = 150_000_000
PAGES_PER_DOCUMENT = 2_000
WORDS_PER_PAGE = 20_000
CHARACTERS_PER_PAGE = 200_000  # of a PDF's text layer

# These are checked before parsing, and bound its time and memory.
BYTES_PER_TEXT_FILE = 500_000_000
BYTES_PER_WORDS_FILE = 250_000_000
LINES_PER_WORDS_FILE = 1_000_000
TAGS_PER_MARKUP_FILE = 2_000_000
ATTRIBUTES_PER_MARKUP_FILE = 10_000_000
VALUES_PER_JSON_FILE = 10_000_000


class WorkerLimits(NamedTuple):
    """The resources that a worker process may use for one page."""

    cpu_timeout: float = 60  # seconds; unlike wall-clock time, it does not depend on the system load
    wall_timeout: float = 300  # seconds; it ends a worker that is blocked, for example on a network file system
    memory_bytes: int = 3_000_000_000  # resident; enough for a page with PIXELS_PER_PAGE


WORKER_LIMITS = WorkerLimits()


def check_limit(count: float, limit: int, unit: str) -> None:
    """Check that an input size is within its limit.

    Args:
        count: The size of the input.
        limit: The maximum allowed size.
        unit: What is counted, for the error message, such as `words on a page`.

    Raises:
        InputError: If `count` exceeds `limit`.
    """
    if count > limit:
        raise InputError(f"{count:,.0f} {unit} exceeds the limit of {limit:,}")
