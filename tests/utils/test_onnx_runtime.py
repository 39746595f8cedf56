"""Tests of the selection of a GPU for onnxruntime, with a mock of its CUDA provider."""

from unittest.mock import Mock

import onnxruntime
import pytest

from vibertgrid_d2.config.loading import load_plugin_config
from vibertgrid_d2.ocr.pipeline import OcrSettings, get_ocr_settings
from vibertgrid_d2.utils import onnx_runtime
from vibertgrid_d2.utils.onnx_runtime import create_cuda_session, resolve_device

CUDA_PROVIDERS = ["CUDAExecutionProvider", "CPUExecutionProvider"]


@pytest.fixture
def session_class(monkeypatch, tmp_path):
    """Simulate a build of onnxruntime with CUDA, and return the mock of `InferenceSession`."""
    monkeypatch.setenv("VIBERTGRID_CACHE", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.delenv("LOCAL_RANK", raising=False)
    mock = Mock(**{"return_value.get_providers.return_value": CUDA_PROVIDERS})
    monkeypatch.setattr(onnxruntime, "InferenceSession", mock)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: CUDA_PROVIDERS)
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: print("loading"))
    yield mock
    onnx_runtime._acquire_gpu_slot.cache_clear()


def get_device_ids(session_class):
    return [call.args[2][0][1]["device_id"] for call in session_class.call_args_list]


@pytest.mark.parametrize(("device", "expected"), [("", "cuda"), ("cuda:1", "cuda:1"), ("cpu", "cpu"), ("mps", "cpu")])
def test_ocr_device_follows_model_device(session_class, device, expected):
    cfg = load_plugin_config(None, {})
    if device:
        cfg.MODEL = type(cfg)({"DEVICE": device})
    assert get_ocr_settings(cfg).ocr_device == expected


def test_settings_are_the_defaults_without_cuda_provider(monkeypatch):
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: CUDA_PROVIDERS[1:])
    assert get_ocr_settings(load_plugin_config(None, {})) == OcrSettings()


def test_hidden_gpus_select_cpu(session_class, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert create_cuda_session(b"", resolve_device("")) is None
    session_class.assert_not_called()


@pytest.mark.parametrize(("device", "expected"), [("cuda", 3), ("cuda:1", 1)])
def test_rank_uses_its_gpu_unless_one_is_named(session_class, monkeypatch, capsys, device, expected):
    monkeypatch.setenv("LOCAL_RANK", "3")
    assert create_cuda_session(b"", device) is session_class.return_value
    assert get_device_ids(session_class) == [expected]
    assert capsys.readouterr().out == ""


def test_rank_that_sees_one_gpu_uses_it(session_class, monkeypatch):
    monkeypatch.setenv("LOCAL_RANK", "3")
    session_class.side_effect = [RuntimeError("invalid device ordinal"), session_class.return_value]
    assert create_cuda_session(b"", "cuda") is session_class.return_value
    assert get_device_ids(session_class) == [3, 0]


def test_unusable_cuda_gives_no_session_and_a_warning(session_class, caplog):
    session_class.return_value.get_providers.return_value = CUDA_PROVIDERS[1:]
    assert create_cuda_session(b"", "cuda") is None
    assert "cannot use the device cuda" in caplog.text


def test_number_of_processes_on_one_gpu_is_limited(session_class):
    # Each uncached call acquires a lock as another process would.
    locks = [onnx_runtime._acquire_gpu_slot.__wrapped__("0") for _ in range(onnx_runtime._MAX_PROCESSES_PER_GPU)]

    assert None not in locks
    assert create_cuda_session(b"", "cuda:0") is None
    assert create_cuda_session(b"", "cuda:1") is not None
