"""Tests for lexicon correction and confidence calibration."""

import numpy as np
import pytest

from tests.samples import create_page
from vibertgrid_d2.evaluation.confidence import compute_confidence_metrics
from vibertgrid_d2.fields.schema import FieldSpec
from vibertgrid_d2.postprocessing.calibration import (
    Calibration,
    CalibrationSample,
    ConfidenceFeatures,
    find_lowest_threshold,
)
from vibertgrid_d2.postprocessing.decoder import Decoder
from vibertgrid_d2.postprocessing.lexicon import Lexicon
from vibertgrid_d2.postprocessing.postprocessor import Postprocessor

REPEATED_EXAMPLES = [
    ("HARBOUR BOOKS LTD", "Harbour Books Ltd."),
    ("Cafe Nordd", "Café Nord"),
    ("12-3 Mill Lane", "12-3, Mill Lane"),
    ("Unit 12B, Dock 17", "Unit 12B, Dock 7"),
    ("Lot15A Block C", "Lot18A Block G"),
    ("Block A, 1 Quay Road", "Block A, 1 Quay Road"),
    ("C Tools Ltd", "C Tools Ltd"),
    ("Unit 1.2 Dock", "Unit 1.2 Dock"),
    ("राम स्टोर", "राम स्टोर"),
]
SINGLE_EXAMPLE = ("MAPLE INN", "Maple In.n")
LEXICON = Lexicon.from_examples([*REPEATED_EXAMPLES, *REPEATED_EXAMPLES, SINGLE_EXAMPLE])


def decode_document(text, scores, **postprocessor_options):
    decoder = Decoder(Postprocessor([FieldSpec("shop")], **postprocessor_options))
    decoder.add_page(create_page(text), np.array(scores)[:, None])
    return decoder.build_document()


def create_features(min_word_logit, has_value=True, in_lexicon=False):
    """Return the features of a candidate that has no positive neighbor and no runner-up."""
    return ConfidenceFeatures(
        min_word_logit, max_neighbor_logit=-8, runner_up_logit=-20, has_value=has_value, in_lexicon=in_lexicon
    )


def simulate_samples(count, seed):
    """Return overconfident samples whose accuracy decreases with the runner-up logit."""
    rng = np.random.default_rng(seed)
    runner_up_logits = rng.uniform(-8, 5, count)
    accuracies = 1 / (1 + np.exp(runner_up_logits - 2))
    correct_mask = rng.random(count) < accuracies
    samples = []
    for logit, is_correct in zip(runner_up_logits, correct_mask, strict=True):
        features = ConfidenceFeatures(min_word_logit=6, max_neighbor_logit=-6, runner_up_logit=logit, has_value=True)
        samples.append(CalibrationSample("shop", features, confidence=0.99, is_correct=is_correct))
    return samples


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("HARBOUR BOOKS LTD", "Harbour Books Ltd."),
        ("harbour-books, ltd", "Harbour Books Ltd."),
        ("HARBOUR B00KS LTD", "Harbour Books Ltd."),
        ("CAFE NORD", "Café Nord"),
        ("Cafe Nordd", None),
        ("Harbour Cooks Ltd", None),
        ("Harbour Books", None),
        ("MAPLE INN", None),
        ("Harbour Books Ltd 2", None),
        ("12-8 Mill Lane", None),
        ("1-23 Mill Lane", None),
        ("123 Mill Lane", None),
        ("12 – 3 MILL LANE", "12-3, Mill Lane"),
        ("12/3 Mill Lane", None),
        ("12, 3 Mill Lane", None),
        ("12&3 Mill Lane", None),
        ("Block A1 Quay Road", None),
        ("C++ Tools Ltd", None),
        ("Unit 1, 2 Dock", None),
        ("रोमा स्टोर", None),
        ("Lot15A Block C", None),
        ("Unit 128, Dock 7", None),
        ("Unit 12B, Dock 17", None),
    ],
)
def test_lexicon_corrects_spelling_without_matching_other_entities(text, expected):
    assert LEXICON.find_spelling(text) == expected


def test_corrected_field_includes_ocr_text():
    document = decode_document("CAFE NORD", [0.9, 0.9], lexicons={"shop": LEXICON})
    field = document.to_json()["fields"]["shop"]
    assert field["text"] == "Café Nord"
    assert field["value"] == "Café Nord"
    assert field["text_as_read"] == "CAFE NORD"


def test_uncorrected_field_omits_ocr_text():
    document = decode_document("Café Nord", [0.9, 0.9], lexicons={"shop": LEXICON})
    assert "text_as_read" not in document.to_json()["fields"]["shop"]


def test_calibration_generalizes_to_held_out_samples():
    calibration = Calibration.fit(simulate_samples(2000, seed=0))
    held_out_samples = simulate_samples(4000, seed=1)
    calibrated_samples = [
        sample._replace(confidence=calibration.predict_confidence("shop", sample.confidence_features))
        for sample in held_out_samples
    ]

    uncalibrated_metrics = compute_confidence_metrics(held_out_samples, None)
    calibrated_metrics = compute_confidence_metrics(calibrated_samples, calibration.threshold)

    assert uncalibrated_metrics["calibration_error"] > 15
    assert uncalibrated_metrics["accepted_at_99"] == 0
    assert calibrated_metrics["calibration_error"] < 2
    assert calibrated_metrics["accepted"] > 45
    assert calibrated_metrics["accepted_precision"] > 98.3


def test_conflicting_candidate_lowers_confidence_but_duplicate_does_not():
    calibration = Calibration.fit(simulate_samples(500, seed=0))

    def decode_candidates(second_word, second_score):
        document = decode_document(f"Inn\n\n\n\n{second_word}", [0.999, second_score], calibration=calibration)
        return document.candidates["shop"]

    single_candidates = decode_candidates("Bar", 0.01)
    assert single_candidates[0].confidence > 0.95
    assert single_candidates[0].to_json()["accepted"] is True

    duplicate_candidates = decode_candidates("INN", 0.99)
    assert duplicate_candidates[0].confidence > 0.95
    assert duplicate_candidates[1].confidence == duplicate_candidates[0].confidence

    conflicting_candidates = decode_candidates("Bar", 0.99)
    assert conflicting_candidates[0].confidence < 0.5
    assert conflicting_candidates[0].to_json()["accepted"] is False
    assert sum(field.confidence for field in conflicting_candidates) <= 1


def test_field_without_value_is_never_accepted():
    samples = [
        CalibrationSample("day", create_features(8, has_value=index % 4 > 0), confidence=0.999, is_correct=True)
        for index in range(400)
    ]
    calibration = Calibration.fit(samples)._replace(threshold=0.5)
    postprocessor = Postprocessor([FieldSpec("day", "date")], calibration=calibration)

    for text, expected_accepted in (("13/02/2018", True), ("31/02/2018", False), ("03/04/2018", False)):
        decoder = Decoder(postprocessor).add_page(create_page(text), np.array([[0.9999]]))
        field = decoder.build_document().fields["day"]
        assert field.confidence > 0.9
        assert field.accepted is expected_accepted

    metrics = compute_confidence_metrics(samples, 0.5)
    assert metrics["accepted"] == 75
    assert metrics["accepted_at_99"] == 75

    samples_without_value = samples[::4]
    assert Calibration.fit(samples_without_value * 4).threshold is None


def test_calibration_learns_higher_confidence_for_text_in_lexicon():
    samples = []
    for index in range(400):
        in_lexicon = index < 200
        is_correct = in_lexicon or index % 2 == 0
        features = create_features(2, in_lexicon=in_lexicon)
        samples.append(CalibrationSample("shop", features, confidence=0.9, is_correct=is_correct))
    options = {"calibration": Calibration.fit(samples), "lexicons": {"shop": LEXICON}}

    seen_field = decode_document("CAFE NORD", [0.9, 0.9], **options).fields["shop"]
    unseen_field = decode_document("CAFE SUD", [0.9, 0.9], **options).fields["shop"]

    assert seen_field.confidence > 0.9
    assert unseen_field.confidence < 0.65


def test_calibration_on_only_correct_samples_keeps_low_score_uncertain():
    sample = CalibrationSample("shop", create_features(8), confidence=1.0, is_correct=True)
    calibration = Calibration.fit([sample] * 60)
    assert calibration.predict_confidence("shop", create_features(0.05)) < 0.6
    assert calibration.threshold is None


def test_threshold_requires_enough_samples_and_does_not_split_ties():
    counts = [120, 50, 5]
    confidences = np.repeat([0.9, 0.8, 0.8], counts)
    is_correct = np.repeat([True, True, False], counts)
    assert find_lowest_threshold(confidences, is_correct) == 0.9
    assert find_lowest_threshold(confidences[70:], is_correct[70:]) is None
