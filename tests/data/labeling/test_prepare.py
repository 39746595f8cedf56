"""Tests for the caching of the per-document labeling steps."""

import ast
from pathlib import Path

import pytest

from tests.data.labeling.helpers import RECEIPT_TEXT, get_words_with_label, load_single_dataset
from tests.samples import write_document
from vibertgrid_d2.data.labeling import prepare
from vibertgrid_d2.ocr.document_reader import DocumentReader
from vibertgrid_d2.ocr.pipeline import OcrSettings
from vibertgrid_d2.structures import POSITIVE

PACKAGE_DIRECTORY = Path(prepare.__file__).parents[2]


def load_positive_words(directory):
    return get_words_with_label(load_single_dataset(directory), POSITIVE)


def expand_patterns(patterns):
    return {path for pattern in patterns for path in PACKAGE_DIRECTORY.glob(pattern)}


def find_imported_files(path):
    """Return the package's source files that the module at `path` imports directly."""
    module_names = []
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            module_names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            module_names.append(node.module)
            module_names += [f"{node.module}.{alias.name}" for alias in node.names]

    candidate_files = set()
    for module_name in module_names:
        if module_name.startswith("vibertgrid_d2."):
            module_path = PACKAGE_DIRECTORY.parent.joinpath(*module_name.split("."))
            candidate_files.update([module_path.with_suffix(".py"), module_path / "__init__.py"])
    return {file for file in candidate_files if file.exists()}


def find_dependencies(*relative_paths):
    """Return the given source files and the package's source files that they import transitively."""
    pending_files = {PACKAGE_DIRECTORY / path for path in relative_paths}
    dependencies = set()
    while pending_files:
        path = pending_files.pop()
        dependencies.add(path)
        pending_files |= find_imported_files(path) - dependencies
    return dependencies


def test_cache_is_reused_until_inputs_change_and_leaves_dataset_directory_unchanged(tmp_path, monkeypatch):
    write_document(tmp_path, "a", RECEIPT_TEXT, {"shop": "Maple"})
    initial_files = sorted(tmp_path.iterdir())
    load_single_dataset(tmp_path)

    with monkeypatch.context() as patch:
        patch.delattr(prepare, "store_page")
        patch.delattr(prepare, "ValueMatcher")
        assert load_positive_words(tmp_path) == {"shop": ["Maple"]}

    write_document(tmp_path, "a", RECEIPT_TEXT, {"shop": "Café"})
    assert load_positive_words(tmp_path) == {"shop": ["Café"]}

    write_document(tmp_path, "a", "The CAFÉ", {"shop": "Café"})
    assert load_positive_words(tmp_path) == {"shop": ["CAFÉ"]}

    assert sorted(tmp_path.iterdir()) == initial_files


@pytest.mark.parametrize("setting_name", OcrSettings._fields)
def test_cache_key_includes_each_ocr_setting(tmp_path, monkeypatch, setting_name):
    document_path = tmp_path / "a.png"
    document_path.write_text(setting_name)
    default_settings = OcrSettings()
    ocr_pipeline = default_settings.load()
    used_settings = []

    def record_settings(document_reader, *arguments, **keyword_arguments):
        used_settings.append(document_reader.ocr_settings)
        return []

    monkeypatch.setattr(DocumentReader, "map_pages", record_settings)
    changed_settings = default_settings._replace(**{setting_name: "other"})

    for ocr_settings in (default_settings, changed_settings, default_settings):
        prepare.PreparedDocument({"file_name": str(document_path)}, DocumentReader(ocr_settings, ocr_pipeline))

    assert used_settings == [default_settings, changed_settings]


def test_reading_source_patterns_cover_all_dependencies():
    dependencies = find_dependencies("ocr/document_reader.py", "data/cache.py")
    dependencies |= expand_patterns(["ocr/word_splitter/heads/*"])
    assert dependencies <= expand_patterns(prepare.READING_SOURCE_PATTERNS)


def test_labeling_source_patterns_cover_all_dependencies():
    hashed_files = expand_patterns(prepare.READING_SOURCE_PATTERNS + prepare.LABELING_SOURCE_PATTERNS)
    assert find_dependencies("data/labeling/prepare.py") <= hashed_files
