"""Fetching model files through Detectron2's `PathManager`."""

import atexit
import shutil
import tempfile
from collections.abc import Sequence
from functools import cache
from http import HTTPStatus
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import urlsplit

from vibertgrid_d2.utils.errors import InputError, prefix_errors, require_detectron2

# Object stores answer 403 for a missing key if the client may not list the bucket.
_MISSING_FILE_STATUSES = (HTTPStatus.NOT_FOUND, HTTPStatus.FORBIDDEN)


def is_uri(name: str) -> bool:
    """Return whether `name` is a URI such as `https://...`, as opposed to a local path."""
    return "://" in name


def fetch_files(base_uri: str, relative_paths: Sequence[str]) -> Path:
    """Fetch those of the files that exist. An HTTP URL is downloaded once per process.

    Args:
        base_uri: The URI of a directory.
        relative_paths: The files to look for in it.

    Returns:
        A local directory with the same layout, which exists until the process exits.
    """
    local_paths = {path: _fetch_file(f"{base_uri.removesuffix('/')}/{path}") for path in relative_paths}
    links = tuple((path, local_path) for path, local_path in local_paths.items() if local_path)
    if not links:
        raise InputError(f"{base_uri}: no model file was found at this URI")
    return _create_link_directory(base_uri.rstrip("/").rpartition("/")[2], links)


def _fetch_file(uri: str) -> Path | None:
    require_detectron2()
    from detectron2.utils.file_io import PathManager

    options = {}
    if urlsplit(uri).scheme in ("http", "https", "ftp"):
        # iopath's own cache ignores the host and never expires, so it could mix the files of different models.
        options["cache_dir"] = str(_get_download_directory(urlsplit(uri).netloc))
    with prefix_errors(uri):
        try:
            local_path = Path(PathManager.get_local_path(uri, **options))
        except FileNotFoundError:
            return None
        except HTTPError as error:
            if error.code in _MISSING_FILE_STATUSES:
                return None
            raise
    return local_path.resolve() if local_path.is_file() else None


@cache
def _create_link_directory(name: str, links: tuple[tuple[str, Path], ...]) -> Path:
    """A path handler may cache each file anywhere, so symbolic links restore the layout."""
    directory = _create_temporary_directory() / (Path(name).stem or "model")  # results report this name
    for relative_path, target in links:
        link = directory / relative_path
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(target)
    return directory


@cache
def _get_download_directory(host: str) -> Path:
    """Return a separate directory for each `host`."""
    return _create_temporary_directory()


def _create_temporary_directory() -> Path:
    directory = Path(tempfile.mkdtemp(prefix="vibertgrid-model-"))
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    return directory
