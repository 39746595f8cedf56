"""float32 disables TF32 inside the model, and leaves torch's settings unchanged outside it."""

import pytest
import torch

from tests.modeling.inputs import (
    TF32_BACKENDS,
    build_initialized_model,
    build_labeled_input,
    create_noise_page,
    run_backward,
)
from vibertgrid_d2.modeling.precision import use_precision

pytestmark = pytest.mark.devices("cpu", "cuda")


def get_settings():
    return {backend.fp32_precision for backend in TF32_BACKENDS}


@pytest.mark.parametrize(("precision", "expected_setting"), [("float32", "ieee"), ("bfloat16", "tf32")])
def test_tf32_is_disabled_only_during_float32_passes(build_cfg, enable_tf32, precision, expected_setting):
    model = build_initialized_model(build_cfg({"VIBERTGRID.PRECISION": precision}))
    recorded_settings = []
    layer = model.network.backbone.lateral_convs[0]
    layer.register_forward_hook(lambda *_: recorded_settings.append(get_settings()))
    layer.weight.register_hook(lambda _: recorded_settings.append(get_settings()))
    page = create_noise_page()

    run_backward(model.train(), [build_labeled_input(model, page)])
    assert get_settings() == {"tf32"}
    model.eval().score_pages([model.page_encoder(page)])

    assert recorded_settings == [{expected_setting}] * 3
    assert get_settings() == {"tf32"}


@pytest.mark.devices("cpu")  # on CUDA, an autograd thread restores them asynchronously
def test_settings_are_restored_after_failed_backward_pass(build_cfg, enable_tf32):
    model = build_initialized_model(build_cfg()).train()
    model.network.roi_heads.fusion.weight.register_hook(lambda _: 1 / 0)

    with pytest.raises(ZeroDivisionError):
        run_backward(model, [build_labeled_input(model, create_noise_page())])

    assert get_settings() == {"tf32"}


def test_older_settings_stay_readable_and_are_restored(device):
    def get_older_settings():
        return torch.backends.cudnn.allow_tf32, torch.backends.cuda.matmul.allow_tf32

    torch.set_float32_matmul_precision("high")
    try:
        with use_precision(torch.float32, torch.device(device)):
            assert get_older_settings() == (False, False)
        assert get_older_settings() == (True, True)
    finally:
        torch.set_float32_matmul_precision("highest")
