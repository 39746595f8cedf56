"""The reasons for a person to check a document."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from vibertgrid_d2.postprocessing.postprocessor import Postprocessor
from vibertgrid_d2.structures import Field, ReviewItem


class PageStatistics(NamedTuple):
    """How much of a page was read."""

    word_count: int
    unread_line_count: int


def find_review_items(
    fields: Mapping[str, Field], pages: Sequence[PageStatistics], postprocessor: Postprocessor
) -> list[ReviewItem]:
    """List the reasons to check a document.

    Args:
        fields: The best candidate of each field that was found.
        pages: One entry per page, in order.
        postprocessor: Provides the model's fields and calibration.
    """
    items = []
    word_count = sum(page.word_count for page in pages)
    unread_page_numbers = [number for number, page in enumerate(pages, start=1) if page.unread_line_count]
    if unread_page_numbers:
        line_count = sum(page.unread_line_count for page in pages)
        message = (
            f"OCR could not read {line_count} text lines, the first on page {unread_page_numbers[0]}; "
            "for a script other than Latin, Chinese or Japanese, set VIBERTGRID.OCR_LANGUAGE"
        )
        items.append(ReviewItem("no_text", [], message))
    elif word_count == 0:
        items.append(ReviewItem("no_text", [], "no text was read: the document is blank or damaged"))
    if word_count == 0:
        return items

    for name, field in fields.items():
        if field.value is None:
            items.append(ReviewItem("no_value", [name], f"{name} has no value: {field.reason}"))
    if postprocessor.calibration is None:
        message = "the model is not calibrated, so confidence is not a probability; train it with a holdout set"
        items.append(ReviewItem("uncalibrated", [], message))
    else:
        items += _find_low_confidence_items(fields, postprocessor)
    return items


def _find_low_confidence_items(fields: Mapping[str, Field], postprocessor: Postprocessor) -> list[ReviewItem]:
    if not fields:
        return [ReviewItem("low_confidence", [spec.name for spec in postprocessor.fields], "no field was found")]
    unaccepted_names = [name for name, field in fields.items() if field.value is not None and not field.accepted]
    if not unaccepted_names:
        return []
    if postprocessor.threshold is None:
        message = "no confidence threshold reached 99% precision when the model was calibrated"
    else:
        confidences = ", ".join(f"{name} {fields[name].confidence:.4f}" for name in unaccepted_names)
        message = f"confidence is below the threshold of {postprocessor.threshold:.4f}: {confidences}"
    return [ReviewItem("low_confidence", unaccepted_names, message)]
