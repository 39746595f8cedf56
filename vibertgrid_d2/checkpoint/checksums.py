"""Checksums of weights files, which detect damage and identify a model."""

import hashlib
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from vibertgrid_d2.utils.errors import InputError
from vibertgrid_d2.utils.file_io import hash_file

CHECKSUMS_NAME = "checksums.json"


def verify_files(paths: Sequence[Path], stored_checksums: Mapping[str, str]) -> str:
    """Check that weights files are intact, and return one checksum for all of them.

    Args:
        paths: A checkpoint, or the graphs of an export.
        stored_checksums: The expected SHA-256 by file name. A checkpoint without one is checked against the CRCs of
            its zip archive.
    """
    checksums = []
    for path in paths:
        checksum = hash_file(path)
        if path.name not in stored_checksums:
            _verify_archive(path)
        elif checksum != stored_checksums[path.name]:
            raise InputError(
                f"{path}: the file is damaged: its SHA-256 differs from that in {CHECKSUMS_NAME}; restore it, or "
                f"delete {CHECKSUMS_NAME} if you replaced the weights on purpose"
            )
        checksums.append(checksum)
    if len(checksums) == 1:
        return checksums[0]
    return hashlib.sha256("".join(checksums).encode()).hexdigest()


def _verify_archive(path: Path) -> None:
    if path.suffix == ".onnx" or not zipfile.is_zipfile(path):
        return
    try:
        with zipfile.ZipFile(path) as archive:
            damaged_member = archive.testzip()
    except zipfile.BadZipFile as error:
        raise InputError(f"{path}: the file is damaged: {error}") from error
    if damaged_member:
        raise InputError(f"{path}: the file is damaged: the CRC of {damaged_member} is wrong")
