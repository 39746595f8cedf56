"""Resolution of record values whose meaning depends on their field and document: `NA`, and date serials."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from vibertgrid_d2.data.cache import StoredPage
from vibertgrid_d2.data.dataset_dict import DatasetDict
from vibertgrid_d2.data.labeling.matcher import ValueMatcher
from vibertgrid_d2.data.labeling.prepare import PreparedDocument
from vibertgrid_d2.fields.conventions import Conventions
from vibertgrid_d2.fields.ground_truth import (
    GroundTruthValue,
    Record,
    infer_kind,
    is_ambiguous_placeholder,
    parse_date_serial,
)
from vibertgrid_d2.fields.schema import DATE, TEXT

_SAMPLE_SIZE = 10  # documents that are searched to decide whether a field's numbers are date serials


@dataclass(frozen=True)
class _Cell:
    """The value of one field in one record, and the pages of its document."""

    record: Record
    field_name: str
    pages: Sequence[StoredPage]

    @property
    def value(self) -> GroundTruthValue:
        return self.record[self.field_name]

    def set_value(self, value: GroundTruthValue) -> None:
        """Replace the record's value with `value`."""
        self.record[self.field_name] = value


def resolve_record_values(
    documents: Sequence[PreparedDocument], unreadable_dataset_dicts: Sequence[DatasetDict], kinds: Mapping[str, str]
) -> None:
    """Replace date serials with ISO dates, and ambiguous placeholders with None, in place.

    `NA` or `None` remains a value only in a text field, if the document prints it, and if no amount or date field has
    the same placeholder.

    Args:
        documents: The readable documents.
        unreadable_dataset_dicts: The other documents.
        kinds: The kinds that are configured or declared, by field name. The others are inferred.
    """
    records: list[tuple[Record, Sequence[StoredPage]]] = [(document.record, document.pages) for document in documents]
    records += [(dataset_dict.get("values", {}), ()) for dataset_dict in unreadable_dataset_dicts]
    cells_by_field = defaultdict(list)
    for record, pages in records:
        for field_name, value in record.items():
            if value is not None:
                cells_by_field[field_name].append(_Cell(record, field_name, pages))

    ambiguous_cells = []
    confirmed_placeholders: set[GroundTruthValue] = set()
    for field_name, cells in cells_by_field.items():
        placeholder_cells = [cell for cell in cells if is_ambiguous_placeholder(cell.value)]
        value_cells = [cell for cell in cells if not is_ambiguous_placeholder(cell.value)]
        _convert_date_serials(value_cells, kinds.get(field_name))
        if placeholder_cells and (kinds.get(field_name) or infer_kind([cell.value for cell in value_cells])) != TEXT:
            confirmed_placeholders.update(cell.value for cell in placeholder_cells)
        ambiguous_cells += placeholder_cells
    for cell in ambiguous_cells:
        if cell.value in confirmed_placeholders or not _is_printed_word(cell):
            cell.set_value(None)


def _convert_date_serials(cells: list[_Cell], kind: str | None) -> None:
    serial_cells = [cell for cell in cells if parse_date_serial(cell.value)]
    if not serial_cells:
        return
    if kind is None:
        other_values = [cell.value for cell in cells if not parse_date_serial(cell.value)]
        is_date_field = infer_kind(other_values) == DATE or _has_printed_dates(serial_cells)
    else:
        is_date_field = kind == DATE
    if is_date_field:
        for cell in serial_cells:
            cell.set_value(str(parse_date_serial(cell.value)))


def _has_printed_dates(serial_cells: list[_Cell]) -> bool:
    """Return whether at least half of the documents print the date, and not the number, as for an identifier."""
    sampled_cells = [cell for cell in serial_cells if cell.pages][:_SAMPLE_SIZE]
    date_count = 0
    for cell in sampled_cells:
        matcher = ValueMatcher([page.load() for page in cell.pages], Conventions())
        has_date = matcher.match_value(str(parse_date_serial(cell.value)), DATE).occurrences
        if has_date and not _is_printed_word(cell):
            date_count += 1
    return date_count > 0 and date_count >= len(sampled_cells) / 2


def _is_printed_word(cell: _Cell) -> bool:
    text = str(cell.value).lower()
    return any(word.text.strip(".,:;()").lower() == text for page in cell.pages for word in page.load().words)
