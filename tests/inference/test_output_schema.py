"""Tests that `to_json` conforms to the output schema."""

from dataclasses import replace

from pydantic import TypeAdapter

from vibertgrid_d2 import Document, Field
from vibertgrid_d2.output_schema import DocumentResult, FieldResult

MINIMAL_FIELD = Field(text="Inn", value="Inn", confidence=0.9, page=1, box=(0, 0, 10.5, 10))
COMPLETE_FIELD = replace(MINIMAL_FIELD, value=None, reason="ambiguous", text_as_read="INN", accepted=False)
DOCUMENT = Document(file="a.png", pages=1, candidates={"shop": [COMPLETE_FIELD, MINIMAL_FIELD]})


def test_minimal_field_has_exactly_the_required_keys():
    assert MINIMAL_FIELD.to_json().keys() == FieldResult.__required_keys__


def test_complete_field_with_alternatives_has_all_keys():
    field_result = DOCUMENT.to_json(True)["fields"]["shop"]

    assert field_result.keys() == FieldResult.__annotations__.keys()


def test_document_has_all_keys():
    assert DOCUMENT.to_json().keys() == DocumentResult.__annotations__.keys()


def test_values_have_the_declared_types():
    result = DOCUMENT.to_json(True)

    assert TypeAdapter(DocumentResult).validate_python(result, strict=True) == result
