"""Training hooks, and the writer of the progress log."""

import logging
import math
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Any

from detectron2.engine import HookBase, hooks
from detectron2.utils import comm
from detectron2.utils.events import EventWriter, get_event_storage

from vibertgrid_d2.checkpoint.checkpointer import read_checkpoint
from vibertgrid_d2.checkpoint.model_directory import ModelDirectory
from vibertgrid_d2.config.defaults import HOLDOUT_NAME
from vibertgrid_d2.evaluation.evaluator import FieldEvaluator
from vibertgrid_d2.postprocessing.calibration import MIN_CALIBRATION_SAMPLES, Calibration, CalibrationSample
from vibertgrid_d2.solver.optimizer import OPTIMIZER_NAME_KEY, TEXT

logger = logging.getLogger(__name__)

LOG_PERIOD = 20  # iterations
_BEST_CHECKPOINT_NAME = "model_best"


class LRSchedulerHook(HookBase):
    """Logs `lr` and `lr_text`, and steps `trainer.scheduler`. Detectron2's hook logs only one learning rate."""

    def after_step(self) -> None:
        """Log the learning rates of the finished iteration, and set those of the next."""
        rates: dict[str, float] = {}
        for group in self.trainer.optimizer.param_groups:
            name = "lr_text" if group.get(OPTIMIZER_NAME_KEY) == TEXT else "lr"
            rates.setdefault(name, group["lr"])
        self.trainer.storage.put_scalars(**rates, smoothing_hint=False)
        self.trainer.scheduler.step()


class EvalHook(hooks.EvalHook):
    """Like Detectron2's hook, but it does not evaluate after the last iteration has failed."""

    def after_train(self) -> None:
        """Evaluate if training has finished."""
        if self.trainer.iter >= self.trainer.max_iter:
            super().after_train()


class HoldoutHook(EvalHook):
    """Evaluates the holdout set, keeps the best checkpoint, and calibrates the final weights."""

    def __init__(self, eval_period: int) -> None:
        """Evaluate every `eval_period` iterations and after the last one. With 0, no best checkpoint is kept."""
        super().__init__(eval_period, self._evaluate_holdout)
        self._keeps_best = eval_period > 0

    def _evaluate_holdout(self) -> dict[str, Any]:
        trainer = self.trainer
        evaluator = trainer.test_holdout(trainer.cfg, trainer.model)
        if trainer.iter >= trainer.max_iter:
            self._calibrate_model(evaluator)
        if not comm.is_main_process():
            return {}
        metrics = evaluator.report.compute_metrics()
        if self._keeps_best:
            self._save_if_best(metrics["value_f1"])
        trainer.results[HOLDOUT_NAME] = metrics
        return {HOLDOUT_NAME: metrics}

    def _calibrate_model(self, evaluator: FieldEvaluator) -> None:
        """Fit and store the calibration, and update the report to the confidences that users will get."""
        calibration = _fit_calibration(evaluator.report.calibration_samples) if comm.is_main_process() else None
        calibration = comm.all_gather(calibration)[0]
        if calibration is None:
            return
        model = self.trainer.unwrapped_model
        model.postprocessor = replace(model.postprocessor, calibration=calibration)
        if comm.is_main_process():
            ModelDirectory(Path(self.trainer.cfg.OUTPUT_DIR)).save_calibration(calibration)
            evaluator.update_report(model.postprocessor)

    def _save_if_best(self, score: float) -> None:
        """The best score is stored in the checkpoint itself, so the two stay consistent after a crash."""
        checkpointer = self.trainer.checkpointer
        path = checkpointer.get_path(_BEST_CHECKPOINT_NAME)
        best_score = read_checkpoint(path).get("score", -math.inf) if path.is_file() else -math.inf
        if score > best_score:
            logger.info(f"New best held-out value_f1: {score:.2f}")
            checkpointer.save_weights(_BEST_CHECKPOINT_NAME, {"score": float(score), "iteration": self.trainer.iter})


def _fit_calibration(samples: list[CalibrationSample]) -> Calibration | None:
    if len(samples) < MIN_CALIBRATION_SAMPLES:
        logger.info(f"Skipping calibration: {len(samples)} held-out predictions, minimum {MIN_CALIBRATION_SAMPLES}")
        return None
    calibration = Calibration.fit(samples)
    if calibration.threshold is None:
        outcome = (
            "no confidence threshold reaches 99% precision, so no field is `accepted`; "
            "hold out more documents, or train longer"
        )
    else:
        outcome = f"a confidence threshold of {calibration.threshold:.4f} reaches 99% precision"
    logger.info(f"Calibrated on {len(samples)} held-out predictions; {outcome}")
    return calibration


class ProgressPrinter(EventWriter):
    """Like Detectron2's `CommonMetricPrinter`, but with both learning rates."""

    def __init__(self, max_iter: int) -> None:
        """Print the progress toward `max_iter` iterations."""
        self._max_iter = max_iter

    def write(self) -> None:
        """Log one line for the current iteration."""
        storage = get_event_storage()
        histories = storage.histories()
        if storage.iter >= self._max_iter or "total_loss" not in histories:
            return
        items = [f"iter: {storage.iter + 1}/{self._max_iter}"]
        if "time" in histories:
            remaining_seconds = histories["time"].global_avg() * (self._max_iter - storage.iter - 1)
            items.append(f"eta: {timedelta(seconds=round(remaining_seconds))}")
        for name, history in histories.items():
            if "loss" in name:
                items.append(f"{name}: {history.avg(LOG_PERIOD):.4g}")
        for name in ("lr", "lr_text"):
            if name in histories:
                items.append(f"{name}: {histories[name].latest():.3g}")
        for name in ("time", "data_time"):
            if name in histories:
                items.append(f"{name}: {histories[name].avg(LOG_PERIOD):.3f}")
        logger.info("  ".join(items))
