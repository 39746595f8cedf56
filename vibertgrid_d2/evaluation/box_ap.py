"""COCO box AP of extracted fields against annotated regions."""

import contextlib
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from vibertgrid_d2.data.dataset import Dataset
from vibertgrid_d2.data.regions import build_coco_index
from vibertgrid_d2.structures import Box, Document

_METRIC_NAMES = ("box_ap", "box_ap50", "box_ap75")  # the first entries of `COCOeval.stats`


def compute_box_ap(dataset: Dataset, results: Sequence[Document]) -> dict[str, float]:
    """Compute the box AP of all candidates, over the documents whose regions enclose whole values.

    Args:
        dataset: The ground truth.
        results: The extraction result for each document of `dataset`.

    Returns:
        `box_ap`, `box_ap50` and `box_ap75`, from 0 to 100. Empty if no document has such regions.
    """
    category_ids = {spec.name: index for index, spec in enumerate(dataset.fields)}
    image_ids = []
    ground_truth = []
    predictions = []
    for image_id, (document, result) in enumerate(zip(dataset.documents, results, strict=True)):
        if "region_page_size" not in document.dataset_dict or not document.pages:
            continue
        image_ids.append(image_id)
        page = document.pages[0].load()
        source_size = page.to_source_box((0, 0, page.width, page.height))[2:]
        for region in document.dataset_dict["regions"]:
            if region["label"] in category_ids:
                corners = np.reshape(region["polygon"], (-1, 2)) * source_size
                box = (*corners.min(0), *corners.max(0))
                ground_truth.append(_build_annotation(image_id, category_ids[region["label"]], box))
        for name, candidates in result.candidates.items():
            for field in candidates:
                predictions.append(_build_annotation(image_id, category_ids[name], field.box, field.confidence))
    if not ground_truth:
        return {}

    ground_truth_index = _build_annotation_index(ground_truth, image_ids, len(category_ids))
    prediction_index = _build_annotation_index(predictions, image_ids, len(category_ids))
    with contextlib.redirect_stdout(io.StringIO()):
        coco_eval = COCOeval(ground_truth_index, prediction_index, iouType="bbox")
        coco_eval.evaluate()
        coco_eval.accumulate()
        coco_eval.summarize()
    return {name: 100 * float(coco_eval.stats[index]) for index, name in enumerate(_METRIC_NAMES)}


def _build_annotation(image_id: int, category_id: int, box: Box, score: float = 1.0) -> dict[str, Any]:
    left, top, right, bottom = box
    width = right - left
    height = bottom - top
    return {
        "image_id": image_id,
        "category_id": category_id,
        "bbox": [left, top, width, height],
        "area": width * height,
        "iscrowd": 0,
        "score": score,
    }


def _build_annotation_index(annotations: list[dict[str, Any]], image_ids: list[int], category_count: int) -> COCO:
    # COCOeval uses the annotation ID 0 for "unmatched", so the IDs start at 1.
    return build_coco_index(
        {
            "images": [{"id": image_id} for image_id in image_ids],
            "categories": [{"id": category_id} for category_id in range(category_count)],
            "annotations": [annotation | {"id": index + 1} for index, annotation in enumerate(annotations)],
        }
    )
