"""The accepted values of MODEL.WEIGHTS and of a MODEL argument."""

import functools
import shutil
import threading
import uuid
from contextlib import ExitStack
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import cv2
import pytest
import torch
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.engine import DefaultPredictor
from detectron2.utils.file_io import PathHandler, PathManager

from tests.test_release import FIXTURES
from vibertgrid_d2 import Extractor, InputError, Trainer, model_zoo
from vibertgrid_d2.checkpoint.model_source import ModelSource

IMAGE_PATH = FIXTURES / "documents/r2000.png"


class CopyingHandler(PathHandler):
    """Serves the fixtures, and caches each file at an unrelated local path."""

    def __init__(self, cache_directory):
        super().__init__()
        self.prefix = f"test{uuid.uuid4().hex}://"
        self._cache_directory = cache_directory

    def _get_supported_prefixes(self):
        return [self.prefix]

    def _get_local_path(self, path, **_):
        source_path = FIXTURES / path.removeprefix(self.prefix)
        cache_path = self._cache_directory / uuid.uuid4().hex
        shutil.copy(source_path, cache_path)
        return str(cache_path)


@pytest.fixture
def handler_prefix(tmp_path):
    handler = CopyingHandler(tmp_path)
    PathManager.register_handler(handler)
    return handler.prefix


@pytest.fixture
def serve_directory(monkeypatch):
    """A function that serves a directory on the loopback interface, and returns its URL."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ExitStack() as stack:

        def start_server(directory):
            request_handler = functools.partial(SimpleHTTPRequestHandler, directory=directory)
            server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), request_handler))
            threading.Thread(target=server.serve_forever).start()
            stack.callback(server.shutdown)
            return f"http://127.0.0.1:{server.server_port}/"

        yield start_server


@pytest.fixture
def http_prefix(serve_directory):
    return serve_directory(FIXTURES)


@pytest.fixture(params=["local", "handler_prefix", "http_prefix"])
def prefix(request):
    return f"{FIXTURES}/" if request.param == "local" else request.getfixturevalue(request.param)


def assert_lexicon_and_calibration_applied(fields):
    assert fields["shop"].text == "CORNER BAKERY."
    assert fields["shop"].accepted


@pytest.mark.parametrize("name", ["model", "model/", "model/model_final.pth"])
def test_default_predictor_loads_directory_or_checkpoint(prefix, name):
    cfg = model_zoo.get_config(FIXTURES / "model")
    cfg.MODEL.WEIGHTS = prefix + name
    cfg.VIBERTGRID.FIELDS = []

    output = DefaultPredictor(cfg)(cv2.imread(str(IMAGE_PATH)))

    assert_lexicon_and_calibration_applied(output["fields"])


@pytest.mark.parametrize("name", ["model", "exported"])
def test_extractor_loads_model_directory(prefix, name):
    assert_lexicon_and_calibration_applied(Extractor(prefix + name)(IMAGE_PATH).fields)


def test_trainer_fine_tunes_from_model_directory(prefix, receipts, tmp_path):
    cfg = model_zoo.get_config(prefix + "model")
    cfg.merge_from_list(["DATASETS.TRAIN", (str(receipts),), "OUTPUT_DIR", str(tmp_path / "run")])
    cfg.MODEL.WEIGHTS = prefix + "model"
    trainer = Trainer(cfg)

    trainer.resume_or_load(resume=False)

    expected_weights = torch.load(FIXTURES / "model/model_final.pth", weights_only=True)["model"]
    torch.testing.assert_close(dict(trainer.model.state_dict()), dict(expected_weights), check_device=False)


def test_missing_model_raises_with_its_name(prefix):
    with pytest.raises(InputError, match="missing_model: no "):
        ModelSource.resolve(prefix + "missing_model")


def test_exported_model_is_rejected_as_weights(prefix):
    with pytest.raises(InputError, match="exported is an exported model"):
        ModelSource.resolve(prefix + "exported")
    with pytest.raises(InputError, match="exported is an exported model"):
        model_zoo.get_config(prefix + "exported")


def test_checkpointer_is_unchanged_for_other_models():
    with pytest.raises(AssertionError, match="not found"):
        DetectionCheckpointer(torch.nn.Linear(1, 1)).load(str(FIXTURES / "model"))


def test_models_at_the_same_path_of_two_hosts_have_separate_cache_entries(http_prefix, serve_directory, tmp_path):
    shutil.copytree(FIXTURES / "exported", tmp_path / "exported", ignore=shutil.ignore_patterns("calibration.json"))
    (tmp_path / "exported/lexicon.json").write_text("{}")
    assert_lexicon_and_calibration_applied(Extractor(http_prefix + "exported")(IMAGE_PATH).fields)

    second_url = serve_directory(tmp_path)
    extractor = Extractor(second_url + "exported")
    shop = extractor(IMAGE_PATH).fields["shop"]

    assert shop.text == "Corner Bakery"
    assert shop.accepted is None


def test_loading_other_weights_replaces_the_calibration(tmp_path):
    ignore = shutil.ignore_patterns("calibration.json")
    uncalibrated_directory = shutil.copytree(FIXTURES / "model", tmp_path / "model", ignore=ignore)
    model = DefaultPredictor(model_zoo.get_config(FIXTURES / "model")).model
    assert model.postprocessor.calibration is not None

    DetectionCheckpointer(model).load(str(uncalibrated_directory))

    assert model.postprocessor.calibration is None


def test_fields_come_from_the_manifest_if_the_config_was_overwritten(tmp_path):
    directory = shutil.copytree(FIXTURES / "model", tmp_path / "model")
    cfg = model_zoo.get_config(directory)
    cfg.VIBERTGRID.FIELDS = []
    (directory / "config.yaml").write_text(cfg.dump())

    assert model_zoo.get_config(directory).VIBERTGRID.FIELDS == ["shop", "date:date", "total:amount"]
