"""Listing of a dataset directory: its documents, and the words files and label files of each."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePath, PurePosixPath

from vibertgrid_d2.data.dataset_dict import DatasetDict, DatasetIssue, DatasetListing
from vibertgrid_d2.data.records import read_record, read_record_table
from vibertgrid_d2.data.regions import (
    CocoImage,
    convert_coco_image,
    is_coco,
    read_azure_fields,
    read_azure_labels,
    read_coco,
)
from vibertgrid_d2.fields.ground_truth import Record
from vibertgrid_d2.io.files import WORDS_SUFFIXES, WORKBOOK_SUFFIXES, find_sidecar_file, is_document
from vibertgrid_d2.utils.errors import InputError, prefix_errors
from vibertgrid_d2.utils.file_io import list_files, parse_json, read_text

_LABEL_STUDIO_PREFIX = re.compile(r"^[0-9a-f]{8}(-|__)")  # prepended to the name of an uploaded file
_SHARED_LABEL_SUFFIXES = (".csv", ".tsv", ".txt", ".json")


def list_directory(directory: Path) -> DatasetListing:
    """List the documents under a directory and read their labels.

    Args:
        directory: The dataset directory, which is searched recursively.
    """
    return _ListingBuilder(directory).build_listing()


class _ListingBuilder:
    """Matches the words files and label files of one directory to its documents."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._issues: list[DatasetIssue] = []
        self._sidecar_paths: set[Path] = set()
        # The key is an ancestor directory of the document and a subpath from `_get_trailing_subpaths`.
        self._document_index: dict[tuple[Path, str], list[DatasetDict]] = defaultdict(list)

    def build_listing(self) -> DatasetListing:
        with prefix_errors(self._directory):
            paths = list_files(self._directory, on_error=self._report_unreadable_directory)
        dataset_dicts = [self._build_dataset_dict(path) for path in paths if is_document(path)]
        for dataset_dict in dataset_dicts:
            self._add_to_index(dataset_dict)
        for path in paths:
            suffix = path.suffix.lower()
            if suffix in _SHARED_LABEL_SUFFIXES and path not in self._sidecar_paths:
                self._add_shared_labels(path)
            elif suffix in WORKBOOK_SUFFIXES:
                self._report_issue(path, "a workbook is not supported; save its records as CSV")
        return DatasetListing(dataset_dicts, self._issues)

    def _report_unreadable_directory(self, path: Path, error: OSError) -> None:
        self._report_issue(path, f"the directory cannot be listed: {error.strerror or error}", is_fatal=True)

    def _build_dataset_dict(self, document_path: Path) -> DatasetDict:
        dataset_dict = DatasetDict(file_name=str(document_path))
        try:
            self._add_sidecars(dataset_dict, document_path)
        except (InputError, OSError) as error:
            dataset_dict["error"] = str(error)
        return dataset_dict

    def _add_sidecars(self, dataset_dict: DatasetDict, document_path: Path) -> None:
        words_path = self._register_sidecars(document_path, WORDS_SUFFIXES)
        record_path = self._register_sidecars(document_path, (".json",))
        # SROIE stores images, words and records in the sibling directories img, box and entities.
        if document_path.parent.name == "img":
            sroie_root = document_path.parent.parent
            words_path = words_path or self._register_sidecars(document_path, (".txt",), sroie_root / "box")
            record_path = record_path or self._register_sidecars(document_path, (".txt",), sroie_root / "entities")

        if words_path:
            dataset_dict["words_file"] = str(words_path)
        if record_path:
            with _wrap_label_errors(record_path):
                dataset_dict["values"] = read_record(record_path)
        self._add_azure_labels(dataset_dict, document_path)

    def _register_sidecars(
        self, document_path: Path, suffixes: tuple[str, ...], directory: Path | None = None
    ) -> Path | None:
        """Exclude the document's sidecar files with these suffixes from the shared label files; return the first."""
        search_results = [find_sidecar_file(document_path, (suffix,), directory) for suffix in suffixes]
        paths = [path for path in search_results if path]
        self._sidecar_paths.update(paths)
        return paths[0] if paths else None

    def _add_azure_labels(self, dataset_dict: DatasetDict, document_path: Path) -> None:
        labels_path = self._register_sidecars(document_path, (".labels.json",))
        if not labels_path:
            return
        fields_path = document_path.with_name("fields.json")
        kinds_by_field = None
        if fields_path.is_file():
            self._sidecar_paths.add(fields_path)
            with _wrap_label_errors(fields_path):
                kinds_by_field = read_azure_fields(fields_path)
        with _wrap_label_errors(labels_path):
            regions = read_azure_labels(labels_path, kinds_by_field or ())
        if not regions:  # nobody has annotated the document, which does not mean that its fields are absent
            return
        dataset_dict["regions"] = regions
        if kinds_by_field is not None:
            dataset_dict["region_labels"] = list(kinds_by_field)
            dataset_dict["field_kinds"] = {name: kind for name, kind in kinds_by_field.items() if kind}

    def _add_to_index(self, dataset_dict: DatasetDict) -> None:
        relative_path = Path(dataset_dict["file_name"]).relative_to(self._directory)
        subpaths = _get_trailing_subpaths(relative_path) + _get_trailing_subpaths(relative_path.with_suffix(""))
        for subpath in subpaths:
            for ancestor in relative_path.parents:
                self._document_index[self._directory / ancestor, subpath].append(dataset_dict)

    def _add_shared_labels(self, path: Path) -> None:
        """Read a file that is not a sidecar of any document, and so may contain the labels of many documents."""
        try:
            with _wrap_label_errors(path):
                if path.suffix.lower() == ".json":
                    is_label_file = self._add_coco_regions(path)
                else:
                    is_label_file = self._add_table_records(path)
            if not is_label_file and path.suffix.lower() != ".txt":  # a text file may be a README or a license
                self._report_issue(path, "the file refers to no document and is ignored")
        except InputError as error:
            self._report_issue(path, str(error).removeprefix(f"{path}: "), is_fatal=True)

    def _add_table_records(self, path: Path) -> bool:
        """Return False if no column of the table contains document names."""
        rows = read_record_table(path, lambda cell: bool(self._find_documents(cell, path)))
        if rows is None:
            return False
        for line_number, document_name, record in rows:
            dataset_dict = self._find_unique_document(document_name, path, f"line {line_number}")
            if dataset_dict:
                _merge_record(dataset_dict, record, f"{path}, line {line_number}")
        return True

    def _add_coco_regions(self, path: Path) -> bool:
        """Return False if the file is not in the COCO format."""
        content = parse_json(read_text(path))
        if not is_coco(content):
            return False
        for coco_image in read_coco(content):
            dataset_dict = self._find_unique_document(coco_image.file_name, path, "an image")
            # An export includes the images that nobody has annotated, which does not mean that their fields are absent.
            if dataset_dict and coco_image.polygons:
                _merge_regions(dataset_dict, coco_image)
        return True

    def _find_documents(self, document_name: str, labels_path: Path) -> list[DatasetDict]:
        """Find the documents that match the longest subpath of the name, under the label file's nearest ancestor."""
        subpaths = _get_trailing_subpaths(PurePosixPath(document_name.replace("\\", "/")))
        if subpaths:
            subpaths.append(_LABEL_STUDIO_PREFIX.sub("", subpaths[-1]))
        for subpath in subpaths:
            for ancestor in labels_path.parents:
                if (ancestor, subpath) in self._document_index:
                    return self._document_index[ancestor, subpath]
        return []

    def _find_unique_document(self, document_name: str, labels_path: Path, location: str) -> DatasetDict | None:
        """Report an issue and return None unless exactly one document matches."""
        matches = self._find_documents(document_name, labels_path)
        if len(matches) == 1:
            return matches[0]
        reason = f"{len(matches)} documents have that name" if matches else "no document has that name"
        self._report_issue(labels_path, f"{location} names {document_name!r}, and {reason}")
        return None

    def _report_issue(self, path: Path, message: str, is_fatal: bool = False) -> None:
        self._issues.append(DatasetIssue(str(path), message, is_fatal))


def _merge_record(dataset_dict: DatasetDict, record: Record, location: str) -> None:
    values = dataset_dict.setdefault("values", {})
    for name, value in record.items():
        stored_value = values.setdefault(name, value)
        if stored_value != value:
            dataset_dict["error"] = (
                f"{location} gives {name} as {value!r}, which conflicts with {stored_value!r} in an earlier record"
            )


def _merge_regions(dataset_dict: DatasetDict, coco_image: CocoImage) -> None:
    try:
        coco_dict = convert_coco_image(coco_image, Path(dataset_dict["file_name"]))
    except InputError as error:
        dataset_dict["error"] = str(error)
        return
    dataset_dict["regions"] = dataset_dict.get("regions", []) + coco_dict["regions"]
    dataset_dict["region_labels"] = dataset_dict.get("region_labels", []) + coco_dict["region_labels"]
    dataset_dict["region_page_size"] = coco_dict["region_page_size"]


@contextmanager
def _wrap_label_errors(path: Path) -> Iterator[None]:
    """Convert the exceptions that a malformed label file causes to an `InputError` that names the file."""
    with prefix_errors(path):
        try:
            yield
        except InputError:
            raise
        except KeyError as error:
            raise InputError(f"the labels are malformed: the key or ID {error} is missing") from error
        except (ArithmeticError, AttributeError, IndexError, TypeError, ValueError) as error:
            raise InputError(f"the labels are malformed: {error}") from error


def _get_trailing_subpaths(path: PurePath) -> list[str]:
    """Return `["a/b.pdf", "b.pdf"]` for `a/b.pdf`, case-folded and in Unicode normalization form C."""
    components = [unicodedata.normalize("NFC", component).casefold() for component in path.parts]
    return ["/".join(components[start:]) for start in range(len(components))]
