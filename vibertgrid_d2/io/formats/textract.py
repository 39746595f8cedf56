"""Parser for the JSON output of AWS Textract."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from vibertgrid_d2.io.formats.common import JsonObject, WordsByPage, check_word_count, merge_responses
from vibertgrid_d2.io.page_words import NORMALIZED_PAGE_SIZE, PageWords
from vibertgrid_d2.structures import Word
from vibertgrid_d2.utils.errors import InputError

_RESPONSE_KEYS = {"documentmetadata", "expensedocuments", "jobstatus", "blocktype"}
_UNSUCCESSFUL_STATUSES = ("IN_PROGRESS", "FAILED")
_MAX_BLOCKS_PER_RESPONSE = 1000
_PAGINATION_ADVICE = "follow NextToken and save all responses of the job as a JSON list"


@dataclass
class _Job:
    """The result of one request, which an asynchronous operation divides into several responses."""

    blocks: list[JsonObject] = field(default_factory=list)
    page_numbers: set[int] = field(default_factory=set)  # of the PAGE blocks
    declared_page_count: int = 0


def is_textract(response: JsonObject) -> bool:
    """Return whether `response` is a Textract response or one of its blocks."""
    return bool(response.keys() & _RESPONSE_KEYS) or "blocks" in response


def parse_textract(responses: list[JsonObject]) -> WordsByPage:
    """Return the words of Textract results by page number.

    Args:
        responses: The responses of one asynchronous job, one synchronous response for each page, or a list of blocks.

    Raises:
        InputError: The job did not succeed, or a part of its result is missing.
    """
    if "blocktype" in responses[0]:
        responses = [{"blocks": responses}]
    jobs = _group_into_jobs(responses)
    last_response = responses[-1]
    # If the blocks of all responses were appended to the first, its token is obsolete.
    if last_response.get("nexttoken") and len(last_response.get("blocks") or []) <= _MAX_BLOCKS_PER_RESPONSE:
        raise InputError(f"the Textract result is incomplete: its last response has a NextToken; {_PAGINATION_ADVICE}")
    return merge_responses([_parse_job(job) for job in jobs])


def _group_into_jobs(responses: list[JsonObject]) -> list[_Job]:
    """Start a new job wherever a PAGE block repeats a page number."""
    jobs = [_Job()]
    for response in responses:
        if response.get("jobstatus") in _UNSUCCESSFUL_STATUSES:
            raise InputError(f"the status of the Textract job is {response['jobstatus']}, not SUCCEEDED")
        is_expense = "expensedocuments" in response
        blocks = _get_expense_blocks(response["expensedocuments"]) if is_expense else response["blocks"]
        for page_number, segment in _split_at_page_blocks(blocks):
            if page_number in jobs[-1].page_numbers:
                jobs.append(_Job())
            if page_number is not None:
                jobs[-1].page_numbers.add(page_number)
            jobs[-1].blocks += segment
        if not is_expense:  # AnalyzeExpense omits the pages that belong to no invoice or receipt
            jobs[-1].declared_page_count = int((response.get("documentmetadata") or {}).get("pages") or 0)
    return jobs


def _split_at_page_blocks(blocks: list[JsonObject]) -> Iterator[tuple[int | None, list[JsonObject]]]:
    """Yield segments of `blocks` that have at most one PAGE block, each with that block's page number."""
    page_number = None
    start = 0
    for index, block in enumerate(blocks):
        if block["blocktype"] == "PAGE":
            if page_number is not None:
                yield page_number, blocks[start:index]
                start = index
            page_number = _get_page_number(block)
    yield page_number, blocks[start:]


def _get_expense_blocks(documents: list[JsonObject]) -> list[JsonObject]:
    """Return the blocks of AnalyzeExpense, without the duplicates from several documents on one page."""
    blocks_by_key = {}
    for document in documents:
        if document.get("blocks") is None:
            raise InputError("the AnalyzeExpense result has no Blocks, which contain the words; repeat the request")
        summary_fields = document.get("summaryfields") or []
        default_page_number = min((summary.get("pagenumber") or 1 for summary in summary_fields), default=1)
        for block in document["blocks"]:
            page_number = block.get("page") or default_page_number
            identifier = "PAGE" if block["blocktype"] == "PAGE" else block.get("id") or id(block)
            blocks_by_key[page_number, identifier] = {**block, "page": page_number}
    return list(blocks_by_key.values())


def _parse_job(job: _Job) -> WordsByPage:
    words_by_page: WordsByPage = {}
    for block in job.blocks:
        page_words = words_by_page.setdefault(_get_page_number(block), PageWords([], NORMALIZED_PAGE_SIZE))
        if block["blocktype"] == "WORD":
            page_words.words.append(_parse_word(block))
            check_word_count(page_words.words)
    if missing_count := _count_missing_blocks(job.blocks):
        raise InputError(
            f"the Textract result is incomplete: its relationships refer to blocks that it lacks ({missing_count:,}); "
            f"{_PAGINATION_ADVICE}"
        )
    if 0 < len(words_by_page) < job.declared_page_count:
        raise InputError(
            f"the Textract result is incomplete: it has {len(words_by_page)} of {job.declared_page_count} pages; "
            f"{_PAGINATION_ADVICE}"
        )
    return words_by_page


def _count_missing_blocks(blocks: list[JsonObject]) -> int:
    referenced_ids: set[str] = set()
    for block in blocks:
        for relationship in block.get("relationships") or []:
            referenced_ids.update(relationship.get("ids") or [])
    return len(referenced_ids - {block.get("id") for block in blocks})


def _get_page_number(block: JsonObject) -> int:
    return int(block.get("page") or 1)


def _parse_word(block: JsonObject) -> Word:
    geometry = block["geometry"]
    if geometry.get("polygon"):
        return Word.from_box(block["text"], [(point["x"], point["y"]) for point in geometry["polygon"]])
    box = geometry["boundingbox"]
    right = box["left"] + box["width"]
    bottom = box["top"] + box["height"]
    return Word.from_box(block["text"], (box["left"], box["top"], right, bottom))
