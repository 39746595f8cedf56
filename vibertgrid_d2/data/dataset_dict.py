"""The dataset dict format, which describes a document and its labels before the document is read."""

from dataclasses import dataclass, field
from typing import NamedTuple, Required, TypedDict

from vibertgrid_d2.fields.ground_truth import Record


class Region(TypedDict):
    """An annotated polygon on a page.

    Attributes:
        label: The field name.
        page: The 1-based page number.
        polygon: The x and y of each vertex, as fractions of the page width and height.
    """

    label: str
    page: int
    polygon: list[float]


class DatasetDict(TypedDict, total=False):
    """One document. A function that is registered in Detectron2's `DatasetCatalog` returns a list of these.

    Attributes:
        file_name: The path of the document. This is the only required key.
        words_file: The path of a file with the document's words.
        values: The ground-truth value of each field.
        regions: The annotated regions.
        region_labels: The fields for which words outside every region are background.
        region_page_size: The width and height of the annotated image. Set only if the regions enclose whole values.
        field_kinds: The kind that a labeling tool declares for a field. It replaces the inferred kind.
        error: The error message, if the document's labels cannot be read.
    """

    file_name: Required[str]
    words_file: str
    values: Record
    regions: list[Region]
    region_labels: list[str]
    region_page_size: list[float]
    field_kinds: dict[str, str]
    error: str


class DatasetIssue(NamedTuple):
    """A warning or an error about one file of a dataset.

    Attributes:
        file: The path of the file.
        message: The description of the issue.
        is_fatal: Whether the whole file is unusable.
    """

    file: str
    message: str
    is_fatal: bool = False


@dataclass
class DatasetListing:
    """The result of listing a dataset.

    Attributes:
        dataset_dicts: One dataset dict for each document.
        issues: The issues of files that do not belong to a single document.
    """

    dataset_dicts: list[DatasetDict] = field(default_factory=list)
    issues: list[DatasetIssue] = field(default_factory=list)
