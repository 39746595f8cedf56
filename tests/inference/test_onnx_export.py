import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

from tests.samples import arrange_page, generate_receipt, lay_out_words
from vibertgrid_d2 import Extractor, InputError
from vibertgrid_d2.cli import main

pytestmark = pytest.mark.devices("cpu", "cuda")

CLI_WITHOUT_TORCH = """
import sys
sys.modules.update(dict.fromkeys(["torch", "detectron2", "transformers", "timm"]))
from vibertgrid_d2.cli import main
from vibertgrid_d2.inference import server
sys.exit(main(sys.argv[1:]))
"""


def create_pages():
    """Return a receipt, and pages of noise with many words, one word and no words."""
    image, receipt_words, _ = generate_receipt(7)
    noise = np.random.default_rng(0).integers(0, 256, (1500, 900, 3), dtype=np.uint8)
    words = lay_out_words("\n".join(["total 12.34 bread cheese 567 thank you x y z q"] * 55))
    noise_pages = [arrange_page(noise, page_words) for page_words in (words, words[:1], [])]
    return [arrange_page(np.asarray(image), receipt_words), *noise_pages]


def assert_equal_scores(trained_directory, exported_directory, device):
    trained_model = Extractor(trained_directory, {"MODEL.DEVICE": device}).model
    exported_model = Extractor(exported_directory).model
    for page in create_pages():
        (expected,) = trained_model.score_pages([trained_model.page_encoder(page)])
        (actual,) = exported_model.score_pages([exported_model.page_encoder(page)])
        np.testing.assert_allclose(actual, expected, atol=1e-3, strict=True)


def run_without_torch(*arguments):
    stdout = subprocess.check_output([sys.executable, "-c", CLI_WITHOUT_TORCH, *arguments])
    return json.loads(stdout)


def test_export_matches_model_for_any_page_size_and_word_count(model_directory, exported_directory, device):
    assert_equal_scores(model_directory, exported_directory, device)


@pytest.mark.parametrize(
    ("family", "disabled_key"),
    [
        ("layoutlm", "VIBERTGRID.CNN.ENABLED"),
        ("roberta", "VIBERTGRID.CNN.ENABLED"),
        ("bert", "VIBERTGRID.TEXT.ENABLED"),
    ],
)
def test_export_supports_other_encoders_and_ablations(
    build_train_arguments, encoders, device, tmp_path, family, disabled_key
):
    overrides = {disabled_key: False, "VIBERTGRID.TEXT.NAME": encoders[family], "SOLVER.MAX_ITER": 2}
    assert main(build_train_arguments(tmp_path / "run", overrides)) == 0

    assert main(["export", str(tmp_path / "run"), str(tmp_path / "exported")]) == 0

    assert_equal_scores(tmp_path / "run", tmp_path / "exported", device)


def test_exported_model_extracts_and_evaluates_without_torch(exported_directory, receipts, tmp_path):
    image, _, record = generate_receipt(100)
    image.save(tmp_path / "scan.png")
    moved_directory = shutil.copytree(exported_directory, tmp_path / "moved")

    result = run_without_torch("extract", moved_directory, tmp_path / "scan.png")
    metrics = run_without_torch("evaluate", moved_directory, receipts, "--json")

    assert {name: field["value"] for name, field in result["fields"].items()} == record
    assert metrics["value_f1"] > 95


def test_export_and_training_do_not_overwrite_a_model(
    run, build_train_arguments, model_directory, exported_directory, tmp_path
):
    directory = shutil.copytree(exported_directory, tmp_path / "exported")

    for arguments, expected_message in (
        (["export", model_directory, directory], "already exists"),
        (["export", directory, tmp_path / "second_export"], "already an exported model"),
        (build_train_arguments(directory), "contains an exported model"),
    ):
        status, _, stderr = run(*arguments)
        assert status == 1
        assert expected_message in stderr


def test_exported_model_rejects_invalid_settings(exported_directory):
    with pytest.raises(InputError, match="PRECISION cannot be set for an exported model"):
        Extractor(exported_directory, {"VIBERTGRID.PRECISION": "bfloat16"})
    with pytest.raises(InputError, match="DATE_ORDER is 'DM'"):
        Extractor(exported_directory, {"VIBERTGRID.VALUES.DATE_ORDER": "DM"})


def test_damaged_graph_raises_with_file_name(exported_directory, tmp_path):
    directory = shutil.copytree(exported_directory, tmp_path / "exported")
    (directory / "network.onnx").write_text("truncated")

    with pytest.raises(InputError, match="network.onnx: not a readable ONNX graph"):
        Extractor(directory)
