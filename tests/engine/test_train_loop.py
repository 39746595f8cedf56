"""Deferred metrics, pass sizes, collation in the loader, and the division of cores."""

import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import cv2
import pytest
import torch
from detectron2.engine import DefaultTrainer, hooks
from detectron2.utils import comm

from tests.engine.helpers import load_checkpoint
from tests.modeling.inputs import OperatorRecorder
from tests.samples import format_overrides, get_tiny_settings
from vibertgrid_d2 import DatasetMapper, Trainer, build_train_loader
from vibertgrid_d2.batching.collator import Collator
from vibertgrid_d2.batching.passes import PassPlanner
from vibertgrid_d2.data import build
from vibertgrid_d2.engine.launch import limit_torch_threads
from vibertgrid_d2.solver.optimizer import build_optimizer

pytestmark = pytest.mark.devices("cpu", "cuda")

BENCHMARK_SCRIPT = Path(__file__).parents[2] / "tools/benchmark_gpu.py"
CLIPPING = {"SOLVER.CLIP_GRADIENTS.ENABLED": True, "SOLVER.CLIP_GRADIENTS.CLIP_TYPE": "full_model"}


@pytest.fixture
def build_run_cfg(build_cfg, receipts, tmp_path):
    def build_config(overrides):
        return build_cfg({"DATASETS.TRAIN": str(receipts), "OUTPUT_DIR": tmp_path, "SOLVER.MAX_ITER": 5} | overrides)

    return build_config


def build_deferring_trainer(cfg):
    trainer = Trainer(cfg)
    trainer._trainer.defers_metrics = True  # the default on a GPU
    return trainer


def copy_parameters(model):
    return [parameter.detach().clone() for parameter in model.parameters()]


def record_pass_sizes(trainer, max_page_count):
    """Train on a device whose memory holds `max_page_count` pages, and return the page count of each pass."""
    pass_sizes = []

    def check_memory(_module, arguments):
        pass_sizes.append(len(arguments[0]))
        if pass_sizes[-1] > max_page_count:
            raise torch.cuda.OutOfMemoryError

    trainer.model.register_forward_pre_hook(check_memory)
    trainer.train()
    return pass_sizes


def test_deferred_metrics_reach_storage_at_checkpoints_with_their_iterations(build_run_cfg):
    trainer = build_deferring_trainer(build_run_cfg({"SOLVER.CHECKPOINT_PERIOD": 3}))
    loss_counts = []

    def record_loss_count(trainer):
        loss_counts.append(len(trainer.storage.history("total_loss").values()))

    trainer.register_hooks([hooks.CallbackHook(after_step=record_loss_count)])
    trainer.train()

    assert loss_counts == [1, 1, 3, 3, 5]
    assert [iteration for _, iteration in trainer.storage.history("loss_word_any").values()] == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("overrides", [{}, CLIPPING, CLIPPING | {"VIBERTGRID.PRECISION": "float16"}])
@pytest.mark.parametrize("has_finite_gradients", [False, True])
def test_deferred_non_finite_loss_never_reaches_weights(build_run_cfg, tmp_path, overrides, has_finite_gradients):
    settings = {"SOLVER.MAX_ITER": 9, "SOLVER.CHECKPOINT_PERIOD": 3, "VIBERTGRID.CNN.ENABLED": False}
    trainer = build_deferring_trainer(build_run_cfg(settings | overrides))
    if trainer._trainer.grad_scaler.is_enabled():
        trainer._trainer.grad_scaler = torch.amp.GradScaler(trainer.model.device.type, init_scale=4)
    initial_parameters = copy_parameters(trainer.model)
    last_finite_parameters = []

    def corrupt_loss(model, _inputs, losses):
        if trainer.iter == 3:
            last_finite_parameters.extend(copy_parameters(model))
            loss = losses["loss_word_any"]
            losses["loss_word_any"] = loss + torch.inf if has_finite_gradients else loss * torch.nan

    trainer.model.register_forward_hook(corrupt_loss)

    with pytest.raises(FloatingPointError, match="infinite or NaN at iteration 3"):
        trainer.train()

    assert trainer.iter == 5
    assert not torch.equal(initial_parameters[-1], last_finite_parameters[-1])
    torch.testing.assert_close(copy_parameters(trainer.model), last_finite_parameters, rtol=0, atol=0)
    with pytest.raises(FloatingPointError):
        trainer.checkpointer.save("diverged")
    assert [path.name for path in tmp_path.glob("*.pth")] == ["model_0000002.pth"]
    assert all(tensor.isfinite().all() for tensor in load_checkpoint(tmp_path, "model_0000002.pth")["model"].values())


def test_float16_overflow_skips_first_step_and_next_step_is_unscaled(build_cfg, device):
    layer = torch.nn.Linear(64, 1, bias=False, device=device)
    initial_weight = layer.weight.detach().clone()
    optimizer = build_optimizer(build_cfg({"SOLVER.BASE_LR": 0.5, "SOLVER.WEIGHT_DECAY": 0.0}), layer)
    scaler = torch.amp.GradScaler(device)

    for gradient in (torch.inf, 1):
        optimizer.zero_grad()
        scaler.scale(gradient * layer.weight.sum()).backward()
        scaler.step(optimizer)
        scaler.update()

    torch.testing.assert_close(layer.weight, initial_weight - 0.5)


def test_deferring_step_with_gradient_scaling_reads_no_scalar(build_run_cfg):
    overrides = {"VIBERTGRID.PRECISION": "float16", "VIBERTGRID.CNN.ENABLED": False}
    trainer = build_deferring_trainer(build_run_cfg(overrides))
    recorder = OperatorRecorder()
    run_step = trainer.run_step

    def run_recorded_step():
        with recorder if trainer.iter == 2 else nullcontext():
            run_step()

    trainer.run_step = run_recorded_step
    trainer.train()

    assert {"_fused_adamw_", "_fused_sgd_"} <= recorder.names
    assert not {"_local_scalar_dense", "nonzero"} & recorder.names


@pytest.mark.devices("cuda")
@pytest.mark.parametrize("precision", ["float32", "bfloat16", "float16"])
def test_training_step_does_not_synchronize(build_run_cfg, precision):
    trainer = Trainer(build_run_cfg(CLIPPING | {"VIBERTGRID.PRECISION": precision, "DATALOADER.NUM_WORKERS": 2}))
    pinned_flags = []

    def record_pinned_flag(_module, arguments):
        pinned_flags.append(arguments[0][0]["collated"].arrays.buffer.is_pinned())

    def set_debug_mode(trainer):
        torch.cuda.set_sync_debug_mode("error" if trainer.iter in (2, 3) else "default")

    trainer.model.register_forward_pre_hook(record_pinned_flag)
    trainer.register_hooks([hooks.CallbackHook(before_step=set_debug_mode)])
    try:
        trainer.train()
    finally:
        torch.cuda.set_sync_debug_mode("default")

    assert pinned_flags == [True] * 5


@pytest.mark.parametrize(("pages_per_pass", "cpu_sizes", "cuda_sizes"), [(0, [2, 2, 1], [5]), (3, [3, 2], [3, 2])])
def test_ims_per_pass_selects_pass_sizes(build_run_cfg, device, pages_per_pass, cpu_sizes, cuda_sizes):
    overrides = {"SOLVER.MAX_ITER": 1, "SOLVER.IMS_PER_BATCH": 5, "VIBERTGRID.SOLVER.IMS_PER_PASS": pages_per_pass}

    pass_sizes = record_pass_sizes(Trainer(build_run_cfg(overrides)), max_page_count=5)

    assert pass_sizes == (cpu_sizes if device == "cpu" else cuda_sizes)


def test_passes_get_smaller_with_gpu_memory_and_larger_pages(build_run_cfg, monkeypatch):
    cfg = build_run_cfg({"SOLVER.IMS_PER_BATCH": 16, "VIBERTGRID.PRECISION": "auto"})
    small_inputs = next(iter(build_train_loader(cfg)))
    cfg.INPUT.MIN_SIZE_TRAIN = (704,)
    large_inputs = next(iter(build_train_loader(cfg)))
    cfg.MODEL.DEVICE = "cuda"

    def count_passes(inputs, gibibytes):
        properties = SimpleNamespace(total_memory=gibibytes * 2**30)
        monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: properties)
        return PassPlanner(cfg).count_passes(inputs)

    assert count_passes(large_inputs, 80) == count_passes(small_inputs, 8) == 1
    assert 1 < count_passes(large_inputs, 8) < count_passes(large_inputs, 2) == 8


def test_out_of_memory_error_repeats_iteration_with_smaller_passes(build_run_cfg):
    trainer = Trainer(build_run_cfg({"SOLVER.MAX_ITER": 1, "SOLVER.IMS_PER_BATCH": 8}))
    trainer._trainer._planner.memory_budget = 2**40

    assert record_pass_sizes(trainer, max_page_count=4) == [8, 4, 4]


def test_out_of_memory_error_is_raised_if_two_pages_do_not_fit(build_run_cfg):
    trainer = Trainer(build_run_cfg({"SOLVER.IMS_PER_BATCH": 8}))
    trainer._trainer._planner.memory_budget = 2**40

    with pytest.raises(torch.cuda.OutOfMemoryError):
        record_pass_sizes(trainer, max_page_count=1)


def test_single_threaded_workers_collate_each_pass_for_an_accelerator(build_run_cfg, monkeypatch):
    monkeypatch.setattr(build, "get_core_count", lambda: 2)
    cfg = build_run_cfg({"MODEL.DEVICE": "meta", "DATALOADER.NUM_WORKERS": 4, "SOLVER.IMS_PER_BATCH": 3})
    mapper = DatasetMapper(cfg)

    def map_and_count_threads(page_dict):
        return mapper(page_dict) | {"thread_counts": (torch.get_num_threads(), cv2.getNumThreads())}

    inputs = next(iter(build_train_loader(cfg, map_and_count_threads)))

    assert [page_input["thread_counts"] for page_input in inputs] == [(1, 1)] * 3
    for pass_inputs in (inputs[:2], inputs[2:]):
        arrays = Collator.from_config(cfg).collate_for_training(pass_inputs, torch.device("cpu"))
        assert arrays is pass_inputs[0]["collated"].arrays
        assert not arrays.buffer.is_shared()


@pytest.mark.parametrize(
    ("device_name", "core_count", "rank_count", "is_torchrun", "expected_worker_count", "expected_thread_count"),
    [
        ("cpu", 2, 1, False, 0, 2),
        ("cpu", 16, 1, False, 2, 14),
        ("cuda", 16, 1, False, 4, 12),
        ("cuda", 32, 8, False, 3, 1),
        ("cuda", 4, 8, False, 0, 1),
        ("cuda", 4, 8, True, 3, 1),  # `get_core_count` is per rank under torchrun
    ],
)
def test_workers_and_threads_use_each_core_once(
    build_cfg,
    monkeypatch,
    device_name,
    core_count,
    rank_count,
    is_torchrun,
    expected_worker_count,
    expected_thread_count,
):
    cfg = build_cfg({"MODEL.DEVICE": device_name, "DATALOADER.NUM_WORKERS": 4})
    thread_counts = []
    monkeypatch.setattr(build, "get_core_count", lambda: core_count)
    monkeypatch.setattr(comm, "get_local_size", lambda: rank_count)
    monkeypatch.setattr(torch.distributed, "is_torchelastic_launched", lambda: is_torchrun)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 64)
    monkeypatch.setattr(torch, "set_num_threads", thread_counts.append)

    with limit_torch_threads(cfg):
        assert build.get_worker_count(cfg) == expected_worker_count

    assert thread_counts == [expected_thread_count, 64]


def test_detectron2_trainer_trains_the_model(build_run_cfg):
    class StockTrainer(DefaultTrainer):
        @classmethod
        def build_train_loader(cls, cfg):
            return build_train_loader(cfg)

    trainer = StockTrainer(build_run_cfg({"SOLVER.AMP.ENABLED": False, "SOLVER.WARMUP_ITERS": 0, "SOLVER.MAX_ITER": 2}))
    initial_parameters = copy_parameters(trainer.model)

    trainer.train()

    assert not torch.equal(copy_parameters(trainer.model)[-1], initial_parameters[-1])


@pytest.mark.devices("cpu")
def test_gpu_benchmark_runs_on_cpu_with_tiny_settings(encoders):
    settings = get_tiny_settings(encoders["bert"])
    del settings["VIBERTGRID.FIELDS"]
    command = [sys.executable, BENCHMARK_SCRIPT, "--pages", "2", "--repeats", "1", *format_overrides(settings)]

    result = subprocess.run([*command, "--device", "cpu"], capture_output=True, text=True)

    assert result.returncode == 0, result.stderr
    assert result.stdout.count("target on an H100") == 3
