"""Detectron2's `DefaultPredictor` and `Visualizer`."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from detectron2.config import get_cfg
from detectron2.data import MetadataCatalog
from detectron2.engine import DefaultPredictor
from detectron2.utils.visualizer import Visualizer

from tests.samples import arrange_page, generate_receipt
from vibertgrid_d2 import Extractor, InputError, add_vibertgrid_config, build_test_loader, model_zoo
from vibertgrid_d2.modeling.meta_arch import register_field_names
from vibertgrid_d2.ocr.pipeline import OcrPipeline

pytestmark = pytest.mark.devices("cpu", "cuda")

PREDICTION_SCRIPT = """
import cv2, json
from detectron2.engine import DefaultPredictor
from vibertgrid_d2 import model_zoo

output = DefaultPredictor(model_zoo.get_config("moved"))(cv2.imread("receipt.png"))
print(json.dumps({name: str(field.value) for name, field in output["fields"].items()}))
"""


def load_config(directory, *overrides):
    cfg = get_cfg()
    add_vibertgrid_config(cfg)
    cfg.merge_from_file(str(directory / "config.yaml"), allow_unsafe=False)
    cfg.merge_from_list(["MODEL.WEIGHTS", str(directory / "model_final.pth"), *overrides])
    return cfg


def convert_to_bgr(image):
    return np.ascontiguousarray(np.asarray(image)[..., ::-1])


def test_moved_model_predicts_offline_without_its_pretrained_encoder(model_directory, encoders, tmp_path):
    moved_directory = shutil.copytree(model_directory, tmp_path / "moved")
    for path in (moved_directory / "config.yaml", moved_directory / "model.json"):
        assert str(encoders["bert"]) in path.read_text()
        path.write_text(path.read_text().replace(str(encoders["bert"]), "missing/encoder"))
    image, _, record = generate_receipt(100)
    image.save(tmp_path / "receipt.png")
    environment = os.environ | {"HF_HOME": str(tmp_path / "empty")}

    result = subprocess.run(
        [sys.executable, "-c", PREDICTION_SCRIPT], cwd=tmp_path, env=environment, capture_output=True, text=True
    )

    assert "Traceback" not in result.stderr
    assert json.loads(result.stdout) == record


def test_instances_use_coordinates_of_the_input_image(model_directory):
    image, words, _ = generate_receipt(100)

    output = DefaultPredictor(load_config(model_directory))(convert_to_bgr(np.rot90(image, 2)))

    instances = output["instances"]
    assert instances.image_size == (360, 420)
    assert instances.pred_classes.tolist() == [0, 1, 2]
    left, top, right, bottom = words[-5].box
    total = instances[instances.pred_classes == 2]
    np.testing.assert_allclose(total.pred_boxes.tensor[0], [420 - right, 360 - bottom, 420 - left, 360 - top], atol=12)
    assert total.scores.item() == pytest.approx(output["fields"]["total"].confidence)


def test_visualizer_labels_instances_with_field_names(model_directory):
    other_model_cfg = load_config(model_directory, "DATASETS.TEST", ("visualized",), "VIBERTGRID.FIELDS", ["other"])
    register_field_names(other_model_cfg)
    predictor = DefaultPredictor(load_config(model_directory, "DATASETS.TEST", ("visualized",)))
    image, _, _ = generate_receipt(100)
    instances = predictor(convert_to_bgr(image))["instances"]
    train_metadata = MetadataCatalog.get(predictor.cfg.DATASETS.TRAIN[0])

    for metadata in (predictor.metadata, predictor.model.metadata, train_metadata):
        drawing = Visualizer(np.asarray(image), metadata).draw_instance_predictions(instances)
        assert sorted(label.get_text().split()[0] for label in drawing.ax.texts) == ["date", "shop", "total"]


def test_blank_page_has_no_fields(model_directory):
    output = DefaultPredictor(load_config(model_directory))(np.full((300, 200, 3), 255, np.uint8))

    assert output["fields"] == {}
    assert len(output["instances"]) == 0


@pytest.mark.parametrize("input_format", ["BGR", "RGB"])
def test_predictor_test_loader_and_extractor_give_equal_scores(model_directory, extractor, receipts, input_format):
    image, words, _ = generate_receipt(0)
    predictor = DefaultPredictor(load_config(model_directory, "INPUT.FORMAT", input_format))
    predictor.model.ocr_pipeline = OcrPipeline(lambda _: words)

    predictor_output = predictor(convert_to_bgr(image))
    loader_output = extractor.model(next(iter(build_test_loader(extractor.cfg, str(receipts)))))[0]

    tolerance = 0 if extractor.model.device.type == "cpu" else 1e-5  # a GPU's sums depend on the batch shape
    np.testing.assert_allclose(loader_output["word_scores"], predictor_output["word_scores"], rtol=0, atol=tolerance)
    fields = extractor(receipts / "r0.png").fields
    assert fields.keys() == predictor_output["fields"].keys()
    for name, expected in predictor_output["fields"].items():
        assert fields[name] == replace(expected, confidence=pytest.approx(expected.confidence, rel=0, abs=tolerance))


def test_bfloat16_scores_are_close_to_float32(model_directory, extractor):
    image, words, _ = generate_receipt(0)
    page = extractor.model.page_encoder(arrange_page(np.asarray(image), words))

    (actual,) = Extractor(model_directory, {"VIBERTGRID.PRECISION": "bfloat16"}).model.score_pages([page])

    (expected,) = extractor.model.score_pages([page])
    assert 0 < np.abs(actual - expected).max() < 0.05


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        (["VIBERTGRID.FIELDS", ["shop", "total:amount", "date:date"]], "other fields"),
        (["VIBERTGRID.FIELDS", ["shop", "date:date"]], "other fields"),
        (["MODEL.ROI_BOX_HEAD.FC_DIM", 16], "does not fit this config"),
        (["VIBERTGRID.TEXT.LAYERS", 1], "does not fit this config"),
        (["VIBERTGRID.CNN.USE_IMAGE", False], "does not fit this config"),
        (["VIBERTGRID.TEXT.NAME", "other"], "was trained with the encoder"),
        (["MODEL.WEIGHTS", ""], "no trained weights"),
        (["MODEL.WEIGHTS", "gone.pth"], "no such weights file"),
        (["INPUT.MIN_SIZE_TEST", 800], "VIBERTGRID.INPUT.MIN_SIZE_TEST"),
        (["MODEL.ROI_HEADS.SCORE_THRESH_TEST", 0.7], "SCORE_THRESH_TEST is 0.7, which is not supported"),
    ],
)
def test_config_that_does_not_match_weights_raises(model_directory, overrides, expected_message):
    with pytest.raises(InputError, match=expected_message):
        DefaultPredictor(load_config(model_directory, *overrides))(np.zeros((64, 64, 3), np.uint8))


def test_checkpoint_of_another_model_raises(model_directory, tmp_path):
    torch.save({"model": {"head.weight": torch.zeros(3)}}, tmp_path / "other.pth")

    with pytest.raises(InputError, match="does not fit this config"):
        DefaultPredictor(load_config(model_directory, "MODEL.WEIGHTS", str(tmp_path / "other.pth")))


def test_fields_and_conventions_default_to_those_of_the_model_directory(model_directory):
    cfg = load_config(model_directory, "VIBERTGRID.FIELDS", [], "VIBERTGRID.VALUES.LEARNED", ["", ""])

    model = DefaultPredictor(cfg).model

    assert [field.name for field in model.fields] == ["shop", "date", "total"]
    assert model.postprocessor.conventions == ("DMY", ".")


def test_model_zoo_config_uses_the_available_device(model_directory, device):
    assert device == model_zoo.get_config(model_directory).MODEL.DEVICE


def test_class_names_that_the_user_registered_are_kept(model_directory):
    MetadataCatalog.get("custom_names").thing_classes = ["Shop", "Date", "Total"]

    predictor = DefaultPredictor(load_config(model_directory, "DATASETS.TEST", ("custom_names",)))

    assert predictor.metadata.thing_classes == ["Shop", "Date", "Total"]


def test_model_with_unregistered_head_raises_with_its_name(model_directory):
    with pytest.raises(InputError, match="'MissingHead', which is not registered"):
        Extractor(model_directory, {"MODEL.ROI_HEADS.NAME": "MissingHead"})
