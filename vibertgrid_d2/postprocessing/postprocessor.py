"""A model's postprocessing state, and its application to ranked candidates."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from vibertgrid_d2.fields.conventions import Conventions
from vibertgrid_d2.fields.schema import FieldSpec
from vibertgrid_d2.fields.text import normalize_text
from vibertgrid_d2.postprocessing.calibration import Calibration, ConfidenceFeatures
from vibertgrid_d2.postprocessing.lexicon import Lexicon
from vibertgrid_d2.postprocessing.selection import compute_logits
from vibertgrid_d2.structures import Field


@dataclass(frozen=True)
class Postprocessor:
    """The parameters that convert a network's word scores to output fields.

    Attributes:
        fields: The fields, in the order of the score columns.
        conventions: The fallback for documents that imply no date order or decimal mark.
        lexicons: The lexicon of each text field, by field name.
        calibration: The confidence model. If None, a field's confidence is its mean word score.
        model_id: The `model` of each result.
        configured_date_order: VIBERTGRID.VALUES.DATE_ORDER. Unlike `conventions`, it outranks weak evidence and applies
            where the evidence conflicts.
    """

    fields: Sequence[FieldSpec]
    conventions: Conventions = Conventions()
    lexicons: Mapping[str, Lexicon] = field(default_factory=dict)
    calibration: Calibration | None = None
    model_id: str = ""
    configured_date_order: str = ""

    @property
    def threshold(self) -> float | None:
        """The minimum confidence at which a field with a value is accepted, or None if there is none."""
        return self.calibration.threshold if self.calibration else None

    def finalize_candidates(self, field_name: str, candidates: Sequence[Field]) -> list[Field]:
        """Apply the lexicon and the calibration to one field's candidates.

        Args:
            field_name: The name of the field.
            candidates: At least one candidate, best first.

        Returns:
            The updated candidates in the same order. The first has the complete `ConfidenceFeatures`.
        """
        lexicon = self.lexicons.get(field_name)
        if lexicon is not None:
            candidates = [_apply_lexicon(candidate, lexicon) for candidate in candidates]
        best, *alternatives = candidates
        features = _compute_confidence_features(best, alternatives, lexicon)
        best = replace(best, confidence_features=features)
        if self.calibration is None:
            return [best, *alternatives]

        confidence = self.calibration.predict_confidence(field_name, features)
        accepted = None
        if self.threshold is not None:
            accepted = features.has_value and confidence >= self.threshold
        calibrated_candidates = [replace(best, confidence=confidence, accepted=accepted)]
        for alternative in alternatives:
            if _has_same_value(alternative, best):
                alternative_confidence = confidence
            else:
                alternative_confidence = alternative.confidence * (1 - confidence)
            calibrated_candidates.append(replace(alternative, confidence=alternative_confidence))
        return calibrated_candidates


def _apply_lexicon(candidate: Field, lexicon: Lexicon) -> Field:
    spelling = lexicon.find_spelling(candidate.text)
    if spelling is None or spelling == candidate.text:
        return candidate
    return replace(candidate, text=str(spelling), value=spelling, text_as_read=candidate.text)


def _compute_confidence_features(
    best: Field, alternatives: Sequence[Field], lexicon: Lexicon | None
) -> ConfidenceFeatures:
    runner_up_confidence = max(
        (alternative.confidence for alternative in alternatives if not _has_same_value(alternative, best)), default=0.0
    )
    return ConfidenceFeatures(
        min_word_logit=best.confidence_features[0],
        max_neighbor_logit=best.confidence_features[1],
        runner_up_logit=float(compute_logits(np.array(runner_up_confidence))),
        has_value=best.value is not None,
        in_lexicon=lexicon is not None and best.text in lexicon,
    )


def _has_same_value(candidate: Field, other: Field) -> bool:
    """Compare by value if `candidate` has an amount or a date, and otherwise by normalized text."""
    if candidate.value is None or isinstance(candidate.value, str):
        return normalize_text(candidate.text) == normalize_text(other.text)
    return candidate.value == other.value
