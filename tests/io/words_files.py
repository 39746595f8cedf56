"""The same two words in every format of a words file. `tools/fuzz.py` uses these as seeds."""

import csv
import io
import json
import re

import numpy as np

from vibertgrid_d2.io.formats import read_words_file

WORDS = [("Größe,", (0, 40, 80, 60)), ('"9€"', (100, 40, 140, 60))]
XYWH_HEADER = ["left", "top", "width", "height", "text"]
XYWH_ROWS = [(left, top, right - left, bottom - top, text) for text, (left, top, right, bottom) in WORDS]
AZURE_PAGE_SIZE = {"width": 2, "height": 4, "unit": "inch"}


def get_corners(box, x_scale=1, y_scale=1):
    left, top, right, bottom = box
    return [(x * x_scale, y * y_scale) for x, y in ((left, top), (right, top), (right, bottom), (left, bottom))]


def get_flat_corners(box, scale=1):
    return [coordinate for corner in get_corners(box, scale, scale) for coordinate in corner]


def get_vertices(box):
    return [{"x": x, "y": y} for x, y in get_corners(box)]


def format_csv(header, rows, delimiter=","):
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=delimiter, lineterminator="\n").writerows([header, *rows])
    return buffer.getvalue()


def build_azure_read_json():
    words = [{"text": text, "boundingBox": get_flat_corners(box, 0.01)} for text, box in WORDS]
    page = {"page": 1, **AZURE_PAGE_SIZE, "lines": [{"words": words}]}
    return {"analyzeResult": {"readResults": [page]}}


def build_azure_document_intelligence_json():
    words = [{"content": text, "polygon": get_flat_corners(box, 0.01)} for text, box in WORDS]
    page = {"pageNumber": 1, **AZURE_PAGE_SIZE, "words": words}
    return {"analyzeResult": {"pages": [page]}}


def build_azure_image_analysis_json():
    words = [{"text": text, "boundingPolygon": get_vertices(box)} for text, box in WORDS]
    block = {"lines": [{"words": words}]}
    return {"metadata": {"width": 200, "height": 400}, "readResult": {"blocks": [block]}}


def build_textract_json():
    blocks = [{"BlockType": "PAGE"}, {"BlockType": "LINE"}]
    for text, box in WORDS:
        polygon = [{"X": x, "Y": y} for x, y in get_corners(box, 1 / 200, 1 / 400)]
        blocks.append({"BlockType": "WORD", "Text": text, "Geometry": {"Polygon": polygon}})
    return {"Blocks": blocks}


def build_google_annotations_json():
    annotations = [{"description": "full page text"}]
    for text, box in WORDS:
        # Google omits coordinates that are zero.
        vertices = [{"y": y, "x": x} if x else {"y": y} for x, y in get_corners(box)]
        annotations.append({"description": text, "boundingPoly": {"vertices": vertices}})
    return {"responses": [{"textAnnotations": annotations}]}


def build_google_word(text, box, has_break):
    symbols = [{"text": character} for character in text]
    if has_break:
        symbols[-1]["property"] = {"detectedBreak": {"type": "SPACE"}}
    return {"symbols": symbols, "boundingBox": {"vertices": get_vertices(box)}}


def build_google_full_text_json():
    words = [
        build_google_word("Größe", (0, 40, 70, 60), has_break=False),
        build_google_word(",", (70, 40, 80, 60), has_break=True),
        build_google_word(*WORDS[1], has_break=True),
    ]
    page = {"width": 200, "height": 400, "blocks": [{"paragraphs": [{"words": words}]}]}
    return {"fullTextAnnotation": {"pages": [page]}}


def format_tesseract_tsv():
    header = ["level", "page_num", *XYWH_HEADER]
    page_row = (1, 1, 0, 0, 200, 400, "")
    line_row = (4, 1, 0, 40, 140, 20, "")
    word_rows = [(5, 1, *row) for row in XYWH_ROWS]
    return "".join("\t".join(map(str, row)) + "\n" for row in [header, page_row, line_row, *word_rows])


def format_tesseract_spreadsheet():
    header = ["Level", "Page Num", "Left", "Top", "Width", "Height", "Text"]
    page_row = (1.0, 1.0, 0, 0, 200, 400, "")
    word_rows = [(5.0, 1.0, *row) for row in XYWH_ROWS]
    return format_csv(header, [page_row, *word_rows])


def format_sroie():
    lines = [",".join(map(str, [*get_flat_corners(box), text])) for text, box in WORDS]
    return "\n".join(lines) + "\n"


def format_alto(unit, page_attributes, scale):
    elements = ""
    for *box, text in XYWH_ROWS:
        left, top, width, height = np.multiply(box, scale)
        elements += f"<String HPOS='{left}' VPOS='{top}' WIDTH='{width}' HEIGHT='{height}' CONTENT='{text}'/>"
    return (
        '<alto xmlns="http://www.loc.gov/standards/alto/ns-v3#">'
        f"<MeasurementUnit>{unit}</MeasurementUnit><Page {page_attributes}>{elements}</Page></alto>"
    )


def format_hocr_page(body):
    return f"<html><body><div class='ocr_page' title='image \"a.png\"; bbox 0 0 400 800'>{body}<br></div></body></html>"


def format_hocr_spans(class_name):
    spans = ""
    for text, box in WORDS:
        coordinates = " ".join(str(2 * coordinate) for coordinate in box)
        spans += f"<span class='{class_name}' title='bbox {coordinates}; x_wconf 9'><b>{text}</b></span>"
    return spans


def to_snake_case(content):
    """Rename the keys of a JSON value as a Python SDK's `to_dict` does."""
    if isinstance(content, list):
        return [to_snake_case(item) for item in content]
    if isinstance(content, dict):
        return {re.sub("([A-Z])", r"_\1", key).lower(): to_snake_case(value) for key, value in content.items()}
    return content


def build_azure_read_2_json():
    return {"status": "Succeeded", "recognitionResults": build_azure_read_json()["analyzeResult"]["readResults"]}


def build_azure_sdk_json(page_numbers):
    words = [{"content": text, "polygon": get_vertices(box), "span": None} for text, box in WORDS]
    pages = [{"page_number": number, "width": 200, "height": 400, "words": words} for number in page_numbers]
    return {"api_version": "2023-07-31", "pages": pages}


def build_linked_textract_blocks(page_number=None):
    """Return a PAGE, a LINE and its WORD blocks, with IDs and relationships."""
    blocks = build_textract_json()["Blocks"]
    ids = [f"{page_number}-{index}" for index in range(len(blocks))]
    for block, block_id in zip(blocks, ids, strict=True):
        block["Id"] = block_id
        if page_number:
            block["Page"] = page_number
    blocks[0]["Relationships"] = [{"Type": "CHILD", "Ids": ids[1:2]}]
    blocks[1]["Relationships"] = [{"Type": "CHILD", "Ids": ids[2:]}]
    return blocks


def build_textract_expense_json():
    # Each receipt on the page repeats the page's blocks.
    documents = [{"ExpenseIndex": index, "Blocks": build_linked_textract_blocks()} for index in (1, 2)]
    return {"DocumentMetadata": {"Pages": 1}, "ExpenseDocuments": documents}


def build_google_sdk_json():
    defaults = {"text_annotations": [], "error": {"code": 0, "message": ""}, "context": {"page_number": 0}}
    return defaults | to_snake_case(build_google_full_text_json())


def build_document_ai_json(page_number=1, orientation="PAGE_UP"):
    tokens = []
    text = ""
    for token_text, box in [("Größe", (0, 40, 70, 60)), (", ", (70, 40, 80, 60)), ('"9€"\n', WORDS[1][1])]:
        segment = {"startIndex": str(len(text))} if text else {}  # Google omits zeros and quotes 64-bit integers
        text += token_text
        segment["endIndex"] = str(len(text))
        vertices = [{"x": x, "y": y} for x, y in get_corners(box, 1 / 200, 1 / 400)]
        layout = {"textAnchor": {"textSegments": [segment]}, "boundingPoly": {"normalizedVertices": vertices}}
        tokens.append({"layout": layout | {"orientation": orientation}})
    page = {"pageNumber": page_number, "dimension": {"width": 600, "height": 1200}, "tokens": tokens}
    return {"text": text, "pages": [page]}


def format_page_xml(tag, page_attributes=""):
    elements = ""
    for text, box in WORDS:
        points = " ".join(f"{x},{y}" for x, y in reversed(get_corners(box)))
        alternatives = [
            f"<TextEquiv index='{index}'><Unicode>{unicode_text}</Unicode></TextEquiv>"
            for index, unicode_text in [(2, "other"), (1, text)]
        ]
        elements += f"<{tag}><Coords points='{points}'/>{''.join(alternatives)}</{tag}>"
    if tag == "Word":
        elements = f"<TextLine>{elements}<TextEquiv><Unicode>line text</Unicode></TextEquiv></TextLine>"
    return (
        '<?xml version="1.0" encoding="UTF-8"?>\n'
        '<PcGts xmlns="http://schema.primaresearch.org/PAGE/gts/pagecontent/2019-07-15">'
        f"<Page imageWidth='200' imageHeight='400' {page_attributes}><TextRegion>{elements}</TextRegion></Page></PcGts>"
    )


def format_hocr_with_alternatives(alternatives):
    return format_hocr_page(format_hocr_spans("ocrx_word").replace("</b>", "</b>\n  " + alternatives))


LSTM_CHOICES = "<span class='ocrx_cinfo' id='lstm_choices_1_1_1'>\n<span id='choice_1_1_1'>G</span></span>"
XYWH_CSV = format_csv(XYWH_HEADER, XYWH_ROWS)
# Every entry encodes `WORDS`.
CONTENT_BY_FORMAT = {
    "azure read": build_azure_read_json(),
    "azure document intelligence": build_azure_document_intelligence_json(),
    "azure image analysis": build_azure_image_analysis_json(),
    "azure read 2": build_azure_read_2_json(),
    "azure read sdk": to_snake_case(build_azure_read_json()),
    "azure document intelligence sdk": build_azure_sdk_json([1]),
    "azure form recognizer sdk": build_azure_read_json()["analyzeResult"]["readResults"],
    "textract expense": build_textract_expense_json(),
    "textract blocks": build_linked_textract_blocks(),
    "google sdk": build_google_sdk_json(),
    "google annotations sdk": to_snake_case(build_google_annotations_json()["responses"][0]),
    "google annotation list": build_google_annotations_json()["responses"][0]["textAnnotations"],
    "google full text only": build_google_full_text_json()["fullTextAnnotation"],
    "document ai": {"document": build_document_ai_json()},
    "document ai sdk": to_snake_case(build_document_ai_json(orientation=1)),
    "page xml": format_page_xml("Word"),
    "page xml with lines only": format_page_xml("TextLine"),
    "hocr with lstm choices": format_hocr_with_alternatives(LSTM_CHOICES),
    "hocr with alternatives": format_hocr_with_alternatives("<del class='alt'>other</del>"),
    "textract": build_textract_json(),
    "google annotations": build_google_annotations_json(),
    "google full text": build_google_full_text_json(),
    "json word list": [{"text": text, "box": box} for text, box in WORDS],
    "json with null text": [{"text": text, "box": box} for text, box in [*WORDS, (None, (0, 0, 9, 9))]],
    "tesseract saved by a spreadsheet": format_tesseract_spreadsheet(),
    "tesseract": format_tesseract_tsv(),
    "hocr": format_hocr_page(f"<span class='ocr_line' title='bbox 0 0 9 9'>{format_hocr_spans('ocrx_word')}</span>"),
    "hocr with lines only": format_hocr_page(format_hocr_spans("ocr_line")),
    "alto": format_alto("pixel", "WIDTH='600' HEIGHT='1200'", scale=3),
    "alto without page size": format_alto("inch1200", "", scale=12),
    "csv": XYWH_CSV,
    "csv with corners": format_csv(["Text", "X0", "Y0", "X1", "Y1"], [(text, *box) for text, box in WORDS], ";"),
    "csv with normalized coordinates": format_csv(
        ["text", "x0", "y0", "x1", "y1"], [(text, *np.divide(box, [200, 400, 200, 400])) for text, box in WORDS]
    ),
    "csv with title and blank rows": "Words of page 1,,,,\n\n" + XYWH_CSV.replace("\n", "\n,,,,\n\n"),
    "sroie": format_sroie(),
}


def write_and_read(directory, content, encoding="utf-8", newline="\n"):
    """Write `content`, which is text or a JSON value, to a file named `words`, and parse that file."""
    text = content if isinstance(content, str) else json.dumps(content, ensure_ascii=False, indent=1)
    path = directory / "words"
    path.write_text(text, encoding=encoding, newline=newline)
    return read_words_file(path)
