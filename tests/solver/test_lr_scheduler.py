import pytest
import torch

from vibertgrid_d2.config.loading import find_config, get_default_config, read_config
from vibertgrid_d2.config.overrides import apply_settings
from vibertgrid_d2.solver.lr_scheduler import advance_scheduler, build_lr_scheduler, resolve_schedule
from vibertgrid_d2.solver.optimizer import OPTIMIZER_NAME_KEY, REST, TEXT

PAGE_COUNT = 160


def load_paper_config(overrides):
    cfg = apply_settings(get_default_config(), read_config(find_config("sroie.yaml")) | overrides)
    return resolve_schedule(cfg, PAGE_COUNT)


def compute_rates(cfg, iterations):
    """Return the learning rates at the ascending `iterations`, by optimizer name."""
    groups = [
        {"params": [torch.zeros(1, requires_grad=True)], "lr": rate, OPTIMIZER_NAME_KEY: name}
        for name, rate in ((TEXT, cfg.VIBERTGRID.SOLVER.TEXT_LR), (REST, cfg.SOLVER.BASE_LR))
    ]
    optimizer = torch.optim.SGD(groups)
    scheduler = build_lr_scheduler(cfg, optimizer)
    rates = {TEXT: [], REST: []}
    for iteration in iterations:
        advance_scheduler(scheduler, iteration)
        for group in optimizer.param_groups:
            rates[group[OPTIMIZER_NAME_KEY]].append(group["lr"])
    return rates


def test_paper_schedule_warms_up_both_rates_and_decays_only_the_cnn_rate():
    cfg = load_paper_config({})

    rates = compute_rates(cfg, [5, 10, 149, 150, 299, 300, 329])

    assert cfg.SOLVER.MAX_ITER == 330
    assert rates[REST] == pytest.approx([0.008, 0.016, 0.016, 0.0016, 0.0016, 0.00016, 0.00016], rel=0.01)
    assert rates[TEXT] == pytest.approx([1e-5] + [2e-5] * 6, rel=0.01)


def test_max_iter_scales_decay_milestones():
    rates = compute_rates(load_paper_config({"SOLVER.MAX_ITER": 33}), [14, 15])

    assert rates[REST] == pytest.approx([0.016, 0.0016])


def test_cosine_schedule_decays_both_rates_in_proportion_to_base_lr_end():
    overrides = {"SOLVER.LR_SCHEDULER_NAME": "WarmupCosineLR", "SOLVER.BASE_LR_END": 0.004, "SOLVER.WARMUP_ITERS": 0}

    rates = compute_rates(load_paper_config(overrides), [0, 165, 329])

    assert rates[REST] == pytest.approx([0.016, 0.010, 0.004], rel=1e-3)
    assert rates[TEXT] == pytest.approx([2e-5, 1.25e-5, 5e-6], rel=1e-3)
