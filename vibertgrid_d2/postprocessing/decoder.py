"""Decoding of per-page word scores to a `Document`."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from vibertgrid_d2.fields.conventions import resolve_value
from vibertgrid_d2.fields.evidence import DocumentConventions, DocumentEvidence
from vibertgrid_d2.fields.schema import TEXT, FieldSpec, parse_fields
from vibertgrid_d2.fields.text import JoinedText
from vibertgrid_d2.postprocessing.candidates import Candidate, generate_candidates
from vibertgrid_d2.postprocessing.postprocessor import Postprocessor
from vibertgrid_d2.postprocessing.review import PageStatistics, find_review_items
from vibertgrid_d2.structures import Document, Field, Page, Word
from vibertgrid_d2.utils.errors import InputError

_WARM_UP_TEXT = "Germany 1 May 2020 1.00 EUR"
_MAX_CANDIDATES = 10  # per field
_MAX_PENDING_CHARACTER_COUNT = 20_000


class Decoder:
    """Accumulates the field candidates of one document page by page, without retaining the pages."""

    def __init__(self, postprocessor: Postprocessor) -> None:
        """Create a decoder that has no pages.

        Args:
            postprocessor: The model's fields, conventions, lexicons and calibration.
        """
        self.postprocessor = postprocessor
        self._pages: list[PageStatistics] = []
        self._evidence = DocumentEvidence()
        self._pending_texts: list[str] = []  # the slow search for evidence is needed only for an ambiguous value
        self._candidates: dict[FieldSpec, list[Candidate]] = defaultdict(list)

    def add_page(self, page: Page, scores: np.ndarray) -> "Decoder":
        """Decode the next page of the document.

        Args:
            page: The page.
            scores: [words, fields] scores from 0 to 1.

        Returns:
            This decoder.
        """
        if not np.isfinite(scores).all():
            raise InputError("the model's scores are infinite or NaN, so its weights are damaged")
        self._pages.append(PageStatistics(len(page.words), page.unread_line_count))
        if any(spec.kind != TEXT for spec in self.postprocessor.fields):
            self._add_texts([JoinedText(page.words, range(len(page.words))).text])
        for spec, field_scores in zip(self.postprocessor.fields, scores.T, strict=True):
            self._add_candidates(spec, generate_candidates(page, field_scores, spec.kind))
        return self

    def merge(self, other: "Decoder") -> None:
        """Append the pages of another decoder, with the same result as `add_page` for each of them.

        Args:
            other: A decoder for the same fields, whose pages follow this decoder's pages. It is not modified.
        """
        self._pages += other._pages
        self._evidence.merge(other._evidence)
        self._add_texts(other._pending_texts)
        for spec, candidates in other._candidates.items():
            self._add_candidates(spec, candidates)

    def build_document(self, file: str | None = None) -> Document:
        """Build the prediction for all pages that were added.

        Args:
            file: The file name to store in the result.

        Returns:
            The document. Fields without a candidate are omitted.
        """
        mentions = [candidate.mention for candidates in self._candidates.values() for candidate in candidates]
        if any(mention and len(mention.values) > 1 for mention in mentions):
            self.collect_evidence()
        conventions = self._evidence.infer_conventions(
            self.postprocessor.conventions, self.postprocessor.configured_date_order
        )
        fields_by_name = {}
        for spec, candidates in self._candidates.items():
            if not candidates:
                continue
            fields = [_resolve_candidate(candidate, conventions) for candidate in candidates]
            unique_fields = list(dict.fromkeys(fields))
            fields_by_name[spec.name] = self.postprocessor.finalize_candidates(spec.name, unique_fields)
        word_count = sum(page.word_count for page in self._pages)
        document = Document(file, len(self._pages), fields_by_name, word_count, model=self.postprocessor.model_id)
        return replace(document, review=find_review_items(document.fields, self._pages, self.postprocessor))

    def collect_evidence(self) -> "Decoder":
        """Search the pages for evidence of their conventions now instead of on demand, and return this decoder."""
        while self._pending_texts:
            self._evidence.add_text(self._pending_texts.pop())
        return self

    def _add_texts(self, page_texts: list[str]) -> None:
        self._pending_texts += page_texts
        if sum(map(len, self._pending_texts)) > _MAX_PENDING_CHARACTER_COUNT:
            self.collect_evidence()

    def _add_candidates(self, spec: FieldSpec, new_candidates: Iterable[Candidate]) -> None:
        """Keep the `_MAX_CANDIDATES` best candidates. The sort is stable, so ties remain in page order."""
        candidates = [*self._candidates[spec], *new_candidates]
        candidates.sort(key=lambda candidate: (candidate.is_parsed, candidate.logit), reverse=True)
        self._candidates[spec] = candidates[:_MAX_CANDIDATES]


def warm_up_decoder() -> None:
    """Load the locale data and compile the patterns that decoding needs, so that an idle worker does it early."""
    words = [Word.from_box(text, (index, 0, index + 1, 1)) for index, text in enumerate(_WARM_UP_TEXT.split())]
    fields = parse_fields(["Date:date", "Amount:amount"])
    scores = np.ones((len(words), len(fields)))
    Decoder(Postprocessor(fields)).add_page(Page(1, len(words), 1, words), scores).collect_evidence()


def _resolve_candidate(candidate: Candidate, conventions: DocumentConventions) -> Field:
    if candidate.mention is None:
        return candidate.field
    value, reason = resolve_value(candidate.mention, conventions)
    return replace(candidate.field, value=value, reason=reason)
