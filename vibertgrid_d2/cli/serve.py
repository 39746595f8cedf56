"""Run an HTTP server that extracts fields from uploaded documents."""

from argparse import ArgumentParser, Namespace

from vibertgrid_d2.cli.common import add_model_arguments
from vibertgrid_d2.utils import env
from vibertgrid_d2.utils.errors import InputError, require_extra

_BYTES_PER_MEGABYTE = 10**6
_MAX_PORT = 65535


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `vibertgrid serve`.

    Args:
        parser: The parser of the subcommand.
    """
    add_model_arguments(parser)
    parser.add_argument("--host", default="127.0.0.1", help="bind address; default: %(default)s (local clients only)")
    parser.add_argument("--port", type=int, default=8000, help="default: %(default)s")
    parser.add_argument(
        "--max-upload", type=int, default=100, metavar="MB", help="maximum request size; default: %(default)s"
    )
    parser.add_argument(
        "--max-queue", type=int, default=32, metavar="N", help="maximum concurrent requests; default: %(default)s"
    )


def run(args: Namespace) -> int:
    """Run `vibertgrid serve` until the server is stopped.

    Args:
        args: The parsed arguments.

    Returns:
        The exit status.
    """
    require_extra("serve", "fastapi", "uvicorn", "python_multipart")
    env.limit_thread_spinning()
    import uvicorn

    from vibertgrid_d2.inference.extractor import Extractor
    from vibertgrid_d2.inference.server import create_app

    if args.max_upload < 1:
        raise InputError(f"--max-upload must be at least 1, got {args.max_upload}")
    if args.max_queue < 1:
        raise InputError(f"--max-queue must be at least 1, got {args.max_queue}")
    if not 0 <= args.port <= _MAX_PORT:
        raise InputError(f"--port must be from 0 to {_MAX_PORT}, got {args.port}")
    with env.suspend_garbage_collection():
        extractor = Extractor(args.model, dict(args.set))
    app = create_app(extractor, max_upload_bytes=args.max_upload * _BYTES_PER_MEGABYTE, max_queue_size=args.max_queue)
    uvicorn.run(app, host=args.host, port=args.port)
    return 0
