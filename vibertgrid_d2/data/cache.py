"""The on-disk cache of OCR and labeling results, keyed by a digest of their inputs."""

import base64
import hashlib
import json
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from vibertgrid_d2.io.image import read_images
from vibertgrid_d2.ocr.pages import ScaleFunction
from vibertgrid_d2.structures import Page, Word, stack_quads
from vibertgrid_d2.utils.errors import InputError, prefix_errors
from vibertgrid_d2.utils.file_io import hash_file, open_atomically, write_text

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_DIGEST_LENGTH = 32  # hexadecimal digits
_SINGLE_IMAGE_SIGNATURES = (b"\xff\xd8", b"\x89PNG", b"RIFF")  # JPEG, PNG, WebP
# Zstandard at level 1 is lossless, smaller than PNG on pages, and several times as fast in both directions.
_COMPRESSION_OPTIONS: dict[int, int] = {
    zstd.CompressionParameter.compression_level: 1,
    zstd.CompressionParameter.checksum_flag: 1,
}
_COORDINATE_DTYPE = "<f8"


def compute_digest(*inputs: Any) -> str:
    """Compute a cache key.

    Args:
        *inputs: The values that the cached result depends on. A `Path` is hashed by its file content, and any other
            value by its JSON serialization.
    """
    hasher = hashlib.sha256()
    for value in inputs:
        if isinstance(value, Path):
            hasher.update(hash_file(value).encode())
        else:
            hasher.update(json.dumps(value, sort_keys=True, default=repr).encode())
    return hasher.hexdigest()[:_DIGEST_LENGTH]


@cache
def hash_source_files(*patterns: str) -> str:
    """Hash source files of this package, so that a code change invalidates the cache.

    Args:
        *patterns: Glob patterns relative to the package directory.

    Raises:
        RuntimeError: If a pattern matches no file.
    """
    package_directory = Path(__file__).parents[1]
    paths = []
    for pattern in patterns:
        matches = sorted(package_directory.glob(pattern))
        if not matches:
            raise RuntimeError(f"source pattern {pattern!r} matches no file in {package_directory}")
        paths += matches
    return compute_digest(*paths)


class CachedCall(NamedTuple):
    """A call whose result is cached. It is picklable if `compute` is, so another process can fill the cache.

    Attributes:
        path: The JSON cache file.
        compute: Returns the JSON-serializable result.
    """

    path: Path
    compute: Callable[[], Any]

    def load_result(self) -> Any:
        """Return the result as deserialized from JSON. It is computed and stored if the file is missing or corrupt."""
        try:
            return json.loads(self.path.read_bytes())
        except (FileNotFoundError, ValueError):
            text = json.dumps(self.compute())
            write_text(self.path, text)
            return json.loads(text)


@dataclass(frozen=True)
class StoredPage:
    """A reference to a cached page, so that a large dataset's words and pixels are not kept in memory.

    Attributes:
        page_path: The JSON cache file with the page's attributes and words.
        document_path: The source document, which supplies the image if none is cached.
    """

    page_path: Path
    document_path: Path

    @classmethod
    def from_page_number(cls, directory: Path, document_path: Path, page_number: int) -> Self:
        """Return the reference to a page.

        Args:
            directory: The document's directory in the cache.
            document_path: The source document.
            page_number: The page number, starting at 1.
        """
        return cls(directory / f"page-{page_number}.json", document_path)

    @property
    def _image_path(self) -> Path:
        return self.page_path.with_suffix(".zst")

    def save(self, page: Page, with_image: bool) -> None:
        """Write a page to the cache.

        Args:
            page: The page to store.
            with_image: Whether to store the image too. If False, the image must be the unrotated first frame of
                `document_path`.
        """
        image_shape = None
        if with_image:
            assert page.image is not None
            image_shape = page.image.shape
            with open_atomically(self._image_path) as file:
                file.write(zstd.compress(page.image.ravel().data, options=_COMPRESSION_OPTIONS))
        write_text(self.page_path, json.dumps(vars(page) | {"words": _serialize_words(page), "image": image_shape}))

    def load(self, compute_scale: ScaleFunction | None = None) -> Page:
        """Read the page from the cache.

        Args:
            compute_scale: Returns the scale at which a page's image is needed. If None, the image is not loaded.

        Raises:
            InputError: If the cache file is missing or corrupt.
        """
        try:
            attributes = json.loads(self.page_path.read_bytes())
            image_shape = attributes.pop("image")
            page = Page(**attributes | {"words": _deserialize_words(attributes["words"])})
            if compute_scale is None:
                return page
            if image_shape:
                pixels = zstd.decompress(self._image_path.read_bytes())
                return replace(page, image=np.frombuffer(pixels, np.uint8).reshape(image_shape))
        except (OSError, ValueError, zstd.ZstdError) as error:
            raise InputError(f"the cache is corrupt; delete {self.page_path.parent} and run again") from error
        with prefix_errors(self.document_path):
            first_frame = next(read_images(self.document_path))
            return replace(page, image=first_frame.load_scaled(compute_scale(page)))


def _serialize_words(page: Page) -> dict[str, Any]:
    """Return one column per attribute. The quads are binary, because converting floats to and from text is slow."""
    columns = {name: [word[index] for word in page.words] for index, name in enumerate(Word._fields)}
    return columns | {"quad": base64.b64encode(stack_quads(page.words).astype(_COORDINATE_DTYPE).tobytes()).decode()}


def _deserialize_words(columns: dict[str, Any]) -> list[Word]:
    quads = np.frombuffer(base64.b64decode(columns["quad"]), _COORDINATE_DTYPE).reshape(-1, 8).tolist()
    columns = columns | {"quad": map(tuple, quads), "labels": map(tuple, columns["labels"])}
    return list(map(Word._make, zip(*columns.values(), strict=True)))


def compute_storage_scale(document_path: Path, page: Page) -> float:
    """Return the scale at which `store_page` needs a page's image, as a `ScaleFunction`.

    It is 0 for an image that is not stored, which still reports a corrupt file before training starts.

    Args:
        document_path: The source document.
        page: The page, without its image.
    """
    return 1.0 if _needs_stored_image(document_path, page) else 0.0


def store_page(directory: Path, document_path: Path, page: Page) -> tuple[int, bool]:
    """Write a page to the cache. This runs in the worker that read the page.

    Args:
        directory: The document's directory in the cache.
        document_path: The source document.
        page: The page, with its image at the scale of `compute_storage_scale`.

    Returns:
        The page's word count, and whether any of its words has a label.
    """
    stored_page = StoredPage.from_page_number(directory, document_path, page.number)
    stored_page.save(page, with_image=_needs_stored_image(document_path, page))
    return len(page.words), any(word.labels for word in page.words)


def _needs_stored_image(document_path: Path, page: Page) -> bool:
    """An upright single image is loaded from the document file, so it needs no copy."""
    return bool(page.quarter_rotations) or page.is_resampled or not _is_single_image(document_path)


def _is_single_image(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4).startswith(_SINGLE_IMAGE_SIGNATURES)
