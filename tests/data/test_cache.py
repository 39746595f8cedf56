"""Tests of the cache keys and of the cached pages."""

import numpy as np
import pytest

from vibertgrid_d2.data.cache import StoredPage, hash_source_files
from vibertgrid_d2.ocr.pages import get_full_scale
from vibertgrid_d2.structures import Page, Word
from vibertgrid_d2.utils.errors import InputError

WORD = Word("Café", (0.1, 1 / 3, 7.0, 1 / 3, 7.0, 9.5, 0.1, 9.5), ("shop", "name"), 1, 2, 3, True)


def test_hash_source_files_rejects_pattern_without_matches():
    with pytest.raises(RuntimeError, match=r"'moved/\*.py' matches no file"):
        hash_source_files("data/cache.py", "moved/*.py")


def store_noise_page(directory, words):
    image = np.rot90(np.random.default_rng(0).integers(256, size=(30, 20, 3), dtype=np.uint8))
    page = Page(1, 30, 20, words, quarter_rotations=1, exact_text=True, image=image, x_scale=2.0)
    stored_page = StoredPage.from_page_number(directory, directory / "absent.pdf", 1)
    stored_page.save(page, with_image=True)
    return page, stored_page


@pytest.mark.parametrize("words", [[], [WORD, Word.from_box("9.00", (1, 2, 3, 4))]])
def test_stored_page_is_lossless(tmp_path, words):
    page, stored_page = store_noise_page(tmp_path, words)

    loaded_page = stored_page.load(get_full_scale)

    assert loaded_page == page
    np.testing.assert_array_equal(loaded_page.image, page.image)


@pytest.mark.parametrize("corrupt", [lambda data: data[:-50], lambda data: data[:100] + bytes(8) + data[108:]])
@pytest.mark.parametrize("suffix", [".json", ".zst"])
def test_corrupt_stored_page_is_reported(tmp_path, suffix, corrupt):
    _, stored_page = store_noise_page(tmp_path, [WORD])
    path = stored_page.page_path.with_suffix(suffix)
    path.write_bytes(corrupt(path.read_bytes()))

    with pytest.raises(InputError, match="the cache is corrupt"):
        stored_page.load(get_full_scale)
