"""A pytest plugin that selects the device of a test session.

A session has one device. With `--device cpu`, the default, any GPU is hidden from the tests and their subprocesses.
With `--device cuda`, only the tests whose closest `devices` marker names `cuda` are selected.
"""

import os

import pytest

DEFAULT_DEVICE = "cpu"


def pytest_addoption(parser):
    parser.addoption("--device", choices=["cpu", "cuda"], default=DEFAULT_DEVICE, help="the device to test on")


def pytest_configure(config):
    if config.getoption("device") == "cpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
        return
    import torch

    if not torch.cuda.device_count():
        raise pytest.UsageError("--device is cuda, but torch detects no GPU")


def pytest_collection_modifyitems(config, items):
    selected_items = []
    deselected_items = []
    for item in items:
        marker = item.get_closest_marker("devices")
        is_selected = config.getoption("device") in (marker.args if marker else [DEFAULT_DEVICE])
        (selected_items if is_selected else deselected_items).append(item)
    config.hook.pytest_deselected(items=deselected_items)
    items[:] = selected_items


def pytest_runtest_logreport(report):
    """Print each failure at once, so that a time limit cannot hide it."""
    if report.failed and "PYTEST_XDIST_WORKER" not in os.environ:
        print(f"\nFAILED {report.nodeid}\n{report.longreprtext}", flush=True)


@pytest.fixture(scope="session")
def device(request):
    """The value of MODEL.DEVICE in this session."""
    return request.config.getoption("device")
