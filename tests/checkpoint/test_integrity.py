"""Detection of damaged or inconsistent model files, and the identity of a model."""

import hashlib
import json
import shutil

import pytest
from detectron2.engine import DefaultPredictor
from detectron2.modeling import build_model

from tests.test_release import FIXTURES
from vibertgrid_d2 import Extractor, InputError, model_zoo
from vibertgrid_d2.cli import main


def overwrite_block(path):
    """Overwrite 4 KB in the tensor data with valid floats, which keeps the file loadable."""
    with path.open("r+b") as file:
        file.seek(path.stat().st_size // 4)
        file.write(b"\x3c" * 4096)


def test_results_report_the_stored_checksum(run, model_directory, receipts):
    checksum = hashlib.sha256((model_directory / "model_final.pth").read_bytes()).hexdigest()

    _, stdout, _ = run("extract", model_directory, receipts / "r0.png")

    assert json.loads((model_directory / "checksums.json").read_text()) == {"model_final.pth": checksum}
    assert json.loads(stdout)["model"] == f"{model_directory.name}@{checksum[:8]}"


@pytest.mark.parametrize("has_checksums", [True, False])
def test_damaged_checkpoint_is_rejected_on_every_path(
    run, build_train_arguments, model_directory, tmp_path, has_checksums
):
    directory = shutil.copytree(model_directory, tmp_path / "model")
    overwrite_block(directory / "model_final.pth")
    if not has_checksums:
        (directory / "checksums.json").unlink()
    expected_message = "model_final.pth: the file is damaged"

    with pytest.raises(InputError, match=expected_message):
        Extractor(directory)
    with pytest.raises(InputError, match=expected_message):
        DefaultPredictor(model_zoo.get_config(directory))
    assert expected_message in run(*build_train_arguments(tmp_path / "tuned", {"MODEL.WEIGHTS": directory}))[2]
    assert expected_message in run(*build_train_arguments(directory), "--resume")[2]


def test_damaged_graph_is_rejected(exported_directory, tmp_path):
    directory = shutil.copytree(exported_directory, tmp_path / "exported")
    overwrite_block(directory / "network.onnx")

    with pytest.raises(InputError, match="network.onnx: (the file is damaged|not a readable)"):
        Extractor(directory)


def test_non_finite_scores_raise(model_directory, receipts):
    extractor = Extractor(model_directory)
    extractor.model.network.roi_heads.fusion.bias.data.fill_(float("nan"))

    with pytest.raises(InputError, match="scores are infinite or NaN"):
        extractor(receipts / "r0.png")


def test_export_with_swapped_fields_is_rejected(tmp_path):
    config_path = shutil.copytree(FIXTURES / "exported", tmp_path / "exported") / "config.yaml"
    config_path.write_text(config_path.read_text().replace("- shop\n  - date:date", "- date:date\n  - shop"))

    with pytest.raises(InputError, match=r"config.yaml: .*exported with \['shop', 'date', 'total'\]"):
        Extractor(config_path.parent)


def test_export_contains_no_path_of_the_training_machine(model_directory, tmp_path_factory, tmp_path):
    heads_path = tmp_path / "heads.json"
    heads_path.write_text('{"name": "publisher/model", "heads": []}')
    directory = tmp_path / "exported"

    assert (
        main(["export", str(model_directory), str(directory), "--set", "VIBERTGRID.RECOGNISER", str(heads_path)]) == 0
    )

    path_prefix = bytes(tmp_path_factory.getbasetemp())
    assert path_prefix in (model_directory / "config.yaml").read_bytes()
    assert [path.name for path in directory.rglob("*.*") if path_prefix in path.read_bytes()] == []
    assert str(directory / "attention_heads.json") == Extractor(directory).cfg.VIBERTGRID.RECOGNISER
    assert (directory / "attention_heads.json").read_text() == heads_path.read_text()


@pytest.mark.parametrize(("family", "max_window"), [("bert", 512), ("roberta", 510)])
def test_window_past_the_usable_positions_is_rejected_when_the_model_is_built(build_cfg, family, max_window):
    build_model(build_cfg({"VIBERTGRID.TEXT.WINDOW": max_window}, family))

    with pytest.raises(InputError, match=rf"WINDOW \({max_window + 1}\) \+ 2 exceeds the {max_window + 2} usable"):
        build_model(build_cfg({"VIBERTGRID.TEXT.WINDOW": max_window + 1}, family))
