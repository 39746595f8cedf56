"""The `DefaultTrainer` subclass."""

import logging
import sys
import weakref
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from detectron2.engine import DefaultTrainer, HookBase, TrainerBase, hooks
from detectron2.engine.defaults import create_ddp_model, default_writers
from detectron2.evaluation import DatasetEvaluator, DatasetEvaluators, inference_on_dataset
from detectron2.modeling import build_model
from detectron2.solver import LRMultiplier
from detectron2.utils import comm
from detectron2.utils.env import seed_all_rng
from detectron2.utils.events import EventWriter
from detectron2.utils.logger import setup_logger
from fvcore.common.param_scheduler import ParamScheduler
from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from vibertgrid_d2.checkpoint.checkpointer import Checkpointer
from vibertgrid_d2.checkpoint.fine_tuning import load_for_fine_tuning
from vibertgrid_d2.checkpoint.model_directory import ModelDirectory
from vibertgrid_d2.checkpoint.model_source import ModelSource, migrate_config
from vibertgrid_d2.config.defaults import HOLDOUT_NAME
from vibertgrid_d2.config.detectron2_keys import check_detectron2_keys
from vibertgrid_d2.config.validation import check_config
from vibertgrid_d2.data.build import build_test_loader, build_train_loader, get_local_batch_size
from vibertgrid_d2.data.labeling.lexicons import learn_lexicons
from vibertgrid_d2.data.provider import DatasetProvider
from vibertgrid_d2.engine.hooks import LOG_PERIOD, EvalHook, HoldoutHook, LRSchedulerHook, ProgressPrinter
from vibertgrid_d2.engine.launch import limit_torch_threads
from vibertgrid_d2.engine.output_directory import check_output_directory, check_restartable, check_resumable
from vibertgrid_d2.engine.setup import load_test_data, load_training_data, resolve_config
from vibertgrid_d2.engine.train_loop import AccumulatingTrainer, unwrap_model
from vibertgrid_d2.evaluation.evaluator import FieldEvaluator
from vibertgrid_d2.evaluation.verification import check_expected_results, verify_results
from vibertgrid_d2.modeling.meta_arch import ViBERTgrid
from vibertgrid_d2.solver.lr_scheduler import advance_scheduler, build_lr_scheduler, resolve_schedule
from vibertgrid_d2.solver.optimizer import build_optimizer
from vibertgrid_d2.utils.errors import InputError

logger = logging.getLogger(__name__)

# The method whose override takes over the Detectron2 keys of a component.
_BUILDER_NAMES = {
    "mapper": "build_train_loader",
    "train_loader": "build_train_loader",
    "optimizer": "build_optimizer",
    "lr_scheduler": "build_lr_scheduler",
    "hooks": "build_hooks",
}


class Trainer(DefaultTrainer):
    """Trains a ViBERTgrid model into OUTPUT_DIR. Its `build_*` and `test` methods have Detectron2's signatures.

    Attributes:
        cfg: A frozen copy of the config, with the fields, SOLVER.MAX_ITER and the schedule derived from the data. The
            `build_*` methods receive it.
        scheduler: The result of `build_lr_scheduler`.
        unwrapped_model: `model` without its DistributedDataParallel wrapper.
        results: The latest metrics by dataset name, on the main process.
    """

    def __init__(self, cfg: CfgNode) -> None:
        """Load the datasets of `cfg`, and build the model, optimizer, scheduler, data loader and hooks."""
        # DefaultTrainer's constructor needs CUDA for AMP and DDP, and an iteration count before the data is loaded.
        TrainerBase.__init__(self)
        for name in ("detectron2", "vibertgrid_d2"):
            if not logging.getLogger(name).isEnabledFor(logging.INFO):
                setup_logger(cfg.OUTPUT_DIR, comm.get_rank(), name=name, color=sys.stdout.isatty())

        self._directory = ModelDirectory(Path(cfg.OUTPUT_DIR))
        resumed_directory = self._directory if self._directory.has_weights() else None
        self._source = ModelSource.resolve(cfg.MODEL.WEIGHTS)
        cfg = cfg.clone()
        cfg.defrost()
        for directory in (self._source.directory, resumed_directory):
            if directory:
                migrate_config(cfg, directory)
        self._check_config(cfg)

        self._provider = DatasetProvider(resumed_directory)
        split = load_training_data(cfg, self._provider)
        self._training_digests = split.previous_digests | split.train.get_digests()
        self._has_holdout = bool(split.holdout.documents)
        # The stored config keeps the schedule in epochs, so that it can be reused with another dataset.
        self._stored_cfg = resolve_config(cfg, split.train, self._source, resumed_directory)
        cfg = resolve_schedule(self._stored_cfg, len(split.train.get_labeled_page_indices()))
        load_test_data(cfg, self._provider)

        self.cfg = cfg
        self.start_iter = 0
        self.max_iter = cfg.SOLVER.MAX_ITER
        self.results: dict[str, Any] = {}
        self._may_resume = False
        seed_all_rng(cfg.SEED)
        with self._provider.activate():
            self.unwrapped_model = self.build_model(cfg)
            # The lexicons and the calibration of the initial weights do not carry over.
            lexicons = learn_lexicons(split.train) if cfg.VIBERTGRID.LEXICON else {}
            self.unwrapped_model.postprocessor = replace(ModelSource().load_postprocessor(cfg), lexicons=lexicons)
            self._build_training_loop(cfg)
            self.register_hooks(self.build_hooks())

    @classmethod
    def _check_config(cls, cfg: CfgNode) -> None:
        """Reject invalid and unsupported settings before the data is loaded, which can take hours."""
        check_config(cfg)
        check_expected_results(cfg)
        get_local_batch_size(cfg)
        check_detectron2_keys(cfg, "model")
        check_detectron2_keys(cfg, "trainer")
        for component, builder_name in _BUILDER_NAMES.items():
            defining_class = next(base for base in cls.__mro__ if builder_name in vars(base))
            if defining_class is Trainer:
                check_detectron2_keys(cfg, component)

    def _build_training_loop(self, cfg: CfgNode) -> None:
        # The training loop clips the gradients. Detectron2's optimizer would too, and it rejects `full_model`.
        optimizer_cfg = cfg.clone()
        optimizer_cfg.merge_from_list(["SOLVER.CLIP_GRADIENTS.ENABLED", False])
        optimizer = self.build_optimizer(optimizer_cfg, self.unwrapped_model)
        data_loader = self.build_train_loader(cfg)
        device_ids = [comm.get_local_rank()] if self.unwrapped_model.device.type == "cuda" else None
        model = create_ddp_model(self.unwrapped_model, broadcast_buffers=False, device_ids=device_ids)
        self._trainer = AccumulatingTrainer(model, data_loader, optimizer, cfg)
        scheduler = self.build_lr_scheduler(cfg, optimizer)
        if isinstance(scheduler, ParamScheduler):
            scheduler = LRMultiplier(optimizer, scheduler, self.max_iter)
        self.scheduler = scheduler
        self.checkpointer = Checkpointer(
            self.unwrapped_model, cfg.OUTPUT_DIR, cfg.VIBERTGRID.SOLVER.KEEP_CHECKPOINTS, trainer=weakref.proxy(self)
        )

    @classmethod
    def build_model(cls, cfg: CfgNode) -> ViBERTgrid:
        """Build the model of `cfg`, without loading MODEL.WEIGHTS."""
        model = build_model(cfg)
        parameter_count = sum(parameter.numel() for parameter in model.parameters())
        logger.info(f"The model has {parameter_count / 1e6:.1f}M parameters")
        return model

    @classmethod
    def build_optimizer(cls, cfg: CfgNode, model: nn.Module) -> Optimizer:
        """Build the two optimizers of `cfg` for `model`. An override may return any torch optimizer."""
        return build_optimizer(cfg, model)

    @classmethod
    def build_lr_scheduler(cls, cfg: CfgNode, optimizer: Optimizer) -> LRScheduler | ParamScheduler:
        """Build the scheduler of `cfg` for `optimizer`. An override may return a torch or an fvcore scheduler."""
        return build_lr_scheduler(cfg, optimizer)

    @classmethod
    def build_train_loader(cls, cfg: CfgNode) -> Iterable[list[dict[str, Any]]]:
        """Build the training loader of `cfg`. An override may return any infinite iterable of input lists."""
        return build_train_loader(cfg)

    @classmethod
    def build_test_loader(cls, cfg: CfgNode, dataset_name: str) -> Any:
        """Build the loader of `cfg` for `dataset_name`, which is in DATASETS.TEST or is `holdout`."""
        return build_test_loader(cfg, dataset_name)

    @classmethod
    def build_evaluator(cls, cfg: CfgNode, dataset_name: str) -> DatasetEvaluator:
        """Build the evaluator of `cfg` for `dataset_name`. An override may return any `DatasetEvaluator`."""
        return FieldEvaluator(cfg, dataset_name, _get_report_directory(cfg))

    def build_hooks(self) -> list[HookBase]:
        """Build the timing, scheduling, checkpointing, evaluation and logging hooks, in this order."""
        check_detectron2_keys(self.cfg, "hooks")
        eval_period = self.cfg.TEST.EVAL_PERIOD
        training_hooks = [hooks.IterationTimer(), LRSchedulerHook()]
        if comm.is_main_process():
            training_hooks.append(hooks.PeriodicCheckpointer(self.checkpointer, self.cfg.SOLVER.CHECKPOINT_PERIOD))
        if self._has_holdout:
            training_hooks.append(HoldoutHook(eval_period))  # first, so that the test sets get its calibration
        training_hooks.append(EvalHook(eval_period, self._test_and_keep_results))
        if comm.is_main_process():
            training_hooks.append(hooks.PeriodicWriter(self.build_writers(), LOG_PERIOD))
        return training_hooks

    def build_writers(self) -> list[EventWriter]:
        """Build the writers of the log, metrics.json and TensorBoard."""
        Path(self.cfg.OUTPUT_DIR).mkdir(parents=True, exist_ok=True)
        _, *file_writers = default_writers(self.cfg.OUTPUT_DIR, self.max_iter)
        return [ProgressPrinter(self.max_iter), *file_writers]

    def resume_or_load(self, resume: bool = True) -> None:
        """Restore the last checkpoint, or else initialize the model from MODEL.WEIGHTS.

        Args:
            resume: Whether to continue the run in OUTPUT_DIR, if there is one.
        """
        self._may_resume = resume
        checkpoint_name = Path(self.checkpointer.get_checkpoint_file()).name if resume else ""
        if len(set(comm.all_gather(checkpoint_name))) > 1:
            raise InputError(f"to resume, every machine needs the last checkpoint in its {self.cfg.OUTPUT_DIR}")
        if checkpoint_name:
            check_resumable(self.cfg)
            ModelSource.resolve(self.checkpointer.get_checkpoint_file()).verify_weights()
            super().resume_or_load(resume=True)
        elif self._source.weights_file:
            model = self.unwrapped_model
            load_for_fine_tuning(model, model.fields, self._source, self.cfg.VIBERTGRID.RENAMED_FIELDS)

    def train(self) -> dict[str, Any]:
        """Train, evaluate, and verify TEST.EXPECTED_RESULTS.

        Returns:
            The final metrics by dataset name on the main process, and an empty dict on the others.
        """
        if self.start_iter >= self.max_iter:
            self._finish_completed_run()
        elif comm.is_main_process():
            self._initialize_model_directory()
        with self._provider.activate(), limit_torch_threads(self.cfg):
            TrainerBase.train(self, self.start_iter, self.max_iter)
        # DefaultTrainer's own hooks, which an override of `build_hooks` may use, store their results here.
        if hasattr(self, "_last_eval_results"):
            self.results |= _index_by_dataset(self.cfg, self._last_eval_results)
        if comm.is_main_process():
            verify_results(self.cfg, self.results)
        return self.results

    def _initialize_model_directory(self) -> None:
        check_output_directory(self.cfg.OUTPUT_DIR, self._may_resume)
        if self.start_iter == 0:
            check_restartable(self._stored_cfg)
        model = self.unwrapped_model
        self._directory.save(
            self._stored_cfg, model.get_text_encoder_files(), model.postprocessor, self._training_digests
        )

    def _finish_completed_run(self) -> None:
        """Write the final weights if the run was interrupted just before it did."""
        logger.info(f"The run has already completed its {self.max_iter} iterations")
        if Path(self.checkpointer.get_checkpoint_file()) != self._directory.weights_file:
            self.checkpointer.save(self._directory.weights_file.stem)

    @classmethod
    def test(
        cls, cfg: CfgNode, model: nn.Module, evaluators: DatasetEvaluator | Sequence[DatasetEvaluator] | None = None
    ) -> dict[str, Any]:
        """Evaluate a model on DATASETS.TEST.

        Args:
            cfg: A full config. If VIBERTGRID.FIELDS is empty, the model's fields are used.
            model: A trained model.
            evaluators: One evaluator per dataset. By default, `build_evaluator` creates them.

        Returns:
            The metrics by dataset name or, as in Detectron2, the metrics themselves if there is one dataset.
        """
        cfg = _add_model_fields(cfg, model)
        if isinstance(evaluators, DatasetEvaluator):
            evaluators = [evaluators]
        dataset_names = cfg.DATASETS.TEST
        if evaluators is not None and len(evaluators) != len(dataset_names):
            raise InputError(f"got {len(evaluators)} evaluators for {len(dataset_names)} datasets in DATASETS.TEST")
        results: dict[str, Any] = {}
        with DatasetProvider.get_current().activate():
            for index, name in enumerate(dataset_names):
                try:
                    evaluator = cls.build_evaluator(cfg, name) if evaluators is None else evaluators[index]
                except NotImplementedError as error:  # as in Detectron2
                    logger.warning(f"Skipping {name}, for which build_evaluator has no evaluator: {error}")
                    results[name] = {}
                    continue
                results[name] = _run_evaluator(model, cls.build_test_loader(cfg, name), evaluator)
        return results[dataset_names[0]] if len(dataset_names) == 1 else results

    @classmethod
    def test_holdout(cls, cfg: CfgNode, model: nn.Module) -> FieldEvaluator:
        """Evaluate a model on the held-out part of DATASETS.TRAIN.

        This uses `build_test_loader`, but always a `FieldEvaluator`, because calibration needs its report.

        Args:
            cfg: A full config with the fields set.
            model: A trained model.
        """
        with DatasetProvider.get_current().activate():
            evaluator = FieldEvaluator(cfg, HOLDOUT_NAME, _get_report_directory(cfg))
            _run_evaluator(model, cls.build_test_loader(cfg, HOLDOUT_NAME), evaluator)
        return evaluator

    @classmethod
    def evaluate(cls, cfg: CfgNode, model: nn.Module) -> dict[str, Any]:
        """Evaluate a model on the holdout set and DATASETS.TEST, and verify TEST.EXPECTED_RESULTS.

        Args:
            cfg: A full config.
            model: A trained model.

        Returns:
            The metrics by dataset name on the main process, and an empty dict on the others.
        """
        cfg = _add_model_fields(ModelSource.resolve(cfg.MODEL.WEIGHTS).complete_config(cfg), model)
        check_expected_results(cfg)
        check_detectron2_keys(cfg, "hooks")
        check_detectron2_keys(cfg, "trainer")
        results = {}
        with DatasetProvider.get_current().activate() as provider:
            load_test_data(cfg, provider)
            if cfg.VIBERTGRID.HOLDOUT.FRACTION and provider.load_split(cfg).holdout.documents:
                results[HOLDOUT_NAME] = cls.test_holdout(cfg, model).report.compute_metrics()
            results |= _index_by_dataset(cfg, cls.test(cfg, model))
        if not comm.is_main_process():
            return {}
        verify_results(cfg, results)
        return results

    def _test_and_keep_results(self) -> dict[str, Any]:
        results = _index_by_dataset(self.cfg, self.test(self.cfg, self.model))
        self.results |= results
        return results

    def state_dict(self) -> dict[str, Any]:
        """Return the training state. Detectron2 0.6 omits the optimizer; this is the format of its main branch."""
        return TrainerBase.state_dict(self) | {"_trainer": self._trainer.state_dict()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore the training state from `state_dict`."""
        # First, because Detectron2's scheduler hook restores the scheduler's iteration but not the learning rates.
        advance_scheduler(self.scheduler, min(state_dict["iteration"] + 1, self.max_iter))
        TrainerBase.load_state_dict(self, state_dict)
        self._trainer.load_state_dict(state_dict["_trainer"])


def _index_by_dataset(cfg: CfgNode, test_results: dict[str, Any]) -> dict[str, Any]:
    """Convert the result of `Trainer.test` to metrics by dataset name, or to an empty dict on the other ranks."""
    if not comm.is_main_process():
        return {}
    return {cfg.DATASETS.TEST[0]: test_results} if len(cfg.DATASETS.TEST) == 1 else test_results


def _get_report_directory(cfg: CfgNode) -> str:
    return str(Path(cfg.OUTPUT_DIR, "evaluation"))


def _add_model_fields(cfg: CfgNode, model: nn.Module) -> CfgNode:
    if cfg.VIBERTGRID.FIELDS:
        return cfg
    cfg = cfg.clone()
    cfg.defrost()
    cfg.VIBERTGRID.FIELDS = [str(spec) for spec in unwrap_model(model).fields]
    return cfg


def _run_evaluator(model: nn.Module, data_loader: Any, evaluator: DatasetEvaluator) -> dict[str, Any]:
    if isinstance(evaluator, list):
        evaluator = DatasetEvaluators(evaluator)
    if len(data_loader):
        # DistributedDataParallel would wait for the ranks that have fewer batches.
        return inference_on_dataset(unwrap_model(model), data_loader, evaluator)
    # Detectron2's loop fails on an empty loader, but every rank must join the evaluator's gather.
    evaluator.reset()
    return evaluator.evaluate() or {}
