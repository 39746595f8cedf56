"""`Trainer` subclasses that override Detectron2's methods with Detectron2's signatures and objects."""

import inspect
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from detectron2 import solver
from detectron2.data import MetadataCatalog, build_detection_test_loader, build_detection_train_loader
from detectron2.engine import DefaultTrainer, HookBase, hooks
from detectron2.evaluation import DatasetEvaluator, DatasetEvaluators
from fvcore.common.param_scheduler import LinearParamScheduler

from tests.engine.helpers import load_checkpoint, read_metrics
from vibertgrid_d2 import (
    DatasetMapper,
    Extractor,
    FieldEvaluator,
    InputError,
    Trainer,
    build_test_loader,
    build_train_loader,
    load_page_dicts,
    model_zoo,
    register_dataset,
)
from vibertgrid_d2.engine import verify_results

pytestmark = pytest.mark.devices("cpu", "cuda")

RECEIPT_COUNT = 24


class PageCounter(DatasetEvaluator):
    def reset(self):
        self.page_count = 0
        self.instance_count = 0

    def process(self, inputs, outputs):
        self.page_count += len(inputs)
        self.instance_count += sum(len(output["instances"]) for output in outputs)

    def evaluate(self):
        return {"counts": {"pages": self.page_count, "instances": self.instance_count}}


class RateRecorder(HookBase):
    def __init__(self):
        self.rates = []

    def before_step(self):
        self.rates.append(self.trainer.optimizer.param_groups[-1]["lr"])


class AdamWTrainer(Trainer):
    @classmethod
    def build_optimizer(cls, cfg, model):
        return torch.optim.AdamW(model.parameters(), lr=0.004)

    @classmethod
    def build_lr_scheduler(cls, cfg, optimizer):
        return torch.optim.lr_scheduler.StepLR(optimizer, step_size=1, gamma=0.5)


@pytest.fixture
def build_run_cfg(build_cfg, receipts, tmp_path):
    def build(overrides=None):
        settings = {"DATASETS.TRAIN": str(receipts), "OUTPUT_DIR": tmp_path / "run", "SOLVER.MAX_ITER": 3}
        return build_cfg(settings | (overrides or {}))

    return build


@pytest.fixture
def trained_cfg(model_directory, device, receipts, tmp_path):
    cfg = model_zoo.get_config(model_directory)
    cfg.merge_from_list(["DATASETS.TEST", (str(receipts),), "OUTPUT_DIR", str(tmp_path), "MODEL.DEVICE", device])
    return cfg


def record_rates(trainer):
    recorder = RateRecorder()
    trainer.register_hooks([recorder])
    trainer.train()
    return recorder.rates


def record_model_inputs(trainer):
    inputs = []
    trainer.model.register_forward_pre_hook(lambda _, arguments: inputs.extend(arguments[0]))
    trainer.train()
    return inputs


def test_signatures_equal_those_of_default_trainer():
    public_names = [name for name in vars(Trainer) if not name.startswith("_") and hasattr(DefaultTrainer, name)]

    assert len(public_names) >= 11
    for name in public_names:
        expected = list(inspect.signature(getattr(DefaultTrainer, name)).parameters)
        assert list(inspect.signature(getattr(Trainer, name)).parameters) == expected


def test_build_optimizer_and_build_lr_scheduler_may_return_torch_objects(build_run_cfg):
    trainer = AdamWTrainer(build_run_cfg())

    rates = record_rates(trainer)

    assert type(trainer.optimizer) is torch.optim.AdamW
    assert type(trainer.scheduler) is torch.optim.lr_scheduler.StepLR
    assert rates == pytest.approx([0.004, 0.002, 0.001])
    assert {state["step"].item() for state in trainer.optimizer.state.values()} == {3}


def test_custom_optimizer_and_scheduler_resume_exactly(build_run_cfg, resume_tolerances, tmp_path):
    overrides = {"SOLVER.MAX_ITER": 4, "SOLVER.CHECKPOINT_PERIOD": 2}
    AdamWTrainer(build_run_cfg(overrides)).train()
    later_checkpoints = shutil.ignore_patterns("model_final.pth", "model_0000003.pth", "last_checkpoint")
    interrupted_directory = shutil.copytree(tmp_path / "run", tmp_path / "interrupted", ignore=later_checkpoints)
    cfg = build_run_cfg(overrides | {"OUTPUT_DIR": interrupted_directory})

    with pytest.raises(InputError, match="the checkpoint has a custom optimizer"):
        Trainer(cfg).resume_or_load(resume=True)
    trainer = AdamWTrainer(cfg)
    trainer.resume_or_load(resume=True)

    assert record_rates(trainer) == pytest.approx([0.001, 0.0005])
    actual_weights = load_checkpoint(interrupted_directory)["model"]
    torch.testing.assert_close(actual_weights, load_checkpoint(tmp_path / "run")["model"], **resume_tolerances)


def test_default_scheduler_drives_detectron2_optimizer(build_run_cfg):
    class CustomTrainer(Trainer):
        @classmethod
        def build_optimizer(cls, cfg, model):
            return solver.build_optimizer(cfg, model)

    overrides = {"SOLVER.BASE_LR": 0.01, "SOLVER.WARMUP_ITERS": 0, "SOLVER.STEPS": [2], "SOLVER.BIAS_LR_FACTOR": 2}
    overrides |= {"SOLVER.CLIP_GRADIENTS.ENABLED": True, "SOLVER.CLIP_GRADIENTS.CLIP_TYPE": "full_model"}
    trainer = CustomTrainer(build_run_cfg(overrides))

    trainer.train()

    assert isinstance(trainer.optimizer, torch.optim.SGD)
    assert sorted({group["lr"] for group in trainer.optimizer.param_groups}) == pytest.approx([0.001, 0.002])


def test_detectron2_scheduler_gets_iteration_count_derived_from_epochs(build_run_cfg, tmp_path):
    class CustomTrainer(Trainer):
        @classmethod
        def build_lr_scheduler(cls, cfg, optimizer):
            return solver.build_lr_scheduler(cfg, optimizer)

    overrides = {
        "SOLVER.MAX_ITER": 0,
        "SOLVER.BASE_LR": 0.01,
        "VIBERTGRID.SOLVER.EPOCHS": 0.25,
        "VIBERTGRID.SOLVER.DECAY_EPOCHS": 0.17,
        "VIBERTGRID.SOLVER.WARMUP_EPOCHS": 0,
    }
    trainer = CustomTrainer(build_run_cfg(overrides))

    assert record_rates(trainer) == pytest.approx([0.01, 0.01, 0.001])
    assert isinstance(trainer.scheduler, solver.LRMultiplier)
    assert model_zoo.get_config(tmp_path / "run").SOLVER.MAX_ITER == 0


def test_build_lr_scheduler_may_return_fvcore_scheduler_for_its_own_name(build_run_cfg):
    class CustomTrainer(Trainer):
        @classmethod
        def build_lr_scheduler(cls, cfg, optimizer):
            return LinearParamScheduler(1, 0)

    cfg = build_run_cfg({"SOLVER.BASE_LR": 0.03, "SOLVER.LR_SCHEDULER_NAME": "Linear"})

    with pytest.raises(InputError, match="LR_SCHEDULER_NAME is 'Linear', which is not supported"):
        Trainer(cfg)
    assert record_rates(CustomTrainer(cfg)) == pytest.approx([0.03, 0.02, 0.01])


def test_scheduler_attribute_works_with_detectron2_hook(build_run_cfg):
    class CustomTrainer(Trainer):
        def build_hooks(self):
            return [hooks.LRScheduler(), hooks.PeriodicCheckpointer(self.checkpointer, 10)]

    trainer = CustomTrainer(build_run_cfg({"SOLVER.BASE_LR": 0.01, "SOLVER.WARMUP_ITERS": 0, "SOLVER.STEPS": [1]}))

    assert record_rates(trainer) == pytest.approx([0.01, 0.001, 0.001])
    assert trainer.scheduler.last_epoch == 3


def test_build_train_loader_with_mapper_subclass_changes_training_inputs(build_run_cfg):
    class BlackPageMapper(DatasetMapper):
        def augment_example(self, example, rng):
            example = super().augment_example(example, rng)
            return example._replace(page=replace(example.page, image=np.zeros_like(example.page.image)))

    class CustomTrainer(Trainer):
        @classmethod
        def build_train_loader(cls, cfg):
            return build_train_loader(cfg, mapper=BlackPageMapper(cfg, is_train=True))

    inputs = record_model_inputs(CustomTrainer(build_run_cfg()))

    assert len(inputs) == 6
    assert not any(page_input["encoded"].image.any() for page_input in inputs)


def test_build_train_loader_may_return_detectron2_loader(build_run_cfg):
    class CustomTrainer(Trainer):
        @classmethod
        def build_train_loader(cls, cfg):
            return build_detection_train_loader(cfg, dataset=load_page_dicts(cfg)[:1], mapper=DatasetMapper(cfg))

    inputs = record_model_inputs(CustomTrainer(build_run_cfg()))

    assert [page_input["image_id"] for page_input in inputs] == [0] * 6


def test_wrapped_train_loader_resumes_at_the_same_batch(build_run_cfg):
    class CustomTrainer(Trainer):
        @classmethod
        def build_train_loader(cls, cfg):
            return (batch for batch in super().build_train_loader(cfg))

    expected_ids = [page["image_id"] for page in record_model_inputs(CustomTrainer(build_run_cfg()))]
    cfg = build_run_cfg({"SOLVER.MAX_ITER": 1})
    cfg.OUTPUT_DIR += "_interrupted"
    CustomTrainer(cfg).train()
    cfg.SOLVER.MAX_ITER = 3
    trainer = CustomTrainer(cfg)
    trainer.resume_or_load(resume=True)

    assert [page["image_id"] for page in record_model_inputs(trainer)] == expected_ids[2:]


def test_test_mapper_rejects_document_dicts_of_the_catalog(build_run_cfg, receipts):
    register_dataset("document_dicts", receipts)
    cfg = build_run_cfg()
    loader = build_detection_test_loader(cfg, "document_dicts", mapper=DatasetMapper(cfg, is_train=False))

    with pytest.raises(InputError, match="load_page_dicts"):
        next(iter(loader))


def test_build_evaluator_and_build_test_loader_take_effect_in_training(build_run_cfg, receipts, tmp_path):
    mapped_files = []

    class CustomTrainer(Trainer):
        @classmethod
        def build_test_loader(cls, cfg, dataset_name):
            mapper = DatasetMapper(cfg, is_train=False)

            def map_and_record(dataset_dict):
                mapped_files.append(dataset_dict["file_name"])
                return mapper(dataset_dict)

            return build_test_loader(cfg, dataset_name, mapper=map_and_record)

        @classmethod
        def build_evaluator(cls, cfg, dataset_name):
            assert MetadataCatalog.get(dataset_name).thing_classes == ["shop", "date", "total"]
            assert MetadataCatalog.get(dataset_name).evaluator_type == "vibertgrid"
            return DatasetEvaluators([super().build_evaluator(cfg, dataset_name), PageCounter()])

    overrides = {"DATASETS.TEST": str(receipts), "TEST.EXPECTED_RESULTS": [["counts", "pages", RECEIPT_COUNT, 0]]}

    results = CustomTrainer(build_run_cfg(overrides)).train()

    assert len(set(mapped_files)) == RECEIPT_COUNT
    assert results[str(receipts)]["counts"]["pages"] == RECEIPT_COUNT
    assert "value_f1" in results[str(receipts)]
    assert read_metrics(tmp_path / "run")[-1][f"{receipts}/counts/pages"] == RECEIPT_COUNT


def test_build_test_loader_may_return_detectron2_loader(trained_cfg, extractor):
    class CustomTrainer(Trainer):
        @classmethod
        def build_test_loader(cls, cfg, dataset_name):
            page_dicts = load_page_dicts(cfg, dataset_name)[:5]
            return build_detection_test_loader(page_dicts, mapper=DatasetMapper(cfg, is_train=False))

    assert CustomTrainer.test(trained_cfg, extractor.model, PageCounter()) == {"counts": {"pages": 5, "instances": 15}}
    with pytest.raises(InputError, match="the test loader omitted page 1 of"):
        CustomTrainer.test(trained_cfg, extractor.model)


def test_test_override_is_called_periodically_and_after_training(build_run_cfg, receipts):
    call_count = 0

    class CustomTrainer(Trainer):
        @classmethod
        def test(cls, cfg, model, evaluators=None):
            nonlocal call_count
            call_count += 1
            return super().test(cfg, model, evaluators=[PageCounter()])

    results = CustomTrainer(build_run_cfg({"DATASETS.TEST": str(receipts), "TEST.EVAL_PERIOD": 2})).train()

    assert call_count == 2
    assert list(results[str(receipts)]) == ["counts"]


def test_test_returns_metrics_by_dataset_only_for_several_datasets(trained_cfg, extractor, receipts):
    evaluator = FieldEvaluator(trained_cfg, str(receipts))
    results = Trainer.test(trained_cfg, extractor.model, [evaluator])
    assert results["value_f1"] > 95
    trained_cfg.TEST.EXPECTED_RESULTS = [[str(receipts), "value_f1", 50, 1]]
    with pytest.raises(InputError, match="expected 50 with tolerance 1"):
        verify_results(trained_cfg, results)

    trained_cfg.DATASETS.TEST = (str(receipts), f"{receipts}/")
    trained_cfg.VIBERTGRID.FIELDS = []
    assert tuple(Trainer.test(trained_cfg, extractor.model)) == trained_cfg.DATASETS.TEST
    with pytest.raises(InputError, match="got 1 evaluators for 2 datasets"):
        Trainer.test(trained_cfg, extractor.model, [evaluator])


def test_evaluator_rejects_model_with_other_fields(trained_cfg, extractor):
    trained_cfg.VIBERTGRID.FIELDS = ["total:amount", "date:date", "shop"]

    with pytest.raises(InputError, match="other fields than the model's"):
        Trainer.test(trained_cfg, extractor.model)


def test_detectron2_loader_of_registered_dataset_yields_no_holdout_page(build_run_cfg, receipts):
    class CustomTrainer(Trainer):
        @classmethod
        def build_train_loader(cls, cfg):
            return build_detection_train_loader(cfg, mapper=DatasetMapper(cfg, is_train=True))

    register_dataset("registered_receipts", receipts)
    overrides = {"DATASETS.TRAIN": "registered_receipts", "VIBERTGRID.HOLDOUT.FRACTION": 0.5, "SOLVER.MAX_ITER": 12}
    cfg = build_run_cfg(overrides)

    inputs = record_model_inputs(CustomTrainer(cfg))

    trained_files = {page_input["file_name"] for page_input in inputs if "labels" in page_input}
    assert trained_files == {page_dict["file_name"] for page_dict in load_page_dicts(cfg)}
    assert len(trained_files) < RECEIPT_COUNT


def test_detectron2_hooks_evaluate_and_resume_with_detectron2_scheduler(build_run_cfg, receipts):
    class CustomTrainer(Trainer):
        build_hooks = DefaultTrainer.build_hooks

        @classmethod
        def build_lr_scheduler(cls, cfg, optimizer):
            return solver.build_lr_scheduler(cfg, optimizer)

    overrides = {"DATASETS.TEST": str(receipts), "SOLVER.BASE_LR": 0.01, "SOLVER.WARMUP_ITERS": 0, "SOLVER.STEPS": [1]}
    assert "value_f1" in CustomTrainer(build_run_cfg(overrides)).train()[str(receipts)]
    trainer = CustomTrainer(build_run_cfg(overrides | {"SOLVER.MAX_ITER": 5}))

    trainer.resume_or_load(resume=True)

    assert record_rates(trainer) == pytest.approx([0.001, 0.001])


def test_extended_hooks_still_reject_unsupported_keys(build_run_cfg):
    class CustomTrainer(Trainer):
        def build_hooks(self):
            return [*super().build_hooks(), RateRecorder()]

    with pytest.raises(InputError, match="TEST.PRECISE_BN.ENABLED is True"):
        CustomTrainer(build_run_cfg({"TEST.PRECISE_BN.ENABLED": True}))


def test_dataset_without_evaluator_is_skipped(trained_cfg, extractor):
    class CustomTrainer(Trainer):
        build_evaluator = DefaultTrainer.build_evaluator

    assert CustomTrainer.test(trained_cfg, extractor.model) == {}


def test_extension_keys_are_stored_and_loaded(build_run_cfg):
    cfg = build_run_cfg({"SOLVER.MAX_ITER": 1})
    cfg.VIBERTGRID.CUSTOM_DROPOUT = 0.25
    cfg.MODEL.CUSTOM_HEAD = type(cfg)({"SIZES": (1, 2)})
    Trainer(cfg).train()

    Trainer(cfg).resume_or_load(resume=True)
    loaded_cfg = Extractor(cfg.OUTPUT_DIR).cfg

    assert loaded_cfg.VIBERTGRID.CUSTOM_DROPOUT == 0.25
    assert loaded_cfg.MODEL.CUSTOM_HEAD.SIZES == [1, 2]


def test_parameter_group_added_to_joint_optimizer_is_updated(build_run_cfg):
    optimizer = Trainer(build_run_cfg()).optimizer
    parameter = torch.nn.Parameter(torch.zeros(1))
    optimizer.add_param_group({"params": [parameter], "lr": 0.5})
    parameter.grad = torch.ones(1)

    optimizer.step()

    assert parameter.item() == pytest.approx(-0.5)
