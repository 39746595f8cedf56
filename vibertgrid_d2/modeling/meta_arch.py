"""The registered meta-architecture: OCR if the caller gives no words, the network, and decoding.

Shapes: N is the word count of a page, and C the field count.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self

import cv2
import numpy as np
import torch
from detectron2.config import CfgNode, configurable
from detectron2.data import Metadata, MetadataCatalog
from detectron2.modeling import (
    BACKBONE_REGISTRY,
    META_ARCH_REGISTRY,
    ROI_HEADS_REGISTRY,
    SEM_SEG_HEADS_REGISTRY,
    build_model,
)
from detectron2.structures import Boxes, Instances
from detectron2.utils.file_io import PathManager
from torch import Tensor, nn

from vibertgrid_d2.batching.collator import Collator
from vibertgrid_d2.checkpoint.checkpointer import enable_model_directories, load_weights
from vibertgrid_d2.checkpoint.model_source import ModelSource
from vibertgrid_d2.checkpoint.weights_guard import WeightsGuard
from vibertgrid_d2.config.defaults import HOLDOUT_NAME, get_pages_per_batch
from vibertgrid_d2.config.detectron2_keys import check_detectron2_keys
from vibertgrid_d2.config.loading import add_vibertgrid_config
from vibertgrid_d2.config.validation import check_config
from vibertgrid_d2.encoding.batch import group_pages_by_size
from vibertgrid_d2.encoding.page_encoder import EncodedPage, PageEncoder
from vibertgrid_d2.fields.schema import FieldSpec, parse_fields
from vibertgrid_d2.io.image import Raster
from vibertgrid_d2.io.page_words import PageWords
from vibertgrid_d2.modeling.inference_optimization import InferenceModelCache
from vibertgrid_d2.modeling.network import Network
from vibertgrid_d2.modeling.precision import disable_tf32_in_backward, use_precision
from vibertgrid_d2.ocr.pages import read_page
from vibertgrid_d2.ocr.pipeline import OcrPipeline, get_ocr_settings
from vibertgrid_d2.postprocessing.decoder import Decoder
from vibertgrid_d2.postprocessing.postprocessor import Postprocessor
from vibertgrid_d2.structures import Field, Page
from vibertgrid_d2.utils.errors import InputError
from vibertgrid_d2.utils.torch_utils import check_device, resolve_dtype

__all__ = ["ViBERTgrid", "add_vibertgrid_config", "load_trained_model", "register_field_names"]

_BATCHES_PER_CALL = 8

if hasattr(PathManager, "set_logging"):  # iopath's telemetry prints a traceback on the first load
    PathManager.set_logging(False)


@META_ARCH_REGISTRY.register()
class ViBERTgrid(nn.Module):
    """Extracts fields from pages. `forward` follows Detectron2's model interface."""

    @configurable
    def __init__(
        self,
        *,
        network: Network,
        fields: Sequence[FieldSpec],
        page_encoder: PageEncoder,
        load_postprocessor: Callable[[ModelSource], Postprocessor],
        source: ModelSource,
        ocr_pipeline: OcrPipeline,
        collator: Collator,
        precision: str,
        train_precision: str,
        input_format: str,
        pages_per_batch: int = 1,
    ) -> None:
        """Create the model.

        Args:
            network: Computes word scores and losses.
            fields: The fields, in the order of the network's outputs.
            page_encoder: Converts a page to the network's input arrays.
            load_postprocessor: Loads the postprocessor that belongs to the weights. It is not called if one has been
                assigned to `postprocessor`, as the trainer does.
            source: What MODEL.WEIGHTS names. The checkpointer updates it when it loads other weights.
            ocr_pipeline: Reads the words of an input that has none.
            collator: Converts encoded pages to the network's input tensors.
            precision: The value of VIBERTGRID.PRECISION in inference.
            train_precision: The same in training.
            input_format: The channel order of `image`, BGR or RGB.
            pages_per_batch: Maximum inference batch size.
        """
        super().__init__()
        self.network = network
        self.fields = fields
        self.source = source
        self.page_encoder = page_encoder
        self.ocr_pipeline = ocr_pipeline
        self.collator = collator
        self.precision = precision
        self.train_precision = train_precision
        self.input_format = input_format
        self.pages_per_batch = pages_per_batch
        self._load_postprocessor = load_postprocessor
        self._assigned_postprocessor: Postprocessor | None = None
        self._stored_postprocessor: Postprocessor | None = None
        self._inference_cache = InferenceModelCache()
        self.guard = WeightsGuard([field.name for field in fields])
        self.register_load_state_dict_post_hook(ViBERTgrid._finish_loading)

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        """Return the constructor arguments for `cfg`, and register its field names in `MetadataCatalog`."""
        check_config(cfg)
        check_device(cfg.MODEL.DEVICE)
        source = ModelSource.resolve(cfg.MODEL.WEIGHTS)
        cfg = source.complete_config(cfg)
        check_detectron2_keys(cfg, "model")
        vibertgrid_cfg = cfg.VIBERTGRID
        if not vibertgrid_cfg.FIELDS:
            raise InputError("VIBERTGRID.FIELDS is empty; list the fields, or set MODEL.WEIGHTS to a trained model")
        register_field_names(cfg)
        return {
            "network": Network(cfg, source.get_text_encoder_source(cfg)),
            "fields": parse_fields(vibertgrid_cfg.FIELDS),
            "page_encoder": source.load_page_encoder(cfg),
            "load_postprocessor": partial(ModelSource.load_postprocessor, cfg=cfg),
            "source": source,
            "ocr_pipeline": get_ocr_settings(cfg).load(cfg.MODEL.DEVICE),
            "collator": Collator.from_config(cfg),
            "precision": vibertgrid_cfg.PRECISION,
            "train_precision": vibertgrid_cfg.PRECISION if cfg.SOLVER.AMP.ENABLED else "float32",
            "input_format": cfg.INPUT.FORMAT,
            "pages_per_batch": get_pages_per_batch(cfg),
        }

    @property
    def postprocessor(self) -> Postprocessor:
        """Converts word scores to fields. Unless one is assigned, it is loaded with the weights."""
        if self._assigned_postprocessor:
            return self._assigned_postprocessor
        if self._stored_postprocessor is None:
            self._stored_postprocessor = self._load_postprocessor(self.source)
        return self._stored_postprocessor

    @postprocessor.setter
    def postprocessor(self, postprocessor: Postprocessor) -> None:
        self._assigned_postprocessor = postprocessor

    @property
    def metadata(self) -> Metadata:
        """The field names for Detectron2's `Visualizer`, for code that has no dataset name."""
        return Metadata(name="vibertgrid", thing_classes=[field.name for field in self.fields])

    @property
    def device(self) -> torch.device:
        return self.network.device

    @property
    def train_dtype(self) -> torch.dtype:
        return resolve_dtype(self.train_precision, self.device)

    @property
    def pages_per_call(self) -> int:
        """How many pages to pass to `score_pages`, so that it can fill batches with pages of equal size."""
        if self.pages_per_batch == 1:
            return 1
        return _BATCHES_PER_CALL * self.pages_per_batch

    def forward(self, batched_inputs: Sequence[dict[str, Any]]) -> dict[str, Tensor] | list[dict[str, Any]]:
        """Compute the losses in training mode, and otherwise the predictions.

        Args:
            batched_inputs: One `DatasetMapper` output per page. In inference, an input may instead have Detectron2's
                `image` [3, H, W], `height` and `width`, and optionally `words` in the pixels of that size.

        Returns:
            In training, scalar losses by name. In inference, one dict per input with `fields`, `candidates`, `review`,
            `word_count`, `instances`, `page`, `word_scores` [N, C], and the page's `decoder`, which can be merged with
            those of the document's other pages.
        """
        if self.training:
            return self._compute_losses(batched_inputs)
        self.guard.require_weights()
        pages = []
        encoded_pages = []
        for page_input in batched_inputs:
            page = page_input["page"] if "page" in page_input else self._read_page(page_input)
            pages.append(page)
            encoded_pages.append(page_input.get("encoded") or self.page_encoder(page))
        page_scores = self.score_pages(encoded_pages)
        return [self._build_output(page, scores) for page, scores in zip(pages, page_scores, strict=True)]

    def train(self, mode: bool = True) -> Self:
        """Set the training `mode`, and discard the inference copy of the network."""
        self._inference_cache.clear()
        return super().train(mode)

    def score_pages(self, pages: Sequence[EncodedPage]) -> list[np.ndarray]:
        """Return the [N, C] word scores, from 0 to 1, of each of `pages`."""
        # Copied to the host last, so that a GPU runs one batch while the next is collated.
        return [scores.cpu().numpy() for scores in self.predict_score_tensors(pages)]

    def predict_score_tensors(self, pages: Sequence[EncodedPage]) -> list[Tensor]:
        """Return the scores of `pages` on the model's device, without waiting for their computation."""
        self.guard.require_weights()
        device = self.device
        dtype = resolve_dtype(self.precision, device)
        scores: dict[int, Tensor] = {}
        network = self._inference_cache.get_network(self.network, dtype)
        with torch.inference_mode(), use_precision(dtype, device):
            for indices in group_pages_by_size(pages, self.pages_per_batch):
                batch = self.collator.collate_for_inference([pages[index] for index in indices], device).to(device)
                batch_scores = network.predict_scores(batch)[: sum(batch.word_counts)]
                scores.update(zip(indices, batch_scores.split(batch.word_counts), strict=True))
        return [scores[index] for index in range(len(pages))]

    def get_text_encoder_files(self) -> dict[str, str]:
        """Return, by file name, what a model directory needs to build the text encoder offline."""
        encoder = self.network.text_encoder
        tokenizer = self.page_encoder.tokenizer
        if encoder is None or tokenizer is None:
            return {}
        return {"config.json": encoder.config.to_json_string(), "tokenizer.json": tokenizer.tokenizer_json}

    def _finish_loading(self, incompatible_keys: Any) -> None:
        self._inference_cache.clear()  # tensors created in inference mode have no version counter to detect a load
        self.guard.check_loaded_state(incompatible_keys, str(self.source.weights_file or "the checkpoint"))
        if self._assigned_postprocessor is None:
            self._stored_postprocessor = self._load_postprocessor(self.source)

    def _compute_losses(self, batched_inputs: Sequence[dict[str, Any]]) -> dict[str, Tensor]:
        self.guard.has_weights = True
        device = self.device
        dtype = self.train_dtype
        batch, targets = self.collator.collate_for_training(batched_inputs, device).to(device)
        with use_precision(dtype, device):
            losses = self.network.compute_losses(batch, targets)
        if dtype == torch.float32:
            disable_tf32_in_backward(losses.values())
        return losses

    def _read_page(self, page_input: dict[str, Any]) -> Page:
        channels = list(page_input["image"].to("cpu", torch.uint8).contiguous().numpy())
        image = cv2.merge(channels[::-1] if self.input_format == "BGR" else channels)
        image_height, image_width = image.shape[:2]
        output_size = (page_input.get("width", image_width), page_input.get("height", image_height))
        if output_size != (image_width, image_height):  # the caller resized the image, and expects the original scale
            image = cv2.resize(image, output_size)
        words = page_input.get("words")
        page_words = None if words is None else PageWords.from_word_list(words)
        return read_page(Raster(image), page_words, self.ocr_pipeline)

    def _build_output(self, page: Page, scores: np.ndarray) -> dict[str, Any]:
        decoder = Decoder(self.postprocessor)
        decoder.add_page(page, scores)
        document = decoder.build_document()
        return {
            "fields": document.fields,
            "candidates": document.candidates,
            "instances": self._build_instances(document.fields, page),
            "review": document.review,
            "word_count": document.word_count,
            "page": page,
            "word_scores": scores,
            "decoder": decoder,
        }

    def _build_instances(self, fields: dict[str, Field], page: Page) -> Instances:
        _, _, width, height = page.to_source_box((0, 0, page.width, page.height))
        class_names = [field.name for field in self.fields]
        return Instances(
            (round(height), round(width)),
            pred_boxes=Boxes(torch.tensor([field.box for field in fields.values()]).reshape(-1, 4)),
            pred_classes=torch.tensor([class_names.index(name) for name in fields], dtype=torch.int64),
            scores=torch.tensor([field.confidence for field in fields.values()]),
        )


enable_model_directories(ViBERTgrid)


def load_trained_model(cfg: CfgNode) -> ViBERTgrid:
    """Build the model of `cfg` in eval mode, and load MODEL.WEIGHTS into it."""
    _check_registered_names(cfg)
    model = build_model(cfg).eval()
    load_weights(model, cfg.MODEL.WEIGHTS)
    return model


def _check_registered_names(cfg: CfgNode) -> None:
    for name, registry in (
        (cfg.MODEL.META_ARCHITECTURE, META_ARCH_REGISTRY),
        (cfg.MODEL.BACKBONE.NAME, BACKBONE_REGISTRY),
        (cfg.MODEL.ROI_HEADS.NAME, ROI_HEADS_REGISTRY),
        (cfg.MODEL.SEM_SEG_HEAD.NAME, SEM_SEG_HEADS_REGISTRY),
    ):
        if name not in registry:
            raise InputError(f"the model uses {name!r}, which is not registered; import the module that defines it")


def register_field_names(cfg: CfgNode) -> None:
    """Set `thing_classes` and `evaluator_type` in `MetadataCatalog` for each dataset that `cfg` names."""
    class_names = [field.name for field in parse_fields(cfg.VIBERTGRID.FIELDS)]
    for dataset_name in (*cfg.DATASETS.TRAIN, *cfg.DATASETS.TEST, HOLDOUT_NAME):
        # Metadata rejects a changed value, but the class indices belong to the model, and two models may use a dataset.
        attributes = vars(MetadataCatalog.get(dataset_name))
        is_set_by_user = "thing_classes" in attributes and not isinstance(attributes["thing_classes"], _FieldNames)
        if not is_set_by_user:
            attributes["thing_classes"] = _FieldNames(class_names)
        attributes.setdefault("evaluator_type", "vibertgrid")


class _FieldNames(list[str]):
    """Marks the `thing_classes` that `register_field_names` may replace."""
