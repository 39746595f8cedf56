import logging
import os

import pytest
from hypothesis import settings

from tests.recognizer import write_recognizer
from tests.samples import (
    format_overrides,
    generate_first_page,
    generate_last_page,
    get_tiny_settings,
    write_encoder,
    write_receipts,
)
from vibertgrid_d2 import Extractor
from vibertgrid_d2.cli import main

os.environ["HF_HUB_OFFLINE"] = "1"
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def isolate_cache(tmp_path_factory):
    os.environ["VIBERTGRID_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def reset_loggers():
    """Remove the handlers that a training run adds, which would outlive the test's captured streams."""
    yield
    for name in ("vibertgrid_d2", "detectron2", "fvcore"):
        logging.getLogger(name).handlers.clear()


@pytest.fixture(scope="session")
def encoders(tmp_path_factory):
    """The directories of tiny text encoders with random weights, by model family."""
    return {
        family: write_encoder(tmp_path_factory.mktemp(family), family) for family in ("bert", "roberta", "layoutlm")
    }


@pytest.fixture(scope="session")
def receipts(tmp_path_factory):
    """A dataset of 24 receipts. Tests must not modify it."""
    return write_receipts(tmp_path_factory.mktemp("receipts"), range(24))


@pytest.fixture(scope="session")
def build_cfg(encoders, device):
    """A function that returns the config of a tiny model."""
    from detectron2.config import get_cfg

    from vibertgrid_d2 import add_vibertgrid_config
    from vibertgrid_d2.config.overrides import apply_settings

    def build(overrides=None, family="bert"):
        cfg = get_cfg()
        add_vibertgrid_config(cfg)
        return apply_settings(cfg, get_tiny_settings(encoders[family], device) | (overrides or {}))

    return build


@pytest.fixture(scope="session")
def build_train_arguments(encoders, receipts, device):
    """A function that returns the command-line arguments for training a tiny model."""

    def build(output_directory, overrides=None):
        run_settings = get_tiny_settings(encoders["bert"], device)
        run_settings |= {"DATASETS.TRAIN": receipts, "OUTPUT_DIR": output_directory}
        run_settings |= overrides or {}
        return ["train", "--config-file", "sroie_small.yaml", *format_overrides(run_settings)]

    return build


@pytest.fixture(scope="session")
def model_directory(tmp_path_factory, build_train_arguments):
    """A tiny model that is trained to convergence on the sample receipts. Tests must not modify it."""
    # With fewer receipts the model would overfit, and its predictions on new ones would depend on CPU rounding.
    dataset_directory = write_receipts(tmp_path_factory.mktemp("training"), range(100))
    write_receipts(dataset_directory, range(1000, 1020), generate_first_page)
    write_receipts(dataset_directory, range(1020, 1040), generate_last_page)
    overrides = {
        "DATASETS.TRAIN": dataset_directory,
        "SOLVER.MAX_ITER": 300,
        "SOLVER.BASE_LR": 0.002,
        "VIBERTGRID.SOLVER.TEXT_LR": 0.002,
        "VIBERTGRID.FIELDS": [],
    }
    directory = tmp_path_factory.mktemp("model")
    assert main(build_train_arguments(directory, overrides)) == 0
    return directory


@pytest.fixture(scope="session")
def extractor(model_directory, device):
    return Extractor(model_directory, {"MODEL.DEVICE": device})


@pytest.fixture(scope="session")
def exported_directory(tmp_path_factory, model_directory):
    """The export of `model_directory`. Tests must not modify it."""
    directory = tmp_path_factory.mktemp("exported")
    assert main(["export", str(model_directory), str(directory)]) == 0
    return directory


@pytest.fixture(scope="session")
def recognizer(tmp_path_factory):
    return write_recognizer(tmp_path_factory.mktemp("trocr"))


@pytest.fixture
def run(capsys):
    """A function that runs a command, and returns its exit status, standard output and standard error."""

    def run_cli(*arguments):
        capsys.readouterr()
        status = main([str(argument) for argument in arguments])
        captured = capsys.readouterr()
        return status, captured.out, captured.err

    return run_cli
