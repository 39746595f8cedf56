"""Tests of words files that are empty, truncated, paginated or too large."""

import numpy as np
import pytest

from tests.io.words_files import (
    CONTENT_BY_FORMAT,
    WORDS,
    XYWH_CSV,
    build_azure_sdk_json,
    build_document_ai_json,
    build_google_sdk_json,
    build_linked_textract_blocks,
    format_alto,
    format_hocr_page,
    format_hocr_spans,
    format_tesseract_tsv,
    write_and_read,
)
from tests.samples import render_lines
from vibertgrid_d2.io.image import Raster
from vibertgrid_d2.io.page_words import PageWords
from vibertgrid_d2.utils.errors import InputError

TEXTS = [text for text, _ in WORDS]
PRINTED_RASTER = Raster(np.asarray(render_lines(["Total 9.00"])[0]))
BLANK_RASTER = Raster(np.full((100, 100, 3), 255, np.uint8))
TSV = format_tesseract_tsv()
SYNCHRONOUS_RESPONSE = {"DocumentMetadata": {"Pages": 1}, "Blocks": build_linked_textract_blocks()}
JOB_BLOCKS = build_linked_textract_blocks(1) + build_linked_textract_blocks(2)
JOB_METADATA = {"DocumentMetadata": {"Pages": 2}, "JobStatus": "SUCCEEDED"}
SHARDS = [build_document_ai_json(number) | {"shardInfo": {"shardCount": "2"}} for number in (1, 2)]


@pytest.mark.parametrize(
    ("content", "expected_page_numbers"),
    [
        (build_azure_sdk_json([3, 4]), [3, 4]),
        ([build_azure_sdk_json([3]), build_azure_sdk_json([1, 2])], [1, 2, 3]),
        ([CONTENT_BY_FORMAT["azure read"]] * 2, [1, 2]),
        ([build_google_sdk_json(), {}, build_google_sdk_json()], [1, 3]),
        ([CONTENT_BY_FORMAT["google annotations"]] * 2, [1, 2]),
        ({"responses": [{"responses": [build_google_sdk_json() | {"context": {"page_number": 4}}]}]}, [4]),
        ([SYNCHRONOUS_RESPONSE] * 3, [1, 2, 3]),
        ([{"Blocks": build_linked_textract_blocks(1)}] * 2, [1, 2]),
        ({"Blocks": build_linked_textract_blocks() * 2}, [1, 2]),
        (
            [JOB_METADATA | {"Blocks": JOB_BLOCKS[:3], "NextToken": "a"}, JOB_METADATA | {"Blocks": JOB_BLOCKS[3:]}],
            [1, 2],
        ),
        ([CONTENT_BY_FORMAT["textract expense"]] * 2, [1, 2]),
        (SHARDS, [1, 2]),
        (TSV + TSV, [1, 2]),
        ([word | {"page": 2} for word in CONTENT_BY_FORMAT["json word list"]], [2]),
    ],
)
def test_words_are_assigned_to_their_pages(tmp_path, content, expected_page_numbers):
    words_by_page = write_and_read(tmp_path, content)
    texts_by_page = {number: [word.text for word in page.words] for number, page in words_by_page.items() if page.words}
    assert texts_by_page == dict.fromkeys(expected_page_numbers, TEXTS)


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ({"analyzeResult": {"readResults": [{"page": 1, "width": 2, "height": 4}]}}, "includeTextDetails=true"),
        ({"analyzeResult": {"readResults": [{"lines": []}], "documentResults": [{}]}}, "includeTextDetails=true"),
        ({"status": "running"}, "status of the Azure operation is 'running'"),
        ({"error": {"code": "429"}}, "reported an error: .*429"),
        ([build_azure_sdk_json([1, 2])] * 2, "page 1 occurs twice"),
        ({"Blocks": JOB_BLOCKS[:3]}, r"refer to blocks that it lacks \(1\)"),
        (JOB_METADATA | {"Blocks": JOB_BLOCKS[:4]}, "it has 1 of 2 pages"),
        ({"Blocks": JOB_BLOCKS[:4], "NextToken": "a"}, "last response has a NextToken"),
        ({"JobStatus": "IN_PROGRESS"}, "status of the Textract job is IN_PROGRESS"),
        ({"ExpenseDocuments": [{"SummaryFields": []}]}, "has no Blocks"),
        ({"responses": [{"error": {"message": "Bad image data"}}]}, "Bad image data"),
        (SHARDS[0], "it has 1 of 2 shards"),
        (build_document_ai_json() | {"text": "Grö"}, "the text has 3 characters"),
        (TSV[: TSV.index("5\t1")], "truncated: its last row starts a block"),
        (TSV[: TSV.rindex("\t")], "truncated: its last row ends before the column 'text'"),
        (TSV[:-3] + "\0" * 100, "NUL characters"),
        (XYWH_CSV[: XYWH_CSV.index("100") + 3], "line 3: the row ends before the column 'top'"),
        (XYWH_CSV[:-4], "line 3: a quote is not closed"),
        ('x,y,w,h,text\n1,2,3,4,"\n5,6,7,8,9.00\n1,2,3,4,"\n', "the text contains other rows"),
        (CONTENT_BY_FORMAT["hocr"].removesuffix("</body></html>"), "truncated"),
        (CONTENT_BY_FORMAT["alto"][:-20], "truncated"),
        (CONTENT_BY_FORMAT["page xml"][:-20], "truncated"),
        ([{"text": "a", "box": [0, 0, 1, 1], "page": 0}], "page numbers must start at 1"),
        ([{"text": "a", "box": [0, 9, 0, 9]}], "boxes of page 1 have no width and no height"),
    ],
)
def test_incomplete_file_is_rejected_with_its_cause(tmp_path, content, expected_message):
    with pytest.raises(InputError, match=f"words: .*{expected_message}"):
        write_and_read(tmp_path, content)


@pytest.mark.parametrize(
    "content",
    [
        [],
        {"responses": [{}]},
        {"Blocks": []},
        {"pages": [{"pageNumber": 1, "words": []}]},
        {"analyzeResult": {"readResults": [{"lines": []}]}},
        "x,y,w,h,text\n",
        "x,y,w,h,text\n1,2,3,4, \n",
        format_hocr_page(""),
        "<alto></alto>",
    ],
)
def test_file_without_words_is_an_error_only_for_a_printed_page(tmp_path, content):
    page_words = write_and_read(tmp_path, content)[1]
    assert not any(word.text for word in page_words.scale_to_image(BLANK_RASTER))
    with pytest.raises(InputError, match="words has no words for this page, but the page has printed text"):
        page_words.scale_to_image(PRINTED_RASTER)


def test_empty_list_from_a_caller_is_not_an_error():
    assert PageWords.from_word_list([]).scale_to_image(PRINTED_RASTER) == []


@pytest.mark.parametrize(
    ("prefix", "item", "count", "expected_message"),
    [
        ("x,y,w,h,text\n", "1,2,3,4,a\n", 2_000_000, "lines in a words file exceeds the limit of 1,000,000"),
        ("x,y,w,h,text\n", "1,2,3,4,a\n", 500_000, "20,001 words on a page"),
        ("x,y,w,h,text\n", ",", 1_000_001, "characters in a line"),
        ("[", "{},", 5_000_001, "values in a JSON file exceeds the limit of 10,000,000"),
        ("<alto>", "<a>", 2_000_001, "tags in a words file exceeds the limit of 2,000,000"),
        ("<alto><Page>", "<String/>", 500_000, "20,001 words on a page"),
    ],
)
def test_oversized_file_is_rejected_at_its_limit(tmp_path, prefix, item, count, expected_message):
    with pytest.raises(InputError, match=expected_message):
        write_and_read(tmp_path, prefix + item * count)


def test_deeply_nested_markup_is_read(tmp_path):
    depth = 40_000
    hocr = format_hocr_page("<span>x" * depth + format_hocr_spans("ocrx_word") + "</span>" * depth)
    alto = format_alto("pixel", "", scale=1).replace("<String", "<a>" * depth + "<String", 1)
    for content in (hocr, alto.replace("</Page>", "</a>" * depth + "</Page>")):
        assert [word.text for word in write_and_read(tmp_path, content)[1].words] == TEXTS
